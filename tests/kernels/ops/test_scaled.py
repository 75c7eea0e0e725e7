"""Hopper's FP8 and 4-bit kernels, element by element against float64."""

import random

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.kernels import cost_sweeps, recordings, scaled_recordings
from tests.kernels.scaled_recordings import BLOCKS, MXFP4, NVFP4, PLAIN, ROWS, TENSOR, UNSCALED, operands
from tests.kernels.support import BF16, assert_close, bits, sum_error, wide
from workbench import kernels
from workbench.kernels import ConfigError, Fp4Config, Fp8Config
from workbench.kernels.ops.fp8_fp4 import choice
from workbench.kernels.teaching import fp8_sums

pytestmark = pytest.mark.filterwarnings(
    "error::workbench.sim.KernelWarning", "error::workbench.runtime.PerformanceWarning"
)


def values(operand):
    return operand.dequantize(np.float64) if isinstance(operand, wb.Quantized) else wide(operand)


def assert_linear(result, x, w):
    """An FP8 wgmma's cuts are each under 2^-13 of the largest term, and only a few terms are near that large."""
    a, b = values(x), values(w).T
    assert_close(result, a @ b, sum_error(a, b) + isinstance(x, wb.Quantized) * 2.0**-11 * (abs(a) @ abs(b)))


def check(place, shape, x_kind, w_kind, config=None, out_dtype=np.float32):
    x, w = operands(shape, x_kind, w_kind)
    result = place.host(kernels.linear(*place(x, w), out_dtype, config))
    assert result.dtype == np.dtype(out_dtype or BF16)
    assert_linear(result, x, w)


@pytest.mark.parametrize(
    ("shape", "x_kind", "w_kind", "config", "out_dtype"),
    [
        ((300, 264, 656), ROWS, BLOCKS, Fp8Config((128, 256, 128), cluster=(2, 1), max_blocks=2), None),
        ((130, 301, 650), ROWS, ROWS, Fp8Config((128, 256, 128), max_blocks=1), np.float32),
        ((9, 100, 1650), ROWS, ROWS, Fp8Config((16, 48, 128), 2, max_blocks=1), None),
        ((260, 136, 300), BLOCKS, BLOCKS, Fp8Config((256, 128, 128), 2, band=2, max_blocks=3), np.float16),
        ((140, 144, 130), TENSOR, ROWS, Fp8Config((64, 64, 128), 5, cluster=(2, 2), max_blocks=4), np.float32),
        ((70, 72, 1300), ROWS, ROWS, Fp8Config((128, 64, 128), 2, split_k=4), None),
        ((13, 41, 700), ROWS, ROWS, Fp8Config((64, 16, 128), 3), np.float32),
        ((13, 41, 1300), ROWS, BLOCKS, Fp8Config((64, 32, 128), split_k=3), np.float32),
        ((13, 40, 200), UNSCALED, TENSOR, Fp8Config((64, 16, 128), split_k=8), np.float32),
        ((13, 40, 100), UNSCALED, UNSCALED, Fp8Config((64, 16, 128), split_k=2), None),
        ((200, 330, 300), ROWS, BLOCKS, Fp8Config((192, 96, 128), cluster=(1, 2), max_blocks=2), None),
        ((70, 490, 140), ROWS, BLOCKS, Fp8Config((64, 160, 128), 2, max_blocks=2), None),
        ((37, 264, 400), ROWS, BLOCKS, Fp8Config((16, 48, 128), split_k=2), np.float16),
        ((1, 200, 2880), PLAIN, MXFP4, Fp4Config((8, 64, 256), split_k=2, consumers=1), np.float32),
        ((16, 130, 2304), PLAIN, NVFP4, Fp4Config(stages=2, split_k=3), None),
        ((130, 261, 333), PLAIN, MXFP4, Fp4Config((128, 256, 128), 2, band=2), np.float32),
        ((50, 67, 1301), PLAIN, NVFP4, Fp4Config((48, 128, 128), 3, split_k=8, consumers=1), np.float16),
        ((35, 300, 1100), PLAIN, MXFP4, Fp4Config((32, 256, 256), 3), np.float32),
        ((30, 400, 576), PLAIN, NVFP4, Fp4Config((24, 192, 256), 2, consumers=3, max_blocks=2), None),
        ((9, 500, 1024), PLAIN, NVFP4, Fp4Config((16, 320, 256), 3, consumers=5, max_blocks=1), None),
        ((20, 130, 832), PLAIN, MXFP4, Fp4Config((24, 128, 64), 8, max_blocks=1), None),
        ((90, 392, 320), PLAIN, MXFP4, Fp4Config((80, 128, 64), 5, cluster=(1, 2), max_blocks=2), None),
        ((75, 136, 1024), PLAIN, NVFP4, Fp4Config((72, 256, 64), 3, split_k=3), np.float16),
        ((45, 131, 333), PLAIN, NVFP4, Fp4Config((40, 128, 64), 2, max_blocks=1), np.float32),
    ],
    ids=str,
)
def test_configurations(place, shape, x_kind, w_kind, config, out_dtype):
    check(place, shape, x_kind, w_kind, config, out_dtype)


