"""Narrow floats and block scales, as mathematics on NumPy. `wb.quantize` is the way in for arrays of any kind."""

from workbench.formats.accuracy import Loss, loss
from workbench.formats.accuracy import losses as losses
from workbench.formats.accuracy import with_outliers as with_outliers
from workbench.formats.catalog import FORMATS, Format
from workbench.formats.catalog import RULES as RULES
from workbench.formats.catalog import as_format as as_format
from workbench.formats.elements import ELEMENTS, Element
from workbench.formats.elements import as_element as as_element
from workbench.formats.packing import pack, tile_scales, unpack, untile_scales
from workbench.formats.packing import tiled_offsets as tiled_offsets
from workbench.formats.scaling import dequantize, quantize

# The API. The names imported `as` themselves are for the lessons and the other packages.
__all__ = [
    "ELEMENTS",
    "FORMATS",
    "Element",
    "Format",
    "Loss",
    "dequantize",
    "loss",
    "pack",
    "quantize",
    "tile_scales",
    "unpack",
    "untile_scales",
]
