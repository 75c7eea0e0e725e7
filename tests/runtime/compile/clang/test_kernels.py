"""Where NVRTC does not exist: what compiles, what is refused, and what is known of a kernel."""

import re

import numpy as np
import pytest

import workbench as wb
from workbench import kernels, runtime, sim

pytestmark = pytest.mark.usefixtures("only_clang")


def kernel(body, arch=None, before=""):
    return wb.Kernel(f"{before}\n__global__ void k(float* x) {{\n{body}\n}}", "k", arch, include_dirs=[kernels.INCLUDE])


@pytest.mark.parametrize(
    ("body", "arch", "words"),
    [
        ('if (x[0] > 5) asm volatile("wgmma.fence.sync.aligned;");', "sm_80", "needs sm_90a"),
        ('asm volatile("wgmma.fence.sync.aligned;");', "sm_120a", "needs sm_90a"),
        ('long y = x[0]; asm volatile("add.s32 %0, %0, 1;" : "+l"(y)); x[1] = y;', None, "32 bits, but .* 64"),
        ('asm volatile("bar.snyc 0;");', None, "one of .sync"),
        ('asm volatile("bar.sync 0");', None, "expected ',' or ';'"),
        ("x[0] = nothing;", None, "undeclared identifier 'nothing'"),
        ("x[0] = __vabs4(1);", None, "docs/clang.md"),
        ('asm volatile("%0;" :: "C"("trap"));', None, "WB_TEXT"),
    ],
)
def test_what_nvrtc_or_ptxas_would_refuse_is_refused_at_its_line(body, arch, words):
    with pytest.raises(runtime.CompileError, match=words) as caught:
        kernel(body, arch)
    assert (caught.value.file, caught.value.line) == ("kernel.cu", 3)


def test_nvidias_own_headers_and_options_are_refused_by_name():
    with pytest.raises(runtime.CompileError, match="That header is NVIDIA's"):
        kernel("", before="#include <cute/tensor.hpp>")
    with pytest.raises(runtime.CompileError, match="--dlink-time-opt is NVRTC's"):
        wb.Kernel("__global__ void k() {}", "k", options=["--dlink-time-opt"])


def test_a_call_that_fits_none_of_many_overloads_gets_a_short_error():
    with pytest.raises(runtime.CompileError, match="no matching function") as caught:
        kernel("float d[10]; wb::wgmma<wb::f16>(d, 0, 0, true);", "sm_90a", '#include "wgmma.cuh"')
    assert str(caught.value).count("candidate") == 2 and len(str(caught.value)) < 1000
    assert caught.value.log.count("candidate") > 10


def test_static_shared_memory_is_exact_and_limited_and_the_registers_are_an_estimate():
    body = "__shared__ float s[%d]; s[threadIdx.x] = 1; __syncthreads(); x[threadIdx.x] = s[31 - threadIdx.x];"
    used = kernel(body % 12288).resources
    assert used.static_shared_bytes == 49152 and used.estimated and 8 <= used.registers <= 32
    assert "an estimate" in str(used) and "spills" not in str(used)
    with pytest.raises(runtime.CompileError, match="49,156 bytes of static shared memory"):
        kernel(body % 12289)


def test_a_special_register_may_have_one_percent_sign_or_two():
    x = np.zeros(32, np.float32)
    body = """int a, b;
        asm("mov.u32 %0, %laneid;" : "=r"(a));
        asm("mov.u32 %0, %%tid.x;" : "=r"(b));
        asm volatile("{ .reg .u32 t; mov.u32 t, %laneid; }");
        int laneid = 5;
        static_assert(sizeof("%laneid") == 8);
        x[threadIdx.x] = a + b %laneid;"""
    kernel(body)(1, 32, (x,))
    assert x.tolist() == [lane + lane % 5 for lane in range(32)]


