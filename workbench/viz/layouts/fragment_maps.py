"""Pictures of who holds what: the operands of MMA and copy instructions, by thread and register."""

import numpy as np

from workbench import layout
from workbench.layout import CopyAtom, Mma, ThreadValues, TmemCopyAtom
from workbench.viz.blackwell.placement import tensor_memory
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel, check_size
from workbench.viz.grid.sizes import label_font, own_cell
from workbench.viz.layouts.layout_maps import MAX_OWNERS, owners

WARP, CORNER = 32, 16
_AXES = {"A": ("m", "k"), "B": ("n", "k"), "C": ("m", "n"), "SFA": ("m", "k"), "SFB": ("n", "k"), "E": ("m", "k")}
_TURNED = ("B", "SFB")  # stored N x K, and drawn K x N as in the product


def fragments(atom: ThreadValues | str, *operands: str, color: str | None = None) -> Grid:
    """Which threads hold each element of an atom or a tiled atom, given as itself or by name.

    An MMA shows A, B and C in a row, or the `operands` named. A single operand comes with its registers, thread by
    thread, and if it is too large for labels, with its first corner enlarged. `color` is "thread", "warp" or "value";
    by default "warp" for a tiled atom of several warps.
    """
    atom = layout.atom(atom) if isinstance(atom, str) else atom
    if isinstance(one := getattr(atom, "atom", atom), layout.Tcgen05Atom):  # No thread holds any of its operands.
        return tensor_memory(one, operands[0] if operands else "D")
    if isinstance(atom, TmemCopyAtom):
        operands = operands or atom.operands
    if isinstance(atom, CopyAtom) and atom.matrices and not operands:
        return matrix_copy(atom)
    names = [name.upper().replace("D", "C") if len(name) == 1 else name.upper() for name in operands]
    names = names or [name for name in atom.operands if name in ("A", "B", "C", "SRC", "DST")]
    held = [name for name in names if not _in_shared_memory(atom, name)]
    caption = "T is a thread, and V numbers that thread's values. Point at a cell to see all that its thread holds."
    if shared := [name for name in names if name not in held]:
        sentence = f"wgmma reads {' and '.join(shared)} from shared memory, through a descriptor, into no register."
        if not held:
            raise ValueError(sentence)
        caption += f" {sentence}"
    several_warps = atom.tv(held[0]).extents[0] > WARP and not isinstance(atom, layout.MmaAtom)
    color = color or ("warp" if several_warps else "thread")
    between = " " if isinstance(atom, TmemCopyAtom) and atom.shape == "32x32b" else "\n"  # its 32 lanes need low cells
    panels = [operand_panel(atom, name, color, label=f"T{{thread}}{between}V{{value}}") for name in held]
    if len(operands) == 1:
        panels.append(register_panel(atom, held[0], color))
        if not label_font(panels[0], own_cell(panels[0])):
            panels.append(_corner_panel(atom, held[0], color))
    if any(panel.fields["thread"].values.shape[2] > 1 for panel in panels):
        caption += " An element with several owners has a stripe for each."
    if (most := max(np.bincount(atom.tv(name).offsets().ravel()).max() for name in held)) > MAX_OWNERS:
        caption += f" It lists the first {MAX_OWNERS} of its {most}."
    table = len(panels) if isinstance(atom, Mma) and len(operands) != 1 else None
    title = atom.ptx if isinstance(atom, TmemCopyAtom) else getattr(atom, "name", "")
    return Grid(*panels, link="_element", related="thread", columns=table, title=title, caption=caption)


def _axes(atom: ThreadValues, operand: str) -> tuple[str, str]:
    return _AXES.get(operand, ("lane" if isinstance(atom, TmemCopyAtom) else "row", "column"))


def _in_shared_memory(atom: ThreadValues, operand: str) -> bool:
    if not isinstance(atom, Mma) or atom.instruction.family != "wgmma":
        return False
    return operand == "B" or (operand == "A" and not atom.instruction.a_in_registers)


def _names_addresses(atom: ThreadValues, operand: str) -> bool:
    """Whether the operand is the side of an `ldmatrix` or `stmatrix` that lies in shared memory."""
    copy = atom.atom if isinstance(atom, layout.TiledCopy) else atom
    return isinstance(copy, CopyAtom) and bool(copy.matrices) and copy.ptx.startswith("ld") == (operand == "SRC")


