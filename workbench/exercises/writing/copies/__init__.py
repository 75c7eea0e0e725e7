"""Kernels that only move elements: lessons 01, 02, 03 and 08."""

import math

import numpy as np

import workbench as wb
from workbench.exercises.judge import techniques
from workbench.exercises.judge.judges import CudaJudge
from workbench.exercises.judge.patterns import Result, like
from workbench.exercises.judge.speed import Race
from workbench.exercises.judge.trials import Inputs, Results, distinct
from workbench.exercises.writing.assignments import assign
from workbench.exercises.writing.copies import pictures
from workbench.layout import Layout, parse

_LAYOUT = np.dtype([("extent", np.int32, 4), ("stride", np.int32, 4)])


def _flat(text: str) -> np.void:
    layout = parse(text)
    assert isinstance(layout, Layout)
    extents, strides = zip(*layout.flat_modes, strict=True)
    return np.array([((*extents, 1, 1, 1)[:4], (*strides, 0, 0, 0)[:4])], _LAYOUT)[0]


def _offsets(layout: np.void, order: str = "F") -> np.ndarray:
    extents = tuple(layout["extent"])
    return layout["stride"] @ np.array(np.unravel_index(np.arange(np.prod(extents)), extents, order))  # type: ignore[call-overload]


def _layout_inputs(rng: np.random.Generator, source: str, target: str) -> Inputs:
    to, of = _flat(target), _flat(source)
    return {"x": distinct(rng, _offsets(of).max() + 1), "target": to, "source": of, "size": len(_offsets(to))}


def _layout_copy(x: np.ndarray, target: np.void, source: np.void, size: int, order: str = "F") -> Results:
    out = np.empty(size, np.float32)
    out[_offsets(target, order)] = x[_offsets(source, order)]
    return {"out": out}


def _swapped(result: Result) -> np.ndarray:
    inputs = result.trial.inputs
    fits = result.operands["x"].size == result.array.size
    return result.given(target=inputs["source"], source=inputs["target"]) if fits else np.empty(0)


def _launch_layout_copy(kernel: wb.Kernel, out: np.ndarray, x: np.ndarray, to: np.void, of: np.void, size: int) -> None:
    kernel(math.ceil(size / 64), 64, (out, x, to, of, size))


assign(
    CudaJudge(
        name="layout_copy",
        cases=[
            {"source": "(4,6):(6,1)", "target": "(4,6):(1,4)"},
            {"source": "(8,5):(0,3)", "target": "40:1"},
            {"source": "((2,5),(3,7)):((64,1),(8,128))", "target": "(10,21):(21,1)"},
        ],
        inputs=_layout_inputs,
        reference=_layout_copy,
        launch=_launch_layout_copy,
        requires=[techniques.spread],
        patterns=[
            like(_swapped, "The two layouts have changed places: `from` is for `x`, and `to` is for `out`."),
            like(
                lambda result: result.given(order="C"),
                "The last mode runs fastest here. In a layout the first one does.",
            ),
        ],
        moral="One kernel has transposed, broadcast and gathered. The layouts said which.",
    ),
    task="""
        For each index `i` below `size`, copy `x[from(i)]` to `out[to(i)]`. `from` and `to` are layouts of that size.
        The kernel gets them at run time, as lists of extents and strides. The cases call them source and target.

        The threads must share the work.
    """,
    picture=pictures.layout_copy,
    hints=[
        "An index becomes a coordinate one mode at a time, and the first mode runs fastest.",
        "A mode's coordinate is `index % extent`. What is left for the later modes is `index / extent`.",
        "Add up coordinate times stride over the four modes. In the kernel, the index is "
        "`blockIdx.x * blockDim.x + threadIdx.x`, and a thread whose index is `size` or more does nothing.",
    ],
)


def _pitched(rng: np.random.Generator, rows: int, columns: int, pitch: int) -> Inputs:
    return {"x": distinct(rng, rows, pitch), "columns": columns}


def _launch_tiled_copy(kernel: wb.Kernel, out: np.ndarray, x: np.ndarray, columns: int) -> None:
    rows, pitch = x.shape
    tile, threads = kernel.constants("TILE", "THREADS")
    kernel((math.ceil(rows / tile), math.ceil(columns / tile)), threads, (out, x, rows, columns, pitch))


