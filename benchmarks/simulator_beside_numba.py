"""One matmul in our simulator and in Numba's: `python -m benchmarks.simulator_beside_numba`."""

import os

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numpy as np
from numba import cuda, float32

from benchmarks.simulator import normal, tiled_matmul
from workbench import profiling


@cuda.jit
def numba_matmul(a, b, c, n):
    left = cuda.shared.array((16, 16), float32)
    right = cuda.shared.array((16, 16), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    row, column = cuda.blockIdx.y * 16 + y, cuda.blockIdx.x * 16 + x
    total = float32(0)
    for start in range(0, n, 16):
        left[y, x] = a[row, start + x]
        right[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(16):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    c[row, column] = total


def in_numba(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    c, n = np.empty_like(a), len(a)
    numba_matmul[(n // 16, n // 16), (16, 16)](a, b, c, n)
    return c


def main() -> None:
    a = normal((64, 64), np.float32)
    contenders = {"ours": tiled_matmul, "Numba's simulator": in_numba}
    timings = profiling.measure(contenders, (a, a), expect=a @ a, tolerance=1e-4, method="wall", rounds=3)
    print("A 64 x 64 x 64 matmul through shared memory", timings, sep="\n")


if __name__ == "__main__":
    main()
