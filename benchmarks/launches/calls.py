"""A kernel and its launch as a function of the arrays, of which the last is the result."""

import functools
from collections.abc import Sequence
from pathlib import Path

import triton
from torch import Tensor

import workbench as wb
from workbench import kernels

from .families import Function

Dims = int | tuple[int, ...]


@functools.cache
def _kernel(file: str, name: str) -> wb.Kernel:
    return wb.Kernel(Path(__file__).parent / f"{file}.cu", name, include_dirs=[kernels.INCLUDE])


def capped_grid(n: int, threads: int, per_sm: int) -> int:
    """A thread for each of `n`, or at most `per_sm` blocks for each of 132 SMs."""
    return min(triton.cdiv(n, threads), 132 * per_sm or n)


def cuda_call(
    file: str,
    name: str,
    grid: Dims,
    block: Dims,
    *scalars: float,
    shared: int = 0,
    boxes: Sequence[tuple[int, int]] = (),
) -> Function:
    """The first arrays go as tensor maps with the 128-byte swizzle, one for each of `boxes`."""

    def function(*arrays: Tensor) -> Tensor:
        maps = [wb.TensorMap(array, box, 128) for array, box in zip(arrays, boxes, strict=False)]
        _kernel(file, name)(grid, block, (*maps, *arrays[len(maps) :], *scalars), shared)
        return arrays[-1]

    return function


def triton_call(
    kernel: triton.JITFunction, grid: tuple[int, ...], *scalars: float, warps: int, stages: int = 3
) -> Function:
    def function(*arrays: Tensor) -> Tensor:
        kernel[grid](*arrays, *scalars, num_warps=warps, num_stages=stages)
        return arrays[-1]

    return function
