"""`kernels.linear` with a 2:4 sparse `w`, element by element against float64."""

import math
import re

import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import BF16, assert_close, assert_product, bits, normal, sum_error, wide
from workbench import kernels, runtime
from workbench.kernels import ConfigError, SparseConfig
from workbench.kernels.ops.sparse import choice

pytestmark = pytest.mark.filterwarnings("error")  # of the simulator, and of ptxas


def operands(m, n, k, dtype=BF16):
    """Some groups of `w` have one non-zero, or none."""
    w = wb.prune(normal((n, k), dtype, 2))
    w[abs(wide(w)) < 0.5] = 0
    return normal((m, k), dtype, 1), w


def product(place, x, w, **options):
    x, w = place(x, w)
    return place.host(kernels.linear(x, wb.compress(w), **options))


CASES = [
    (SparseConfig(tile=(256, 192, 64), cluster=(2, 1), max_blocks=2), (200, 520, 70), BF16, BF16),
    (SparseConfig(tile=(128, 64, 64), stages=2, max_blocks=1), (70, 136, 330), np.float16, np.float16),
    (SparseConfig(tile=(128, 48, 128), cluster=(2, 2)), (100, 264, 150), BF16, BF16),
    (SparseConfig(tile=(64, 16, 256), cluster=(1, 2)), (40, 75, 300), BF16, BF16),
    (SparseConfig(tile=(64, 32, 64)), (33, 80, 64), np.float16, np.float32),
    (SparseConfig(tile=(64, 8, 128), split_k=3), (5, 130, 900), BF16, BF16),
    (SparseConfig(tile=(128, 32, 64), split_k=4), (40, 131, 260), BF16, np.float32),  # 5 steps make 3 parts
    (SparseConfig(tile=(64, 16, 64), split_k=2), (9, 64, 60), BF16, BF16),  # 1 step makes 1
    (SparseConfig("mma"), (130, 140, 270), BF16, BF16),
    (SparseConfig("mma", (64, 8, 64), stages=2), (11, 70, 201), np.float16, np.float32),
    (SparseConfig("mma", (32, 32, 64), stages=5), (33, 17, 3), BF16, np.float16),
]


@pytest.mark.parametrize(("config", "shape", "dtype", "out_dtype"), CASES, ids=[str(case[0]) for case in CASES])
def test_every_element_is_right(place, config, shape, dtype, out_dtype):
    x, w = operands(*shape, dtype)
    result = product(place, x, w, config=config, out_dtype=out_dtype)
    assert result.dtype == out_dtype
    assert_product(result, x, w.T)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 200, 1030), (90, 136, 100)])
def test_the_default_configuration_is_right(place, shape):
    x, w = operands(*shape)
    assert_product(product(place, x, w), x, w.T)


def test_both_instructions_give_the_same_bits(place):
    x, w = operands(33, 80, 192, np.float16)
    configs = SparseConfig(tile=(64, 32, 64)), SparseConfig("mma", (64, 8, 64), stages=2)
    first, second = (product(place, x, w, config=config, out_dtype=np.float32) for config in configs)
    assert np.array_equal(bits(first), bits(second))


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize(("config", "shape", "dtype", "out_dtype"), CASES, ids=[str(case[0]) for case in CASES])
def test_the_gpu_gives_the_simulators_bits(config, shape, dtype, out_dtype):
    x, w = operands(*shape, dtype)
    given = x, wb.compress(w)
    results = [kernels.linear(*pair, out_dtype, config) for pair in (given, wb.to_device(*given, arch="sm_90a"))]
    assert np.array_equal(bits(results[0]), bits(wb.to_host(results[1])))


@pytest.mark.parametrize("config", [CASES[4][0], CASES[9][0]], ids=str)
def test_x_may_have_any_strides_and_batch_axes(place, config):
    x, w = operands(12, 80, 66, np.float16)
    sparse, wider, columns = place(wb.compress(w), np.pad(x, ((0, 0), (1, 2))), np.ascontiguousarray(x.T))
    for view in wider[:, 1:-2], columns.T, place(x).reshape(3, 4, 66):
        result = place.host(kernels.linear(view, sparse, np.float32, config))
        assert result.shape == (*view.shape[:-1], 80)
        assert_product(result.reshape(12, 80), x, w.T)


