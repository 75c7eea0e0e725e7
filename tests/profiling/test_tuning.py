import dataclasses
import time

import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import assert_product, pair
from workbench import kernels, profiling, runtime
from workbench.kernels.common import choices
from workbench.kernels.plans import PlanCache
from workbench.profiling.timing import clocks, measuring, tuning

CARD = dataclasses.replace(runtime.H100, device=0)
PLANS = PlanCache()


class Family:
    """A library call whose candidates take given times on a clock of its own. The model ranks them in that order."""

    def __init__(self):
        self.times = {"small": {"a": 30, "b": 10, "c": 20}, "large": {"a": 200, "b": 199, "c": 300}}
        self.now, self.wrong = 0.0, None

    def __call__(self, task, chip=CARD):
        def ranked(count):
            return list(self.times[task])[:count]

        key = task, chip
        self.last = PLANS.get(key) or PLANS.keep(key, choices.choose(task, chip, ranked))
        self.now += self.times[task][self.last] / 1e3
        return np.array([1.0 + (self.last == self.wrong)])

    def default(self, *arguments):
        self(*arguments)
        return self.last


@pytest.fixture
def family(tmp_path, monkeypatch):
    family = Family()
    monkeypatch.setattr(choices, "winners_folder", lambda: tmp_path / "tuned")
    clock = type("Clock", (), {"perf_counter": lambda: family.now, "process_time": time.process_time})
    monkeypatch.setattr(clocks, "time", clock)
    monkeypatch.setattr(measuring, "MAX_ROUNDS", 3)
    PLANS.clear()
    return family


def test_the_winner_is_the_default_on_that_card_until_it_is_forgotten(family):
    assert family.default("small") == "a"
    (timings,) = profiling.tune(family, ("small",)).values()
    assert [(timing.name, round(timing.seconds * 1e3)) for timing in timings] == [("c", 20), ("b", 10), ("a", 30)]
    assert family.default("small") == "b"
    PLANS.clear()  # as in a new process
    assert family.default("small") == "b"
    assert family.default("small", dataclasses.replace(CARD, name="Another")) == "a"
    assert family.default("small", runtime.H100) == "a"
    profiling.forget_tuning()
    assert family.default("small") == "a"


def test_each_call_of_a_function_is_tuned_and_a_tie_goes_to_the_model(family):
    assert list(profiling.tune(lambda: family("small") + family("large"))) == ["small", "large"]
    assert (family.default("small"), family.default("large")) == ("b", "a")


def test_a_new_search_replaces_the_winner(family):
    profiling.tune(family, "small")
    family.times["small"]["b"] = 40
    profiling.tune(family, "small", count=2)
    assert family.default("small") == "a"


def test_a_wrong_candidate_stops_the_search_and_leaves_no_trace(family):
    family.wrong = "b"
    with pytest.raises(profiling.WrongResult, match="'b' differs"):
        profiling.tune(family, "small")
    assert family.default("small") == "a"


@pytest.mark.parametrize("content", [b"", b"\xff\xfe", b"a candidate of another release"])
def test_a_stale_or_damaged_winner_is_ignored(family, content):
    profiling.tune(family, "small")
    (file,) = choices.winners_folder().iterdir()
    file.write_bytes(content)
    assert family.default("small") == "a"


def test_what_cannot_be_tuned_is_refused():
    with pytest.raises(wb.LaunchError, match="Pass CUDA arrays"):
        profiling.tune(lambda: choices.choose("task", runtime.H100, range))
    with pytest.raises(profiling.ProfileError, match="nothing to tune"):
        profiling.tune(np.ones, (3,))
    with pytest.raises(ValueError, match="from 2 to 64"):
        profiling.tune(np.ones, (3,), count=1)


@pytest.mark.gpu
def test_a_product_takes_its_winner(tmp_path, monkeypatch):
    monkeypatch.setattr(choices, "winners_folder", lambda: tmp_path)
    monkeypatch.setattr(tuning, "LEAST_GAIN", 1)
    a, b = pair(200, 1000, 512)
    there = wb.to_device(a, b)
    (timings,) = profiling.tune(kernels.gemm, there, count=4).values()
    names = [timing.name for timing in timings]
    assert str(kernels.plan_gemm(*there).config) == max(names, key=lambda name: timings.speedup(name, names[-1]))
    assert_product(wb.to_host(kernels.gemm(*there)), a, b)
    profiling.forget_tuning()
    assert str(kernels.plan_gemm(*there).config) == names[-1]
