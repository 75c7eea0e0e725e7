"""Six kernels to mend, in lessons 05, 08 and 10. Each stub is a file in broken/, and each solution an edit of it."""

from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

import workbench as wb
from workbench import recordings
from workbench.exercises.checker import exercise
from workbench.exercises.judge import techniques
from workbench.exercises.judge.judges import CudaJudge
from workbench.exercises.judge.trials import Inputs, Results, product
from workbench.viz.notes import Html, facts

BROKEN: dict[str, CudaJudge] = {}


def on_hardware() -> Html:
    """How often each kernel gave the right answer on a recorded H100."""
    recording = recordings.read("broken_kernels")
    counts = {name: right["broken"] for name, right in recording["right"].items()}
    texts = {name: "not run" if n is None else f"{n} of {recording['launches']} right" for name, n in counts.items()}
    return facts(texts, where=f"{recording['device']} (a recording)")


def _broken(judge: CudaJudge, *, hint: str, edits: dict[str, str]) -> None:
    stub = solution = (Path(__file__).with_name("broken") / f"{judge.name}.cu").read_text("utf-8")
    for old, new in edits.items():
        solution = solution.replace(old, new)
    BROKEN[judge.name] = judge
    exercise(judge.name, hint=hint, stub=stub, solution=solution, language="cuda")(judge)


def _keeps(opcode: str) -> list[techniques.Technique]:
    return [techniques.runs(opcode, otherwise=f"it no longer uses `{opcode}`. Mend the kernel as it is.")]


def _numbers(rng: np.random.Generator, *shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Small and positive, so that every order of summing gives the same bits, and no term goes unnoticed."""
    return rng.integers(1, 5, shape).astype(dtype)


def _tiles(rng: np.random.Generator, tiles: int) -> Inputs:
    return {"x": _numbers(rng, 4 * tiles, 64)}


def _column_sums(x: np.ndarray) -> Results:
    return {"sums": x.sum(axis=0)}


_broken(
    CudaJudge(
        name="block_sums",
        cases=[{"n": 150}, {"n": 1}, {"n": 128}],
        inputs=lambda rng, n: {"x": _numbers(rng, n)},
        reference=lambda x: {"sums": np.add.reduceat(x, range(0, len(x), 64))},
        launch=lambda kernel, sums, x: kernel(len(sums), 64, (sums, x, len(x))),
        requires=_keeps("ld.shared"),
        moral="The edge of a tile needs a guard on the load and a neutral value in its place.",
    ),
    hint="The last block's spare threads must not read `x`. But the sum still reads their places in `part`.",
    edits={"part[t] = x[i];": "part[t] = i < n ? x[i] : 0;  // Mended: pad the tile with zeros."},
)
_broken(
    CudaJudge(
        name="tiled_product",
        cases=[{"k": 64}, {"k": 16}],
        inputs=lambda rng, k: {"a": _numbers(rng, 16, k), "b": _numbers(rng, k, 16)},
        reference=lambda a, b: {"c": a @ b},
        launch=lambda kernel, c, a, b: kernel(1, (16, 16), (c, a, b, len(b))),
        requires=_keeps("ld.shared"),
        moral="A buffer that is reused needs two barriers a step: one when it is full, and one when it is free.",
    ),
    hint="The barrier keeps each read after its write. What keeps the next step's write after this step's reads?",
    edits={"b_tile[i][col];\n": "b_tile[i][col];\n        __syncthreads();  // Mended: all have read the tiles.\n"},
)
_broken(
    CudaJudge(
        name="prefetched_sums",
        cases=[{"tiles": 4}, {"tiles": 1}, {"tiles": 5}],
        inputs=_tiles,
        reference=_column_sums,
        launch=lambda kernel, sums, x: kernel(1, 64, (sums, x, len(x) // 4)),
        requires=_keeps("cp.async"),
        moral="A wait counts groups, so the last step must commit an empty one, or wait for all.",
    ),
    hint="`cp_async_wait<1>` lets the newest group stay in flight. Which group is the newest in the last step?",
    edits={
        "            cp_async_commit();\n        }\n": "        }\n"
        "        cp_async_commit();  // Mended: the last step commits an empty group.\n"
    },
)
_broken(
    CudaJudge(
        name="tma_sums",
        cases=[{"tiles": 5}, {"tiles": 1}, {"tiles": 2}],
        inputs=_tiles,
        reference=_column_sums,
        launch=lambda kernel, sums, x: kernel(1, 64, (sums, wb.TensorMap(x, (4, 64)), len(x) // 4)),
        requires=_keeps("cp.async.bulk.tensor"),
        moral="A stale parity passes at once or never, by the luck of timing. It flips each time the barrier is used.",
    ),
    hint="Each tile ends one phase of the barrier. The parity names the phase to wait for: 0, then 1, then 0 again.",
    edits={
        "mbarrier_wait(full, 0);": "mbarrier_wait(full, i % 2);  // Mended: the parity flips with each use.",
        "tile[row][t];\n": "tile[row][t];\n        fence_proxy_async();  // These reads precede TMA's next write.\n",
    },
)
_broken(
    CudaJudge(
        name="times_table",
        cases=[{"blocks": 3}],
        inputs=lambda _, blocks: {"blocks": blocks},
        reference=lambda blocks: {"out": np.outer(range(16 * blocks), range(64)).astype(np.float32)},
        launch=lambda kernel, out, blocks: kernel(blocks, 64, (wb.TensorMap(out, (16, 64)),)),
        requires=_keeps("cp.async.bulk.tensor"),
        moral="A TMA store needs a proxy fence between the threads' stores and itself. A barrier alone is not enough.",
    ),
    hint="Run `fence_proxy_async()` between the stores and the copy.",
    edits={
        "    __syncthreads();": "    fence_proxy_async();  // Mended: TMA will see these stores.\n    __syncthreads();",
        "commit();\n": "commit();\n        tma_store_wait<0>();  // The block stays until TMA has read the tile.\n",
    },
)
_broken(
    CudaJudge(
        name="pipeline",
        cases=[{"steps": 5}, {"steps": 1}],
        inputs=lambda rng, steps: {"a": _numbers(rng, 64, 64 * steps, dtype=np.float16)},
        reference=lambda a: {"c": product(a, a)},
        launch=lambda kernel, c, a: kernel(1, 160, (c, wb.TensorMap(a, (64, 64), swizzle=128), a.shape[1] // 64)),
        requires=_keeps("wgmma.mma_async"),
        moral="A stage is free only after its wait. Fast kernels wait with `<1>`, then release the previous stage.",
    ),
    hint="`wgmma_commit` only closes a group. When has wgmma finished reading the stage?",
    edits={
        "            mbarrier_arrive(shared_address(&empty[i % 2]));\n": "",
        "fence_operands(d);\n": "fence_operands(d);\n"
        "            mbarrier_arrive(shared_address(&empty[i % 2]));  // Mended: release after the wait.\n",
    },
)
