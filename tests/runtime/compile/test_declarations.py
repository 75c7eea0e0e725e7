"""One reader of declarations serves CUDA kernels, host functions and Arm functions."""

import random
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from workbench import kernels
from workbench.runtime import arm, host
from workbench.runtime.compile.declarations import Type, declared_kernels, functions
from workbench.runtime.parameters import TYPES, c_type
from workbench.toolchain import zig

HEAD = """#include <stddef.h>
#include <stdint.h>
typedef uint16_t half_word, *half_words;
typedef half_word index_t;
typedef const float constant;
"""
BASES = [
    *("float", "double", "char", "signed char", "unsigned char", "short", "short int", "unsigned short int", "int"),
    *("signed", "signed int", "unsigned", "unsigned int", "long", "long int", "signed long", "unsigned long int"),
    *("long long", "unsigned long long int", "size_t", "int8_t", "uint64_t", "uintptr_t", "index_t", "constant"),
]
DECLARATORS = ["*x", "* const x", "*restrict x", "*__restrict__ x", "* __restrict const x", "x[]", "x[8]", "(*x)"]


def spelled(rng):
    words = [*rng.choice(BASES).split(), *rng.sample(["const", "volatile"], rng.randint(0, 2))]
    rng.shuffle(words)
    return f"{rng.choice([' ', chr(10), ' /* , */ ']).join(words)} {rng.choice(DECLARATORS)}"


def test_any_spelling_has_the_type_that_clang_gives_it():
    rng, checks = random.Random(0), [HEAD]
    for n in range(600):
        text = spelled(rng)
        (kernel,) = declared_kernels(f"{HEAD}__global__ void k(int n, {text}) {{}}")
        _, name, (base, pointers, is_const) = kernel.parameters[1]
        assert (name, pointers) == ("x", 1), text
        dtype = TYPES[base]
        checks.append(f"""void f{n}({text}) {{
          typedef __typeof__(*x) T;
          _Static_assert(sizeof(T) == {dtype.itemsize} && ((T)-1 < 0) == {int(dtype.kind != "u")}, "size and sign");
          _Static_assert(((T)0.5 > 0) == {int(dtype.kind == "f")} && sizeof({c_type(dtype)}) == sizeof(T), "kind");
          _Static_assert(__builtin_types_compatible_p(T*, const T*) == {int(is_const)}, "const");
        }}""")
    assert host.compile_c("\n".join(checks), [*zig.PLAIN_C, "-w", "-S", "-g0"])


def on_the_host(source, *options):
    return host.HostFunction(source, "f", options=options)


def on_arm(source, *options):
    f = arm.Library(source, options)["f"]
    return lambda *args: f(*args).value


@pytest.mark.parametrize("build", [on_the_host, on_arm])
def test_calls_take_every_spelling(build):
    source = f"""{HEAD}#define RESTRICT restrict
    long int f(long int a, unsigned b, volatile float* c, float const *RESTRICT d, float e[][2], index_t g,
               const half_words new, char* h, char i) {{
      return a + b + (long)(*c + *d + e[1][1]) + g + ++*new + *h + i;
    }}"""
    floats, words = np.float32([1, 2, 3, 4]), np.uint16([9])
    frozen = np.broadcast_to(np.float32(16), 1)
    total = build(source)(-(2**40), 2**32 - 1, floats, frozen, floats, 60000, words, np.int8([-3]), -5)
    assert total == -(2**40) + 2**32 - 1 + 1 + 16 + 4 + 60000 + 10 - 3 - 5 and words[0] == 10


@pytest.mark.parametrize("build", [on_the_host, on_arm])
def test_the_branch_of_an_if_that_is_compiled_is_the_one_that_is_checked(build):
    source = "#ifdef WIDE\nvoid f(double* x) { *x = 2; }\n#else\nvoid f(float* x) { *x = 1; }\n#endif"
    for options, right, wrong, value in (((), "f4", "f8", 1), (("-DWIDE",), "f8", "f4", 2)):
        f, x = build(source, *options), np.zeros(2, right)
        f(x)
        assert x.tolist() == [value, 0]
        with pytest.raises(wb.LaunchError, match="takes a C-contiguous"):
            f(np.zeros(2, wrong))


