"""Kernels written on NVIDIA's libraries, in the manner of NVIDIA's guides."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error::workbench.sim.KernelWarning")
GUIDES = Path(__file__).parent / "guides"


def integers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def without(kernel, opcode):
    return wb.Kernel.from_ptx(re.sub(rf"{opcode}[^;]*;", "", kernel.ptx), kernel.name)


def assert_blames(fault, file, kind, source_line):
    """A fault names a line of the user's file, however deep in a library the instruction is."""
    assert fault.kind == kind and Path(fault.file).name == file and len(fault.site.location.frames) > 1
    assert source_line in (GUIDES / file).read_text().splitlines()[fault.line - 1]


def test_cute():
    a, b, c = integers(128, 192), integers(64, 192), np.zeros((128, 64), np.float32)
    kernel, launch = wb.Kernel(GUIDES / "cute_gemm.cu", "cute_gemm", "sm_80"), ((2, 1), (128,), (a, b, c, 128, 64, 192))
    counts = kernel(*launch).report.counts
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)
    assert counts["flops"] == 2 * 128 * 64 * 192 and counts["shared_wavefronts"] == counts["ideal_wavefronts"]
    with pytest.raises(wb.KernelFault) as caught:
        without(kernel, "bar.sync")(*launch)
    assert_blames(caught.value, "cute_gemm.cu", "race", "copy(read_a")


def test_tma_transpose():
    a, turned = np.arange(72 * 100, dtype=np.int32).reshape(72, 100), np.zeros((100, 72), np.int32)
    kernel = wb.Kernel(GUIDES / "tma_transpose.cu", "transpose", "sm_90")
    launch = (4, 3), (128,), [wb.TensorMap(array, (32, 32), 128) for array in (a, turned)]
    kernel(*launch)
    np.testing.assert_array_equal(turned, a.T)
    with pytest.raises(wb.KernelFault) as caught:
        without(kernel, "fence.proxy.async")(*launch)
    assert_blames(caught.value, "tma_transpose.cu", "proxy-fence", "&to, mirrored")


def test_pipeline_cooperative_groups_and_atomic_ref():
    rows, out = integers(2, 2 * 5 * 256, dtype=ml_dtypes.bfloat16), np.ones(2, np.float32)
    wb.Kernel(GUIDES / "library_sums.cu", "sums", "sm_90")((4,), (128,), (rows, out, 5))
    np.testing.assert_array_equal(out, 1 + 2 * rows.astype(np.float32).sum(axis=1))


def test_wmma():
    a, b, c = integers(32, 80), integers(80, 48), np.zeros((32, 48), np.float32)
    wb.Kernel(GUIDES / "wmma_gemm.cu", "wmma_gemm")((2,), (96,), (a, b, c, 48, 80))
    np.testing.assert_array_equal(c, np.maximum(a.astype(np.float32) @ b.astype(np.float32), 0))


def test_a_generic_pointer_knows_its_space():
    source = """__constant__ int constant[4];
    __global__ void k(int* out) {
        __shared__ int shared[4];
        int local[4];
        const int* pointers[] = {out, shared, constant, local};
        const int* volatile p = pointers[threadIdx.x];
        out[threadIdx.x] = __isGlobal(p) | __isShared(p) << 1 | __isConstant(p) << 2 | __isLocal(p) << 3;
    }"""
    kernel, out = wb.Kernel(source, "k", "sm_80"), np.zeros(4, np.int32)
    kernel(1, 4, (out,))
    assert "isspacep" in kernel.ptx and out.tolist() == [1, 2, 4, 8]
