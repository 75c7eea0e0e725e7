"""A format is an element type, and the way in which its elements share scales."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from workbench.formats.elements import ELEMENTS, Element
from workbench.formats.packing import packed_bytes

RULES = ("floor", "rceil", "ceil", "even")
"""The ways to choose a block's power of two."""

MAX_BLOCK_SIDE = 1 << 16

Block = int | Sequence[int]
"""A length along the last axis, or rows and columns."""


@dataclass(frozen=True)
class Format:
    """An element type, and the scales that its elements share.

    A value is its element, times its block's scale if there is one, times the tensor's scale if there is one.
    """

    name: str
    element: Element
    scale: Literal["ue8m0", "ue4m3", "float32"] | None = None
    """The type of a block's scale."""
    block: tuple[int, int] = (1, 1)
    """The rows and columns that share a scale."""
    tensor_scaled: bool = False

    @property
    def scale_dtype(self) -> np.dtype:
        """The type of an array of scales. Narrow ones are held as their codes."""
        return np.dtype(np.float32 if self.scale == "float32" else np.uint8)

    @property
    def bits_per_value(self) -> float:
        """An element's bits, and its share of the block's scale."""
        return self.element.bits + (
            8 * self.scale_dtype.itemsize / (self.block[0] * self.block[1]) if self.scale else 0
        )

    @property
    def standard(self) -> bool:
        """Whether the blocks are of a size that tensor cores and checkpoints know."""
        return self == FORMATS[self.name] or (self.scale == "float32" and self.block == (128, 128))

    def data_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], packed_bytes(shape[-1], self.element.bits))

    def scales_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """One scale a block, whole or ragged. Blocks of several rows never reach from one matrix into the next."""
        sides = [-(-side // step) for side, step in zip(shape[::-1], self.block[::-1], strict=False)]
        return (*shape[:-2], *sides[::-1])

    def carry(self, rule: str) -> int:
        """What a rule adds to the float32 bits of a block's largest magnitude, before it reads their exponent."""
        mantissa, rule = (1 << 23) - 1, str(rule).lower()
        carries = {
            "floor": 0,
            "rceil": mantissa - (int(np.float32(self.element.largest).view(np.uint32)) & mantissa),
            "ceil": mantissa,
            "even": 1 << (22 - self.element.mantissa_bits),
        }
        if rule not in carries:
            raise ValueError(f"The rule is 'floor', 'rceil' (round up), 'ceil' or 'even', not {rule!r}.")
        if rule != "floor" and self.scale != "ue8m0":
            raise ValueError(f"A rule chooses an MX format's power of two, and {self} has none.")
        return carries[rule]

    def __str__(self) -> str:
        plain = self == FORMATS[self.name] and self.scale != "float32"
        return self.name if plain else f"{self.name} ({self.block[0]}x{self.block[1]})"


_MX = {"mxfp8": "e4m3", "mxfp8_e5m2": "e5m2", "mxfp6": "e3m2", "mxfp6_e2m3": "e2m3", "mxfp4": "e2m1"}

FORMATS = {
    format.name: format
    for format in (
        *(Format(name, ELEMENTS[element], "ue8m0", (1, 32)) for name, element in _MX.items()),
        Format("nvfp4", ELEMENTS["e2m1"], "ue4m3", (1, 16), tensor_scaled=True),
        Format("fp8_block", ELEMENTS["e4m3"], "float32", (1, 128)),
        Format("fp8", ELEMENTS["e4m3"], tensor_scaled=True),
        Format("fp8_e5m2", ELEMENTS["e5m2"], tensor_scaled=True),
        *(Format(name, element) for name, element in ELEMENTS.items() if element.signed),
    )
}

# "mxfp8_e4m3" spells out the element of "mxfp8".
_SPELLINGS = {name.replace("_", ""): name for name in FORMATS} | {name[:5] + part: name for name, part in _MX.items()}


def as_format(name: str | Format, block: Block | None = None) -> Format:
    """The format of this name, with blocks of another size if `block` is a length or (rows, columns)."""
    if isinstance(name, Format):
        found = name
    elif (spelling := re.sub(r"[\s_-]", "", str(name).lower())) in _SPELLINGS:
        found = FORMATS[_SPELLINGS[spelling]]
    else:
        raise ValueError(f"A format is one of {', '.join(FORMATS)}, not {name!r}.")
    if block is None:
        return found
    if not found.scale:
        raise ValueError(f"{found} has no blocks, so it takes no `block`.")
    try:
        rows, columns = map(operator.index, np.ravel(block) if np.ndim(block) else np.array([1, block]))
    except (TypeError, ValueError):
        raise ValueError(f"A block is a length or (rows, columns), such as (128, 128), not {block!r}.") from None
    if not (1 <= rows <= MAX_BLOCK_SIDE and 1 <= columns <= MAX_BLOCK_SIDE):
        raise ValueError(f"A block's sides are from 1 to {MAX_BLOCK_SIDE:,}, not {rows} and {columns}.")
    return replace(found, block=(rows, columns))
