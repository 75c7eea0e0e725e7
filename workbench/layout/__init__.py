"""CuTe layouts and their algebra, swizzles, MMA fragment maps, wgmma descriptors and bank costs."""

from .algebra import OPERATIONS
from .algebra.casts import downcast, upcast
from .algebra.complements import complement
from .algebra.compose import composition
from .algebra.inverses import left_inverse, right_inverse
from .algebra.operands import as_layout
from .algebra.reshape import (
    coalesce,
    column_major,
    cosize,
    depth,
    filter,
    filter_zeros,
    flatten,
    group,
    make_layout,
    make_ordered_layout,
    rank,
    row_major,
    select,
    size,
)
from .algebra.tensor import Tensor, local_partition, local_tile
from .algebra.tiling import (
    blocked_product,
    flat_divide,
    flat_product,
    logical_divide,
    logical_product,
    raked_product,
    tile_to_shape,
    tiled_divide,
    tiled_product,
    zipped_divide,
    zipped_product,
)
from .atoms.copies import CopyAtom
from .atoms.instructions import Instruction
from .atoms.lookup import atom, atom_names
from .atoms.mma import Mma, MmaAtom, ThreadValues
from .atoms.tiled import TiledCopy, TiledMma, numbering, tiled_copy, tiled_copy_for, tiled_mma
from .core.elements import TYPE_BITS, element_bits
from .core.layout import Displayed, Layout
from .core.swizzle import (
    SWIZZLE_WIDTHS,
    AnyLayout,
    ComposedLayout,
    Pointer,
    Swizzle,
    smem_atom,
    swizzle_address,
    tma_swizzle,
)
from .core.tuples import Basis, LayoutError, Shape, Tiler, crd2idx, idx2crd
from .explanations import Explanation, Step, explain
from .parsing.parser import parse
from .parsing.tokens import ParseError
from .printing import to_cpp, to_dsl
from .smem.accesses import Access
from .smem.banks import BankCosts, bank, bank_costs, phases, request, wavefronts
from .smem.conflicts import Fix, find_padding, find_swizzles
from .smem.descriptors import DESCRIPTOR_FIELDS, Descriptor, descriptor

__all__ = [
    "DESCRIPTOR_FIELDS",
    "OPERATIONS",
    "SWIZZLE_WIDTHS",
    "TYPE_BITS",
    "Access",
    "AnyLayout",
    "BankCosts",
    "Basis",
    "ComposedLayout",
    "CopyAtom",
    "Descriptor",
    "Displayed",
    "Explanation",
    "Fix",
    "Instruction",
    "Layout",
    "LayoutError",
    "Mma",
    "MmaAtom",
    "ParseError",
    "Pointer",
    "Shape",
    "Step",
    "Swizzle",
    "Tensor",
    "ThreadValues",
    "TiledCopy",
    "TiledMma",
    "Tiler",
    "as_layout",
    "atom",
    "atom_names",
    "bank",
    "bank_costs",
    "blocked_product",
    "coalesce",
    "column_major",
    "complement",
    "composition",
    "cosize",
    "crd2idx",
    "depth",
    "descriptor",
    "downcast",
    "element_bits",
    "explain",
    "filter",
    "filter_zeros",
    "find_padding",
    "find_swizzles",
    "flat_divide",
    "flat_product",
    "flatten",
    "group",
    "idx2crd",
    "left_inverse",
    "local_partition",
    "local_tile",
    "logical_divide",
    "logical_product",
    "make_layout",
    "make_ordered_layout",
    "numbering",
    "parse",
    "phases",
    "raked_product",
    "rank",
    "request",
    "right_inverse",
    "row_major",
    "select",
    "size",
    "smem_atom",
    "swizzle_address",
    "tile_to_shape",
    "tiled_copy",
    "tiled_copy_for",
    "tiled_divide",
    "tiled_mma",
    "tiled_product",
    "tma_swizzle",
    "to_cpp",
    "to_dsl",
    "upcast",
    "wavefronts",
    "zipped_divide",
    "zipped_product",
]
