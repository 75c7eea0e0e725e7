"""Each test that takes `place` runs in the simulator, and again on a Hopper GPU if there is one."""

import numpy as np
import pytest

import workbench as wb
from workbench import runtime


class Placement:
    """Puts arrays where the test runs. Slices are taken after that, so they keep their strides and alignment."""

    def __init__(self, on_gpu):
        self.on_gpu = on_gpu

    def __call__(self, *arrays):
        if self.on_gpu:
            return wb.to_device(*arrays, arch="sm_90a")
        return arrays[0] if len(arrays) == 1 else arrays

    def host(self, array):
        assert (runtime.describe(array).device is not None) == self.on_gpu
        return np.asarray(wb.to_host(array))


@pytest.fixture(params=[pytest.param(False, id="sim"), pytest.param(True, id="gpu", marks=pytest.mark.gpu("sm_90a"))])
def place(request):
    return Placement(request.param)
