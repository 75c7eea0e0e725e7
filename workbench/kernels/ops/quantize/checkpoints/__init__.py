"""Reads safetensors checkpoints. A quantised weight comes with its right values, or is refused."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from workbench.formats import ELEMENTS
from workbench.kernels.ops.quantize.checkpoints import names, weights
from workbench.kernels.ops.quantize.checkpoints.files import Shards
from workbench.kernels.ops.quantize.tensor import Quantized

_FP8 = {"F8_E4M3": ELEMENTS["e4m3"], "F8_E5M2": ELEMENTS["e5m2"]}


def open_checkpoint(path: str | os.PathLike[str], *, smoothed: bool = False) -> "Checkpoint":
    """The tensors of a `.safetensors` file, or of a folder of them, by name. Opening reads only their headers.

    A weight in FP4, FP6 or FP8 comes with its scales, as one `wb.Quantized`. Asking for a quantised weight whose
    values are in doubt raises `ValueError`. All else comes as a read-only NumPy array.

    A layer with a `pre_quant_scale` is right only for inputs that were multiplied by it. `smoothed=True` says that you
    will do that, and gives you its weight.
    """
    return Checkpoint(Path(path).expanduser(), smoothed)


class Checkpoint(Mapping[str, Quantized | np.ndarray]):
    def __init__(self, path: Path, smoothed: bool = False) -> None:
        self.path, self._smoothed, self._shards = path, smoothed, Shards(path)
        self._all = names.group(self._shards)
        only, homes = self._shards.only, self._shards.homes
        self._weights = {name: weight for name, weight in self._all.items() if only in (None, homes[weight.data])}

    def stored(self, name: str) -> np.ndarray:
        """A tensor under its name in the file, as it is there: perhaps codes without their scales."""
        if name not in self._shards.homes:
            raise KeyError(f"{self.path} stores no tensor {name!r}.")
        return self._shards.file_of(name).tensor(name)

    def __getitem__(self, name: str) -> Quantized | np.ndarray:
        if name not in self._weights:
            near = [known for known in self._weights if str(name) in known or known in str(name)][:3]
            near = [known for known, weight in self._weights.items() if name in weight.stored] or near
            raise KeyError(f"{self.path} has no tensor {name!r}." + f" It has {', '.join(near)}." * bool(near))
        weight = self._weights[name]
        arrays = {part: self.stored(part) for part in weight.stored}
        try:
            return self._read(name, weight, arrays)
        except (ValueError, TypeError) as error:
            found = ", ".join(f"{part} is {array.dtype} {array.shape}" for part, array in arrays.items())
            advice = "`stored(name)` gives each tensor as it is in the file."
            raise ValueError(f"{name} is in no layout that the workbench reads ({found}). {error} {advice}") from None

    def _read(self, name: str, weight: names.Weight, arrays: dict[str, np.ndarray]) -> Quantized | np.ndarray:
        data = arrays[weight.data]
        if not weight.companions:
            if weight.needs_scale or not self._is_plain(weight.data, data):
                missing = " A shard is missing." * (not self._shards.whole)
                raise ValueError(f"It seems to be quantised, but no scale of a known name is stored for it.{missing}")
            return data
        counts = Counter(weight.companions.values())
        if odd := [part for part, role in weight.companions.items() if role == "unknown" or counts[role] > 1]:
            raise ValueError(f"What {' and '.join(odd)} would do to its values is not known.")
        if weight.smoothing and not self._smoothed:
            raise ValueError(
                f"It is right only for inputs that were multiplied by {weight.smoothing}. "
                "If you will do that, open the checkpoint with `smoothed=True`."
            )
        parts = {role: arrays[part] for part, role in weight.companions.items()}
        file, settings = self._shards.file_of(weight.data), self._shards.settings
        layout = weights.layout_of(name, weight.data, file, settings, parts.get("comfy_quant"))
        return weights.assemble(weight.data, data, parts, layout)

    def _is_plain(self, name: str, data: np.ndarray) -> bool:
        """Whether a tensor is right without a scale. FP8 is, if its model was simply cast to it."""
        element = _FP8.get(self._shards.type_of(name))
        if element is None or not data.size or name.endswith("scaled_fp8"):  # ComfyUI's mark, which holds no values
            return True
        if self._has_scales or self._shards.file_of(name).comfy_layers is not None:
            return False
        # A scale brings the largest value near the top of the type's range. Unscaled weights stay far below.
        return bool(element.values[(data.view(np.uint8) & 127).max()] < element.largest / 8)

    @cached_property
    def _has_scales(self) -> bool:
        """Whether anything says that the model has scales, here or in a shard that is missing."""
        if not self._shards.whole or any("scale" in weight.companions.values() for weight in self._all.values()):
            return True
        return bool(self._shards.settings("quantization_config", "compression_config", "quant_algo"))

    def __contains__(self, name: object) -> bool:
        return name in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        quantized = sum(bool(weight.companions or weight.needs_scale) for weight in self._weights.values())
        return f"<Checkpoint {self.path.name}: {len(self):,} tensors, {quantized:,} of them quantised>"
