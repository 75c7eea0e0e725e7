"""What attention and MLA decode both ask of their arguments."""

import math
from collections.abc import Mapping
from numbers import Real

from workbench.kernels.common.repack import repack
from workbench.kernels.common.tiles import SharedTile
from workbench.kernels.plans import Plan, check_sides, check_type, is_tma_ready
from workbench.runtime import ArrayInfo, TensorMap


def check_arrays(arrays: Mapping[str, tuple[ArrayInfo, tuple[str, ...]]]) -> None:
    """Each array has the axes that are named beside it, and all have one 16-bit type."""
    for name, (info, axes) in arrays.items():
        if info.ndim != len(axes):
            raise ValueError(f"`{name}` has the axes ({', '.join(axes)}), but its shape is {info.shape}.")
        check_type(f"`{name}`", info.dtype)
        check_sides(name, info)
    if len({info.dtype for info, _ in arrays.values()}) > 1:
        types = ", ".join(f"`{name}` is {info.dtype}" for name, (info, _) in arrays.items())
        raise TypeError(f"The arrays must have one type, but {types}.")


def exponent_scale(scale: float | None, dim: int) -> float:
    """What turns a score into a power of two: the kernels have 2^x, and no e^x."""
    if scale is None:
        scale = max(dim, 1) ** -0.5
    if not isinstance(scale, Real) or not 1e-30 <= float(scale) <= 1e30:
        raise ValueError(f"`scale` is a positive number, from 1e-30 to 1e30, not {scale!r}.")
    return float(scale) * math.log2(math.e)


def rows_map(plan: Plan, stack: ArrayInfo, tile: SharedTile, l2_promotion: int = 128) -> TensorMap:
    """The map for `load_rows` in heads.cuh. If TMA cannot read `stack`, the plan copies it first."""
    outer = zip(stack.shape[:-1], stack.strides[:-1], strict=True)
    rows_aligned = all(side == 1 or (step >= 0 and step * stack.itemsize % 16 == 0) for side, step in outer)
    if not (rows_aligned and is_tma_ready(stack.view(stack.shape[-2:], stack.strides[-2:]))):
        stack = repack(plan, stack, keep_order=False)
    return TensorMap(stack, (1, 1, *tile.box), tile.swizzle, l2_promotion=l2_promotion)
