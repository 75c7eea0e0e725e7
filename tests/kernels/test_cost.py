"""The one cost model, and the choices of the dense and the sparse GEMM through it."""

import dataclasses
import random
import re
from pathlib import Path

import numpy as np
import pytest

from tests.kernels import cost_sweeps
from workbench.kernels import GemmConfig, SparseConfig
from workbench.kernels.common import cost
from workbench.kernels.ops.gemm import choice
from workbench.kernels.ops.gemm.choice import Table, Task
from workbench.kernels.ops.gemm.mma_choice import without_wgmma
from workbench.kernels.ops.sparse import choice as sparse_choice
from workbench.runtime import H100

ESTIMATES = {
    "gemm": (GemmConfig, lambda task, configs: choice.estimate(Task(**task), Table.of(configs))),
    "sparse": (SparseConfig, lambda shape, configs: sparse_choice.estimate(shape, sparse_choice.table_of(configs))),
}
ESTIMATES["gemm_tuning"] = ESTIMATES["gemm"]


@pytest.mark.parametrize("family", ESTIMATES)
def test_the_choice_is_near_the_best_of_an_h100s_sweep(family):
    score = cost_sweeps.score(family, *ESTIMATES[family])
    assert cost_sweeps.geometric_mean(score.losses) < 1.05, score
    assert score.losses.max() < 1.25, score
    assert np.median(score.errors) < 1.2, score


@pytest.mark.parametrize("family", ESTIMATES)
def test_a_sweep_would_expose_a_blind_choice(family):
    blind = [np.median(times) / times.min() for *_, times in cost_sweeps.read(family, ESTIMATES[family][0])]
    assert cost_sweeps.geometric_mean(blind) > 1.05


def test_no_estimate_beats_the_chips_roofline():
    rng, rates = random.Random(0), cost.rates()
    for _ in range(20):
        m, n, k = (round(2 ** rng.uniform(0, 16)) for _ in range(3))
        least = choice.estimate(Task(m, n, k), choice.candidates(Task(m, n, k))).min()
        assert least > 2 * (m * k + n * k + m * n) / rates["memory"]
        assert least > 2 * m * n * k / (rates["wgmma"] * rates["clock"] * H100.sm_count)


def test_clusters_of_more_than_two_leave_sms_unused():
    assert (cost.resident_clusters(np.array([1, 2, 4, 8]), 132) * [1, 2, 4, 8]).tolist() == [132, 132, 120, 120]
    assert cost.resident_clusters(8, 4) == 1


def test_the_choice_follows_the_shape():
    def chosen(*shape, **more):
        return choice.choose(Task(*shape, **more), H100)

    assert chosen(256, 256, 65536).split_k > 1
    assert chosen(4, 1536, 8960).reduce == "cluster"
    wide = chosen(300, 128256, 4096)  # Three tiles of 128 rows would be a fifth empty.
    assert wide.transposed and wide.schedule(300, 128256, 4096).columns * wide.cluster[1] * wide.tile[1] <= 320
    large = chosen(6144, 6144, 6144)
    assert (large.split_k, large.accumulators >= 128, large.cluster_size) == (1, True, 2)
    assert chosen(8192, 8192, 256, out_itemsize=1, has_bias=True, epilogue_instructions=3).keep_b


def test_any_task_has_candidates_that_can_be_launched():
    rng, kept = random.Random(0), 0
    for _ in range(60):
        shape = [round(2 ** rng.uniform(0, most)) for most in (17, 17, rng.choice([10, 17]))]
        task = Task(
            *shape,
            majors=tuple(rng.choices(["K", "MN"], k=2)),
            out_itemsize=rng.choice([1, 2, 2, 4]),
            out_contiguous=rng.choice(["row", "row", "column", None]),
            out_aligned=rng.random() < 0.8,
            has_bias=rng.random() < 0.3,
            batch=rng.choice([1, 1, 7]),
        )
        sm_count = rng.choice([132, 114, 16])
        table = choice.candidates(task, sm_count)
        for index in rng.choices(range(len(table.tile_m)), k=10):
            config = choice.config_at(table, index, task, sm_count)
            schedule = config.schedule(*shape)
            assert config.tile == (table.tile_m[index], table.tile_n[index], table.tile_k[index])
            assert not config.keep_b or config.stages % schedule.steps == 0, config
            kept += config.keep_b
        assert choice.choose(task, dataclasses.replace(H100, sm_count=sm_count)).form == "wgmma"
    assert kept


def test_the_manuals_example_runs_and_its_count_of_rates_is_right(capsys):
    page = (Path(__file__).parents[2] / "docs" / "cost-model.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out.count("µs: wgmma") == 5
    assert f"Its {len(cost.rates())} rates" in page


def test_a_small_result_multicasts_the_weights_and_not_the_tokens():
    weights, tokens = (GemmConfig(tile=(128, 96, 64), stages=7, persistent=True, cluster=c) for c in ((2, 1), (1, 2)))
    first, second = choice.estimate(Task(450, 3072, 8192), Table.of([weights, tokens]))
    assert weights.sent_bytes > tokens.sent_bytes and first < second


@pytest.mark.parametrize(
    ("shape", "form", "tile", "split_k"),
    [
        ((4096, 4096, 4096), "mma_prefetch", (128, 256), 1),
        ((600, 3072, 3072), "mma_prefetch", (128, 128), 1),  # 120 tiles are nearly one for each SM
        ((1488, 3584, 14336), "mma_prefetch", (128, 128), 1),  # 168 wide ones would take two waves
        ((128, 512, 8192), "mma_prefetch", (64, 64), 8),
        ((1, 4096, 4096), "mma", (16, 64), 4),
    ],
)
def test_without_wgmma_the_tile_fits_the_waves(shape, form, tile, split_k):
    config = without_wgmma(*shape, 1, H100)
    assert (config.form, config.tile[:2], config.split_k) == (form, tile, split_k)
