"""Advice is in the words that the reader typed."""

import re

import numpy as np
import pytest

import workbench as wb
from workbench import kernels, viz
from workbench.sim import wording

WAIT = "Run cp.async.wait_group for that copy."
EARLY = """#include "wgmma.cuh"
#include "shared.cuh"
using namespace wb;
__global__ void early(float* out) {
  __shared__ __align__(1024) float tile[1024];
  for (int i = threadIdx.x; i < 1024; i += 128) tile[i] = 1;
  __syncthreads();
  u64 descriptor = shared_address(tile) >> 4 | 8 << 16 | 16ull << 32;
  float sums[4] = {};
  wgmma_fence();
  wgmma<bf16>(sums, descriptor, descriptor, false);
  wgmma_commit();
  fence_operands(sums);
  out[threadIdx.x] = sums[0];
}"""


def test_a_kernel_written_with_our_helpers_is_told_of_helpers_and_shown_no_macro():
    kernel = wb.Kernel(EARLY, "early", "sm_90a", include_dirs=[kernels.INCLUDE])
    with pytest.raises(wb.KernelFault) as caught:
        kernel(1, 128, (np.zeros(128, np.float32),))
    cures = {fault.kind: fault.cure for fault in caught.value.findings}
    assert '`fence_proxy_async()` from "barrier.cuh" (fence.proxy.async)' in cures["proxy-fence"]
    assert "`wgmma_commit()`" in cures["accumulator"] and "`wgmma_wait<N>()`" in cures["accumulator"]
    assert all("WB_" not in f"{fault}{viz.fault(fault).html}" for fault in caught.value.findings)
    with pytest.raises(wb.CompileError, match=r"kernel.cu\(11\)") as error:
        wb.Kernel(EARLY, "early", "sm_80", include_dirs=[kernels.INCLUDE])
    assert "WB_" not in str(error.value)


@pytest.mark.parametrize(
    ("cure", "source", "call"),
    [
        (WAIT, "__pipeline_memcpy_async(a, b, 16);", "__pipeline_wait_prior(N)"),
        (WAIT, "using namespace wb; __pipeline_commit();", "__pipeline_wait_prior(N)"),
        (WAIT, "cg::memcpy_async(block, a, b, n);", "cooperative_groups::wait(group)"),
        (WAIT, "using namespace cute;", "cute::cp_async_wait<N>()"),
        (WAIT, "wb::cp_async_16(a, b);", "cp_async_wait<N>()"),
        (WAIT, 'using namespace wb; asm("cp.async.commit_group;");', None),
        (WAIT, "// wb::cp_async_wait<0>() would do", None),
        ("Run cp.async.bulk.wait_group.read 0 first.", "wb::tma_store(map, 0, 0, at);", "tma_store_wait<0>()"),
        ("Run cp.async.bulk.wait_group without .read.", "wb::tma_store_wait<0>();", None),
        ("Run fence.proxy.async after the stores to global memory.", "wb::fence_proxy_async();", None),
        ("Put a barrier after mbarrier.init, first.", "wb::mbarrier_init(full, 1);", "mbarrier_init()"),
        ("Run fence.proxy.async.global first.", "wb::fence_proxy_async();", None),
        ("Run fence.proxy.async.", "cuda::ptx::cp_async_bulk();", "ptx::fence_proxy_async()"),
    ],
)
def test_a_cure_takes_the_spelling_of_the_source(cure, source, call):
    worded = wording.in_words_of(cure, source, [])
    assert f"`{call}`" in worded if call else worded == cure
    assert wording.in_words_of(worded, source, []) == worded


def test_each_helper_that_a_cure_may_name_is_that_instruction():
    for instruction, spellings in wording._SPELLINGS.items():
        for call, header in spellings.items():
            if header.endswith(".cuh"):
                body = rf"void {wording._name(call)}\([^}}]*\"{re.escape(instruction)}"
                assert re.search(body, (kernels.INCLUDE / header).read_text()), call
