"""SM120's GEMM: in the simulator with its own instructions, and on an H100 with software in their place."""

import dataclasses
import itertools
import re

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import assert_close
from tests.runtime.support import allocated_at
from workbench import formats, kernels
from workbench.kernels import ConfigError, Sm120Config
from workbench.kernels.ops.linear import families
from workbench.kernels.ops.sm120.config import TILES
from workbench.kernels.teaching import sm120_probes

pytestmark = pytest.mark.filterwarnings(
    "error::workbench.sim.KernelWarning", "error::workbench.runtime.PerformanceWarning"
)

TYPES = ["e2m1", "e2m3", "e3m2", "e4m3", "e5m2"]
MX = ["mxfp8", "mxfp8_e5m2", "mxfp6", "mxfp6_e2m3", "mxfp4"]
SHAPES = [
    Sm120Config(tile, pingpong) for tile in TILES for pingpong in (False, True) if not (pingpong and tile[0] == 256)
]
SASS = {
    ("e4m3", "e4m3"): ["QMMA.SF.16832.F32.E4M3.E4M3.E8"],
    ("mxfp8", "mxfp8"): ["QMMA.SF.16832.F32.E4M3.E4M3.E8", "LDSM.16.M88.4"],
    ("mxfp6", "mxfp6"): ["QMMA.SF.16832.F32.E3M2.E3M2.E8", "LDSM.U6x16P32TO8"],
    ("mxfp8", "mxfp4"): ["QMMA.SF.16832.F32.E4M3.E2M1.E8", "LDSM.U4x16P64TO8"],
    ("mxfp4", "mxfp4"): ["OMMA.SF.16864.F32.E2M1.E2M1.E8"],
    ("nvfp4", "nvfp4"): ["OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X"],
}


def fits(pair, config):
    return pair[0].endswith("fp4") or config.tile == TILES[0] or (pair[0] == "e4m3" and config.tile == TILES[2])


VARIANTS = [(*pair, config) for pair in SASS for config in SHAPES if fits(pair, config)]


