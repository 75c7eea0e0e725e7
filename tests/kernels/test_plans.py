import warnings

import numpy as np
import pytest

import workbench as wb
from workbench import profiling, runtime
from workbench.kernels.plans import Plan


def half_filling_plan(x):
    source = 'extern "C" __global__ void fill(float* y) { y[threadIdx.x] = 1; }'
    plan = Plan(runtime.chip(x), [runtime.describe(x)])
    out = plan.allocate((64,), np.float32)
    plan.returns(out)
    plan.add(wb.Kernel(source, "fill", "sm_80"), 1, 32, [out])
    return plan


def test_a_result_that_is_left_partly_unwritten_warns_and_so_does_fetching_it():
    x = np.zeros(1, np.float32)
    with pytest.warns(wb.sim.KernelWarning, match="32 of the 64 elements of the result"):
        result = half_filling_plan(x).run([x])
    with pytest.warns(wb.sim.KernelWarning, match="32 of the 64 elements of this array"):
        wb.to_host(result)


def test_a_prediction_writes_nothing_and_is_not_blamed_for_that():
    a = np.ones((64, 64), np.float16)
    with warnings.catch_warnings(action="error", category=wb.sim.KernelWarning):
        assert profiling.predict(wb.kernels.gemm, a, a.T).seconds > 0
