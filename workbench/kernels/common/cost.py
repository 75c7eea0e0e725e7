"""The one cost model. A family of kernels counts what a launch does, and `seconds` gives its time on an H100.

Each rate was measured by itself, and comes from the record that the timing model reads too. None is fitted to a kernel.
Every count may be an array with an element for each candidate, so that thousands are weighed at once.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench import recordings

Floats = NDArray[np.float64]
Count = float | Floats

LINE, SECTOR = 128, 32
"""The bytes of a cache line, and of the least part of one that L2 reads or writes."""
GPCS = 8
"""The groups of an H100's SMs. Each has one way to L2."""

# These four numbers were chosen from sweeps.
IN_AN_SM, IN_THE_CHIP = 8, 3
"""Things that overlap take the p-norm of their times, with one of these as p. An SM's units overlap well: two equal
times take 9% longer than either. The SMs, L2 and memory hold each other up more: 26%."""
FAIR_QUEUE, LATE = 3, 1 / 3
"""The longest queue that memory serves evenly, in its latencies, and how much of any more delays the last block."""

# Each is the name of a rate in the record, with a point of its curve if its headline value does not serve.
_RATES: dict[str, tuple[str, str | int | None]] = {
    "clock": ("clock.dram", None),
    "busy_clock": ("clock.wgmma_bf16", None),
    "launch": ("launch.touch_dependent", None),
    "wgmma": ("wgmma.bf16.a_in_shared.rate_of_2", None),
    "wgmma_latency": ("wgmma.bf16.a_in_shared.latency", None),
    "mma": ("mma.bf16.rate", None),
    "fma": ("pipe.fp32_fma.rate", None),
    "integer": ("pipe.int32_logic.rate", None),
    "special": ("pipe.exp2.rate", None),
    "shared_word": ("shared.load_4.interval", None),
    "wgmmas_beside_tma": ("wgmma.bf16.n64_beside_tma.latency", 65536),  # 1,024 cycles of them, while 64 KiB land
    "remote": ("shared.remote_load_16.interval", None),
    "handover": ("mbarrier.handover.latency", None),
    "remote_handover": ("mbarrier.remote_handover.latency", None),
    "sm_load": ("tma.load_by_box.l2.sm", None),
    "sm_store": ("tma.store_by_box.l2.sm", None),
    "l2_load": ("l2.read_shared.chip", 2),  # What comes from L2 and not from memory, other SMs want too.
    "l2_store": ("tma.store_by_box.l2.chip", None),
    "l2_latency": ("l2.latency", None),
    "memory": ("tma.load_by_box.dram.chip", None),
    "memory_latency": ("tma.load.dram.latency", "64x128"),
}


@functools.cache
def rates() -> dict[str, float]:
    """What the model knows of an H100, in the units of `recordings/chips/h100.json`."""

    def value(source: str, point: str | int | None) -> float:
        rate = _record()[source]
        return rate["value"] if point is None else next(y for x, y, *_ in rate["curve"] if x == point)

    return {name: value(*where) for name, where in _RATES.items()}


@functools.cache
def _record() -> dict[str, dict]:
    return recordings.read("h100")["rates"]


@dataclass(frozen=True)
class Wgmmas:
    """`count` wgmmas of 64 rows, `n` columns and 32 bytes of A's K: 16 of bf16, 32 of FP8, or 32 of sparse bf16."""

    count: Count
    n: Count
    a_in_registers: Count = False
    sparse: bool = False

    @property
    def cycles(self) -> Count:
        return self.count * 2 * 64 * self.n * 16 / rates()["wgmma"]

    @property
    def shared_bytes(self) -> Count:
        return self.count * 32 * (64 * (1 - self.a_in_registers) + self.n * (1 + self.sparse))


def instruction_cycles(fma: Count = 0, integer: Count = 0, special: Count = 0) -> Count:
    """The cycles that an SM takes over so many instructions of whole warps. `fma` is float32 and 16-bit arithmetic,
    `integer` is logic, shifts, permutations, maxima and packing, and `special` is exp2."""
    r = rates()
    return np.maximum((fma + integer + special) / r["fma"], np.maximum(integer / r["integer"], special / r["special"]))


@dataclass(frozen=True, kw_only=True)
class Work:
    """One launch. Its blocks make pieces of the result, each in some steps, through a ring of stages."""

    pieces: Count
    """Of one product: its tiles, times the splits of each. Every block of a cluster has its own."""
    batch: Count = 1
    """Independent products, each with so many `pieces` and `memory_bytes`."""
    steps: Count
    """Of one piece. If pieces differ, their mean."""
    busiest_steps: Count | None = None
    """If pieces differ: the steps of all the pieces of the block that gets the most."""
    memory_bytes: Count
    """What one product must read from memory and write to it."""
    stages: Count
    cluster: Count = 1
    blocks_per_sm: Count = 1
    consumers: Count = 1
    """The warpgroups of a block that multiply."""

    # One step of one block.
    wgmmas: Sequence[Wgmmas] = ()
    mma_flops: Count = 0
    """Of `mma.sync`."""
    other_cycles: Count = 0
    """Of its other instructions, from `instruction_cycles`."""
    waits: Count = 0
    """How often a consumer waits for its wgmmas to end, with nothing else to do. Only another consumer can then use the
    tensor cores while it runs its other instructions."""
    shared_bytes: Count = 0
    """What instructions other than wgmma read from shared memory."""
    landed_bytes: Count
    """What arrives in the stage."""
    fetched_bytes: Count
    """What the block itself reads from L2. Multicast from other blocks, and zeros past an edge, do not count."""
    unmerged: Count = 1 / 2
    """The share of that which L2 answers for this block alone: see `unmerged_share`. By default two blocks pair up."""
    streamed_bytes: Count = 0
    """The part of `fetched_bytes` which no other block reads, so that it comes from memory."""

    # The end of one piece.
    finish_cycles: Count = 0
    """Of the epilogue's instructions."""
    stored_bytes: Count
    exchanged_bytes: Count = 0
    """The partial sums that it gets from other blocks of its cluster."""
    pingpong: Count = False
    """Whether two consumers take turns, so that one ends its piece during the other's steps."""
    deferred: Count = False
    """Whether the result leaves during the next piece's steps."""


