"""The quantising kernels give the host's bytes: in the simulator, and on a GPU where there is one."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.formats.samples import awkward
from workbench import formats
from workbench.kernels.ops.quantize.plans import QuantizePlan, as_stack, plan_dequantize

BF16 = ml_dtypes.bfloat16
VIEWS = {
    "whole": lambda x: x,
    "ragged": lambda x: x[..., :-3],
    "shifted": lambda x: x[..., 1:-15],
    "every other": lambda x: x[..., ::2],
    "transposed": lambda x: x.swapaxes(-1, -2),
}
CASES = [
    *((name, {}, BF16, (9, 288), "whole") for name in formats.FORMATS),
    ("mxfp4", {"rule": "rceil"}, np.float32, (2, 5, 160), "ragged"),
    ("mxfp6", {"rule": "even"}, np.float16, (7, 160), "ragged"),
    ("mxfp8", {"rule": "ceil", "block": 512}, np.float32, (3, 1200), "every other"),
    ("mxfp8", {"rule": "rceil"}, BF16, (40, 24), "transposed"),
    ("mxfp4", {}, BF16, (9, 131), "whole"),
    ("nvfp4", {}, np.float32, (70, 272), "shifted"),
    ("nvfp4", {"tensor_scale": 0.003}, BF16, (400,), "ragged"),
    ("fp8_block", {"block": (128, 128)}, BF16, (2, 130, 272), "whole"),
    ("fp8_block", {"block": (128, 128)}, np.float32, (130, 144), "ragged"),
]
cases = pytest.mark.parametrize(("name", "options", "dtype", "shape", "view"), CASES, ids=str)


def assert_same_bytes(got, expected):
    for one, other in zip(got, expected, strict=True):
        assert (one is None) == (other is None)
        if one is not None:
            assert (one.shape, one.dtype) == (other.shape, other.dtype)
            np.testing.assert_array_equal(one.view(f"u{one.itemsize}"), other.view(f"u{one.itemsize}"))


@cases
@pytest.mark.filterwarnings("error::workbench.sim.KernelWarning")
def test_in_the_simulator(name, options, dtype, shape, view):
    x = VIEWS[view](awkward(shape, dtype, format=name))
    q = wb.quantize(x, name, **options)
    with wb.watch() as runs:
        for _ in range(1 + (x.ndim > 2)):  # The second call finds a plan.
            assert_same_bytes(wb.quantize(x, name, **options, simulate=True).arrays, q.arrays)
    assert runs[-1].simulated
    # A run that lands in local memory is no spill, but costs a quarter of the speed.
    for step in QuantizePlan(as_stack(x, q.format), x.shape, q.format, options.get("rule", "floor")).steps:
        assert ".local" not in step.kernel.ptx

    stacks = [None if array is None else as_stack(array, q.format) for array in q.arrays]
    back = plan_dequantize(stacks, q.shape, q.format, np.dtype(dtype)).run(stacks)
    np.testing.assert_array_equal(back.astype(np.float32), q.dequantize(dtype).astype(np.float32))


@cases
@pytest.mark.gpu
def test_on_a_gpu(name, options, dtype, shape, view):
    x = awkward((*shape[:-2], 40 * shape[-2], shape[-1]) if len(shape) > 1 else shape, dtype, format=name)
    expected = wb.quantize(VIEWS[view](x), name, **options)
    on_gpu = VIEWS[view](wb.to_device(x))
    for _ in range(2):  # The second call finds a plan.
        q = wb.quantize(on_gpu, name, **options)
        assert type(q.data) is type(on_gpu)
        assert_same_bytes(q.to_host().arrays, expected.arrays)
    np.testing.assert_array_equal(wb.to_host(q.dequantize(np.float64)), expected.dequantize(np.float64))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["e2m1", "e2m3", "e3m2", "e4m3", "e5m2"])
def test_every_bf16_on_a_gpu(name):
    x = np.arange(1 << 16, dtype=np.uint16).view(BF16).reshape(256, 256)
    if not formats.ELEMENTS[name].has_nan:
        with pytest.raises(ValueError, match="has no NaN"):
            wb.quantize(wb.to_device(x), name)
        x[np.isnan(x.astype(np.float32))] = 0
    assert_same_bytes(wb.quantize(wb.to_device(x), name).to_host().arrays, wb.quantize(x, name).arrays)


@pytest.mark.gpu
def test_cupy_and_empty_arrays_on_a_gpu():
    x = awkward((64, 96), np.float32)
    q = wb.quantize(wb.to_device(x, kind="cupy"), "nvfp4")
    assert_same_bytes(q.to_host().arrays, wb.quantize(x, "nvfp4").arrays)
    assert type(q.dequantize()).__module__.startswith("cupy")
    for kind in ("cupy", "torch"):
        assert wb.quantize(wb.to_device(x[:0], kind=kind), "nvfp4").dequantize().shape == (0, 96)


@pytest.mark.parametrize("name", ["e2m1", "e2m3", "e3m2"])
def test_nan_without_a_code_or_a_scale_for_it(name):
    x = np.ones((4, 48), np.float32)
    wb.quantize(x, name, simulate=True)  # The next call finds a plan.
    x[3, 47] = np.nan
    with pytest.raises(ValueError, match=f"{name} has no NaN"):
        wb.quantize(x, name, simulate=True)


def test_what_the_kernel_refuses():
    x = np.zeros((4, 48), np.float32)
    with pytest.raises(ValueError, match="On the host it may have any size"):
        wb.quantize(x, "mxfp4", block=24, simulate=True)
    with pytest.raises(TypeError, match="not float64"):
        wb.quantize(x.astype(np.float64), "mxfp4", simulate=True)
