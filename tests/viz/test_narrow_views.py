import itertools

import numpy as np
import pytest

import workbench as wb
from workbench import formats, kernels, viz
from workbench.viz.formats.narrow_floats import reading
from workbench.viz.formats.promotion import sum_bits


@pytest.mark.parametrize("name", formats.ELEMENTS)
def test_each_reading_is_a_true_equation(name):
    element = formats.ELEMENTS[name]
    for code in np.flatnonzero(np.isfinite(element.values)).tolist():
        formula = reading(element, code).split(" = ")[0]
        assert eval(formula.replace("^", "**").replace("x", "*")) == element.values[code]


@pytest.mark.parametrize("name", ["e2m1", "e5m2", "ue8m0"])
def test_a_click_flips_one_bit(name):
    view, code = viz.explore_float(name), int(formats.ELEMENTS[name].encode(3))
    bits = formats.ELEMENTS[name].bits
    for column in [*range(bits), *range(2, bits), 1, 0]:
        view.result[0].on_click(None, 0, column)
        code ^= 1 << bits - 1 - column
        assert f"code {code:#04x}" in view.result[0].title


def test_typed_numbers():
    view = viz.explore_float("e4m3")
    for text, ending in [(" \N{MINUS SIGN}1e3 ", "= -448"), ("0x7F", "NaN."), ("0b1", "leading 1)"), ("-0", "= -0")]:
        assert view.set(nearest_to=text, logarithmic=True)[0].title.endswith(ending)
    for text, message in [("three", "Type a number"), ("0x100", "codes 0 to 255")]:
        assert view.set(nearest_to=text) is None and message in view.error


def test_the_chart_of_errors_takes_any_tensor():
    x = formats.with_outliers(600, 512)
    fig = viz.format_errors(x.reshape(2, 300, 512), ["nvfp4"], [16])
    assert "All 307,200 values" in fig.layout.title.subtitle.text
    with pytest.raises(TypeError, match="mask"):
        viz.format_errors(np.ma.masked_less(x, 0))
    assert viz.explore_errors([1, 2, 3]).error is None
    for bad, message in [([np.nan], "finite"), ([], "shape"), ("weights", "real numbers")]:
        assert message in viz.explore_errors(bad).error


def test_one_block():
    assert "clipped: 1\nbecame zero: 1" in viz.one_block([7, 0.2, 0])[0].text
    with pytest.raises(ValueError, match="1 to 16 finite"):
        viz.one_block(np.ones(32), "nvfp4")


def test_every_setting_of_the_tile_is_a_picture_or_a_sentence():
    view = viz.explore_sm120()
    choices = {name: [value for _, value in view.controls[name].options] for name in ("formats", "tile")}
    for pair, tile, ping_pong in itertools.product(*choices.values(), (False, True)):
        if result := view.set(formats=pair, tile=tile, ping_pong=ping_pong):
            assert f"{kernels.Sm120Config(tile, ping_pong).design(*pair).shared_bytes:,}" in result[1].panels[0].title
        else:
            assert "101,376" in view.error or "registers" in view.error


def test_one_outlier_in_a_large_tensor_counts():
    x = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
    x[0, 100] = 2000
    nvfp4, _, mxfp8, _ = viz.format_errors(x, ["nvfp4", "mxfp8"], [16, 32]).data
    assert (nvfp4.y[0], mxfp8.y[1]) == pytest.approx((0.0855, 0.0527), abs=5e-5)


@pytest.mark.parametrize("seed", range(4))
def test_each_point_of_the_chart_of_errors_is_that_of_the_quantised_tensor(seed):
    rng = np.random.default_rng(seed)
    x, rule = (
        rng.standard_t(2, (rng.integers(1, 40), 2 * rng.integers(1, 150) * 2)).astype(np.float32),
        formats.RULES[seed],
    )
    traces = viz.format_errors(x, rule=rule).data
    for errors, zeroed in zip(traces[::2], traces[1::2], strict=True):
        name, standard = errors.name.split(": ")
        at = errors.x.index(formats.FORMATS[name].block[1])
        assert float(standard.rstrip("%")) == pytest.approx(100 * errors.y[at], 0.005)
        for block, error, share, bits in zip(errors.x, errors.y, zeroed.y, errors.customdata, strict=True):
            q = wb.quantize(x, name, block=block, rule=rule if "mx" in name else "floor")
            assert error == pytest.approx(np.linalg.norm(q.dequantize() - x) / np.linalg.norm(x), 1e-4)
            assert share == np.mean(q.dequantize() == 0)
            assert bits == pytest.approx(8 * (q.data.nbytes + q.scales.nbytes) / x.size)


@pytest.mark.parametrize("name", ["mxfp4", "mxfp6", "mxfp8_e5m2", "nvfp4", "fp8_block"])
def test_a_block_is_drawn_as_it_is_stored(name):
    for values in np.random.default_rng(0).standard_t(1, (5, 16)).astype(np.float32):
        facts, fig = viz.one_block(values, name)
        levels, given, stored = (np.array(trace.y) for trace in fig.data)
        np.testing.assert_array_equal(given, values)
        np.testing.assert_array_equal(stored, wb.quantize(values, name).dequantize(np.float64))
        assert np.isclose(stored[:, None], levels, 1e-12, 0).any(axis=1).all()
        clipped = (np.abs(values) > 1.00001 * levels.max()).sum()
        assert f"clipped: {clipped}\nbecame zero: {(stored == 0).sum()}" in facts.text


