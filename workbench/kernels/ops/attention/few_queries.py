"""The launches of `kernels.attention` for a few queries, or with a length for each sequence."""

import math
from pathlib import Path

import numpy as np

from workbench.kernels.build import build, ceil_div, round_up
from workbench.kernels.common.schedule import divisor
from workbench.kernels.common.tiles import SharedTile
from workbench.kernels.ops.attention.operands import rows_map
from workbench.kernels.ops.attention.share_choice import Task
from workbench.kernels.ops.attention.shares import HEADROOM, Shares
from workbench.kernels.plans import Plan
from workbench.runtime import ArrayInfo, Kernel, TensorMap

SOURCE = Path(__file__).with_name("few_queries.cu")

MAX_QUERIES = 16
"""With more, and no lengths, attention.cu runs."""
STAGES, STAGE_BYTES = 3, 32768
"""A longer ring is slower: the recorded H100's memory is fastest with about 48 KB in flight for each SM."""
SHARED_BYTES = 116 << 10
"""Over half of an SM's, so that the next call's blocks start, and prefetch, only as these end. The SM then keeps 132 KB
as shared memory, and the merge's blocks need some of the rest."""

# `Heads` in few_queries.cu.
_HEADS = np.dtype([("counts", np.uint32, (3, 3)), ("sides", np.int32, 4), ("causal", np.int32), ("early", np.int32)])


def _registers(consumers: int, dim: int) -> tuple[int, int]:
    """Of a producer's thread and of a consumer's. What they leave lets the merge's blocks start early, beside these."""
    return (32, 176) if consumers > 1 else (40, 200) if dim <= 128 else (64, 256)


def _early_steps(share_steps: int) -> int:
    """How many steps to prefetch. They delay a short share's own first loads. Long shares end at scattered times, so
    there memory has longer to wait for the next call."""
    return min(2 + math.isqrt(share_steps) // 3, 6)


def add_launches(plan: Plan, out: ArrayInfo, lengths: ArrayInfo | None, causal: bool, scale: float) -> Kernel:
    """Add the kernel and its merge to a plan whose first inputs are q, k and v, and return the kernel."""
    q, k, v = map(plan.input, range(3))
    (batch, heads, queries, dim), (_, kv_heads, capacity, _) = q.shape, k.shape
    group, padded = heads // kv_heads, round_up(dim, 64 if dim <= 64 else 128)
    step_keys = STAGE_BYTES // (4 * padded)

    # Q takes one stage. Rows that do not fit go to further blocks, which read the same keys.
    most_rows = min(128, STAGE_BYTES // (2 * padded))
    tile_queries = min(queries, most_rows)
    tile_heads = ceil_div(group, ceil_div(group, most_rows // tile_queries))
    counts = ceil_div(queries, tile_queries), ceil_div(group, tile_heads), kv_heads
    groups = math.prod(counts)
    consumers = ceil_div(tile_heads * tile_queries, 64)

    task = Task(
        batch=batch, capacity=capacity, heads=kv_heads, rows=group * queries, groups=groups, consumers=consumers,
        key_dim=padded, value_dim=padded, step_keys=step_keys, stage_bytes=STAGE_BYTES, stages=STAGES,
    )  # fmt: skip
    rows = out.view((batch, heads * queries, dim), (heads * queries * dim, dim, 1))
    shares = Shares(plan, task, rows, lengths, scale)
    tiles = {
        "TileQ": SharedTile.for_wgmma(64 * consumers, padded, "K", 128),
        "TileK": SharedTile.for_wgmma(step_keys, padded, "K", 128),
        "TileV": SharedTile.for_wgmma(padded, step_keys, "MN", 128),
    }
    producer_registers, consumer_registers = _registers(consumers, padded)
    constants = {
        **shares.constants,
        **{name: tile.c_type("In") for name, tile in tiles.items()},
        **{"DIM": padded, "STAGES": STAGES, "STAGE_BYTES": STAGE_BYTES, "HEADROOM": HEADROOM},
        **{"CONSUMERS": consumers, "WARP_ROWS": 8 if tile_heads * tile_queries <= 32 else 16},
        **{"PRODUCER_REGISTERS": producer_registers, "CONSUMER_REGISTERS": consumer_registers},
    }
    sides, early_steps = (group, queries, tile_heads, tile_queries), _early_steps(task.line // shares.count)
    kernel = build(SOURCE, "few_queries", constants, plan.chip.target, "attention[few queries]")
    args = (
        TensorMap(rows_map(plan, q, tiles["TileQ"]).info, (1, tile_heads, tile_queries, 64), 128),
        *(rows_map(plan, stack, tiles["TileK"], l2_promotion=0) for stack in (k, v)),
        *(shares.lengths, rows, shares.parts, shares.states, shares.problem),
        np.array(([*map(divisor, counts)], sides, causal, early_steps), _HEADS)[()],
    )
    plan.add(kernel, shares.blocks, 128 * (consumers + 1), args, SHARED_BYTES)
    shares.add_merge("attention")
    return kernel
