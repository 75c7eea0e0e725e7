"""From a weight's stored arrays to a `Quantized`. Whatever is not known to be right raises `ValueError`."""

import json
import math
from dataclasses import dataclass

import numpy as np

from workbench import formats
from workbench.formats import ELEMENTS
from workbench.formats.packing import tiled_size
from workbench.kernels.ops.quantize.checkpoints.files import Settings, TensorFile
from workbench.kernels.ops.quantize.tensor import Quantized

_E4M3, _E5M2, _E8M0 = (ELEMENTS[name].dtype for name in ("e4m3", "e5m2", "ue8m0"))
_METHODS = ("fp8", "mxfp", "nvfp4", "modelopt", "compressed-tensors", "fbgemm_fp8", "quark", "torchao")
"""How the `quant_method` in a configuration starts, for the writers whose layouts are known."""
_COMFY_FORMATS = ("nvfp4", "mxfp8", "float8_e4m3fn", "float8_e5m2", "fp8")
_COMFY_KEYS = {"format", "full_precision_matrix_mult", "group_size", "orig_dtype", "orig_shape"}
_FP8_BLOCK = 128


@dataclass(frozen=True)
class Layout:
    """What the arrays themselves do not tell."""

    blocks: tuple[object, ...] = ()
    """The rows and columns of a block, in each scheme that the writer names."""
    tiled: bool = False
    """Whether scales of one byte are in cuBLAS's tiles."""
    maybe_tiled: bool = False
    high_nibble_first: bool = False
    format: str | None = None
    tensor_scale: float | None = None
    """NVFP4's, if none is stored."""


def layout_of(name: str, data: str, file: TensorFile, settings: Settings, comfy_quant: np.ndarray | None) -> Layout:
    """The layout of the weight `name`, whose codes are stored as `data`."""
    for method in settings("quant_method"):
        if not str(method).lower().startswith(_METHODS):
            raise ValueError(f"The configuration's `quant_method` is {method!r}.")
    if settings("transform_config") and any(place in ("input", "output") for place in settings("location")):
        raise ValueError("The configuration's `transform_config` rotates the activations, and the weights with them.")
    blocks = (*settings("weight_block_size", "block_structure"), *([1, size] for size in settings("group_size")))
    if data.endswith("_qdata"):
        return _torchao(file.metadata.get(name))
    if comfy_quant is not None:
        return _comfy(comfy_quant.tobytes())
    if "quantization_config" in file.metadata:  # Model-Optimizer's single files, which may have ComfyUI's entry too
        return Layout(blocks, maybe_tiled=True)
    if file.comfy_layers is not None:
        path = name.split(".")[:-1]  # The header may leave out a prefix, such as "model.diffusion_model".
        found = (file.comfy_layers.get(".".join(path[first:])) for first in range(len(path)))
        return _comfy(json.dumps(next(filter(None, found), {})))
    return Layout(blocks)


def _comfy(text: str | bytes) -> Layout:
    layer = json.loads(text)
    layer = layer if isinstance(layer, dict) else {"format": layer}
    if layer.get("format", "nvfp4") not in _COMFY_FORMATS or any(layer[key] for key in layer.keys() - _COMFY_KEYS):
        raise ValueError(f"ComfyUI describes it as {layer}.")
    return Layout(tiled=True, high_nibble_first=True)


def _torchao(text: str | None) -> Layout:
    found = Settings({"The header": text or "{}"})
    if not any(kind in ("Float8Tensor", "MXTensor", "NVFP4Tensor") for kind in found("_type")):
        raise ValueError("The header does not describe it as torchao's Float8Tensor, MXTensor or NVFP4Tensor.")
    own = json.loads(text or "").get("_data", {})  # The settings for the activations, further in, have the same keys.
    block = own.get("block_size")
    format = {"fp6_e3m2": "mxfp6", "fp6_e2m3": "mxfp6_e2m3"}.get(str(own.get("elem_dtype")))
    blocks = (block[-2:],) if isinstance(block, list) else ()
    return Layout(blocks, bool(own.get("is_swizzled_scales")), format=format, tensor_scale=1.0)


