"""The two families of `kernels.linear`: from a plan's operands and a configuration to its launches."""

import math

import numpy as np

from workbench.kernels.build import C_TYPES, Constants, build, ceil_div
from workbench.kernels.common.configs import ConfigError, crossed
from workbench.kernels.common.repack import readable
from workbench.kernels.common.schedule import Schedule
from workbench.kernels.common.stores import NO_MAP, store_maps, store_team, tma_can_store
from workbench.kernels.common.tiles import SharedTile
from workbench.kernels.ops.fp8_fp4 import choice
from workbench.kernels.ops.fp8_fp4.config import Fp4Config, Fp8Config
from workbench.kernels.ops.linear.plan import Family, LinearPlan, Operand
from workbench.kernels.plans import is_tma_ready
from workbench.runtime import H100, ArrayInfo, TensorMap

# `Problem` in fp8_scales.cuh.
_FP8_PROBLEM = np.dtype([("strides", np.int64, 4), ("sides", np.int32, 2)])

_FP8_FORMATS = ("fp8_block", "fp8", "e4m3")
_FP4_FORMATS = ("mxfp4", "nvfp4")


def _accepts_fp8(x: Operand, w: Operand) -> bool:
    return all(q.format and q.format.standard and q.name in _FP8_FORMATS for q in (x, w))


def _add_fp8(plan: LinearPlan, given: Fp8Config | None) -> None:
    (m, n, k), x, w, out = plan.shape, plan.x, plan.w, plan.out
    (x_scales, x_block, x_strides), (w_scales, w_block, w_strides) = _fp8_scales(x), _fp8_scales(w)
    plan.config = config = given or choice.choose(choice.Task(m, n, k, w_block or 128), plan.chip)
    assert isinstance(config, Fp8Config)
    if not given and w_block == 1:
        plan.config = config = config.with_room_for_column_scales()
    (pipeline := config.pipeline_for(w_block == 1)).check(crossed(config.tile))
    if config.promote_every > 128 and (x.scales or w.scales):
        raise ConfigError(f"Block scales change every 128 of K, so `promote_every` cannot be {config.promote_every}.")
    schedule, tma_store = config.schedule(m, n, k), tma_can_store(out)
    constants = {"In": "e4m3", **config.constants(w_block == 1), "X_BLOCK": x_block, "W_BLOCK": w_block}

    (x_tile, w_tile), x_data = config.shared_tiles, readable(plan, x.data)
    x_tail = TensorMap(x_data, (m % x_tile.box[0] or 1, x_tile.box[1]), x_tile.swizzle)
    maps = x_tile.tensor_map(x_data), x_tail, _weights_map(plan, w_tile, schedule)
    out_maps = store_maps(out.view((1, m, n), (0, n, 1)), config.tile[1]) if tma_store else [NO_MAP] * 2
    problem = np.array(((*x_strides, *w_strides), (m, n)), _FP8_PROBLEM)[()]
    args = *maps, x_scales, w_scales, out, *out_maps, problem
    _add_launch(plan, config, {**constants, "TMA_STORE": tma_store}, schedule, args, pipeline.shared_bytes)


def _fp8_scales(q: Operand) -> tuple[ArrayInfo | None, int, tuple[int, ...]]:
    """An operand's scales, the rows that share one (0 without any), and their strides."""
    if q.scales and q.format:
        return q.scales, q.format.block[0], q.scales.strides
    return q.tensor_scale, 128 if q.tensor_scale else 0, (0, 0)


def _accepts_fp4(x: Operand, w: Operand) -> bool:
    return x.name == "bfloat16" and w.name in _FP4_FORMATS and bool(w.format and w.format.standard)


