"""Exercises of lesson 15, ZA tiles and outer products."""

from collections.abc import Callable

import numpy as np

from workbench.exercises.answers import arm_function
from workbench.exercises.checker import exercise, expect
from workbench.kernels.ops import sme
from workbench.runtime import arm


def _overlapped(tile: int) -> set[int]:
    return {tile, tile + 4}


@exercise(
    "tiles that overlap",
    hint="Row r of ZAt.S is row 4r + t of ZA. Row x of ZA belongs to the D tile x mod 8.",
    stub=lambda tile: {2 * tile, 2 * tile + 1},
    solution=_overlapped,
)
def _tiles_that_overlap(answer: Callable[[int], set[int]]) -> str:
    side = arm.machine().svl // 8
    numbered = np.repeat(np.arange(side, dtype=np.uint8)[:, None], side, axis=1)
    singles, doubles = (sme.read_tiles(numbered, element)[..., 0] for element in "SD")
    for tile, rows in enumerate(singles):
        right = {number for number, others in enumerate(doubles) if set(others) & set(rows)}
        got = set(answer(tile))
        expect(got == right, f"On the machine, ZA{tile}.S shares rows with D tiles {right}, not {got}.")
    return "That is why ZERO, which takes a mask of D tiles, clears ZA0.S with the mask 0x11."


def _issued(m: int, n: int, k: int, svl: int) -> int:
    block = 2 * svl // 32
    return 4 * k * -(-m // block) * -(-n // block)


@exercise(
    "count the outer products",
    hint="A block of C is two vectors a side. Each block, whole or not, takes four FMOPAs for each k.",
    stub=lambda m, n, k, svl: m * n * k // (svl // 32) ** 2,
    solution=_issued,
)
def _count_the_outer_products(answer: Callable[[int, int, int, int], int]) -> str:
    lengths = (512, 128, 2048) if arm.machine().emulator else (arm.machine().svl,) * 3
    for (m, n, k), svl in zip(((64, 64, 8), (33, 20, 5), (1, 130, 7)), lengths, strict=True):
        a, b = np.ones((m, k), np.float32), np.ones((k, n), np.float32)
        right, got = sme.plan_gemm(a, b, svl, "2x2").count().totals["outer_products"], answer(m, n, k, svl)
        expect(got == right, f"For m={m}, n={n}, k={k} at SVL {svl} the kernel ran {right:,} FMOPAs, not {got:,}.")
    return "A predicate turns lanes off, not the instruction. Longer vectors waste more on a ragged edge."


BIAS_STUB = """\
#include <arm_sme.h>

__arm_locally_streaming __arm_new("za")
void with_bias(const float* a, const float* b, const float* bias, float* c, int64_t m, int64_t n) {
  svbool_t rows = svwhilelt_b32_s64(0, m), columns = svwhilelt_b32_s64(0, n);
  svmopa_za32_m(0, rows, columns, svld1(rows, a), svld1(columns, b));
  for (int64_t i = 0; i < m; i++) svst1_hor_za32(0, i, columns, c + i * n);
}
"""
_ONES = "  svmopa_za32_m(0, rows, columns, svdup_f32(1), svld1(columns, bias));\n"


@exercise(
    "bias in one instruction",
    hint="Which two vectors have an outer product whose every row is `bias`? `svdup_f32(x)` fills a vector with x.",
    stub=BIAS_STUB,
    solution=BIAS_STUB.replace("  for (", f"{_ONES}  for ("),
    language="c",
)
def _bias(answer: arm.Function | str) -> str:
    function, rng = arm_function(answer, "with_bias"), np.random.default_rng(0)
    side = arm.machine().svl // 32
    for m, n in ((side, side), (3, side - 1)):
        a, b, bias = (rng.integers(1, 9, size).astype(np.float32) for size in (m, n, n))
        c, right = np.zeros((m, n), np.float32), np.outer(a, b) + bias
        counts = function.count(a, b, bias, c, m, n, timeout=10)
        for i, j in np.argwhere(c != right)[:1]:
            expect(False, f"With m={m} and n={n}, c[{i}][{j}] should be {right[i, j]:g}, and is {c[i, j]:g}.")
        issued = counts.totals["outer_products"]
        expect(issued == 2, f"The values are right. Now get them from two outer products; this has {issued}.")
    return "KleidiAI's float32 kernel starts each block of C in just this way."
