"""Descriptors for tiles that TMA has swizzled, with the numbers that people get wrong."""

import warnings
from functools import cache

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.sim.twins import places
from workbench import kernels, sim

SOURCE = """
#include "barrier.cuh"
#include "shared.cuh"
#include "tma.cuh"
#include "wgmma.cuh"
using namespace wb;
__global__ void square(float* out, const __grid_constant__ TensorMap map, u64 stride, int advance) {
    __shared__ __align__(1024) u16 tile[64 * 64];
    __shared__ u64 barrier;
    u32 start = shared_address(tile), full = shared_address(&barrier);
    if (threadIdx.x == 0) mbarrier_init(full, 1), mbarrier_arrive_expect(full, 8192), tma_load(start, map, 0, 0, full);
    __syncthreads();
    mbarrier_wait(full, 0);
    u64 descriptor = start % 262144 >> 4 | stride >> 4 << 32 | 1ull << 62;
    float sums[32] = {}, total = 0;
    wgmma_fence();
    for (int k = 0; k < 4; ++k) wgmma<bf16>(sums, descriptor + k * advance, descriptor + k * advance, true);
    wgmma_commit(), wgmma_wait<0>(), fence_operands(sums);
    for (float sum : sums) total += sum;
    atomicAdd(out, total);
}"""
A = np.random.default_rng(0).integers(4, size=(64, 64))


@cache
def kernel():
    return wb.Kernel(SOURCE, "square", "sm_90a", include_dirs=[kernels.INCLUDE])


def is_right(stride=1024, advance=2, place=np.asarray):
    out, tiles = place(np.zeros(1, np.float32)), wb.TensorMap(place(A.astype(ml_dtypes.bfloat16)), (64, 64), 128)
    kernel()(1, 128, (out, tiles, stride, advance))
    return wb.to_host(out)[0] == (A @ A.T).sum()


@pytest.mark.parametrize("place", places)
def test_the_right_numbers(place):
    with warnings.catch_warnings(action="error", category=sim.KernelWarning):
        assert is_right(place=place)


@pytest.mark.parametrize("stride", [0, 16, 512])
def test_a_stride_offset_too_small_for_its_swizzle(stride):
    with pytest.warns(sim.KernelWarning, match=f"stride offset .SBO. of {stride} bytes"):
        assert not is_right(stride=stride)


@pytest.mark.parametrize("advance", [0, 1])
def test_too_small_a_step_of_k(advance):
    with pytest.warns(sim.KernelWarning, match="the same columns of K"):
        assert not is_right(advance=advance)
