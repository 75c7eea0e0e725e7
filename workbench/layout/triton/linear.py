"""Linear layouts: the one form to which Triton reduces all its layouts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..core.layout import Displayed
from ..core.tuples import LayoutError

Coordinate = tuple[int, ...]
MAX_BITS = 22


@dataclass(frozen=True)
class LinearLayout(Displayed):
    """A map from where an element is kept to its coordinate in a tensor of `shape`.

    The inputs are "register", "lane", "warp" and "block" for a tensor in registers. For one in shared memory they are
    "offset", in elements, and "block". `bases` has a coordinate for each bit of each input. The coordinate of a place
    is the XOR of those of its set bits, so a basis of zeros makes copies.
    """

    shape: tuple[int, ...]
    bases: Mapping[str, tuple[Coordinate, ...]]
    padding: tuple[tuple[int, int], ...] = ()
    """Pairs of an interval and the unused elements after each such interval of shared memory."""
    element_bits: int | None = field(default=None, compare=False)
    name: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        if (bits := max(sum(map(len, self.bases.values())), (math.prod(self.shape) - 1).bit_length())) > MAX_BITS:
            raise LayoutError(f"A linear layout has at most 2^{MAX_BITS} places and elements here, not 2^{bits}.")

    @property
    def is_shared(self) -> bool:
        return "offset" in self.bases

    @property
    def sizes(self) -> dict[str, int]:
        """How many values each input takes."""
        return {name: 1 << len(bases) for name, bases in self.bases.items()}

    def __call__(self, **place: int) -> Coordinate:
        """The coordinate that a place holds, such as `layout(warp=1, lane=5, register=2)`. An input left out is 0."""
        for name, value in place.items():
            if value not in range(self.sizes.get(name, 0)):
                sizes = ", ".join(f"{size} of {name}" for name, size in self.sizes.items())
                raise LayoutError(f"This layout has no {name} {value}. It has {sizes}.")
        chosen = [basis for name in place for bit, basis in enumerate(self.bases[name]) if place[name] >> bit & 1]
        return tuple(np.bitwise_xor.reduce([(0,) * len(self.shape), *chosen]).tolist())

    def elements(self) -> NDArray[np.int64]:
        """The row-major index of the element in each place, with an axis for each input. The first input's is last."""
        indices = np.zeros(1, np.int64)
        for basis in (basis for bases in self.bases.values() for basis in bases):
            indices = np.concatenate([indices, indices ^ np.ravel_multi_index(basis, self.shape)])
        return indices.reshape([*reversed(self.sizes.values())])

    def padded(self, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where these offsets lie once the padding is put in."""
        return offsets + sum(offsets // interval * unused for interval, unused in self.padding)

    def __repr__(self) -> str:
        bases = ", ".join(f"{name} = {[list(basis) for basis in each]}" for name, each in self.bases.items())
        pads = ", ".join(f"{interval}:+{unused}" for interval, unused in self.padding)
        kind = f"padded_shared<[{pads}] " if pads else "shared_linear<" if self.is_shared else "linear<"
        element = f"i{self.element_bits}" if self.element_bits else "?"
        holder = "memdesc" if self.is_shared else "tensor"
        return f"{holder}<{'x'.join(map(str, self.shape))}x{element}, #ttg.{kind}{{{bases}}}>>"
