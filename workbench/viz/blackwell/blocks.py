"""What a block of the GEMM for sm_100a keeps in shared memory and in tensor memory."""

from workbench.kernels.ops.sm100.config import Sm100Design
from workbench.layout import TMEM_COLUMNS
from workbench.viz.grid.grid import Grid
from workbench.viz.hopper import capacity
from workbench.viz.notes import Html, facts
from workbench.viz.theme import Fill

_SCALES = {"A's scales": Fill.YELLOW, "B's scales": Fill.OLIVE}
_ACCUMULATORS = {"accumulator 0": Fill.GREEN, "accumulator 1": Fill.PINK}


def sm100_block(design: Sm100Design) -> list[Html | Grid]:
    """One block's two memories, and what it loads for each step of K."""
    stage = [(name, size) for name, size in design.stage_parts.items() if size]
    others = [(name, size) for name, size in design.shared_parts.items() if name != "stages"]
    shared = capacity.shared_memory(
        [*stage * design.stages, *others], capacity.SHARED_COLORS | _SCALES, design.pipeline.limit
    )
    parts = [(name, len(columns)) for name, columns in design.tmem_parts.items()]
    title = f"Tensor memory: {sum(count for _, count in parts)} of {TMEM_COLUMNS} columns"
    tensor = capacity.bar(title, "columns", parts, _ACCUMULATORS | _SCALES, TMEM_COLUMNS, 4)
    m, n, k = design.atom.shape_mnk
    figures = {
        "one instruction": f"{m} \N{MULTIPLICATION SIGN} {n} \N{MULTIPLICATION SIGN} {k}",
        "k in a step": design.tile[2],
        "bytes that a block loads for a step": design.expected_bytes,
        "stages": design.stages,
        "accumulators": design.accumulators,
        "columns allocated": design.tmem_columns,
    }
    return [facts(figures), Grid(shared, None, tensor)]
