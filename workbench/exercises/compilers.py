"""The exercises of lesson 21. Only the last needs Triton to be installed."""

import functools
import linecache
import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

import workbench as wb
from workbench import layout
from workbench.exercises.checker import exercise, expect
from workbench.sim.machine.events import MatrixProduct
from workbench.sim.machine.state import Machine

MMA = "#ttg.nvidia_mma<{versionMajor = 3, versionMinor = 0, warpsPerCTA = [4, 1], instrShape = [16, 64, 16]}>"


def holder(row: int, column: int) -> int:
    return row // 16 * 32 + row % 8 * 4 + column % 8 // 2


@exercise(
    "mma-holder",
    hint="A warp has 16 rows. Within them, four lanes share a row of 8 columns, and rows 8 apart have the same lanes.",
    stub=lambda row, column: row % 8 * 4 + column % 8 // 2,
    solution=holder,
)
def _holder(answer: Callable[[int, int], int]) -> str:
    for thread, elements in enumerate(layout.from_triton(MMA).elements().reshape(128, -1).tolist()):
        for row, column in (divmod(element, 64) for element in elements):
            said = answer(row, column)
            expect(said == thread, f"Thread {thread} holds row {row}, column {column}, and you say {said}.")
    return "The CUDA kernel's last loop is the inverse of this. In Triton and Gluon, the compiler writes it."


@exercise(
    "coalesced-layout",
    hint="A thread's 16 bytes are 4 floats, side by side along axis 1. A row of 64 then takes 16 lanes.",
    stub="gl.BlockedLayout(size_per_thread=[1, 1], threads_per_warp=[32, 1], warps_per_cta=[1, 4], order=[0, 1])",
    solution="gl.BlockedLayout(size_per_thread=[1, 4], threads_per_warp=[2, 16], warps_per_cta=[4, 1], order=[1, 0])",
)
def _coalesced(answer: object) -> str:
    chosen = layout.from_triton(answer, (64, 64))
    expect(not chosen.is_shared, "That is a layout of shared memory, and a store takes its values from registers.")
    blocks, warps, lanes = chosen.sizes["block"], chosen.sizes["warp"], chosen.sizes["lane"]
    expect(blocks == 1, f"That layout is spread over {blocks} blocks, and the tile belongs to one.")
    expect((warps, lanes) == (4, 32), f"That layout has {warps} warps of {lanes} lanes, and the block has 4 of 32.")
    expect(chosen.sizes["register"] == 32, "Some elements are held twice: the layout's tile is wider than the tensor.")
    first = chosen.elements()[0, 0, :, :4]
    places = ", ".join(str(divmod(element, 64)) for element in first[0].tolist())
    expect(
        first[0].tolist() == [0, 1, 2, 3],
        f"Thread 0's first four values are at (row, column) {places}. One store needs four neighbours in a row.",
    )
    lines = len(np.unique(first // 32))
    expect(lines == 4, f"A warp's first store of 512 bytes touches {lines} lines of 128 bytes, where 4 would do.")
    return "Each thread stores 16 bytes at once, and each warp whole lines. Triton looks for just this."


_START = """import triton
import triton.language as tl


@triton.jit
def split_k(a, b, c, m, n, k):
    rows = 64 * tl.program_id(0) + tl.arange(0, 64)[:, None]
    columns = 64 * tl.program_id(1) + tl.arange(0, 64)[None, :]
"""
_SPLIT_K = """    sums = tl.zeros((64, 64), tl.float32)
    for start in range(32 * tl.program_id(2), k, 32 * tl.num_programs(2)):
        depth = start + tl.arange(0, 32)
        left = tl.load(a + rows * k + depth[None, :], mask=(rows < m) & (depth[None, :] < k), other=0)
        right = tl.load(b + columns * k + depth[:, None], mask=(columns < n) & (depth[:, None] < k), other=0)
        sums = tl.dot(left, right, sums)
    tl.atomic_add(c + rows * n + columns, sums, mask=(rows < m) & (columns < n), sem="relaxed")
"""


def _note_products(blocks: set[int], machine: Machine) -> None:
    machine.subscribe(
        MatrixProduct, lambda event: blocks.update(machine.threads.block_number[event.group.ids].tolist())
    )


class _Jitted(Protocol):
    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., object]: ...


def _kernel(answer: "str | _Jitted") -> _Jitted:
    if not isinstance(answer, str):
        expect(hasattr(answer, "warmup"), "The answer is a kernel: a function under `@triton.jit`.")
        return answer
    file, names = "split_k.py", {"__name__": "split_k"}
    linecache.cache[file] = len(answer), None, answer.splitlines(keepends=True), file  # Triton reads the source.
    exec(compile(answer, file, "exec"), names)
    return names["split_k"]  # type: ignore[return-value]


@exercise(
    "triton-split-k",
    hint="Program z takes every `tl.num_programs(2)`-th step of K. Each load needs a mask on both axes, and "
    "`other=0`. Several programs then have sums for one tile of C, so a plain `tl.store` would race.",
    stub=_START + "    tl.store(c + rows * n + columns, 0.0, mask=(rows < m) & (columns < n))\n",
    solution=_START + _SPLIT_K,
    language="python",
)
def _split_k(answer: "str | _Jitted") -> str:
    import torch

    kernel, generator = _kernel(answer), torch.Generator().manual_seed(0)
    for m, n, k, parts in (64, 64, 256, 2), (100, 72, 344, 3):
        a, b = (torch.randint(-3, 4, (side, k), generator=generator).half() for side in (m, n))
        c, grid = torch.zeros(m, n), (-(-m // 64), -(-n // 64), parts)
        case = f"With M, N, K = {m}, {n}, {k} and {parts} programs a tile"
        working: set[int] = set()
        with wb.simulate("sm_90a", subscribers=[functools.partial(_note_products, working)]) as runs:
            kernel[grid](a, b, c, m, n, k)
        exact = a.float() @ b.float().T
        expect(not torch.equal(c, parts * exact), f"{case}, each sum is {parts} times too large: each took all of K.")
        for row, column in (c != exact).nonzero()[:1].tolist():
            expect(False, f"{case}, c[{row}, {column}] is {c[row, column]:g}, and should be {exact[row, column]:g}.")
        idle = math.prod(grid) - len(working)
        expect(not idle, f"{case}, {idle} of the {math.prod(grid)} programs run no `tl.dot`. Give each a part of K.")
        if m == 64:  # Whole tiles, so that the bytes can be counted.
            read, needed = runs[-1].report.counts["global_read_bytes"], a.nbytes + b.nbytes
            expect(read <= needed + parts * c.nbytes, f"{case}, it reads {read:,} bytes. A and B have {needed:,}.")
    return "Its sums are exact here only because they are small whole numbers: the order of atomics varies on a GPU."