PAIRS = [(ROWS, BLOCKS), (ROWS, ROWS), (PLAIN, MXFP4), (PLAIN, NVFP4)]


@pytest.mark.parametrize("kinds", PAIRS, ids=str)
@pytest.mark.parametrize("shape", [(1, 1, 1), (37, 131, 515)], ids=str)
def test_default_configuration(place, shape, kinds):
    check(place, shape, *kinds, out_dtype=None)


def candidates(kinds):
    configs, _ = choice.candidates(kinds[0] is not PLAIN)
    return [config.with_room_for_column_scales() for config in configs] if kinds[1] is ROWS else configs


@pytest.mark.long
@pytest.mark.large
@pytest.mark.parametrize("seed", range(40))
def test_any_candidate_on_any_shape(place, seed):
    rng = random.Random(seed)
    kinds = rng.choice(PAIRS)
    config = rng.choice(candidates(kinds))
    check(place, (rng.randint(1, 300), rng.randint(1, 400), rng.randint(1, 2500)), *kinds, config)


@pytest.mark.parametrize("kinds", [PAIRS[1], PAIRS[3]], ids=str)
def test_column_major_and_unaligned_arrays(place, kinds):
    x, w = operands((37, 131, 515), *kinds)

    def turned(array):
        return place(np.asfortranarray(array)) if array.ndim else place(array)

    def shifted(array):
        return place(np.pad(array, [(0, 0), (1, 2)]))[:, 1:-2] if array.ndim else place(array)

    expected = place.host(kernels.linear(*place(x, w)))
    for change in turned, shifted:
        moved = [q.map(change) if isinstance(q, wb.Quantized) else change(q) for q in (x, w)]
        np.testing.assert_array_equal(bits(place.host(kernels.linear(*moved))), bits(expected))


@pytest.mark.parametrize("tile_k", [64, 256])
@pytest.mark.parametrize(("name", "block"), [("mxfp4", 32), ("nvfp4", 16)])
def test_every_code_under_every_scale_is_decoded_exactly(place, name, block, tile_k):
    """Each row of w has another pair of scales, and the identity picks out each weight."""
    codes = np.tile(np.arange(64, dtype=np.uint8) * 7 % 16, (256, 1))
    scales = np.arange(256, dtype=np.uint8)[:, None].repeat(64 // block, 1)
    scales[:253, -1] = scales[:253, -1][::-1].copy() if name == "mxfp4" else scales[:253, -1] // 2 % 127
    w = wb.Quantized(name, wb.formats.pack(codes, 4), scales, 1.0 if name == "nvfp4" else None)
    result = place.host(kernels.linear(*place(np.eye(64, dtype=BF16), w), np.float32, Fp4Config((64, 128, tile_k), 3)))
    exact = w.dequantize(np.float64).T
    fits = (abs(exact) <= np.finfo(np.float32).max).all(axis=0)
    assert fits.sum() >= 253
    np.testing.assert_array_equal(result[:, fits], exact[:, fits])
    assert not np.isfinite(result[:, ~fits]).any()


@pytest.mark.parametrize("kinds", PAIRS, ids=str)
def test_a_nan_spoils_only_its_own_row_or_column(place, kinds):
    x, w = (values(q).astype(BF16) for q in operands((37, 131, 515), *kinds))
    x[5, 514], w[130, 3] = np.nan, np.inf
    x, w = (wb.quantize(a, name, block=block) if name else a for a, (name, block) in zip((x, w), kinds, strict=True))
    result = place.host(kernels.linear(*place(x, w)))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(values(x) @ values(w).T))
    assert 0 < np.isnan(result).mean() < 0.1


