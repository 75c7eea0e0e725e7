"""The exercises of lesson 14."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

import workbench as wb
from workbench import kernels
from workbench.exercises.checker import exercise, expect
from workbench.kernels.teaching import fp8_sums


def wgmma_sum(products: list[int]) -> int:
    def cut(value: int, largest: int) -> int:
        unit = 2 ** max(largest.bit_length() - 14, 0)  # 13 bits below the leading one
        return value // unit * unit

    total = sum(cut(product, max(products)) for product in products)
    return cut(total, total)


@exercise(
    "wgmma-sum",
    hint="`p.bit_length() - 1` is the exponent of p. Round each product down to a multiple of 2 ** (the largest "
    "exponent - 13). The sum may have a larger exponent still, and is cut by its own.",
    stub=lambda products: sum(products),
    solution=wgmma_sum,
)
def _(answer: Callable[[list[int]], int]) -> str:
    cases = [[(8, 8), (3, 1)], [(256, 64), *[(3, 1)] * 5], [(256, 256), (15, 1), (7, 1)], [(128, 64)] * 2 + [(3, 1)]]
    x, w = np.zeros((2, len(cases), 32), ml_dtypes.float8_e4m3fn)
    for row, case in enumerate(cases):
        x[row, : len(case)], w[row, : len(case)] = zip(*case, strict=True)
    for case, result in zip(cases, fp8_sums.sums(x, w, simulate=True).diagonal(), strict=True):
        said = answer(products := [a * b for a, b in case])
        expect(said == result, f"For {products} you predict {said}, but the kernel gave {result:.0f} in the simulator.")
    return "The kernel agrees on all four. Every cut is toward zero, so the errors of positive terms never cancel."


def to_bf16(code: int) -> int:
    return (code & 8) << 12 | (code & 7) << 6


@exercise(
    "e2m1-to-bf16",
    hint="The sign is bit 3 of the code and bit 15 of a bf16. The other three bits move together.",
    stub=lambda code: code << 6,
    solution=to_bf16,
)
def _(answer: Callable[[int], int]) -> str:
    codes = np.arange(32, dtype=np.uint8)[None] % 16
    w = wb.Quantized("mxfp4", wb.formats.pack(codes, 4), np.full((1, 1), 127, np.uint8))
    decoded = kernels.linear(np.eye(16, 32, dtype=ml_dtypes.bfloat16), w, np.float32)[:, 0]
    for code, value in enumerate(decoded):
        bits = answer(code)
        expect(bits in range(1 << 16), f"For code {code} you give {bits!r}, which is not 16 bits.")
        said = float(np.uint16(bits).view(ml_dtypes.bfloat16)) * 2.0**126
        expect(said == value, f"For code {code:04b} your bits stand for {said:g}, but the kernel decoded {value:g}.")
    return "All sixteen agree with the kernel, 0.5 included: a subnormal of e2m1 lands on a subnormal of bf16."


def break_even(bits: float, flops: float, bandwidth: float) -> float:
    return bits / 8 / bandwidth * flops / 2


@exercise(
    "break-even",
    hint="Take one weight. Reading it takes its bytes over the bandwidth. Each token costs it a multiplication and an "
    "addition.",
    stub=lambda bits, flops, bandwidth: flops / bandwidth,
    solution=break_even,
)
def _(answer: Callable[[float, float, float], float]) -> str:
    for bits, flops, bandwidth in (16, 800e12, 3e12), (4.25, 800e12, 3e12), (8, 1500e12, 3e12):
        batch = answer(bits, flops, bandwidth)
        multiplying, reading = 2e6 * batch / flops, 1e6 * bits / 8 / bandwidth
        expect(
            abs(multiplying / reading - 1) < 0.02,
            f"With {bits} bits and {batch:.0f} tokens, a million weights take {reading * 1e9:.0f} ns to read "
            f"and {multiplying * 1e9:.0f} ns to multiply.",
        )
    return "About 71 tokens for MXFP4, but 250 for FP8, whose arithmetic gets faster as its bytes get fewer."
