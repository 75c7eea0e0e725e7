"""Reads a DLPack capsule (dlpack.h, `DLManagedTensor`) without taking it over."""

import ctypes

import ml_dtypes
import numpy as np

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13

_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED = {
    6: "bool",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def dtype(self) -> np.dtype:
        name = _NAMED.get(self.code) or f"{_FAMILIES.get(self.code)}{self.bits}"
        if self.lanes != 1 or self.bits % 8 or not (self.code in _NAMED or self.code in _FAMILIES):
            raise TypeError(f"DLPack's type {self.code} of {self.lanes} x {self.bits} bits is not supported.")
        return np.dtype(getattr(ml_dtypes, name, name))


_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor(capsule: object) -> Tensor:
    """The capsule's tensor, valid for as long as the capsule lives."""
    return Tensor.from_address(_pointer(capsule, b"dltensor"))