@pytest.mark.parametrize("build", [on_the_host, on_arm])
@pytest.mark.parametrize("text", ["float** x", "void* x", "long double x", "float (*x)(void)", "four x", "four* x"])
def test_what_cannot_be_passed_is_refused(build, text):
    with pytest.raises(wb.CompileError, match="Cannot pass"):
        build(f"typedef float four __attribute__((vector_size(16)));\nvoid f({text}) {{}}")


@pytest.mark.parametrize("build", [on_the_host, on_arm])
def test_nothing_of_an_argument_is_dropped(build):
    f, x = build("float f(const float* x, float by) { return *x * by; }"), np.float32([3, 4])
    for args in ((np.ma.array(x, mask=[1, 0]), 1), (x, np.ma.masked), (x, np.ma.array(2.0, mask=True))):
        with pytest.raises(TypeError, match="mask"):
            f(*args)
    with pytest.raises(wb.LaunchError, match="cannot hold"):
        f(x, np.complex64(2j))
    assert f(x.view(np.memmap), 2) == 6


def test_the_arm_kernels_refuse_a_mask():
    x = np.ma.array(np.ones((2, 2), "f4"), mask=np.eye(2))
    for call in (lambda: kernels.sme_gemm(x.data, x), lambda: kernels.sme.transpose(x)):
        with pytest.raises(TypeError, match="mask"):
            call()


def test_qualifiers_and_extent():
    first = '__arm_locally_streaming __arm_new("za") /* ( */\nstatic float* f(void) __arm_in("zt0") { return "}"; }'
    second = 'extern "C" __global__ void __launch_bounds__(2 * (64), 1) k(const __grid_constant__ CUtensorMap map);'
    source = f"// é\n#include <a.h>\n{first}\nint x = g(1);\nfloat (*pointer)(int);\n{second}\n"
    f, k = functions(source)
    assert f.qualifiers == ("__arm_locally_streaming", '__arm_new("za")', "static", '__arm_in("zt0")')
    assert k.qualifiers == ('extern "C"', "__global__", "__launch_bounds__(2 * (64), 1)")
    assert (source[f.start : f.end], f.result, f.parameters, f.is_defined) == (first, Type("float", 1), (), True)
    assert (source[k.start : k.end], k.parameters[0].type, k.is_defined) == (
        second,
        Type("CUtensorMap", 0, True),
        False,
    )


@pytest.mark.parametrize(
    ("before", "text", "right"),
    [
        ("", "const std::uint8_t* __restrict__ x = nullptr", Type("uint8_t", 1, True)),
        ("", "half2 const*", Type("half2", 1, True)),
        ("", "Pair<int, float> x", Type("Pair<int, float>")),
        ("using bf16 = __nv_bfloat16; using Row = const bf16*;", "Row x", Type("__nv_bfloat16", 1, True)),
        ("typedef float* pointer;", "const pointer x", Type("float", 1, False)),
        ("#if A\ntypedef float T;\n#else\ntypedef half T;\n#endif\n", "T* x", Type("", 1)),
        ("#define half __nv_bfloat16\n", "half* x", Type("", 1)),
        ("typedef float T; template <class T>", "T* x", Type("", 1)),
        ("", "float& x", Type("")),
    ],
)
def test_a_kernels_types_are_right_or_unknown(before, text, right):
    (kernel,) = declared_kernels(f"{before} __global__ void k({text}) {{}}")
    assert [parameter.type for parameter in kernel.parameters] == [right]


@pytest.mark.parametrize(
    "head",
    ["API __global__ void BOUNDS(4) k(int x)", "__global__ void k(float* RESTRICT x)", "__global__ void k(int,,)"],
)
def test_a_kernel_that_the_grammar_is_unsure_of_has_a_name_and_no_parameters(head):
    assert [(kernel.name, kernel.parameters) for kernel in declared_kernels(f"{head} {{}}")] == [("k", None)]


def test_a_plain_kernel_needs_no_parser():
    program = "import sys, workbench as wb; wb.Kernel('__global__ void k() {}', 'k')(1, 1, ()); print(*sys.modules)"
    assert "tree_sitter" not in subprocess.check_output([sys.executable, "-c", program], text=True)
