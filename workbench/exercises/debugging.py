"""The exercises of lesson 05: six broken kernels. Each stub is a file in broken/, and each solution an edit of it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

import workbench as wb
from workbench import recordings, sim
from workbench.exercises.answers import cuda_kernel
from workbench.exercises.checker import exercise, expect
from workbench.viz.notes import Html, facts

ToDevice = Callable[[np.ndarray], object]
Trial = Callable[[wb.Kernel, int, ToDevice], tuple[object, np.ndarray]]
"""Launches a kernel at a size, on arrays that the last argument places, and returns its output and the right one."""


@dataclass(frozen=True)
class Broken:
    name: str
    trial: Trial
    sizes: tuple[int, ...]
    stub: str
    solution: str

    def kernel(self, source: str) -> wb.Kernel:
        return cuda_kernel(source, self.name)


BROKEN: dict[str, Broken] = {}
FOLDER = Path(__file__).with_name("broken")


def on_hardware() -> Html:
    """How often each kernel gave the right answer on a recorded H100."""
    recording = recordings.read("broken_kernels")
    counts = {name: right["broken"] for name, right in recording["right"].items()}
    texts = {name: "not run" if n is None else f"{n} of {recording['launches']} right" for name, n in counts.items()}
    return facts(texts, where=f"{recording['device']} (a recording)")


def _broken(
    *, sizes: tuple[int, ...], keeps: str, hint: str, edits: dict[str, str], moral: str
) -> Callable[[Trial], Trial]:
    """Register a trial as the exercise of its name. A mended kernel must still have the PTX instruction `keeps`."""

    def register(trial: Trial) -> Trial:
        name = trial.__name__
        stub = solution = (FOLDER / f"{name}.cu").read_text("utf-8")
        for old, new in edits.items():
            solution = solution.replace(old, new)
        BROKEN[name] = Broken(name, trial, sizes, stub, solution)

        @exercise(name, hint=hint, stub=stub, solution=solution, language="cuda")
        def _(answer: wb.Kernel | str) -> str:
            kernel = cuda_kernel(answer, name)
            for size in sizes:
                with warnings.catch_warnings(action="ignore", category=sim.KernelWarning), wb.watch() as runs:
                    result, right = trial(kernel, size, lambda array: array)
                expect(not runs[0].report.warnings, "\n".join(runs[0].report.warnings))
                wrong = np.count_nonzero(result != right)
                expect(not wrong, f"It runs clean, but at size {size}, {wrong} of {right.size} results are wrong.")
            expect(keeps in kernel.ptx, f"That is right, but it no longer uses `{keeps}`. Mend the kernel as it is.")
            return moral

        return trial

    return register


def _numbers(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Small integers, so that every order of summing gives the same bits."""
    return np.random.default_rng(shape).integers(1, 5, shape).astype(dtype)


def _unset(*shape: int) -> np.ndarray:
    return np.full(shape, np.nan, np.float32)


@_broken(
    sizes=(150, 128, 1),
    keeps="ld.shared",
    hint="The last block's spare threads must not read `x`. But the sum still reads their places in `part`.",
    edits={"part[t] = x[i];": "part[t] = i < n ? x[i] : 0;  // Mended: pad the tile with zeros."},
    moral="The edge of a tile needs a guard on the load and a neutral value in its place.",
)
def block_sums(kernel: wb.Kernel, n: int, to_device: ToDevice) -> tuple[object, np.ndarray]:
    x, blocks = _numbers(n), -(-n // 64)
    sums = to_device(_unset(blocks))
    kernel(blocks, 64, (sums, to_device(x), n))
    return sums, np.add.reduceat(x, range(0, n, 64))


@_broken(
    sizes=(64, 16),
    keeps="ld.shared",
    hint="The barrier keeps each read after its write. What keeps the next step's write after this step's reads?",
    edits={"b_tile[i][col];\n": "b_tile[i][col];\n        __syncthreads();  // Mended: all have read the tiles.\n"},
    moral="A buffer that is reused needs two barriers a step: one when it is full, and one when it is free.",
)
def tiled_product(kernel: wb.Kernel, k: int, to_device: ToDevice) -> tuple[object, np.ndarray]:
    a, b, c = _numbers(16, k), _numbers(k, 16), to_device(_unset(16, 16))
    kernel(1, (16, 16), (c, to_device(a), to_device(b), k))
    return c, a @ b


@_broken(
    sizes=(4, 1, 5),
    keeps="cp.async.",
    hint="`cp_async_wait<1>` lets the newest group stay in flight. Which group is the newest in the last step?",
    edits={
        "            cp_async_commit();\n        }\n": "        }\n"
        "        cp_async_commit();  // Mended: the last step commits an empty group.\n"
    },
    moral="A wait counts groups, so the last step must commit an empty one, or wait for all.",
)
def prefetched_sums(kernel: wb.Kernel, tiles: int, to_device: ToDevice) -> tuple[object, np.ndarray]:
    x, sums = _numbers(4 * tiles, 64), to_device(_unset(64))
    kernel(1, 64, (sums, to_device(x), tiles))
    return sums, x.sum(axis=0)


@_broken(
    sizes=(5, 2, 1),
    keeps="cp.async.bulk.tensor",
    hint="Each tile ends one phase of the barrier. The parity names the phase to wait for: 0, then 1, then 0 again.",
    edits={"mbarrier_wait(full, 0);": "mbarrier_wait(full, i % 2);  // Mended: the parity flips with each use."},
    moral="A stale parity passes at once or never, by the luck of timing. It flips each time the barrier is used.",
)
def tma_sums(kernel: wb.Kernel, tiles: int, to_device: ToDevice) -> tuple[object, np.ndarray]:
    x, sums = _numbers(4 * tiles, 64), to_device(_unset(64))
    kernel(1, 64, (sums, wb.TensorMap(to_device(x), (4, 64)), tiles))
    return sums, x.sum(axis=0)


@_broken(
    sizes=(3,),
    keeps="cp.async.bulk.tensor",
    hint="Run `fence_proxy_async()` between the stores and the copy.",
    edits={
        "    __syncthreads();": "    fence_proxy_async();  // Mended: TMA will see these stores.\n    __syncthreads();",
    },
    moral="A TMA store needs a proxy fence between the threads' stores and itself. A barrier alone is not enough.",
)
def times_table(kernel: wb.Kernel, blocks: int, to_device: ToDevice) -> tuple[object, np.ndarray]:
    out = to_device(_unset(16 * blocks, 64))
    kernel(blocks, 64, (wb.TensorMap(out, (16, 64)),))
    return out, np.outer(np.arange(16 * blocks), np.arange(64))


@_broken(
    sizes=(5, 1),
    keeps="wgmma.mma_async",
    hint="`wgmma_commit` only closes a group. When has wgmma finished reading the stage?",
    edits={
        "            mbarrier_arrive(shared_address(&empty[i % 2]));\n": "",
        "fence_operands(d);\n": "fence_operands(d);\n"
        "            mbarrier_arrive(shared_address(&empty[i % 2]));  // Mended: release after the wait.\n",
    },
    moral="A stage is free only after its wait. Fast kernels wait with `<1>`, then release the previous stage.",
)
def pipeline(kernel: wb.Kernel, steps: int, to_device: ToDevice) -> tuple[object, np.ndarray]:
    a, c = _numbers(64, 64 * steps, dtype=np.float16), to_device(_unset(64, 64))
    kernel(1, 160, (c, wb.TensorMap(to_device(a), (64, 64), swizzle=128), steps))
    return c, a.astype(np.float32) @ a.T.astype(np.float32)
