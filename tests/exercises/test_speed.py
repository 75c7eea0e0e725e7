"""What a right kernel is told of its speed, and the solutions on a GPU."""

from dataclasses import replace

import pytest

from workbench import exercises, profiling, recordings, runtime
from workbench.exercises.judge.judges import CudaJudge

TIMED = [name for name in exercises.names() if getattr(exercises.get(name), "race", None)]
ON_HOPPER = [name for name in exercises.names() if getattr(exercises.get(name).judge, "arch", "") in (None, "sm_90a")]


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(CudaJudge, "gpu", lambda _: None)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name not in ("ring", "fast_gemm"))) for name in TIMED]
)
def test_a_solution_is_at_par_and_is_told_what_to_try_next(name, no_gpu):
    exercise = exercises.get(name)
    verdict = exercise.check(exercise.solution)
    assert verdict, verdict.message
    assert "by a model, not measured" in verdict.message and f"Next: {exercise.race.next}" in verdict.message


def test_a_slow_kernel_is_right_and_is_told_its_limit(no_gpu):
    exercise = exercises.get("ring")
    verdict = exercise.check(exercise.solution.replace("TILE_M = 128, TILE_N = 256", "TILE_M = 64, TILE_N = 32"))
    assert verdict and "times par. Its limit is" in verdict.message and "Next:" not in verdict.message


@pytest.mark.filterwarnings("ignore::workbench.runtime.errors.PerformanceWarning")
@pytest.mark.long
def test_serialised_wgmmas_are_the_first_thing_to_mend(no_gpu):
    exercise = exercises.get("producer_consumers")
    verdict = exercise.check(exercise.solution.replace("fence_operands(accum);  // zero", "// zero"))
    assert verdict and "what the assembler says" in verdict.message and "serialized" in verdict.message


def test_on_the_recorded_h100_the_last_solution_reaches_its_goal():
    shares = [speedups["fast_gemm"] for speedups in recordings.read("written_kernels")["speedups"].values()]
    assert len(shares) == 2 and min(shares) >= exercises.get("fast_gemm").race.share_of_cublas == 0.85


@pytest.mark.parametrize(
    "name",
    [
        "ring",
        "persistent",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("k_loop", "producer_consumers", "tma_epilogue")),
    ],
)
def test_an_earlier_gemm_passes_as_the_last_only_if_it_did_on_the_h100(name, no_gpu):
    earlier = exercises.get(name)
    count = earlier.judge.launch.__code__.co_argcount
    kernel = earlier.judge.kernel(earlier.solution)
    verdict = exercises.check("fast_gemm", kernel, lambda *args: earlier.judge.launch(*args[:count]))
    fast = recordings.read("written_kernels")["speedups"]["4096"][name] >= 0.85
    assert bool(verdict) == fast, verdict.message
    assert verdict.message.startswith("The results are right, but it is too slow.") != fast


def test_a_kernel_that_cannot_be_predicted_passes_unless_it_had_to_be_fast(no_gpu, monkeypatch):
    def refuse(*_):
        raise profiling.ProfileError("It is too long.")

    monkeypatch.setattr(profiling, "predict", refuse)
    exercise = exercises.get("split_k")
    assert "cannot be predicted. It is too long." in (verdict := exercise.check(exercise.solution)).message and verdict
    assert not replace(exercise, race=replace(exercise.race, share_of_cublas=0.85)).check(exercise.solution)


def test_kernels_for_sm120_and_sme_get_no_time():
    assert {"scaled_tile", "scaled_gemm", "outer_product", "gemm_2x2"}.isdisjoint(TIMED)


@pytest.mark.gpu("sm_90a")
@pytest.mark.large
@pytest.mark.parametrize("name", TIMED)
def test_on_a_gpu_the_time_is_measured(name):
    exercise = exercises.get(name)
    told = exercise.race.run(
        exercise.judge, exercise.judge.kernel(exercise.solution), exercise.judge.launch, exercise.solution
    )
    assert f"Measured on {runtime.gpu_for('sm_90a').name}" in told


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("name", ON_HOPPER)
def test_a_solution_is_right_on_the_gpu(name):
    exercise = exercises.get(name)
    exercise.judge.on_gpu(exercise.judge.kernel(exercise.solution), exercise.judge.launch)
