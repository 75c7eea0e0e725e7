"""CuTe's layout algebra. `OPERATIONS` has it by name, for the parser, `explain` and the explorers."""

from collections.abc import Callable

from ..parsing.constructors import FUNCTIONS
from . import casts, compose, inverses, reshape, tensor, tiling
from .signatures import LayoutOrTensor

_ALL: tuple[Callable[..., LayoutOrTensor], ...] = (
    *(reshape.coalesce, reshape.filter, reshape.flatten, compose.composition),
    *(inverses.complement, inverses.right_inverse, inverses.left_inverse),
    *(tiling.logical_divide, tiling.zipped_divide, tiling.tiled_divide, tiling.flat_divide),
    *(tiling.logical_product, tiling.zipped_product, tiling.tiled_product, tiling.flat_product),
    *(tiling.blocked_product, tiling.raked_product, tiling.tile_to_shape),
    *(tensor.local_tile, tensor.local_partition, casts.upcast, casts.downcast),
)
OPERATIONS = {operation.__name__: operation for operation in _ALL}
FUNCTIONS.update(OPERATIONS, make_layout=reshape.make_layout)
