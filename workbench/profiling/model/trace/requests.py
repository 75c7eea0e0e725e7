"""What a warp or a TMA copy asks of memory: passes through the banks, and sectors of 128-byte lines.

A loop mostly moves all its addresses by the same amount, so each pattern is worked out once and then referred to.
"""

from __future__ import annotations

import numpy as np

from workbench.layout import bank_costs
from workbench.sim.machine.threads import WARP, Array, Group, run_starts

LINE, SECTOR = 128, 32
#: `passes` is rows for TMA. Its lines are `first` up to `first + count`.
REQUEST = np.dtype([(name, np.int64) for name in ("passes", "first", "count", "bytes", "remote")])
#: A line's number, masks of the `sectors` that are asked for and of those that are asked for `whole`, and its bytes.
PIECE = np.dtype([("line", np.int64), ("sectors", np.int8), ("whole", np.int8), ("bytes", np.int16)], align=True)
_REMEMBERED = 1 << 14
_SPAN = 1 << 48  # bytes, within which one request's addresses are told apart
_PARTS = 4
_BOX_UNIT = 16  # bytes, of which a box's rows are made


class Requests:
    """Request 0 asks for nothing, and request 1 for one whole line."""

    def __init__(self) -> None:
        self._tables = [np.array([(0, 0, 0, 0, 0), (1, 0, 1, LINE, 0)], REQUEST)]
        self._lines = [np.array([(0, 15, 15, LINE)], PIECE)]
        self._count, self._line_count = 2, 1
        self._known: dict[object, Array] = {}

    def arrays(self) -> tuple[Array, Array]:
        return np.concatenate(self._tables), np.concatenate(self._lines, dtype=PIECE)

    def of_warps(
        self, op: str, width: int, group: Group, addresses: Array, in_lines: bool, lands: Array | None = None
    ) -> tuple[Array, int]:
        """Each warp's request, and the line that their lines count from. `op` is "ld", "atom", "ldmatrix.x4", ...

        A copy also passes through the banks at the shared addresses where it `lands`.
        """
        unit = LINE if in_lines else max(width, 4)
        base = int(addresses[0]) // unit * unit
        offsets, lands = addresses - base, None if lands is None else lands - lands[0] // LINE * LINE
        key = op, width, in_lines, hash(offsets.tobytes()), lands is None or hash(lands.tobytes()), group.lane_pattern
        if key not in self._known:
            table, active = group.by_warp(offsets), group.active
            requests, lines = np.zeros(len(table), REQUEST), np.zeros(0, PIECE)
            requests["passes"] = 0 if op == "past L1" else _passes(op, width, table, active)
            requests["bytes"] = active.sum(axis=1) * width
            if lands is not None:
                requests["passes"] = np.maximum(
                    requests["passes"], _landing(width, table, group.by_warp(lands), active)
                )
            if in_lines:
                warps = np.nonzero(active)[0]
                parts = _parts(table, group.by_warp(lands))[active] if lands is not None and op == "past L1" else 0
                lines, counts = _lines(warps * _PARTS + parts, table[active], width, len(table) * _PARTS)
                requests["count"] = counts.reshape(-1, _PARTS).sum(axis=1)
            requests["remote"] = op == "remote"
            self._remember(key, requests, lines)
        return self._known[key], base // LINE * in_lines

    def of_box(self, address: int, elements: Array, size: int) -> tuple[Array, int]:
        """The same for a TMA copy of `size` bytes, of which `elements` lie in global memory."""
        key = address % LINE, elements.shape, elements.strides, size
        if key not in self._known:
            request, lines = np.zeros(1, REQUEST), np.zeros(0, PIECE)
            if elements.size:
                starts, length = _box_rows(address % LINE, elements), elements.shape[-1] * elements.strides[-1]
                units = np.add.outer(starts, range(0, length, _BOX_UNIT)).ravel()
                lines, request["count"] = _lines(np.zeros(len(units), np.int64), units, _BOX_UNIT, 1)
                request["passes"] = len(starts)
            request["bytes"] = size
            self._remember(key, request, lines)
        return self._known[key], address // LINE

    def _remember(self, key: object, requests: Array, lines: Array) -> None:
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        requests["first"] = self._line_count + _starts(requests["count"])
        self._known[key] = np.arange(self._count, self._count + len(requests))
        self._tables.append(requests)
        self._lines.append(lines)
        self._count, self._line_count = self._count + len(requests), self._line_count + len(lines)


