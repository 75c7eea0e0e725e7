import functools

import numpy as np
import pytest

import workbench as wb
from workbench.runtime import arm

SOURCE = r"""#include <arm_sme.h>
#include <string.h>
#include <unistd.h>
#define ASM(text) __asm__ volatile(text : : "r"(x) : "x0", "x8", "memory")
#define FMOPA "fmopa za0.s, p0/m, p0/m, z0.s, z0.s"
__arm_locally_streaming void neon(float* x) { ASM("fadd v0.4s, v0.4s, v0.4s"); }
__arm_locally_streaming void gather(float* x) { ASM(".arch_extension sve\n ld1w {z0.s}, p0/z, [%0, z1.s, uxtw]"); }
__arm_locally_streaming void first_fault(float* x) { ASM(".arch_extension sve\n setffr"); }
void no_mode(float* x) { ASM("smstart za\n" FMOPA); }
__arm_locally_streaming void no_za(float* x) { ASM(FMOPA); }
void no_za_to_zero(float* x) { ASM("zero {za}"); }
void after_a_system_call(float* x) { ASM("smstart\n mov x8, #172\n svc #0\n" FMOPA); }
void plain_sve(float* x) { ASM("ptrue p0.s"); }
void undefined(float* x) { ASM(".inst 0"); }
void past(float* x) { x[0] = 1; ASM(""); x[10] = 1; }
void far_before(float* x) { x[-100000] = 1; }
void before(float* x) { x[-2] = 1; }
void constant(const float* x) { ((float*)x)[3] = 1; }
void null(float* x) { *(volatile int*)8 = 1; }
void wild(float* x) { *(volatile int*)0x12345678000 = 1; }
void in_memset(float* x) { volatile size_t n = 400; memset(x, 1, n); x[0] = 2; }
void zeroing(float* x) { volatile int n = 400; for (int i = 0, end = n; i < end; i++) x[i] = 0; }
void recursion(float* x) { volatile char room[4096]; room[0] = 1; if (room[0]) recursion(x); room[1] = 1; }
void trap(float* x) { __builtin_trap(); }
void forever(float* x) { for (;;) ASM(""); }
void leaves(float* x) { _exit(3); }
static inline void helper(float* x) { x[10] = 1; }
void inlined(float* x) { helper(x); }
"""


@functools.cache
def library():
    return arm.Library(SOURCE, ["-Xclang", "-target-feature", "-Xclang", "+sve"])


@pytest.mark.parametrize(
    ("name", "options", "kind", "words"),
    [
        ("neon", {}, "illegal-instruction", "`fadd v0.4s, v0.4s, v0.4s` is NEON"),
        ("neon", {"svl": 2048}, "illegal-instruction", "illegal in streaming mode"),
        ("neon", {"cpu": "sve"}, "illegal-instruction", "`smstart sm` is SME, which this processor lacks"),
        ("gather", {}, "illegal-instruction", "is a gather or scatter"),
        ("first_fault", {}, "illegal-instruction", "`setffr` is one of the SVE instructions"),
        ("no_mode", {}, "illegal-instruction", "z0.s` needs streaming mode"),
        ("no_za", {}, "illegal-instruction", "z0.s` needs ZA"),
        ("no_za_to_zero", {}, "illegal-instruction", "`zero {za}` needs ZA"),
        ("after_a_system_call", {"svl": 2048}, "illegal-instruction", "needs streaming mode"),
        ("plain_sve", {"cpu": "neon"}, "illegal-instruction", "no ordinary SVE"),
        ("undefined", {}, "illegal-instruction", "is not an instruction"),
        ("past", {}, "out-of-bounds", "element 10 of `x`, which has 10"),
        ("far_before", {}, "out-of-bounds", "element -100,000 of `x`"),
        ("constant", {}, "read-only", "wrote element 3 of `x`"),
        ("null", {}, "out-of-bounds", "null pointer"),
        ("wild", {}, "out-of-bounds", "0x12345678000"),
        ("in_memset", {}, "out-of-bounds", "The routine that `bl memset` called reached element 10"),
        ("zeroing", {}, "out-of-bounds", "The routine that `bl memset` called reached element 10"),
        ("before", {}, "out-of-bounds", "reached element -2 of `x`"),
        ("recursion", {}, "stack-overflow", "ran off the stack"),
        ("trap", {}, "trap", "`brk #0x1`"),
        ("forever", {"timeout": 0.1}, "timeout", "still running"),
        ("inlined", {}, "out-of-bounds", "element 10"),
    ],
)
def test_a_crash_names_the_instruction_the_line_and_the_cause(name, options, kind, words):
    x = np.zeros(10, np.float32)
    with pytest.raises(wb.KernelFault) as caught:
        library()[name](x, **{"cpu": "sme"} | options)
    assert caught.value.kind == kind and words in str(caught.value)
    assert f"void {name}(" in SOURCE.split("\n")[caught.value.line - 1]
    assert not x.any()


def test_an_exit_is_a_fault():
    with pytest.raises(wb.KernelFault, match="status 3"):
        library()["leaves"](np.zeros(10, np.float32))


@pytest.mark.parametrize("method", ["count", "steps"])
def test_probes_do_not_take_the_blame(method):
    with pytest.raises(wb.KernelFault, match=r"`fmopa .*` needs ZA"):
        getattr(library()["no_za"], method)(np.zeros(1, np.float32))


ASSERTS = """#include <arm_sme.h>
#include <assert.h>
#include <sys/wait.h>
#include <unistd.h>
void plain(float* x, int n) { x[0] = 1; assert(n % 4 == 0); }
__arm_locally_streaming __arm_new("za") void with_za(float* x, int n) { svstr_za(0, x); assert(n % 4 == 0); }
void shares_za(float* x, int n) __arm_streaming __arm_inout("za") { assert(n % 4 == 0); x[0] = svcntw(); }
void either_mode(float* x, int n) __arm_streaming_compatible { assert(n > 0); assert(n % 4 == 0); assert(n < 9); }
void in_a_child(float* x, int n) { int child = fork(); if (child) waitpid(child, 0, 0); else assert(n % 4 == 0); }
"""


@pytest.mark.parametrize("options", [[], ["-O0"], ["-O3"]])
def test_assert_fires(options):
    checked, x = arm.Library(ASSERTS, options), np.full(64, 5, np.float32)
    for line, name in enumerate(checked.names, 5):
        with pytest.raises(wb.KernelFault, match=f"{name} fails the assertion `n % 4 == 0`") as caught:
            checked[name](x, 3)
        assert (caught.value.kind, caught.value.line) == ("trap", line) and (x == 5).all()
        assert f"void {name}(" in caught.value.listing
        checked[name](x.copy(), 4)
    assert len(checked.names) == 5
    assert not arm.sve_outside_streaming(checked.listing(), "shares_za")


def test_assert_with_probes_for_macos_and_under_ndebug():
    checked, x = arm.Library(ASSERTS), np.zeros(64, np.float32)
    for probed in (checked["with_za"].count, checked["with_za"].steps):
        with pytest.raises(wb.KernelFault, match="line 6: with_za fails the assertion"):
            probed(x, 3)
    assert b"n % 4 == 0" in checked.binary("macos")
    arm.Library(ASSERTS, ["-DNDEBUG"])["plain"](x, 3)
    assert x[0] == 1


def test_fa64_makes_neon_legal():
    assert "FA64" in library()["neon"](np.zeros(1, np.float32), cpu="sme+fa64").where
