"""CuTe layouts and their algebra, swizzles, MMA fragment maps, wgmma descriptors and bank costs."""

# ruff: noqa: I001, RUF022
# fmt: off
from .algebra import OPERATIONS as OPERATIONS
from .algebra.casts import downcast, upcast
from .algebra.compose import composition
from .algebra.inverses import complement, left_inverse, right_inverse
from .algebra.signatures import LayoutLike
from .algebra.operands import as_layout, as_tile
from .algebra.reshape import (
    coalesce, cosize, depth, filter, filter_zeros, flatten, group, make_layout, rank, select, size,
)
from .algebra.tensor import Tensor, local_partition, local_tile
from .algebra.tiling import (
    blocked_product, flat_divide, flat_product, logical_divide, logical_product, raked_product, tile_to_shape,
    tiled_divide, tiled_product, zipped_divide, zipped_product,
)
from .atoms.copies import CopyAtom
from .atoms.instructions import Instruction as Instruction
from .atoms.lookup import atom, atom_names
from .atoms.mma import Mma as Mma, MmaAtom, ThreadValues as ThreadValues
from .atoms.tcgen05 import InstructionDescriptor, Tcgen05Atom, tcgen05_mma
from .atoms.tensor_memory import TMEM_COLUMNS as TMEM_COLUMNS, TMEM_LANES as TMEM_LANES, TmemCopyAtom
from .atoms.tiled import TiledCopy, TiledMma, numbering as numbering, tiled_copy, tiled_copy_for, tiled_mma
from .core.elements import TYPE_BITS as TYPE_BITS, Element, element_bits
from .core.layout import Displayed as Displayed, Layout, column_major, crd2idx, make_ordered_layout, row_major
from .core.swizzle import (
    SWIZZLE_WIDTHS as SWIZZLE_WIDTHS, AnyLayout, ComposedLayout, Pointer, Swizzle, smem_atom, swizzle_address,
    tma_swizzle,
)
from .core.tuples import Basis, IntTuple, LayoutError, Shape, Tiler, idx2crd
from .explanations import Explanation, Step, explain
from .parsing.dsl import from_dsl as from_dsl, labelled_layouts as labelled_layouts
from .parsing.parser import needs_element as needs_element, parse
from .parsing.tokens import ParseError
from .printing import to_cpp, to_dsl
from .smem.accesses import Access
from .smem.banks import BankCosts, bank, bank_costs, phases as phases, request as request, wavefronts
from .smem.conflicts import Fix, find_padding, find_swizzles
from .smem.descriptors import DESCRIPTOR_FIELDS as DESCRIPTOR_FIELDS, Descriptor, Tcgen05Descriptor, descriptor
from .triton.linear import LinearLayout
from .triton.reading import from_triton, is_triton as is_triton, triton_layouts

# The API. The names imported `as` themselves are for the lessons and the other packages.
__all__ = [
    # Layouts, swizzles and tensors
    "Layout", "ComposedLayout", "Tensor", "Swizzle", "Pointer", "Basis", "Shape", "Tiler", "LayoutError",
    "make_layout", "make_ordered_layout", "row_major", "column_major", "size", "cosize", "rank", "depth",
    "idx2crd", "crd2idx", "element_bits", "tma_swizzle", "swizzle_address", "smem_atom",
    # Text
    "parse", "ParseError", "as_layout", "as_tile", "to_cpp", "to_dsl",
    # The algebra
    "coalesce", "filter", "filter_zeros", "flatten", "select", "group", "composition", "complement",
    "right_inverse", "left_inverse", "logical_divide", "zipped_divide", "tiled_divide", "flat_divide",
    "logical_product", "zipped_product", "tiled_product", "flat_product", "blocked_product", "raked_product",
    "tile_to_shape", "local_tile", "local_partition", "upcast", "downcast", "explain", "Explanation", "Step",
    # Atoms
    "atom", "atom_names", "MmaAtom", "CopyAtom",
    "tiled_mma", "TiledMma", "tiled_copy", "tiled_copy_for", "TiledCopy",
    # Shared memory
    "bank", "wavefronts", "bank_costs", "BankCosts", "Access", "find_swizzles", "find_padding", "Fix",
    "descriptor", "Descriptor",
    # Tensor memory
    "tcgen05_mma", "Tcgen05Atom", "TmemCopyAtom", "InstructionDescriptor", "Tcgen05Descriptor",
    # Triton and Gluon
    "from_triton", "triton_layouts", "LinearLayout",
    # For annotations
    "AnyLayout", "LayoutLike", "IntTuple", "Element",
]