def _box_rows(address: int, elements: Array) -> Array:
    """The address at which each row of a box starts."""
    axes = zip(elements.shape[:-1], elements.strides[:-1], strict=True)
    return np.ravel(address + np.asarray(sum(np.ix_(*(np.arange(extent) * stride for extent, stride in axes)))))


def _starts(counts: Array) -> Array:
    return np.cumsum(counts) - counts


def _passes(op: str, width: int, table: Array, active: Array) -> Array:
    """L1 has the same 32 banks as shared memory. Lanes that load one word share it, but their atomics take turns."""
    if op == "const":  # one pass for each address
        ordered = np.sort(np.where(active, table, table[np.arange(len(table)), active.argmax(axis=1), None]))
        return 1 + np.count_nonzero(np.diff(ordered), axis=1)
    if op == "atom":
        banks = np.nonzero(active)[0] * WARP + table[active] // 4 % WARP
        return np.bincount(banks, minlength=table.size).reshape(-1, WARP).max(axis=1) * max(width // 4, 1)
    if "matrix" not in op:
        op = f"{'st' if op == 'st' else 'ld'}.b{8 * min(width, 16)}"
    return bank_costs(op, table & (1 << 31) - 1, None if active.all() else active)[0]


def _landing(width: int, sources: Array, targets: Array, active: Array) -> Array:
    """The passes in which a copy writes shared memory. Lanes that L1 reads in different passes also write in such."""
    if width > 4:
        return _passes("st", width, targets, active)
    words = sources // 4
    same_bank = (words[:, :, None] - words[:, None]) % WARP == 0
    turns = (same_bank & (words[:, :, None] > words[:, None]) & active[:, None]).sum(axis=2)
    return np.sum([_passes("st", width, targets, active & (turns == turn)) for turn in np.unique(turns)], axis=0)


def _parts(sources: Array, targets: Array) -> Array:
    """Which request of its line each lane of a copy that passes L1 by belongs to.

    A request lands in one line of shared memory, and a sector in one sector. So padded rows are asked for in parts.
    """
    torn = (np.diff(sources // SECTOR, prepend=-1) == 0) & (np.diff(targets // SECTOR, prepend=-1) != 0)
    return targets // LINE % 2 * 2 + torn


def _lines(owners: Array, addresses: Array, width: int, count: int) -> tuple[Array, Array]:
    """The distinct lines of `count` requests, request after request, and how many each has."""
    lowest = int(addresses.min()) // LINE * LINE
    owners, addresses = np.divmod(np.sort(owners * _SPAN + (addresses - lowest) % _SPAN), _SPAN)
    distinct = run_starts(owners, addresses)
    owners, sectors = owners[distinct], (addresses[distinct] + lowest) // SECTOR
    firsts = np.flatnonzero(run_starts(owners, sectors))
    sizes = np.minimum(np.diff(firsts, append=len(sectors)) * width, SECTOR)
    owners, sectors = owners[firsts], sectors[firsts]
    firsts, bits = np.flatnonzero(run_starts(owners, sectors >> 2)), 1 << (sectors & 3)
    lines = np.zeros(len(firsts), PIECE)
    lines["line"], lines["bytes"] = sectors[firsts] >> 2, np.add.reduceat(sizes, firsts)
    lines["sectors"], lines["whole"] = (np.add.reduceat(some, firsts) for some in (bits, bits * (sizes == SECTOR)))
    return lines, np.bincount(owners[firsts], minlength=count)
