"""Which stored tensors make one weight, going by the names that each writer gives them."""

import re
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass

from workbench.kernels.ops.quantize.checkpoints.files import Shards

# The ending of a companion's name, after the name of its weight, and what the companion is.
_ROLES = {
    "_scale": "scale",  # compressed-tensors, Model-Optimizer, Quark, ComfyUI, torchao, FBGEMM
    "_scale_inv": "scale",  # DeepSeek and transformers. It multiplies, despite its name.
    "_weight_scale": "scale",  # Model-Optimizer's stacks of experts
    "_scales": "scale",  # gpt-oss
    ".scales": "scale",
    "_scale_2": "tensor_scale",
    "_weight_scale_2": "tensor_scale",
    "_per_tensor_scale": "tensor_scale",  # torchao
    "_global_scale": "divisor",  # compressed-tensors
    "_zero_point": "zero_point",
}
# Companions of a layer's `weight` with names of their own.
_NEIGHBOURS = {
    "scale": "scale",  # DeepSeek's converter
    "scale_weight": "scale",  # ComfyUI's first scaled FP8
    "qscale_weight": "scale",  # Mistral
    "comfy_quant": "comfy_quant",
}
_SOLE = ("weight", "qweight", "W_q")
"""A layer has one tensor of such a name, so the layer's other tensors may all bear on it."""
_CODES = re.compile(r"(.*weight)_packed|(.+)[._]blocks|(.+)_qdata")
_OF_ACTIVATIONS = re.compile(
    r"(bias(_scale)?|scale_input|pre_quant_scale|qscale_act"
    r"|(^|[._])(input|output|activation|act|prob|kv|[qkv])_(global_|per_tensor_)?(scale(_2|_ub)?|zero_point))$"
)
_SCALE = re.compile(r"scale(?!d)|absmax|quant(?!ized)|zero|codebook")
_INTEGER_WEIGHT = re.compile(r"(weight|_proj|W_q|_quantized|[._](codes|data|blocks|qdata|packed|trellis))$")


@dataclass(frozen=True)
class Weight:
    """The names of the stored tensors that make one."""

    data: str
    companions: dict[str, str]
    """What each of the others is: a role of the tables above, or "unknown"."""
    needs_scale: bool
    """Whether its type and its name, or the names beside it, show that it is only codes."""
    smoothing: str | None
    """The factors that the layer's inputs must be multiplied by, after Model-Optimizer's AWQ or SmoothQuant."""

    @property
    def stored(self) -> tuple[str, ...]:
        return self.data, *self.companions


def group(shards: Shards) -> dict[str, Weight]:
    """Every stored tensor is in one of these. One that may bear on a narrow weight in an unknown way is in two."""
    layers = defaultdict(list)
    for name in sorted(shards.homes):
        layers[name.rpartition(".")[0]].append(name)
    weights: dict[str, Weight] = {}
    taken: set[str] = set()
    for names in layers.values():
        scaled = any(map(_is_scale, names))
        smoothing = next((name for name in names if name.endswith("pre_quant_scale")), None)
        # Codes choose first, and a weight before the tensors that are named after it.
        for name in sorted(names, key=lambda name: (_is_scale(name), not _INTEGER_WEIGHT.search(name))):
            if name in taken:
                continue
            kind, codes = shards.type_of(name), _CODES.fullmatch(name)
            stem = codes[codes.lastindex or 0] if codes else name
            packed = kind.startswith(("F4", "F6")) or (kind[:1] in ("I", "U") and bool(_INTEGER_WEIGHT.search(name)))
            narrow = packed or kind.startswith(("F8", "I8", "U8"))
            companions = {}
            if narrow or codes or name.endswith("weight"):
                others = [*(names if _leaf(stem) in _SOLE else _starting(stem, names)), *layers.get(name, ())]
                companions = {other: role for other in others if other != name and (role := _role(stem, other))}
            # A wide tensor is codes only if a scale is named after it: a norm may have a plain `scale` too.
            if not narrow and not any(_is_scale(other) and _is_named_after(stem, other) for other in companions):
                companions = {}
            taken.update(other for other, role in companions.items() if role != "unknown")
            whole = re.sub(r"\._([^.]+)$", r".\1", stem) if name.endswith("_qdata") else stem
            whole = whole if companions and whole not in shards.homes and whole not in weights else name
            weights[whole] = Weight(name, companions, packed or (narrow and scaled and not _is_scale(name)), smoothing)
    return weights


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]


def _is_scale(name: str) -> bool:
    return bool(_SCALE.search(_leaf(name)))


def _is_named_after(stem: str, other: str) -> bool:
    return other.startswith((stem + "_", stem + ".")) or other.endswith("scale_weight")


def _starting(stem: str, names: list[str]) -> list[str]:
    """Those of some sorted names that start with `stem`."""
    return names[bisect_left(names, stem) : bisect_left(names, stem + "\x7f")]


def _role(stem: str, other: str) -> str | None:
    """What `other`, a tensor of the same layer, is to the weight `stem`. None if it has no bearing on its values."""
    if _OF_ACTIVATIONS.search(other):
        return None
    if other.startswith((stem + "_", stem + ".")):
        return _ROLES.get(other.removeprefix(stem), "unknown")
    return _NEIGHBOURS.get(_leaf(other), "unknown") if _leaf(stem) in _SOLE else None