def assemble(name: str, data: np.ndarray, parts: dict[str, np.ndarray], layout: Layout) -> Quantized:
    """`name` is what `data` is stored as, and `parts` has its companions by their roles."""
    if "scale" not in parts:
        raise ValueError("It has no scale.")
    if "zero_point" in parts and (parts["zero_point"] != 0).any():
        raise ValueError("Its zero points are not all zero.")
    scale, whole = parts["scale"], None
    if wholes := [parts[role] for role in ("tensor_scale", "divisor") if role in parts]:
        (stored,) = wholes
        with np.errstate(divide="ignore"):
            whole = np.asarray(1 / _floats(stored) if "divisor" in parts else _floats(stored))
    if not data.ndim or not data.size or not scale.size:
        raise ValueError("It has no rows of codes, or no scales.")
    if name.endswith("blocks"):  # gpt-oss gives each block's 16 bytes an axis of their own.
        if data.shape != (*scale.shape, 16) or not scale.ndim:
            raise ValueError("Each scale needs a block of 16 bytes.")
        return Quantized("mxfp4", data.reshape(*scale.shape[:-1], -1), scale, whole)
    if layout.format:  # torchao spends a byte on each code of FP6.
        data = data.view(formats.FORMATS[layout.format].element.dtype)
        return _with_byte_scales(layout.format, data, data.shape[-1], scale, whole, layout)
    if data.dtype in (_E4M3, _E5M2):
        return _fp8(data, scale, whole, layout)
    if data.dtype == np.uint8 or (data.dtype == np.int8 and scale.dtype == _E8M0):  # DeepSeek's FP4 is signed bytes.
        return _packed(name, data.view(np.uint8), scale, whole, layout)
    raise ValueError("Its elements are not FP4, FP6 or FP8, and the workbench has no integer formats.")


def _floats(scale: np.ndarray) -> np.ndarray:
    if scale.dtype.name not in ("bfloat16", "float16", "float32", "float64"):
        raise ValueError(f"A scale of this kind is a float of 16 bits or more, not {scale.dtype}.")
    return scale.astype(np.float32)


def _packed(name: str, data: np.ndarray, scale: np.ndarray, whole: np.ndarray | None, layout: Layout) -> Quantized:
    """FP4 and FP6."""
    if scale.itemsize > 1 or not scale.ndim:
        raise ValueError("Packed floats need a scale of one byte for each block. Are these integers?")
    if data.ndim == scale.ndim == 3 and data.shape[2] == scale.shape[2] and data.shape[1] > scale.shape[1]:
        data, scale = data.swapaxes(1, 2), scale.swapaxes(1, 2)  # Model-Optimizer packs some experts down the columns.
    if layout.high_nibble_first:
        data = data << 4 | data >> 4
    columns, ratio = 2 * data.shape[-1], None if layout.tiled else data.shape[-1] / scale.shape[-1]
    if scale.dtype == _E4M3 or whole is not None:
        format = formats.as_format("nvfp4", 32 if ratio == 16 else None)
        whole = np.array(layout.tensor_scale, np.float32) if whole is None and layout.tensor_scale else whole
        return _with_byte_scales(format, data, columns, scale, whole, layout)
    if ratio == 24 and name.endswith("weight_packed"):  # Only compressed-tensors is known to pack FP6 as we do.
        return Quantized("mxfp6_e2m3", data, scale)
    return _with_byte_scales("mxfp4", data, columns, scale, None, layout)


def _with_byte_scales(
    format: str | formats.Format,
    data: np.ndarray,
    columns: int,
    scale: np.ndarray,
    whole: np.ndarray | None,
    layout: Layout,
) -> Quantized:
    format = formats.as_format(format)
    grid = format.scales_shape((*data.shape[:-1], columns))
    if layout.tiled:
        if len(grid) != 2:
            raise ValueError("Tiled scales are read for one matrix only.")
        scale = formats.untile_scales(scale, *grid)
    elif layout.maybe_tiled and format.scale == "ue4m3" and tiled_size(*grid[-2:]) == scale.size:
        raise ValueError("Model-Optimizer may have tiled the scales of such a file, and leaves no record of it.")
    if format.scale == "ue4m3" and scale.view(np.uint8).max() > 128:
        raise ValueError("Some of its scales are negative, and NVFP4's have no sign.")
    if whole is not None and whole.size > 1:
        whole = whole.flat[0] if (whole == whole.flat[0]).all() else whole.reshape(data.shape[:-2])
    return Quantized(format, data, scale, whole)


