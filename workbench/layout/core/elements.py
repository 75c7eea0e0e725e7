"""The widths of element types, by their PTX names."""

import numpy as np
from numpy.typing import DTypeLike

from .tuples import LayoutError

#: An element type: its bits, a PTX name such as "bf16", or a NumPy type.
Element = int | np.integer | DTypeLike

TYPE_BITS = {
    **{f"{kind}{bits}": bits for kind in "bsu" for bits in (4, 8, 16, 32, 64)},
    **{"b1": 1, "b128": 128, "f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "f64": 64, "f16x2": 32, "bf16x2": 32},
    **{"e4m3": 8, "e5m2": 8, "e3m2": 6, "e2m3": 6, "e2m1": 4, "ue8m0": 8, "ue4m3": 8},
    **{"fp4": 4, "fp8": 8, "fp16": 16, "fp32": 32, "fp64": 64, "i8": 8, "i16": 16, "i32": 32, "i64": 64},
    "float": 32,  # C's, where NumPy would read Python's
    "int": 32,
}


def element_bits(element: Element) -> int:
    """The bits of an element, given as a number of bits, a PTX name or a NumPy type."""
    if isinstance(element, int | np.integer):
        if element < 1:
            raise LayoutError(f"an element has at least one bit, not {element}")
        return int(element)
    if isinstance(element, str) and element in TYPE_BITS:
        return TYPE_BITS[element]
    import ml_dtypes  # It teaches NumPy names such as "bfloat16". It is slow to load.

    try:
        dtype = np.dtype(element) if element is not None else None
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or not dtype.itemsize:
        raise LayoutError(f"{element!r} is no element type: give its bits, a name such as 'bf16', or a NumPy type")
    if dtype.name.startswith(("float4", "float6")):
        return int(ml_dtypes.finfo(dtype).bits)
    return 4 if dtype.name in ("int4", "uint4") else dtype.itemsize * 8
