"""How the threads of a batch of blocks are numbered, and sets of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.sim.faults import Index3

Array = np.ndarray
WARP = 32
WARPGROUP = 128
_BY_WARPS = 1024  # threads


@dataclass(frozen=True)
class Shape:
    """A launch's grid (in blocks), block (in threads) and cluster (in blocks)."""

    grid: Index3
    block: Index3
    cluster: Index3
    clustered: bool  # whether the launch or the kernel asked for clusters

    @property
    def clusters(self) -> Index3:
        x, y, z = (g // c for g, c in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    @cached_property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    @cached_property
    def slots(self) -> int:
        """Threads in a block, rounded up to whole warps, and past one warpgroup to whole warpgroups."""
        threads = math.prod(self.block)
        unit = WARP if threads <= 2 * WARP else WARPGROUP
        return -(-threads // unit) * unit


class Group:
    """Threads that stand at one instruction, by their numbers in the batch, ascending."""

    def __init__(self, ids: Array) -> None:
        self.ids = ids
        self.size = len(ids)
        first, last = int(ids[0]), int(ids[-1])
        #: Picks these threads from an array over the batch. A slice gives a view, so copy what must not change.
        self.index: slice | Array = slice(first, last + 1) if last - first + 1 == self.size else ids
        # A large group with gaps is mostly whole warps, such as a kernel's consumers. Those move a row at a time.
        self._warps: Array | None = None
        if self.index is ids and self.size >= _BY_WARPS and self._fills(WARP):
            self._warps = ids[::WARP] // WARP

    def _fills(self, team: int) -> bool:
        """Whether it is made of whole teams of this size."""
        leaders, lasts = self.ids[::team], self.ids[team - 1 :: team]
        return self.size % team == 0 and not (leaders % team).any() and bool((lasts - leaders == team - 1).all())

    def of(self, values: Array) -> Array:
        """`values[self.index]`, for an array over the batch."""
        if self._warps is None:
            return values[self.index]
        return values.reshape(-1, WARP).take(self._warps, axis=0).ravel()

    def put(self, into: Array, values: Array) -> None:
        """`into[self.index] = values`, for an array over the batch."""
        if self._warps is None or len(values) == 1:
            into[self.index] = values
        else:
            row = f"V{WARP * into.itemsize}"
            into.view(row)[self._warps] = np.ascontiguousarray(values, into.dtype).view(row)

    def where(self, mask: Array) -> Group | None:
        count = np.count_nonzero(mask)
        return self if count == self.size else Group(self.ids.compress(mask)) if count else None

    def union(self, other: Group) -> Group:
        if self.size + other.size < _BY_WARPS:
            return Group(np.sort(np.concatenate([self.ids, other.ids]), kind="stable"))
        present = np.zeros(max(self.ids[-1], other.ids[-1]) + 1, bool)
        present[self.index] = present[other.index] = True
        return Group(present.nonzero()[0])

    def spread(self, values: Array) -> Array:
        """One value a thread, from values that may be a single literal."""
        return values if len(values) == self.size else np.repeat(values, self.size, axis=0)

    @cached_property
    def singles(self) -> list[Group]:
        return [Group(ids) for ids in self.ids[:, None]]

    @cached_property
    def lanes(self) -> Array:
        return self.ids & WARP - 1

    @cached_property
    def warp_starts(self) -> Array:
        return run_starts(self.ids & -WARP)

    @cached_property
    def warps(self) -> Array:
        """Their numbers in the batch."""
        return self.ids[self.warp_starts] // WARP

    @cached_property
    def warp_count(self) -> int:
        return int(np.count_nonzero(self.warp_starts))

    @cached_property
    def whole_warps(self) -> bool:
        return self.size == self.warp_count * WARP

    @cached_property
    def whole_warpgroups(self) -> bool:
        return self._fills(WARPGROUP)

    @cached_property
    def lane_pattern(self) -> int:
        """A hash of which lanes of which of its warps are present."""
        return 0 if self.whole_warps else hash(self.active.tobytes())

    @cached_property
    def rows(self) -> Array:
        """For each thread, which of this group's warps it is in."""
        return np.cumsum(self.warp_starts) - 1

    def by_warp(self, values: Array, fill: int = 0) -> Array:
        """`values` as (warps, 32), with `fill` in the lanes that are absent."""
        if self.whole_warps:
            return self.spread(values).reshape(-1, WARP)
        table = np.full((self.warp_count, WARP), fill, values.dtype)
        table[self.rows, self.lanes] = values
        return table

    @cached_property
    def active(self) -> Array:
        return self.by_warp(np.ones(self.size, bool))


class Repeated(Group):
    """Threads of which some are named several times, once for each of their addresses."""

    def __init__(self, ids: Array) -> None:
        self.ids, self.size, self.index, self._warps = ids, len(ids), ids, None


def alone(thread: int) -> Group:
    return Group(np.array([thread]))


def run_starts(*keys: Array) -> Array:
    """True where any of the keys differs from the element before."""
    starts = np.empty(len(keys[0]), bool)
    starts[:1] = True
    np.not_equal(keys[0][1:], keys[0][:-1], out=starts[1:])
    for key in keys[1:]:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def firsts(keys: Array) -> Array:
    """The position of each distinct key's first appearance, ascending."""
    return np.sort(np.unique(keys, return_index=True)[1])


class Threads:
    """The threads of some consecutive clusters: cluster after cluster, block after block, x fastest."""

    def __init__(self, shape: Shape, first_cluster: int, clusters: int) -> None:
        self.shape, self.first_cluster = shape, first_cluster
        self.blocks = clusters * shape.cluster_size
        self.count = self.blocks * shape.slots
        self.ids = np.arange(self.count)
        self.block, self.in_block = np.divmod(self.ids, shape.slots)
        self.cluster, self.rank = np.divmod(self.block, shape.cluster_size)
        self.live = self.in_block < math.prod(shape.block)
        self.live_count = int(self.live.sum())

    @cached_property
    def tid(self) -> tuple[Array, ...]:
        return _coordinates(self.in_block, self.shape.block)

    @cached_property
    def cluster_id(self) -> tuple[Array, ...]:
        return _coordinates(self.cluster + self.first_cluster, self.shape.clusters)

    @cached_property
    def in_cluster(self) -> tuple[Array, ...]:
        return _coordinates(self.rank, self.shape.cluster)

    @cached_property
    def ctaid(self) -> tuple[Array, ...]:
        return tuple(c * n + r for c, n, r in zip(self.cluster_id, self.shape.cluster, self.in_cluster, strict=True))

    @cached_property
    def block_number(self) -> Array:
        """The block's linear index in the grid."""
        (x, y, z), (width, height, _) = self.ctaid, self.shape.grid
        return x + width * (y + height * z)

    def thread_index(self, thread: int) -> Index3:
        x, y, z = (int(axis[thread]) for axis in self.tid)
        return x, y, z

    def block_index(self, thread: int) -> Index3:
        x, y, z = (int(axis[thread]) for axis in self.ctaid)
        return x, y, z

    def name(self, thread: int) -> str:
        """Such as "thread 5 of block (1, 2)": only the axes that the launch uses."""
        return f"thread {_brief(self.thread_index(thread), self.shape.block)} of {self.block_name(thread)}"

    def block_name(self, thread: int) -> str:
        return f"block {_brief(self.block_index(thread), self.shape.grid)}"


def _coordinates(linear: Array, extents: Index3) -> tuple[Array, ...]:
    rest, x = np.divmod(linear, extents[0])
    z, y = np.divmod(rest, extents[1])
    return x, y, z


def _brief(index: Index3, extents: Index3) -> str:
    axes = max((axis + 1 for axis in range(3) if extents[axis] > 1), default=1)
    return str(index[0]) if axes == 1 else str(index[:axes])