def _fp8(data: np.ndarray, scale: np.ndarray, whole: np.ndarray | None, layout: Layout) -> Quantized:
    suffix = "_e5m2" * (data.dtype == _E5M2)
    if whole is not None:
        raise ValueError("FP8 has no second scale.")
    if scale.dtype in (np.uint8, _E8M0):
        if layout.tiled or scale.shape == formats.FORMATS["mxfp8"].scales_shape(data.shape):
            return _with_byte_scales("mxfp8" + suffix, data, data.shape[-1], scale, None, layout)
        scale = ELEMENTS["ue8m0"].decode(scale.view(np.uint8))
    scale = _floats(scale)
    if scale.size == 1 and (scale.ndim < 2 or suffix or max(data.shape) > _FP8_BLOCK):
        return Quantized("fp8" + suffix, data, None, scale)
    if suffix or data.ndim < 2:
        raise ValueError("Blocks with wide scales are read for matrices of e4m3 only.")
    rows, columns = data.shape[-2:]
    scale = _as_grid(scale, data.shape, layout)
    height, width = _block_of(scale.shape[-2:], (rows, columns), layout)

    # A scale that is repeated over smaller blocks means the same, and the kernels take 1x128 and 128x128.
    new_width = _FP8_BLOCK if width % _FP8_BLOCK == 0 or width >= columns else width
    new_height = _FP8_BLOCK if height % _FP8_BLOCK == 0 or height >= rows > 1 else 1 if width > 1 else height
    down, across = np.ix_(np.arange(0, rows, new_height) // height, np.arange(0, columns, new_width) // width)
    scale = np.broadcast_to(scale, (*data.shape[:-2], *scale.shape[-2:]))[..., down, across]
    return Quantized("fp8_block", data, np.ascontiguousarray(scale), block=(new_height, new_width))


def _as_grid(scale: np.ndarray, shape: tuple[int, ...], layout: Layout) -> np.ndarray:
    """The scales with an axis for each of the weight's."""
    if len(shape) == 2 and scale.ndim == 4 and scale.shape[1::2] == (1, 1):  # Model-Optimizer's blocks
        return scale[:, 0, :, 0]
    if scale.shape == shape[:1] or (len(shape) == 3 and scale.shape == (shape[0], 1)):  # one a row, or one an expert
        return scale.reshape(-1, *[1] * (len(shape) - 1))
    if len(shape) == 3 and scale.ndim > 1 and scale.shape[1] in shape[1:] and math.prod(scale.shape[2:]) == 1:
        # One for each output of each expert. Some models keep the outputs in rows, and others in columns.
        if shape[1] == shape[2] and [1, shape[2]] not in layout.blocks:
            raise ValueError("Its matrices are square, so the scales may be those of the rows or of the columns.")
        return scale.reshape(len(scale), *((-1, 1) if scale.shape[1] == shape[1] else (1, -1)))
    if scale.ndim != len(shape):
        raise ValueError("Its scales are not one for each row, block or matrix.")
    return scale


def _block_of(grid: tuple[int, ...], sides: tuple[int, int], layout: Layout) -> tuple[int, int]:
    """The block that gives a matrix this grid of scales. The last ones may be ragged, so no division can tell."""
    rows, columns = sides
    named = [block for block in layout.blocks if isinstance(block, list) and list(map(type, block)) == [int, int]]
    blocks = [*named, [rows, columns], [1, columns], [rows, 1]]
    if all(height == 1 for height, _ in named):
        even = [size for size in (16, 32, 64, 256, 512) if columns % size == 0]
        blocks += [[height, size] for size in (_FP8_BLOCK, *even) for height in (size, 1)]
    for height, width in blocks:
        if min(height, width) > 0 and grid == (-(-rows // height), -(-columns // width)):
            return height, width
    said = f"the configuration's blocks, {named}" if named else "any usual block, and no config.json names another"
    raise ValueError(f"Its scales do not fit {said}.")
