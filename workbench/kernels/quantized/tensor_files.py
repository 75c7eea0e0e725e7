"""One safetensors file. The library checks it, but cannot give FP8 to NumPy, so the arrays are views of its bytes."""

import json
from pathlib import Path

import numpy as np

from workbench.runtime import as_dtype

_TYPES = {
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (16, 32, 64)},
    "BOOL": "bool",
    "I8": "int8",
    "U8": "uint8",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "uint8",
}


class TensorFile:
    def __init__(self, path: Path) -> None:
        import safetensors

        try:
            safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            advice = "A download that was cut short, or a Git LFS pointer, gives this error."
            raise ValueError(f"{path} is no whole safetensors file ({error}). {advice}") from None
        memory = np.asarray(np.memmap(path, mode="r"))
        start = 8 + int.from_bytes(memory[:8], "little")
        self.path, self._data = path, memory[start:]
        self.entries = json.loads(memory[8:start].tobytes())
        """Each tensor's type, shape and place, by name."""
        self.entries.pop("__metadata__", None)

    def tensor(self, name: str) -> np.ndarray:
        """A read-only view. FP4 comes as bytes of two elements."""
        kind, shape, (first, end) = (self.entries[name][key] for key in ("dtype", "shape", "data_offsets"))
        if kind not in _TYPES:
            raise ValueError(f"{name} in {self.path} has the type {kind}, which the workbench does not read.")
        shape = [*shape[:-1], shape[-1] // 2] if kind == "F4" else shape
        return self._data[first:end].view(as_dtype(_TYPES[kind])).reshape(shape)
