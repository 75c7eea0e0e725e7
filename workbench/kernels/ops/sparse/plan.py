"""The launches of a product with a sparse `w`: copies of what the kernel cannot read as it lies, and the kernel."""

import math

import numpy as np

from workbench.kernels.build import C_TYPES, Constants, build, ceil_div
from workbench.kernels.common.configs import ConfigError, crossed
from workbench.kernels.common.repack import readable
from workbench.kernels.common.stores import NO_MAP, store_maps, tma_can_store
from workbench.kernels.ops.linear.plan import Family, LinearPlan, Operand
from workbench.kernels.ops.sm120.config import SM120, target_for
from workbench.kernels.ops.sparse import choice
from workbench.kernels.ops.sparse.config import SparseConfig
from workbench.kernels.ops.sparse.tensor import SCALED_KINDS, sparse_format
from workbench.runtime import ArrayInfo, TensorMap

# `Problem` in mma.cu.
_PROBLEM = np.dtype([("strides", np.int64, 7), ("counts", np.int32, 6)])


def accepts_plain(x: Operand, w: Operand) -> bool:
    return x.format is None and x.name == w.name


def accepts_scaled(x: Operand, w: Operand) -> bool:
    known = all(side.name in SCALED_KINDS and side.format == sparse_format(side.name) for side in (x, w))
    return known and SCALED_KINDS[x.name] == SCALED_KINDS[w.name]


def add(plan: LinearPlan, config: SparseConfig | None) -> None:
    chip, scaled = plan.chip, plan.w.format is not None
    parts = [(plan.shape[0], config)] if config else choice.choose(plan.shape, chip, scaled)
    plan.config = config = parts[0][1]
    if scaled and config.form != "mma":
        raise ConfigError(f"{plan.w} needs SM120, which has no wgmma: use the form 'mma'.")
    if scaled:
        plan.require(SM120, str(plan.w))
    config.pipeline.check(crossed(config.tile), chip.name, chip.shared_per_block)
    metadata = plan.w.metadata
    assert metadata
    down, across, _ = metadata.shape
    if metadata.strides[2] != 1 or (across > 1 and metadata.strides[1] != 32):
        raise ValueError("The last two axes of a sparse matrix's `metadata` must be contiguous.")
    arrays = plan.w.data, metadata.view((down, 32 * across), (metadata.strides[0], 1)), plan.x.data
    values, metadata, x = (readable(plan, info) for info in arrays)
    if config.form == "mma":
        _add_mma(plan, config, values, metadata, x)
        return
    first = 0
    for rows, config in parts:
        _add_wgmma(plan, config, range(first, first + rows), values, metadata, x)
        first += rows


def _add_wgmma(
    plan: LinearPlan, config: SparseConfig, rows: range, values: ArrayInfo, metadata: ArrayInfo, x: ArrayInfo
) -> None:
    """The launch for these `rows` of `x`. They are whole tiles, or reach to its end."""
    (m, n, k), out = plan.shape, plan.out
    schedule = config.schedule(len(rows), n, k)
    cluster = math.prod(config.cluster) * schedule.splits
    staged = config.split_k == 1 and out.itemsize == 2 and tma_can_store(out)
    constants: Constants = {
        "In": C_TYPES[x.dtype.name],
        "Out": C_TYPES[out.dtype.name],
        **config.constants(),
        "STAGED": staged,
        "SPLIT_K": schedule.splits,
        "PAIRS": n % 2 == 0,
    }
    kernel = build(config.source, "sparse_gemm", constants, "sm_90a", f"sparse[{config}]")
    plan.kernel = plan.kernel or kernel

    values_tile, x_tile = config.shared_tiles()
    maps = (
        values_tile.tensor_map(values),
        values_tile.last_map(values),
        x_tile.tensor_map(x),
        x_tile.last_map(x, rows.start),
        TensorMap(metadata, (config.tile[0] // 16, config.tile[2] // 2), l2_promotion=128),
        *(store_maps(out.view((1, n, m), (0, 1, n)), config.tile[1], flip=True) if staged else (NO_MAP, NO_MAP)),
    )
    blocks = schedule.count * math.prod(config.cluster)
    if schedule.splits == 1:  # Persistent blocks.
        room = plan.resident_clusters(kernel, config.threads, config.shared_bytes, cluster, config.max_blocks)
        blocks = min(blocks, room * cluster)
    args = *maps, out, m, n, rows.start, schedule.argument()
    plan.add(kernel, blocks, config.threads, args, config.shared_bytes, cluster, 2 * len(rows) * n * k)


def _add_mma(plan: LinearPlan, config: SparseConfig, values: ArrayInfo, metadata: ArrayInfo, x: ArrayInfo) -> None:
    (m, n, _), sides, format = plan.shape, (plan.w, plan.x), plan.w.format
    a, b = (side.format.element.name if side.format else C_TYPES[side.name] for side in sides)
    constants: Constants = {
        "A": a,
        "B": b,
        "Out": C_TYPES[plan.out.dtype.name],
        "Kind": SCALED_KINDS[format.name] if format else "f8f6f4",  # a kind without scales
        "SCALED": bool(format),
        "TENSOR_SCALED": bool(format and format.tensor_scaled),
        **config.constants(),
    }
    arch = target_for(plan.chip) if format else plan.chip.target
    plan.kernel = build(config.source, "sparse_gemm", constants, arch, f"sparse[{config}]")

    w_bytes, x_bytes = (info.shape[1] * info.itemsize for info in (values, x))
    strides = [info.strides[0] * info.itemsize for info in (values, x)] + [metadata.strides[0]]
    strides += [stride for side in sides for stride in (side.scales.strides if side.scales else (0, 0))]
    blocks = plan.w.scales.shape[1] if plan.w.scales else 0
    problem = np.array((strides, (n, m, w_bytes, x_bytes, metadata.shape[1] // 32, blocks)), _PROBLEM)[()]
    schedule = config.schedule(m, n, ceil_div(x_bytes, 2))
    args: list[object] = [values, metadata, x, plan.w.scales, plan.x.scales, plan.w.tensor_scale, plan.x.tensor_scale]
    args += [plan.out, problem, schedule.argument()]
    plan.add(plan.kernel, schedule.count, config.threads, args, config.shared_bytes, flops=2 * math.prod(plan.shape))


PLAIN = Family("bf16 or f16 by the same from `wb.compress`", None, accepts_plain, add, SparseConfig, sparse=True)
SCALED = Family(
    "MXFP8 or MXFP4 with `block=64`, or NVFP4 with `block=32`, by the same from `wb.compress`",
    SM120,
    accepts_scaled,
    add,
    SparseConfig,
    sparse=True,
)
