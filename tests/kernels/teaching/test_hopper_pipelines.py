"""Pipelines read from traces and stamps, and budgets."""

import itertools

import numpy as np
import pytest

import workbench as wb
from workbench import exercises, kernels
from workbench.kernels import ConfigError, GemmConfig, hopper
from workbench.profiling import stamps

SMALL = GemmConfig(tile=(128, 64, 64), stages=2, persistent=True, max_blocks=1)
CONFIGS = [SMALL, SMALL.but(pingpong=True, stages=3, store="tma"), SMALL.but(cluster=(2, 1), max_blocks=2)]


def lives(history):
    """For each stage, the states that it goes through, with the load that it holds and its barriers' phases."""
    by_stage = zip(*(moment.stages for moment in history.moments), strict=True)
    return [
        [key for key, _ in itertools.groupby((s.state, s.load, s.full_phase, s.empty_phase) for s in stages)]
        for stages in by_stage
    ]


def expected_lives(stages, loads):
    return [
        [("empty", None, 0, 0)]
        + [
            state
            for lap, load in enumerate(range(stage, loads, stages))
            for state in (
                ("loading", load, lap, lap),
                ("full", load, lap + 1, lap),
                ("reading", load, lap + 1, lap),
                ("empty", None, lap + 1, lap + 1),
            )
        ]
        for stage in range(stages)
    ]


@pytest.mark.parametrize("config", CONFIGS, ids=str)
def test_the_trace_and_the_stamps_tell_one_story(config):
    a, b = np.ones((3 * 128 * config.cluster[0], 5 * 64), np.float16), np.ones((64, 5 * 64), np.float16).T
    traced, stamped = hopper.trace_gemm(config, steps=5, tiles=3), hopper.history(kernels.stamp_gemm(a, b, config))
    assert traced.roles == stamped.roles == ("producer", "consumer 0", "consumer 1")
    assert lives(traced) == lives(stamped) == expected_lives(config.stages, 15)
    assert not traced.moments[-1].doing and not stamped.moments[-1].doing


def test_the_phases_are_those_of_the_simulators_barriers():
    with wb.watch(trace=True) as runs:
        kernels.gemm(np.ones((256, 192), np.float16), np.ones((64, 192), np.float16).T, config=SMALL)
    events = runs[-1].report.events().events
    ended = events[events.name == "complete"].groupby("barrier").phase.max() + 1
    last = hopper.history(runs[-1]).moments[-1].stages
    assert ended.tolist() == [stage.full_phase for stage in last] + [stage.empty_phase for stage in last] == [3] * 4


def test_the_ring_goes_on_from_tile_to_tile():
    filled = [moment for moment in hopper.trace_gemm(SMALL, steps=3, tiles=2).moments if moment.action == "filled"]
    assert [(m.stage, (m.stages[m.stage].full_phase - 1) % 2) for m in filled[3:]] == [(1, 1), (0, 0), (1, 0)]


def test_a_ring_with_more_stages_than_steps():
    assert lives(hopper.trace_gemm(SMALL.but(stages=4), steps=1, tiles=2)) == expected_lives(4, 2)


def test_owners():
    def owners(config):
        return {stage.owner for moment in hopper.trace_gemm(config).moments for stage in moment.stages}

    assert owners(CONFIGS[0]) == {"producer", "TMA", "consumers", "consumers 0, 1"}
    assert owners(CONFIGS[1]) == {"producer", "TMA", "consumers", "consumer 0", "consumer 1"}


def test_a_kernel_without_a_producer_warp():
    history = hopper.trace_gemm(GemmConfig("wgmma_simple", (64, 64, 64), stages=2), steps=3)
    assert history.roles == ("warpgroup 0",)
    assert lives(history) == expected_lives(2, 3)


def test_the_ring_of_any_kernel_is_found():
    with wb.watch(trace=True) as runs:
        assert exercises.check("pipeline", exercises.get("pipeline").solution)
    history = hopper.history(runs[0])
    assert history.roles == ("producer", "consumer 0")
    assert [life[:7] for life in lives(history)] == [life[:7] for life in expected_lives(2, 5)]


