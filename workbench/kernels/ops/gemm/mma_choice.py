"""The GEMM's configuration on a card without wgmma. No such card has been measured, so this is a rule."""

from workbench.kernels.build import ceil_div
from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.runtime import Chip

TILES = (128, 256), (128, 128), (64, 128), (128, 64), (64, 64)
LOAD_COST = 32
"""To copy and load one row of an operand takes about as long as to multiply it by so many rows of the other."""


def without_wgmma(m: int, n: int, k: int, batch: int, chip: Chip) -> GemmConfig:
    """The tile that leaves the busiest SM the least to do, and split-K if half of the SMs would have no tile."""

    def tiles(tile: tuple[int, int]) -> int:
        return max(batch * ceil_div(m, tile[0]) * ceil_div(n, tile[1]), 1)

    def busiest(tile: tuple[int, int]) -> int:
        return ceil_div(tiles(tile), chip.sm_count) * (tile[0] * tile[1] + LOAD_COST * sum(tile))

    def split(tile: tuple[int, int], blocks_an_sm: int) -> int:
        return max(min(blocks_an_sm * chip.sm_count // tiles(tile), k // 512), 1)

    if min(m, n) <= 32 or k < 256:  # Memory is the limit, so small blocks do, as long as there are many.
        for largest in 128, 64:
            rows, columns = (min(max(1 << (side - 1).bit_length(), 16), largest) for side in (m, n))
            if tiles((rows, columns)) >= chip.sm_count:
                break
        return GemmConfig("mma", (rows, columns, 32), stages=3, band=8, split_k=split((rows, columns), 2))

    tile = min(TILES, key=busiest)
    blocks = 1 if tile == TILES[0] else 2  # as many as an SM's registers hold
    deep = GemmConfig("mma_prefetch", (*tile, 64), 3, band=16 // blocks, split_k=split(tile, 1), persistent=True)
    return deep if blocks * deep.shared_bytes < chip.shared_per_block else deep.but(tile=(*tile, 32))
