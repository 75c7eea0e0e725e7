"""`__device__` and `__constant__` variables: set and read from Python, and shared by a source's kernels."""

import pickle

import numpy as np
import pytest

import workbench as wb

SOURCE = """
struct Line { float slope; int offset; };
__constant__ float weights[2][2];
__constant__ Line line;
namespace counters { __device__ int calls = 10; }
static __device__ float* target;
__device__ int twice(int x) { return 2 * x; }
__device__ int (*chosen)(int);
extern "C" __global__ void weigh(float* x) {
    x[threadIdx.x] = weights[threadIdx.x / 2][threadIdx.x % 2] * line.slope + line.offset;
}
extern "C" __global__ void count() { ++counters::calls, chosen = twice; }
extern "C" __global__ void report(float* x) { x[0] = chosen ? chosen(0) + counters::calls : -1; }
extern "C" __global__ void store(float* x) { *target = *x; }
template <int N> __global__ void add(float* x) { *x = counters::calls += N; }
"""
PASTED = """
#include <iostream>
__constant__ float scale;
__device__ float bias[2];
__device__ int calls;
__global__ void apply(float* x) {
    calls += 1;
    x[0] *= scale;
    x[1] += bias[1];
}
int main() {
    float two[] = {2, 2};
    int zero = 0;
    cudaMemcpyToSymbol(scale, two, 4);
    cudaMemcpyToSymbol(bias, two, 8);
    cudaMemcpyToSymbol(calls, &zero, 4);
}
"""
PLACES = [pytest.param(lambda x: x, id="simulator"), pytest.param(wb.to_device, id="gpu", marks=pytest.mark.gpu)]


def result(kernel, place=lambda x: x, threads=1):
    x = place(np.ones(4, np.float32))
    kernel(1, threads, (x,))
    return wb.to_host(x).tolist()


@pytest.mark.parametrize("place", PLACES)
def test_python_sets_and_reads_them(place):
    weigh = wb.Kernel(SOURCE, "weigh")
    weigh.variables["weights"] = np.arange(4.0).reshape(2, 2)
    weigh.variables["line"] = np.array((2, 1), [("slope", "f4"), ("offset", "i4")])
    assert result(weigh, place, 4) == [1, 3, 5, 7]
    weigh.variables["weights"] = [5]
    assert result(weigh, place, 4) == [11, 3, 5, 7]
    assert weigh.variables["weights"].tolist() == [[5, 1], [2, 3]] and weigh.variables["counters::calls"] == 10


@pytest.mark.parametrize("place", PLACES)
def test_a_variable_that_holds_an_address(place):
    store, y = wb.Kernel(SOURCE, "store"), place(np.zeros(1, np.float32))
    store.variables["target"] = wb.address(y)
    result(store, place)
    assert wb.to_host(y)[0] == 1


@pytest.mark.parametrize("place", PLACES)
def test_a_sources_kernels_share_them(place):
    count, report, add1, add5 = (wb.Kernel(SOURCE, name) for name in ("count", "report", "add<1>", "add<5>"))
    count(1, 1, (), chip=wb.chip(place(np.zeros(1))))
    assert [result(kernel, place)[0] for kernel in (report, add1, add5, add1)] == [11, 12, 17, 18]
    assert count.variables["counters::calls"] == 18


@pytest.mark.parametrize("place", PLACES)
def test_a_second_kernel_of_one_name_starts_afresh_unless_told_to_share(place):
    first = wb.Kernel(SOURCE, "add<1>")
    assert [result(first, place)[0], result(first)[0], result(first, place)[0]] == [11, 12, 13]
    assert result(wb.Kernel(SOURCE, "add<1>"), place)[0] == 11
    assert result(pickle.loads(pickle.dumps(first)), place)[0] == 14
    assert result(wb.Kernel(SOURCE, "add<1>", shares=first), place)[0] == result(first, place)[0] - 1 == 14
    with pytest.raises(ValueError, match="source or options differ"):
        wb.Kernel(SOURCE, "add<1>", defines={"OTHER": 1}, shares=first)


