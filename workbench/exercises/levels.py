"""The exercises of lesson 20."""

from collections.abc import Callable

import numpy as np

import workbench as wb
from workbench import kernels
from workbench.exercises.checker import exercise, expect

_RELU = "__global__ void relu(short* out, const short* in) { int i = blockIdx.x * 64 + threadIdx.x; "
_RELU += "out[i] = in[i] < 0 ? 0 : in[i]; }"  # a float's sign is its integer's


def traffic(m: int, n: int, k: int, fused: bool) -> tuple[int, np.ndarray]:
    """The bytes that relu(a @ b) moves in the simulator, as one kernel or as two, and its result."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(m, k)).astype(np.float16), rng.normal(size=(k, n)).astype(np.float16)
    with wb.watch() as runs:
        result = kernels.gemm(
            a, b, activation="relu" if fused else None, config=kernels.GemmConfig("mma", (64, 64, 64))
        )
        if not fused:
            wb.Kernel(_RELU, "relu")(m * n // 64, 64, (result, result))
    counts = [run.report.counts for run in runs]
    return sum(count["global_read_bytes"] + count["global_write_bytes"] for count in counts), result


def bytes_saved(m: int, n: int, k: int) -> int:
    return 2 * 2 * m * n


@exercise(
    "bytes-saved",
    hint="The product's kernel writes its result either way. What does a separate ReLU have to do with it?",
    stub=lambda m, n, k: 2 * m * n,
    solution=bytes_saved,
)
def _bytes_saved(answer: Callable[[int, int, int], int]) -> str:
    for shape in ((64, 128, 64), (128, 192, 256)):
        saved = traffic(*shape, fused=False)[0] - traffic(*shape, fused=True)[0]
        expect(
            answer(*shape) == saved,
            f"For M, N, K = {shape} you say {answer(*shape):,}; the simulator counts {saved:,}.",
        )
    return "The saving does not depend on K, and the product's time does: fusion pays most when K is short."


def best_gain(k: int, flops_per_second: float, bytes_per_second: float) -> float:
    product = max(2 * k / flops_per_second, 2 / bytes_per_second)
    return (product + 4 / bytes_per_second) / product


@exercise(
    "best-gain",
    hint="Count for one element of the result. The product takes the longer of its 2 K operations and the 2 bytes that "
    "it writes. A separate ReLU adds the time of 4 more bytes.",
    stub=lambda k, flops_per_second, bytes_per_second: 1 + 4 / bytes_per_second / (2 * k / flops_per_second),
    solution=best_gain,
)
def _best_gain(answer: Callable[[int, float, float], float]) -> str:
    for k in (1024, 8192, 64):
        said, right = answer(k, 8e14, 3e12), best_gain(k, 8e14, 3e12)
        expect(
            np.isclose(said, right, rtol=1e-3),
            f"At K = {k}, 800 TFLOP/s and 3 TB/s you say {said:.3f} times, and the least times give {right:.3f}.",
        )
    return "At K = 8,192 there is 7% to gain, and never more than 3 times. Do this sum before you write a kernel."
