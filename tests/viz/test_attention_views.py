import numpy as np
import pytest
import torch

from workbench import viz
from workbench.kernels import AttentionConfig


def test_tiles_show_the_diagonal_and_the_ragged_end():
    config = AttentionConfig(64, 192)
    assert viz.attention_tiles(config, 384, 384, causal=True).panels[0]["step is"].tolist() == [[1, 1, 2], [0, 1, 1]]
    assert viz.attention_tiles(config, 100, 300).panels[0]["step is"].tolist() == [[0, 0, 1]]


def test_only_a_16_bit_operand_lies_as_the_accumulator_does():
    assert [viz.handover(element).panels[1].marked.sum() for element in ("bf16", "tf32", "e4m3")] == [0, 384, 384]
    scores, weights = viz.handover().panels
    assert (scores["lane"][9, 21], scores["register"][9, 21], weights["register"][9, 21]) == (6, 11, 5)


@pytest.mark.parametrize("headroom", [0, 3, 8])
def test_online_softmax_ends_as_softmax(headroom):
    scores = np.random.default_rng(headroom).normal(0, 6, (5, 18))
    _, weights, kept = viz.softmax_step(scores, 4, headroom).panels
    assert np.allclose(weights["weight"] / kept["value"][:, 2:], 2**scores / (2**scores).sum(axis=1, keepdims=True))
    assert weights["weight"].max() <= 2**headroom


def test_the_budget_adds_up_or_names_its_limit():
    view = viz.explore_attention_budget()
    assert "O 64 + S 64 + P 32 + Q 32" in view.result.panels[0].title
    view.set(stages=8)
    assert "bytes of shared memory" in view.error


def test_shares_run_on_through_the_sequences():
    assert viz.mla_shares([130, 0, 65], 3).panels[0]["share"].tolist() == [[0, 0, 1], [1, None, None], [2, 2, None]]


@pytest.mark.parametrize(
    "draw",
    [
        lambda: viz.handover("f64"),
        lambda: viz.softmax_step([[1, 2]], 1),
        lambda: viz.softmax_step([[1, np.nan]], 0),
        lambda: viz.softmax_step([[1, np.inf]], 0),
        lambda: viz.softmax_step([[1, 2]], 0, headroom=-1),
        lambda: viz.softmax_step(np.ma.masked_equal([[1, 2]], 2), 0),
        lambda: viz.softmax_step([[1, 2]], 0, values=[1]),
        lambda: viz.mla_shares([5], 0),
        lambda: viz.mla_shares([], 2),
        lambda: viz.attention_tiles(AttentionConfig(), 1 << 30, 1 << 30),
    ],
)
def test_impossible_pictures_are_refused(draw):
    with pytest.raises(ValueError):
        draw()


@pytest.mark.parametrize("seed", range(12))
def test_every_step_of_masked_scores_is_torchs_softmax_of_the_keys_so_far(seed):
    rng = np.random.default_rng(seed)
    keys, headroom = int(rng.integers(1, 19)), [0, 3, 8][seed % 3]
    seen = [np.tri(6, keys), np.tri(6, keys, -1), 1 - np.tri(6, keys, 3), rng.random((6, keys)) < 0.5][seed % 4]
    scores = np.where(seen, rng.normal(0, 6, (6, keys)), -np.inf)
    old, values = np.full(6, -np.inf), rng.normal(size=keys)
    for step in range(-(-keys // 4)):
        grid, so_far = viz.softmax_step(scores, step, headroom, values), scores[:, : 4 * step + 4]
        (_, weights, kept, _, result), width = grid.panels, so_far.shape[1]
        # With V the identity, attention hands back its weights.
        zeros, mask = torch.zeros(1, 6 + width, 1, dtype=torch.float64), torch.tensor(so_far * np.log(2))
        right = torch.nn.functional.scaled_dot_product_attention(
            zeros[:, :6], zeros[:, 6:], torch.eye(width, dtype=torch.float64)[None], mask
        )[0]
        np.testing.assert_allclose(weights["weight / row sum"][:, :width], right, atol=1e-12)
        np.testing.assert_allclose(result["value"][:, 1], right.numpy() @ values[:width], atol=1e-12)
        row_max, rescale, row_sum = kept["value"].data.T
        np.testing.assert_allclose(weights["weight"].sum(axis=1), row_sum)
        np.testing.assert_allclose((2**so_far).sum(axis=1), row_sum * 2**row_max)
        np.testing.assert_allclose(rescale * 2**row_max, 2**old)
        assert ((row_max <= so_far.max(axis=1)) & (so_far.max(axis=1) <= row_max + headroom)).all()
        assert (kept.marked[:, 0] == (row_max != old)).all() and "nan" not in grid.svg()
        old = row_max
    np.testing.assert_allclose(result["value"][:, 1], result["value"][:, 2], atol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_a_step_is_whole_masked_or_skipped_as_its_scores_are(seed):
    rng = np.random.default_rng(seed)
    config = AttentionConfig(64, int(rng.choice([64, 128, 192])), int(rng.choice([64, 96, 128])))
    (queries, keys), causal = rng.integers(1, 600, 2).tolist(), seed % 4 > 0
    seen = np.zeros((queries, keys + config.keys), bool)
    seen[:, :keys] = np.tri(queries, keys) if causal else True
    for (tile, step), kind in np.ndenumerate(viz.attention_tiles(config, queries, keys, causal).panels[0]["step is"]):
        part = seen[tile * config.queries :, step * config.keys :][: config.queries, : config.keys]
        assert kind == (0 if part.all() else 1 if part.any() else 2)
