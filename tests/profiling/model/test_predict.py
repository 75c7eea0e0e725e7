"""`predict` as its users call it."""

import ml_dtypes
import numpy as np

from workbench import kernels, profiling


def test_a_large_gemm_is_limited_by_its_tensor_cores_and_is_not_computed():
    a, out = np.zeros((4096, 4096), ml_dtypes.bfloat16), np.ones((4096, 4096), ml_dtypes.bfloat16)
    p = profiling.predict(lambda: kernels.gemm(a, a.T, out=out), flops=2 * 4096**3)
    assert p.limit == "tensor cores" and 600 < p.tflops < 990
    assert (out.view(np.uint16) == 0x3F80).all()
