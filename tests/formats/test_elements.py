import numpy as np
import pytest

from workbench import formats
from workbench.formats import ELEMENTS, sparsity

# bits, bias, largest, smallest normal, smallest
TABLE = {
    "e2m1": (4, 1, 6, 1, 0.5),
    "e2m3": (6, 1, 7.5, 1, 0.125),
    "e3m2": (6, 3, 28, 0.25, 0.0625),
    "e4m3": (8, 7, 448, 2**-6, 2**-9),
    "e5m2": (8, 15, 57344, 2**-14, 2**-16),
    "ue8m0": (8, 127, 2.0**127, 2.0**-127, 2.0**-127),
    "ue4m3": (7, 7, 448, 2**-6, 2**-9),
}


@pytest.mark.parametrize("name", TABLE)
def test_ranges(name):
    e = formats.as_element(f" .{name.upper()}")
    assert (e.bits, e.bias, e.largest, e.smallest_normal, e.smallest) == TABLE[name]


@pytest.mark.parametrize("name", TABLE)
def test_rounding_at_every_value_and_every_midpoint(name):
    e = ELEMENTS[name]
    codes = np.flatnonzero(np.isfinite(e.values) & ~np.signbit(e.values))
    values = e.values[codes]
    middle = ((values[:-1].astype(np.float64) + values[1:]) / 2).astype(np.float32)
    np.testing.assert_array_equal(e.encode(values), codes)
    np.testing.assert_array_equal(e.encode(np.nextafter(middle, np.float32(0))), codes[:-1])
    np.testing.assert_array_equal(e.encode(np.nextafter(middle, np.float32("inf"))), codes[1:])
    np.testing.assert_array_equal(e.encode(middle), codes[1:] - codes[1:] % 2 * bool(e.mantissa_bits))
    np.testing.assert_array_equal(e.round(-values), -values if e.signed else values)


def test_ties_saturation_and_nan():
    assert ELEMENTS["e2m1"].round([0.25, 0.75, 2.5, 5, 1e300, -np.inf]).tolist() == [0, 1, 2, 4, 6, -6]
    assert ELEMENTS["e4m3"].encode([480, -np.inf, -np.nan, -0.0]).tolist() == [0x7E, 0xFE, 0x7F, 0x80]
    assert ELEMENTS["e5m2"].encode(np.inf) == 0x7B
    assert ELEMENTS["ue8m0"].encode([0, np.inf, np.nan]).tolist() == [0, 254, 255]
    assert ELEMENTS["ue4m3"].decode(0xB8) == 1
    with pytest.raises(ValueError, match="one of e2m1"):
        formats.as_element("fp4")


@pytest.mark.parametrize("bits", [4, 6, 8])
@pytest.mark.parametrize("count", [0, 1, 2, 3, 17])
def test_a_packed_row_is_a_little_endian_integer(bits, count):
    codes = np.random.default_rng(0).integers(0, 2**bits, (2, count))
    data = formats.pack(codes, bits)
    assert data.shape == (2, -(-count * bits // 8))
    assert int.from_bytes(data[1], "little") == sum(code << bits * i for i, code in enumerate(codes[1].tolist()))
    np.testing.assert_array_equal(formats.unpack(data, bits, count), codes)
    with pytest.raises(ValueError, match=f"codes of {bits} bits, not {count + 2}"):
        formats.unpack(data, bits, count + 2)


def test_the_tiled_layout():
    offsets = formats.tiled_offsets(130, 5)
    assert [offsets[at] for at in [(1, 0), (32, 0), (0, 4), (129, 4)]] == [16, 4, 512, 1552]
    scales = np.random.default_rng(0).integers(1, 256, (130, 5), np.uint8)
    tiled = formats.tile_scales(scales)
    assert tiled.size == 2048 and np.count_nonzero(tiled) == 650
    np.testing.assert_array_equal(formats.untile_scales(tiled, 130, 5), scales)
    with pytest.raises(ValueError, match="take 1,024 in tiles"):
        formats.untile_scales(tiled, 128, 5)


@pytest.mark.parametrize("name", ["e2m1", "e2m3", "e3m2"])
def test_nan_is_an_error_in_a_type_without_it(name):
    for call in (ELEMENTS[name].encode, ELEMENTS[name].round, lambda x: formats.quantize(x, formats.FORMATS[name])):
        with pytest.raises(ValueError, match=f"{name} has no NaN"):
            call(np.array([1, -np.nan]))


@pytest.mark.parametrize(
    "call",
    [
        ELEMENTS["e2m1"].encode,
        ELEMENTS["e2m1"].decode,
        lambda x: ELEMENTS["e2m1"].round(list(x)),
        lambda x: formats.pack(x, 4),
        lambda x: formats.unpack(x, 4),
        formats.tile_scales,
        lambda x: formats.untile_scales(x, 128, 4),
        lambda x: formats.quantize(x, formats.FORMATS["mxfp4"]),
        lambda x: formats.dequantize((x, None, None), formats.FORMATS["e4m3"], x.shape),
        lambda x: formats.loss(x, "mxfp4"),
        sparsity.prune,
    ],
)
def test_a_mask_is_never_ignored(call):
    x = np.arange(512).astype(np.uint8).reshape(128, 4)
    call(x)
    with pytest.raises(TypeError, match="masked"):
        call(np.ma.masked_equal(x, 3))


def test_narrow_floats_are_not_taken_for_codes():
    with pytest.raises(TypeError, match=r"view\(np.uint8\)"):
        formats.pack(np.array([0.5, 6], ELEMENTS["e2m1"].dtype), 4)
