import numpy as np
import pytest

import workbench as wb
from tests.kernels import cost_sweeps
from tests.kernels.softmax import assert_attention, by_torch
from tests.kernels.support import BF16, bits, normal, wide
from workbench import kernels
from workbench.kernels import AttentionConfig, ConfigError
from workbench.kernels.ops.attention import choice
from workbench.runtime import H100

# Few blocks, so that each goes from tile to tile and its rings wrap round.
LARGEST = {config.dim: config.but(max_blocks=2) for config in choice.CANDIDATES}
NARROW, WIDE = LARGEST[64], LARGEST[128]


def inputs(queries, keys, dim, dtype=BF16, batch=1, heads=1, kv_heads=1):
    q = normal((batch, heads, queries, dim), dtype, 1)
    return q, *(normal((batch, kv_heads, keys, dim), dtype, seed) for seed in (2, 3))


def check(place, q, k, v, causal=False, **options):
    result = place.host(kernels.attention(*place(q, k, v), causal, **options))
    assert result.dtype == q.dtype
    assert_attention(result, q, k, v, causal, options.get("scale"))
    return result


@pytest.mark.parametrize(
    ("config", "dtype", "causal"),
    [(WIDE, BF16, False), (WIDE, np.float16, True), (NARROW, BF16, True), (NARROW, np.float16, False)],
    ids=str,
)
def test_grouped_heads_with_ragged_ends(place, config, dtype, causal):
    check(place, *inputs(200, 270, config.dim, dtype, heads=2), causal, config=config)


@pytest.mark.parametrize(
    ("queries", "keys", "causal"), [(1, 1, False), (1, 130, True), (129, 5, True), (128, 128, True), (3, 257, False)]
)
def test_any_lengths_with_the_default_configuration(place, queries, keys, causal):
    check(place, *inputs(queries, keys, 64), causal)


def test_dimension_256(place):
    check(place, *inputs(100, 100, 256, heads=2), True, config=LARGEST[256].but(max_blocks=1))


