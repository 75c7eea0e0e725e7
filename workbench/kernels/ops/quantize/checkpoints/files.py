"""The files of a checkpoint: its shards, their index, and the configuration beside them."""

import json
import re
from contextlib import suppress
from functools import cached_property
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
_SHARD = re.compile(r"(.*?)\d+(-of-(\d+)\.safetensors)")


class Settings:
    """A writer's JSON, to be searched by key. Writers nest the same keys at different depths."""

    def __init__(self, texts: dict[str, str | bytes]) -> None:
        self._objects: list[dict[str, object]] = []
        for source, text in texts.items():
            try:
                json.loads(text, object_hook=self._keep)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"{source} says how it is stored, but is no JSON ({error}).") from None

    def _keep(self, found: dict[str, object]) -> dict[str, object]:
        self._objects.append(found)
        return found

    def __call__(self, *keys: str) -> list[object]:
        """Every value under one of these keys, unless it is null, false or empty."""
        return [found[key] for found in self._objects for key in keys if found.get(key)]


class TensorFile:
    """The library checks a file, but cannot give FP8 to NumPy, so the arrays are views of its bytes."""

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
        self.metadata: dict[str, str] = self.entries.pop("__metadata__", None) or {}

    def tensor(self, name: str) -> np.ndarray:
        """A read-only view. FP4 comes as bytes of two elements."""
        kind, shape, (first, end) = (self.entries[name][key] for key in ("dtype", "shape", "data_offsets"))
        if kind not in _TYPES:
            raise ValueError(f"{name} in {self.path} has the type {kind}, which the workbench does not read.")
        shape = [*shape[:-1], shape[-1] // 2] if kind == "F4" else shape
        return self._data[first:end].view(as_dtype(_TYPES[kind])).reshape(shape)

    @cached_property
    def comfy_layers(self) -> dict[str, object] | None:
        """ComfyUI's description of each quantised layer, if the header has it."""
        if "_quantization_metadata" not in self.metadata:
            return None
        layers = Settings({"_quantization_metadata": self.metadata["_quantization_metadata"]})("layers")
        return layers[-1] if layers and isinstance(layers[-1], dict) else {}


class Shards:
    """The tensors of a file or a folder, and of the shards that belong with it, where a weight's scales may be."""

    def __init__(self, path: Path) -> None:
        self.folder = path if path.is_dir() else path.parent
        self.only = None if path.is_dir() or path.suffix.lower() == ".json" else path
        """The file that was asked for, if only one was."""
        self.homes = self._indexed(path)
        """The file of each tensor."""
        self.files: dict[Path, TensorFile] = {}
        """The files that could be read."""
        if self.homes:
            needed, paths = [], sorted(set(self.homes.values()))
        elif self.only:
            needed, paths = [path], sorted({path, *self._numbered_like(path)})
        else:
            needed = paths = sorted(self.folder.glob("[!.]*.safetensors"))
        if not paths:
            raise FileNotFoundError(f"There is no .safetensors file in {path}.")

        indexed = set(self.homes)
        for file in paths:
            with suppress(*() if file in needed else (OSError, ValueError)):  # `file_of` tells, when it matters.
                self.files[file] = TensorFile(file)
        for file, opened in self.files.items():
            for name in opened.entries:
                if self.homes.setdefault(name, file) != file and name not in indexed:
                    raise ValueError(f"{self.homes[name].name} and {file.name} both have {name!r}. Open one of them.")
        counts = [int(shard[3]) for file in paths if (shard := _SHARD.fullmatch(file.name))]
        self.whole = len(self.files) >= max([len(paths), *counts])
        """Whether no shard is known to be missing."""

    def _indexed(self, path: Path) -> dict[str, Path]:
        found = [path] if path.suffix.lower() == ".json" else sorted(self.folder.glob("[!.]*.safetensors.index.json"))
        for index in found:
            try:
                names = json.loads(index.read_bytes())["weight_map"].items()
                homes = {name: self.folder / Path(file).name for name, file in names}
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                raise ValueError(f"{index} is no safetensors index: JSON with a `weight_map` of file names.") from None
            if not self.only or path in homes.values():
                return homes
        return {}

    def _numbered_like(self, path: Path) -> list[Path]:
        """All of `model-N-of-00009.safetensors` that are there, given one."""
        if not (shard := _SHARD.fullmatch(path.name)):
            return []
        others = {file: _SHARD.fullmatch(file.name) for file in self.folder.glob("*.safetensors")}
        return [file for file, other in others.items() if other and other.group(1, 2) == shard.group(1, 2)]

    def file_of(self, name: str) -> TensorFile:
        home = self.homes[name]
        file = self.files.get(home) or TensorFile(home)
        if name not in file.entries:
            raise ValueError(f"The index puts {name!r} in {home}, which lacks it. Are they from two revisions?")
        return file

    def type_of(self, name: str) -> str:
        """The name that safetensors has for a tensor's type, or "" if its file cannot tell."""
        file = self.files.get(self.homes[name])
        return str(file.entries[name]["dtype"]) if file and name in file.entries else ""

    @cached_property
    def settings(self) -> Settings:
        paths = [self.folder / name for name in ("config.json", "hf_quant_config.json")]
        return Settings({str(path): path.read_bytes() for path in paths if path.is_file()})
