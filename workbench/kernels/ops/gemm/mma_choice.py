"""The GEMM's configuration on a card without wgmma. No such card has been measured, so this is a rule."""

from workbench.kernels.build import ceil_div
from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.runtime import Chip


def without_wgmma(m: int, n: int, k: int, batch: int, chip: Chip) -> GemmConfig:
    """The largest tile that gives every SM work, and split-K if even a small one does not."""
    for largest in (128, 64):
        rows, columns = (min(max(1 << (side - 1).bit_length(), 16), largest) for side in (m, n))
        tiles = max(batch * ceil_div(m, rows) * ceil_div(n, columns), 1)
        if tiles >= chip.sm_count:
            break
    split_k = max(min(2 * chip.sm_count // tiles, k // 512), 1)
    if (rows, columns) != (128, 128) or k < 256:
        return GemmConfig("mma", (rows, columns, 32), stages=3, band=8, split_k=split_k)
    # One wide block moves less through shared memory. Two narrow ones on an SM hide each other's start and end.
    is_wide = k >= 2048 and n > 1024 and tiles >= 2 * chip.sm_count
    columns, blocks = (256, 1) if is_wide else (128, 2)
    deep = GemmConfig("mma_prefetch", (128, columns, 64), stages=3, band=16 // blocks, split_k=split_k)
    return deep if blocks * deep.shared_bytes < chip.shared_per_block else deep.but(tile=(128, columns, 32))
