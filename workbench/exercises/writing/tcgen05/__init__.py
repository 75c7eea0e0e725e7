"""From one tile in tensor memory to a GEMM on pairs of blocks: lessons 23 and 24. None of them is timed."""

from functools import partial

import numpy as np

import workbench as wb
from workbench import layout
from workbench.exercises.judge import techniques
from workbench.exercises.judge.patterns import carried_over, like, steps_of_k
from workbench.exercises.judge.trials import product
from workbench.exercises.writing.assignments import assign
from workbench.exercises.writing.products import flops, gemm_judge, operands
from workbench.exercises.writing.tcgen05 import pictures
from workbench.viz.blackwell.placement import tensor_memory

_judge = partial(gemm_judge, arch="sm_100a")
_ROLES = (
    techniques.multiplies("tcgen05 bf16", flops),
    techniques.loads_by("tma load"),
    techniques.specialised,
    techniques.persistent,
    techniques.alternates_accumulators,
)


def _launch_tile(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    a_map = wb.TensorMap(a, a.shape, swizzle=128)
    b_map = wb.TensorMap(b, b.shape, swizzle=128)
    kernel(1, 128, (c, a_map, b_map))


assign(
    _judge(
        name="tmem_tile",
        cases=[{}, {}],
        inputs=lambda rng: operands(rng, 64, 48, 64),
        reference=lambda a, b: {"c": product(a, b)},
        launch=_launch_tile,
        requires=[techniques.multiplies("tcgen05 bf16", lambda: flops(64, 48, 64))],
        patterns=[
            like(
                lambda result: product(*(x[:, 48:] for x in result.operands.values())),
                "That is the last slice alone. Only the first product may overwrite the accumulator.",
            ),
            steps_of_k(16),
        ],
        moral="One thread started every product, and no register held a sum until the end.",
    ),
    task="""
        TMA has loaded A, which is 64 x 64, and B, which is 48 x 64. Both are K-major, with the 128-byte swizzle. Make
        `c[i][j]` the sum of `a[i][k] * b[j][k]` over all 64 values of k, with `tcgen05_mma`.

        `describe` gives a slice's descriptor. The mbarrier `done` waits for one arrival. Mind that M is 64.
    """,
    picture=lambda: tensor_memory(layout.tcgen05_mma(64, 48)),
    hints=[
        "The accumulator takes 48 columns, and an allocation is a power of two. One whole warp allocates, and the "
        "others read `slot` after a `__syncthreads()`.",
        "There are four slices, each 32 bytes after the one before. One thread starts all four products, and then "
        "commits once. Only the first has `accumulate` false.",
        "All 32 threads of a warp must run `tmem_load_row`. Only the first 16 get a row of the result, which is row "
        "`16 * warp + lane_index()`. Free the columns after a `__syncthreads()`.",
    ],
)


def _launch_blocks(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, sms: int) -> None:
    (m, n), k = c.shape, a.shape[1]
    tile_m, tile_n, threads, shared = kernel.constants("TILE_M", "TILE_N", "THREADS", "SHARED_BYTES")
    a_map = wb.TensorMap(a, (tile_m, 64), swizzle=128)
    b_map = wb.TensorMap(b, (tile_n, 64), swizzle=128)
    kernel(sms, threads, (c, a_map, b_map, m, n, k), shared_mem=shared)


def _launch_pairs(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, sms: int) -> None:
    (m, n), k = c.shape, a.shape[1]
    tile_m, tile_n, threads, shared = kernel.constants("TILE_M", "TILE_N", "THREADS", "SHARED_BYTES")
    a_map = wb.TensorMap(a, (tile_m, 64), swizzle=128)
    b_map = wb.TensorMap(b, (tile_n // 2, 64), swizzle=128)
    kernel(sms, threads, (c, a_map, b_map, m, n, k), shared_mem=shared)


# In each last case a block has five tiles, which use both parities of an accumulator's empty barrier.
assign(
    _judge(
        name="two_accumulators",
        cases=[{"m": 128, "n": 128, "k": 128, "sms": 2}, {"m": 264, "n": 264, "k": 136, "sms": 2}],
        launch=_launch_blocks,
        requires=_ROLES,
        patterns=[steps_of_k(16), carried_over],
        moral="The tensor core can now fill one accumulator while the epilogue empties the other.",
    ),
    task="""
        Compute C = A B in bf16, with float32 sums. `a` is m x k, `b` is n x k, and `c` is m x n. `n` and `k` are
        multiples of 8. The kernel is persistent, and the check pretends that the chip has only `sms` SMs.

        The producer is given. Write the issuer's work on one tile, and an epilogue warp's. A block's tiles must take
        the two accumulators in turn. Each one's full barrier waits for one arrival, and its empty barrier for four.
    """,
    picture=pictures.tiles,
    hints=[
        "The accumulators are a ring of two, so a tile's lap is `tile / 2`. The issuer is that ring's producer, and "
        "waits on `accum_empty_of(tile)` with the other parity.",
        "For each step, the issuer waits on `full_of(turn)`, runs `tcgen05_fence_after()`, calls `multiply_stage`, "
        "and commits to `empty_of(turn)`. After the last step it commits to `accum_full_of(tile)`.",
        "An epilogue warp waits, runs `tcgen05_fence_after()`, and calls `store_rows`. Then come "
        "`tcgen05_fence_before()`, a `__syncwarp()`, and one thread's `mbarrier_arrive`.",
    ],
)

assign(
    _judge(
        name="pair_gemm",
        cases=[{"m": 256, "n": 128, "k": 128, "sms": 2}, {"m": 264, "n": 520, "k": 72, "sms": 4}],
        launch=_launch_pairs,
        requires=[
            *_ROLES,
            techniques.runs("tcgen05.mma", "cta_group::2", otherwise="no product is a pair's. Use `tcgen05_mma<2>`."),
        ],
        patterns=[
            like(
                lambda result: result.right[:, np.arange(result.right.shape[1]) & ~64],
                "A tile's right half repeats its left. Both blocks have loaded the same half of B.",
            ),
            steps_of_k(16),
            carried_over,
        ],
        moral="Each block now loads a quarter less for the same results. That is the shape of the library's kernel.",
    ),
    task="""
        The same product, on pairs of blocks. Each block loads its own 128 rows of A and half of the tile's rows of B.
        The box of `b` is that half. Only the leader has an issuer.

        Copy the four functions from the last exercise, and change each. The leader's empty barrier of an accumulator
        waits for eight arrivals. `mbarrier_arrive_in(rank, barrier)` arrives on a barrier of either block.
    """,
    picture=pictures.pair,
    hints=[
        "Both producers call `tma_load_for_pair`. Only the leader's announces bytes, and it announces those of both "
        "blocks. The block of rank 1 takes B's rows from `left + TILE_N / 2` on.",
        "Use `tcgen05_mma<2>` and `tcgen05_commit<2>`. The instruction descriptor has the pair's M, which is 256, and "
        "the whole N. Each commit arrives in both blocks.",
        "An epilogue warp waits on its own block's full barrier. It arrives on the leader's empty barrier, since "
        "that is where the issuer waits.",
    ],
)
