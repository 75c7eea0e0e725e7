"""The rates of shared, global and local memory, and of the asynchronous copies."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import torch

from .probes import KIB, MIB, ROW, Loop, Rate

PER_SM, PER_CHIP = "bytes/cycle/SM", "bytes/s"
FOOTPRINTS = {"l1": 128 * KIB, "l2": 20 * MIB, "dram": 1024 * MIB}

# The instruction, and the bytes between lanes that make it free of conflicts.
SHARED = {
    "load_4": ("ld.volatile.shared.u32 %0, [%4];", 4),
    "load_8": ("ld.volatile.shared.v2.u32 {%0, %1}, [%4];", 8),
    "load_16": ("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];", 16),
    "store_4": ("st.volatile.shared.u32 [%4], %5;", 4),
    "store_16": ("st.volatile.shared.v4.u32 [%4], {%5, %5, %5, %5};", 16),
    "ldmatrix_x1": ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%4];", 16),
    "ldmatrix_x4": ("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];", 16),
    "ldmatrix_x4_trans": ("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];", 16),
    "stmatrix_x4": ("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%5, %5, %5, %5};", 16),
    "atomic_add_int32": ("atom.shared.add.u32 %0, [%4], %5;", 4),
    "atomic_cas": ("atom.shared.cas.b32 %0, [%4], %5, %5;", 4),
    "atomic_increment": ("red.shared.add.u32 [%4], 1;", 4),
    "atomic_add_fp32": ("red.shared.add.f32 [%4], %5;", 4),
    "remote_load_16": ("ld.shared::cluster.v4.u32 {%0, %1, %2, %3}, [%4];", 16),
}


def shared(name: str, kernel: str, stride: int) -> Loop:
    remote, warps = "remote" in name, 16 if kernel == "rate" else 1
    return Loop(
        "shared.cu",
        kernel,
        {"INSTRUCTION": f'"{SHARED[name][0]}"', "REMOTE": remote},
        threads=32 * warps,
        blocks=1 + remote,
        cluster=1 + remote,
        shared=(128 if remote else 16) * KIB,  # so much that the two blocks cannot share an SM
        work=32 * warps,
        args=(stride, 0),
        arch="sm_90a" if remote or "stmatrix" in name else None,
    )


def _placed(loop: Loop, level: str, chip: bool) -> Loop:
    """`loop` on the footprint of a level, on one SM or on all."""
    loop = replace(loop, footprint=FOOTPRINTS[level], level=level)
    return replace(loop, per_sm=True, scale="per second") if chip else replace(loop, scale="per cycle")


def stream(
    action: str, level: str, chip: bool, threads: int = 1024, depth: int = 8, size: int = 16, stride: int = 0
) -> Loop:
    """Each thread moves `size` bytes at a time, `stride` bytes from its neighbour's. Only those bytes count."""
    name = f"stream<{action.upper()}, {'uint4' if size == 16 else 'u32'}, {depth}>"
    work = threads * depth * size * (2 if action == "copy" else 1)
    loop = Loop("memory.cu", name, threads=threads, work=work, args=("footprint", stride // size or 1, 1))
    return _placed(loop, level, chip)


def cp_async(size: int, depth: int, stages: int, threads: int) -> Loop:
    name, stage = f"cp_async<{size}, {depth}, {stages}>", size * depth * threads
    return Loop("memory.cu", name, threads=threads, shared=stages * stage, work=stage, args=("footprint",))


def tma(name: str, rows: int, width: int, boxes: int = 1, stages: int = 1, cluster: int = 1) -> Loop:
    """Boxes of `rows` by `width` bytes, swizzled where that is possible."""
    stage = boxes * rows * width
    return Loop(
        "tma.cu",
        name,
        {"ROWS": rows, "COLUMNS": width // 2, "BOXES": boxes, "CLUSTER": cluster, "SHARERS": cluster},
        threads=64,
        cluster=cluster,
        shared=max(stages * (stage + 16), 128 * KIB),  # one block an SM
        work=stage,
        args=("footprint", stages),
        dtype=torch.bfloat16,
        box=(rows, width // 2, width if 32 <= width <= 128 and rows >= 8 else 0),
        arch="sm_90a",
    )


def _latency(loop: Loop, level: str) -> Loop:
    return replace(_placed(loop, level, False), work=1, scale="cycles", footprint=MIB * (2 if level == "l2" else 256))


def _shared_rates() -> Iterator[Rate]:
    for name, (text, dense) in SHARED.items():
        strides = [stride for stride in (0, 4, 8, 16, 32, 64, 128) if stride >= dense or not stride]
        strides = strides[1:] if "stmatrix" in name else strides
        points = {stride: shared(name, "rate", stride) for stride in strides}
        yield Rate(f"shared.{name}.interval", "cycles/warp instruction", points, "bytes between lanes", dense)
        if "%0" in text and "trans" not in name:
            points = {
                stride: shared(name, "latency", stride)
                for stride in ((0,) if "matrix" in name else (0, 16, 32, 64, 128))
            }
            at = 16 if "atomic" in name else 0
            yield Rate(f"shared.{name}.latency", "cycles", points, "bytes between lanes", at)
    stores = Loop("barriers.cu", "remote_stores", {}, 512, 2, cluster=2, shared=129 * KIB, work=128, arch="sm_90a")
    yield Rate.single("shared.remote_store_16.interval", "cycles/warp instruction", stores)


def _global_rates() -> Iterator[Rate]:
    def chase(size: int, skip_l1: bool = False) -> Loop:
        return Loop("memory.cu", f"chase<{int(skip_l1)}>", threads=1024, work=32, args=("footprint",), footprint=size)

    sizes = [KIB * size for size in (16, 64, 128, 192, 224, 256, 320, 512)]
    large = [MIB * size for size in (1, 4, 8, 16, 20, 24, 28, 32, 40, 48, 56, 64, 96, 128, 256)]
    yield Rate("l1.latency", "cycles", {size: chase(size) for size in sizes}, "bytes", sizes[0])
    yield Rate("l2.latency", "cycles", {size: chase(size, True) for size in large}, "bytes", 4 * MIB)
    yield Rate.single("dram.latency", "cycles", chase(512 * MIB, True))

    def strided(action: str, level: str, chip: bool) -> dict[int, Loop]:
        """In a cache, wide strides get fewer threads, so that a chunk is at most 128 KiB."""
        threads = {gap: 1024 if level == "dram" else min(1024, 16 * KIB // gap) for gap in (4, 8, 16, 32, 64, 128, 256)}
        return {gap: stream(action, level, chip, count, 8, 4, gap) for gap, count in threads.items()}

    yield Rate.single("l1.read.sm", PER_SM, stream("read_l1", "l1", False))
    yield Rate("l1.read_strided.sm", PER_SM, strided("read_l1", "l1", False), "bytes between lanes")
    interval = Loop("memory.cu", "", threads=1024, work=32 * 32, args=(0,))
    points = {gap: replace(interval, name=f"l1_interval<{gap}>") for gap in (0, 4, 8, 36, 132)}
    yield Rate("l1.read.interval", "cycles/warp instruction", points, "bytes between lanes", 4)
    constants = Loop("memory.cu", "constants<false>", threads=512, work=16 * 32)
    points = {count: replace(constants, args=(count, 0)) for count in (1, 2, 8, 32)}
    yield Rate("constant.load.interval", "cycles/warp instruction", points, "addresses", 1)
    points = {count: Loop("memory.cu", "constants<true>", work=32, args=(count, 0)) for count in (1, 2, 8, 32)}
    yield Rate("constant.load.latency", "cycles", points, "addresses", 1)
    for level in "l2", "dram":
        for writes, action in enumerate(["read", "write"]):
            loops = {
                n: Loop("memory.cu", f"pieces<{writes}, {n}>", threads=1024, args=("footprint",))
                for n in (1, 2, 4, 8, 16)
            }
            points = {4 * n: _placed(replace(loop, work=1024 // n * 128), level, True) for n, loop in loops.items()}
            yield Rate(f"{level}.{action}_in_pieces.chip", PER_CHIP, points, "bytes in a piece")

    flights = (32, 1), (128, 1), (256, 1), (512, 1), (1024, 1), (1024, 2), (1024, 4), (1024, 8)
    for level in "l2", "dram":
        for chip, where, unit in (False, "sm", PER_SM), (True, "chip", PER_CHIP):
            for action in "read", "write", "copy":
                points = {16 * t * d: stream(action, level, chip, t, d) for t, d in flights if d < 8 or level == "dram"}
                yield Rate(f"{level}.{action}.{where}", unit, points, "bytes in flight an SM", max(points))
            for action in "read", "write":
                points = strided(action, level, chip)
                yield Rate(f"{level}.{action}_strided.{where}", unit, points, "bytes between lanes")
        read = stream("read", level, True)
        points = {count: replace(read, per_sm=False, blocks=count) for count in (1, 2, 4, 8, 16, 32, 48, 64, 96, 128)}
        yield Rate(f"{level}.read_by_blocks", PER_CHIP, points, "blocks")
        points = {count: replace(read, args=("footprint", 1, count)) for count in (1, 2, 4, 12, 44, 132)}
        yield Rate(f"{level}.read_shared.chip", "bytes delivered/s", points, "blocks that read the same", 12)
    for action in "read", "write":
        points = {size: replace(stream(action, "l2", True, depth=2), footprint=size, level="") for size in large[2:]}
        yield Rate(f"l2.{action}_by_footprint.chip", PER_CHIP, points, "bytes", 16 * MIB)

    yield Rate.single("atomic.latency", "cycles", Loop("memory.cu", "atomic_latency", work=16))
    for name, kind in ("int32", "u32"), ("fp32", "float"):
        add = Loop("memory.cu", f"atomics<{kind}>", threads=256, per_sm=True, work=1024, scale="per second")
        for layout, stride in ("dense", 1), ("a_line_apart", 32):
            counts = 1, 8, 32, 256, 1024, 4096, 32768
            points = {n: replace(add, args=(n, stride), footprint=4 * MIB) for n in counts}
            yield Rate(f"atomic.add_{name}.{layout}", "atomics/s", points, "addresses")

    yield Rate.single("local.store_load.latency", "cycles", Loop("memory.cu", "local_latency", work=16, args=(0, 0)))
    for name, store in ("load", 0), ("load_store", 1):
        local = Loop("memory.cu", "", threads=512, per_sm=True, work=512 * 64 * (1 + store), scale="per cycle")
        points = {2048 * n: replace(local, name=f"local_rate<{n}, {store}>", args=(0,)) for n in (32, 64, 128, 512)}
        yield Rate(f"local.{name}.rate", PER_SM, points, "bytes an SM", 64 * KIB)


def _pattern_rates() -> Iterator[Rate]:
    def pattern(name: str, level: str, threads: int, each: int, *args: int, chip: bool = True) -> Loop:
        loop = Loop("patterns.cu", name, threads=threads, work=threads * each, args=("footprint", *args))
        return _placed(loop, level, chip)

    for writes, action in enumerate(["read", "write"]):
        for kernel, name in ("strips", "in_strips"), ("scattered", "scattered"):
            points = {n: pattern(f"{kernel}<{writes}>", "dram", 1024, 64, n) for n in (32, 64, 128, 256, 512, 2048)}
            yield Rate(f"dram.{action}_{name}.chip", PER_CHIP, points, "bytes in a piece")
        for level, (chip, where) in itertools.product(["l2", "dram"], [(False, "sm"), (True, "chip")]):
            loops = {n: pattern(f"bursts<{writes}>", level, 512, 256, n, chip=chip) for n in (0, 512, 1024)}
            points = {n: replace(loop, scale="cycles", work=1) for n, loop in loops.items()}
            yield Rate(f"{level}.{action}_in_bursts.{where}", "cycles/round", points, "steps between bursts", 512)
    for level in "l2", "dram":
        yield Rate.single(f"atomic.add_fp32.along_{level}", "atomics/s", pattern("add_along", level, 1024, 8))
    updates = {offset: replace(pattern("update", "dram", 1024, 64, offset), blocks=2) for offset in (0, 4, 32, 64)}
    yield Rate("dram.update.chip", PER_CHIP, updates, "bytes by which warps are off their lines", 0)
    together = {n: pattern("read_together", "dram", 1024, 64, n) for n in (1, 2, 4)}
    points = {n: replace(loop, work=loop.work / n) for n, loop in together.items()}
    yield Rate("dram.read_together.chip", PER_CHIP, points, "blocks far apart that read the same", 2)
    for level, footprint in ("l2", 2 * MIB), ("dram", 1024 * MIB):
        waits = {
            n: replace(pattern("wait_for_lines", level, 32, 1, n, 0), footprint=footprint, work=1)
            for n in (1, 2, 4, 8, 32)
        }
        for where in "median", "slowest":
            points = {
                n: replace(loop, scale="cycles" if where == "median" else "slowest cycles") for n, loop in waits.items()
            }
            yield Rate(f"{level}.latency_of_{where}_sm", "cycles", points, "lines that a warp waits for", 1)


def _copy_rates() -> Iterator[Rate]:
    boxes = [(rows, 128) for rows in (1, 8, 32, 64, 128, 256)] + [(128, width) for width in (16, 32, 64, 256)]

    def by_box(name: str, level: str, chip: bool) -> dict[str, Loop]:
        loops = {f"{r}x{w}": tma(name, r, w, min(32 * KIB // (r * w), 16), 6) for r, w in boxes}
        return {box: _placed(loop, level, chip) for box, loop in loops.items()}

    for level in "l2", "dram":
        yield Rate.single(f"cp_async.{level}.latency", "cycles", _latency(cp_async(16, 1, 1, 32), level))
        points = {f"{r}x{w}": _latency(tma("load_latency", r, w), level) for r, w in boxes}
        yield Rate(f"tma.load.{level}.latency", "cycles", points, "rows x bytes", "1x128")
        for chip, where, unit in (False, "sm", PER_SM), (True, "chip", PER_CHIP):
            for size in 4, 16:
                flight = {1024 * size * n: _placed(cp_async(size, 4, n, 256), level, chip) for n in (1, 2, 4, 6)}
                yield Rate(f"cp_async.{level}.{size}_bytes.{where}", unit, flight, "bytes in flight an SM", max(flight))
            flight = {8 * KIB * n: _placed(tma("load", 64, 128, 1, n), level, chip) for n in (1, 2, 3, 4, 6, 8, 16)}
            yield Rate(f"tma.load.{level}.{where}", unit, flight, "bytes in flight an SM", max(flight))
            yield Rate(f"tma.load_by_box.{level}.{where}", unit, by_box("load", level, chip), "rows x bytes")
            stores = by_box("store<5>", level, chip)
            yield Rate(f"tma.store_by_box.{level}.{where}", unit, stores, "rows x bytes")
        shares = {size: _placed(tma("load", 32, 128, 8, 6, size), level, True) for size in (1, 2, 4, 8)}
        yield Rate(f"tma.multicast.{level}.chip", "bytes delivered/s", shares, "blocks a cluster")
    plain = _placed(tma("load", 32, 128, 8, 6), "l2", True)
    points = {n: replace(plain, defines={**plain.defines, "SHARERS": n}) for n in (1, 2, 4, 12, 44, 132)}
    yield Rate("tma.load_shared.l2.chip", "bytes delivered/s", points, "blocks that read the same", 12)
    alone = {n: replace(_placed(tma("load", 32, 128, 8, 6, n), "l2", False), blocks=n) for n in (1, 2, 4, 8)}
    yield Rate("tma.multicast.l2.sm", PER_SM, alone, "blocks a cluster")
    points = {f"{r}x{w}": _latency(tma("store<0>", r, w), "l2") for r, w in boxes[:6]}
    yield Rate("tma.store.until_read.latency", "cycles", points, "rows x bytes", "1x128")
    staged = {boxes: _latency(tma("load", 1, 128, boxes, 32), "l2") for boxes in (1, 2, 4)}
    yield Rate("tma.issue.latency", "cycles", staged, "boxes a stage", 2)

    tiles = tma("load", 128, 128, 2, 6)
    edge = replace(_placed(tiles, "l2", False), footprint=MIB)
    inside = {rows: replace(edge, matrix=(rows, ROW)) for rows in (1, 64, 128)}
    yield Rate("tma.load_past_edge.sm", PER_SM, inside, "rows of 128 that lie inside", 64)
    for chip, where, unit in (False, "sm", PER_SM), (True, "chip", PER_CHIP):
        rows = FOOTPRINTS["l2"] // (2 * ROW)
        aligned = {n: replace(_placed(tiles, "l2", chip), matrix=(rows, ROW + n // 2)) for n in (16, 32, 64, 128)}
        yield Rate(f"tma.load_by_alignment.l2.{where}", unit, aligned, "bytes by which rows are aligned", 16)


def rates() -> Iterator[Rate]:
    yield from _shared_rates()
    yield from _global_rates()
    yield from _pattern_rates()
    yield from _copy_rates()