@pytest.mark.parametrize("shape", [(0, 8, 8), (8, 0, 8), (8, 8, 0)])
def test_a_side_may_be_empty(place, shape):
    result = product(place, *operands(*shape))
    assert result.shape == shape[:2] and not wide(result).any()


def test_a_column_that_is_not_stored_is_never_multiplied(place):
    """So an infinity in `x` meets no zero there, where a dense product gives NaN."""
    x, w = np.ones((1, 4), np.float16), np.array([[0, 2, 0, 3], [1, 0, 0, 1], [0, 0, 0, 1]], np.float16)
    x[0, 0] = np.inf
    result = product(place, x, w, config=CASES[4][0], out_dtype=np.float32)
    assert np.array_equal(result, [[5, np.inf, np.nan]], equal_nan=True)  # The last row stores the zero in column 0.


@pytest.mark.parametrize(
    ("x_name", "w_name", "block", "shape"),
    [
        ("mxfp8", "mxfp8", 64, (20, 40, 333)),
        ("mxfp8_e5m2", "mxfp8", 64, (9, 33, 64)),
        ("mxfp8", "mxfp8_e5m2", 64, (9, 16, 130)),
        ("mxfp4", "mxfp4", 64, (20, 40, 651)),
        ("nvfp4", "nvfp4", 32, (20, 40, 600)),
    ],
)
def test_sm120s_block_scaled_form_is_right_in_the_simulator(x_name, w_name, block, shape):
    x, w = (wide(side) for side in operands(*shape))
    for seed, side in enumerate((x, w)):  # Each block gets a scale of its own.
        exponents = np.random.RandomState(seed).randint(-3, 4, (len(side), -(-shape[2] // block)))
        side *= 2.0 ** exponents.repeat(block, axis=1)[:, : shape[2]]
    x, w = wb.quantize(x, x_name, block=block), wb.quantize(wb.prune(w, pairs="fp4" in w_name), w_name, block=block)
    config = SparseConfig("mma", (32, 32, 64))
    result = kernels.linear(x, wb.compress(w), np.float32, config)
    a, b = x.dequantize(np.float64), w.dequantize(np.float64).T
    assert_close(result, a @ b, sum_error(a, b))
    assert re.search(
        r"[QO]MMA\.SF\.SP|[QO]MMA\.SP\.SF", kernels.plan_linear(x, wb.compress(w), np.float32, config).kernel.sass
    )


def test_the_largest_tile_compiles_to_sparse_wgmmas_without_spills():
    x, w = operands(*CASES[0][1])
    kernel = kernels.plan_linear(x, wb.compress(w), config=CASES[0][0]).kernel
    assert kernel.sass.count("HGMMA.SP.64x192x32") == 4 and "STSM.16.MT88.4" in kernel.sass
    assert not kernel.resources.spill_store_bytes and not kernel.notes


def test_the_simulator_names_an_impossible_code():
    x, w = operands(33, 80, 64, np.float16)
    sparse = wb.compress(w)
    sparse.metadata[0, 0, 0] |= 0xF
    with pytest.raises(wb.KernelFault, match="row 0, columns 0 to 3 the sparsity code 0b1111"):
        kernels.linear(x, sparse, np.float32, CASES[4][0])


def test_operands_that_no_kernel_takes_are_refused():
    x, w = operands(8, 16, 128)
    sparse, scaled = wb.compress(w), wb.compress(wb.quantize(w, "mxfp8", block=64))
    for error, message, arguments in [
        (TypeError, "Only `w` can be sparse", (sparse, x)),
        (TypeError, "float16 by 2:4 sparse bfloat16", (x.astype(np.float16), sparse)),
        (TypeError, "mxfp8 by 2:4 sparse mxfp8 .*`block=64`", (wb.quantize(x, "mxfp8"), scaled)),
        (TypeError, "with a SparseConfig.*wb.compress", (x, w, None, SparseConfig())),
        (TypeError, "2:4 sparse bfloat16 with a GemmConfig", (x, sparse, None, kernels.GemmConfig())),
        (ValueError, "both must end in K", (x[:, :64], sparse)),
        (ConfigError, "no wgmma", (wb.quantize(x, "mxfp8", block=64), scaled, None, SparseConfig())),
    ]:
        with pytest.raises(error, match=message):
            kernels.linear(*arguments)


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("config", [None, SparseConfig("mma")])
def test_an_h100_refuses_the_block_scaled_form(config):
    x, w = (wb.quantize(side, "mxfp8", block=64) for side in operands(8, 16, 128))
    with pytest.raises(wb.LaunchError, match=r"needs sm_120f.*wb\.to_host"):
        kernels.linear(*wb.to_device(x, wb.compress(w)), config=config)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"form": "dense"}, "'wgmma' or 'mma'"),
        ({"tile": (256, 256, 64)}, "256 accumulator registers"),
        ({"tile": (96, 128, 64)}, "rows of w, `tile` is one of 64, 128, 256"),
        ({"tile": (128, 128)}, "3 integers"),
        ({"tile": (256, 192, 64), "stages": 6}, "6 stages of 256x192x64 need"),
        ({"tile": (64, 8, 64), "cluster": (2, 1)}, "cannot share 8 rows"),
        ({"stages": 1}, "from 2 to 32"),
        ({"form": "mma", "split_k": 2}, "belong to the form 'wgmma'"),
        ({"cluster": (2, 1), "split_k": 2}, "takes no `cluster`"),
    ],
)
def test_an_impossible_configuration_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        SparseConfig(**options)


