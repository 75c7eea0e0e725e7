"""What a right kernel is told of its speed."""

from dataclasses import replace

import pytest

from workbench import exercises, profiling, runtime
from workbench.exercises.judge.judges import CudaJudge

TIMED = [name for name in exercises.names() if getattr(exercises.get(name), "race", None)]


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


def test_the_last_gemm_must_be_fast(no_gpu):
    slow = exercises.get("k_loop")
    verdict = exercises.check(
        "fast_gemm", slow.judge.kernel(slow.solution), lambda *args: slow.judge.launch(*args[:-1])
    )
    assert not verdict and verdict.message.startswith("The results are right, but it is too slow.")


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
