"""Pictures of shared memory: which bank each element lies in, and how one warp's request is served."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench import layout
from workbench.layout import AnyLayout, ComposedLayout, Element
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel, PanelOptions
from workbench.viz.layouts.fragment_maps import register_panel
from workbench.viz.layouts.layout_maps import as_matrix, corner, gather, layout_panel, owners

BANKS, WORD, LINE = 32, 4, 128
CHUNK = "16-byte chunk of the tile"
SWIZZLE_CHOICES = {f"{width} B" if width else "none": width for width in layout.SWIZZLE_WIDTHS}
SMALL_CELL = (12, 12)  # two panels of 32 banks fit side by side, with two digits in a cell


class _Request:
    """One warp's request, taken apart into the words that it needs and the wavefront that brings each."""

    def __init__(self, op: str, addresses: ArrayLike, active: ArrayLike | None = None) -> None:
        if np.ndim(addresses) != 1:
            raise ValueError(f"A request is one address for each lane, not an array of shape {np.shape(addresses)}.")
        phase = layout.phases(op, addresses, active)
        self.op, self.width = op, layout.request(op).width
        self.lanes = np.flatnonzero(phase >= 0)
        if not self.lanes.size:
            raise ValueError("No lane takes part in this request.")
        self.addresses = np.asarray(addresses, np.int64)[self.lanes]
        # A wavefront takes one word from each bank, and serves every lane of its phase that wants that word.
        queues: dict[int, dict[int, list[int]]] = {}
        for lane, address in zip(self.lanes.tolist(), self.addresses.tolist(), strict=True):
            for word in range(address // WORD, (address + self.width - 1) // WORD + 1):
                queue = queues.setdefault(int(phase[lane]), {}).setdefault(word % BANKS, [])
                queue += [] if word in queue else [word]
        self.lane_phase = phase[self.lanes]
        self.phase = np.array([p for p, banks in queues.items() for _ in range(max(map(len, banks.values())))])
        self.words = np.ma.masked_all((len(self.phase), BANKS), np.int64)
        for p, banks in queues.items():
            for bank, queue in banks.items():
                first = np.searchsorted(self.phase, p)
                self.words[first : first + len(queue), bank] = queue

    @property
    def late(self) -> NDArray[np.bool_]:
        """The words that a conflict pushed out of their phase's first wavefront."""
        return ~np.ma.getmaskarray(self.words) & (np.diff(self.phase, prepend=-1) == 0)[:, None]

    def lanes_at(self, address: np.ndarray, size: int, phase: np.ndarray | None = None) -> np.ma.MaskedArray:
        """The lanes that ask for the `size` bytes at each address, on a new last axis."""
        span = max(size, self.width)
        wanted = np.ma.filled(address // span, -1)
        cells = np.flatnonzero(np.isin(wanted, self.addresses // span))
        hit = wanted.ravel()[cells, None] == self.addresses // span
        if phase is not None:
            hit &= np.broadcast_to(phase, wanted.shape).ravel()[cells, None] == self.lane_phase
        cell, lane = np.nonzero(hit)
        return gather(self.lanes[lane], owners(cells[cell], wanted.size)).reshape(*wanted.shape, -1)

    def sentence(self) -> str:
        taken, needed = len(self.phase), len(set(self.phase.tolist()))
        count = f"This {self.op} takes {taken} wavefront{'s' * (taken != 1)}"
        if taken == needed:
            return f"{count}{', one for each phase' * (taken > 1)}: no conflict."
        return f"{count} where {needed} would do. The words outlined in red wait their turn at a bank."


def _units(address: np.ndarray, size: int, unit: int) -> np.ma.MaskedArray:
    """What panels link by: the number of each `unit` of bytes within the `size` bytes at an address."""
    return np.ma.asarray(address)[..., None] // unit + np.arange(max(1, size // unit))


def _word_fields(address: np.ndarray, unit: int) -> Fields:
    return {
        "bank": Field(layout.bank(address), "lanes"),
        "byte address": address,
        "_unit": _units(address, WORD, unit),
    }


def _memory_panel(
    lines: NDArray[np.int64], unit: int, shown: _Request | np.ndarray, used: np.ndarray | None = None
) -> Panel:
    """Some lines of memory. `used` lists a tile's words in order. `shown` is a request, or their chunks."""
    address = np.ma.asarray(lines[:, None] * LINE + np.arange(BANKS) * WORD)
    if used is not None:
        address[~np.isin(address.data // WORD, used)] = np.ma.masked
    fields = _word_fields(address, unit)
    options: PanelOptions = {"rows": "line at byte", "cols": "bank", "row_names": (lines * LINE).tolist()}
    options["cell"] = SMALL_CELL if len(lines) <= 32 else None
    if isinstance(shown, _Request):
        title, lanes = "Shared memory: the lane that asks for each word", shown.lanes_at(address, WORD)
        fields["lane"], late = lanes, np.isin(address.data // WORD, shown.words[shown.late])
        options |= {"label": "{lane}", "marked": late, "faded": np.ma.getmaskarray(lanes)[..., 0]}
        options["cell"] = options["cell"] if lanes.shape[2] == 1 else None
    else:
        index = np.ma.array(np.searchsorted(np.asarray(used), address.data // WORD), mask=np.ma.getmaskarray(address))
        fields[CHUNK] = Field(gather(shown, index), "categories")
        title, options["color"] = "Shared memory, in lines of 128 bytes", CHUNK
    return Panel(title, fields, **options)


def _wavefront_panel(request: _Request, unit: int) -> Panel:
    address = request.words * WORD
    lanes = request.lanes_at(address, WORD, request.phase[:, None])
    fields = _word_fields(address, unit) | {"lane": lanes, "phase": request.phase[:, None]}
    runs = set(np.unique(request.phase, return_counts=True)[1].tolist())
    return Panel(
        "Wavefronts: the lane that each bank serves",
        fields,
        label="{lane}",
        rows="wavefront",
        cols="bank",
        blocks=(runs.pop(), 0) if len(runs) == 1 and request.late.any() else None,
        marked=request.late,
        cell=SMALL_CELL if lanes.shape[2] == 1 else None,
    )


def wavefronts(op: str, addresses: ArrayLike, active: ArrayLike | None = None, title: str = "") -> Grid:
    """How shared memory serves one warp's request, given as for `layout.wavefronts`."""
    request = _Request(op, addresses, active)
    memory = _memory_panel(np.unique(request.addresses // LINE), WORD, request)
    panels = memory, _wavefront_panel(request, WORD)
    if max(panel.shape[0] for panel in panels) <= 8:  # there is room for cells of the usual size
        for panel in panels:
            panel.cell = None
    return Grid(*panels, link="_unit", related="bank", title=title, caption=request.sentence())


def banks(
    tile: AnyLayout | str,
    element: Element | None = None,
    access: layout.Access | str | None = None,
    request: int = 0,
    *,
    registers: bool = False,
    title: str = "",
) -> Grid:
    """A tile in shared memory: the bank of each element, and the same elements in order of address.

    `element` is a type, and may be left out if the layout has a pointer. With an `access` (a `layout.Access`, or a name
    as for `named_access`), the picture picks out the warp's request of that number and adds its wavefronts.
    `registers` adds where an `ldmatrix` or `stmatrix` keeps each element.
    """
    tile = layout.as_tile(tile, element) if isinstance(tile, str) else tile
    if not isinstance(tile, AnyLayout):
        raise ValueError(f"{tile} is not a layout.")
    if (element := element or getattr(tile, "element_bits", None)) is None:
        raise ValueError('Banks depend on the size of an element: give its type, such as "bf16".')
    bits = layout.element_bits(element)
    pointer = tile.pointer if isinstance(tile, ComposedLayout) else None
    if pointer and pointer.bits != bits:
        raise ValueError(f"{tile} has {pointer.bits}-bit elements, not {bits}-bit ones.")
    start = pointer.past_boundary if pointer else 0
    notes = [f"Addresses count from the multiple of 1,024 bytes before {pointer}."] * bool(start)
    notes += ["Memory has only the elements whose cells are shown."] * (corner(tile) is not tile)
    size = max(bits // 8, 1)
    unit = min(size, WORD)
    address = as_matrix((start + corner(tile).offsets()) * bits // 8)
    fields = _word_fields(address, unit) | {"_unit": _units(address, size, unit)}
    options: PanelOptions = {"color": "bank", "rows": "row", "cols": "column"} if tile.rank == 2 else {"color": "bank"}
    words = _units(address.compressed(), size, WORD).data
    used, first_use = np.unique(words, return_index=True)
    lines = np.unique(used // BANKS)
    if access is None:
        # Chunks are counted along the tile's contiguous mode.
        down = len(address) > 1 and tile.rank > 1 and abs(tile(1) - tile(0)) == 1
        cells, width = np.flatnonzero(~np.ma.getmaskarray(address)), address.shape[1]
        along = cells if tile.rank == 1 else cells // width if down else cells % width
        memory = _memory_panel(lines, unit, along[first_use // words.shape[1]] * bits // 128, used)
        panels = [layout_panel(tile, "The tile: each element's bank", fields, **options), memory]
        return Grid(*panels, link="_unit", related="bank", title=title or str(tile), caption=" ".join(notes))

    access = named_access(access, tile.extents, element) if isinstance(access, str) else access
    requests = access.addresses(tile, element)
    if not 0 <= request < len(requests):
        raise ValueError(f"This access makes requests 0 to {len(requests) - 1}, and {request} is not one of them.")
    asked = _Request(access.op, requests[request], requests[request] >= 0)
    if not np.isin(asked.addresses // WORD, used).all():
        raise ValueError(
            f"Request {request} lies outside the part of {tile} that a picture holds. Take one stage of it."
        )
    fields["lane"] = lanes = asked.lanes_at(address, size)
    others = [_memory_panel(lines, unit, asked, used), _wavefront_panel(asked, unit)]
    if registers:
        if tile.rank == 1:
            raise ValueError(f"A register names its element by row and column, and {tile} has one mode.")
        holders, panel = _matrix_registers(asked, address, unit)
        fields |= holders
        others = [panel, others[1]]
    options["faded"] = np.ma.getmaskarray(lanes)[..., 0]
    first = layout_panel(tile, "The tile: each element's bank", fields, **options)
    related = "thread" if registers else "bank"
    caption = " ".join([asked.sentence(), *notes])
    return Grid(first, *others, link="_unit", related=related, title=title or str(tile), caption=caption)


def _matrix_registers(request: _Request, address: np.ma.MaskedArray, unit: int) -> tuple[Fields, Panel]:
    """The thread and register of each element of the tile, and a panel of those registers."""
    if "matrix" not in request.op:
        raise ValueError(f"Only ldmatrix and stmatrix spread their rows over a warp's registers, not {request.op}.")
    atom = layout.atom(request.op)
    side = "DST" if request.op.startswith("ld") else "SRC"
    row, col = atom.coords(side)
    held = request.addresses[row] + 2 * col
    order = np.argsort(address.filled(-1), axis=None)
    cell = order[np.searchsorted(address.filled(-1).ravel()[order], held, side="right") - 1]
    (row, col), bank = np.divmod(cell, address.shape[1]), Field(layout.bank(held), "lanes")
    panel = register_panel(atom, side, "bank", row=row, column=col, bank=bank, _unit=_units(held, 2, unit))
    thread, value = np.divmod(owners(cell, address.size).reshape(*address.shape, -1), held.shape[1])
    return {"thread": thread, "register": value // 2}, panel


def named_access(name: str, tile: tuple[int, ...], element: Element) -> layout.Access:
    """The `layout.Access` for a name such as "ldmatrix.x4", "ld.b32 down columns" or "st.b128 along rows"."""
    op, _, way = name.strip().partition(" ")
    if "matrix" in op:
        return layout.Access.matrices(op, tile, element)
    if way.strip() not in ("along rows", "down columns"):
        raise ValueError(
            f"An access is like 'ldmatrix.x4', 'ld.b32 along rows' or 'ld.b32 down columns', not {name!r}."
        )
    return (layout.Access.rows if "rows" in way else layout.Access.columns)(op, tile, element)
