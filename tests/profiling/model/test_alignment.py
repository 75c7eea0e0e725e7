"""A warp's path through the machine code does the work that its PTX did: no more, and no less."""

from collections import Counter

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import workbench as wb
from workbench.profiling.model.predicting import tracing
from workbench.profiling.model.trace.alignment import pair


def issued(body, *scalars, helpers="", notes=0):
    """How often the first warp issues each machine instruction."""
    start = "__global__ void k(float* x, int n) { float v = x[threadIdx.x];"
    kernel, works = wb.Kernel(f"{helpers}\n{start}\n{body}\nx[threadIdx.x] = v; }}", "k"), []
    with tracing(works.append):
        kernel(1, 32, (np.zeros(1 << 16, np.float32), *scalars))
    work, warp = works[0], works[0].warps[0, 0, 0]
    assert len(work.notes) == notes
    return Counter(work.instructions[index].opcode for index in work.code[warp["start"] :][: warp["length"]])


@pytest.mark.parametrize("turns", [0, 1, 3, 4, 7, 16, 21, 37, 200])
def test_an_unrolled_loop_and_its_remainder_make_each_turn_once(turns):
    counts = issued("for (int i = 0; i < n; ++i) v = fmaf(v, v, x[32 * i + 32 + threadIdx.x]);", turns)
    assert (counts["FFMA"], counts["LDG.E"]) == (turns, turns + 1)
    assert counts["BRA"] <= turns // 4 + 12


def test_each_division_of_an_unrolled_loop_takes_its_fast_path():
    counts = issued("#pragma unroll 4\nfor (int i = 0; i < n; ++i) v = (v + 1) / (v + i);", 10)
    assert counts["FCHK"] == 10 and not any(opcode.startswith("CALL") for opcode in counts)


@pytest.mark.parametrize(
    "value, calls",
    [
        ("float(threadIdx.x + i / 5) / n", 5),  # a zero in one lane, in the first five turns
        ("double(threadIdx.x + i / 5) / n", 5),
        ("sqrtf(threadIdx.x * i)", 20),
        ("(threadIdx.x + 1) / (1e-40f + i * threadIdx.x)", 20),
        ("x[64 + i] / n", 0),  # untouched zeros
    ],
)
def test_zeros_and_tiny_numbers_take_the_slow_path(value, calls):
    counts = issued(f"for (int i = 0; i < n; ++i) v += {value};", 20, notes=bool(calls))
    assert counts["CALL.REL.NOINC"] == calls


@pytest.mark.parametrize("turns", [1, 2, 3, 4, 9])
def test_a_loop_of_wmma_loads_makes_each_turn_once(turns):
    counts = issued(
        """fragment<matrix_a, 16, 16, 16, half, row_major> a;
        fragment<matrix_b, 16, 16, 16, half, col_major> b;
        fragment<accumulator, 16, 16, 16, float> sums;
        fill_fragment(sums, 0);
        for (int i = 0; i < n; ++i) {
            load_matrix_sync(a, (half*)x + 256 * i, 16), load_matrix_sync(b, (half*)x + 4096 + 256 * i, 16);
            mma_sync(sums, a, b, sums);
        }
        v += sums.x[0] + sums.x[7];""",
        turns,
        helpers="#include <mma.h>\nusing namespace nvcuda::wmma;",
    )
    assert counts["HMMA.16816.F32"] == 2 * turns


def test_a_line_of_assembly_with_several_instructions_counts_once():
    counts = issued(
        """#pragma unroll 1
        for (int i = 0; i < n; ++i)
            asm volatile("{ .reg .f32 t; ld.global.f32 t, [%1]; sin.approx.f32 t, t; add.f32 %0, %0, t; }"
                         : "+f"(v) : "l"(x + 32 * i + threadIdx.x));""",
        7,
    )
    assert counts["MUFU.SIN"] == 7


@triton.jit
def chain(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def scan_then_copy(x, y, N: tl.constexpr):
    at = tl.arange(0, N)
    _, sums = tl.associative_scan((tl.load(x + at), tl.load(x + N + at)), 0, chain)
    tl.store(y + at, sums + tl.load(x + 2 * N + at))


def test_the_accesses_of_a_triton_kernel_with_helpers_have_their_addresses():
    works = []
    with wb.simulate(), tracing(works.append):
        scan_then_copy[(1,)](torch.zeros(3072), torch.zeros(1024), 1024)
    (work,) = works
    needs = np.array([each.name in ("LDG", "STG", "BAR") for each in work.instructions])[work.code]
    assert needs.sum() > 6 and (work.slots[needs] >= 0).all()


def test_a_divergent_warp_runs_both_sides():
    counts = issued(
        """for (int i = 0; i < n; ++i) {
            if ((threadIdx.x + i) % 2) for (int j = 0; j < 24; ++j) v = __sinf(v);
            else for (int j = 0; j < 24; ++j) v = __cosf(v);
        }""",
        5,
    )
    assert counts["MUFU.SIN"] == counts["MUFU.COS"] == 5 * 24


def test_loads_that_are_hoisted_past_branches_do_not_add_turns():
    counts = issued(
        """float best = -1, second = -1;
        #pragma unroll 4
        for (int i = 0; i < n; ++i) {
            float next = __ldg(x + 32 * i + threadIdx.x) + i % 3;
            if (next > second) second = __sinf(fminf(best, next)) / 3, best = fmaxf(best, next);
        }
        v += best + second;""",
        64,
        notes=2,
    )
    assert counts["LDG.E.CONSTANT"] == 64


def test_the_code_round_a_branch_that_became_a_choice_is_not_left_out():
    body = """for (int i = threadIdx.x; i < n; i += 32) {
        float a = 20 + x[i + 32], b = 20 + x[i + 64], t = 0.25f + x[i + 96], w = 0.3f * sqrt(t);
        float d = (log(a / b) + 0.065f * t) / w;
        x[i + 128] = a * erfc(-d) - b * exp(-t) * erfc(w - d);
    }"""
    counts = issued(body, 1, notes=1)
    assert (counts["FCHK"], counts["MUFU.RSQ"]) == (2, 1)


def test_a_warp_that_leaves_early_runs_nothing_more():
    assert "MUFU.SIN" not in issued("if (n) return;\nfor (int j = 0; j < 24; ++j) v = __sinf(v);", 1)


def test_a_function_returns_to_its_caller():
    helpers = "__device__ __noinline__ float f(float v) { return __sinf(v); }"
    counts = issued("for (int i = 0; i < n; ++i) v = f(__cosf(f(v)));", 6, helpers=helpers)
    assert (counts["MUFU.SIN"], counts["MUFU.COS"]) == (12, 6)


def test_pairs_are_distinct_and_in_order():
    rng = np.random.default_rng(0)
    for _ in range(200):
        events, copies = (np.sort(rng.integers(0, 20, rng.integers(1, 15))) for _ in range(2))
        for picks, among in zip(pair(events, copies), (events, copies), strict=True):
            assert len(picks) == min(len(events), len(copies))
            assert (np.diff(picks) > 0).all() and picks[0] >= 0 and picks[-1] < len(among)