@pytest.mark.parametrize(("group", "queries"), [(7, 50), (3, 100)])
def test_a_groups_heads_share_tiles_which_may_end_in_half_a_step(place, group, queries):
    config = AttentionConfig(64, 128, 48, max_blocks=3, half_steps=True)
    q, k, v = inputs(queries, queries, 64, heads=2 * group, kv_heads=2)
    with wb.watch() as runs:
        check(place, q, k, v, True, config=config)
    steps = choice.Task(2, group, queries, queries, 64, True).tile_steps(config)
    assert len(steps) == -(-group * -(-queries // 16) // 8) and (steps % 1).any()
    if runs[-1].report:
        assert runs[-1].report.counts["flops"] == round(2 * steps.sum() * 4 * 128 * 48 * 64)


def test_each_head_of_each_sequence_finds_its_keys(place):
    check(place, *inputs(9, 20, 64, batch=3, heads=6, kv_heads=2))


@pytest.mark.parametrize("dim", [8, 40, 72, 96, 136, 200])
def test_shorter_heads(place, dim):
    check(place, *inputs(20, 30, dim, heads=2, kv_heads=2))


@pytest.mark.parametrize(
    "config",
    [
        AttentionConfig(64, 64, 16, stages=2, headroom=0, max_blocks=1),
        AttentionConfig(64, 128, 48, stages=3, pingpong=True, overlap=False, headroom=15, max_blocks=3),
    ],
    ids=str,
)
def test_other_configurations(place, config):
    q, k, v = inputs(150, 100, 64, np.float16, heads=2)
    check(place, q * 4, k, v, True, config=config)


@pytest.mark.parametrize(
    ("dtype", "factor", "sign"),
    [(np.float16, 6, 1), (np.float16, 10_000, 1), (np.float16, 10_000, -1), (BF16, 1e17, 1), (BF16, 2, -1)],
)
def test_large_logits_of_either_sign(place, dtype, factor, sign):
    q, k, v = inputs(40, 300, 64, np.float32)
    if sign < 0:  # every logit is far below zero
        q, k = abs(q), -abs(k)
    q, k, v = (x.astype(dtype) for x in (q * factor, k * factor, v))
    assert np.isfinite(check(place, q, k, v).astype(np.float32)).all()


@pytest.mark.parametrize("slope", [0.02, 1, 64, -64, 2.0**40])
@pytest.mark.parametrize("queries", [16, 17])  # the kernel for few queries, and the other
def test_logits_that_climb_or_fall_from_step_to_step(place, slope, queries):
    """Each logit is one exact product, so the check has no slack for their error."""
    q, k, v = inputs(queries, 400, 64)
    q[:], k[:] = 0, 0
    q[..., 0], k[..., 0] = 2.0 ** (np.arange(queries) % 4), slope * (np.arange(400) // 3 - 70)
    assert_attention(place.host(kernels.attention(*place(q, k, v))), q, k, v, exact_logits=True)


@pytest.mark.parametrize("lowest", [-24, 4])
def test_a_weight_that_outweighs_all_others_is_exact_though_the_row_max_lags(place, lowest):
    """Key 200's logit is 15 to 21 above the others', so the result is its value, with no error from its rounding."""
    q, k, v = inputs(64, 300, 64)
    q[:], k[:] = 0, 0
    q[..., 0], q[..., 1], k[..., 0], k[..., 200, 1] = 8, np.linspace(120, 168, 64), lowest, 1
    v[..., 200, :] = np.linspace(1.75, 1.99, 64)
    assert (place.host(kernels.attention(*place(q, k, v))) == v[..., 200, :]).all()


@pytest.mark.parametrize("size", [2.0**-100, 2.0**115])
def test_headroom_leaves_room_for_tiny_and_huge_values(place, size):
    """Half the rows find weights 2^30 times their first step's, and so never rescale."""
    q, k, v = inputs(20, 300, 64)
    q[..., 0], k[..., 0] = 0, 0
    q[..., ::2, 0], k[..., 200:, 0] = 16, 10
    result = place.host(kernels.attention(*place(q, k, (wide(v) * size).astype(BF16))))
    assert_attention((wide(result) / size).astype(BF16), q, k, v)


@pytest.mark.parametrize("hidden", [slice(128), slice(299), slice(100, 260), slice(None)], ids=str)
@pytest.mark.parametrize("causal", [False, True])
def test_scores_of_minus_infinity_get_no_weight_as_in_torch(place, hidden, causal):
    """A row that has no other score gives zeros."""
    q, k, v = inputs(300, 300, 64)
    q[..., 0], k[..., hidden, 0] = 1, -np.inf
    exact = by_torch(q, k, v, causal)
    assert np.isfinite(exact).all()
    result = place.host(kernels.attention(*place(q, k, v), causal))
    np.testing.assert_allclose(wide(result), exact, rtol=2**-7, atol=0.01)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_hidden_value_that_is_not_finite_spoils_no_row_that_torch_keeps(place, value):
    q, k, v = inputs(300, 300, 64)
    v[0, 0, 290, 5] = value
    spoilt = ~np.isfinite(wide(place.host(kernels.attention(*place(q, k, v), True, config=AttentionConfig(64)))))
    assert not np.isfinite(by_torch(q, k, v, True)[spoilt]).any()
    assert np.argwhere(spoilt[0, 0]).tolist() == [[row, 5] for row in range(256, 300)]


def test_a_scale(place):
    check(place, *inputs(20, 30, 64), scale=0.9)


def test_a_row_does_not_depend_on_later_tokens_or_on_the_tile(place):
    q, k, v = inputs(200, 200, 64)
    first = check(place, q, k, v, True)
    for x in q, k, v:
        x[:, :, 150:] *= 50
    second = check(place, q, k, v, True, config=NARROW)
    assert np.array_equal(bits(first[:, :, :150]), bits(second[:, :, :150]))


@pytest.mark.parametrize("causal", [False, True])
def test_a_tile_with_empty_strips_changes_no_bit(place, causal):
    """Two of the three consumers have no queries in one tile: in the first with `causal`, and else in the last."""
    q, k, v = inputs(250, 250, 64)
    three = LARGEST[64].but(max_blocks=1)
    assert choice.Task(1, 1, 250, 250, 64, causal).padding(three) == 8 * causal
    assert np.array_equal(bits(check(place, q, k, v, causal, config=three)), bits(check(place, q, k, v, causal)))


def test_a_nan_stays_in_its_row_and_its_head(place):
    q, k, v = inputs(20, 30, 64, heads=2, kv_heads=2)
    q[0, 0, 3, 0] = v[0, 1, 0] = np.nan
    bad = np.isnan(place.host(kernels.attention(*place(q, k, v))).astype(np.float32))[0]
    assert bad[1].all() and bad[0, 3].all() and bad[0].sum() == 64


@pytest.mark.parametrize(
    ("view", "copies"),
    [
        (lambda x: x[:, :2, :20, :64], 0),
        (lambda x: x.swapaxes(1, 2)[:, :2, :20, 8:72], 0),
        (lambda x: x[:, ::10, :20, 1:65], 3),
        (lambda x: x[:, :2, :20, ::2], 3),
    ],
    ids=["slices", "length-before-heads", "misaligned", "gaps"],
)
def test_strides(place, view, copies):
    whole = [normal((2, 20, 20, 128), seed=seed) for seed in range(3)]
    arrays = [view(x) for x in place(*whole)]
    assert_attention(place.host(kernels.attention(*arrays)), *map(view, whole))
    assert len(kernels.plan_attention(*arrays).steps) == 1 + copies


def test_reversed_and_broadcast_host_arrays():
    q, k, v = inputs(20, 30, 64, batch=2, heads=2, kv_heads=2)
    q, k, v = q[::-1, :, ::-1], np.broadcast_to(k[:1, :1], k.shape), np.broadcast_to(v[:, :, :1], v.shape)
    assert_attention(kernels.attention(q, k, v), q, k, v)


@pytest.mark.parametrize("shape", [(0, 2, 5, 64), (1, 0, 5, 64), (1, 2, 0, 64), (0, 2, 1, 64)])
def test_no_queries(place, shape):
    q, k = np.zeros(shape, BF16), np.zeros((shape[0], 1, 4, 64), BF16)
    assert place.host(kernels.attention(*place(q, k, k))).shape == shape


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu("sm_90a"))])
@pytest.mark.parametrize(("queries", "keys"), [(20, 50), (50, 20)])
def test_causal_is_aligned_as_in_torch(on_gpu, queries, keys):
    torch = pytest.importorskip("torch")
    arrays = inputs(queries, keys, 64, np.float32, batch=2, heads=4, kv_heads=2)
    q, k, v = (torch.from_numpy(x).to("cuda" if on_gpu else "cpu", torch.bfloat16) for x in arrays)
    k = k[:1].expand(k.shape)
    result = kernels.attention(q, k, v, causal=True)
    exact = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), is_causal=True, enable_gqa=True
    )
    assert (result.dtype, result.device) == (q.dtype, q.device)
    torch.testing.assert_close(result.double(), exact, rtol=2**-8, atol=0.01)