@pytest.mark.parametrize(
    "marks", ["__cluster_dims__(N)", "__cluster_dims__(1, N, 2) __launch_bounds__(64)", "__maxnreg__(20 * N)"]
)
def test_a_kernels_attributes_become_the_directives_that_nvrtc_writes(marks):
    source = (
        f"template <int N> __global__ void {marks} k(float* x) {{}} __global__ void __cluster_dims__(8) other() {{}}"
    )
    directives = wb.Kernel(source, "k<2>", "sm_90").binary.signature.directives
    assert {name: sizes for name, sizes in directives.items() if name != "maxntid"} == {
        "__cluster_dims__(N)": {"explicitcluster": (), "reqnctapercluster": (2, 1, 1)},
        "__maxnreg__(20 * N)": {"maxnreg": (40,)},
    }.get(marks, {"explicitcluster": (), "reqnctapercluster": (1, 2, 2)})


def test_what_is_aligned_to_16_bytes_is_copied_and_cleared_16_at_a_time():
    body = """__shared__ float4 tile[32];
        int t = threadIdx.x;
        tile[t] = ((float4*)x)[t];
        __syncthreads();
        ((Eight*)x)[t / 2 + 16] = ((Eight*)tile)[t / 2];
        ((float4*)x)[t] = {};"""
    made, x = kernel(body, before="struct alignas(16) Eight { float v[8]; };"), np.arange(256, dtype=np.float32)
    made(1, 32, (x,))
    assert x.tolist() == [0] * 128 + list(range(128))
    assert set(re.findall(r"(?:ld|st)\.(?:global|shared)\.(\S+)", made.ptx)) <= {"v4.b32", "v2.b64"}


def test_a_fault_inside_a_helper_names_the_line_that_called_it():
    helper = "__device__ void put(float* to) { *to = 1; }"
    with pytest.raises(sim.KernelFault) as caught:
        kernel("put(x + 1 + threadIdx.x);", before=helper)(1, 32, (np.zeros(32, np.float32),))
    assert [frame.line for frame in caught.value.site.location.frames] == [3, 1]


def test_constants_and_variables_are_found():
    before = "constexpr int N = -3; __constant__ float scale[2] = {2, 3}; namespace ns { __device__ int calls; }"
    made, x = kernel("x[0] = scale[1] * N; ++ns::calls;", before=before), np.zeros(1, np.float32)
    made.variables["scale"] = [0, 5]
    made(1, 1, (x,))
    assert (made.constants("N"), x[0], made.variables["ns::calls"]) == ((-3,), -15, 1)


def test_a_structs_padding_may_stay_unwritten_and_its_members_may_not():
    source = """struct Pair { char tag; int value; };
    __global__ void k(Pair* out) {
        __shared__ Pair held[2];
        held[threadIdx.x].tag = 1;
        if (WHOLE) held[threadIdx.x].value = 2;
        __syncthreads();
        out[threadIdx.x] = held[1 - threadIdx.x];
    }"""
    out = np.zeros(2, np.dtype([("tag", "i1"), ("value", "i4")], align=True))
    wb.Kernel(source, "k", defines={"WHOLE": 1})(1, 2, (out,))
    assert out.tolist() == [(1, 2)] * 2
    with pytest.raises(sim.KernelFault, match="uninitialized"):
        wb.Kernel(source.replace("if (WHOLE)", "if (threadIdx.x)"), "k")(1, 2, (out,))


def test_a_whole_file_compiles_without_its_host_code():
    source = """#include <cstdio>
    #include <vector>
    #include <algorithm>
    #include <cuda_runtime.h>
    template <int N> __global__ void k(float* x) { x[threadIdx.x] = std::min<int>(threadIdx.x, N); }
    int main() { std::vector<float> host(4); float* x; cudaMalloc(&x, 16); k<2><<<1, 4>>>(x); printf("done"); }"""
    x = np.zeros(4, np.float32)
    wb.Kernel(source, "k<2>")(1, 4, (x,))
    assert x.tolist() == [0, 1, 2, 2]


def test_kernels_that_are_built_together_keep_their_own_names_and_types():
    names = [f"k{i}" for i in range(6)]
    source = "".join(f"__global__ void k{i}(int* x{', int' * i}) {{ *x = {i}; }}" for i in range(6))
    for i, name in enumerate(names):
        made, x = wb.Kernel(source, name, among=names), np.full(1, -1, np.int32)
        made(1, 1, (x, *[0] * i))
        assert x[0] == i and made.binary.parameter_types == ("int*", *["int"] * i)
