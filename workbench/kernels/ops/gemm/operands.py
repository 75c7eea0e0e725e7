"""Checks the arrays of a product, and views them all as matrices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.kernels.build import C_TYPES
from workbench.kernels.plans import FLOAT_TYPES, Plan, check_sides, check_type
from workbench.runtime import ArrayInfo, as_dtype, describe
from workbench.runtime.arrays import address_getter
from workbench.runtime.arrays.types import Array, DTypeLike

NAMES = ("a", "b", "c", "bias", "out")
"""The order of a GEMM plan's inputs."""


@dataclass(frozen=True)
class Operands:
    a: ArrayInfo
    """M x K."""
    b: ArrayInfo
    """N x K: the transpose of the caller's, so that both operands have K last."""
    c: ArrayInfo | None
    """M x N, with a stride of 0 where it is broadcast."""
    bias: ArrayInfo | None
    """1 x N."""
    out: ArrayInfo
    """M x N."""


def operands(plan: Plan, out_dtype: DTypeLike | None) -> Operands:
    """The plan's inputs as matrices. If the caller gave no `out`, the plan allocates one."""
    a, b, (c, bias, out) = plan.input(0), plan.input(1), plan.inputs[2:]
    for name, info in (("a", a), ("b", b)):
        if info.ndim not in (1, 2):
            raise ValueError(f"`{name}` must be a matrix or a vector, but its shape is {info.shape}.")
        check_type(f"`{name}`", info.dtype)
        check_sides(name, info)
    if a.dtype != b.dtype:
        raise TypeError(f"`a` and `b` must have one type, but they are {a.dtype} and {b.dtype}.")
    if a.shape[-1] != b.shape[0]:
        raise ValueError(f"Shapes {a.shape} and {b.shape} cannot be multiplied: K is {a.shape[-1]} and {b.shape[0]}.")

    shape = (*a.shape[:-1], *b.shape[1:])
    dtype = (out or a).dtype if out_dtype is None else as_dtype(out_dtype)
    check_type("`out_dtype`" if out is None else "`out`", dtype, C_TYPES)
    if out is None:
        out = plan.allocate(shape, dtype)
    elif (out.shape, out.dtype) != (shape, dtype):
        raise ValueError(f"The result is {dtype} of shape {shape}, but `out` is {out.dtype} of shape {out.shape}.")
    elif _overlaps_itself(out):
        raise ValueError(f"Elements of `out` share memory: its shape is {out.shape} and its strides {out.strides}.")
    plan.returns(out)

    def as_matrix(info: ArrayInfo) -> ArrayInfo:
        """Put back the axes that a vector leaves out of the result."""
        sides, steps = iter(info.shape), iter(info.strides)
        axes = [(next(sides), next(steps)) if operand.ndim == 2 else (1, 1) for operand in (a, b)]
        return info.view([side for side, _ in axes], [step for _, step in axes])

    rows_a, rows_b = (x if x.ndim == 2 else x.view((1, *x.shape), (0, *x.strides)) for x in (a, b.T))
    return Operands(
        rows_a,
        rows_b,
        c and as_matrix(_broadcast("c", c, shape)),
        bias and _broadcast("bias", bias, (1, rows_b.shape[0])),
        as_matrix(out),
    )


def _broadcast(name: str, info: ArrayInfo, shape: tuple[int, ...]) -> ArrayInfo:
    check_type(f"`{name}`", info.dtype, FLOAT_TYPES)
    missing = len(shape) - info.ndim
    sides, steps = (1,) * missing + info.shape, (0,) * missing + info.strides
    if missing < 0 or any(side not in (1, wanted) for side, wanted in zip(sides, shape, strict=True)):
        raise ValueError(f"`{name}` has the shape {info.shape}, which does not broadcast to {shape}.")
    return info.view(shape, [step if side > 1 else 0 for side, step in zip(sides, steps, strict=True)])


def _overlaps_itself(info: ArrayInfo) -> bool:
    """Two indices meet if the shortest move along one axis that equals a move along the other fits the shape."""
    axes = [(side, abs(step)) for side, step in zip(info.shape, info.strides, strict=True) if side > 1]
    if not info.size or any(step == 0 for _, step in axes):
        return bool(info.size)
    if len(axes) < 2:
        return False
    (rows, down), (columns, across) = axes
    common = np.gcd(down, across)
    return bool(across // common < rows and down // common < columns)


class Hazards:
    """Tells which of a, b, c and bias the writing of `out` might change before they are read.

    It is made once for arrays of some geometry, and then needs only their addresses. A `c` that is `out` itself is
    safe: the thread that writes an element has read it first.
    """

    def __init__(self, arrays: Sequence[Array | None]) -> None:
        *inputs, out = [None if array is None else describe(array) for array in arrays]
        assert out is not None
        if out.kind == "numpy" and not out.source.flags.writeable:
            raise ValueError("`out` is read-only.")
        start, end = out.reach
        self._address_of_out = address_getter(out.kind)
        self._inputs = []
        for index, (name, info) in enumerate(zip(NAMES, inputs, strict=False)):
            if info and info.size:
                low, high = info.reach
                alike = name == "c" and (info.shape, info.strides, info.dtype) == (out.shape, out.strides, out.dtype)
                self._inputs.append((name, index, address_getter(info.kind), start - high, end - low, alike))

    def __call__(self, arrays: Sequence[Array | ArrayInfo | None]) -> tuple[str, ...]:
        origin = self._address_of_out(arrays[-1])
        names: tuple[str, ...] = ()
        for name, index, address_of, nearest, farthest, alike in self._inputs:
            distance = address_of(arrays[index]) - origin
            if nearest < distance < farthest and not (alike and distance == 0):
                names += (name,)
        return names