@pytest.mark.large
@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize(("dim", "causal"), [(64, False), (64, True), (128, False), (128, True), (256, True)])
def test_many_tiles_for_each_block_give_the_same_bits_every_time(dim, causal):
    q, k, v = inputs(1100, 1100, dim, batch=4, heads=16, kv_heads=4)
    arrays = wb.to_device(q, k, v, arch="sm_90a")
    first, *others = (wb.to_host(x) for x in [kernels.attention(*arrays, causal) for _ in range(4)])
    assert all(np.array_equal(bits(first), bits(other)) for other in others)
    assert_attention(first[3:, 14:], q[3:, 14:], k[3:, 3:], v[3:, 3:], causal)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(30))
def test_random_problems(place, seed):
    rng = np.random.default_rng(seed)
    queries, keys, kv_heads, group, batch = (int(rng.integers(1, top)) for top in (400, 400, 3, 6, 3))
    configs = [*choice.CANDIDATES, *kernels.ATTENTION_STEPS.values()]
    config = configs[seed % len(configs)].but(max_blocks=int(rng.integers(1, 6)))
    q, k, v = inputs(queries, keys, config.dim, np.float16, batch, kv_heads * group, kv_heads)
    check(place, q * np.float16(rng.choice([1, 8, 500])), k, v, bool(rng.integers(2)), config=config)


def test_only_the_result_is_written_and_hidden_steps_are_skipped():
    q, k, v = inputs(384, 384, 64)
    with wb.watch() as runs:
        result = kernels.attention(q, k, v, causal=True, config=AttentionConfig(64))
    counts = runs[-1].report.counts
    assert counts["global_write_bytes"] == result.nbytes
    assert counts["flops"] == (1 + 2 + 3) * 4 * 128 * 128 * 64
    assert counts["shared_wavefronts"] == counts["ideal_wavefronts"]


