"""The exercises of lesson 22."""

from collections.abc import Callable

import numpy as np

import workbench as wb
from workbench import profiling
from workbench.exercises.checker import exercise, expect
from workbench.exercises.judge import trials
from workbench.exercises.judge.judges import CudaJudge
from workbench.profiling.model.calibration import calibration
from workbench.profiling.results.units import roughly


def floor(flops: float, nbytes: float, peak: float, bandwidth: float) -> float:
    return max(flops / peak, nbytes / bandwidth)


@exercise(
    "roofline-floor",
    hint="Memory and arithmetic work at the same time. The kernel can be done when the slower of the two is.",
    stub=lambda flops, nbytes, peak, bandwidth: flops / peak + nbytes / bandwidth,
    solution=floor,
)
def _floor(answer: Callable[[float, float, float, float], float]) -> str:
    roof = profiling.recordings.recorded("roofline")
    assert isinstance(roof, profiling.Roofline)
    for what, flops, nbytes in (
        ("a large product", 2e11, 1e8),
        ("a vector sum", 1e8, 1.2e9),
        ("a thin product", 2e10, 8e7),
    ):
        said, right = answer(flops, nbytes, roof.peak(), roof.bandwidth), roof.floor(flops, nbytes)
        expect(
            np.isclose(said, right, rtol=1e-3, atol=0),
            f"For {what}, with {flops:g} operations and {nbytes:g} bytes, the floor is {right:.3g} s, not {said:.3g}.",
        )
    return "That is the whole roofline. It knows two of the chip's units, and takes them to overlap perfectly."


def in_flight(bandwidth: float, latency: float, hertz: float, sms: int) -> float:
    return bandwidth * latency / hertz / sms


@exercise(
    "bytes-in-flight",
    hint="A load is under way for `latency / hertz` seconds. How many bytes must arrive in that time, at each SM?",
    stub=lambda bandwidth, latency, hertz, sms: bandwidth * latency,
    solution=in_flight,
)
def _in_flight(answer: Callable[[float, float, float, int], float]) -> str:
    chip = calibration()
    h100 = chip["dram.read.chip"], chip["dram.latency"], chip["clock.fp32"], chip.card["sm_count"]
    for case in (1e12, 500.0, 1e9, 100), h100:
        said, right = answer(*case), in_flight(*case)
        expect(
            np.isclose(said, right, rtol=1e-3, atol=0),
            "At {:.3g} bytes a second, {:.0f} cycles, {:.3g} Hz and {} SMs, ".format(*case)
            + f"each SM needs {right:,.0f} bytes in flight, not {said:,.0f}.",
        )
    return (
        f"With an H100's measured rates that is {in_flight(*h100) / 4:,.0f} floats, and an SM has at most 2,048 "
        "threads. Latency grows under load, so a fast copy has several floats in flight for each thread."
    )


_START = """__global__ void patches(float* c, const float* a, const float* b, int n, int k) {
    int row = 64 * blockIdx.y + threadIdx.y, column = 64 * blockIdx.x + threadIdx.x;
"""
_ONE_BY_ONE = """    for (int i = 0; i < 64; i += 16)
        for (int j = 0; j < 64; j += 16) {
            float sum = 0;
            for (int step = 0; step < k; ++step) sum += a[(row + i) * k + step] * b[step * n + column + j];
            c[(row + i) * n + column + j] = sum;
        }
}
"""
_TOGETHER = """    float sums[4][4] = {};
    for (int step = 0; step < k; ++step)
        for (int i = 0; i < 4; ++i)
            for (int j = 0; j < 4; ++j) sums[i][j] += a[(row + 16 * i) * k + step] * b[step * n + column + 16 * j];
    for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 4; ++j) c[(row + 16 * i) * n + column + 16 * j] = sums[i][j];
}
"""
N, K, GOAL = 2048, 128, 10  # The goal is in TFLOP/s: half as much again as the best recording of the plain kernel.


def _launch(kernel: wb.Kernel, c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    n, k = a.shape
    kernel((n // 64, n // 64), (16, 16), (c, a, b, n, k))


_PATCHES = CudaJudge(
    name="patches",
    cases=[{"n": 64, "k": 16}, {"n": 128, "k": 48}],
    inputs=lambda rng, n, k: {"a": trials.integers(rng, n, k), "b": trials.integers(rng, k, n)},
    reference=lambda a, b: {"c": a @ b},
    launch=_launch,
    moral="",
)


@exercise(
    "fewer-loads",
    hint="The limit is L1, and each multiply-add takes two loads. At one step of K, a thread's 16 results need only "
    "4 values of A and 4 of B. So make the loop over K the outermost, and keep `float sums[4][4]` in registers.",
    stub=_START + _ONE_BY_ONE,
    solution=_START + _TOGETHER,
    language="cuda",
)
def _fewer_loads(answer: wb.Kernel | str) -> str:
    kernel = _PATCHES.kernel(answer)
    _PATCHES(kernel)
    c, a, b = (np.zeros(shape, np.float32) for shape in ((N, N), (N, K), (K, N)))
    guess = profiling.predict(_launch, kernel, c, a, b, flops=2 * N * N * K)
    rate = guess.tflops or 0
    said = f"At n = {N} and k = {K} the model gives {roughly(rate)} TFLOP/s, and the limit is {guess.limit}."
    expect(rate >= GOAL, f"The results are right, and the goal is {GOAL} TFLOP/s. {said} {guess.where}")
    return f"{said} {guess.where}"
