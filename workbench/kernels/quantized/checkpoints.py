"""Reads safetensors checkpoints, and puts each quantised weight together with its scales."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from workbench.kernels.quantized.tensor import Quantized
from workbench.kernels.quantized.tensor_files import TensorFile

# The endings of the names of a weight's data and scales, and of the weight itself.
_GPT_OSS = (".blocks", ".scales", ""), ("_blocks", "_scales", "")
_LAYOUTS = (*_GPT_OSS, ("weight", "weight_scale", "weight"), ("weight", "weight_scale_inv", "weight"))


def open_checkpoint(path: str | os.PathLike[str]) -> "Checkpoint":
    """The tensors of a `.safetensors` file, or of a folder of them, by name. Nothing is read until it is asked for.

    gpt-oss's MXFP4 weights, Model-Optimizer's NVFP4 and FP8 ones, and FP8 with 128x128 scales come as `wb.Quantized`.
    All else comes as a NumPy array. Both are read-only views of the files.
    """
    return Checkpoint(Path(path).expanduser())


class Checkpoint(Mapping[str, Quantized | np.ndarray]):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: dict[Path, TensorFile] = {}
        self._homes = self._find_homes()
        self._parts: dict[str, tuple[str, ...]] = {}
        """For each name, the stored tensors that make it."""
        for stored in self._homes:
            name, parts = self._grouped(stored)
            if path.is_dir() or path.suffix.lower() == ".json" or self._homes[stored] == path:
                self._parts[name] = parts
        for parts in list(self._parts.values()):
            for scale in parts[1:]:
                self._parts.pop(scale, None)

    def _find_homes(self) -> dict[str, Path]:
        """The file of each stored tensor. A weight's scales may be in another shard, which the index names."""
        path = self.path
        folder = path if path.is_dir() else path.parent
        for index in [path] if path.suffix.lower() == ".json" else sorted(folder.glob("*.safetensors.index.json")):
            try:
                names = json.loads(index.read_bytes())["weight_map"].items()
                homes = {name: folder / Path(file).name for name, file in names}
            except (ValueError, KeyError, TypeError, AttributeError):
                raise ValueError(f"{index} is no safetensors index: JSON with a `weight_map` of file names.") from None
            if path in (folder, index) or path in homes.values():
                return homes
        files = sorted(folder.glob("[!.]*.safetensors")) if path.is_dir() else [path]
        if not files:
            raise FileNotFoundError(f"There is no .safetensors file in {path}.")
        homes = {}
        for file in files:
            for name in self._opened(file).entries:
                if homes.setdefault(name, file) != file:
                    raise ValueError(f"{homes[name].name} and {file.name} both have {name!r}. Open one of them.")
        return homes

    def _grouped(self, stored: str) -> tuple[str, tuple[str, ...]]:
        for data, scales, whole in _LAYOUTS:
            stem = stored.removesuffix(data)
            if stem != stored and stem + scales in self._homes:
                parts = stored, stem + scales, f"{stem}{scales}_2"
                return stem + whole, tuple(part for part in parts if part in self._homes)
        return stored, (stored,)

    def _opened(self, file: Path) -> TensorFile:
        if file not in self._files:
            self._files[file] = TensorFile(file)
        return self._files[file]

    def _stored(self, name: str) -> np.ndarray:
        file = self._homes[name]
        if name not in self._opened(file).entries:
            raise ValueError(f"The index puts {name!r} in {file}, which lacks it. Are they from two revisions?")
        return self._opened(file).tensor(name)

    def __getitem__(self, name: str) -> Quantized | np.ndarray:
        if name not in self._parts:
            near = [known for known in self._parts if str(name) in known or known in str(name)][:3]
            raise KeyError(f"{self.path} has no tensor {name!r}." + f" It has {', '.join(near)}." * bool(near))
        data, *scales = map(self._stored, self._parts[name])
        if not scales:
            return data
        try:
            return _mxfp4(data, *scales) if not self._parts[name][0].endswith("weight") else _scaled(data, *scales)
        except (ValueError, TypeError) as error:
            stored = zip(self._parts[name], (data, *scales), strict=True)
            found = ", ".join(f"{part} is {array.dtype} {array.shape}" for part, array in stored)
            raise ValueError(f"{name} is in no layout that the workbench reads ({found}). {error}") from None

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        quantized = sum(len(parts) > 1 for parts in self._parts.values())
        return f"<Checkpoint {self.path.name}: {len(self):,} tensors, {quantized:,} of them quantised>"


def _mxfp4(blocks: np.ndarray, scales: np.ndarray) -> Quantized:
    """gpt-oss gives each block's 16 bytes an axis of their own."""
    if blocks.shape != (*scales.shape, 16) or not scales.ndim:
        raise ValueError("Each scale needs a block of 16 bytes.")
    return Quantized("mxfp4", blocks.reshape(*scales.shape[:-1], 16 * scales.shape[-1]), scales)


def _scaled(data: np.ndarray, scale: np.ndarray, whole: np.ndarray | None = None) -> Quantized:
    if data.dtype == np.uint8:
        return Quantized("nvfp4", data, scale, None if whole is None else whole.astype(np.float32))
    if scale.itemsize == 1 or whole is not None:
        raise ValueError("FP8 weights need one wider float for the tensor, or one for each 128x128 block.")
    if scale.size == 1 and scale.ndim < 2:
        return Quantized("fp8", data, None, scale.astype(np.float32))
    return Quantized("fp8_block", data, scale.astype(np.float32), block=(128, 128))
