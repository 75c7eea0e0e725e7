"""What reaches the driver. test_stand_in_driver.py runs this file in a process that loads the stand-in."""

import ctypes
import gc
import os
import pickle
import struct
import sys
import weakref

import cupy
import ml_dtypes
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

import workbench as wb
from workbench import cli, runtime
from workbench.runtime.arrays import dlpack

driver = ctypes.CDLL("libcuda.so.1")

SOURCE = """
struct alignas(64) Map { char bytes[128]; };
extern "C" __global__ void scale(float* x, int n, float by) { x[n] *= by; }
extern "C" __global__ void pair(float* x, float* y) { *x = *y; }
extern "C" __global__ void mapped(const __grid_constant__ Map map, char* out) { *out = map.bytes[3]; }
"""


def text(name):
    return (ctypes.c_char * 512).in_dll(driver, name).value.decode()


def number(name):
    return ctypes.c_int.in_dll(driver, name)


def record(*sizes):
    (ctypes.c_int * 8).in_dll(driver, "value_sizes")[:] = (*sizes, *[0] * (8 - len(sizes)))
    return lambda: [bytes(row[:size]) for row, size in zip(VALUES, sizes, strict=False)]


VALUES = (ctypes.c_ubyte * 128 * 8).in_dll(driver, "last_values")


def zeros(shape=8, dtype=np.float32, device=0):
    return cupy.ndarray(np.zeros(shape, dtype), device)


def pointer(array):
    return struct.pack("Q", array.data.ptr)


class Exported:
    """A GPU array that offers nothing but DLPack."""

    def __init__(self):
        self.host, self.streams = np.zeros(8, np.float32), []

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        capsule = self.host.__dlpack__()
        dlpack.tensor(capsule).device_type = dlpack.CUDA
        return capsule


@pytest.fixture(autouse=True)
def reset():
    cupy.state.stream = cupy.state.device = number("next_error").value = 0
    (ctypes.c_char * 512).in_dll(driver, "waits").value = b""
    record()


def test_shape_and_values_reach_the_driver():
    x, values = zeros(), record(8, 4, 4)
    cupy.state.stream = 77
    run = wb.Kernel(SOURCE, "scale")((4, 6), 64, (x, -3, 0.5), 100_000, cluster=(2, 3), overlap=True)
    assert text("last_launch") == "gpu 0 stream 77 grid 4,6,1 block 64,1,1 shared 100000 cluster 2,3,1 overlap 1"
    assert values() == [pointer(x), struct.pack("i", -3), struct.pack("f", 0.5)]
    assert (run.where, run.simulated, run.report) == ("H100 (GPU 0)", False, None)


def test_a_portable_kernel_is_built_for_the_card_of_its_arrays():
    kernel, x = wb.Kernel(SOURCE, "scale"), zeros(device=1)
    kernel(1, 1, (x, 0, 1.0), overlap=True)
    assert text("last_launch") == "gpu 1 stream 0 grid 1,1,1 block 1,1,1 shared 0"
    assert kernel.binary_for(wb.chip(x)).arch == "sm_89"
    with pytest.raises(wb.LaunchError, match="RTX 4090 has at most 101,376"):
        kernel(1, 1, (x, 0, 1.0), 120_000)


def test_a_card_that_cannot_run_the_target_names_it_and_the_simulator():
    with pytest.raises(wb.LaunchError, match=r"written for sm_90a, which RTX 4090 \(sm_89\).*to_host"):
        wb.Kernel(SOURCE, "scale", "sm_90a")(1, 1, (zeros(device=1), 0, 1.0))


@pytest.mark.parametrize(("other", "place"), [(zeros(device=1), "GPU 1"), (np.zeros(8, np.float32), "the host")])
def test_arrays_in_two_places_are_refused(other, place):
    with pytest.raises(wb.LaunchError, match=f"on GPU 0, {place}"):
        wb.Kernel(SOURCE, "pair")(1, 1, (zeros(), other))


