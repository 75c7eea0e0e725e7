"""The rates of branches, barriers and launches, and the clock: control.cu, barriers.cu and launch.cu."""

from collections.abc import Iterator
from dataclasses import replace

from .arithmetic import ISSUE, fed_wgmma, mma, pipe, wgmma
from .memory import stream
from .probes import KIB, BlockRate, Clock, Loop, Rate, Resident, Timed

WARPS = 1, 2, 4, 8, 16, 32
WHOLE_SM = 128 * KIB
"""With this much shared memory, no two blocks share one of Hopper's SMs."""


def _barrier(name: str, threads: int = 32, cluster: int = 1) -> Loop:
    return Loop("barriers.cu", name, {}, threads, cluster, cluster=cluster, shared=WHOLE_SM, work=16, arch="sm_90a")


def _waits() -> Iterator[Rate]:
    branch = Loop("control.cu", "branch")
    yield Rate.single("branch.loop.latency", "cycles", branch)
    points = {w: replace(branch, threads=32 * w, work=w, scale="per cycle") for w in WARPS}
    yield Rate("branch.loop.rate", "warp rounds/cycle/SM", points, "warps")
    points = {lanes: Loop("control.cu", "diverge", args=(lanes,)) for lanes in (0, 16, 32)}
    yield Rate("branch.two_paths_of_32.latency", "cycles", points, "lanes on the first path")
    lengths = 1024, 2048, 4096, 8192, 16384
    points = {
        16 * n: Loop("control.cu", f"long_loop<{n}>", threads=128, work=4 * n, scale="per cycle") for n in lengths
    }
    yield Rate("instruction_cache.rate", ISSUE, points, "bytes of the loop")
    points = {lanes: Loop("control.cu", "divide", work=8, args=(lanes, 0)) for lanes in (0, 1)}
    yield Rate("branch.division.latency", "cycles", points, "lanes that divide zero")
    points = {count: Loop("control.cu", "match", threads=512, work=256, args=(count, 0)) for count in (1, 8, 32)}
    yield Rate("match.interval", "cycles/warp instruction", points, "values")
    points = {w: Loop("control.cu", "syncthreads", threads=32 * w, work=16) for w in WARPS}
    yield Rate("barrier.syncthreads.latency", "cycles", points, "warps", 8)
    yield Rate.single("fence.store_threadfence.latency", "cycles", Loop("control.cu", "threadfence"))
    yield Rate.single("fence.store_proxy_async.latency", "cycles", _barrier("proxy_fence"))
    yield Rate.single("mbarrier.arrive_wait.latency", "cycles", _barrier("mbarrier_alone"))
    yield Rate.single("mbarrier.handover.latency", "cycles", _barrier("mbarrier_handover<false>", 64))
    yield Rate.single("mbarrier.remote_handover.latency", "cycles", _barrier("mbarrier_handover<true>", cluster=2))
    for name, relaxed in ("cluster", 0), ("cluster_relaxed", 1):
        points = {size: _barrier(f"cluster_barrier<{relaxed}>", 128, size) for size in (2, 4, 8)}
        yield Rate(f"barrier.{name}.latency", "cycles", points, "blocks", 2)


def _launches() -> Iterator[Rate]:
    empty, grids = Timed("launch.cu", "empty", threads=128), (1, 128, 512, 2048)
    yield Rate("launch.empty", "s", {n: replace(empty, blocks=n) for n in (*grids, 8192)}, "blocks", 1)
    yield Rate("launch.touch", "s", {n: replace(empty, name="touch", blocks=n) for n in grids}, "blocks", 1)
    points = {n: replace(empty, name=f"straight<{n}>", blocks=128) for n in (64, 512, 2048, 8192)}
    yield Rate("launch.straight_code", "s", points, "instructions")
    dependent = replace(empty, name="touch_dependent", overlap=True, arch="sm_90a")
    yield Rate("launch.touch_dependent", "s", {n: replace(dependent, blocks=n) for n in grids}, "blocks", 1)
    large = replace(empty, threads=384, blocks=128, shared=200 * KIB, arch="sm_90a")
    yield Rate("launch.empty_whole_sms", "s", {n: replace(large, cluster=n) for n in (1, 2, 4)}, "blocks a cluster", 1)

    many = BlockRate("launch.cu", "empty", threads=128, blocks=32768)
    yield Rate("launch.block_rate", "blocks/s", {32 * w: replace(many, threads=32 * w) for w in WARPS}, "threads")
    points = {size * KIB: replace(many, shared=size * KIB) for size in (8, 32, 64, 96)}
    yield Rate("launch.block_rate_by_shared", "blocks/s", points, "bytes of shared memory")
    points = {n: replace(many, cluster=n, shared=WHOLE_SM, arch="sm_90a") for n in (1, 2, 4, 8)}
    yield Rate("launch.block_rate_whole_sms", "blocks/s", points, "blocks a cluster")
    for per_sm, size in (1, WHOLE_SM), (2, 100 * KIB):
        held = Resident("launch.cu", "empty", threads=128, shared=size, arch="sm_90a")
        sizes = {n: replace(held, cluster=n) for n in range(1, 9)}
        yield Rate(f"clusters.resident.{per_sm}_an_sm", "clusters", sizes, "blocks a cluster", 2)


def _clocks() -> Iterator[Rate]:
    loads = {
        "fp32": pipe("fp32_fma", warps=32),
        "dram": stream("copy", "dram", True),
        "l2": stream("read", "l2", True),
        "mma": mma("bf16", 16),
        "wgmma_bf16": wgmma("bf16", 256, groups=2),
        "wgmma_e4m3": wgmma("e4m3", 256, groups=2),
        "wgmma_sparse": wgmma("bf16", 256, groups=2, sparse=True),
    }
    yield Rate("clock.idle", "Hz", {"": Clock(Loop("control.cu", "branch"), 0.03)})
    for name, load in loads.items():
        times = (0.001, 0.01, 0.05, 1.0) if name == "wgmma_bf16" else (0.05,)
        points = {after: Clock(replace(load, per_sm=True, level=""), after) for after in times}
        yield Rate(f"clock.{name}", "Hz", points, "seconds of load", 0.05)
    light = {w: Clock(replace(mma("bf16", w), per_sm=True), 0.05) for w in (1, 2, 4)}
    yield Rate("clock.mma_by_warps", "Hz", light, "warps an SM", 4)
    points = {n: Clock(replace(wgmma("bf16", n, groups=2), per_sm=True), 0.05) for n in (8, 16, 32, 64, 128, 256)}
    yield Rate("clock.wgmma_bf16_by_n", "Hz", points, "N", 256)
    points = {n: Clock(replace(fed_wgmma(n), per_sm=True), 0.05) for n in (0, 16, 32)}
    yield Rate("clock.wgmma_beside_tma", "Hz", points, "bytes that arrive a cycle", 32)


def rates() -> Iterator[Rate]:
    yield from _waits()
    yield from _launches()
    yield from _clocks()
