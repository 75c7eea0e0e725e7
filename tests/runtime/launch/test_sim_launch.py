"""Host arrays run in the simulator."""

import pickle

import numpy as np
import pytest

import workbench as wb
from tests.runtime.support import Exported

SOURCE = """
__device__ int launches;
extern "C" __global__ void scale(float* x, int n, float by) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= by;
}
extern "C" __global__ void count(int* out) { *out = ++launches; }
"""


@pytest.mark.parametrize("kind", ["numpy", "torch", "dlpack"])
def test_each_kind_of_host_array_is_written_in_place(kind):
    x = np.ones(100, np.float32)
    given = pytest.importorskip("torch").from_numpy(x) if kind == "torch" else Exported(x) if kind == "dlpack" else x
    run = wb.Kernel(SOURCE, "scale")(4, 32, (given, 99, 3))
    np.testing.assert_array_equal(x, [3] * 99 + [1])
    assert run.simulated and "simulator" in run.where
    assert run.report.counts["global_write_bytes"] == 99 * 4


def test_a_prepared_launch_runs_on_other_arrays_and_never_past_them():
    first, second = np.ones((2, 4), np.float32), np.ones((4, 2), np.float32)
    launch = wb.Kernel(SOURCE, "scale").prepare(1, 8, (first, 8, 2.0))
    launch(second.T)
    assert (first == 1).all() and (second == 2).all()
    with pytest.raises(wb.LaunchError, match=r"shape \(7,\) cannot stand for the prepared \(2, 4\)"):
        launch(np.ones(7, np.float32))


def test_a_fault_quotes_the_users_line():
    with pytest.raises(wb.KernelFault, match=r"x\[i\] \*= by") as caught:
        wb.Kernel(SOURCE, "scale")(1, 32, (np.ones(8, np.float32), 9, 1.0))
    assert (caught.value.kind, caught.value.line, caught.value.thread) == ("out-of-bounds", 5, (8, 0, 0))


def test_a_read_only_array_is_not_written():
    x = np.frombuffer(bytes(32), np.float32)
    with pytest.raises(wb.KernelFault, match="read-only"):
        wb.Kernel(SOURCE, "scale")(1, 8, (x, 8, 2.0))


def test_limits_and_illegal_tensor_maps_are_faults_as_well_as_value_errors():
    attempts = {
        "limit": lambda: wb.Kernel(SOURCE, "count")(1, 1, (None,), 300_000),
        "tensor-map": lambda: wb.TensorMap(np.zeros((2, 100), np.uint8), (2, 16)),
    }
    for kind, attempt in attempts.items():
        with pytest.raises(wb.KernelFault) as caught:
            attempt()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(copy, ValueError) and (copy.kind, str(copy)) == (kind, str(caught.value))


def test_device_variables_outlive_a_launch():
    kernel, out = wb.Kernel(SOURCE, "count"), np.zeros(1, np.int32)
    for expected in (1, 2):
        kernel(1, 1, (out,))
        assert out[0] == expected


def test_watchers_nest_and_hand_options_to_the_simulator():
    kernel, x, seen = pickle.loads(pickle.dumps(wb.Kernel(SOURCE, "scale"))), np.ones(64, np.float32), []
    with wb.watch(progress=lambda *step: seen.append(step)) as outer:
        kernel(2, 32, (x, 64, 2.0))
        with wb.watch(stop=5) as inner:
            kernel(2, 32, (x, 64, 2.0))
    kernel(2, 32, (x, 64, 2.0))
    assert (len(outer), len(inner), seen[0][1]) == (2, 1, 2)
    assert inner[0].report.snapshot.location.line == 5 and (x == 4).all()


def test_ptx_text_runs():
    x = np.ones(4, np.float32)
    wb.Kernel.from_ptx(wb.Kernel(SOURCE, "scale", "sm_80").ptx, "scale")(1, 4, (x, 4, 5.0))
    assert (x == 5).all()


def test_a_launch_that_states_much_work_says_how_long_it_will_take_before_it_starts(capsys):
    kernel = wb.Kernel(SOURCE, "count")
    kernel(1, 1, (np.zeros(1, np.int32),), flops=2 * 256**3)
    assert capsys.readouterr().err == ""
    with pytest.raises(wb.KernelFault):
        kernel(1, 1, (None,), flops=2 * 4096**3)
    assert "will take roughly 3 minutes" in capsys.readouterr().err


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_slice_touches_the_sectors_that_it_would_on_a_gpu(library):
    kernel = wb.Kernel("__global__ void fill(float* x) { x[threadIdx.x] = 1; }", "fill")
    x = pytest.importorskip(library).asarray(np.zeros(64, np.float32))
    sectors = [kernel(1, 32, (x[start:],)).report.counts["global_sectors"] for start in (0, 1, 4, 8, 12)]
    assert sectors == [4, 5, 5, 4, 5]
