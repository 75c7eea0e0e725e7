"""What `linear` gives a family of kernels, and what a family must say of itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.formats import Format
from workbench.kernels.common.configs import Config
from workbench.kernels.plans import FLOAT_TYPES, Plan, described
from workbench.runtime import ArrayInfo
from workbench.runtime.arrays.types import Array


@dataclass(frozen=True)
class Operand:
    """A matrix of `rows` by `k` values. Its arrays are among the plan's inputs, and may have any strides."""

    format: Format | None
    """None for plain bf16 or f16."""
    rows: int
    k: int
    data: ArrayInfo
    """The plain values, or else the packed codes as uint8."""
    scales: ArrayInfo | None
    tensor_scale: ArrayInfo | None
    metadata: ArrayInfo | None = None
    """Only a 2:4 sparse `w` has it. Its `data` is then the stored half."""

    @property
    def name(self) -> str:
        """The format's name, or "bfloat16" or "float16"."""
        return self.format.name if self.format else self.data.dtype.name

    def __str__(self) -> str:
        return "2:4 sparse " * bool(self.metadata) + str(self.format or self.data.dtype)


class LinearPlan(Plan):
    """The launches that write `x @ w.T` to `out`, a new row-major matrix."""

    family: "Family"
    config: Config | None = None
    """The one that was given, or the family's choice."""

    def __init__(
        self,
        arrays: Sequence[Array | None],
        kinds: Sequence[tuple[Format | None, tuple[int, ...]]],
        batch: tuple[int, ...],
        out_dtype: np.dtype,
    ) -> None:
        """`arrays` has three for `x` and three or four for `w`, and `kinds` the format and the shape of each.

        The result has the axes `batch` in place of its rows.
        """
        super().__init__(*described(arrays))
        self.x, self.w = (
            Operand(format, shape[0], shape[1], self.input(first), *self.inputs[first + 1 : end])
            for first, end, (format, shape) in zip((0, 3), (3, 7), kinds, strict=True)
        )
        self.shape = self.x.rows, self.w.rows, self.x.k
        self.out = self.allocate((*batch, self.w.rows), out_dtype).view(self.shape[:2], (self.w.rows, 1))
        self.returns(self.out)

    def __repr__(self) -> str:
        return f"linear {' x '.join(map(str, self.shape))}, {self.x} by {self.w}, for {self._where_and_launches()}"


@dataclass(frozen=True)
class Family:
    """Kernels that share a source and a kind of configuration."""

    name: str
    """What they multiply, for messages: "bf16 by MXFP4 or NVFP4"."""
    arch: str | None
    """The target that they need, or None if they are portable."""
    accepts: Callable[[Operand, Operand], bool]
    add: Callable[[LinearPlan, Any], None]
    """Adds the launches, given the caller's configuration or None, and sets the plan's `config` and `kernel`.
    M, N and K are at least 1."""
    config_type: type[Config]
    """A caller who passes one of these asks for this family. If it has an `arch`, that counts, not the family's."""
    out_types: tuple[str, ...] = FLOAT_TYPES
    sparse: bool = False
    """Whether `w` is 2:4 sparse."""
    by_default: bool = True
    """If not, only its configuration gets it."""
