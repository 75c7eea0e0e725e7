"""Lesson 06's case: three kernels that are right but slow, each for one cause. A solution is an edit of its file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import workbench as wb
from workbench import profiling, runtime
from workbench.exercises.checker import exercise, expect, get
from workbench.exercises.judge import techniques
from workbench.exercises.judge.judges import CudaJudge, Launch
from workbench.exercises.judge.trials import Case, Inputs
from workbench.profiling.results.units import roughly

_ENOUGH_BLOCKS = 12  # of 128 threads, on one SM


@dataclass(frozen=True, kw_only=True)
class _Judge(CudaJudge):
    full_size: Case
    """At which the kernel is profiled."""
    shape: Callable[..., tuple[int, ...]]
    """Of the result. Takes a case's sizes."""
    then: Callable[[wb.Kernel], None] = lambda _: None
    """Judges what a run does not show."""

    def __call__(self, answer: wb.Kernel | str, launch: Launch | None = None) -> str:
        moral = super().__call__(kernel := self.kernel(answer), launch)
        self.then(kernel)
        return f"{moral} At the size of the recording, the model predicts {roughly(predict(kernel).seconds * 1e6)} µs."

    def arguments(self, case: Case) -> list[object]:
        return [np.zeros(self.shape(**case), np.float32), *self.inputs(np.random.default_rng(0), **case).values()]


_JUDGES: dict[str, _Judge] = {}


def _slow(judge: _Judge, *, hint: list[str], edits: dict[str, str]) -> None:
    stub = solution = Path(__file__).with_name(f"{judge.name}.cu").read_text("utf-8")
    for old, new in edits.items():
        solution = solution.replace(old, new)
    _JUDGES[judge.name] = judge
    exercise(judge.name, hint=hint, stub=stub, solution=solution, language="cuda")(judge)


def kernel(name: str, mended: bool = False) -> wb.Kernel:
    """One of the three as it is given, or its solution."""
    return wb.Kernel(str(get(name).solution if mended else get(name).stub), name, filename=f"{name}.cu")


def simulate(answer: wb.Kernel) -> runtime.Run:
    """Runs it in the simulator, on a small input."""
    judge = _JUDGES[answer.name]
    with wb.watch() as runs:
        judge.launch(answer, *judge.arguments(judge.cases[-1]))
    return runs[-1]


def predict(answer: wb.Kernel) -> "profiling.Prediction":
    """Its predicted time on an H100, at the size of the recordings."""
    judge = _JUDGES[answer.name]
    return profiling.predict(judge.launch, answer, *judge.arguments(judge.full_size))


def profile(*answers: wb.Kernel, mended: bool = False) -> "profiling.KernelReport":
    """Nsight Compute's report on these kernels, at the size of the recordings. By default they are `kernel`'s three."""
    return profiling.ncu(_launch_all, answers or [kernel(name, mended) for name in _JUDGES])


def _launch_all(answers: list[wb.Kernel]) -> None:
    for answer in answers:
        judge = _JUDGES[answer.name]
        judge.launch(answer, *map(judge.to_device, judge.arguments(judge.full_size)))


def _numbers(rng: np.random.Generator, **shapes: int | tuple[int, int]) -> Inputs:
    """Small and whole, so that every order of summing gives the same bits."""
    return {name: rng.integers(1, 50, shape, np.int8).astype(np.float32) for name, shape in shapes.items()}


def _fills_the_sm(answer: wb.Kernel) -> None:
    blocks = answer.resident_blocks(runtime.H100, 128) // runtime.H100.sm_count
    expect(
        blocks >= _ENOUGH_BLOCKS,
        f"The results are right, but an H100's SM holds only {blocks} of these blocks, and has warps for 16. "
        f"The kernel takes {answer.resources}.",
    )


_slow(
    _Judge(
        name="add_bias",
        cases=[{"n": 32}, {"n": 64}],
        full_size={"n": 4096},
        shape=lambda n: (n, n),
        inputs=lambda rng, n: _numbers(rng, x=(n, n), bias=n),
        reference=lambda x, bias: {"out": x + bias},
        launch=lambda kernel, out, x, bias: kernel((len(x) // 32,) * 2, (32, 8), (out, x, bias, len(x))),
        requires=[techniques.coalesced, techniques.spread],
        moral="Neighbouring lanes now take neighbouring columns, so a warp's 32 floats fill four sectors.",
    ),
    hint=[
        "Look at the column of sectors. Which lines touch more than they need?",
        "A warp's lanes differ in `threadIdx.x`. How far apart in memory are the elements that they take?",
    ],
    edits={
        "blockIdx.y + threadIdx.x;": "blockIdx.y + threadIdx.y + i;",
        "blockIdx.x + threadIdx.y + i;": "blockIdx.x + threadIdx.x;  // Mended: lanes run along a row.",
    },
)
_slow(
    _Judge(
        name="similarity",
        cases=[{"n": 32}, {"n": 64}],
        full_size={"n": 1024},
        shape=lambda n: (n, n),
        inputs=lambda rng, n: _numbers(rng, a=(n, n), b=(n, n)),
        reference=lambda a, b: {"out": a @ b.T},
        launch=lambda kernel, out, a, b: kernel((len(a) // 32,) * 2, (32, 32), (out, a, b, len(a))),
        requires=[techniques.conflict_free, techniques.coalesced],
        moral="The lanes' rows of `b_tile` now start in different banks.",
    ),
    hint=[
        "Look at the column of wavefronts. Two lines read shared memory, and only one of them wastes any.",
        "The lanes differ in `x`. In which bank does each row of `b_tile` start? Lesson 03 has two cures.",
    ],
    edits={"b_tile[32][32];": "b_tile[32][33];  // Mended: each row starts one bank further on."},
)
_slow(
    _Judge(
        name="moving_sum",
        cases=[{"n": 128}, {"n": 384}],
        full_size={"n": 1 << 24},
        shape=lambda n: (n,),
        inputs=lambda rng, n: _numbers(rng, x=n + 8),
        reference=lambda x: {"out": np.convolve(x, np.ones(9, np.float32), "valid")},
        launch=lambda kernel, out, x: kernel(len(out) // 128, 128, (out, x)),
        requires=[techniques.spread],
        then=_fills_the_sm,
        moral="The line that waited was not at fault. With more blocks on an SM, more loads are in flight at once.",
    ),
    hint=[
        "No line wastes sectors or wavefronts, and no unit is busy. How many blocks fit on an SM? See `viz.occupancy`.",
        "How many elements of `window` does a block use?",
    ],
    edits={"window[12000];": "window[128 + 8];  // Mended: no more than the block uses."},
)
