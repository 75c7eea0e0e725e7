"""The GEMM for Blackwell's tensor memory. It runs on a B200 if there is one. So far only the simulator has."""

import dataclasses
import itertools

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import BF16, assert_close, assert_product, normal, pair, sum_error, wide
from workbench import kernels, profiling, runtime
from workbench.kernels import ConfigError, Sm100Config
from workbench.kernels.ops.linear import families

pytestmark = pytest.mark.filterwarnings(
    "error::workbench.sim.KernelWarning", "error::workbench.runtime.PerformanceWarning"
)
MX = ["mxfp8", "mxfp8_e5m2", "mxfp6", "mxfp6_e2m3", "mxfp4"]


def placed(*arrays):
    return wb.to_device(*arrays, arch="sm_100a")


def quantized(name, rows, k, seed):
    """Each run of 16 has its own magnitude, so a scale in the wrong place shows."""
    rng = np.random.default_rng(seed)
    sizes = np.exp2(rng.integers(-2, 3, (rows, -(-k // 16)))).repeat(16, axis=1)[:, :k]
    return wb.quantize(rng.normal(size=(rows, k)) * sizes, name)


def check_plain(config, shape, dtype=BF16, orders="CF", out_dtype=np.float32):
    a, b = pair(*shape, dtype, orders)
    assert_product(wb.to_host(kernels.gemm(*placed(a, b), out_dtype=out_dtype, config=config)), a, b)


def check_scaled(names, config, shape, out_dtype=np.float32):
    x, w = (quantized(name, shape[i], shape[2], i) for i, name in enumerate(names))
    result = wb.to_host(kernels.linear(*placed(x, w), out_dtype, config))
    a, b = x.dequantize(np.float64), w.dequantize(np.float64)
    assert result.dtype == out_dtype
    assert_close(result, a @ b.T, 2e-6 * (np.abs(a) @ np.abs(b).T))


@pytest.mark.parametrize(
    ("config", "shape", "more"),
    [
        (Sm100Config(64, stages=2, max_blocks=1), (136, 136, 136), {"out_dtype": BF16}),
        (Sm100Config(64, pair=True, stages=2, max_blocks=2), (140, 131, 130), {"dtype": np.float16, "orders": "FC"}),
    ],
    ids=str,
)
def test_ragged_products_with_several_tiles_a_block(config, shape, more):
    check_plain(config, shape, **more)


@pytest.mark.parametrize(
    ("names", "config", "shape"),
    [
        (("mxfp8", "mxfp4"), Sm100Config(128, stages=2, max_blocks=1), (40, 136, 288)),
        (("nvfp4", "nvfp4"), Sm100Config(256, pair=True), (136, 200, 272)),
    ],
    ids=str,
)
def test_block_scales(names, config, shape):
    check_scaled(names, config, shape)


@pytest.mark.long
@pytest.mark.parametrize(("tile_n", "paired"), list(itertools.product((64, 128, 192, 256), (False, True))))
@pytest.mark.parametrize("orders", ["CF", "FC"])
def test_every_tile(tile_n, paired, orders):
    check_plain(Sm100Config(tile_n, paired, max_blocks=2), (392, 2 * tile_n + 8, 584), orders=orders)


@pytest.mark.long
@pytest.mark.parametrize("names", [*itertools.product(MX, MX), ("nvfp4", "nvfp4")], ids=" by ".join)
def test_every_two_formats(names):
    choice = sum(map(len, names))
    check_scaled(names, Sm100Config(128 << choice % 2, pair=choice % 4 > 1), (136, 136, 320))


@pytest.mark.long
@pytest.mark.parametrize(("tile_n", "paired"), list(itertools.product((128, 256), (False, True))))
@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_every_scaled_tile(name, tile_n, paired):
    check_scaled((name, name), Sm100Config(tile_n, paired, 2, max_blocks=2), (264, 2 * tile_n + 8, 608), BF16)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12))
def test_random_shapes(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(int(side) for side in np.exp(rng.uniform(0, 6, 3)))
    config = Sm100Config(int(rng.choice([128, 256])), pair=bool(rng.integers(2)))
    check_plain(config, shape, orders="".join(rng.choice(["C", "F"], 2)), out_dtype=[BF16, np.float32][seed % 2])
    check_scaled([rng.choice([*MX, "nvfp4"]).item()] * 2, config, shape, [BF16, ml_dtypes.float8_e4m3fn][seed % 2])


def test_a_batch_with_an_epilogue_into_a_transposed_result():
    a, b, bias, c = normal((2, 24, 72), seed=1), normal((2, 72, 40), seed=2), normal(40), normal((24, 40), np.float32)
    *given, addend, out = placed(a, b, bias, c, np.zeros((2, 40, 24), np.float32))
    config = Sm100Config(64, pair=True)
    kernels.gemm(*given, "relu", config=config, alpha=0.5, beta=2, c=addend, out=out.swapaxes(1, 2))
    exact = np.maximum(0.5 * wide(a) @ wide(b) + 2 * c + wide(bias), 0)
    assert_close(wb.to_host(out).swapaxes(1, 2), exact, sum_error(a, b) + 1e-6)


@pytest.mark.long
def test_empty_sides_linear_and_torch():
    import torch

    config, (a, b) = Sm100Config(64), pair(8, 16, 32)
    assert kernels.gemm(a[:0], b, config=config).shape == (0, 16)
    assert (kernels.gemm(a[:, :0], b[:0], normal(16), config=config) == normal(16)).all()
    assert_product(kernels.linear(a, b.T, config=config), a, b)
    x = torch.ones(8, 32, dtype=torch.bfloat16, requires_grad=True)
    kernels.gemm(x, torch.ones(32, 16, dtype=torch.bfloat16), config=config).sum().backward()
    assert (x.grad == 16).all()


def test_the_machine_code_uses_tensor_memory_and_spills_nothing():
    x, config = quantized("nvfp4", 136, 272, 0), Sm100Config(256, pair=True)
    kernel = kernels.plan_linear(x, quantized("nvfp4", 200, 272, 1), np.float32, config).kernel
    assert kernel.arch == "sm_100a" and not kernel.resources.spill_store_bytes and not kernel.notes
    assert all(name in kernel.sass for name in ("UTCOMMA.2CTA", "UTCCP", "LDTM", "UTMALDG"))


def test_no_card_gets_it_by_default():
    x = quantized("mxfp8", 64, 128, 0)
    plan = kernels.plan_linear(x, x, config=Sm100Config())
    plan.chip = dataclasses.replace(runtime.H100, name="B200", capability=100, device=0)
    with pytest.raises(wb.LaunchError, match=r"needs sm_120f.*This GPU multiplies.*with an Sm100Config"):
        families.choose(plan, None)
    assert families.choose(plan, Sm100Config()).arch == "sm_100a"


def test_it_gets_no_predicted_time():
    with pytest.raises(profiling.ProfileError, match="gets no time"):
        profiling.predict(lambda: kernels.gemm(*pair(136, 136, 136), config=Sm100Config(64, stages=2, max_blocks=1)))


def test_columns_of_tensor_memory():
    plain, scaled = Sm100Config().design(), Sm100Config().design("nvfp4")
    assert plain.tmem_parts == {"accumulator 0": range(256), "accumulator 1": range(256, 512)}
    assert [len(columns) for columns in scaled.tmem_parts.values()] == [256, 16, 32]
    assert (plain.stages, Sm100Config(pair=True).design().stages) == (4, 6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sm100Config(96), "tile_n"),
        (lambda: Sm100Config(pair=True, max_blocks=1), "one pair"),
        (lambda: Sm100Config(stages=5).design(), "5 stages of 128x256x64 for bf16 by bf16 need"),
        (lambda: Sm100Config(64).design("mxfp8"), "128 or 256"),
        (lambda: Sm100Config().design("mxfp4", "nvfp4"), "does not multiply"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ConfigError, match=message):
        make()
