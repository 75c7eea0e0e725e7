"""Kernels that come in two forms, right and broken, from one text.

`RIGHT(x)` is compiled only into the right form and `BROKEN(x)` only into the broken one. The lines that the fault
must name end in `// here` and, for its second party, `// there`.
"""

import warnings

import numpy as np
import pytest

import workbench as wb
from workbench import kernels, sim

PRELUDE = """\
#include "barrier.cuh"
#include "cluster.cuh"
#include "cp_async.cuh"
#include "shared.cuh"
#include "tcgen05.cuh"
using namespace wb;
struct alignas(64) Map { char bytes[128]; };
#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
#define PLAIN(text) asm volatile(text ::: "memory")
#define TX "mbarrier::complete_tx::bytes "
__device__ u32 at(const volatile void* p) { return __cvta_generic_to_shared((const void*)p); }
__device__ u32 new_barrier(u64* place, int count) {
    if (threadIdx.x == 0) mbarrier_init(at(place), count);
    __syncthreads();
    return at(place);
}
__device__ void bulk_load(void* to, const void* from, int bytes, u32 barrier) {
    PTX("cp.async.bulk.shared::cluster.global." TX "[%0], [%1], %2, [%3];"
        :: "r"(at(to)), "l"(from), "r"(bytes), "r"(barrier));
}
__device__ void bulk_store(void* to, const void* from, int bytes) {
    PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;"
        :: "l"(to), "r"(at(from)), "r"(bytes));
}
// A 64x8x8 tf32 product of the first 2,048 bytes of `tile` with its first 256.
__device__ void multiply(float (&sums)[4], const void* tile) {
    u64 descriptor = at(tile) >> 4 | 8 << 16 | 16ull << 32;
    PTX("wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%0, %1, %2, %3}, %4, %4, 1, 1, 1;"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "l"(descriptor));
}
#define WGMMA_FENCE PLAIN("wgmma.fence.sync.aligned;")
#define WGMMA_COMMIT PLAIN("wgmma.commit_group.sync.aligned;")
#define WGMMA_WAIT(n) PTX("wgmma.wait_group.sync.aligned " #n ";" \
    : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) :)
extern "C" __global__ void kernel(float* out, const float* in, const __grid_constant__ Map map) {
    int t = threadIdx.x;
    __shared__ __align__(1024) float tile[1024];
    __shared__ u64 barriers[2];
"""
INPUT = np.arange(1024, dtype=np.float32)
#: For a right kernel: in the simulator, and on a GPU.
places = [pytest.param(np.asarray, id="sim"), pytest.param(wb.to_device, id="gpu", marks=pytest.mark.gpu("sm_90a"))]


def source(body):
    return f"{PRELUDE}{body}\n}}\n"


def launch(body, broken=False, threads=128, blocks=1, place=np.asarray, arch="sm_90a", **options):
    """Run a kernel's body, and return its `out`."""
    defines = {"RIGHT(...)": "" if broken else "__VA_ARGS__", "BROKEN(...)": "__VA_ARGS__" if broken else ""}
    header = "".join(f"#define {name} {value}\n" for name, value in defines.items())
    text = source(body).replace('#include "shared.cuh"', '#include "twin.cuh"')
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wb.runtime.PerformanceWarning)
        headers = {"twin.cuh": '#include "shared.cuh"\n' + header}
        kernel = wb.Kernel(text, "kernel", arch, include_dirs=[kernels.INCLUDE], headers=headers)
    out, values = place(np.zeros(1024, np.float32)), place(INPUT)
    tiles = wb.TensorMap(place(INPUT.reshape(32, 32)[:8]), (16, 32), 128)
    kernel((blocks,), (threads,), (out, values, tiles), **options).wait()
    return wb.to_host(out)


def clean(body, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", sim.KernelWarning)
        return launch(body, **options)


def check(body, kind, *phrases, **options):
    """The right form runs clean. The broken one raises `kind` at the marked lines, with these phrases. Returns both."""
    out = clean(body, **options)
    with pytest.raises(wb.KernelFault) as caught:
        launch(body, broken=True, **options)
    fault, lines = caught.value, source(body).splitlines()
    assert fault.kind == kind, fault
    marked = {
        mark: [i for i, line in enumerate(lines, 1) if mark in line.partition("//")[2].split()]
        for mark in ("here", "there")
    }
    assert [fault.line] == marked["here"], fault
    assert not marked["there"] or [fault.other_line] == marked["there"], fault
    assert lines[fault.line - 1].strip() in str(fault) and fault.cure in str(fault) and fault.thread is not None
    for phrase in phrases:
        assert phrase in str(fault), fault
    return out, fault
