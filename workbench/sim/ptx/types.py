"""PTX's types, and how their values are held."""

import numpy as np

from workbench.sim.ptx.operands import Number
from workbench.sim.ptx.rounding import FORMATS, Array

SIGNED, UNSIGNED, BITS = (tuple(f"{letter}{bits}" for bits in (8, 16, 32, 64)) for letter in "sub")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64")
#: How a value of each type is held. Floats stay raw bits, so that moving one never changes it.
DTYPES: dict[str, np.dtype] = {
    "pred": np.dtype(bool),
    **{kind: np.dtype(f"{'i' if kind[0] == 's' else 'u'}{int(kind[1:]) // 8}") for kind in INTEGERS + BITS},
    **{kind: FORMATS[kind].raw for kind in ("f16", "bf16", "tf32", "f32", "f64")},
    **dict.fromkeys(("f16x2", "bf16x2"), np.dtype(np.uint32)),
    "f32x2": np.dtype(np.uint64),
}


class Unsupported(Exception):
    """Raised while decoding: the reason why the simulator cannot run this instruction."""


def literal_bits(number: Number, kind: str) -> Array:
    dtype = DTYPES[kind]
    if number.bits is not None and number.size == dtype.itemsize:
        return np.array([number.bits], np.uint64).astype(dtype)
    if kind in FORMATS:
        with np.errstate(over="ignore"):
            return FORMATS[kind].encode(np.array([float(number.value)]))
    if isinstance(number.value, float):
        raise Unsupported(f"a floating-point literal cannot be a .{kind}")
    return np.array([number.value % (1 << 64)], np.uint64).astype(dtype)