def test_a_configuration_is_chosen_for_any_shape():
    rng = np.random.RandomState(0)
    for shape in (2.0 ** rng.uniform(0, 17, (40, 3))).astype(int).tolist():
        *heads, _ = parts = choice.choose(tuple(shape), runtime.H100)
        assert sum(rows for rows, _ in parts) == shape[0] and all(rows > 0 for rows, _ in parts)
        assert all(rows % (config.tile[1] * config.cluster[1]) == 0 for rows, config in heads)
        [(_, config)] = choice.choose(tuple(shape), runtime.H100, scaled=True)
        assert config.shared_bytes <= runtime.shared_limit("sm_120a")


def test_a_last_wave_that_would_be_half_empty_gets_smaller_tiles():
    (rows, head), (_, tail) = choice.choose((8192, 8192, 8192), runtime.H100)
    assert head.schedule(rows, 8192, 8192).count * head.cluster_size % 132 > 120
    assert math.prod(tail.tile[:2]) < math.prod(head.tile[:2])


@pytest.mark.parametrize("tail", [CASES[5][0], CASES[1][0]], ids=str)
def test_two_launches_share_the_rows_of_x(place, monkeypatch, tail):
    monkeypatch.setattr(choice, "choose", lambda *_: [(192, CASES[0][0]), (11 + tail.split_k, tail)])
    x, w = operands(203 + tail.split_k, 72, 650)
    with wb.watch() as runs:
        assert_product(product(place, x, w), x, w.T)
    assert len(runs) >= 2


@pytest.mark.gpu("sm_90a")
@pytest.mark.large
@pytest.mark.parametrize("shape", [(2100, 4200, 1100), (2500, 4096, 1024), (16, 4096, 4104), (300, 2048, 2048)])
def test_a_large_product_is_right(shape):
    x, w = wb.to_device(normal(shape[::2], seed=1), normal(shape[1:], seed=2), arch="sm_90a")
    w = wb.prune(w)
    assert_product(wb.to_host(kernels.linear(x, wb.compress(w))), wb.to_host(x), wb.to_host(w).T)
