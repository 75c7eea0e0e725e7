"""Between a quantised tensor's arrays and tensors of torch's FP4 and FP8 types. The bytes are the same."""

from typing import TYPE_CHECKING

import numpy as np

from workbench import formats
from workbench.formats import Format
from workbench.kernels.ops.quantize.plans import add_tile_scales
from workbench.kernels.plans import Plan, described

if TYPE_CHECKING:
    from torch import Tensor

_TORCH_NAMES = {
    "e2m1": "float4_e2m1fn_x2",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "ue8m0": "float8_e8m0fnu",
    "ue4m3": "float8_e4m3fn",
    "float32": "float32",
}


def to_torch(
    arrays: tuple[object, object, object], format: Format, tiled: bool
) -> "tuple[Tensor, Tensor | None, Tensor | None]":
    import torch

    if format.element.name not in _TORCH_NAMES:
        raise TypeError(f"torch has no type for {format.element}. `codes()` gives one element a byte, as torchao does.")
    data, scales, whole = (None if array is None else _as_tensor(array) for array in arrays)
    if tiled:
        if format.scale not in formats.ELEMENTS or scales is None or scales.ndim != 2:
            raise ValueError("The tiled layout is for the scales of one matrix, in an MX format or NVFP4.")
        scales = _tiled(scales)
    assert data is not None
    data = data.view(getattr(torch, _TORCH_NAMES[format.element.name]))
    return data, None if scales is None else scales.view(getattr(torch, _TORCH_NAMES[str(format.scale)])), whole


def _as_tensor(array: object) -> "Tensor":
    import torch

    if isinstance(array, np.ndarray):  # torch has no read-only tensors, and no negative strides.
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return torch.from_dlpack(array)


def _tiled(scales: "Tensor") -> "Tensor":
    import torch

    if not (scales.is_cuda and scales.numel()):
        return torch.from_numpy(formats.tile_scales(scales.cpu().numpy())).to(scales.device)
    plan = Plan(*described([scales]))
    plan.returns(add_tile_scales(plan, plan.input(0)))
    return plan.run([scales]).view(torch.uint8).reshape(-1)


def format_of(data: "Tensor", scales: "Tensor | None", has_tensor_scale: bool) -> Format:
    """The format that tensors of these types and shapes are in."""
    names = tuple(None if part is None else str(part.dtype).removeprefix("torch.") for part in (data, scales))
    for format in formats.FORMATS.values():
        wanted = _TORCH_NAMES.get(format.element.name), _TORCH_NAMES.get(str(format.scale))
        if names == wanted and (format.scale or format.tensor_scaled == has_tensor_scale):
            square = format.scale == "float32" and scales is not None and scales.shape[:-1] != data.shape[:-1]
            return formats.as_format(format, (128, 128) if square else None)
    raise TypeError(
        f"No format has {names[0]} elements with {names[1] or 'no'} scales. `wb.Quantized` takes a format's name."
    )