def overlapped(*times: Count, p: int = IN_AN_SM) -> Floats:
    """The time of things that overlap. They never do so perfectly, so it is a little more than the longest."""
    return np.asarray(sum(np.power(time, float(p)) for time in times)) ** (1 / p)


def unmerged_share(readers: Count, multicast: NDArray[np.bool_]) -> Floats:
    """Of so many blocks' reads of one line. Those from one GPC are taken to merge, unless they are multicast."""
    return np.where(multicast, 1, GPCS * (1 - (1 - 1 / GPCS) ** readers) / readers)


def resident_clusters(size: Count, sm_count: int, blocks_per_sm: Count = 1) -> Floats:
    """How many clusters run at once. Each lies within one group of SMs, so most sizes leave some SMs unused."""
    sizes, ones, twos = _clusters()
    clusters = np.where(
        blocks_per_sm > 1, np.interp(size, sizes, twos) * blocks_per_sm / 2, np.interp(size, sizes, ones)
    )
    return np.maximum(np.floor(clusters * sm_count / ones[0]), 1)


@functools.cache
def _clusters() -> Floats:
    ones, twos = (np.array(_record()[f"clusters.resident.{count}_an_sm"]["curve"]) for count in (1, 2))
    return np.array([ones[:, 0], ones[:, 1], twos[:, 1]])


def seconds(work: Work, sm_count: int) -> Floats:
    """The time of the launch, among others that follow each other on one stream."""
    r, w = rates(), work
    pieces = w.pieces * w.batch
    room = resident_clusters(w.cluster, sm_count, w.blocks_per_sm) * w.cluster
    waves = np.ceil(pieces / room)
    alone = resident_clusters(w.cluster, sm_count) * w.cluster
    neighbours = np.minimum(np.ceil(pieces / alone), w.blocks_per_sm)  # the blocks that share the busiest SM

    # One step, in cycles. An SM's units work at once, for all its blocks. A consumer does one thing after another.
    tensor = sum(wgmmas.cycles for wgmmas in w.wgmmas) + w.mma_flops / r["mma"]
    shared = (sum(wgmmas.shared_bytes for wgmmas in w.wgmmas) + w.shared_bytes) / LINE * r["shared_word"]
    multiply = np.maximum(tensor, shared + w.landed_bytes * (r["wgmmas_beside_tma"] - 1024) / 65536)
    load = np.maximum(w.landed_bytes, w.fetched_bytes) / r["sm_load"]
    units = neighbours * overlapped(multiply, w.other_cycles, load)
    chain = (multiply + (w.waits > 0) * w.other_cycles) / w.consumers + w.waits * (r["wgmma_latency"] - 128)
    # A stage is refilled while the others are read. With multicast, its release and its data cross the cluster.
    multicast = (w.cluster > 1) & (w.exchanged_bytes == 0)
    refill = r["memory_latency"] + multicast * 2 * r["remote_handover"]
    step = overlapped(np.maximum(units, chain), refill / np.maximum(w.stages - 1, 1), r["handover"])

    # One piece. Its end may hide behind the steps of another, but the last piece's hides behind nothing.
    loop = step * (w.steps if w.busiest_steps is None else w.busiest_steps / waves)
    exchange = (w.exchanged_bytes > 0) * 2 * r["remote_handover"] + w.exchanged_bytes / 512 * r["remote"]
    write = w.stored_bytes / r["sm_store"]
    end = r["wgmma_latency"] + r["handover"] + exchange + w.finish_cycles + write
    in_turn = (loop / neighbours + end - w.deferred * write) / (1 + w.pingpong)
    period = np.maximum(in_turn, overlapped(loop, neighbours * write))

    # The chip. Busy tensor cores lower the clock, and all SMs share L2 and memory.
    busy = np.minimum(pieces * w.steps * tensor / (sm_count * waves * period), 1)
    clock = r["clock"] + busy * (r["busy_clock"] - r["clock"])
    in_sm = ((waves - 1) * period + loop) / clock
    read = w.fetched_bytes * (1 / 2 + w.unmerged)  # A merged read still has to be delivered.
    in_l2 = pieces * (w.steps * read / r["l2_load"] + w.stored_bytes / r["l2_store"])
    in_memory = w.batch * w.memory_bytes / r["memory"]
    steady = overlapped(in_sm, in_l2, in_memory, p=IN_THE_CHIP)

    # Where memory is the limit, all rings wait in its queues. It serves a long queue unevenly, so some blocks end late.
    queue = np.minimum(pieces, room) * np.minimum(w.stages, w.steps) * w.streamed_bytes / r["memory"]
    late = LATE * np.maximum(queue - FAIR_QUEUE * r["memory_latency"] / clock, 0) * (in_memory / steady) ** IN_THE_CHIP
    start = r["memory_latency"] + (w.cluster > 1) * r["remote_handover"]
    return r["launch"] + (start + end) / clock + steady + late


def pass_seconds(l2_bytes: Count, serial_reads: Count = 1) -> Count:
    """The time of a small kernel that adds up what the launch before it left in L2. Each thread has `serial_reads`."""
    r = rates()
    return r["launch"] + l2_bytes / r["l2_store"] + (serial_reads + 1) * r["l2_latency"] / r["clock"]