def test_a_buffer_with_no_empty_barrier_has_a_history_too():
    with wb.watch(trace=True) as runs:
        assert exercises.check("tma_sums", exercises.get("tma_sums").solution)
    (life,) = lives(hopper.history(runs[0]))
    assert [(load, phase) for state, load, phase, _ in life if state == "reading"] == [(i, i + 1) for i in range(5)]


@pytest.mark.parametrize("rung", stamps.RUNGS)
def test_the_recorded_stamps_are_of_a_whole_pipeline(rung):
    config, history = kernels.LADDER[rung].config, hopper.history(stamps.recorded(rung))
    assert str(config) in history.where, "record them again: python tools/record.py gemm_stamps"
    assert history.where.startswith("Recorded") and "H100" in history.where
    loads = sum(moment.action == "load" for moment in history.moments)
    assert loads % (stamps.PROBLEM[2] // config.tile[2]) == 0
    assert lives(history) == expected_lives(config.stages, loads)
    assert 0.5 < sum(history.cycles("consumer 0").values()) / history.moments[-1].time <= 1


def test_what_has_no_pipeline_is_refused():
    ones = np.ones((64, 64), np.float16)
    with pytest.raises(ConfigError, match="no mbarriers"):
        hopper.trace_gemm(GemmConfig("mma"))
    with pytest.raises(ValueError, match="not how long"):
        hopper.trace_gemm(SMALL).cycles("producer")
    for options, message in (({}, "trace=True"), ({"trace": True}, "no TMA load")):
        with wb.watch(**options) as runs:
            wb.Kernel("__global__ void k(short* x) { *x = 0; __syncthreads(); }", "k")(1, 32, (ones,))
        with pytest.raises(ValueError, match=message):
            hopper.history(runs[-1])


def test_a_ring_of_cp_async_is_read_from_its_groups():
    with wb.watch(trace=True) as runs:
        a = np.ones((64, 384), np.float16)
        kernels.gemm(a, a.T, config=GemmConfig("mma", (64, 64, 64), stages=3))
    found = hopper.history(runs[-1])
    assert not found.barriers and [s.stage for s in found.moments if s.action == "landed"] == [0, 1, 2, 0, 1, 2]


def test_the_budget_of_the_usual_tile():
    found = hopper.budget((128, 256, 64), (4096, 4096, 4096), stages=4)
    assert found.registers == {"sums": 128 * 256, "addresses and the rest": 256 * (240 - 128), "producer": 128 * 24}
    assert sum(found.shared.values()) == 4 * 48 * 1024 + 64
    assert (found.blocks_per_sm, found.pieces, found.waves, found.useful) == (1, 512, 4, 512 / 528)


def test_the_budget_agrees_with_the_compiler():
    config = GemmConfig(tile=(128, 64, 64))
    a = np.ones((256, 64), np.float16)
    at_launch = kernels.plan_gemm(a, a.T, config=config).kernel.resources.registers
    assert sum(hopper.budget(config).registers.values()) == at_launch * config.threads


def test_a_budget_shows_what_does_not_fit():
    pingpong = hopper.budget((128, 256, 64), persistent=True, pingpong=True)
    assert "256 accumulator registers" in pingpong.refusal and sum(pingpong.registers.values()) > 65_536
    deep = hopper.budget(GemmConfig(tile=(128, 256, 64)), stages=5)
    assert "shared memory" in deep.refusal and deep.blocks_per_sm == 0
    with pytest.raises(ConfigError, match="multiple of 64"):
        hopper.budget((100, 256, 64))


def test_overhang_and_splits_count_in_the_waves():
    assert hopper.budget((128, 256, 64), (129, 256, 64)).useful == 129 / (132 * 128)
    assert hopper.budget((128, 256, 64), (128, 256, 64 * 132), split_k=132).useful == 1