def test_tensor_maps_are_encoded_innermost_first():
    a = cupy.ndarray(np.zeros((3, 50, 72), ml_dtypes.bfloat16)[:, :, :70])
    wb.Kernel(SOURCE, "mapped")(1, 1, (wb.TensorMap(a, (1, 16, 64), 128, l2_promotion=256), None))
    assert text("last_map") == (
        "type 9 swizzle 3 promotion 3; side 70 box 64 pitch 0; side 50 box 16 pitch 144; side 3 box 1 pitch 7200"
    )


def test_a_prepared_launch_follows_addresses_and_streams_and_encodes_each_address_once():
    a, b, out, values = zeros((8, 16)), zeros((8, 16)), zeros(), record(128, 8)
    launch = wb.Kernel(SOURCE, "mapped").prepare(1, 1, (wb.TensorMap(a, (8, 16)), out))
    before = number("encodings").value
    for stream, array in enumerate([a, b, b, a, b]):
        cupy.state.stream = stream
        with wb.watch() as runs:
            launch(array, out)
        assert values() == [pointer(array) + b"\x5a" * 120, pointer(out)]
        assert f"stream {stream} " in text("last_launch")
        assert len(runs) == 1
    assert number("encodings").value - before == 2
    with pytest.raises(wb.LaunchError, match="takes 2 arrays, not 1"):
        launch(a)


def test_repeated_calls_follow_every_change_of_argument():
    kernel, values = wb.Kernel(SOURCE, "scale"), record(8, 4, 4)
    for x, n, by in [(zeros(), 1, 0.0), (zeros(), 1, 0.0), (zeros(), 1, -0.0), (zeros(), np.int32(2), -0.0)] * 2:
        kernel(1, 1, (x, n, by))
        assert values() == [pointer(x), struct.pack("i", n), struct.pack("f", by)]
    kernel([2], 1, (zeros(device=1), 1, 0.0))
    assert text("last_launch").startswith("gpu 1 stream 0 grid 2,1,1")
    with pytest.raises(wb.LaunchError, match=r"args\[1\]"):
        kernel(1, 1, (zeros(), 1.0, 0.0))
    assert pickle.loads(pickle.dumps(kernel))(1, 1, (zeros(), 1, 0.0)).where == "H100 (GPU 0)"


def test_a_prepared_launch_keeps_no_array_alive():
    a = zeros((8, 16))
    launch = wb.Kernel(SOURCE, "mapped").prepare(1, 1, (wb.TensorMap(a, (8, 16)), a))
    launch(a, a)
    watched = weakref.ref(a)
    del a
    gc.collect()
    assert watched() is None


@pytest.mark.parametrize(("current", "told"), [(0, 1), (5, 5)])
def test_dlpack_arrays_follow_the_callers_stream(current, told):
    exported, values = Exported(), record(8, 8)
    cupy.state.stream = current
    wb.Kernel(SOURCE, "pair")(1, 1, (exported, exported))
    assert values() == [struct.pack("Q", exported.host.ctypes.data)] * 2
    assert f"stream {current} " in text("last_launch")
    assert (text("waits"), set(exported.streams)) == ("", {told})


def test_another_stream_is_ordered_around_the_launch():
    cupy.state.stream = 5
    wb.Kernel(SOURCE, "pair")(1, 1, (Exported(), zeros()), stream=9)
    assert "stream 9 " in text("last_launch") and text("waits") == "5<9 9<5 "


def test_an_explicit_stream_wins():
    cupy.state.stream = 5
    wb.Kernel(SOURCE, "scale")(1, 1, (zeros(), 0, 1.0), stream=9)
    assert "stream 9 " in text("last_launch")


def test_equal_kernels_are_loaded_once():
    wb.Kernel(SOURCE, "scale")(1, 1, (zeros(), 0, 1.0))
    before = number("loads").value
    wb.Kernel(SOURCE, "scale")(1, 1, (zeros(), 0, 1.0))
    assert number("loads").value == before


