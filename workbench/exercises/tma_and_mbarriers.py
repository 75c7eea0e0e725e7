"""The exercises of lesson 08."""

from collections.abc import Callable

import numpy as np

import workbench as wb
from workbench.exercises.answers import cuda_kernel
from workbench.exercises.checker import exercise, expect
from workbench.kernels.teaching import hopper


def pitch(columns: int, itemsize: int) -> int:
    in_a_chunk = 16 // itemsize
    return -(-columns // in_a_chunk) * in_a_chunk


@exercise(
    "pitch",
    hint="Every row must start on a multiple of 16 bytes. How many elements are 16 bytes?",
    stub=lambda columns, itemsize: columns,
    solution=pitch,
)
def _pitch(answer: Callable[[int, int], int]) -> str:
    for columns, itemsize in ((64, 2), (100, 1), (50257, 2), (3, 4), (8, 2)):
        said, case = answer(columns, itemsize), f"{columns} columns of {itemsize}-byte elements"
        expect(said == int(said), f"For {case}, a pitch of {said} is not a whole number of elements.")
        expect(said >= columns, f"For {case}, a pitch of {said} is shorter than a row.")
        expect(said < columns + 16 // itemsize, f"For {case}, a pitch of {said} elements is longer than it need be.")
        rows = np.zeros((2, int(said)), f"u{itemsize}")[:, :columns]
        try:
            wb.TensorMap(rows, (1, 16))
        except ValueError:
            expect(False, f"For {case}, a tensor map refuses your pitch of {said}, which is {said * itemsize} bytes.")
    return "GPT-2's vocabulary of 50,257 becomes 50,264. When it must, `kernels.gemm` makes such a copy by itself."


@exercise(
    "three-boxes",
    hint="`expect` is also an arrival, and this barrier needs only one. So one `expect` must announce every byte.",
    stub="expect 256, copy, expect 256, copy, expect 256, copy",
    solution="expect 768, copy, copy, copy",
)
def _three_boxes(answer: str) -> str:
    expect(isinstance(answer, str), 'The answer is text, such as "expect 256, copy".')
    copies = np.cumsum([state.step == "copy" for state in hopper.barrier_states(answer)])
    expect(copies[-1] == 3, f"The stage has 3 boxes, and you copy {copies[-1]}.")
    waits = hopper.run_barrier(answer)
    returns = waits.found[:, 0]
    landed = copies[returns.argmax()]
    expect(returns.any(), "A wait for parity 0 never returns: the first phase does not end.")
    expect(landed == 3, f"A wait for parity 0 returns when only {landed} of the 3 boxes are there.")
    expect(returns[-1], "The barrier has gone on to its third phase, in which a wait for parity 0 blocks again.")
    return f"One phase covers the whole stage, as in the GEMM. Ran on: {waits.run.where}."


DOUBLED = """\
#include "barrier.cuh"
#include "shared.cuh"
#include "tma.cuh"
using namespace wb;

// Each block doubles one box of 8 x 32 floats, in place. It has a thread for each element.
__global__ void doubled(const __grid_constant__ TensorMap map) {
    __shared__ __align__(128) float tile[8 * 32];
    __shared__ u64 barrier;
    u32 full = shared_address(&barrier);
    [[maybe_unused]] int row = 8 * blockIdx.y, column = 32 * blockIdx.x;
    if (threadIdx.x == 0) {
        mbarrier_init(full, 1);
        fence_mbarrier_init();
    }
    __syncthreads();

    // Load the box, and wait for it.
    // YOUR CODE

    tile[threadIdx.x] *= 2;

    // Store the box.
    // YOUR CODE
}
"""
_HOLE = "    // YOUR CODE\n"
_LOAD = """\
    if (threadIdx.x == 0) {
        mbarrier_arrive_expect(full, sizeof(tile));
        tma_load(shared_address(tile), map, column, row, full);
    }
    mbarrier_wait(full, 0);
"""
_STORE = """\
    fence_proxy_async();
    __syncthreads();
    if (threadIdx.x == 0) {
        tma_store(map, column, row, shared_address(tile));
        tma_store_commit();
        tma_store_wait<0>();
    }
"""


@exercise(
    "doubled",
    hint="`read_box` and `box.cu` above have every line. The edges need no guard, and the column comes first.",
    stub=DOUBLED,
    solution=DOUBLED.replace(_HOLE, _LOAD, 1).replace(_HOLE, _STORE),
    language="cuda",
)
def _doubled(answer: wb.Kernel | str) -> str:
    kernel = cuda_kernel(answer, "doubled")
    for rows, columns in ((8, 32), (21, 76)):
        before = 1 + np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
        x = before.copy()
        kernel((-(-columns // 32), -(-rows // 8)), 256, (wb.TensorMap(x, (8, 32)),))
        wrong = np.count_nonzero(x != 2 * before)
        expect(not wrong, f"It runs clean, but at {rows} x {columns}, {wrong} elements are not doubled.")
    return "That includes a 21 x 76 matrix, whose edges your kernel never mentions."
