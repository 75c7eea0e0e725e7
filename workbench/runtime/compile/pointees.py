"""What a kernel's pointers point to, which PTX does not record, and which arrays they may take."""

import ctypes
import re
import sys
from collections.abc import Sequence

import numpy as np

from workbench.runtime.arrays import ArrayInfo, as_dtype
from workbench.runtime.errors import LaunchError
from workbench.runtime.launch.tensormap import TensorMap
from workbench.runtime.parameters import TYPES

PROBE = "template <class> __global__ void __wb_signature();\n"
"""It is never defined, so it adds no code. An instance's mangled name spells a type with every alias resolved."""

MAP_PARAMETERS = "A tensor map goes to a `const __grid_constant__ CUtensorMap`, or to a `const CUtensorMap*`."

_CUDA_NAMES = {
    "uint8": "uchar",
    "int64": "longlong",
    "uint64": "ulonglong",
    "float16": "__half, wb::f16, cutlass::half_t",
    "bfloat16": "__nv_bfloat16, wb::bf16, cutlass::bfloat16_t",
    "float8_e4m3fn": "__nv_fp8_e4m3, wb::e4m3, cutlass::float_e4m3_t",
    "float8_e5m2": "__nv_fp8_e5m2, wb::e5m2, cutlass::float_e5m2_t",
}
_ELEMENTS = TYPES | {name: as_dtype(dtype) for dtype, names in _CUDA_NAMES.items() for name in names.split(", ")}
_POINTEES = {f"{name}{lanes or ''}": (dtype, lanes or 1) for name, dtype in _ELEMENTS.items() for lanes in range(5)}
"""Each type's elements and their number: `float4` and `__nv_bfloat162` are vectors."""


def probe(name: str) -> str:
    """The expression whose mangled name `parameter_types` reads."""
    return f"__wb_signature<decltype({name})>"


def described(mangled: Sequence[bytes]) -> dict[str, bytes]:
    """A compiler's "entry" and "types", from the mangled names of its kernels, followed by those of their probes."""
    count = len(mangled) // 2
    types = ("\n".join(parameter_types(signature)).encode() for signature in mangled[count:])
    return {"entry": b"\0".join(mangled[:count]), "types": b"\0".join(types)}


def parameter_types(mangled: bytes) -> list[str]:
    """The C++ type of each parameter, such as `float const*`."""
    demangle = ctypes.CDLL("libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    listed = re.fullmatch(r".*?<void (?:\(\*\))?\((.*)\)>\(\)", (demangle(mangled, None, None, None) or b"").decode())
    types, depth = [""], 0
    for piece in re.split(r"([,()<>])", listed[1] if listed else ""):
        depth += (piece in ("(", "<")) - (piece in (")", ">"))
        types = [*types, ""] if piece == "," and not depth else [*types[:-1], types[-1] + piece]
    return [text.strip() for text in types if text]


def array_type(pointer: str) -> tuple[np.dtype, tuple[int, ...]] | None:
    """The elements and shape that a pointer such as `float (*) [4][2]` points to. Pointers are uint64."""
    parts = re.fullmatch(r"([\w: ]+?)(\**)(?:\*| ?\(\*\) ([\[\]\d]+))", re.sub(r" (const|volatile)\b", "", pointer))
    if not parts or not (parts[2] or parts[1] in _POINTEES):
        return None
    element, lanes = (np.dtype(np.uint64), 1) if parts[2] else _POINTEES[parts[1]]
    return element, (*map(int, re.findall(r"\d+", parts[3] or "")), *[lanes] * (lanes > 1))


def points_to_const(pointer: str) -> bool:
    """True of `int const*` and `int const (*) [2]`, but not of `int const**`."""
    return bool(re.search(r" const(?: volatile)? ?(?:\*|\(\*\) [\[\]\d]+)$", pointer))


def points_to_struct(declared: str) -> bool:
    """Whether it is a pointer to a type of the user's own, which may have padding."""
    return "*" in declared and not declared.startswith("void") and array_type(declared) is None


def check_elements(kernel: str, types: Sequence[str], arrays: Sequence[object]) -> None:
    """Refuse an array that its pointer would misread. A pointer to a struct takes any."""
    for position, (declared, array) in enumerate(zip(types, arrays, strict=False)):
        pointer = re.sub(r" (const|volatile)\b", "", declared)
        name = re.fullmatch(r"([\w: ]+?)(?:\*| \(\*\) [\[\]\d]+)", pointer)
        if isinstance(array, TensorMap) and (pointer in TYPES or (name and _is_wider_than_a_byte(name[1]))):
            raise LaunchError(f"For {kernel}, args[{position}] is declared `{pointer}`. {MAP_PARAMETERS}")
        if not (isinstance(array, ArrayInfo) and name and name[1] in _POINTEES):
            continue
        element, lanes = _POINTEES[name[1]]
        if not _may_hold(element, lanes, array.dtype):
            raise LaunchError(
                f"For {kernel}, args[{position}] is declared `{pointer}`, but the array holds {array.dtype}. "
                f"Convert it to {element}, or take a `view` of that type if its bits are meant."
            )


def _is_wider_than_a_byte(name: str) -> bool:
    return name in _POINTEES and _POINTEES[name][0].itemsize > 1


def _may_hold(element: np.dtype, lanes: int, dtype: np.dtype) -> bool:
    """Besides its own type, a pointer takes what kernels commonly treat as mere bits."""
    size, given = element.itemsize, np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
    is_bytes = given == np.uint8 or given.type is np.void or (element.kind in "iu" and size == 1)
    if is_bytes or given == element or (size == 4 and lanes == 4 and given.itemsize <= 4):  # 16 bytes at a time
        return True
    if element.kind not in "iub":  # A narrow float's bits may come as integers.
        return size <= 2 and given.kind in "iu" and given.itemsize in (size, size * lanes)
    if given.itemsize >= size and given.kind in "iub":
        return given.itemsize == size
    if element.kind == "u":  # a float's bits, or narrow elements in a word
        return given.itemsize <= size and (given.kind not in "iu" or given.itemsize <= 2)
    return given.itemsize <= min(size, 2) and given != np.int16
