"""Files as they are saved for nvcc, with their host code."""

import random

import numpy as np
import pytest

import workbench as wb

# Each piece changes the kernel's result, and most would do so without an error if they were lost.
DEVICE = [
    "#define INLINE __device__ __forceinline__\n#define HELPER static INLINE",
    "constexpr int ONE = 1, TWO = 2;",
    "enum Kind { Plain, Shifted = 4 };",
    "typedef struct {\n  int low, high;\n}\nPair;",
    "template <class T, bool BIG = (sizeof(T) > 2)> struct Weight { static constexpr int value = 0; };",
    "#define ALIGNED(n) __align__(n)\ntemplate <> struct ALIGNED(8) Weight<short> { static constexpr int value = 8; };",
    "#define WEIGH(T, n) template <> struct Weight<T> { static constexpr int value = n; };\nWEIGH(char, 16)",
    "template <class T> constexpr int bonus = 0;",
    "#define BONUS(T, n) template <> constexpr int bonus<T> = n;\nBONUS(int, 32)",
    "HELPER int pick(float) { return 0; }\nHELPER int pick(int) { return 64; }",
    "constexpr int operator+(Kind, Kind) { return 128; }",
    "namespace outer::inner { inline int unmarked() { return 256; } }\nnamespace short_name = outer::inner;",
    "__constant__ int table[] = {0, 512};",
    "template <class T> HELPER int width() { return 0; }\ntemplate <> INLINE int width<long>() { return 1024; }",
    """__global__ void sum(int* out) {
  Pair pair{ONE, TWO};
  *out = pair.low + pair.high + int(Shifted) + Weight<short>::value + Weight<char>::value + bonus<int> + pick(1) +
         (Plain + Plain) + short_name::unmarked() + table[1] + width<long>();
}""",
]
HOST = [
    "#include <iostream>\n#include <vector>\n#include <sys/time.h>",
    "#include <torch/extension.h>\n#include <cublas_v2.h>",
    "using namespace std::chrono;\nusing std::cout;\nusing Tensor = torch::Tensor;",
    "std::vector<float> times = {1, 2};\nstatic cublasHandle_t handle;",
    "void sum(torch::Tensor x) { sum<<<1, 1>>>(x.data_ptr<int>()); puts(\"}\"); /* } */ putchar('{'); }",
    "template <int N> void run(int* x) {\n#pragma unroll\n  for (;;) sum<<<N, 1>>>(x);\n}\ntemplate void run<2>(int*);",
    "class Timer {\n public:\n  Timer();\n  cudaEvent_t start;\n};\nTimer::Timer() : start{} { make(&start); }",
    "template <class T> struct Check;\ntemplate <> struct Check<int> { void run() { throw std::exception(); } };",
    "std::ostream& operator<<(std::ostream& out, const Report& r) { return out << r.text; }",
    "#define BIND(name) void bind_##name(torch::Tensor x) { x.zero_(); }\nBIND(a)\nBIND(b)",
    'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("sum", &sum, R"(a " { in raw text)"); }',
    'extern "C" {\nauto report(FILE* to) -> int {\n#ifdef LOUD\n  fflush(to);\n#endif\n  return 1\'000;\n}\n}',
    "int main() { int* x; cudaMalloc(&x, 4); sum<<<1, 1>>>(x); std::cout << 'x'; }",
]


def result(source, name="sum", **settings):
    out = np.zeros(1, np.int32)
    wb.Kernel(source, name, **settings)(1, 1, (out,))
    return out[0]


def test_the_device_code_alone():
    assert result("\n".join(DEVICE)) == 2047


@pytest.mark.parametrize("seed", range(len(HOST)))
def test_host_code_anywhere_changes_nothing(seed):
    rng, pieces = random.Random(seed), list(DEVICE)
    for piece in dict.fromkeys([HOST[seed], *rng.sample(HOST, seed)]):
        pieces.insert(rng.randint(0, len(pieces)), piece)
    assert result("\n".join(pieces)) == 2047


def test_host_code_in_a_header_is_left_out_too():
    assert result('#include "all.h"', headers={"all.h": "\n".join(HOST + DEVICE)}) == 2047


@pytest.mark.parametrize(
    "value",
    [
        "uint(7)",
        "uint32_t(7)",
        "7 + (INFINITY < FLT_MAX) + (INT_MAX < 0)",
        "__half2int_rn(half(7.f))",
        "sizeof(nv_bfloat162) + 3",
        "std::get<1>(std::tuple<int, int>{0, std::max(7, 1)})",
        "cub::WarpReduce<int>(scratch).Sum(7, 1)",
    ],
)
def test_names_that_need_no_include_under_nvcc(value):
    scratch = "__shared__ cub::WarpReduce<int>::TempStorage scratch;" * ("cub" in value)
    out = np.zeros(32, np.int32)
    wb.Kernel(f"__global__ void k(int* out) {{ {scratch} out[threadIdx.x] = {value}; }}", "k")(1, 32, (out,))
    assert out[0] == 7


def test_a_files_own_meaning_of_such_a_name_stands():
    source = f"typedef char uint;\n{HOST[-1]}\n__global__ void sum(int* out) {{ *out = sizeof(uint); }}"
    assert result(source) == 1


def test_errors_and_faults_keep_their_lines():
    before = "\n".join(HOST) + "\n"
    line = before.count("\n") + 1
    with pytest.raises(wb.CompileError, match='"mistyped" is undefined') as error:
        result(before + "__global__ void sum(int* out) { *out = mistyped; }")
    with pytest.raises(wb.KernelFault) as fault:
        result(before + "__global__ void sum(int* out) { out[1] = 0; }")
    assert error.value.line == fault.value.line == line
    assert "int main()" in fault.value.sources["kernel.cu"]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ('#include "config.h"', 'cannot open source file "config.h"'),
        ("template <> struct Weight<int> { static constexpr int value = mistyped; };", "mistyped"),
        ("HELPER int pick(long) { return mistyped; }", "mistyped"),
        ("#if A\nvoid f(int) {\n#else\nvoid f(long) {\n#endif\n  sum<<<1, 1>>>(0);\n}", "Host code is left out only"),
    ],
)
def test_what_might_matter_is_never_left_out(mistake, words):
    with pytest.raises(wb.CompileError, match=words):
        result("\n".join([*HOST, *DEVICE, mistake]))


HELPER = "int pick() {\n  return cudaGetDevice(0);\n}\n__global__ void sum(int* out) { *out = pick(); }"


@pytest.mark.parametrize(
    ("source", "line", "parts"),
    [
        (HELPER, 2, ["cudaGetDevice", "`pick`, at kernel.cu(1), was taken for host code", '"pick" is undefined']),
        (f"#include <iostream>\n{HELPER}", 5, ['"pick" is undefined', "at kernel.cu(2), was taken", '"iostream"']),
        ("__global void sum(int* out) { cudaFree(out); }", 1, ["kernel.cu(1): error", "no __global__ function"]),
        ("#include <vector>\n__global__ void sum(int* out) { *out = tpyo; }", 2, ["tpyo", "As written", '"vector"']),
    ],
)
def test_a_file_that_fails_twice_gives_both_errors_and_the_cause_first(source, line, parts):
    with pytest.raises(wb.CompileError) as error:
        result(source)
    places = [str(error.value).index(part) for part in parts]
    assert error.value.line == line and places == sorted(places)