@pytest.mark.parametrize("kinds", [PAIRS[0], PAIRS[2]], ids=str)
def test_a_change_to_the_weights_shows_in_the_next_call(place, kinds):
    x, w = operands((37, 131, 515), *kinds)
    x_there, w_there = place(x, w)
    before = place.host(kernels.linear(x_there, w_there))
    w_there.data[7] = 0
    w_there.scales[0, 1] = w_there.scales[0, 0]
    after = place.host(kernels.linear(x_there, w_there))
    assert_linear(after, x, w_there.to_host())
    assert before[:, 7].all() and not after[:, 7].any()


def test_the_h100s_outputs_are_replayed_bit_for_bit(place):
    machine, recorded = recordings.load(scaled_recordings.PATH)
    assert "H100" in machine["device"] and list(recorded) == list(scaled_recordings.CASES)
    for name, case in scaled_recordings.CASES.items():
        np.testing.assert_array_equal(bits(place.host(case(place))), recorded[name], err_msg=name)


def test_the_h100s_sums_are_replayed_bit_for_bit(place):
    device, recorded = fp8_sums.recorded()
    assert "H100" in device
    for name, (x, w, every) in fp8_sums.experiments().items():
        np.testing.assert_array_equal(
            fp8_sums.sums(x, w, every, simulate=not place.on_gpu), recorded[name], err_msg=name
        )
    assert not (bits(recorded["random"]) % 1024).any()
    assert recorded["ones, not promoted"] == 2**14


def described(shape, x_kind, w_kind):
    """Operands whose memory is never touched."""

    def empty(rows, name, block):
        if not name:
            return np.empty((rows, shape[2]), BF16)
        format, sides = wb.formats.as_format(name, block), (rows, shape[2])
        scales = np.empty(format.scales_shape(sides), format.scale_dtype)
        return wb.Quantized(
            format, np.empty(format.data_shape(sides), np.uint8), scales, format.tensor_scaled * 1.0 or None
        )

    return empty(shape[0], *x_kind), empty(shape[1], *w_kind)


@pytest.mark.parametrize(
    ("shape", "kinds", "instruction"),
    [
        ((4096, 4096, 4096), PAIRS[0], "QGMMA.64x128x32.F32.E4M3.E4M3"),
        ((1, 8192, 8192), PAIRS[2], "HGMMA.64x8x16.F32.BF16"),
        ((16, 28672, 8192), PAIRS[3], "HGMMA.64x16x16.F32.BF16"),
    ],
    ids=str,
)
def test_a_large_product_is_one_launch_that_fills_the_chip(shape, kinds, instruction):
    plan = kernels.plan_linear(*described(shape, *kinds))
    assert len(plan.steps) == 1 and plan.steps[0].grid >= 112
    assert instruction in plan.kernel.sass and not plan.kernel.resources.spill_store_bytes


def test_scales_are_copied_only_where_they_must_be():
    def copies(x, w):
        return len(kernels.plan_linear(x, w).steps) - 1

    assert [copies(*described((1, 256, k), PLAIN, MXFP4)) for k in (2560, 2880, 2848)] == [0, 0, 1]
    assert copies(*described((64, 256, 1024), ROWS, ROWS)) == 0


