import pickle

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.formats.samples import awkward
from workbench import formats

BLOCKED = [name for name, format in formats.FORMATS.items() if format.scale]


def test_the_bytes_of_a_small_block():
    q = wb.quantize([0.5, 6.0], "MXFP4")
    assert (q.data.tolist(), q.scales.tolist(), q.tensor_scale, q.shape) == ([0x71], [127], None, (2,))


def test_the_floor_rule_clips_and_rounding_up_does_not():
    kept = {rule: wb.quantize([7, 1], "mxfp4", rule=rule).dequantize()[0] for rule in formats.RULES}
    assert kept == {"floor": 6, "rceil": 8, "ceil": 8, "even": 8}
    just_over = np.nextafter(np.float32(448 << 20), np.float32("inf"))
    assert wb.quantize([[448 << 20], [just_over]], "mxfp8", rule="rceil").scales.ravel().tolist() == [147, 148]


@pytest.mark.parametrize("name", BLOCKED)
@pytest.mark.filterwarnings("error")
def test_special_blocks(name):
    x = np.ones((5, 2 * formats.FORMATS[name].block[1]), np.float32)
    x[0], x[1, 0], x[2, -1], x[3], x[4] = 0, np.nan, -np.inf, -1e-45, 0.5
    q, half = wb.quantize(x, name), x.shape[1] // 2
    back = q.dequantize()
    assert not back[[0, 3]].any() and np.isnan(back[1, :half]).all() and np.isnan(back[2, half:]).all()
    assert not q.codes()[1, :half].any()
    np.testing.assert_allclose(back[[1, 2, 4], [-1, 0, 0]], [1, 1, 0.5], rtol=1e-6)
    for value in (0, np.finfo(np.float32).max, 2.0**-128):
        np.testing.assert_allclose(wb.quantize([value], name).dequantize(np.float64), value, 0.26, 2.0**-127)


def test_subnormal_blocks_keep_their_values():
    x = np.float32([2.0**-128, -(2.0**-127)])
    for name in ("mxfp8", "mxfp4"):
        assert wb.quantize(x, name).scales == 0
        np.testing.assert_array_equal(wb.quantize(x, name).dequantize(), x)


def test_one_scale_for_the_tensor():
    np.testing.assert_allclose(wb.quantize([1e6, np.inf, -5e5], "fp8").dequantize(), [1e6, np.nan, -5e5], 1e-6)
    q = wb.quantize([6 * 480.0], "nvfp4", tensor_scale=1)
    assert q.scales == 0x7E and q.dequantize() == 6 * 448


@pytest.mark.parametrize(("name", "block"), [*((name, None) for name in formats.FORMATS), ("fp8_block", (128, 128))])
def test_ragged_blocks_count_as_filled_with_zeros(name, block):
    x = awkward((2, 130, 301), np.float32, format=name)
    q = wb.quantize(x, name, block=block)
    filled = wb.quantize(np.pad(x, [(0, 0), (0, 126), (0, 83)]), name, block=block)
    np.testing.assert_array_equal(q.dequantize(), filled.dequantize()[:, :130, :301])
    np.testing.assert_array_equal(q.data, filled.data[:, :130, : q.data.shape[-1]])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(q))[1].dequantize(), q.dequantize()[1])


@pytest.mark.parametrize("name", BLOCKED)
def test_each_value_is_the_nearest_at_its_scale(name):
    x = formats.with_outliers(8, 256)
    q = wb.quantize(x, name)
    scales = formats.scaling.scale_values(q.scales, q.format).repeat(q.format.block[1], axis=1) * (
        q.tensor_scale or 1.0
    )
    nearest = np.nanmin(np.abs(x[..., None] - scales[..., None].astype(float) * q.format.element.values), axis=-1)
    assert (np.abs(q.dequantize(np.float64) - x) <= nearest + 1e-6 * np.abs(x)).all()


def test_any_kind_of_input_gives_the_same_bytes():
    torch = pytest.importorskip("torch")

    x = np.arange(-40, 40).reshape(2, 40)
    expected = wb.quantize(x.astype(np.float32), "nvfp4")
    tensor = torch.tensor(x, dtype=torch.bfloat16)
    for same in (
        x,
        x.tolist(),
        np.asfortranarray(x, np.float16),
        x.astype(ml_dtypes.bfloat16),
        x.astype(">f4"),
        tensor,
    ):
        np.testing.assert_array_equal(wb.to_host(wb.quantize(same, "NV-FP4").data), expected.data)
    assert torch.equal(wb.quantize(tensor, "nvfp4").dequantize(), torch.tensor(expected.dequantize()))
    assert wb.quantize(np.zeros((0, 3, 40)), "fp8_block", block=[128, 128]).dequantize().shape == (0, 3, 40)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.quantize([1], "int4"), "A format is one of mxfp8"),
        (lambda: wb.quantize(1.0, "mxfp4"), "at least one axis"),
        (lambda: wb.quantize([1j], "mxfp4"), "real numbers"),
        (lambda: wb.quantize([1], "mxfp4", rule="up"), "'rceil'"),
        (lambda: wb.quantize([1], "nvfp4", rule="rceil"), "has none"),
        (lambda: wb.quantize([1], "mxfp4", block=0), "from 1 to"),
        (lambda: wb.quantize([1], "mxfp4", block="big"), "a length or"),
        (lambda: wb.quantize([1], "e2m1", block=8), "no blocks"),
        (lambda: wb.quantize([1], "mxfp4", tensor_scale=2), "takes no `tensor_scale`"),
        (lambda: wb.quantize([1], "nvfp4", tensor_scale=0), "from 2\\^-120"),
        (lambda: wb.quantize(wb.quantize([1], "mxfp4"), "mxfp8"), "dequantize"),
        (lambda: wb.quantize([1], "mxfp4").dequantize(np.int8), "not int8"),
        (lambda: wb.quantize([[1]], "mxfp4")[0, 0], "at most 1"),
        (lambda: wb.Quantized("mxfp4", np.zeros((2, 16), np.uint8)), "needs `scales`"),
        (lambda: wb.Quantized("mxfp4", np.zeros((2, 16), np.uint8), np.zeros((2, 2), np.uint8)), r"shape \(2, 1\)"),
        (lambda: wb.Quantized("mxfp4", np.zeros((2, 16), np.uint8), np.zeros((2, 1))), "must be uint8 or"),
        (lambda: formats.loss(np.array([np.nan]), "mxfp4"), "finite"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        call()


@pytest.mark.parametrize("name", formats.FORMATS)
@pytest.mark.filterwarnings("error")
def test_a_loss_is_that_of_quantising_and_dequantising(name):
    rng, format = np.random.default_rng(0), formats.FORMATS[name]
    for case in range(24):
        shape = [(700,), (2, 9, 77), (300, 260)][case % 3]
        x = np.nan_to_num(awkward(shape, np.float32, case), posinf=1, neginf=-1) * np.float32(
            [1, 1e-30, 1e25, 1][case % 4]
        )
        block = [None, 1, 24, (4, 7), 4096][case % 5] if format.scale else None
        rule = rng.choice(formats.RULES) if format.scale == "ue8m0" else "floor"
        kept, exact = wb.quantize(x, name, block=block, rule=rule).dequantize(np.float64), x.astype(np.float64)
        loss = formats.loss(x, name, block, rule)
        assert loss.error == pytest.approx(np.linalg.norm(kept - exact) / np.linalg.norm(exact), 1e-4, 1e-6)
        assert loss.zeroed == np.mean(kept[x != 0] == 0)
