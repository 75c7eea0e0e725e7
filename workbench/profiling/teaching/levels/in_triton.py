"""The two operations in Triton, plainly written, with tile sizes that suit an H100 and no autotuner."""

import torch
import triton
import triton.language as tl


# region: fused
@triton.jit
def fused_kernel(
    a: tl.tensor, b: tl.tensor, bias: tl.tensor, out: tl.tensor, m: int, n: int, k: int, TILE: tl.constexpr
) -> None:
    rows, columns = tl.program_id(1) * TILE + tl.arange(0, TILE), tl.program_id(0) * TILE + tl.arange(0, TILE)
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 64):
        depth = start + tl.arange(0, 64)
        left = tl.load(a + rows[:, None] * k + depth[None, :], (rows[:, None] < m) & (depth[None, :] < k), 0)
        right = tl.load(b + depth[:, None] * n + columns[None, :], (depth[:, None] < k) & (columns[None, :] < n), 0)
        sums = tl.dot(left, right, sums)
    result = tl.maximum(sums + tl.load(bias + columns, columns < n)[None, :], 0)
    tl.store(out + rows[:, None] * n + columns[None, :], result, (rows[:, None] < m) & (columns[None, :] < n))


def fused(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    fused_kernel[triton.cdiv(n, 128), triton.cdiv(m, 128)](a, b, bias, out, m, n, k, 128, num_warps=8, num_stages=3)
    return out
    # endregion


# region: transpose
@triton.jit
def transpose_kernel(a: tl.tensor, out: tl.tensor, m: int, n: int, TILE: tl.constexpr) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    inside = (rows < m) & (columns < n)
    tl.store(out + columns * m + rows, tl.load(a + rows * n + columns, inside), inside)


def transpose(a: torch.Tensor) -> torch.Tensor:
    m, n = a.shape
    out = a.new_empty(n, m)
    transpose_kernel[triton.cdiv(m, 64), triton.cdiv(n, 64)](a, out, m, n, 64)
    return out
    # endregion
