"""The two families of `kernels.linear`: from a plan's operands and a configuration to its launches."""

import numpy as np

from workbench.kernels.build import C_TYPES, Constants, build, ceil_div
from workbench.kernels.common.configs import ConfigError
from workbench.kernels.common.repack import readable
from workbench.kernels.common.stores import NO_MAP, store_map, tma_can_store
from workbench.kernels.ops.fp8_fp4 import cost
from workbench.kernels.ops.fp8_fp4.config import Fp4Config, Fp8Config
from workbench.kernels.ops.linear.plan import Family, LinearPlan, Operand
from workbench.runtime import ArrayInfo, TensorMap

# `Problem` in fp8_scales.cuh.
_FP8_PROBLEM = np.dtype([("strides", np.int64, 4), ("sides", np.int32, 2)])

_FP8_FORMATS = ("fp8_block", "fp8", "e4m3")
_FP4_FORMATS = ("mxfp4", "nvfp4")


def _accepts_fp8(x: Operand, w: Operand) -> bool:
    return all(q.format and q.format.standard and q.name in _FP8_FORMATS for q in (x, w))


def _add_fp8(plan: LinearPlan, config: Fp8Config | None) -> None:
    (m, n, k), x, w, out = plan.shape, plan.x, plan.w, plan.out
    (x_scales, x_block, x_strides), (w_scales, w_block, w_strides) = _fp8_scales(x), _fp8_scales(w)
    if config is None:
        config = cost.choose(Fp8Config, plan.shape, plan.chip.sm_count)
        if config.pipeline_for(w_block == 1).staging_buffers < config.pipeline.staging_buffers and config.stages > 3:
            config = config.but(stages=config.stages - 1)  # The columns' scales would take a buffer from the store.
    plan.config = config
    if config.promote_every > 128 and (x.scales or w.scales):
        raise ConfigError(f"Block scales change every 128 of K, so `promote_every` cannot be {config.promote_every}.")
    schedule = config.schedule(m, n, k)
    tma_store = schedule.splits == 1 and tma_can_store(out)
    constants: Constants = {
        "In": "e4m3",
        **config.constants(w_block == 1),
        **_result_constants(out, schedule.splits),
        "X_BLOCK": x_block,
        "W_BLOCK": w_block,
        "TMA_STORE": tma_store,
    }
    plan.kernel = kernel = build(config.source, "linear_fp8", constants, plan.chip.target, f"linear_fp8[{config}]")

    shared = config.pipeline_for(w_block == 1).shared_bytes
    blocks, cluster = schedule.count * config.cluster_size, max(config.cluster_size, schedule.splits)
    if schedule.splits == 1:
        room = plan.resident_clusters(kernel, config.threads, shared, cluster, config.max_blocks)
        # As few clusters as need no more waves. They then move in step, and find more of their operands in L2.
        waves = ceil_div(schedule.count, room)
        blocks = ceil_div(schedule.count, waves) * cluster
    x_map, w_map = (
        tile.tensor_map(readable(plan, q.data), 256 if once else 128)
        for tile, q, once in zip(config.shared_tiles, (x, w), (schedule.columns == 1, schedule.rows == 1), strict=True)
    )
    scales_map = TensorMap(readable(plan, w_scales.T), (1, config.tile[1])) if w_scales and w_block == 1 else NO_MAP
    layers = out.view((1, m, n), (0, n, 1))
    out_map = store_map(layers, min(config.tile[1], 128 // out.itemsize)) if tma_store else NO_MAP
    problem = np.array(((*x_strides, *w_strides), (m, n)), _FP8_PROBLEM)[()]
    args = x_map, w_map, x_scales, w_scales, scales_map, out, out_map, problem, schedule.argument()
    plan.add(kernel, blocks, config.threads, args, shared, cluster, flops=2 * m * n * k)


def _fp8_scales(q: Operand) -> tuple[ArrayInfo | None, int, tuple[int, ...]]:
    """An operand's scales, the rows that share one (0 without any), and their strides."""
    if q.scales and q.format:
        return q.scales, q.format.block[0], q.scales.strides
    return q.tensor_scale, 128 if q.tensor_scale else 0, (0, 0)


def _accepts_fp4(x: Operand, w: Operand) -> bool:
    return x.name == "bfloat16" and w.name in _FP4_FORMATS and bool(w.format and w.format.standard)


def _add_fp4(plan: LinearPlan, config: Fp4Config | None) -> None:
    (m, n, k), w = plan.shape, plan.w
    assert w.format and w.scales
    plan.config = config = config or cost.choose(Fp4Config, plan.shape, plan.chip.sm_count)
    schedule = config.schedule(m, n, k)
    constants: Constants = {
        **config.constants(),
        **_result_constants(plan.out, schedule.splits),
        "ScaleBytes": f"u{8 * config.tile[2] // 4 // w.format.block[1]}",
        "BLOCK": w.format.block[1],
    }
    plan.kernel = kernel = build(config.source, "linear_fp4", constants, plan.chip.target, f"linear_fp4[{config}]")
    w_tile, x_tile, scales_tile = config.shared_tiles
    maps = (
        TensorMap(readable(plan, plan.x.data), (min(m, x_tile.rows), x_tile.box[1]), x_tile.swizzle),
        w_tile.tensor_map(readable(plan, w.data), 256),
        scales_tile.tensor_map(readable(plan, w.scales)),
    )
    args = *maps, w.tensor_scale, plan.out, m, n, schedule.argument()
    plan.add(kernel, schedule.count, config.threads, args, config.claimed_bytes, schedule.splits, flops=2 * m * n * k)


def _result_constants(out: ArrayInfo, splits: int) -> Constants:
    return {"Out": C_TYPES[out.dtype.name], "PAIRS": out.shape[1] % 2 == 0, "SPLIT_K": splits}


FP8 = Family("FP8 by FP8 (fp8_block, fp8 or e4m3)", "sm_90a", _accepts_fp8, _add_fp8, Fp8Config)
FP4 = Family("bf16 by MXFP4 or NVFP4", "sm_90a", _accepts_fp4, _add_fp4, Fp4Config)
