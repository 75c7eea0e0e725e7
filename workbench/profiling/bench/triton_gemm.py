"""A plain Triton GEMM, as the peer for the time of a first call. Its shapes must be multiples of the tile."""

import torch
import triton
import triton.language as tl


@triton.jit
def _kernel(a, b, c, n, k, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, NUMBER: tl.constexpr):  # type: ignore[no-untyped-def]
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)
    columns = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for first in range(0, k, TILE_K):
        depth = first + tl.arange(0, TILE_K)
        a_tile = tl.load(a + rows[:, None] * k + depth[None, :])
        b_tile = tl.load(b + columns[None, :] * k + depth[:, None])
        sums = tl.dot(a_tile, b_tile, sums)
    tl.store(c + rows[:, None] * n + columns[None, :], sums.to(tl.bfloat16))


def multiply(a: torch.Tensor, b: torch.Tensor, tile: tuple[int, int, int], number: int) -> torch.Tensor:
    """A row-major `a` times a column-major `b`. A new `number` makes Triton compile again."""
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty((m, n))
    warps = 8 if tile[0] * tile[1] > 128 * 128 else 4
    _kernel[m // tile[0], n // tile[1]](a, b, c, n, k, *tile, number, num_warps=warps, num_stages=3)
    return c