def operand(name, rows, k, seed):
    """Each run of 16 has its own magnitude, so a scale in the wrong place shows."""
    rng = np.random.default_rng(seed)
    sizes = np.exp2(rng.integers(-2, 3, (rows, -(-k // 16)))).repeat(16, axis=1)[:, :k]
    return wb.quantize(rng.normal(size=(rows, k)) * sizes, name)


def check(x, w, config, out_dtype=np.float32):
    """Runs on a card that can, and otherwise in the simulator."""
    result = wb.to_host(kernels.linear(*wb.to_device(x, w, arch=config.arch), out_dtype, config))
    a, b = x.dequantize(np.float64), w.dequantize(np.float64)
    exact, top = a @ b.T, float(ml_dtypes.finfo(out_dtype).max)
    assert result.dtype == out_dtype
    assert_close(result, np.clip(exact, -top, top), 2e-6 * (np.abs(a) @ np.abs(b).T))


def check_machine_code(kernel, *instructions):
    sass = kernel.sass
    assert kernel.arch == "sm_120a" and not kernel.resources.spill_store_bytes and not kernel.notes
    assert all(name in sass for name in (*instructions, "UTMALDG", "USETMAXREG")) and "CALL" not in sass


@pytest.mark.parametrize(("sparse", "instruction"), [(False, "OMMA.SF.16864"), (True, "OMMA.SF.SP.168128")])
def test_a_dgx_spark_gets_the_same_kernels_built_for_it(sparse, instruction):
    x = wb.quantize(np.ones((16, 256)), "mxfp4", block=64 if sparse else 32)
    w = wb.compress(wb.quantize(np.zeros((16, 256)), "mxfp4", block=64)) if sparse else x
    plan = kernels.plan_linear(x, w)
    plan.chip = wb.runtime.Chip("GB10", 121, 48, 99 << 10, 100 << 10, 24 << 20, device=0)
    assert families.choose(plan, None) is plan.family
    plan.family.add(plan, plan.config)
    assert plan.kernel.arch == "sm_121a" and instruction in plan.kernel.sass
    assert "HMMA" not in plan.kernel.sass  # which the software for other targets has


@pytest.mark.parametrize(("x", "w", "config"), VARIANTS, ids=str)
def test_every_format_and_tile(x, w, config):
    """One block makes all tiles, which overhang on every side, and its ring of stages wraps."""
    config, k = config.but(max_blocks=1), 3 * config.tile[2]
    x, w = operand(x, config.tile[0] + 9, k, 1), operand(w, 136, k, 2)
    check(x, w, config, ml_dtypes.bfloat16)
    check_machine_code(kernels.plan_linear(x, w, None, config).kernel, *SASS[x.format.name, w.format.name])


@pytest.mark.gpu("sm_90a")
@pytest.mark.large
@pytest.mark.parametrize(("x", "w", "config"), VARIANTS, ids=str)
def test_the_main_loop_on_an_h100(x, w, config):
    """Every SM has several tiles."""
    check(operand(x, 2500, 1280, 1), operand(w, 3592, 1280, 2), config.but(emulated=True))


@pytest.mark.parametrize(("x", "w", "config"), [("mxfp6", "mxfp4", SHAPES[0]), ("nvfp4", "nvfp4", SHAPES[1])], ids=str)
def test_the_software_twin(place, x, w, config):
    x, w = operand(x, 70, 301, 1), operand(w, 37, 301, 2)
    twin = place.host(kernels.linear(*place(x, w), np.float32, config.but(emulated=True)))
    np.testing.assert_allclose(twin, kernels.linear(x, w, np.float32, config), atol=1e-3, rtol=1e-5)


def pairs(names):
    """All 25 in a long run. Otherwise five, with each type once on each side."""
    return [
        pytest.param(a, b, marks=() if (j - i) % 5 == 2 else pytest.mark.long)
        for (i, a), (j, b) in itertools.product(enumerate(names), repeat=2)
    ]


@pytest.mark.parametrize(("a", "b"), pairs(TYPES))
def test_unscaled_pairs(a, b):
    config = Sm120Config(unit_scales=False)
    x, w = operand(a, 20, 128, 1), operand(b, 24, 128, 2)
    check(x, w, config)
    check_machine_code(kernels.plan_linear(x, w, np.float32, config).kernel, f"QMMA.16832.F32.{a}.{b}".upper())


@pytest.mark.parametrize(("a", "b"), pairs(MX))
def test_mixed_mx_pairs(a, b):
    check(operand(a, 20, 128, 1), operand(b, 24, 128, 2), Sm120Config())


@pytest.mark.parametrize("kind", ["f8f6f4", "mxf8f6f4"])
def test_the_instruction_for_every_pair_of_types(kind):
    pairs = list(itertools.product(TYPES, TYPES))
    sass = sm120_probes.kernel_of("\n".join(sm120_probes.mma_statement(kind, *pair) for pair in pairs)).sass
    found = re.findall(rf"QMMA{'.SF' * (kind != 'f8f6f4')}\.16832\.F32\.(\w+)\.(\w+)", sass)
    assert found == [(a.upper(), b.upper()) for a, b in pairs]


@pytest.mark.parametrize(
    ("x", "w", "shape", "out_dtype", "config"),
    [
        ("e4m3", "e4m3", (33, 48, 160), ml_dtypes.float8_e4m3fn, Sm120Config(stages=2)),
        ("e4m3", "e5m2", (33, 47, 100), ml_dtypes.float8_e5m2, Sm120Config()),
        ("fp8", "mxfp4", (1, 1, 1), np.float16, Sm120Config()),
        ("e2m1", "mxfp4", (5, 260, 77), np.float32, Sm120Config(pingpong=True, max_blocks=1)),
        ("mxfp6", "mxfp8", (130, 12, 259), np.float32, Sm120Config(stages=1)),
        ("nvfp4", "nvfp4", (3, 5, 1000), np.float32, Sm120Config((128, 128, 256))),
    ],
    ids=str,
)
def test_ragged_shapes_and_other_results(x, w, shape, out_dtype, config):
    check(operand(x, shape[0], shape[2], 1), operand(w, shape[1], shape[2], 2), config, out_dtype)


def test_strides_and_stray_bits_do_not_count():
    x, w = operand("mxfp4", 12, 129, 1), operand("mxfp4", 40, 129, 2)
    expected = kernels.linear(x, w, np.float32)
    x.data[:, -1] |= 0x70
    w.data[:, -1] |= 0x70
    np.testing.assert_array_equal(kernels.linear(x.map(np.asfortranarray), w[::-2], np.float32), expected[:, ::-2])


@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_a_nan_spoils_its_row_alone(name):
    values = np.ones((3, 128), np.float32)
    values[1, 40] = np.inf
    result = kernels.linear(wb.quantize(values, name), wb.quantize(np.ones((8, 128)), name), np.float32, SHAPES[0])
    assert np.isnan(result[1]).all() and np.allclose(result[::2], 128)


def test_what_fits():
    for pair, config in itertools.product(SASS, SHAPES):
        if fits(pair, config):
            assert config.design(*pair).stages >= 2 and config.design(*pair).shared_bytes <= 99 * 1024
        else:
            with pytest.raises(ConfigError, match="at most 101,376 on SM120"):
                config.design(*pair)
    assert SHAPES[0].design("mxfp6", "mxfp4").expected_bytes == 128 * 96 + 128 * 64 + 2 * 512


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sm120Config((256, 128, 128), pingpong=True), "256 accumulator registers"),
        (lambda: Sm120Config((64, 64, 64)), "`tile` is one of"),
        (lambda: Sm120Config(stages=0), "positive integer"),
        (lambda: Sm120Config(pingpong="yes"), "True or False"),
        (lambda: Sm120Config().design("nvfp4", "mxfp4"), "no instruction"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


@pytest.mark.parametrize(("kind", "operand"), list(itertools.product(sm120_probes.SCALED_KINDS, "AB")))
def test_selectors_pick_the_documented_bytes(kind, operand):
    byte, thread = 4 - sm120_probes.SCALED_KINDS[kind].scales, 1 if operand == "A" else 3
    *found, _ = sm120_probes.find_scale_sources(kind, operand, byte, thread)
    np.testing.assert_array_equal(found, sm120_probes.scale_sources(kind, operand, byte, thread))


@pytest.mark.parametrize("bits", [4, 6])
def test_ldmatrix_unpacks_our_packing(bits):
    codes = np.random.default_rng(0).integers(0, 2**bits, (32, 16))
    held, _ = sm120_probes.unpack_rows(
        np.pad(formats.pack(codes, bits), [(0, 0), (0, 16 - 2 * bits)], constant_values=255), bits
    )
    np.testing.assert_array_equal(held, codes.reshape(4, 32, 4).swapaxes(0, 1))


def test_the_rules_of_a_packed_tensor_map():
    rows = np.zeros((4, 208), np.uint8)
    for array, box, message in [
        (rows, 96, "whole boxes"),
        (rows[:, :192], 48, "128 elements"),
        (rows[:, :192], 96, "32 bytes"),
        (allocated_at(0, 4 * 224).reshape(4, 224)[:, 16:208], 96, "32 bytes"),
        (allocated_at(16, 4 * 224).reshape(4, 224)[:, 16:208], 96, "32 bytes"),
    ]:
        with pytest.raises(ValueError, match=message):
            wb.TensorMap(array, (4, box), 128, packed=6)
    assert wb.TensorMap(allocated_at(16, 4 * 192).reshape(4, 192), (4, 96), 128, packed=6).pitches == (192,)


@pytest.mark.parametrize("start", [0, 16])
def test_packed_rows_off_32_bytes_are_copied(start):
    x, w = operand("mxfp6", 8, 128, 1), operand("mxfp6", 8, 128, 2)
    wide, launches = allocated_at(start, 8 * 128).reshape(8, 128), []
    for offset in (32, 16):
        wide[:, offset : offset + 96] = w.data
        moved = dataclasses.replace(w, data=wide[:, offset : offset + 96])
        check(x, moved, Sm120Config())
        launches.append(len(kernels.plan_linear(x, moved, np.float32, Sm120Config()).steps))
    assert launches[1] == launches[0] + 1
