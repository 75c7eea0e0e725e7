"""Tensor maps: how TMA sees an array. The rules are those of the driver's two `cuTensorMapEncode` functions."""

import copy
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.runtime import driver
from workbench.runtime.arrays import ArrayInfo, address, describe
from workbench.runtime.arrays.types import Array
from workbench.runtime.errors import TensorMapError
from workbench.sim import tensormaps


class TensorMap:
    """An array of 1 to 5 dimensions, and the box that one TMA instruction copies from or to it.

    `box` is in the array's own axis order, and the last axis must be the contiguous one. TMA's coordinates run the
    other way: a kernel gives the column first. `swizzle` is the pattern's width in bytes, or 0 for none.
    `l2_promotion` is the size in bytes to which L2 widens a fetch: it changes speed and never results.

    With `packed` 4 or 6, the array's bytes hold elements of that many bits, and a load gives each 16 of them 16 bytes
    of shared memory (SM100 and SM120). The box is in the array's bytes, but the kernel's column counts elements.

    `element_strides` has a step of 1 to 8 for each axis, and 1 for the last: a copy takes every so many elements of
    the box. With `nan_fill`, floats outside the array arrive as NaN, not zero.

    `im2col=(lower, upper)` makes a map for convolutions, over an array of (images, one to three axes, channels).
    Each holds an offset for each of those axes: a filter's first tap goes from `lower` to `upper` past the last pixel.
    `box` is then (pixels, channels), and `element_strides` are the convolution's.

    A kernel takes it as `const __grid_constant__ CUtensorMap`, as any 128-byte struct aligned to 64, or as
    `const CUtensorMap*`.
    """

    __slots__ = ("array", "box", "info", "l2_promotion", "packed", "pitches", "swizzle", "traversal")

    def __init__(
        self,
        array: Array | ArrayInfo,
        box: Sequence[int],
        swizzle: int = 0,
        *,
        l2_promotion: int = 128,
        packed: int = 0,
        element_strides: Sequence[int] | None = None,
        nan_fill: bool = False,
        im2col: tuple[Sequence[int], Sequence[int]] | None = None,
    ) -> None:
        self.array: Any = array
        self.info = describe(array)
        try:
            self.box = tuple(map(operator.index, box))
        except TypeError:
            raise TensorMapError(f"The box must be a tuple of integers, one for each axis, not {box!r}.") from None
        self.swizzle = swizzle
        self.l2_promotion = l2_promotion
        self.packed = packed
        self._check_array()
        self.traversal = tensormaps.PLAIN
        if element_strides is not None or nan_fill or im2col is not None:
            self.traversal = tensormaps.Traversal(self._steps(element_strides), bool(nan_fill), self._corners(im2col))
        if nan_fill and self.info.dtype.name not in ("float16", "bfloat16", "float32", "float64"):
            raise TensorMapError(f"NaN fill is for floats of 16 bits or more, not {self.info.dtype}.")
        self._check_box()
        self.pitches = self._pitches()
        """The stride in bytes of each axis but the last."""
        if packed:
            self._check_packed()

    @property
    def box_bytes(self) -> int:
        """What one copy delivers to its barrier, even where the box overhangs the array."""
        sides, walk = self.box, self.traversal
        if walk.steps and not walk.corners:
            sides = tuple(-(-side // step) for side, step in zip(sides, walk.steps, strict=True))
        return math.prod(sides) * self.info.itemsize

    def encode(self) -> np.ndarray:
        """The map's 128 bytes as a NumPy array, to put in a table, a struct or a variable.

        They are for where the mapped array is: its GPU, or the simulator. They do not keep it alive.
        """
        if self.info.device is not None:
            with driver.on_device(self.info.device):
                return np.frombuffer(driver.Encoder(self)(address(self.array)), np.uint8).copy()
        on_host = copy.copy(self)
        on_host.array = self.info.numpy()
        return np.frombuffer(tensormaps.encode(on_host, address(self.array)), np.uint8).copy()

    def __repr__(self) -> str:
        return f"TensorMap({self.info.dtype}{list(self.info.shape)}, box={self.box}, swizzle={self.swizzle})"

    def _check_array(self) -> None:
        info = self.info
        if not 1 <= info.ndim <= 5:
            raise TensorMapError(f"A tensor map has 1 to 5 dimensions, but this array has {info.ndim}.")
        if info.itemsize not in (1, 2, 4, 8):
            raise TensorMapError(f"TMA moves elements of 1, 2, 4 or 8 bytes, but {info.dtype} has {info.itemsize}.")
        if not all(1 <= side <= 1 << 32 for side in info.shape):
            raise TensorMapError(f"Each side of the array must be from 1 to 2^32, but its shape is {info.shape}.")
        if info.strides[-1] != 1 and info.shape[-1] > 1:
            raise TensorMapError(
                f"The last axis must be contiguous, but its stride is {info.strides[-1]} elements. "
                "For a column-major array, map its transpose."
            )
        if info.address % 16:
            raise TensorMapError(
                f"The array must start on a multiple of 16 bytes, but starts {info.address % 16} past one. "
                "Map the whole array and offset the coordinates, or copy the slice."
            )

    def _steps(self, given: Sequence[int] | None) -> tuple[int, ...]:
        if given is None:
            return ()
        steps = np.asarray(given, object)
        if steps.shape != (self.info.ndim,) or not all(step in range(1, 9) for step in steps) or steps[-1] != 1:
            raise TensorMapError(
                f"`element_strides` needs a step of 1 to 8 for each of the array's {self.info.ndim} axes, "
                f"and 1 for the last, but is {given!r}."
            )
        return tuple(map(int, steps))

    def _corners(self, given: tuple[Sequence[int], Sequence[int]] | None) -> tuple[tuple[int, ...], ...]:
        if given is None:
            return ()
        image, corners = self.info.shape[1:-1], np.asarray(given, object)
        if not image:
            raise TensorMapError(f"An im2col map has 3 to 5 dimensions, but this array has {self.info.ndim}.")
        limit = 1 << 16 // len(image) - 1
        if corners.shape != (2, len(image)) or not all(offset in range(-limit, limit) for offset in corners.flat):
            raise TensorMapError(
                f"`im2col` is a lower and an upper corner, each with an offset of {-limit} to {limit - 1} for each of "
                f"the image's {len(image)} axes, not {given!r}."
            )
        if (image + corners[1] <= corners[0]).any():
            raise TensorMapError(f"The corners {given!r} leave no pixel of an image of {image}.")
        return tuple(tuple(map(int, corner)) for corner in corners)

    def _check_box(self) -> None:
        box, itemsize = self.box, self.info.itemsize
        if self.traversal.corners:
            if len(box) != 2 or not (1 <= box[0] <= 1024 and 1 <= box[1] <= 256):
                raise TensorMapError(f"An im2col box is 1 to 1,024 pixels by 1 to 256 channels, not {box}.")
        elif len(box) != self.info.ndim:
            raise TensorMapError(f"The box {box} needs one side for each of the array's {self.info.ndim} axes.")
        elif not all(1 <= side <= 256 for side in box):
            raise TensorMapError(f"Each side of a box must be from 1 to 256 elements, but the box is {box}.")
        row = box[-1] * itemsize
        if row % 16:
            raise TensorMapError(
                f"A box's last side must be a multiple of 16 bytes ({16 // itemsize} elements), "
                f"but {box[-1]} elements are {row} bytes."
            )
        if self.swizzle not in tensormaps.SWIZZLES:
            raise TensorMapError(f"The swizzle is a width in bytes: 0, 32, 64 or 128, not {self.swizzle!r}.")
        if self.swizzle and row > self.swizzle:
            raise TensorMapError(
                f"With a {self.swizzle}-byte swizzle, a box's last side is at most {self.swizzle // itemsize} "
                f"elements, but it is {box[-1]} ({row} bytes). Copy a wider tile as several boxes."
            )
        if self.l2_promotion not in driver.L2_PROMOTIONS:
            raise TensorMapError(f"L2 promotion is 0, 64, 128 or 256 bytes, not {self.l2_promotion!r}.")

    def _check_packed(self) -> None:
        info, row = self.info, 16 * self.packed
        if self.packed not in (4, 6) or info.itemsize != 1:
            raise TensorMapError(f"`packed` is 4 or 6, over an array of bytes, not {self.packed!r} over {info.dtype}.")
        if self.box[-1] != row or info.shape[-1] % row or self.swizzle not in (0, 128):
            raise TensorMapError(
                f"A packed map needs a box of 128 elements ({row} bytes), rows of whole boxes, and a swizzle of 0 or "
                f"128, but has {self.box[-1]} bytes, {info.shape[-1]} bytes and {self.swizzle}."
            )
        sides = zip(info.shape, self.pitches, strict=False)
        self.pitches = tuple(pitch if side > 1 else 32 for side, pitch in sides)
        if any(pitch % 32 for pitch in self.pitches) or info.skew % 32:
            raise TensorMapError("A packed array's start and strides must be multiples of 32 bytes.")

    def _pitches(self) -> tuple[int, ...]:
        info = self.info
        pitches = []
        for axis in range(info.ndim - 1):
            pitch = info.strides[axis] * info.itemsize
            if not 0 <= pitch < 1 << 40 or pitch % 16:
                if info.shape[axis] == 1:
                    pitch = 16  # Never multiplied by anything but zero, so array libraries leave any value here.
                elif pitch > 0 and pitch % 16:
                    padded = -(-pitch // 16) * 16
                    raise TensorMapError(
                        f"The stride of axis {axis} must be a multiple of 16 bytes, but it is {pitch}. Allocate with "
                        f"a pitch of {padded} bytes ({padded // info.itemsize} elements), and map a slice of that."
                    )
                else:
                    raise TensorMapError(f"The stride of axis {axis} must be from 0 to 2^40 bytes, but it is {pitch}.")
            pitches.append(pitch)
        return tuple(pitches)
