"""The operators that have a backward: `gemm`, dense `linear` and `transpose`. It runs on the same kernels."""

import math
from types import SimpleNamespace
from typing import Protocol

import torch
from torch import Tensor

from workbench.kernels.common.configs import Config
from workbench.kernels.ops.gemm import call as matmul
from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.kernels.ops.gemm.epilogues import SIGNATURE
from workbench.kernels.ops.linear import call as linears
from workbench.kernels.ops.transpose import call as transposition
from workbench.kernels.torch_ops.schema import config_from
from workbench.runtime.errors import GradientError

_SLOPES = {
    "gelu": f"{SIGNATURE} {{ return normcdff(x) + x * 0.39894228f * expf(-0.5f * x * x); }}",
    "silu": f"{SIGNATURE} {{ float s = 1 / (1 + expf(-x)); return s * (1 + x * (1 - s)); }}",
}
"""Epilogues that give an activation's derivative."""


class _Context(Protocol):
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]
    options: SimpleNamespace

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class _Gradient:
    """`factor` times a product's gradient dZ, as an operand of `dtype` for the products of the backward."""

    def __init__(self, dz: Tensor, dtype: torch.dtype, factor: float = 1.0) -> None:
        self._factor, self._unit = factor, None
        if dtype == torch.float16 != dz.dtype and dz.numel():
            # float16 would lose a gradient of 1e-8 or of 1e5, so it is taken in units of a power of two.
            largest = dz.detach().abs().nan_to_num(0, 0).amax().float()
            self._unit = torch.exp2(largest.clamp(min=2.0**-100).log2().ceil() - 14)
            dz = dz / self._unit
        self._dz = dz.to(dtype)

    def product(self, right: Tensor) -> Tensor:
        """dZ @ right."""
        return self._multiply(self._dz, right)

    def transposed_product(self, right: Tensor, row_major: bool = True) -> Tensor:
        """dZ.T @ right. Autograd would copy a weight's gradient that is not in the weight's own memory order."""
        return self._multiply(self._dz.mT, right) if row_major else self._multiply(right.mT, self._dz).mT

    def _multiply(self, left: Tensor, right: Tensor) -> Tensor:
        if self._unit is None:
            return gemm(left, right, alpha=self._factor)
        return gemm(left, right, alpha=self._factor, out_dtype=torch.float32) * self._unit


@torch.library.custom_op("workbench::gemm", mutates_args=())
def gemm(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    c: Tensor | None = None,
    activation: str | None = None,
    epilogue: str | None = None,
    alpha: float = 1.0,
    beta: float | None = None,
    out_scale: float | None = None,
    out_dtype: torch.dtype | None = None,
    config: str | None = None,
) -> Tensor:
    chosen = config_from(config, GemmConfig)
    return matmul.gemm(
        a, b, bias, activation, out_dtype, out_scale, chosen, alpha=alpha, beta=beta, c=c, epilogue=epilogue
    )


@gemm.register_fake
def _(a: Tensor, b: Tensor, *others: object) -> Tensor:
    out_dtype = next((other for other in others if isinstance(other, torch.dtype)), a.dtype)
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.new_empty((*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), dtype=out_dtype)


def check_backward(epilogue: str | None, out_dtype: torch.dtype | None) -> None:
    if epilogue is not None or (out_dtype is not None and out_dtype.itemsize == 1):
        option = "an `epilogue`" if epilogue is not None else f"a result of {out_dtype}"
        raise GradientError(
            f"A product has no backward with {option}, but was given a tensor that needs a gradient. "
            "Pass `tensor.detach()`, or call it under `torch.no_grad()`."
        )


def _save_gemm(ctx: _Context, inputs: tuple, output: Tensor) -> None:
    """As in torch, only what the backward reads is saved: anything else may be changed in place before it."""
    a, b, bias, c, activation, epilogue, alpha, beta, out_scale, out_dtype, _ = inputs
    check_backward(epilogue, out_dtype)
    again = activation in _SLOPES
    ctx.save_for_backward(
        a if again or b.requires_grad else None,
        b if again or a.requires_grad else None,
        *((bias, c) if again else (None, None)),
        output if activation == "relu" else None,
    )
    ctx.options = SimpleNamespace(
        activation=activation,
        alpha=alpha,
        beta=float(c is not None) if beta is None else beta,
        b_by_columns=b.ndim > 1 and b.stride(-2) == 1,
        scale=1.0 if out_scale is None else out_scale,
        dtype=a.dtype,
        shapes=[None if tensor is None else tensor.shape for tensor in (a, b, bias, c)],
    )


