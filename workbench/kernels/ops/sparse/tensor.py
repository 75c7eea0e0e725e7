"""`wb.Sparse`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic

import numpy as np

from workbench import formats, runtime
from workbench.formats import Format, sparsity
from workbench.kernels.ops.quantize.any_array import like
from workbench.kernels.ops.quantize.tensor import Quantized
from workbench.kernels.ops.sparse import metadata as words
from workbench.runtime import describe
from workbench.runtime.arrays.types import Array, ArrayT


@dataclass(frozen=True, eq=False, repr=False)
class Sparse(Generic[ArrayT]):
    """A 2:4 sparse matrix of `shape`, on the host or on a GPU. `wb.compress` makes one, and `kernels.linear` takes it.

    `values` has two of each four elements of a row, which is filled up with zeros to a multiple of 64 elements.
    `metadata` says which two, as int32 words by (16 rows, 64 elements, lane). With a `format`, an element is a byte
    of its codes, and `scales` and `tensor_scale` are those of a `wb.Quantized`.
    """

    shape: tuple[int, int]
    values: ArrayT
    metadata: ArrayT
    format: Format | None = None
    scales: ArrayT | None = None
    tensor_scale: ArrayT | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        format, pieces = self.format, words.shape_for(self.shape[0], self._elements)
        wanted = {
            "values": ((self.shape[0], 32 * pieces[1]), ("uint8",) if format else ("bfloat16", "float16")),
            "metadata": (pieces, ("int32",)),
            "scales": (format.scales_shape(self.shape), ("uint8",)) if format else None,
            "tensor_scale": ((), ("float32",)) if format and format.tensor_scaled else None,
        }
        for name, want in wanted.items():
            info = None if getattr(self, name) is None else describe(getattr(self, name))
            if (info is None) != (want is None):
                raise ValueError(f"This sparse matrix {'needs' if want else 'has no'} `{name}`.")
            if info and want and (info.shape != want[0] or info.dtype.name not in want[1]):
                raise ValueError(
                    f"A sparse matrix of shape {self.shape} has `{name}` of shape {want[0]} and type "
                    f"{' or '.join(want[1])}, not {info.shape} and {info.dtype}."
                )

    @classmethod
    def unchecked(cls, *values: object) -> "Sparse":
        """From the first fields in order, which are known to be right."""
        self = cls.__new__(cls)
        for name, value in zip(cls.__match_args__, values, strict=False):
            object.__setattr__(self, name, value)
        return self

    @property
    def _elements(self) -> int:
        """How many a row had before it was compressed."""
        return self.format.data_shape(self.shape)[1] if self.format else self.shape[1]

    @property
    def arrays(self) -> tuple[ArrayT, ArrayT | None, ArrayT | None, ArrayT]:
        """`values`, `scales`, `tensor_scale` and `metadata`."""
        return self.values, self.scales, self.tensor_scale, self.metadata

    @property
    def nbytes(self: "Sparse") -> int:
        return sum(array.nbytes for array in self.arrays if array is not None)

    @property
    def geometry(self) -> Hashable:
        """As `runtime.geometry`: matrices that share it can share a plan."""
        scaled = self.format and (self.format.name, self.format.block, runtime.geometry(self.scales))
        return self.shape, runtime.geometry(self.values), runtime.geometry(self.metadata), scaled

    def map(self, function: Callable[[ArrayT], Array]) -> "Sparse":
        """The matrix whose arrays are `function` of these, such as copies."""
        values, scales, whole, metadata = (None if array is None else function(array) for array in self.arrays)
        return Sparse(self.shape, values, metadata, self.format, scales, whole)

    __map_arrays__ = map  # for `wb.to_device` and `wb.to_host`

    def codes(self) -> np.ndarray:
        """The 4-bit code of each four elements of each row, in a NumPy array."""
        codes = words.unpack(runtime.to_host(self.metadata), describe(self.values).itemsize)
        return codes[: self.shape[0], : -(-self._elements // 4)]

    def dense(self) -> ArrayT | Quantized[ArrayT]:
        """The matrix that was compressed, of the same kind and on the same device. The work is done on the host."""
        codes = self.codes()
        stored = runtime.to_host(self.values)[:, : 2 * codes.shape[1]]
        matrix = like(np.ascontiguousarray(sparsity.scatter(stored, codes)[:, : self._elements]), self.values)
        if self.format is None:
            return matrix
        return Quantized(self.format, matrix, self.scales, self.tensor_scale, shape=self.shape)

    def __repr__(self) -> str:
        info = describe(self.values)
        where = "the host" if info.device is None else f"GPU {info.device}"
        return f"<Sparse 2:4 {self.format or info.dtype}, shape {self.shape}, {self.nbytes:,} bytes on {where}>"


SCALED_KINDS = {"mxfp8": "mxf8f6f4", "mxfp8_e5m2": "mxf8f6f4", "mxfp4": "mxf4", "nvfp4": "mxf4nvf4"}
"""The formats that can be sparse, and the `kind` of SM120's instruction for each."""


def sparse_format(name: str) -> Format:
    """The format with the blocks that a sparse instruction takes, in both operands: twice as long as usual."""
    return formats.as_format(name, 2 * formats.FORMATS[name].block[1])
