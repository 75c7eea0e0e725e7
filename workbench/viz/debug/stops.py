"""A warp's registers and its block's shared memory, where the simulator stopped."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from workbench import layout, runtime, sim
from workbench.viz.debug.runs import RunOrFault, run_of
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel
from workbench.viz.grid.sizes import label_font, own_cell
from workbench.viz.layouts.bank_maps import LINE, SMALL_CELL

Element: TypeAlias = str | type | np.dtype
Form: TypeAlias = Element | tuple[Element, int] | None
RANK = "rank among the lanes"
SHORT_VALUE = 4  # characters
_C_TYPES = {
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "unsigned": "uint32",
    "unsigned int": "uint32",
    "short": "int16",
    "unsigned short": "uint16",
    "unsigned char": "uint8",
    "long long": "int64",
    "unsigned long long": "uint64",
    "half": "float16",
    "__half": "float16",
    "f16": "float16",
    "bf16": "bfloat16",
    "__nv_bfloat16": "bfloat16",
    "nv_bfloat16": "bfloat16",
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


@sim.refuses_briefly
def stop(run: RunOrFault, registers: int | Sequence[str] = 8, shared: Mapping[str, Form] | None = None) -> Grid:
    """What a launch with `stop=LINE` left: the warp's registers, and the block's shared memory.

    `registers` names PTX registers, or is the number of recent source lines to show the last result of. `shared` maps
    the variables to show to their element type, or to `(type, columns)`. By default all are shown: as they are
    declared where that is plain, and otherwise as words in hexadecimal.
    """
    run = run_of(run)
    snapshot = run.report.snapshot if isinstance(run, runtime.Run) and run.simulated else None
    if snapshot is None:
        raise ValueError("This is not a stopped run. Launch on host arrays, with `stop=LINE` or `stop=sim.Stop(...)`.")
    if shared is None:
        shared = {name: _declared(name, run.sources) for name in snapshot.variables}
    panels = [_register_panel(snapshot, registers), *(_shared_panel(snapshot, *item) for item in shared.items())]
    if not any(panels):
        raise ValueError(f"Before line {snapshot.stop.line} there is no register or shared memory to show.")
    at, place = snapshot.stop, snapshot.location.outermost
    code = "".join(run.sources.get(place.file, "").split("\n")[place.line - 1 : place.line]).strip()
    visit = f" (visit {at.visit})" * (at.visit > 1)
    caption = (
        f"Stopped in the simulator. {int(snapshot.active.sum())} of 32 lanes are about to run the line. "
        "Other warps are wherever this order of execution left them. Empty shared cells are still unwritten."
    )
    title = f"Warp {at.warp} of block {at.block} before line {place.line}{visit}:  {code}"
    return Grid(*filter(None, panels), title=title, caption=caption)


def _chosen(snapshot: sim.Snapshot, wanted: int | Sequence[str]) -> list[sim.RegisterValue]:
    if isinstance(wanted, int):
        if wanted < 0:
            raise ValueError(f"`registers` is a number of lines, 0 or more, or a list of names: not {wanted}.")
        # Of all that a line wrote, a reader wants its last datum, rather than an address or a predicate.
        data = [r for r in snapshot.registers if r.values.dtype not in (bool, np.uint64, np.int64)]
        last = {register.location.outermost: register for register in data}
        return [register for register in data if register in last.values()][::-1][:wanted][::-1]
    known = {register.name: register for register in snapshot.registers}
    names = [wanted] if isinstance(wanted, str) else wanted
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"The warp has not written {unknown[0]}. The latest that it has: {' '.join([*known][-12:])}.")
    return [known[name] for name in names]


def _register_panel(snapshot: sim.Snapshot, wanted: int | Sequence[str]) -> Panel | None:
    chosen = _chosen(snapshot, wanted)
    if not chosen:
        return None
    texts = np.array([[_text(value) for value in register.values] for register in chosen])
    ranks = np.array([np.unique(register.values.astype(float), return_inverse=True)[1] for register in chosen])
    writers = np.array([[register.instruction] for register in chosen])
    idle = ~snapshot.active[None, :]
    names = [f"{register.location.outermost.line}: {register.name}" for register in chosen]
    panel = partial(Panel, rows="", cols="lane", row_names=names, cell=(26, 20))
    if max(map(len, texts.flat)) > SHORT_VALUE:  # Too wide for 32 columns.
        texts, ranks, writers, idle = texts.T, ranks.T, writers.T, idle.T
        width = 7 * max(map(len, [*names, *texts.flat])) + 12
        panel = partial(Panel, rows="lane", cols="", col_names=names, cell=(width, 14))
    fields = {"value": Field(texts), "written by": Field(writers), RANK: Field(ranks, limits=(0, 31))}
    title = "Registers, each with the line that wrote it"
    return panel(title, fields, color=RANK, label="{value}", faded=idle)


def _text(value: np.generic) -> str:
    if value.dtype.kind == "b":
        return str(value).lower()
    if value.dtype.kind in "iu":
        return f"{int(value):#x}" if abs(int(value)) >= 1 << 24 else str(value)
    return str(value).removesuffix(".0")  # The fewest digits that tell it from its neighbours.


def _declared(name: str, sources: Mapping[str, str]) -> Form:
    """PTX keeps only a variable's size, so its type and last extent are read from its declaration.

    That must be plain. If several functions declare the name, they must agree, for it could be that of any.
    """
    pattern = rf"__shared__\b([^;=]*?)\b{re.escape(name.rpartition('::')[2])}\s*((?:\[[^\]]*\]\s*)*)[;,]"
    forms: set[Form] = set()
    for kind, extents in re.findall(pattern, "\n".join(sources.values())):
        words = re.sub(r"\b(?:__align__|alignas)\s*\([^)]*\)|\b(?:volatile|extern|static|\w+::)", " ", kind).split()
        dtype, columns = _C_TYPES.get(" ".join(words)), re.search(r"\]\s*\[\s*(\d+)\s*\]\s*$", extents)
        forms.add((dtype, int(columns[1])) if dtype and columns else dtype)
    return forms.pop() if len(forms) == 1 else None


def _shared_panel(snapshot: sim.Snapshot, name: str, form: Form) -> Panel | None:
    kind, columns = form if isinstance(form, tuple) else (form, None)
    words = name not in snapshot.variables or snapshot.variables[name][1] % 4 == 0
    dtype = runtime.as_dtype(kind or ("uint32" if words else "uint8"))
    values = snapshot.array(name, dtype)
    if (size := snapshot.variables[name][1]) % dtype.itemsize:
        raise ValueError(f"`{name}` has {size:,} bytes, which are not whole elements of {dtype}.")
    if columns is not None and columns < 1:
        raise ValueError(f"A row of `{name}` has 1 or more elements, not {columns}.")
    if not values.size:
        return None
    columns = columns or min(LINE // dtype.itemsize, values.size)
    index = np.arange(-(-values.size // columns) * columns).reshape(-1, columns)
    outside, index = index >= values.size, np.minimum(index, values.size - 1)
    address = snapshot.variables[name][0] + index * dtype.itemsize
    defined = snapshot.written[address[..., None] + np.arange(dtype.itemsize)].all(axis=-1)
    value = name if kind else f"{name}, as {'words' if words else 'bytes'}"
    fields: dict[str, Field | np.ndarray] = {
        value: Field(np.ma.array(values[index], mask=outside | ~defined), hex=kind is None),
        "element": np.ma.array(index, mask=outside),
        "address": np.ma.array(address, mask=outside),
        "bank": np.ma.array(layout.bank(address), mask=outside),
    }
    panel = Panel(f"Shared: {name} ({dtype})", fields, color=value)
    if 16 < len(index) <= 32 and label_font(panel, low := (own_cell(panel)[0], SMALL_CELL[1])):
        panel.cell = low  # so that it fits in one window with the registers
    return panel