@pytest.mark.long
@pytest.mark.parametrize("kinds", PAIRS, ids=str)
def test_no_candidate_spills_or_has_its_wgmmas_serialised(kinds):
    for config in candidates(kinds):
        if config.split_k in (1, 3):
            kernel = kernels.plan_linear(
                *described((256, 512, 8160 if config.split_k == 3 else 8192), *kinds), config=config
            ).kernel
            assert not kernel.resources.spill_store_bytes, config


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        (Fp8Config, {"tile": (256, 256, 128), "stages": 2}, "256 accumulator registers"),
        (Fp8Config, {"tile": (128, 256, 128), "stages": 5}, "bytes of shared memory"),
        (Fp8Config, {"tile": (128, 128, 64)}, "Along K, `tile` is 128, not 64"),
        (Fp8Config, {"tile": (128, 128)}, "3 integers"),
        (Fp8Config, {"split_k": 2, "cluster": (2, 1)}, "leave out `cluster`"),
        (Fp8Config, {"promote_every": 200}, "multiple of 128"),
        (Fp8Config, {"tile": (128, 256, 128), "promote_every": 256}, "share one scratch"),
        (Fp8Config, {"cluster": (2, 2), "max_blocks": 3}, "from 4"),
        (Fp8Config, {"tile": (192, 160, 128)}, "80 accumulator registers"),
        (Fp4Config, {"tile": (24, 128, 64), "cluster": (1, 2)}, "cannot share 24 rows of x"),
        (Fp4Config, {"split_k": 2, "max_blocks": 8}, "leave out `cluster`"),
        (Fp4Config, {"split_k": 9}, "from 1 to 8"),
        (Fp4Config, {"stages": 2.5}, "`stages` is an integer"),
        (Fp4Config, {"tile": (16, 64, 256)}, "2 consumers cannot share 64"),
        (Fp4Config, {"tile": (128, 256, 128), "consumers": 1}, "256 accumulator registers"),
    ],
)
def test_impossible_configurations_name_the_limit(kind, fields, words):
    with pytest.raises(ConfigError, match=words):
        kind(**fields)


def test_configurations_take_lists_and_numpy_integers():
    assert hash(Fp8Config([64, np.int64(32), 128], cluster=[2, 1])) == hash(Fp8Config((64, 32, 128), cluster=(2, 1)))


def test_what_the_kernels_cannot_do_is_refused():
    with pytest.raises(ConfigError, match="bytes of shared memory"):
        kernels.linear(*operands((4, 8, 256), ROWS, ROWS), config=Fp8Config((192, 128, 128), 5))
    x, w = operands((4, 8, 256), ROWS, BLOCKS)
    with pytest.raises(ConfigError, match="Block scales change every 128"):
        kernels.linear(x, w, config=Fp8Config(promote_every=256))
    with pytest.raises(TypeError, match="out_dtype"):
        kernels.linear(x, w, ml_dtypes.float8_e5m2, Fp8Config())
    x, w = operands((4, 8, 256), PLAIN, MXFP4)
    with pytest.raises(TypeError, match="bf16 by MXFP4"):
        kernels.linear(x.astype(np.float16), w)


@pytest.mark.parametrize("config", [Fp4Config(), Fp4Config((8, 64, 256), 2, consumers=1), Fp4Config(stages=5)], ids=str)
def test_just_as_many_blocks_fit_an_sm_as_the_cost_model_counts_on(config):
    """With room for one more, the blocks of back-to-back launches spread unevenly over the SMs."""
    (step,) = kernels.plan_linear(*described((8, 256, 512), PLAIN, MXFP4), config=config).steps
    assert step.kernel.resident_blocks(wb.runtime.H100, step.block, step.shared_bytes) == 132 * config.blocks_per_sm


@pytest.mark.parametrize(
    ("family", "kind", "mean_loss", "worst_loss", "error"),
    [
        ("fp8_tuning", Fp8Config, 1.03, 1.13, 1.12),
        ("fp4_tuning", Fp4Config, 1.02, 1.15, 1.12),
        # These tasks were drawn after the model's last change.
        ("fp8", Fp8Config, 1.06, 1.3, 1.16),
        ("fp4", Fp4Config, 1.02, 1.15, 1.13),
    ],
)
def test_the_cost_model_chooses_well_in_a_sweep_of_an_h100(family, kind, mean_loss, worst_loss, error):
    def estimate(task, configs):
        return choice.estimate(choice.Task(*task), choice.Table.of(configs))

    score = cost_sweeps.score(family, kind, estimate)
    assert cost_sweeps.geometric_mean(score.losses) < mean_loss and score.losses.max() < worst_loss, str(score)
    assert np.median(score.errors) < error, str(score)