def _add_fp4(plan: LinearPlan, given: Fp4Config | None) -> None:
    (m, n, k), w, out = plan.shape, plan.w, plan.out
    assert w.format and w.scales
    block = w.format.block[1]
    plan.config = config = given or choice.choose(choice.Task(m, n, k, block), plan.chip)
    assert isinstance(config, Fp4Config)
    size = config.run // 4 // block  # the scales that a lane loads at once
    scales = w.scales if _is_in_units(w.scales, size) else readable(plan, w.scales)
    schedule, tma_scales = config.schedule(m, n, k), is_tma_ready(scales)
    tma_store = tma_can_store(out) and out.itemsize == 2 and config.pipeline.staging_buffers > 0
    constants = {**config.constants(), "BLOCK": block, "ScaleBytes": f"u{8 * size}", "PAIRS": n % 2 == 0}

    x_tile, w_tile, scales_tile = config.shared_tiles
    x_box = x_tile.box if config.cluster[1] > 1 else (min(m, x_tile.rows), x_tile.box[1])
    maps = (
        TensorMap(readable(plan, plan.x.data), x_box, x_tile.swizzle),
        _weights_map(plan, w_tile, schedule),
        scales_tile.tensor_map(scales) if tma_scales else NO_MAP,
    )
    team = store_team(tma_store, schedule.splits)
    out_maps = store_maps(out.view((1, n, m), (0, 1, n)), config.tile[0], True, team) if tma_store else [NO_MAP] * 2
    args = *maps, scales, scales.strides[0] // size, scales.shape[1] // size, w.tensor_scale, out, *out_maps, m, n
    constants |= {"TMA_SCALES": tma_scales, "TMA_STORE": tma_store, "TEAM": team}
    _add_launch(plan, config, constants, schedule, args, config.shared_bytes)


def _is_in_units(scales: ArrayInfo, size: int) -> bool:
    """Whether each row is contiguous, and is made of aligned integers of `size` bytes."""
    return scales.strides[1] == 1 and not any(x % size for x in (scales.address, scales.strides[0], scales.shape[1]))


def _weights_map(plan: LinearPlan, tile: SharedTile, schedule: Schedule) -> TensorMap:
    """Memory streams faster in fetches of two cache lines, but then the first stage comes later."""
    streams = schedule.rows == 1 and plan.w.data.size > H100.l2_bytes
    return tile.tensor_map(readable(plan, plan.w.data), 256 if streams else 128)


def _add_launch(
    plan: LinearPlan,
    config: Fp8Config | Fp4Config,
    constants: Constants,
    schedule: Schedule,
    args: tuple[object, ...],
    shared: int,
) -> None:
    name = f"linear_{config.source.stem}"
    constants = {**constants, "Out": C_TYPES[plan.out.dtype.name], "SPLIT_K": schedule.splits}
    plan.kernel = kernel = build(config.source, name, constants, plan.chip.target, f"{name}[{config}]")
    # Blocks of the next launch start wherever there is room, so with room to spare some SMs would get more than others.
    shared = max(shared, H100.shared_per_sm // (config.blocks_per_sm + 1))
    blocks, cluster = schedule.count, schedule.splits * math.prod(config.cluster)
    if schedule.splits == 1:
        room = plan.resident_clusters(kernel, config.threads, shared, cluster, config.max_blocks)
        # As few clusters as need no more waves: they then move in step, and find more of their operands in L2. But
        # where two blocks share an SM, fewer would leave some SMs with two and others with one.
        waves = ceil_div(schedule.count, room)
        blocks = (ceil_div(schedule.count, waves) if config.blocks_per_sm == 1 else min(schedule.count, room)) * cluster
    flops = 2 * math.prod(plan.shape)
    plan.add(kernel, blocks, config.threads, (*args, schedule.argument()), shared, cluster, flops=flops)


FP8 = Family("FP8 by FP8 (fp8_block, fp8 or e4m3)", "sm_90a", _accepts_fp8, _add_fp8, Fp8Config)
FP4 = Family("bf16 by MXFP4 or NVFP4", "sm_90a", _accepts_fp4, _add_fp4, Fp4Config)
