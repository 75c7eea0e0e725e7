"""Checks the arrays of a product, and views them all as stacks of matrices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.kernels.build import C_TYPES
from workbench.kernels.plans import FLOAT_TYPES, MAX_SIDE, Plan, check_sides, check_type
from workbench.runtime import ArrayInfo, as_dtype, describe
from workbench.runtime.arrays import address_getter
from workbench.runtime.arrays.types import Array, DTypeLike

NAMES = ("a", "b", "c", "bias", "out")
"""The order of a GEMM plan's inputs."""


@dataclass(frozen=True)
class Operands:
    """All but `bias` have the same batch axes in front, if any, with a stride of 0 where they are broadcast."""

    a: ArrayInfo
    """M x K."""
    b: ArrayInfo
    """N x K: the transpose of the caller's, so that both operands have K last."""
    c: ArrayInfo | None
    """M x N."""
    bias: ArrayInfo | None
    """1 x N."""
    out: ArrayInfo
    """M x N."""

    @property
    def batch(self) -> tuple[int, ...]:
        return self.out.shape[:-2]

    @property
    def transposed(self) -> "Operands":
        """Those of (B^T A^T)^T."""
        return Operands(self.b, self.a, self.c and self.c.mT, self.bias, self.out.mT)

    def merged(self, into_rows: bool) -> "Operands":
        """The same work with the fewest batch axes. Two become one where every array steps evenly through both.

        With `into_rows`, products that share their B become one taller product in the same way.
        """
        stacks = self.a, self.b, self.c, self.out
        steps = np.array([x.strides[:-1] if x else [0] * (self.out.ndim - 1) for x in stacks], object).T
        steps[-1, 1] = 0  # All the rows of a product have the same B.
        axes = [(self.out.shape[-2], steps[-1])]
        for side, step in reversed(list(zip(self.batch, steps, strict=False))):
            inner, inner_step = axes[0]
            may_join = (into_rows or len(axes) > 1) and side * inner <= MAX_SIDE
            if side == 1:
                continue
            if may_join and inner == 1 and step[1] == 0:
                axes[0] = side, step
            elif may_join and (step == inner * inner_step).all():
                axes[0] = side * inner, inner_step
            else:
                axes.insert(0, (side, step))
        sides = [side for side, _ in axes]

        def regrouped(index: int, x: ArrayInfo) -> ArrayInfo:
            kept = 2 if index == 1 else 1  # B keeps its rows.
            count = len(axes) + 1 - kept
            strides = [step[index] for _, step in axes]
            return x.view((*sides[:count], *x.shape[-kept:]), (*strides[:count], *x.strides[-kept:]))

        a, b, c = regrouped(0, self.a), regrouped(1, self.b), self.c and regrouped(2, self.c)
        return Operands(a, b, c, self.bias, regrouped(3, self.out))


def operands(plan: Plan, out_dtype: DTypeLike | None) -> Operands:
    """The plan's inputs as stacks of matrices. If the caller gave no `out`, the plan allocates one."""
    a, b, (c, bias, out) = plan.input(0), plan.input(1), plan.inputs[2:]
    for name, info in (("a", a), ("b", b)):
        if not info.ndim:
            raise ValueError(f"`{name}` must be a vector, a matrix or a stack of matrices, but it has no axis.")
        check_type(f"`{name}`", info.dtype)
        check_sides(name, info)
    if a.dtype != b.dtype:
        raise TypeError(f"`a` and `b` must have one type, but they are {a.dtype} and {b.dtype}.")
    rows_a = a if a.ndim > 1 else a.view((1, *a.shape), (0, *a.strides))
    rows_b = b.mT if b.ndim > 1 else b.view((1, *b.shape), (0, *b.strides))
    (m, k), (n, depth) = rows_a.shape[-2:], rows_b.shape[-2:]
    if k != depth:
        raise ValueError(f"Shapes {a.shape} and {b.shape} cannot be multiplied: K is {k} and {depth}.")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"Shapes {a.shape} and {b.shape} cannot be multiplied: their batch axes differ.") from None

    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    dtype = (out or a).dtype if out_dtype is None else as_dtype(out_dtype)
    check_type("`out_dtype`" if out is None else "`out`", dtype, C_TYPES)
    if out is None:
        out = plan.allocate(shape, dtype)
    elif (out.shape, out.dtype) != (shape, dtype):
        raise ValueError(f"The result is {dtype} of shape {shape}, but `out` is {out.dtype} of shape {out.shape}.")
    elif _overlaps_itself(out):
        raise ValueError(f"Elements of `out` share memory: its shape is {out.shape} and its strides {out.strides}.")
    plan.returns(out)

    def as_matrices(info: ArrayInfo) -> ArrayInfo:
        """Put back the axes that a vector leaves out of the result."""
        steps = iter(info.strides[len(batch) :])
        strides = [next(steps) if operand.ndim > 1 else 1 for operand in (a, b)]
        return info.view((*batch, m, n), (*info.strides[: len(batch)], *strides))

    return Operands(
        _stacked(rows_a, batch),
        _stacked(rows_b, batch),
        c and as_matrices(_broadcast("c", c, shape)),
        bias and _broadcast("bias", bias, (1, n)),
        as_matrices(out),
    )


def _stacked(stack: ArrayInfo, batch: tuple[int, ...]) -> ArrayInfo:
    steps = [step if side > 1 else 0 for side, step in zip(stack.shape[:-2], stack.strides, strict=False)]
    return stack.view((*batch, *stack.shape[-2:]), (*[0] * (len(batch) - len(steps)), *steps, *stack.strides[-2:]))


def _broadcast(name: str, info: ArrayInfo, shape: tuple[int, ...]) -> ArrayInfo:
    check_type(f"`{name}`", info.dtype, FLOAT_TYPES)
    missing = len(shape) - info.ndim
    sides, steps = (1,) * missing + info.shape, (0,) * missing + info.strides
    if missing < 0 or any(side not in (1, wanted) for side, wanted in zip(sides, shape, strict=True)):
        raise ValueError(f"`{name}` has the shape {info.shape}, which does not broadcast to {shape}.")
    return info.view(shape, [step if side > 1 else 0 for side, step in zip(sides, steps, strict=True)])


def _overlaps_itself(info: ArrayInfo) -> bool:
    """Exact for two axes: two indices meet if the shortest move along one that equals a move along the other fits the
    shape. Each further axis must step over all the axes with shorter steps."""
    axes = sorted((abs(step), side) for side, step in zip(info.shape, info.strides, strict=True) if side > 1)
    if not info.size or any(step == 0 for step, _ in axes):
        return bool(info.size)
    if any(axes[i][0] <= sum(step * (side - 1) for step, side in axes[:i]) for i in range(2, len(axes))):
        return True
    if len(axes) < 2:
        return False
    (across, columns), (down, rows) = axes[:2]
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
