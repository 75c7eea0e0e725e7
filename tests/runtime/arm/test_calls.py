import functools
import pickle

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.runtime import arm, host
from workbench.runtime.arm import machines, prototypes
from workbench.runtime.compile import declarations

SOURCE = r"""
#include <arm_sme.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

// void in_a_comment(int x) {}
#define BRACES(x) { x; }
struct pair { int a, b; };
const char text[] = "void in_a_string() {";
static int hidden(void) { return 1; }
void declared_only(int x);
#if 0
void removed(void) {}
#endif

double mix(int8_t a, float b, unsigned long long c, double d, short e, bool f, size_t g, int h, long i, long j,
           long k) {
  return d + a + b + c + e + f + g + h + i + j + k + hidden();
}
float
first (const bfloat16_t x[], const _Float16 * restrict y) { return (float)x[0] + y[0]; }
void shift(const int* from, int* to, int n) { for (int i = 0; i < n; i++) to[i] = from[i]; }
long lanes(void) __arm_streaming { return svcntw(); }
void wipe(uint8_t* row) __arm_streaming __arm_inout("za") { svstr_za(0, row); }
void clear(char* x, size_t n) { memset(x, 7, n); }
__arm_locally_streaming void clear_streaming(char* x, size_t n) { __arm_sc_memset(x, 7, n); }
void greet(void) { write(1, "hello\n", 6); }
int sum(struct pair p) { return p.a + p.b; }

__arm_new("za") __attribute__((noinline)) static void leaf(void) { svzero_za(); }
__arm_new("za") void keeps_za(const uint8_t* in, uint8_t* out) {
  for (uint64_t row = 0; row < svcntsb(); row++) svldr_za(row, in + row * svcntsb());
  leaf();
  for (uint64_t row = 0; row < svcntsb(); row++) svstr_za(row, out + row * svcntsb());
}
"""


@functools.cache
def library():
    return arm.Library(SOURCE)


def test_the_functions_that_python_can_call():
    names = "mix first shift lanes wipe clear clear_streaming greet keeps_za"
    assert library().names == names.split()
    for name, why in {"sum": "Cannot pass `struct pair p`", "hidden": "Leaving out static"}.items():
        with pytest.raises(wb.CompileError, match=why):
            library()[name]


def test_numbers_go_in_and_come_back():
    args = (-1, 0.5, 2**40, 0.25, -300, True, 5, -6, 7, 8, -(2**33))
    assert library()["mix"](*args).value == sum(args) + 1
    assert library()["first"](np.array([1.5], ml_dtypes.bfloat16), np.float16([2])).value == 3.5


def test_arrays_that_overlap_still_do():
    x = np.arange(5, dtype=np.int32)
    library()["shift"](x, x[1:], 4)
    assert x.tolist() == [0] * 5