assign(
    CudaJudge(
        name="tiled_copy",
        cases=[
            {"rows": 32, "columns": 32, "pitch": 40},
            {"rows": 45, "columns": 70, "pitch": 75},
            {"rows": 64, "columns": 128, "pitch": 160},
        ],
        inputs=_pitched,
        reference=lambda x, columns: {"out": x[:, :columns].copy()},
        launch=_launch_tiled_copy,
        requires=[techniques.spread, techniques.coalesced],
        patterns=[
            like(
                lambda result: result.operands["x"].ravel()[: result.array.size].reshape(result.array.shape),
                "`x` was read as if its rows were `columns` apart. They are `pitch` apart.",
            )
        ],
        moral="Two divides, first by the tile and then by the threads, are the frame of every kernel from here on.",
    ),
    task="""
        Copy a matrix of `rows` x `columns` from `x` to `out`. Both are row-major. The rows of `x` start `pitch`
        elements apart, and those of `out` start `columns` apart. A block takes one tile, and tiles may hang over the
        edges.

        The accesses must be coalesced: a warp touches no more 32-byte sectors than its bytes fill. That is judged on
        the last case, in which every row starts where a sector does.
    """,
    picture=pictures.tiled_copy,
    hints=[
        "The tile's corner is `blockIdx.x * TILE` rows down and `blockIdx.y * TILE` columns across.",
        "Number the tile's elements along its rows. Thread `t` takes the numbers `t`, `t + THREADS`, and so on.",
        "Number `i` is in row `i / TILE` and column `i % TILE` of the tile. Test the row and the column separately.",
    ],
    race=Race(
        {"rows": 4096, "columns": 4096, "pitch": 4096},
        {"out": (4096, 4096)},
        "each byte moves only once. Keep it so while you turn the tile, in `tiled_transpose`.",
    ),
)


def _matrix(rng: np.random.Generator, rows: int, columns: int) -> Inputs:
    return {"x": distinct(rng, rows, columns)}


def _transpose(x: np.ndarray) -> Results:
    return {"out": x.T.copy()}


def _launch_transpose(kernel: wb.Kernel, out: np.ndarray, x: np.ndarray) -> None:
    rows, columns = x.shape
    tile, threads = kernel.constants("TILE", "THREADS")
    kernel((math.ceil(rows / tile), math.ceil(columns / tile)), threads, (out, x, rows, columns))


assign(
    CudaJudge(
        name="tiled_transpose",
        cases=[{"rows": 64, "columns": 64}, {"rows": 45, "columns": 70}, {"rows": 64, "columns": 128}],
        inputs=_matrix,
        reference=_transpose,
        launch=_launch_transpose,
        requires=[techniques.spread, techniques.coalesced, techniques.conflict_free],
        moral="Global memory sees only rows. The turn happens in shared memory, where it is free.",
    ),
    task="""
        Write the transpose of `x` to `out`, so that `out[j][i] = x[i][j]`. Both are row-major, and of any size.

        The loads and the stores must both be coalesced. So a tile goes through shared memory, which must have no bank
        conflicts. Padding and a swizzle are both accepted. All this is judged on the last case, in which every row
        starts where a sector does.
    """,
    picture=pictures.tiled_transpose,
    hints=[
        "It takes two loops like that of `tiled_copy`, with `__syncthreads()` between them.",
        "In the second loop, neighbouring lanes write neighbours in a row of `out`. So they read down a column of the "
        "tile, and in a plain 32 x 32 tile that whole column is in one bank.",
        "Keep element (r, c) at `tile[r][c ^ r]`, or give the tile 33 columns.",
    ],
    race=Race(
        {"rows": 4096, "columns": 4096},
        {"out": (4096, 4096)},
        "memory's speed is now the limit. If you padded, try a swizzle, or the other way round.",
    ),
)


def _launch_tma_transpose(kernel: wb.Kernel, out: np.ndarray, x: np.ndarray) -> None:
    rows, columns = x.shape
    tile, threads = kernel.constants("TILE", "THREADS")
    out_map = wb.TensorMap(out, (tile, tile), swizzle=128)
    x_map = wb.TensorMap(x, (tile, tile), swizzle=128)
    kernel((math.ceil(rows / tile), math.ceil(columns / tile)), threads, (out_map, x_map))


assign(
    CudaJudge(
        name="tma_transpose",
        arch="sm_90a",
        cases=[{"rows": 64, "columns": 64}, {"rows": 44, "columns": 100}],
        inputs=_matrix,
        reference=_transpose,
        launch=_launch_tma_transpose,
        requires=[techniques.swizzled_boxes, techniques.stores_by_tma],
        moral="No line mentions an edge, and only one thread ever names global memory.",
    ),
    task="""
        Transpose `x` into `out`, as in lesson 03, but let TMA do all the loads and stores of global memory. The launch
        below makes the two tensor maps. Each has a box of 32 x 32 floats and the 128-byte swizzle.

        TMA swizzles a box as it loads it, and undoes that as it stores one. Your threads work between the two, so they
        must apply the swizzle themselves, both to read and to write. A chunk of 16 bytes is four floats. Wait for the
        store before the block ends.
    """,
    picture=pictures.tma_transpose,
    hints=[
        "A chunk is 16 bytes, or four floats. An element keeps its row and its place in its chunk. The chunk's number "
        "is XORed with `row % 8`.",
        "One thread calls `mbarrier_arrive_expect` and `tma_load`, and all call `mbarrier_wait(full, 0)`. TMA takes "
        "the column first. The box of `out` is at row `left` and column `top`.",
        "Before the store come `fence_proxy_async()` and `__syncthreads()`. Then one thread calls `tma_store`, "
        "`tma_store_commit()` and `tma_store_wait<0>()`.",
    ],
    race=Race(
        {"rows": 4096, "columns": 4096},
        {"out": (4096, 4096)},
        "look for bank conflicts with `viz.annotate`. This swizzle does not suit single floats down a column.",
    ),
)