def _holder(atom: ThreadValues, operand: str, thread: np.ndarray, value: np.ndarray, color: str) -> Fields:
    fields: Fields = {"thread": Field(thread, "lanes"), "value": Field(value, "categories")}
    if color == "warp" or thread.max() >= WARP:
        fields["warp"] = Field(thread // WARP, "categories")
    if thread.max() >= WARP:
        fields["lane"] = Field(thread % WARP, "lanes")
    if isinstance(atom, Mma):
        fields["register"] = value // atom.values_per_register(operand)
    elif isinstance(atom, TmemCopyAtom):
        fields["register"] = value >> atom.packed
    elif not _names_addresses(atom, operand) and isinstance(atom, CopyAtom):
        fields["register"] = value // 2
    return fields


def _element_ids(atom: ThreadValues, operand: str, index: np.ndarray) -> np.ndarray:
    """Numbers for linking, distinct between the operands of an MMA. A copy's two sides are the same elements."""
    return index * 8 + (atom.operands.index(operand) if isinstance(atom, Mma) else 0)


def drawn_indices(atom: ThreadValues, operand: str) -> np.ndarray:
    """The column-major index of each element of an operand, where its picture has it."""
    rows, cols = atom.tile(operand)
    index = np.arange(rows * cols).reshape(rows, cols, order="F")
    return index.T if operand in _TURNED else index


def operand_panel(
    atom: ThreadValues,
    operand: str,
    color: str = "thread",
    fields: Fields | None = None,
    *,
    held: np.ndarray | None = None,
    side: int | None = None,
    title: str = "",
    label: str = "T{thread}\nV{value}",
    blocks: tuple[int, int] | None = None,
    marked: np.ndarray | None = None,
) -> Panel:
    """An operand's tile, with every owner of each element.

    `held` replaces the atom's own (thread, value) map. With `side`, only so many rows and columns are shown.
    """
    rows, cols = atom.tile(operand)
    check_size(rows, cols)
    check_size(*atom.tv(operand).extents)
    offsets = atom.tv(operand).offsets() if held is None else held
    index = drawn_indices(atom, operand)[:side, :side]
    axes = _axes(atom, operand)[:: -1 if operand in _TURNED else 1]
    thread, value = np.divmod(owners(offsets, rows * cols)[index], offsets.shape[1])
    own = _holder(atom, operand, thread, value, color) | {"_element": _element_ids(atom, operand, index)}
    name = "Tensor memory" if isinstance(atom, TmemCopyAtom) else operand
    title = title or f"{name}, {index.shape[0]} \N{MULTIPLICATION SIGN} {index.shape[1]}"
    own |= fields or {}
    return Panel(title, own, color=color, label=label, rows=axes[0], cols=axes[1], blocks=blocks, marked=marked)


def _corner_panel(atom: ThreadValues, operand: str, color: str) -> Panel:
    panel = operand_panel(atom, operand, color, side=CORNER, title=f"A corner of {operand}, enlarged", blocks=(8, 8))
    panel.cell = 8 * panel.label_size[0], 24
    return panel


def register_panel(atom: ThreadValues, operand: str, color: str = "thread", **extra: Field | np.ndarray) -> Panel:
    """A row for each thread, with the coordinates of the elements that it holds. `extra` adds or replaces fields."""
    offsets = atom.tv(operand).offsets()
    thread, value = np.arange(len(offsets))[:, None], np.arange(offsets.shape[1])[None, :]
    coords = dict(zip(_axes(atom, operand), atom.coords(operand), strict=True))
    coords = dict(reversed(coords.items())) if operand in _TURNED else coords
    fields = coords | _holder(atom, operand, thread, value, color) | extra
    fields.setdefault("_element", _element_ids(atom, operand, offsets))
    per_register = int(np.count_nonzero(fields["register"] == 0)) if "register" in fields else 0
    return Panel(
        f"{'Elements addressed' if _names_addresses(atom, operand) else 'Registers'} ({','.join(coords)})",
        fields,
        color=color,
        label=",".join(f"{{{name}}}" for name in coords),
        rows="thread",
        cols="value",
        blocks=(WARP, per_register if per_register > 1 else 0),
    )


def matrix_copy(atom: CopyAtom) -> Grid:
    """`ldmatrix` or `stmatrix`: the rows in shared memory, and the registers that they fill or come from."""
    side = "DST" if atom.ptx.startswith("ld") else "SRC"
    row = np.arange(8 * atom.matrices)[:, None]
    memory = operand_panel(
        atom,
        side,
        fields={"matrix": row // 8, "address from lane": row},
        title="Shared memory, and who holds each element",
        label="T{thread} V{value}",
        blocks=(8, 0),
    )
    caption = (
        "Lane r gives the address of row r: eight 16-bit elements, 16 bytes. Each matrix is one register a thread."
    )
    return Grid(memory, register_panel(atom, side), link="_element", related="thread", title=atom.ptx, caption=caption)
