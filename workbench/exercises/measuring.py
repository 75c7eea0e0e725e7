"""Exercises of lesson 06, measuring a GPU kernel."""

import math
from collections.abc import Callable

import pandas as pd

from workbench.exercises.checker import exercise, expect
from workbench.profiling import Trace, recordings

Action = Callable[[], None]
Clock = Callable[[], float]


class _Queue:
    """A model of a GPU's queue: launching is quick, the work comes later, and the first launch compiles."""

    def __init__(self, kernel_seconds: float, backlog: float) -> None:
        self.kernel_seconds, self.time, self.idle_at, self.compile_seconds = kernel_seconds, 0.0, backlog, 0.3

    def launch(self) -> None:
        self.time += 1e-6 + self.compile_seconds
        self.compile_seconds = 0
        self.idle_at = max(self.idle_at, self.time) + self.kernel_seconds

    def wait(self) -> None:
        self.time = max(self.time, self.idle_at)

    def now(self) -> float:
        return self.time


def _hasty_timer(launch: Action, wait: Action, now: Clock) -> float:
    start = now()
    for _ in range(10):
        launch()
    return (now() - start) / 10


def _timer(launch: Action, wait: Action, now: Clock) -> float:
    launch()  # the first call compiles
    wait()  # and earlier work must not be counted
    start = now()
    for _ in range(10):
        launch()
    wait()  # a launch returns before its kernel has run
    return (now() - start) / 10


@exercise(
    "mend the timer",
    hint="Three lines are missing: one that pays for the first call, and two that wait for the GPU.",
    stub=_hasty_timer,
    solution=_timer,
)
def _mend_the_timer(answer: Callable[[Action, Action, Clock], float]) -> str:
    for truth, backlog in ((2e-4, 0.0), (7e-3, 0.0), (7e-3, 5.0)):
        queue = _Queue(truth, backlog)
        seconds = answer(queue.launch, queue.wait, queue.now)
        said = f"A kernel of {truth * 1e3:g} ms was timed at {seconds * 1e3:.3g} ms"
        expect(seconds > 0.98 * truth, f"{said}: the clock stopped while the GPU was still at work.")
        expect(seconds < 1.02 * truth, f"{said}. Give the time per launch, without the first call or earlier work.")
    return "Warm up, wait, time, wait. `profiling.measure` adds the rest."


def _intensity(m: int, n: int, k: int) -> float:
    return 2 * m * n * k / (2 * (m * k + k * n + m * n))


@exercise(
    "gemm intensity",
    hint="Each of the m * n results takes k multiplications and k additions. A, B and C each cross memory once.",
    stub=lambda m, n, k: 1.0,
    solution=_intensity,
)
def _gemm_intensity(answer: Callable[[int, int, int], float]) -> str:
    for shape in ((4096, 4096, 4096), (1, 8192, 8192), (16, 300, 70)):
        got, right = answer(*shape), _intensity(*shape)
        expect(not math.isclose(got, right / 2), "That is half of it: a multiply-add counts as two operations.")
        expect(not math.isclose(got, right * 2), "That is twice as much: a bf16 element is two bytes.")
        expect(math.isclose(got, right, rel_tol=1e-4), f"For m, n, k = {shape} it is {right:.6g}, not {got:.6g}.")
    return "With m = 1 it stays under 1, however large n and k are: no tensor core can speed that up."


def _kernel_time(kernels: pd.DataFrame, name: str) -> int:
    inside = [name in ranges for ranges in kernels["ranges"]]
    return kernels["duration_ns"][inside].sum()


@exercise(
    "time in a range",
    hint="Each entry of `kernels.ranges` is a tuple of names. A kernel counts wherever in it the name stands.",
    stub=lambda kernels, name: kernels["duration_ns"].sum(),
    solution=_kernel_time,
)
def _time_in_a_range(answer: Callable[[pd.DataFrame, str], int]) -> str:
    trace = recordings.recorded("trace")
    assert isinstance(trace, Trace)
    for name, right in trace.by_range()["kernel_ns"].items():
        got = answer(trace.kernels, str(name))
        expect(got == right, f"In the recording, the kernels launched in {name!r} take {right:,} ns, not {got}.")
    return "That is the column `kernel_ns` of `trace.by_range()`."