@pytest.mark.parametrize("name", formats.ELEMENTS)
@pytest.mark.parametrize("log", [False, True])
def test_each_mark_of_the_number_line_names_its_code_and_value(name, log):
    values, seen = formats.ELEMENTS[name].values, []
    for trace in viz.number_line(name, log=log).data:
        for place, tooltip in zip(trace.x, trace.text, strict=True):
            code, value = tooltip.split(": ")
            assert place == values[int(code, 0)] == np.float32(value)
            seen.append(int(code, 0))
    assert sorted(seen) == np.flatnonzero(np.isfinite(values) & ((values > 0) | (not log))).tolist()


def test_nan_and_infinity_across_types():
    view = viz.explore_float("e4m3")
    view.set(nearest_to="448")[0].on_click(None, 0, 7)
    assert "0x7f" in view.result[0].title
    for name in ("e5m2", "ue8m0", "ue4m3"):
        assert view.set(type=name)[0].title.endswith("NaN.")
    for name in ("e2m1", "e2m3", "e3m2"):
        assert view.set(type=name) is None and f"{name} has no NaN" in view.error
    assert view.set(nearest_to="nan") is None and "has no NaN" in view.error

    view.set(type="e5m2", nearest_to="32768")[0].on_click(None, 0, 5)
    assert view.result[0].title.endswith("infinity.")
    bits = view.set(type="e2m1")[0]
    assert bits.title.endswith("= 6") and "infinity is beyond e2m1's finite values" in bits.caption
    assert "has no sign" in view.set(type="ue4m3", nearest_to="-2")[0].caption
    assert "has no zero" in view.set(type="ue8m0", nearest_to="0")[0].caption


def test_a_typed_number_is_rounded_once():
    view = viz.explore_float("e2m1")
    for text, value in [("2.5", 2), ("2.50000000001", 3), ("-3.49999999999", -3), ("3.5", 4), ("1e300", 6)]:
        assert view.set(nearest_to=text)[0].title.endswith(f"= {value}")


@pytest.mark.parametrize("seed", range(4))
def test_each_scale_is_drawn_where_tiling_puts_it(seed):
    rows, columns = map(int, np.random.default_rng(seed).integers(1, [257, 13]))
    memory, matrix = viz.scale_tiles(rows, columns).panels
    tiled = formats.tile_scales(1 + np.arange(rows * columns).reshape(rows, columns))
    for panel in (matrix, memory):
        row, column, offset, band = (panel[name].compressed() for name in ("row", "column", "offset", "row mod 128"))
        assert len(set(offset)) == rows * columns and (band == row % 128 // 32).all()
        np.testing.assert_array_equal(tiled[offset], 1 + row * columns + column)
    drawn = np.vstack(np.hsplit(memory["offset"].filled(-1), len(tiled) // 512))
    np.testing.assert_array_equal(drawn.ravel(), np.where(tiled, np.arange(len(tiled)), -1))
    np.testing.assert_array_equal([matrix["row"], matrix["column"]], np.indices((rows, columns)))


@pytest.mark.parametrize(("kind", "byte", "thread"), [("mxf8f6f4", 3, 1), ("mxf4", 2, 0), ("mxf4nvf4", 0, 1)])
@pytest.mark.parametrize("operand", ["A", "B"])
def test_each_scale_is_drawn_in_the_lane_and_byte_that_ptx_names(kind, operand, byte, thread):
    *registers, scales = viz.scale_sources(kind, operand, byte, thread).panels
    for panel in (*registers, scales):
        i, lane, place, run = (panel[name].compressed() for name in ("mn"[operand == "B"], "lane", "byte", "k"))
        np.testing.assert_array_equal(lane, 4 * (i % 8) + 2 * thread + i // 8 if operand == "A" else 4 * i + thread)
        np.testing.assert_array_equal(place, byte + run)
    for in_quad, panel in enumerate(registers):
        quad, place = np.nonzero(~np.ma.getmaskarray(panel["lane"]))
        np.testing.assert_array_equal([4 * quad + in_quad, place], [panel[x].compressed() for x in ("lane", "byte")])
    assert sum(panel["lane"].count() for panel in registers) == scales["lane"].size


def test_the_bits_of_a_sum_spell_the_number_beside_them():
    values = np.random.default_rng(0).normal(0, 1000, 20).astype(np.float32)
    (panel,) = sum_bits({"sums": values}).panels
    significands = 1 + np.asarray(panel["bit"]) @ 0.5 ** np.arange(1, 24)
    np.testing.assert_array_equal(significands, 2 * np.abs(np.frexp(values)[0]))
    np.testing.assert_array_equal(np.float32(panel.row_names), values)