@pytest.mark.parametrize("svl", arm.LENGTHS)
def test_a_function_gets_the_mode_and_the_za_that_it_declares(svl):
    assert library()["lanes"](svl=svl).value == svl // 32
    row = np.ones(svl // 8, np.uint8)
    library()["wipe"](row, svl=svl)
    assert not row.any()


@pytest.mark.parametrize("svl", [128, 2048])
def test_za_survives_a_callee_that_takes_it(svl):
    za = np.random.default_rng(0).integers(1, 256, (2, svl // 8, svl // 8), np.uint8)
    library()["keeps_za"](*za, svl=svl)
    assert np.array_equal(*za)


def test_the_little_of_libc(capsys):
    for name in ("clear", "clear_streaming"):
        x = np.zeros(100, np.int8)
        library()[name](x, 99)
        assert x.tolist() == [7] * 99 + [0]
    library()["greet"]()
    assert capsys.readouterr().out == "hello\n"
    with pytest.raises(wb.CompileError, match="Nothing defines malloc"):
        arm.Library("#include <stdlib.h>\nvoid f(long* x) { *x = (long)malloc(4); }")


PRINTING = r"""
#include <arm_sme.h>
#include <stdio.h>
__arm_locally_streaming __arm_new("za") void talk(const float* x, float* out, int lines) {
  svbool_t all = svptrue_b32();
  svmopa_za32_m(0, all, all, svld1(all, x), svld1(all, x));
  printf("%d %ld %#x|%6.2f %g|%-*s|%c 100%%\n", -3, -1L << 40, 255, x[1], 1e300, 4, "ab", 'z');
  printf("plain\n");
  for (int i = 0; i < lines; i++) printf("%d\n", i);
  svst1_hor_za32(0, 1, all, out);
}"""


def test_printf_in_streaming_mode_keeps_za_and_outlives_a_crash(capsys):
    talk, x, out = arm.Library(PRINTING)["talk"], np.float32([1, 2.5, 3, 4]), np.zeros(4, np.float32)
    said = "-3 -1099511627776 0xff|  2.50 1e+300|ab  |z 100%\nplain\n"
    talk(x, out, 0, svl=128)
    assert capsys.readouterr().out == said and np.array_equal(out, 2.5 * x)
    with pytest.raises(wb.KernelFault, match="element 3 of `out`"):
        talk(x, out[:3], 20_000, svl=128)
    printed = capsys.readouterr().out
    assert printed.startswith(said) and printed.endswith("\n9997\nLater calls of printf are not shown.\n")


def test_arguments_are_checked():
    x, frozen = np.zeros(4, np.int32), np.broadcast_to(np.int32(0), (1,))
    cases = {
        "takes 3 arguments": (x, x),
        "array of int32": (x, x.astype(float), 1),
        "C-contiguous": (x[::2], x, 1),
        "read-only": (x, frozen, 1),
        "cannot hold": (x, x, 2**31),
    }
    for message, args in cases.items():
        with pytest.raises(wb.LaunchError, match=message):
            library()["shift"](*args)


def test_a_compile_error_is_in_the_readers_terms(monkeypatch):
    monkeypatch.setenv("CLICOLOR_FORCE", "1")
    with pytest.raises(wb.CompileError) as caught:
        arm.Library("#include <arm_sme.h>\nvoid f(long n) __arm_streaming {\n  svwhilelt_b32(0, n);\n")
    assert caught.value.line == 3 and "ambiguous" in str(caught.value)
    assert not any(noise in str(caught.value) for noise in ("wb_call", "ziglang"))
    with pytest.raises(wb.CompileError, match=r'^error: unknown clang option: "-msme"'):
        arm.Library("void f(void) {}", ["-msme"])


def test_neon_intrinsics_do_not_compile_in_streaming_mode():
    with pytest.raises(wb.CompileError, match="streaming"):
        arm.Library(
            "#include <arm_neon.h>\nvoid f(float* x) __arm_streaming { vst1q_f32(x, vsqrtq_f32(vld1q_f32(x))); }"
        )


def test_a_file_as_windows_saves_it_with_a_header_beside_it(tmp_path):
    (tmp_path / "two.h").write_bytes(b"\xef\xbb\xbf#define TWO 2\r\n")
    (tmp_path / "my kernel.c").write_bytes(
        b'\xef\xbb\xbf#include "two.h"\r\nint f(void)\r\n{ return TWO * N; } // \xc3\xa9'
    )
    assert arm.Library(tmp_path / "my kernel.c", ["-DN=3", "-O0"])["f"]().value == 6


def test_code_as_it_is_pasted():
    source = """#include <arm_sme.h>
    #include <math.h>
    #define KERNEL __arm_new("za") __arm_locally_streaming
    typedef struct { int m; } shape;
    static const float table[] = {1, 2};
    KERNEL void
    root(const float *__restrict__ A, /* input */
         float *restrict C, const uint64_t N) { for (uint64_t i = 0; i < N; ++i) C[i] = sqrtf(A[i]) * table[1]; }
    __attribute__((target("sme2"), noinline)) uint64_t lanes(void) __arm_streaming_compatible { return svcntsw(); }
    int main(void) { switch (lanes()) { case 4: return 1; case 8: return 5; case 16: return 9; } return 0; }
    """
    pasted, c = arm.Library(source), np.zeros(3, np.float32)
    pasted["root"](np.float32([1, 4, 9]), c, np.int64(3))
    assert c.tolist() == [2, 4, 6] and pasted["main"](svl=256).value == 5


def test_a_function_can_go_to_another_process():
    assert pickle.loads(pickle.dumps(library()["lanes"]))(svl=256).value == 8


def test_a_call_in_this_process_packs_its_arguments_alike(monkeypatch):
    """The same caller, compiled for the processor at hand, stands in for the Arm library."""
    source = "double scale(float* x, int n, float by, short more) { while (n--) x[n] *= by; return by + more; }\n"
    function = arm.Library(source)["scale"]
    text = source + prototypes.callers(prototypes.find(declarations.functions(source)).values())
    stand_in = host.compile_c(text, ["-O2", "-shared", "-fPIC", "-nostdlib"])
    monkeypatch.setattr(function.library, "binary", lambda system, kind: stand_in)
    monkeypatch.setattr(machines, "host", lambda: arm.Machine("here", frozenset({"sme"}), 512))
    x = np.ones(3, np.float32)
    run = function.in_process(x, 2, 1.5, -2)
    assert (run.value, run.simulated, x.tolist()) == (-0.5, False, [1.5, 1.5, 1])