def test_a_sticky_fault_says_to_restart():
    kernel = wb.Kernel(SOURCE, "scale")
    run = kernel(1, 1, (zeros(), 0, 1.0))
    number("next_error").value = 700
    for action in (run.wait, lambda: kernel(1, 1, (zeros(), 0, 1.0)), lambda: wb.to_host(zeros())):
        with pytest.raises(wb.GpuError, match=r"ILLEGAL_ADDRESS.*restart the notebook's kernel"):
            action()


def test_a_notebook_says_to_restart_when_another_library_meets_the_fault(capsys):
    shell = InteractiveShell.instance()
    runtime.driver.primary_context.cache_clear()
    wb.Kernel(SOURCE, "scale")(1, 1, (zeros(), 0, 1.0)).wait()
    for status, advised in ((0, 0), (600, 0), (700, 1)):  # Idle, busy, and after an illegal address.
        number("next_error").value = status
        shell.run_cell("raise RuntimeError('CUDA error: an illegal memory access was encountered')")
        assert capsys.readouterr().err.count("restart the notebook's kernel") == advised


def test_arrays_go_to_a_gpu_that_runs_the_target_and_come_back():
    host = np.arange(120, dtype=np.float32).reshape(4, 5, 6).transpose(1, 2, 0)
    cupy.state.device = 1
    assert wb.to_device(host, kind="cupy").device.id == 1
    assert wb.to_device(host, arch="sm_120a") is host
    moved = wb.to_device(host, arch="sm_90a", kind="cupy")
    assert (moved.device.id, moved.strides) == (0, host.strides)
    np.testing.assert_array_equal(wb.to_host(moved), host)
    np.testing.assert_array_equal(wb.to_host(cupy.ndarray(host[::-2, 1:, ::3])), host[::-2, 1:, ::3])
    result = runtime.describe(moved).empty((2, 3), "bfloat16")
    assert (type(result), result.device.id, result.dtype) == (cupy.ndarray, 0, ml_dtypes.bfloat16)


def test_only_the_types_that_cupy_lacks_are_refused():
    assert wb.to_device(np.zeros(2, np.float64), kind="cupy").dtype == np.float64
    with pytest.raises(TypeError, match="CuPy has no type float8_e5m2"):
        wb.to_device(np.zeros(2, ml_dtypes.float8_e5m2), kind="cupy")


def test_resident_blocks():
    kernel, gpu = wb.Kernel(SOURCE, "scale"), runtime.gpus()[0]
    assert kernel.resident_blocks(gpu, 512) == 4 * 132
    assert kernel.resident_blocks(gpu, 512, cluster=4) == 128


def test_workbench_check_says_that_a_launch_on_a_gpu_was_not_checked(tmp_path, monkeypatch, capsys):
    for name, value in (("sys.argv", []), ("sys.path", list(sys.path)), ("os.environ", dict(os.environ))):
        monkeypatch.setattr(name, value)
    assert runtime.gpu_for(None)  # Found before the command hides it, as by a script that sets the variable itself.
    (script := tmp_path / "on_gpu.py").write_text(
        "import sys\nsys.modules['cupy'] = gpu_cupy\n"
        "from cases import *\nwb.Kernel(SOURCE, 'pair')(1, 1, (zeros(), zeros()))"
    )
    monkeypatch.setattr("builtins.gpu_cupy", cupy, raising=False)  # The command's own CuPy is on the host.
    assert cli.main(["check", str(script)]) == 2
    assert "Not checked: 1 launch of pair ran on a GPU" in (said := capsys.readouterr().err), said


def test_constants_do_not_give_a_kernel_a_load_of_its_own():
    source = 'constexpr int AT = 3;\nextern "C" __global__ void constant(float* x) { x[AT] = 1; }'
    wb.Kernel(source, "constant")(1, 1, (zeros(),))
    before = number("loads").value
    wb.Kernel(source, "constant")(1, 1, (zeros(),))
    assert number("loads").value == before
    for _ in range(2):
        wb.Kernel(source.replace("constexpr", "__device__"), "constant")(1, 1, (zeros(),))
    assert number("loads").value == before + 2