@pytest.mark.parametrize("config", [WIDE, NARROW, LARGEST[256].but(max_blocks=1)], ids=str)
def test_the_tuned_kernels_neither_spill_nor_serialise(config):
    kernel = kernels.plan_attention(*inputs(8, 8, 64), causal=True, config=config).kernel
    assert not kernel.notes and not kernel.resources.spill_store_bytes


def test_the_default_tile_follows_the_shape():
    def queries(layers, length, causal):
        return choice.choose(choice.Task(layers, 1, length, length, 64, causal), H100).queries

    assert (queries(64, 4096, False), queries(768, 197, False), queries(8, 512, False)) == (192, 128, 64)


def test_the_choice_is_near_the_best_of_an_h100s_sweep():
    def estimates(task, configs):
        return [choice.estimate(choice.Task(**task), config, H100.sm_count) for config in configs]

    score = cost_sweeps.score("attention", AttentionConfig, estimates)
    assert cost_sweeps.geometric_mean(score.losses) < 1.035 and score.losses.max() < 1.15, score
    assert np.median(score.errors) < 1.2, score


def test_the_defaults_of_a_dimension_have_one_width_of_step():
    """Or a row's bits would depend on how many other queries there are."""
    assert sorted(dim for dim, _ in {(config.dim, config.keys) for config in choice.CANDIDATES}) == [64, 128, 192, 256]


@pytest.mark.parametrize(
    ("layers", "group", "length", "dim"), [(64, 1, 4096, 128), (64, 1, 1557, 256), (16, 5, 7441, 128)]
)
def test_causal_tiles_are_shared_out_evenly(layers, group, length, dim):
    task = choice.Task(layers, group, length, length, dim, True)
    steps = task.tile_steps(choice.choose(task, H100))
    assert 1 <= choice.deal(task, steps, 132, H100.l2_bytes).busiest(steps) / (layers * steps.sum() / 132) < 1.04


def test_long_heads_go_in_bands_that_fit_l2():
    task = choice.Task(16, 1, 16384, 16384, 128, True)
    assert choice.deal(task, task.tile_steps(choice.choose(task, H100)), 132, H100.l2_bytes).schedule.band == 2


def zeros(*shape, dtype=BF16):
    return np.zeros(shape, dtype)


GOOD = zeros(1, 2, 4, 64)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"q": GOOD[0]}, ValueError, r"`q` has the axes \(batch, heads, length, dim\)"),
        ({"v": GOOD.astype(np.float32)}, TypeError, "`v` must be bfloat16 or float16"),
        ({"k": GOOD.astype(np.float16)}, TypeError, "one type"),
        ({"v": zeros(1, 2, 5, 64)}, ValueError, "`k` and `v` must have one shape"),
        ({"q": zeros(2, 2, 4, 64)}, ValueError, "agree in batch and dim"),
        ({"q": zeros(1, 3, 4, 64)}, ValueError, "3 heads of `q` must be a multiple of the 2"),
        (dict.fromkeys("qkv", zeros(1, 2, 4, 264)), ValueError, "up to 256, not 264"),
        (dict.fromkeys("qkv", zeros(1, 2, 4, 20)), ValueError, "multiple of 8"),
        (dict.fromkeys("kv", zeros(1, 2, 0, 64)), ValueError, "at least one key"),
        ({"scale": 0}, ValueError, "positive number"),
        ({"scale": [1]}, ValueError, "positive number"),
        ({"causal": np.ones((4, 4), bool)}, TypeError, "no other mask"),
        ({"config": kernels.GemmConfig()}, TypeError, "AttentionConfig"),
        (dict.fromkeys("qkv", zeros(1, 2, 4, 128)) | {"config": NARROW}, ConfigError, "up to 64"),
        ({"q": [1.0]}, TypeError, "Expected an array"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        kernels.attention(**dict.fromkeys("qkv", GOOD) | arguments)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"keys": 256}, "256 registers a thread for O, S, P"),
        ({"queries": 192, "keys": 96}, "there is room for"),
        ({"stages": 7}, "bytes of shared memory"),
        ({"keys": 100}, "multiple of 16 from 16 to 256, not 100"),
        ({"dim": 96}, "64, 128, 192, 256"),
        ({"headroom": 33}, "from 0 to 32"),
        ({"max_blocks": 0}, "positive integer"),
    ],
)
def test_impossible_configurations(options, words):
    with pytest.raises(ConfigError, match=words):
        AttentionConfig(**options)
