"""Narrow floats and block scales, as mathematics on NumPy. `wb.quantize` is the way in for arrays of any kind."""

from workbench.formats.accuracy import Loss, loss, losses, with_outliers
from workbench.formats.catalog import FORMATS, RULES, Format, as_format
from workbench.formats.elements import ELEMENTS, Element, as_element
from workbench.formats.packing import pack, packed_bytes, tile_scales, tiled_offsets, unpack, untile_scales
from workbench.formats.scaling import dequantize, quantize

__all__ = [
    "ELEMENTS",
    "FORMATS",
    "RULES",
    "Element",
    "Format",
    "Loss",
    "as_element",
    "as_format",
    "dequantize",
    "loss",
    "losses",
    "pack",
    "packed_bytes",
    "quantize",
    "tile_scales",
    "tiled_offsets",
    "unpack",
    "untile_scales",
    "with_outliers",
]
