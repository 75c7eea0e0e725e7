"""Kernels on narrow floats: lessons 12, 13 and 14."""

import math
from functools import partial

import ml_dtypes
import numpy as np

import workbench as wb
from workbench import formats
from workbench.exercises.judge import techniques
from workbench.exercises.judge.judges import CudaJudge
from workbench.exercises.judge.patterns import Result, like, steps_of_k
from workbench.exercises.judge.speed import Race
from workbench.exercises.judge.trials import Inputs, Results, integers, product
from workbench.exercises.writing.assignments import assign
from workbench.exercises.writing.narrow import pictures
from workbench.exercises.writing.products import cube, flops

_MXFP4 = formats.as_format("mxfp4")


def _floats(rng: np.random.Generator, size: int) -> Inputs:
    """Quarters give ties, and those above 6 saturate. Nothing rounds to -0, which may have either code."""
    x = rng.integers(-31, 32, (size // 32, 32), np.int8).astype(np.float32) / 4
    x[1::2] = np.fmod(x[1::2], 4)  # In these blocks one element alone sets the scale, and each lane has its turn.
    x[x == -0.25] = 0.25
    x[np.arange(len(x)), np.arange(len(x)) // 2 % 32] = rng.choice([4, -5, 7.5, -6], len(x))
    x *= np.exp2(rng.integers(-20, 6, (len(x), 1))).astype(np.float32)
    x[2::50] = 0
    return {"x": x}


def _quantized(x: np.ndarray) -> Results:
    codes, scales, _ = formats.quantize(x, _MXFP4)
    assert scales is not None
    return {"codes": codes, "scales": scales.view(np.uint8).ravel()}


def _launch_quantize(kernel: wb.Kernel, codes: np.ndarray, scales: np.ndarray, x: np.ndarray) -> None:
    size, (threads,) = math.prod(x.shape), kernel.constants("THREADS")
    kernel(math.ceil(size / threads), threads, (codes, scales, x, size))


def _zero_block(result: Result) -> str | None:
    blocks = result.wrong.ravel() if result.name == "scales" else result.wrong.any(axis=1)
    if result.operands["x"][blocks].any():
        return None
    return (
        "Only the blocks of zeros are wrong. Their scale's byte is 0, so find it in an `int`, which can go below 0. "
        "Their e is then -127, for which `power_of_two` fails. So multiply by 2^-e, and do not divide by 2^e."
    )


assign(
    CudaJudge(
        name="quantize_mxfp4",
        cases=[{"size": 64}, {"size": 2080}],
        inputs=_floats,
        reference=_quantized,
        launch=_launch_quantize,
        requires=[
            techniques.spread,
            techniques.moves_at_most(
                "global_read_bytes", lambda size: 4 * size, "it reads {count} bytes, and `x` has {limit}. Read it once."
            ),
        ],
        patterns=[
            like(
                lambda result: result.right % 16 * 16 + result.right // 16,
                "The two codes of each byte have changed places. The even element belongs in the low four bits.",
                of="codes",
            ),
            _zero_block,
        ],
        moral="Those are the bytes of an MXFP4 checkpoint, and what the next lesson's tensor cores take.",
    ),
    task="""
        Quantise `x` to MXFP4, with the `floor` rule. Each 32 elements share a scale 2^e, where e is floor(log2(largest
        magnitude)) - 2. Its byte in `scales` is e + 127, but never less than 0. `x` is finite.

        An element's code is `encode<e2m1>(element * power_of_two(-e))`, which rounds and saturates. `power_of_two(n)`
        gives 2^n, for n from -126 to 127. A byte of `codes` holds two, the even element's in its low four bits. Read
        `x` only once.
    """,
    picture=pictures.quantize_mxfp4,
    hints=[
        "Five rounds of `__shfl_xor_sync(~0u, largest, apart)`, with `apart` 1, 2, 4, 8 and 16, give every lane the "
        "warp's largest magnitude.",
        "`__float_as_uint(largest) >> 23` is floor(log2(largest)) + 127. So the scale's byte is 2 less, unless that "
        "is negative.",
        "`__shfl_down_sync(~0u, code, 1)` gives an even lane its neighbour's code. All lanes must run the shuffle, and "
        "then only the even ones store.",
    ],
    race=Race(
        {"size": 1 << 24},
        {"codes": (1 << 19, 16), "scales": (1 << 19,)},
        "let a thread take 8 or 16 elements. That needs fewer shuffles, and stores whole words.",
    ),
)


def _mxfp4_operands(rng: np.random.Generator, m: int, n: int, k: int) -> Inputs:
    codes = {name: rng.integers(0, 256, (rows, k // 2), np.uint8) for name, rows in (("a", m), ("b", n))}
    return codes | {f"{name}_scales": rng.integers(126, 130, (len(x), k // 32), np.uint8) for name, x in codes.items()}


def _mxfp4_product(a: np.ndarray, b: np.ndarray, a_scales: np.ndarray, b_scales: np.ndarray) -> Results:
    def values(codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        return _MXFP4.element.decode(formats.unpack(codes, 4)) * np.exp2(scales - 127.0).repeat(32, axis=1)

    return {"c": product(values(a, a_scales), values(b, b_scales))}


def _upper_scales(result: Result) -> np.ndarray:
    scales = result.operands["a_scales"]
    return result.given(a_scales=scales[np.arange(len(scales)) & ~8])


def _scales_of_another_row(result: Result) -> str | None:
    for axis, name in enumerate("ab"):
        scales, at = result.operands[f"{name}_scales"], result.first[axis]
        for other in range(len(scales)):
            candidate = result.given(**{f"{name}_scales": scales[[other] * len(scales)]})
            if np.array_equal(candidate.take(at, axis), result.got.take(at, axis)):
                return (
                    f"Row {at} of `{name}` has another row's scales. "
                    f"The instruction takes them from lane {at % 8 * 4 + (at // 8 % 2 if name == 'a' else 0)}."
                )
    return None


def _first_scales(result: Result) -> np.ndarray:
    scales = {name: x for name, x in result.operands.items() if name.endswith("scales")}
    return result.given(**{name: x[:, np.arange(x.shape[1]) % 2] for name, x in scales.items()})


_scaled_judge = partial(
    CudaJudge,
    arch="sm_120a",
    inputs=_mxfp4_operands,
    reference=_mxfp4_product,
    requires=[techniques.multiplies("mma block-scaled", flops)],
    patterns=[
        like(_upper_scales, "Rows 8 to 15 have the scales of rows 0 to 7. Lane 1 of each quad supplies theirs."),
        like(_first_scales, "Every step has the scales of the first."),
        _scales_of_another_row,
        steps_of_k(32, per_element=2),
    ],
)


def _launch_tile(
    kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, a_scales: np.ndarray, b_scales: np.ndarray
) -> None:
    kernel(1, 32, (c, a, b, a_scales, b_scales))


assign(
    _scaled_judge(
        name="scaled_tile",
        cases=[{"m": 16, "n": 8, "k": 64}] * 2,
        launch=_launch_tile,
        moral="One instruction has unpacked, scaled and multiplied 8,192 pairs of four-bit numbers.",
    ),
    task="""
        Multiply MXFP4 operands with one block-scaled `mma`. `a` is 16 x 64 and `b` is 8 x 64, packed as
        `quantize_mxfp4` packs them. Each row has two scales, one for each 32 of K. `c[i][j]` is the dot product of row
        i of `a` and row j of `b`.

        The call is `sm120::mma<mxf4, e2m1, e2m1>(accum, from_a, from_b, {sfa, 0, 0}, {sfb, 0, 0})`. `from_a` is four
        words of A, and `from_b` two of B. `sfa` and `sfb` are registers of scales, and the zeros are their byte and
        thread selectors.
    """,
    picture=pictures.scaled_tile,
    hints=[
        "A word has eight neighbouring codes, just as a register does. So every register is one plain load.",
        "Let `quad` be `lane / 4` and `t` be `lane % 4`. A's registers are word `t` of rows `quad` and `quad + 8`, and "
        "then word `t + 4` of both. B's are words `t` and `t + 4` of row `quad`.",
        "With selectors of 0, lane 0 of a quad gives the scales of A's row `quad`, and lane 1 those of row `quad + 8`. "
        "Lane 0 also gives those of B's row `quad`. What the other lanes give is ignored.",
    ],
)


def _launch_scaled(
    kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, a_scales: np.ndarray, b_scales: np.ndarray
) -> None:
    (m, n), k = c.shape, 2 * a.shape[1]
    tile_m, tile_n, threads = kernel.constants("TILE_M", "TILE_N", "THREADS")
    grid = math.ceil(m / tile_m), math.ceil(n / tile_n)
    kernel(grid, threads, (c, a, b, a_scales, b_scales, m, n, k))


assign(
    _scaled_judge(
        name="scaled_gemm",
        cases=[{"m": 32, "n": 16, "k": 128}, {"m": 3, "n": 2, "k": 64}, {"m": 41, "n": 26, "k": 320}],
        launch=_launch_scaled,
        moral="The library's kernel runs this same instruction, and adds tiles in shared memory and a ring.",
    ),
    task="""
        The product of `scaled_tile`, for any m, any even n, and any k that is a multiple of 64. A warp makes 16 x 8 of
        `c`, and runs one instruction for each 64 of K. Every step has scales of its own.

        The last tiles hang over the edges. All 32 lanes must still run each instruction, but none may read outside an
        array.
    """,
    picture=pictures.scaled_gemm,
    hints=[
        "A row has `k / 64` steps. Step `s` of row `r` has the 8 words from `(r * steps + s) * 8` on.",
        "Its two scales are element `r * steps + s` of the scales, which are read as `u16`.",
        "Replace a row that lies outside with the last row, by `min(row, m - 1)`. `store_accum` drops its results.",
    ],
)


def _fp8_operands(rng: np.random.Generator, m: int, n: int, k: int, data: str = "scaled") -> Inputs:
    a, b = (integers(rng, rows, k, dtype=np.int8) for rows in (m, n))
    a_scales, b_scales = (np.exp2(rng.integers(-2, 2, (rows, k // 128))) for rows in (m, math.ceil(n / 128)))
    if data == "positive":  # The sums pass 2^14, where FP8 wgmma drops the last bit of each product.
        a, b, a_scales, b_scales = abs(a) + 3, abs(b) + 3, a_scales * 0 + 1, b_scales * 0 + 1
    operands = {"a": a.astype(ml_dtypes.float8_e4m3fn), "b": b.astype(ml_dtypes.float8_e4m3fn)}
    return operands | {"a_scales": a_scales.astype(np.float32), "b_scales": b_scales.astype(np.float32)}


def _fp8_product(a: np.ndarray, b: np.ndarray, a_scales: np.ndarray, b_scales: np.ndarray) -> Results:
    of_b = b_scales.repeat(128, axis=0)[: len(b)].repeat(128, axis=1)
    return {"c": product(a.astype(np.float32) * a_scales.repeat(128, axis=1), b.astype(np.float32) * of_b)}


def _cut_short(result: Result) -> str | None:
    if ((result.got <= result.right) & (result.got > 0.9 * result.right)).all():
        return "All are a little too small. The long sum stayed in the tensor core, which keeps only 13 bits of it."
    return None


def _launch_promoted(
    kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray, a_scales: np.ndarray, b_scales: np.ndarray
) -> None:
    (m, n), k = c.shape, a.shape[1]
    tile_m, tile_n, threads, shared = kernel.constants("TILE_M", "TILE_N", "THREADS", "SHARED_BYTES")
    a_map = wb.TensorMap(a, (tile_m, 128), swizzle=128)
    b_map = wb.TensorMap(b, (tile_n, 128), swizzle=128)
    grid = math.ceil(m / tile_m), math.ceil(n / tile_n)
    kernel(grid, threads, (c, a_map, b_map, a_scales, b_scales, m, n, k), shared_mem=shared)


assign(
    CudaJudge(
        name="promoted_gemm",
        arch="sm_90a",
        cases=[
            {"m": 64, "n": 64, "k": 1024, "data": "positive"},
            {"m": 128, "n": 128, "k": 256},
            {"m": 140, "n": 136, "k": 384},
        ],
        inputs=_fp8_operands,
        reference=_fp8_product,
        launch=_launch_promoted,
        requires=[techniques.multiplies("wgmma e4m3", flops)],
        patterns=[
            _cut_short,
            like(_upper_scales, "A thread's lower row, 8 further down, has the scale of its upper row."),
            steps_of_k(128),
        ],
        moral="The scales cost almost nothing, since promotion had to touch every accumulator anyway.",
    ),
    task="""
        The product of `k_loop`, on e4m3 operands, with a float32 result. `k` is a multiple of 128, and that is one
        step. Each step's products count `a_scales[row * steps + step] * b_scales[column / 128 * steps + step]` times.

        Multiply with `wgmma<e4m3>`, which takes 32 of K. It keeps only 13 bits of a sum, so promote after every step.
        The first case has sums that are exact only if you do. Read no scale of a row outside the matrix.
    """,
    picture=pictures.promoted_gemm,
    hints=[
        "The four wgmmas are those of `k_loop`, with the same descriptors. The first of each step must overwrite "
        "`scratch`, so its last argument is false.",
        "A thread's accumulators lie in two rows: `top + 16 * warp + accum_row(0)`, and 8 below that. Accumulator `i` "
        "is in the lower one if `i / 2 % 2` is 1.",
        "Load the three scales while the wgmmas run. After `wgmma_wait<0>()` and `fence_operands(scratch)`, add "
        "`scratch[i]` times its two scales to `accum[i]`.",
    ],
    race=cube("give it the ring and the producer of lesson 10."),
)