def _gemm_backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    """With Z = alpha A B + beta C + bias, dA = alpha dZ B^T and dB = alpha A^T dZ. Autograd rounds each to its type."""
    (a, b, bias, c, out), given = ctx.saved_tensors, ctx.options
    a_shape, b_shape, bias_shape, c_shape = given.shapes
    wants_a, wants_b, wants_bias, wants_c = (*ctx.needs_input_grad, False, False)[:4]
    if given.activation == "relu":
        grad = torch.where(out == 0, 0, grad)
    elif given.activation:  # The forward never stored Z, so it is computed again.
        slope = _SLOPES[given.activation]
        grad = grad * gemm(a, b, bias, c, epilogue=slope, alpha=given.alpha, beta=given.beta, out_dtype=torch.float32)

    grads: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    a_sides, b_sides = _as_matrices(a_shape, b_shape)
    sides = *torch.broadcast_shapes(a_sides[:-2], b_sides[:-2]), a_sides[-2], b_sides[-1]
    dz = _Gradient(grad.reshape(sides), given.dtype, given.alpha * given.scale)
    if wants_a:
        grads[0] = dz.product(b.reshape(b_sides).mT).sum_to_size(a_sides).reshape(a_shape)
    if wants_b:
        grads[1] = (
            dz.transposed_product(a.reshape(a_sides), given.b_by_columns).mT.sum_to_size(b_sides).reshape(b_shape)
        )
    if wants_bias:
        grads[2] = _summed(grad.reshape(sides), bias_shape) * given.scale
    if wants_c:
        grads[3] = _summed(grad, c_shape) * (given.scale * given.beta)
    return tuple(grads)


def _as_matrices(a: torch.Size, b: torch.Size) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The operands' shapes with two axes or more. With a single B, all of A's rows make one product."""
    if len(b) <= 2:
        return (math.prod(a[:-1]), a[-1]), (b[0], math.prod(b[1:]))
    return (a if len(a) > 1 else (1, *a)), b


def _summed(grad: Tensor, shape: torch.Size) -> Tensor:
    """The gradient of what was broadcast from `shape`, in float32."""
    padded = (1,) * (grad.ndim - len(shape)) + tuple(shape)
    axes = [axis for axis, side in enumerate(padded) if side == 1]
    return (grad.sum(axes, dtype=torch.float32) if axes else grad.float()).reshape(shape)


gemm.register_autograd(_gemm_backward, setup_context=_save_gemm)


@torch.library.custom_op("workbench::linear", mutates_args=())
def linear(x: Tensor, w: Tensor, out_dtype: torch.dtype, config: str | None = None) -> Tensor:
    return linears.linear(x, w, out_dtype, config_from(config, Config))


@linear.register_fake
def _(x: Tensor, w: Tensor, out_dtype: torch.dtype, config: str | None = None) -> Tensor:
    return x.new_empty((*x.shape[:-1], w.shape[0]), dtype=out_dtype)


def _save_linear(ctx: _Context, inputs: tuple, output: Tensor) -> None:
    x, w, out_dtype, _ = inputs
    check_backward(None, out_dtype)
    ctx.save_for_backward(x if w.requires_grad else None, w if x.requires_grad else None)
    ctx.options = SimpleNamespace(dtype=x.dtype, x_shape=x.shape)


def _linear_backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, w), shape, rows = ctx.saved_tensors, ctx.options.x_shape, math.prod(grad.shape[:-1])
    dz = _Gradient(grad.reshape(rows, grad.shape[-1]), ctx.options.dtype)
    dx = dz.product(w).reshape(shape) if ctx.needs_input_grad[0] else None
    dw = dz.transposed_product(x.reshape(rows, shape[-1])) if ctx.needs_input_grad[1] else None
    return dx, dw, *[None] * (len(ctx.needs_input_grad) - 2)


linear.register_autograd(_linear_backward, setup_context=_save_linear)


@torch.library.custom_op("workbench::transpose", mutates_args=())
def transpose(a: Tensor) -> Tensor:
    return transposition.transpose(a)


transpose.register_fake(lambda a: a.new_empty(a.shape[::-1]))
transpose.register_autograd(lambda _, grad: transpose(grad))
