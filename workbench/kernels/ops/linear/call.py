"""`kernels.linear`."""

import math
from collections.abc import Hashable
from typing import cast

import numpy as np

from workbench import formats
from workbench.kernels.common.configs import Config
from workbench.kernels.ops.linear import families
from workbench.kernels.ops.linear.plan import LinearPlan
from workbench.kernels.ops.quantize.tensor import Quantized
from workbench.kernels.ops.sparse.tensor import Sparse
from workbench.kernels.plans import HALF_TYPES, MAX_SIDE, Arrays, PlanCache
from workbench.runtime import as_dtype, describe, geometry
from workbench.runtime.arrays.types import Array, ArrayT, DTypeLike

_plans: PlanCache[LinearPlan] = PlanCache()
_HOLDERS = Quantized, Sparse
_UNSCALED = {format.element.dtype: format for format in formats.FORMATS.values() if format.name in formats.ELEMENTS}

Operand = Array | Quantized | Sparse


def linear(
    x: ArrayT | Quantized[ArrayT], w: Operand, out_dtype: DTypeLike | None = None, config: Config | None = None
) -> ArrayT:
    """`x @ w.T`, summed in float32 and rounded once, to bf16 by default.

    `x` is (..., K) and `w` is (N, K). Each is a `wb.Quantized`, or a plain array of bf16, f16 or a narrow float.
    `w` may also be 2:4 sparse, from `wb.compress`.
    Their formats and their GPU choose the kernel, and a GPU that has none for them is an error. Host arrays run in
    the simulator: with an H100's kernel if there is one, or else with SM120's. A `config` asks for its own kernel.
    """
    try:
        (x_key, x_arrays), (w_key, w_arrays) = _parts(x), _parts(w)
        key: tuple[object, ...] = x_key, w_key, out_dtype, config
        plan = _plans.get(key)
    except TypeError:  # An argument has no hash, or is no array. `plan_linear` says which.
        plan = None
    if plan is not None:
        return plan.run([*x_arrays, *w_arrays])

    rows, weights, batch = _operands(x, w)
    (rows_key, rows_arrays), (weights_key, weights_arrays) = _parts(rows), _parts(weights)
    arrays = [*rows_arrays, *weights_arrays]
    # A plan takes only addresses from its arrays. So unless a matrix had to be copied, it serves the caller's own.
    copied = _addresses(arrays) != _addresses([*x_arrays, *w_arrays])
    if copied and isinstance(config, Hashable):
        key = (rows_key, batch), weights_key, out_dtype, config
        plan = _plans.get(key)
    return (plan or _plans.keep(key, _plan(rows, weights, batch, out_dtype, config))).run(arrays)


def plan_linear(x: Operand, w: Operand, out_dtype: DTypeLike | None = None, config: Config | None = None) -> LinearPlan:
    """What `linear` would do with these arguments, compiled but not run: its `.config`, `.kernel` and `.steps`."""
    return _plan(*_operands(x, w), out_dtype, config)


def _plan(x: Operand, w: Operand, batch: tuple[int, ...], out: DTypeLike | None, config: Config | None) -> LinearPlan:
    dtype = as_dtype("bfloat16" if out is None else out)
    kinds = [(q.format, q.shape) if isinstance(q, _HOLDERS) else (None, describe(q).shape) for q in (x, w)]
    plan = LinearPlan([*_parts(x)[1], *_parts(w)[1]], kinds, batch, dtype)
    plan.family = family = families.choose(plan, config)
    if all(plan.shape):
        family.add(plan, config)
    elif plan.out.size:
        plan.delegate = _clear
    return plan


def _clear(arrays: Arrays) -> None:
    """With K = 0, every sum is empty."""
    cast(np.ndarray, arrays[-1])[...] = 0


def _addresses(arrays: Arrays) -> list[int | None]:
    return [None if array is None else describe(array).address for array in arrays]


def _parts(operand: Operand) -> tuple[Hashable, tuple[Array | None, ...]]:
    if isinstance(operand, _HOLDERS):
        return operand.geometry, operand.arrays
    return geometry(operand), (operand, None, None)


def _operands(x: Operand, w: Operand) -> tuple[Operand, Operand, tuple[int, ...]]:
    """Both as matrices, with narrow arrays as quantised tensors without scales, and the axes of `x` before K."""
    check_dense(x)
    x, w = _operand("x", x), _operand("w", w)
    x_shape, w_shape = (q.shape if isinstance(q, _HOLDERS) else describe(q).shape for q in (x, w))
    if len(w_shape) != 2:
        raise ValueError(f"`w` must be a matrix, N x K, but its shape is {w_shape}. `w[i]` takes one of a stack.")
    if x_shape[-1:] != w_shape[1:]:
        raise ValueError(f"In x @ w.T both must end in K, but their shapes are {x_shape} and {w_shape}.")
    rows = math.prod(x_shape[:-1])
    if max(rows, *w_shape) > MAX_SIDE:
        raise ValueError(f"A side may have at most {MAX_SIDE:,} elements, but the shapes are {x_shape} and {w_shape}.")
    if len(x_shape) != 2:
        x = x.as_matrix() if isinstance(x, Quantized) else describe(x).source.reshape(rows, x_shape[-1])
    return x, w, x_shape[:-1]


def check_dense(x: Operand) -> None:
    if isinstance(x, Sparse):
        raise TypeError("Only `w` can be sparse. Swap the two, and transpose the result.")


def _operand(name: str, operand: Operand) -> Operand:
    if isinstance(operand, _HOLDERS):
        return operand
    dtype = describe(operand).dtype
    if dtype.name in HALF_TYPES:
        return operand
    if dtype in _UNSCALED:
        return Quantized(_UNSCALED[dtype], operand)
    if str(getattr(operand, "dtype", "")) == "torch.float4_e2m1fn_x2":
        return Quantized("e2m1", operand)
    raise TypeError(f"`{name}` must be bfloat16, float16, a narrow float or a result of `wb.quantize`, not {dtype}.")
