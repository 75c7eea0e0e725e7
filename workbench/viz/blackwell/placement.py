"""Where the operands of a `tcgen05.mma` lie in tensor memory. Every place comes from the atom's own layouts."""

import numpy as np

from workbench import layout
from workbench.layout import TMEM_LANES, Tcgen05Atom
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel, scattered

_QUARTER, _STRIP = 32, 16  # lanes. No shape cuts a strip of 16 rows.


def tensor_memory(atom: Tcgen05Atom | str, operand: str = "D", byte: int = 0) -> Grid:
    """Where "D", "A", "SFA" or "SFB" of one `tcgen05.mma` lies in tensor memory, counted from its address.

    The last two are the scales of A and of B. They start at this `byte` of a cell.
    """
    found = layout.atom(atom) if isinstance(atom, str) else atom
    if not isinstance(found, Tcgen05Atom):
        raise ValueError(f"This takes a tcgen05.mma, such as `layout.tcgen05_mma(128, 64)`, not {atom!r:.60}.")
    offsets, name, op = found.tmem(operand).offsets(), operand.upper().replace("C", "D"), found.instruction
    title = f"{op.ptx}, with M = {op.m} and N = {op.n}"
    if name in ("SFA", "SFB"):
        return _scales(found, name, offsets, byte, title)
    if byte:
        raise ValueError(f"Only scales start at a byte of a cell, and {name} does not.")
    if name == "D":
        return _matrix(name, offsets[..., None], op.cta_group, op.n // 2, title)
    return _matrix(name, offsets // (32 // op.container_bits), op.cta_group, op.k, title)


def _spans(firsts: np.ndarray, lasts: np.ndarray) -> np.ma.MaskedArray:
    texts = [f"{first}-{last}" for first, last in zip(np.ravel(firsts), np.ravel(lasts), strict=True)]
    return np.ma.array(np.reshape(texts, firsts.shape), mask=np.ma.getmaskarray(firsts))


def _matrix(name: str, cells: np.ndarray, blocks: int, width: int, title: str) -> Grid:
    """`cells` has the addresses of one block's (row, column, copy). A cell of the picture is 16 rows by `width`."""
    (rows, count, copies), across = cells.shape, "n" if name == "D" else "k"
    lane, column = np.divmod(np.tile(cells[::_STRIP, ::width], (blocks, 1, 1)), 1 << 16)
    last_column = np.tile(cells[::_STRIP, width - 1 :: width], (blocks, 1, 1)) & 0xFFFF
    m, n, _ = np.indices(lane.shape) * np.array([_STRIP, width, 0])[:, None, None, None]
    columns, place = np.unique(column, return_inverse=True)

    def fields(block: int | None) -> Fields:
        """In the matrix, or in a block's tensor memory."""

        def of(values: np.ndarray) -> np.ndarray:
            if block is None:
                return values
            own = m // rows == block
            at = lane[own] // _STRIP, place.reshape(lane.shape)[own]
            return scattered((TMEM_LANES // _STRIP, len(columns)), at, values[own])

        return {
            "warp": Field(of(lane // _QUARTER), "categories"),
            "m": _spans(of(m), of(m + _STRIP - 1)),
            across: _spans(of(n), of(n + width - 1)),
            **({"block": of(m // rows)} if blocks > 1 else {}),
            "lanes": _spans(of(lane), of(lane + _STRIP - 1)),
            "columns": _spans(of(column), of(last_column)),
            "_piece": of(m * count + n),
        }

    matrix = Panel(
        f"{name}, {blocks * rows} \N{MULTIPLICATION SIGN} {count}",
        fields(None),
        label="block {block}\n" * (blocks > 1) + "lanes {lanes}",
        rows="m",
        cols=across,
        row_names=m[:, 0, 0].tolist(),
        col_names=n[0, :, 0].tolist(),
        blocks=(rows // _STRIP, 0),
        cell=(100 * copies, 26),
    )
    memories = [
        Panel(
            f"Block {block}'s tensor memory" if blocks > 1 else "Tensor memory",
            fields(block),
            label=f"m {{m}}\n{across} {{{across}}}",
            rows="lane",
            cols="column",
            row_names=range(0, TMEM_LANES, _STRIP),
            col_names=columns.tolist(),
            blocks=(_QUARTER // _STRIP, 0),
            cell=(180 / len(columns), 34),
        )
        for block in range(blocks)
    ]
    caption = (
        f"A box is {_STRIP} rows of {name}, one in each lane, and its colour is the warp that can reach them. "
        f"{name} takes {int(last_column.max()) + 1} columns."
    )
    caption += " The blank lanes are not used." * (len(np.unique(lane)) * _STRIP < TMEM_LANES)
    caption += " Each row is there twice, once for each half of N." * (copies > 1)
    return Grid(matrix, *memories, link="_piece", title=title, caption=caption)


def _scales(atom: Tcgen05Atom, name: str, offsets: np.ndarray, byte: int, title: str) -> Grid:
    """`offsets` has the bytes of one block's (row, scale, copy). Quarters that hold the same are drawn once."""
    op, axis = atom.instruction, "m" if name == "SFA" else "n"
    if byte not in range(0, 4, op.scales):
        legal = " or ".join(map(str, range(0, 4, op.scales)))
        raise ValueError(f"With {op.scales} in a row, scales start at byte {legal} of a cell, not {byte}.")
    offsets = offsets[: op.m // op.cta_group if name == "SFA" else op.n]
    (lane, place), (row, scale, _) = np.divmod(offsets + byte, 4 << 16), np.indices(offsets.shape)
    width, depth = (int(place.max()) // 4 + 1) * 4, op.k // op.scales
    rows, scales = (scattered((TMEM_LANES, width), (lane, place), x).reshape(4, _QUARTER, -1) for x in (row, scale))
    alike: dict[bytes, list[int]] = {}
    for quarter in range(4):
        alike.setdefault(rows[quarter].filled(-1).tobytes(), []).append(quarter)
    spans = [f"{first}-{first + depth - 1}" for first in range(0, op.k, depth)]
    panels = [
        Panel(
            "The same in lanes "
            + ", ".join(f"{_QUARTER * each}-{_QUARTER * each + _QUARTER - 1}" for each in quarters),
            {
                "scale for k": Field(scales[quarters[0]], names=spans),
                axis: rows[quarters[0]],
                "column": np.arange(width) // 4,
                "byte": np.arange(width) % 4,
            },
            label=f"{{{axis}}}",
            rows="lane in the quarter",
            cols="column.byte",
            col_names=[f"{i // 4}.{i % 4}" for i in range(width)],
            blocks=(0, 4),
            cell=(min(30, 780 / width / len(alike)), 14),
        )
        for quarters in alike.values()
    ]
    caption = (
        f"The scales of {name[-1]}. Each square is a byte, and shows the {axis} that it scales. "
        f"Each scale is there {4 // len(alike)} times."
    )
    caption += " This product does not read the blank bytes." * bool(np.ma.is_masked(rows))
    caption += (
        " Each block of the pair has " + ("its own rows'." if name == "SFA" else "all of them.")
        if op.cta_group > 1
        else ""
    )
    return Grid(*panels, related=axis, title=title, caption=caption)
