"""How long the simulator takes, with every check on: `python -m benchmarks.simulator [WORK ...]`.

To time another checkout, run `PYTHONPATH=CHECKOUT python benchmarks/simulator.py`. Equal checksums mean equal bits.
These are times of the simulator on this processor. They say nothing about a kernel's speed on a GPU.
"""

import argparse
import time
import zlib
from collections.abc import Callable
from functools import partial

import ml_dtypes
import numpy as np

import workbench as wb
from workbench import kernels

Work = Callable[[], np.ndarray]
SOURCE = """extern "C" __global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; ++k) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}
extern "C" __global__ void atomics(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(y, x[i]);
}
extern "C" __global__ void loop(const float* x, float* y, int n) {
    float sum = 0;
    for (int i = 0; i < n; ++i) sum += x[i];
    *y = sum;
}
// As curand_init does: each thread multiplies its state by matrices of bits, which its number chooses.
extern "C" __global__ void seeds(const float* x, float* y, int n) {
    const unsigned* matrix = (const unsigned*)x;
    unsigned id = blockIdx.x * blockDim.x + threadIdx.x, state[5] = {123456789, 362436069, 521288629, 88675123, 5783};
    for (unsigned rest = id; rest; rest >>= 2, matrix += 8)
        for (unsigned turn = 0; turn < (rest & 3); ++turn) {
            unsigned product[5] = {};
            for (int i = 0; i < 5; ++i)
                for (int j = 0; j < 32; ++j)
                    if (state[i] >> j & 1)
                        for (int k = 0; k < 5; ++k) product[k] ^= matrix[5 * (32 * i + j) + k];
            for (int i = 0; i < 5; ++i) state[i] = product[i];
        }
    y[id] = state[0] ^ state[4];
}"""
MATMUL = wb.Kernel(SOURCE, "matmul")


def normal(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def tiled_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    c, n = np.empty_like(a), len(a)
    MATMUL((n // 16, n // 16), (16, 16), (a, b, c, n))
    return c


def gemm(m: int, n: int, k: int, rung: str | None = None) -> Work:
    a, b = normal((m, k), ml_dtypes.bfloat16), normal((k, n), ml_dtypes.bfloat16)
    return partial(kernels.gemm, a, b, config=kernels.LADDER[rung].config if rung else None)


def plain(name: str, blocks: int, threads: int, n: int, launches: int = 1) -> Work:
    kernel, x = wb.Kernel(SOURCE, name), normal((n,), np.float32)

    def run() -> np.ndarray:
        y = np.zeros(n, np.float32)
        for _ in range(launches):
            kernel((blocks,), (threads,), (x, y, n))
        return y

    return run


WORK: dict[str, tuple[str, Callable[[], Work]]] = {
    "gemm": ("kernels.gemm, 768 cubed", lambda: gemm(768, 768, 768)),
    "attention": (
        "kernels.attention, 4 heads of 1,024 x 128",
        lambda: partial(kernels.attention, *normal((3, 1, 4, 1024, 128), ml_dtypes.bfloat16)),
    ),
    "ragged-gemm": ("kernels.gemm, 600 x 1,000 x 520", lambda: gemm(600, 1000, 520)),
    "ragged-attention": (
        "kernels.attention, 6 heads of 700 x 64",
        lambda: partial(kernels.attention, *normal((3, 1, 6, 700, 64), ml_dtypes.bfloat16)),
    ),
    "atomics": ("200,000 float atomics on one address", lambda: plain("atomics", 782, 256, 200_000)),
    "loop": ("one thread sums 200,000 floats", lambda: plain("loop", 1, 1, 200_000)),
    "seeds": ("16,384 threads seed their generators", lambda: plain("seeds", 128, 128, 16_384)),
    "wgmma": ("wgmma GEMM with no cluster, 256 cubed", lambda: gemm(256, 256, 256, "TMA store")),
    "mma": ("mma.sync GEMM, 512 cubed", lambda: gemm(512, 512, 512, "mma.sync")),
    "scalar": (
        "matmul through shared memory, 128 cubed",
        lambda: partial(tiled_matmul, *normal((2, 128, 128), np.float32)),
    ),
    "launches": ("100 launches of one warp", lambda: plain("atomics", 1, 32, 32, launches=100)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=list(WORK), help=f"of: {', '.join(WORK)}")
    parser.add_argument("--rounds", type=int, default=3, help="the least processor time of these is given")
    arguments = parser.parse_args()
    for name in arguments.work:
        (description, make), times = WORK[name], []
        run = make()
        for _ in range(arguments.rounds):
            start = time.process_time()
            result = run()
            times.append(time.process_time() - start)
        print(f"{description:45} {min(times):7.3f} s   checksum {zlib.crc32(result.tobytes()):08x}", flush=True)


if __name__ == "__main__":
    main()