def test_values_that_do_not_fit():
    variables = wb.Kernel(SOURCE, "weigh").variables
    for name, values, reason in (
        ("weights", np.zeros(5), r"shape \(2, 2\)"),
        ("weights", np.zeros((1, 4)), r"shape \(2, 2\)"),
        ("counters::calls", 1.5, "cannot hold"),
        ("counters::calls", 1 << 40, "cannot hold"),
        ("line", 3, "give its bytes"),
    ):
        with pytest.raises(wb.LaunchError, match=reason):
            variables[name] = values
    with pytest.raises(KeyError, match="It has: weights"):
        variables["weight"] = 1
    with pytest.raises(ValueError, match="read-only"):
        variables["weights"][0] = 1


def test_a_variable_that_only_dropped_host_code_sets():
    apply = wb.Kernel(PASTED, "apply")
    with pytest.raises(wb.KernelFault, match="Only host code sets scale, at line 14") as caught:
        result(apply)
    assert [(fault.kind, fault.line) for fault in caught.value.findings] == [("uninitialized", 8), ("uninitialized", 9)]
    apply.variables["scale"], apply.variables["bias"] = 3, 4
    assert result(apply)[:2] == [3, 5]


@pytest.mark.gpu
def test_a_gpu_refuses_a_variable_that_only_dropped_host_code_sets():
    apply = wb.Kernel(PASTED, "apply")
    with pytest.raises(wb.LaunchError, match="Only host code sets"):
        result(apply, wb.to_device)
    apply.variables["scale"], apply.variables["bias"] = 3, 4
    assert result(apply, wb.to_device)[:2] == [3, 5]


def test_constants_and_macros_are_read_from_the_source():
    source = """namespace tile { constexpr unsigned ROWS = 2 * SIDE; }
    enum { BACK = -3 };
    constexpr long long BYTES = sizeof(float) * tile::ROWS << 32;
    __global__ void empty() { constexpr int INSIDE = 1; }"""
    kernel = wb.Kernel(source, "empty", defines={"SIDE": 8})
    assert kernel.constants("BYTES", "SIDE", "BACK", "tile::ROWS", "SIDE") == (64 << 32, 8, -3, 16, 8)
    with pytest.raises(wb.CompileError, match="no integer constant `INSIDE`"):
        kernel.constants("SIDE", "INSIDE")
    with pytest.raises(wb.CompileError, match="came as PTX"):
        wb.Kernel.from_ptx(kernel.ptx, kernel.binary.entry).constants("SIDE")


def test_an_edited_kernel_keeps_its_headers_and_macros_and_leaves_the_first_alone(tmp_path):
    (tmp_path / "beside.cuh").write_text("constexpr int TEN = 10;")
    path = tmp_path / "fill.cu"
    path.write_text('#include "beside.cuh"\n#include "given.cuh"\n__global__ void fill(int* x) { *x = TEN + TWO + K; }')
    kernel = wb.Kernel(path, "fill", defines={"K": 3}, headers={"given.cuh": "constexpr int TWO = 2;"})
    x = np.zeros(3, np.int32)
    for i, each in enumerate([kernel.edited("+", "*"), kernel.edited("+", "*").edited("* K", "- K"), kernel]):
        each(1, 1, (x[i:],))
    assert x.tolist() == [60, 17, 15]
    with pytest.raises(ValueError, match="has no `- K` to replace"):
        kernel.edited("- K", "")
    with pytest.raises(wb.CompileError, match="came as PTX"):
        wb.Kernel.from_ptx(kernel.ptx, kernel.binary.entry).edited("+", "*")


def test_a_constant_whose_value_is_compiled_in_cannot_be_set():
    source = """struct Pair { int a, b; };
    constexpr int SIDE = 4;
    __device__ constexpr int TABLE[2] = {1, 2};
    __device__ const Pair PAIR = {5, 6};
    __device__ const int* const NOWHERE = nullptr;
    __device__ const int* input;
    __global__ void read(int* out) { *out = SIDE + TABLE[threadIdx.x] + PAIR.a + *input + !NOWHERE; }"""
    kernel = wb.Kernel(source, "read")
    for name in "SIDE", "TABLE", "PAIR", "NOWHERE":
        with pytest.raises(wb.LaunchError, match=f"{name} is const"):
            kernel.variables[name] = 0
    given, out = np.array([100], np.int32), np.zeros(1, np.int32)
    kernel.variables["input"] = wb.address(given)
    kernel(1, 1, (out,))
    assert out == 111 and kernel.variables["SIDE"] == 4
