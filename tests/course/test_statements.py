"""What the lessons say of compilers and libraries, where no cell of theirs shows it."""

import re
import warnings

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench import kernels
from workbench.runtime.errors import PerformanceWarning

MESSAGE = """
extern "C" __global__ void message(int* out) {
    __shared__ int value;
    __shared__ QUALIFIER int flag;
    if (threadIdx.x == 0) flag = 0;
    __syncthreads();
    if (threadIdx.x == 32) {
        value = out[1];
        __threadfence_block();
        flag = 1;
    } else if (threadIdx.x == 0) {
        while (!flag);
        __threadfence_block();
        out[0] = value;
    }
}"""


def message(qualifier):
    return wb.Kernel(MESSAGE.replace("QUALIFIER", qualifier), "message", "sm_90a")


def loops(ptx):
    """The text of each loop that has no label inside it."""
    return [body for _, body in re.findall(r"(\$L__BB\w+):((?:(?!\$L__BB).)*)\1;", ptx, re.DOTALL)]


def test_a_release_and_an_acquire_compile_to_strong_accesses():
    """Lesson 19's table."""
    source = """
    #include <cuda/atomic>
    extern "C" __global__ void both(int* flag, int* out) {
        cuda::atomic_ref<int, cuda::thread_scope_device> shared(*flag);
        shared.store(1, cuda::memory_order_release);
        *out = shared.load(cuda::memory_order_acquire);
    }"""
    kernel = wb.Kernel(source, "both", "sm_90a")
    assert re.findall(r"\b(?:st|ld)\.\w+\.gpu", kernel.ptx) == ["st.release.gpu", "ld.acquire.gpu"]

    steps = re.findall(r"\b(MEMBAR|CCTL|(?:ST|LD)(?=G?\.E\.STRONG))", kernel.sass)
    assert steps == ["MEMBAR", "ST", "LD", "CCTL"]


def test_fences_round_a_volatile_flag_deliver_the_message():
    """Lesson 19's table."""
    kernel, out = message("volatile"), np.array([0, 42], np.int32)
    assert re.search(r"membar\.cta;[^;]*(mov[^;]*;[^;]*)?st\.volatile\.shared", kernel.ptx)
    assert ["ld.volatile.shared" in body for body in loops(kernel.ptx)] == [True]
    kernel(1, 64, (out,))
    assert out[0] == 42


def test_fences_round_a_plain_flag_do_not():
    """Lesson 19: the compiler loads the flag once, and then spins on nothing."""
    ptx = message("").ptx
    assert ptx.count("membar.cta") == 2
    assert ["ld." in body for body in loops(ptx)] == [False]


def test_the_registers_of_a_are_off_limits_until_the_wait():
    """Lesson 17. ptxas puts the wait ahead of a write that comes too soon, and says so."""
    source = """
    #include "wgmma.cuh"
    using namespace wb;
    extern "C" __global__ void steps(float* out, const u32* in, u64 b, int count) {
        float d[4] = {};
        u32 a[4] = {in[0], in[1], in[2], in[3]};
        #pragma unroll 1
        for (int step = 0; step < count; ++step) {
            wgmma_fence();
            wgmma<f16>(d, a, b, true);
            wgmma_commit();
            THEN
            fence_operands(d);
        }
        for (int i = 0; i < 4; ++i) out[i] = d[i];
    }"""
    wait, write = "wgmma_wait<0>();", 'for (u32& x : a) asm volatile("add.u32 %0, %0, 1;" : "+r"(x) :: "memory");'

    def compiled(then):
        return wb.Kernel(source.replace("THEN", then), "steps", "sm_90a", include_dirs=[kernels.INCLUDE])

    with warnings.catch_warnings(action="error"):
        compiled(wait + write)
    with pytest.warns(PerformanceWarning, match="serialized.*input registers"):
        compiled(write + wait)


def test_eager_torch_runs_three_operators_for_a_layer_and_two_with_addmm():
    """Lesson 20. Each of them is a kernel on a GPU."""
    torch = pytest.importorskip("torch")
    from torch.utils._python_dispatch import TorchDispatchMode

    from workbench.profiling.teaching.levels import in_torch

    def operators(function):
        seen = []

        class Watch(TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
                seen.append(operator.overloadpacket.__name__)
                return operator(*args, **kwargs or {})

        arrays = torch.ones(4, 8), torch.ones(8, 16), torch.ones(16)
        with Watch():
            function(*arrays)
        return seen

    assert operators(lambda a, b, bias: torch.relu(a @ b + bias)) == ["mm", "add", "relu"]
    assert operators(in_torch.fused) == ["addmm", "relu"]


def test_gluon_hands_over_what_triton_chooses():
    """Lesson 20: layouts, shared memory, barriers and the roles of warps."""
    pytest.importorskip("triton")
    from triton import language as triton
    from triton.experimental.gluon import language as gluon

    for name in "BlockedLayout", "NVMMASharedLayout", "allocate_shared_memory", "warp_specialize":
        assert hasattr(gluon, name) and not hasattr(triton, name)
    assert callable(gluon.nvidia.hopper.mbarrier.wait)


def test_casts_to_e4m3_disagree_on_what_is_too_large():
    """Lesson 12."""
    source = '#include <cuda_fp8.h>\nextern "C" __global__ void cast(float* x) { *x = float(__nv_fp8_e4m3(*x)); }'
    x = np.float32([480])
    assert np.isnan(x.astype(ml_dtypes.float8_e4m3fn))
    wb.Kernel(source, "cast")(1, 1, (x,))
    assert x == 448
