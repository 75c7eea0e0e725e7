"""The probes against two independent witnesses, which both watch the program that has none: QEMU's log, and GDB."""

import dataclasses
import functools
import re
from collections import Counter

import ml_dtypes
import numpy as np
import pytest

from workbench.kernels import sme
from workbench.runtime import arm
from workbench.runtime.arm import debugger, machines

SOURCE = r"""#include <arm_sme.h>
#define ONE(name, left, right, bits, call) \
  __arm_locally_streaming __arm_new("za") static void name(const left* a, const right* b) { \
    svbool_t all = svptrue_b8(), rows = svwhilelt_b##bits(0, 3), columns = svwhilelt_b##bits(0, 6); \
    call(1, rows, columns, svld1(all, a), svld1(all, b)); }
ONE(subtract, float, float, 32, svmops_za32_m)
ONE(doubles, double, double, 64, svmopa_za64_m)
ONE(mixed, int8_t, uint8_t, 8, svsumopa_za32_m)
ONE(wide, int16_t, int16_t, 16, svmopa_za64_m)
ONE(pairs, uint16_t, uint16_t, 16, svmopa_za32_m)
void others(int which, const uint8_t* a, const uint8_t* b) {
  const void *x = a, *y = b;
  if (which == 0) subtract(x, y);
  if (which == 1) doubles(x, y);
  if (which == 2) mixed(x, y);
  if (which == 3) wide(x, y);
  if (which == 4) pairs(x, y);
}
__attribute__((noinline)) static void ordinary(void) { __asm__ volatile("nop"); }
__attribute__((noinline)) static long either(void) __arm_streaming_compatible { ordinary(); return svcntsw(); }
__attribute__((noinline)) static long inner(void) __arm_streaming { return svcntp_b8(svptrue_b8(), svptrue_b16()); }
__attribute__((noinline)) static long adaptable(void) __arm_streaming_compatible {
  __asm__ volatile("cntw x9" ::: "x9");
  return 1;
}
__arm_locally_streaming long safe(void) { return either() + adaptable() + inner() + either(); }
long unsafe(void) { return either() + adaptable(); }
long entered(void) __arm_streaming { return inner(); }
"""


@functools.cache
def library():
    return arm.Library(SOURCE)


def operands(m, n, k, dtype=np.float32):
    rng = np.random.default_rng(0)
    return rng.integers(-9, 9, (m, k)).astype(dtype), rng.integers(-9, 9, (k, n)).astype(dtype)


@pytest.mark.parametrize("kernel", sme.KERNELS)
def test_counts_equal_qemus_log_of_every_instruction(kernel, tmp_path, monkeypatch):
    plan = sme.plan_gemm(*operands(11, 19, 5), svl=128, kernel=kernel, cpu="sme")
    counts = plan.count()

    quiet = arm.machine(128, "sme")
    logging = ("-one-insn-per-tb", "-d", "exec,nochain", "-D", str(tmp_path / "log"))
    monkeypatch.setattr(machines, "machine", lambda *_: dataclasses.replace(quiet, emulator=quiet.emulator + logging))
    plan.function(*plan.args)
    trace = re.findall(r"\[\w+/(\w+)/.*\] (\w+)", (tmp_path / "log").read_text())
    logged = Counter((name, int(address, 16)) for address, name in trace)

    listing = counts.listing
    own = set(listing.reached_from(plan.name))
    start = {name: min(address for other, address in logged if other == name) for name in own}
    ours = {
        (i.function, start[i.function] + 4 * (i.number - listing.entry(i.function))): counts.executed[i.number]
        for i in listing.instructions
        if i.function in own and counts.executed[i.number]
    }
    assert ours == {place: count for place, count in logged.items() if place[0] in own}
    assert counts.totals["instructions"] == sum(ours.values()) == counts.total("instructions") > 100


def test_counts_by_line():
    a, c = np.ones(4, np.float32), np.zeros((3, 4), np.float32)
    counts = sme.library()["outer_product"].count(a, a, c, 3, 4)
    lines = counts.sources["outer_product.h"].split("\n")
    table = counts.wide().loc["outer_product.h"]
    for piece, metric, count in (("svmopa", "outer_products", 1), ("svmopa", "loads", 2), ("svst1", "stores", 3)):
        assert table.loc[next(n for n, line in enumerate(lines, 1) if piece in line), metric] == count


