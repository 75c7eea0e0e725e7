"""A batch of products as the kernels see it: the twin of `Batch` in `batch.cuh`."""

import math

import numpy as np

from workbench.kernels.common.schedule import divisor
from workbench.kernels.ops.gemm.operands import Operands
from workbench.kernels.plans import MAX_SIDE
from workbench.runtime import ArrayInfo


def layers(stack: ArrayInfo) -> ArrayInfo:
    """`stack` with one axis in place of its batch axes. Its layers are spaced so closely that each matrix is one.

    An axis that runs backwards leads to layers below 0, which a pointer can reach and a tensor map cannot.
    """
    spacing = math.gcd(*stack.strides[:-2])
    reach = sum((side - 1) * abs(step) for side, step in zip(stack.shape[:-2], stack.strides[:-2], strict=True))
    count = reach // (spacing or 1) + 1
    if count > MAX_SIDE:
        raise ValueError(
            f"The matrices of an array of shape {stack.shape} lie too far apart for strides as uneven as "
            f"{stack.strides}. Make it contiguous, or multiply it in parts."
        )
    return stack.view((count, *stack.shape[-2:]), (spacing, *stack.strides[-2:]))


def batch_argument(given: Operands) -> np.void:
    """The struct that the kernel takes."""
    stacks = given.a, given.b, given.c, given.out
    axes = np.zeros((max(len(given.batch), 1), 7), np.int64)
    for axis, side in enumerate(given.batch):
        steps = [stack.strides[axis] // (layers(stack).strides[0] or 1) if stack else 0 for stack in stacks]
        axes[-1 - axis] = *divisor(side), *steps
    fields = [("axes", np.int32, axes.shape), ("products", np.int32)]
    return np.array([(axes.astype(np.int32), math.prod(given.batch))], fields)[0]
