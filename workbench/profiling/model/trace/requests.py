"""What a warp or a TMA copy asks of memory: passes through the banks, and sectors of 128-byte lines.

A loop mostly moves all its addresses by the same amount, so each pattern is worked out once and then referred to.
"""

from __future__ import annotations

import numpy as np

from workbench.layout import bank_costs
from workbench.sim.machine.threads import WARP, Array, Group, run_starts

LINE, SECTOR = 128, 32
#: `passes` is rows for TMA. Its lines are `first` up to `first + count`, each as a line number times 16 plus a mask
#: of its four sectors. `partial` says whether it leaves parts of sectors out.
REQUEST = np.dtype([(name, np.int64) for name in ("passes", "first", "count", "bytes", "partial", "remote")])
_REMEMBERED = 1 << 14


class Requests:
    """Request 0 asks for nothing."""

    def __init__(self) -> None:
        self._tables, self._lines = [np.zeros(1, REQUEST)], [np.zeros(0, np.int64)]
        self._count, self._line_count = 1, 0
        self._known: dict[object, Array] = {}

    def arrays(self) -> tuple[Array, Array]:
        return np.concatenate(self._tables), np.concatenate(self._lines)

    def of_warps(self, op: str, width: int, group: Group, addresses: Array, in_shared: bool) -> tuple[Array, int]:
        """Each warp's request, and the line that their lines count from. `op` is "ld", "atom", "ldmatrix.x4", ..."""
        unit = max(width, 4) if in_shared else LINE
        base = int(addresses[0]) // unit * unit
        offsets = addresses - base
        key = op, width, in_shared, hash(offsets.tobytes()), group.lane_pattern
        if key not in self._known:
            table, active = group.by_warp(offsets), group.active
            requests = np.zeros(len(table), REQUEST)
            requests["passes"], requests["bytes"] = _passes(op, width, table, active), active.sum(axis=1) * width
            lines = np.zeros(0, np.int64)
            if not in_shared:
                lines, requests["count"] = _lines(np.nonzero(active)[0], table[active] // SECTOR, len(table))
                sectors = np.add.reduceat(np.bitwise_count(lines & 15).astype(np.int64), _starts(requests["count"]))
                requests["partial"] = sectors * SECTOR > requests["bytes"]
            requests["remote"] = op == "remote"
            self._remember(key, requests, lines)
        return self._known[key], 0 if in_shared else base // LINE

    def of_box(self, address: int, elements: Array, size: int) -> tuple[Array, int]:
        """The same for a TMA copy of `size` bytes, of which `elements` lie in global memory."""
        key = address % LINE, elements.shape, elements.strides, size
        if key not in self._known:
            request, lines = np.zeros(1, REQUEST), np.zeros(0, np.int64)
            if elements.size:
                starts = box_rows(address % LINE, elements)
                length = elements.shape[-1] * elements.strides[-1]
                sectors = np.add.outer(starts, [*range(0, length, SECTOR), length - 1]).ravel() // SECTOR
                lines, request["count"] = _lines(np.zeros(len(sectors), np.int64), sectors, 1)
                request["passes"], request["partial"] = len(starts), bool(length % SECTOR)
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


def box_rows(address: int, elements: Array) -> Array:
    """The address at which each row of a box starts."""
    axes = zip(elements.shape[:-1], elements.strides[:-1], strict=True)
    return np.ravel(address + np.asarray(sum(np.ix_(*(np.arange(extent) * stride for extent, stride in axes)))))


def _starts(counts: Array) -> Array:
    return np.cumsum(counts) - counts


def _passes(op: str, width: int, table: Array, active: Array) -> Array:
    """L1 has the same 32 banks as shared memory. Lanes that load one word share it, but their atomics take turns."""
    if op == "atom":
        banks = np.nonzero(active)[0] * WARP + table[active] // 4 % WARP
        return np.bincount(banks, minlength=table.size).reshape(-1, WARP).max(axis=1) * max(width // 4, 1)
    if "matrix" not in op:
        op = f"{'st' if op == 'st' else 'ld'}.b{8 * min(width, 16)}"
    return bank_costs(op, table & (1 << 31) - 1, None if active.all() else active)[0]


def _lines(owners: Array, sectors: Array, count: int) -> tuple[Array, Array]:
    """The distinct lines of `count` requests, request after request, and how many each has."""
    order = np.lexsort((sectors, owners))
    owners, sectors = owners[order], sectors[order]
    firsts = np.flatnonzero(run_starts(owners, sectors >> 2))
    masks = np.bitwise_or.reduceat(1 << (sectors & 3), firsts)
    return sectors[firsts] >> 2 << 4 | masks, np.bincount(owners[firsts], minlength=count)