@pytest.mark.parametrize("svl", arm.LENGTHS)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.float16, np.int8])
def test_each_step_adds_the_outer_product_of_its_registers(dtype, svl):
    a, b = operands(svl // 32 + 1, svl // 32 + 3, 5, dtype)
    plan = sme.plan_gemm(a, b, svl)
    steps = plan.steps()
    assert len(steps) == steps.total == 4 * -(-5 * a.itemsize // 4)
    for step, earlier in zip(steps, [None, *steps], strict=False):
        gain = (step.zn.astype(float) * step.pn) @ (step.zm.astype(float) * step.pm)
        assert np.array_equal(step.after, step.before + gain)
        assert np.array_equal(step.za_before, earlier.za if earlier else 0 * step.za)
    tiles = steps[-1].tiles
    assert np.array_equal(np.block([tiles[:2], tiles[2:]])[: len(a), : b.shape[1]], plan.c)
    assert np.array_equal(plan.c, a.astype(float) @ b.astype(float))


@pytest.mark.parametrize(
    ("which", "left", "right"), [(0, "f4", "f4"), (1, "f8", "f8"), (2, "i1", "u1"), (3, "i2", "i2"), (4, "u2", "u2")]
)
def test_the_other_outer_products(which, left, right):
    a, b = (np.arange(-2, 64 // int(dtype[1]) - 2).astype(dtype) for dtype in (left, right))
    (step,) = library()["others"].steps(which, a.view("u1"), b.view("u1"), svl=512)
    assert np.array_equal(step.zn.ravel(), a) and (step.pn.sum(), step.pm.sum(), step.tile) == (3, 6, 1)
    gain = (step.zn.astype("i8") * step.pn) @ (step.zm.astype("i8") * step.pm)
    assert np.array_equal(step.after, (-gain if which == 0 else gain).astype(step.dtype))


def test_counts_own_up_to_a_loop_that_became_a_call():
    clear = arm.Library("void clear(int* x, long n) { for (long i = 0; i < n; i++) x[i] = 0; }")["clear"]
    counts = clear.count(np.ones(1000, np.int32), 1000)
    assert counts.uncounted == {"memset": 1} and "uncounted calls of memset" in repr(counts)
    assert not sme.plan_gemm(*operands(8, 8, 9)).count().uncounted


def test_a_window_of_steps():
    plan = sme.plan_gemm(*operands(8, 8, 9), svl=128)
    whole, part = plan.steps(), plan.steps(first=30, limit=4)
    assert (part.total, [step.number for step in part]) == (36, [30, 31, 32, 33])
    assert np.array_equal(part[1].za, whole[31].za)
    assert not len(plan.steps(first=36))
    with pytest.raises(ValueError, match="`limit` is 1 to"):
        plan.steps(limit=10**9)


@pytest.mark.skipif(not debugger.find(), reason=debugger.CURE)
def test_za_equals_what_gdb_reads():
    plan = sme.plan_gemm(*operands(7, 6, 3), svl=128, kernel="2x2")
    step = plan.steps()[-1]
    offset = 4 * (step.instruction.number + 1 - sme.library().listing().entry(plan.name))
    commands = [
        f"break *{plan.name}+{offset}",
        "ignore 2 2",
        "continue",
        "set print repeats 0",
        "set print elements 16",
    ]
    said = plan.function.gdb(*plan.args, commands=[*commands, *(f"print/u $za[{row}]" for row in range(16))], svl=128)
    rows = [list(map(int, re.findall(r"\d+", row))) for row in re.findall(r"= \{(.*)\}", said)]
    assert step.za.any() and rows == step.za.tolist(), said


def test_the_mode_is_followed_into_callees():
    listing = library().listing()
    for name in ("safe", "entered", "others"):
        assert not arm.sve_outside_streaming(listing, name)
    assert [(i.function, i.text) for i in arm.sve_outside_streaming(listing, "unsafe")] == [("adaptable", "cntw x9")]
    assert library()["entered"].count().totals["mode_switches"] == 2
