"""From one wgmma to a GEMM near the speed of cuBLAS, and a split of K: lessons 09, 10, 11 and 19."""

import math
from functools import partial

import numpy as np

import workbench as wb
from workbench.exercises.judge import techniques
from workbench.exercises.judge.patterns import Result, carried_over, like, steps_of_k
from workbench.exercises.judge.speed import Race
from workbench.exercises.judge.trials import Inputs, Results, product
from workbench.exercises.writing import drawing
from workbench.exercises.writing.assignments import assign
from workbench.exercises.writing.products import cube, flops, gemm_judge, operands
from workbench.exercises.writing.wgmma import pictures

_judge = partial(gemm_judge, arch="sm_90a")
_HOPPER = techniques.multiplies("wgmma bf16", flops), techniques.loads_by("tma load")
_RING = *_HOPPER, techniques.loads_ahead(0.4)
# How far a producer runs ahead is up to the scheduler, so any lead will do.
_SPECIALISED = *_HOPPER, techniques.loads_ahead(0.01), techniques.specialised
_PERSISTENT = *_SPECIALISED, techniques.persistent


def _slice(a: np.ndarray, b: np.ndarray, slice: int) -> Results:
    return {"c": product(*(x[:, 16 * slice : 16 * slice + 16] for x in (a, b)))}


def _half_a_step(result: Result) -> np.ndarray:
    back = 8 * int(result.trial.case["slice"])
    return result.given(**{name: np.roll(x, back, axis=1) for name, x in result.operands.items()})


def _launch_one(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, slice: int) -> None:
    a_map = wb.TensorMap(a, (64, 64), swizzle=128)
    b_map = wb.TensorMap(b, (64, 64), swizzle=128)
    kernel(1, 128, (c, a_map, b_map, slice))


assign(
    _judge(
        name="one_wgmma",
        cases=[{"slice": 0}, {"slice": 1}, {"slice": 3}],
        inputs=lambda rng, slice: operands(rng, 64, 64, 64, slice=slice),
        reference=_slice,
        launch=_launch_one,
        requires=[techniques.multiplies("wgmma bf16", lambda slice: flops(64, 64, 16))],
        patterns=[
            like(
                lambda result: result.given(slice=0), "That is slice 0. A slice starts 32 bytes after the one before."
            ),
            like(
                _half_a_step, "That starts 16 bytes on for each slice. A descriptor's start counts bytes: 32 a slice."
            ),
            like(
                lambda result: np.where((np.indices((64, 64)) < 8).all(axis=0), result.right, result.got),
                "Only the first 8 rows of each operand were found. That points at the stride offset.",
            ),
        ],
        moral="`describe` serves every Hopper kernel from here on.",
    ),
    task="""
        TMA has loaded two tiles of 64 x 64, with the 128-byte swizzle. Both are K-major: B is stored N x K. A slice is
        16 values of k, which is what one wgmma takes. Make `c[i][j]` the sum of `a[i][k] * b[j][k]` over one slice.

        Build the descriptor with `make_descriptor(start, leading_offset, stride_offset, swizzle)`, all in bytes. Start
        the product with `wgmma<bf16>(accum, a, b, accumulate)`, where `a` and `b` are descriptors.
    """,
    picture=pictures.one_wgmma,
    hints=[
        "The stride offset is the distance from one group of 8 rows to the next. With a swizzle the leading offset "
        "is not used.",
        "A slice has 32 bytes of each row. Add `32 * slice` to the start, as if there were no swizzle: the hardware "
        "applies it to each address afterwards.",
        "The order is `wgmma_fence()`, the wgmma, `wgmma_commit()`, `wgmma_wait<0>()`, and `fence_operands(accum)`.",
    ],
)


