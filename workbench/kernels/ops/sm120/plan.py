"""The launches of a product on SM120: the operands' scales into tiles, rows that TMA cannot read, and the GEMM."""

from pathlib import Path

import numpy as np

from workbench.formats.packing import TILE_ROWS
from workbench.kernels.build import C_TYPES, build, ceil_div, round_up
from workbench.kernels.common.schedule import Schedule
from workbench.kernels.common.stores import NO_MAP, store_map, tma_can_store
from workbench.kernels.common.tiles import SharedTile
from workbench.kernels.ops.linear.plan import Family, LinearPlan, Operand
from workbench.kernels.ops.quantize.plans import add_tile_scales
from workbench.kernels.ops.sm120.config import SM120, SOURCE, Sm120Config, kind_for, target_for
from workbench.kernels.plans import Plan, is_tma_ready
from workbench.runtime import ArrayInfo, TensorMap

_PAD_SOURCE = Path(__file__).with_name("pad_rows.cu")
_PAD_THREADS = 256
_BAND = 8


def accepts(x: Operand, w: Operand) -> bool:
    return bool(x.format and w.format and kind_for(x.format, w.format))


def add(plan: LinearPlan, config: Sm120Config | None) -> None:
    (m, n, k), x, w, out = plan.shape, plan.x, plan.w, plan.out
    assert x.format and w.format
    config = config or Sm120Config(pingpong=ceil_div(m, 128) * ceil_div(n, 128) > plan.chip.sm_count)
    design = config.design(x.format, w.format)
    staged = bool(design.shared_parts["staging"]) and tma_can_store(out)
    constants = {**design.constants(), "Out": C_TYPES[out.dtype.name], "STAGED": staged, "PAIRS": n % 2 == 0}
    plan.config = config
    target = config.arch if config.emulated else target_for(plan.chip)
    plan.kernel = build(SOURCE, "narrow_gemm", constants, target, f"sm120[{design.kind}, {config}]")

    args: list[object] = [
        data_map(plan, design.shared_tile(index), operand, design.is_padded(format), config.emulated)
        for index, (operand, format) in enumerate(((x, x.format), (w, w.format)))
    ]
    for rows, operand in zip(config.tile, (x, w), strict=False):
        box = rows // TILE_ROWS, 64 * design.scale_tiles
        args.append(TensorMap(add_tile_scales(plan, operand.scales), box) if operand.scales else NO_MAP)
    layer = out.view((1, m, n), (0, n, 1))
    args.append(store_map(layer, min(128 // out.itemsize, design.part[1])) if staged else NO_MAP)
    tile_m, tile_n, tile_k = config.tile
    schedule = Schedule(ceil_div(m, tile_m), ceil_div(n, tile_n), ceil_div(k, tile_k), _BAND)
    args += [x.tensor_scale, w.tensor_scale, out, m, n, schedule.argument()]
    blocks = min(schedule.count, plan.chip.sm_count, config.max_blocks or schedule.count)
    plan.add(plan.kernel, blocks, design.threads, args, design.shared_bytes, flops=2 * m * n * k)


def data_map(plan: Plan, tile: SharedTile, operand: Operand, padded: bool, emulated: bool = False) -> TensorMap:
    """With `padded`, each 16 elements of 4 or 6 bits take 16 bytes of the tile."""
    assert operand.format
    data, bits = operand.data, operand.format.element.bits
    if not padded:
        readable = is_tma_ready(data) and operand.k * bits % 8 == 0
        return tile.tensor_map(data if readable else _add_pad_rows(plan, operand, bits))
    if emulated:  # An H100's TMA cannot pad, so a copy does.
        return tile.tensor_map(_add_pad_rows(plan, operand, 8))
    aligned = is_tma_ready(data) and data.strides[0] % 32 == data.skew % 32 == 0
    data = data if aligned and operand.k % 128 == 0 else _add_pad_rows(plan, operand, bits)
    return TensorMap(data, (tile.rows, 16 * bits), tile.swizzle, packed=bits)


def _add_pad_rows(plan: Plan, operand: Operand, room: int) -> ArrayInfo:
    """A copy with rows of a multiple of 128 elements, in which each 16 of them take `2 * room` bytes."""
    assert operand.format
    groups = round_up(operand.k, 128) // 16
    copy = plan.allocate((operand.rows, 2 * room * groups), np.uint8)
    constants = {"THREADS": _PAD_THREADS, "BITS": operand.format.element.bits, "GROUP_WORDS": room // 2}
    kernel = build(_PAD_SOURCE, "pad_rows", constants, plan.chip.target, "pad_rows")
    args = operand.data, *operand.data.strides, operand.rows, operand.k, groups, copy
    plan.add(kernel, ceil_div(operand.rows * groups, _PAD_THREADS), _PAD_THREADS, args)
    return copy


FAMILY = Family(
    "any two of the MX formats, fp8 and unscaled narrow floats, or NVFP4 by NVFP4",
    SM120,
    accepts,
    add,
    Sm120Config,
    ("bfloat16", "float16", "float32", "float8_e4m3fn", "float8_e5m2"),
)
