"""The parameters of a C function, and Python's values for them."""

import contextlib
import ctypes
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from workbench.runtime.errors import CompileError, LaunchError

_NAMES: dict[Any, str] = {
    "?": "bool, _Bool",
    "i1": "int8_t, char, signed char",
    "u1": "uint8_t, unsigned char",
    "i2": "int16_t, short",
    "u2": "uint16_t, unsigned short",
    "i4": "int32_t, int",
    "u4": "uint32_t, unsigned, unsigned int",
    "i8": "int64_t, long, long long, ptrdiff_t",
    "u8": "uint64_t, unsigned long, unsigned long long, size_t",
    "f2": "float16_t, _Float16, __fp16",
    ml_dtypes.bfloat16: "bfloat16_t, __bf16",
    "f4": "float, float32_t",
    "f8": "double, float64_t",
}
TYPES = {name: np.dtype(dtype) for dtype, names in _NAMES.items() for name in names.split(", ")}


@dataclass(frozen=True)
class Parameter:
    declaration: str
    dtype: np.dtype
    """Its type, or that of the elements that it points to."""

    @property
    def name(self) -> str:
        return re.findall(r"\w+", self.declaration)[-1]

    @property
    def is_pointer(self) -> bool:
        return "*" in self.declaration

    @property
    def is_const(self) -> bool:
        return "const" in self.declaration.partition("*")[0]

    def value(self, given: Any) -> Any:
        """`given` in a type of ctypes."""
        if self.is_pointer:
            if not (isinstance(given, np.ndarray) and given.dtype == self.dtype and given.flags.c_contiguous):
                raise LaunchError(f"`{self.declaration}` takes a C-contiguous NumPy array of {self.dtype}.")
            if not (self.is_const or given.flags.writeable):
                raise LaunchError(f"`{self.declaration}` may be written, but the array is read-only.")
            return ctypes.c_void_p(given.ctypes.data)
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if self.dtype.kind == "f" or self.dtype.type(int(given)) == given:
                return np.ctypeslib.as_ctypes_type(self.dtype)(given)
        raise LaunchError(f"`{self.declaration}` cannot hold {given!r:.60}.")


def parse(text: str) -> list[Parameter]:
    """From the text between a prototype's brackets."""
    text = re.sub(r"(\w+)\s*\[[^\]]*\](?=\s*(?:,|$))", r"* \1", text)  # `x[]` is a pointer.
    return [_parameter(" ".join(part.split())) for part in text.split(",") if part.strip() not in ("", "void")]


def _parameter(declaration: str) -> Parameter:
    words = [word for word in re.findall(r"\w+", declaration)[:-1] if word.strip("_") not in ("const", "restrict")]
    dtype = TYPES.get(" ".join(words))
    if dtype is None or declaration.count("*") > 1 or "[" in declaration:
        raise CompileError(f"Cannot pass `{declaration}`. Use one of {', '.join(TYPES)}, or a pointer to one.")
    if "*" not in declaration and dtype.itemsize == 2 and dtype.kind not in "iu":
        raise CompileError(f"Cannot pass `{declaration}` by value. Take a float, or a pointer.")
    return Parameter(declaration, dtype)


def heading(function: str, parameters: Sequence[Parameter]) -> str:
    return f"{function}({', '.join(parameter.declaration for parameter in parameters)})"


def values(function: str, parameters: Sequence[Parameter], args: Sequence[Any]) -> list[Any]:
    """The checked arguments of a call."""
    if len(args) != len(parameters):
        wanted = f"{len(parameters)} argument{'s' * (len(parameters) != 1)}"
        raise LaunchError(f"{heading(function, parameters)} takes {wanted}, and was given {len(args)}.")
    return [parameter.value(arg) for parameter, arg in zip(parameters, args, strict=True)]
