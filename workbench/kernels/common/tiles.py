"""An operand's tile in shared memory: the twin of `SharedTile` in `include/tile.cuh`."""

from dataclasses import dataclass
from typing import Literal

from workbench.kernels.build import round_up
from workbench.layout import AnyLayout, ComposedLayout, Descriptor, Layout, Pointer, tma_swizzle
from workbench.runtime import ArrayInfo, TensorMap, describe
from workbench.runtime.arrays.types import Array

Major = Literal["K", "MN"]
"""Which axis of an operand is contiguous in memory: K, or the other one (M for A, N for B)."""


@dataclass(frozen=True)
class SharedTile:
    """`rows` (of M or N) by `depth` (of K) elements.

    The axis that is contiguous in global memory is the inner one. It is cut into panels of `panel_width` bytes, which
    lie one after another, and then the swizzle acts on the addresses. `sharers` blocks each fetch a part of the tile.
    """

    rows: int
    depth: int
    major: Major
    swizzle: int
    panel_width: int
    sharers: int = 1
    itemsize: int = 2

    @classmethod
    def for_wgmma(
        cls, rows: int, depth: int, major: Major, swizzle: int, sharers: int = 1, itemsize: int = 2
    ) -> "SharedTile":
        """A tile whose panels are as wide as its swizzle: the widest, up to `swizzle`, that divides the inner axis."""
        width = _widest((depth if major == "K" else rows) * itemsize, max(swizzle, 16))
        return cls(rows, depth, major, width if width > 16 else 0, width, sharers, itemsize)

    @classmethod
    def for_ldmatrix(cls, rows: int, depth: int, major: Major, swizzle: int) -> "SharedTile":
        """A tile with rows of up to 128 bytes whatever its swizzle, so that a narrow swizzle leaves bank conflicts."""
        return cls(rows, depth, major, swizzle, _widest(2 * (depth if major == "K" else rows), 128))

    @property
    def inner(self) -> int:
        return self.depth if self.major == "K" else self.rows

    @property
    def outer(self) -> int:
        return self.rows if self.major == "K" else self.depth

    @property
    def bytes(self) -> int:
        return self.rows * self.depth * self.itemsize

    @property
    def box(self) -> tuple[int, int]:
        """What one TMA instruction copies, the contiguous axis last."""
        return self.outer // self.sharers, self.panel_width // self.itemsize

    @property
    def boxes(self) -> int:
        """How many TMA instructions a block needs for its share of the tile."""
        return self.inner * self.itemsize // self.panel_width

    @property
    def layout(self) -> AnyLayout:
        """From (row, k) to the element's offset in the tile."""
        panel = self.panel_width // self.itemsize
        inner = ((panel, self.boxes), (1, panel * self.outer)) if self.boxes > 1 else (panel, 1)
        outer = (self.outer, panel)
        shape, stride = zip(*((outer, inner) if self.major == "K" else (inner, outer)), strict=True)
        bits = 8 * self.itemsize
        swizzle = tma_swizzle(self.swizzle, bits) if self.swizzle else None
        pointer = Pointer(bits, swizzled=bool(swizzle))
        return ComposedLayout(Layout(shape, stride), swizzle, pointer=pointer)

    def descriptor(self, start: int = 0) -> Descriptor:
        """The descriptor of the tile's corner, for a tile from `for_wgmma` at the shared address `start`."""
        group, panel = 8 * self.panel_width, self.outer * self.panel_width
        if self.major == "K" and self.swizzle:
            leading, stride = 16, group
        else:
            leading, stride = (panel, group) if self.major == "K" or self.swizzle else (group, panel)
        return Descriptor(start=start, leading=leading, stride=stride, swizzle=self.swizzle)

    def tensor_map(self, matrix: Array | ArrayInfo, l2_promotion: int = 128) -> TensorMap:
        """The map that fills this tile from `matrix`, whose axes are (rows, K), or from one of a stack of such."""
        info = describe(matrix)
        box = (1,) * (info.ndim - 2) + self.box
        return TensorMap(info if self.major == "K" else info.mT, box, self.swizzle, l2_promotion=l2_promotion)

    def last_map(self, matrix: ArrayInfo, first_row: int = 0) -> TensorMap:
        """The same for the last box of a K-major matrix, whose boxes start at `first_row`: see edges.cuh."""
        rows, width = self.box
        box = (1,) * (matrix.ndim - 2) + (round_up((matrix.shape[-2] - first_row - 1) % rows + 1, 4), width)
        return TensorMap(matrix, box, self.swizzle, l2_promotion=128)

    def c_type(self, element: str) -> str:
        return (
            f"SharedTile<{element}, {self.rows}, {self.depth}, Major::{self.major}, {self.swizzle}, {self.panel_width}>"
        )


def _widest(row_bytes: int, limit: int) -> int:
    return min(row_bytes & -row_bytes, limit)