def _launch_tiles(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    (m, n), k = c.shape, a.shape[1]
    tile_m, tile_n, threads, shared = kernel.constants("TILE_M", "TILE_N", "THREADS", "SHARED_BYTES")
    a_map = wb.TensorMap(a, (tile_m, 64), swizzle=128)
    b_map = wb.TensorMap(b, (tile_n, 64), swizzle=128)
    grid = math.ceil(m / tile_m), math.ceil(n / tile_n)
    kernel(grid, threads, (c, a_map, b_map, m, n, k), shared_mem=shared)


# Two steps; less than one; and more than two laps of a ring, with every edge.
_TILES = [{"m": 128, "n": 128, "k": 128}, {"m": 20, "n": 8, "k": 8}, {"m": 136, "n": 264, "k": 584}]

assign(
    _judge(
        name="k_loop",
        cases=_TILES,
        launch=_launch_tiles,
        requires=_HOPPER,
        patterns=[
            like(
                lambda result: result.right[np.arange(len(result.right)) % 64],
                "Every warpgroup has multiplied the first 64 rows of A. The second one's start 64 x 128 bytes later.",
            ),
            steps_of_k(16),
        ],
        moral="That is a whole Hopper GEMM. From here on, the work is to keep its tensor cores busy.",
    ),
    task="""
        Compute C = A B in bf16, with float32 sums. `a` is m x k, `b` is n x k, and `c` is m x n. `n` and `k` are
        multiples of 8. A block makes one tile of C, and walks along K in steps of 64, through one stage.

        Write a warpgroup's wgmmas for one step, and the loop. TMA must load the operands, and wgmma must multiply them.
        TMA pads the edges with zeros. You may change the constants, since the launch reads them.
    """,
    picture=lambda: drawing.block_product(128, 256, 64, "warpgroup"),
    hints=[
        "A step is four slices, so four wgmmas between one fence and one commit. Warpgroup `warp_index() / 4` skips "
        "64 rows of A for each one before it, and a row has 128 bytes.",
        "In each step, thread 0 calls `load_stage`, and all wait on `full`. The parity is that of the step.",
        "The next load overwrites the stage. So it must come after `wgmma_wait<0>()` and then `__syncthreads()`.",
    ],
    race=cube("the loads and the products take turns. Let them overlap, in `ring`."),
)

assign(
    _judge(
        name="ring",
        cases=_TILES,
        launch=_launch_tiles,
        requires=_RING,
        moral="The loads now run beside the products. No later change gains as much.",
    ),
    task="""
        The product of `k_loop`, with a ring of STAGES stages. Each stage has an mbarrier that says when it is full.
        Thread 0 still starts all the loads.

        Later steps' loads must be in flight while a step is multiplied. K may have fewer steps than there are stages.
        Start no load past the last step, since a block must not end while TMA still writes to it.
    """,
    picture=lambda: drawing.ring(
        4, "Step s uses stage s % 4. It is that barrier's phase s / 4, with parity s / 4 % 2."
    ),
    hints=[
        "Declare `__shared__ u64 full_barriers[STAGES]`. Thread 0 calls `mbarrier_init(address, 1)` on each, and then "
        "`fence_mbarrier_init()`. A `__syncthreads()` follows.",
        "Stage `s` starts at `dynamic_shared() + s * STAGE_BYTES`. Before the loop, load the first STAGES steps, or as "
        "many as there are.",
        "The loop is that of `k_loop`, with the parity `step / STAGES % 2`. After its `__syncthreads()`, load step "
        "`step + STAGES` into the stage that has just been read.",
    ],
    race=cube("every step ends with all warps at a barrier. Remove that, in `producer_consumers`."),
)

assign(
    _judge(
        name="producer_consumers",
        cases=_TILES,
        launch=_launch_tiles,
        requires=_SPECIALISED,
        moral="No warp waits for the whole block any more, and the producer is free to run on into another tile.",
    ),
    task="""
        The same product, with specialised warps. One thread of the last warp is the producer, and only loads. The other
        warps are the consumers, and only multiply. No `__syncthreads()` follows the start.

        Each stage now has two mbarriers. The consumers wait on `full`. The producer waits on `empty`, which needs one
        `mbarrier_arrive` from each consumer warp. Write both sides. One tile works without the last release, but the
        next exercise needs it.
    """,
    picture=pictures.turns,
    hints=[
        "A turn's lap is `turn / STAGES`. A consumer waits on `full_of(turn)` with the parity of that lap.",
        "The producer needs the previous lap's readers to be done, so it waits on `empty_of(turn)` with the other "
        "parity. On a new barrier, a wait for parity 1 returns at once.",
        "A stage may be released only once its wgmmas are done. After `wgmma_wait<0>()` that is this turn's stage. "
        "After `wgmma_wait<1>()`, which is faster, it is the previous turn's. Only one lane of a warp arrives.",
    ],
    race=cube("the tensor cores idle while a block starts and ends. Keep the blocks, in `persistent`."),
)


def _launch_persistent(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, sms: int) -> None:
    (m, n), k = c.shape, a.shape[1]
    tile_m, tile_n, threads, shared = kernel.constants("TILE_M", "TILE_N", "THREADS", "SHARED_BYTES")
    a_map = wb.TensorMap(a, (tile_m, 64), swizzle=128)
    b_map = wb.TensorMap(b, (tile_n, 64), swizzle=128)
    kernel(sms, threads, (c, a_map, b_map, m, n, k), shared_mem=shared)


# The last has more tiles than blocks, and a number of steps that no ring divides.
_FEW_SMS = [
    {"m": 128, "n": 128, "k": 128, "sms": 2},
    {"m": 20, "n": 8, "k": 8, "sms": 4},
    {"m": 264, "n": 264, "k": 392, "sms": 2},
]
_persistent = partial(_judge, cases=_FEW_SMS, patterns=[steps_of_k(16), carried_over])
_whole_chip = partial(cube, sms=0)

assign(
    _persistent(
        name="persistent",
        launch=_launch_persistent,
        requires=_PERSISTENT,
        moral="The producer now loads the next tile while the consumers store this one.",
    ),
    task="""
        The same product, with one block for each SM. The check pretends that the chip has only `sms` of them. Each
        block takes tile after tile, and a block may get none.

        `tile_at` gives the tiles a good order. Any order is accepted. The barriers are made once, so the ring must go
        on from one tile to the next.
    """,
    picture=pictures.persistent,
    hints=[
        "Block `b` takes the tiles `b`, `b + gridDim.x`, and so on, below `down * across`.",
        "The loop's body is the end of `producer_consumers`, with `top` and `left` from `tile_at`.",
        "Declare `turn` before the loop, so that it never restarts. Declare the accumulators inside it, so that each "
        "tile starts from zero.",
    ],
    race=_whole_chip("neighbouring blocks fetch the same B. Fetch it once for two, in `multicast`."),
)


def _launch_pairs(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, sms: int) -> None:
    (m, n), k = c.shape, a.shape[1]
    tile_m, tile_n, threads, shared = kernel.constants("TILE_M", "TILE_N", "THREADS", "SHARED_BYTES")
    a_map = wb.TensorMap(a, (tile_m, 64), swizzle=128)
    b_map = wb.TensorMap(b, (tile_n // 2, 64), swizzle=128)  # A block fetches half of B's tile.
    kernel(sms // 2 * 2, threads, (c, a_map, b_map, m, n, k), shared_mem=shared)


assign(
    _persistent(
        name="multicast",
        cases=[{"m": 256, "n": 256, "k": 128, "sms": 2}, *_FEW_SMS[1:]],
        launch=_launch_pairs,
        requires=[*_PERSISTENT, techniques.multicasts],
        moral="A pair of blocks now asks L2 for 64 KiB a step, where it took 96.",
    ),
    task="""
        The same product, in clusters of two blocks. `cluster_rank()` is 0 in the upper block and 1 in the lower. Each
        fetches half of B's tile with `tma_multicast(to, map, column, row, barrier, mask)`. That delivers to the same
        address, and counts on the same barrier, in every block whose bit is in `mask`.

        So a stage is free only when the consumers of both blocks have read it. `mbarrier_arrive_in(rank, barrier)`
        arrives in either block. `cluster_sync()` is a barrier for both, and a warp's lanes must reach it together.
    """,
    picture=pictures.multicast,
    hints=[
        "Block `r` fetches the rows of B from `left + r * TILE_N / 2` on, and puts them as far into B's tile. The "
        "mask is `0b11`. A barrier counts what lands, so it still expects `STAGE_BYTES`.",
        "Each consumer warp releases a stage in both blocks. So `empty` needs `2 * CONSUMER_WARPS` arrivals.",
        "Put `__syncwarp()` and `cluster_sync()` after `make_barriers`, and again at the kernel's end.",
    ],
    race=_whole_chip("the tensor cores still idle during each tile's store. Shorten it, in `tma_epilogue`."),
)


def _launch_stored(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, sms: int) -> None:
    (m, n), k = c.shape, a.shape[1]
    tile_m, tile_n, threads, shared = kernel.constants("TILE_M", "TILE_N", "THREADS", "SHARED_BYTES")
    a_map = wb.TensorMap(a, (tile_m, 64), swizzle=128)
    b_map = wb.TensorMap(b, (tile_n, 64), swizzle=128)
    c_map = wb.TensorMap(c, (16, 64), swizzle=128)
    kernel(sms, threads, (c_map, a_map, b_map, m, n, k), shared_mem=shared)


assign(
    _persistent(
        name="tma_epilogue",
        launch=_launch_stored,
        requires=[*_PERSISTENT, techniques.stores_by_tma, techniques.conflict_free],
        moral="The consumers now start the next tile while TMA writes this one.",
    ),
    task="""
        The kernel of `persistent`, but TMA must store the result. A warp sends its 16 rows in boxes of 64 columns, and
        takes turns on its two buffers. The writes to shared memory must have no bank conflicts.

        `pack<bf16>(first, second)` rounds two neighbours into one register. `stmatrix_x4(address, registers)` is the
        reverse of `ldmatrix_x4`, and writes 16 x 16 results. `swizzle<128>(offset)` swizzles an offset in bytes.
        `tma_store_wait<N>()` returns when at most N of this thread's groups still read their buffers.
    """,
    picture=pictures.tma_epilogue,
    hints=[
        "Each eight accumulators are 16 columns. Packed in pairs, they are the four registers of one `stmatrix_x4`. "
        "Lane `l` gives the address of row `l % 16`, at `l / 16 * 16` bytes into those columns.",
        "After a box's four `stmatrix_x4` come `fence_proxy_async()` and `__syncwarp()`. Then lane 0 calls `tma_store` "
        "and `tma_store_commit()`.",
        "Before a buffer is written again, lane 0 calls `tma_store_wait<1>()`, and the warp meets at `__syncwarp()`. "
        "At the kernel's end that lane calls `tma_store_wait<0>()`.",
    ],
    race=_whole_chip("you have every part. Put them together from an empty cell, in `fast_gemm`."),
)


def _launch_fast(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, sms: int) -> None:
    (m, n), k = c.shape, a.shape[1]
    tile_m, tile_n, threads, shared = kernel.constants("TILE_M", "TILE_N", "THREADS", "SHARED_BYTES")
    a_map = wb.TensorMap(a, (tile_m, 64), swizzle=128)
    b_map = wb.TensorMap(b, (tile_n // 2, 64), swizzle=128)
    c_map = wb.TensorMap(c, (16, 64), swizzle=128)
    kernel(sms // 2 * 2, threads, (c_map, a_map, b_map, m, n, k), shared_mem=shared)


assign(
    _persistent(
        name="fast_gemm",
        cases=[*_FEW_SMS, {"m": 2200, "n": 264, "k": 8, "sms": 6}],  # The last is for an order of tiles in bands.
        launch=_launch_fast,
        requires=_HOPPER[:1],
        moral="You have written a Hopper GEMM from nothing.",
    ),
    task="""
        From an empty cell, write a GEMM that reaches 0.85 of the speed of cuBLAS at 4096 x 4096 x 4096. Write its
        launch too. The parameters, the tile and the techniques are yours to choose, as long as wgmma does the products.

        `a` is m x k, `b` is n x k, and `c` is m x n, all in bf16. The sums are float32, and `n` and `k` are multiples
        of 8. `sms` is the chip's number of SMs. With a Hopper GPU the speed is measured. Otherwise it is predicted.
    """,
    picture=pictures.fast_gemm,
    hints=[
        "Get `k_loop` right first, and then add one thing at a time. The check says how far each one gets you.",
        "Take a tile of 128 x 256, two consumer warpgroups, a producer warp, and four stages of 64.",
        "Make the blocks persistent, and order the tiles in bands. A TMA store then gains more than multicast does.",
    ],
    race=_whole_chip("try a K of 512, where the store matters most, and read `kernels.LADDER`'s last rungs.", 0.85),
)


def _split_inputs(rng: np.random.Generator, k: int, blocks: int) -> Inputs:
    partials = np.full((blocks, 64, 64), 1000, np.float32)
    return {**operands(rng, 64, 64, k), "partials": partials, "arrived": np.zeros(1, np.int32)}


def _launch_split(
    kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, partials: np.ndarray, arrived: np.ndarray
) -> None:
    threads, shared = kernel.constants("THREADS", "SHARED_BYTES")
    a_map = wb.TensorMap(a, (64, 64), swizzle=128)
    b_map = wb.TensorMap(b, (64, 64), swizzle=128)
    kernel(len(partials), threads, (c, a_map, b_map, partials, arrived, a.shape[1]), shared_mem=shared)


assign(
    _judge(
        name="split_k",
        cases=[{"k": 256, "blocks": 4}, {"k": 64, "blocks": 1}, {"k": 648, "blocks": 7}],
        inputs=_split_inputs,
        reference=lambda a, b, **_: {"c": product(a, b), "arrived": np.zeros(1, np.int32)},
        launch=_launch_split,
        requires=[
            techniques.splits_k,
            *(
                techniques.never_runs(name, ".add.", "f32", otherwise="float atomics add in an order that varies.")
                for name in ("atom.", "red.")
            ),
        ],
        patterns=[
            lambda result: "The next launch needs the counter at 0 again." if result.name == "arrived" else None,
            steps_of_k(64),
        ],
        moral="The last block adds in a fixed order, so every run gives the same bits.",
    ),
    task="""
        A result of 64 x 64 is one tile, which would leave all SMs but one idle. So the blocks share the steps of K, and
        each has already written its partial tile. Add the partial tiles into `c`, in the same launch.

        Every run must give the same bits, so use no float atomics. Count the blocks in `arrived`, and leave it at 0 for
        the next launch. The check follows the PTX memory model: each partial tile needs a release and an acquire.
    """,
    picture=pictures.split_k,
    hints=[
        "`atomicAdd(arrived, 1)` returns `gridDim.x - 1` in just one block. That block is the last, and need not wait.",
        "One thread counts for its block. A `__syncthreads()` before it puts the others' stores behind that thread, "
        "and one after it passes the answer on, through shared memory.",
        "That thread runs `__threadfence()` before the `atomicAdd`, as the release, and after it, as the acquire.",
    ],
    race=Race(
        {"k": 65536, "blocks": 32},
        {"c": (64, 64)},
        "one block reads every partial tile. Give it `float4` loads, or add in two levels.",
    ),
)
