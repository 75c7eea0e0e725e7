"""The prototype of a C function that Python can call, and Python's values for its parameters."""

import contextlib
import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from workbench.runtime import arrays
from workbench.runtime.compile import declarations
from workbench.runtime.errors import CompileError, LaunchError

Number = int | float | np.number | np.bool_
Argument = np.ndarray | Number

# The first name of each needs no header.
_NAMES: dict[DTypeLike, str] = {
    "?": "_Bool, bool",
    "i1": "signed char, int8_t, char",
    "u1": "unsigned char, uint8_t",
    "i2": "short, int16_t",
    "u2": "unsigned short, uint16_t, ushort",
    "i4": "int, int32_t",
    "u4": "unsigned int, uint32_t, uint",
    "i8": "long, int64_t, long long, ptrdiff_t, ssize_t, intptr_t, intmax_t",
    "u8": "unsigned long, uint64_t, unsigned long long, size_t, ulong, uintptr_t, uintmax_t",
    "f2": "_Float16, float16_t, __fp16",
    ml_dtypes.bfloat16: "__bf16, bfloat16_t",
    "f4": "float, float32_t",
    "f8": "double, float64_t",
}
TYPES = {name: np.dtype(dtype) for dtype, names in _NAMES.items() for name in names.split(", ")}
"""By the names that `declarations.Type` has."""


def c_type(dtype: np.dtype | None) -> str:
    return "void" if dtype is None else next(name for name, each in TYPES.items() if each == dtype)


@dataclass(frozen=True)
class Parameter:
    declaration: str
    name: str
    dtype: np.dtype
    """Its type, or that of the elements that it points to."""
    is_pointer: bool
    is_const: bool

    @property
    def c_type(self) -> str:
        """A type that is passed in the same way."""
        return "void*" if self.is_pointer else c_type(self.dtype)

    def value(self, given: Argument) -> "ctypes._SimpleCData":
        """`given` in a type of ctypes."""
        if isinstance(given, np.ma.MaskedArray):
            arrays.describe(given)  # It refuses a mask.
        if self.is_pointer:
            if not (isinstance(given, np.ndarray) and given.dtype == self.dtype and given.flags.c_contiguous):
                raise LaunchError(f"`{self.declaration}` takes a C-contiguous NumPy array of {self.dtype}.")
            if not (self.is_const or given.flags.writeable):
                raise LaunchError(f"`{self.declaration}` may be written, but the array is read-only.")
            return ctypes.c_void_p(given.ctypes.data)
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            fits = not np.iscomplexobj(given) if self.dtype.kind == "f" else self.dtype.type(int(given)) == given
            if fits:
                return np.ctypeslib.as_ctypes_type(self.dtype)(given)
        raise LaunchError(f"`{self.declaration}` cannot hold {given!r:.60}.")


@dataclass(frozen=True)
class Prototype:
    name: str
    result: np.dtype | None
    parameters: tuple[Parameter, ...]
    qualifiers: tuple[str, ...]

    @classmethod
    def of(cls, function: declarations.Function) -> "Prototype":
        """Raises `CompileError` with the reason if Python cannot call the function."""
        if function.parameters is None:
            raise CompileError(f"Cannot read the parameters of {function.name}. Give each a plain type and a name.")
        result = function.result
        if result.pointers or result.name not in ("void", *TYPES):
            written = result.name + "*" * result.pointers
            raise CompileError(f"Cannot return `{written}`. Return a number, or write to an array.")
        parameters = tuple(map(_parameter, function.parameters))
        return cls(function.name, TYPES.get(result.name), parameters, function.qualifiers)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(parameter.declaration for parameter in self.parameters)})"

    def values(self, args: Sequence[Argument]) -> list["ctypes._SimpleCData"]:
        """The checked arguments of a call."""
        if len(args) != len(self.parameters):
            wanted = f"{len(self.parameters)} argument{'s' * (len(self.parameters) != 1)}"
            raise LaunchError(f"{self} takes {wanted}, and was given {len(args)}.")
        return [parameter.value(arg) for parameter, arg in zip(self.parameters, args, strict=True)]


def _parameter(declared: declarations.Parameter) -> Parameter:
    text, name, (type_name, pointers, is_const) = declared
    dtype = TYPES.get(type_name)
    if dtype is None or pointers > 1:
        raise CompileError(f"Cannot pass `{text}`. Use one of {', '.join(TYPES)}, or a pointer to one.")
    if not pointers and dtype.itemsize == 2 and dtype.kind not in "iu":
        raise CompileError(f"Cannot pass `{text}` by value. Take a float, or a pointer.")
    return Parameter(text, name or text, dtype, bool(pointers), is_const)
