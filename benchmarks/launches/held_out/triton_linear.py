"""Triton's products of matrices: dense, sparse, quantised and of low rank."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor, tensor_descriptor


@triton.jit
def float_linear(
    x: tensor,
    w: tensor,
    bias: tensor,
    out: tensor,
    m: int,
    n: int,
    k: int,
    M: constexpr,
    N: constexpr,
    K: constexpr,
    PRECISION: constexpr,
) -> None:
    """relu(x @ w + bias) in float32, for any sizes."""
    row, column = (tl.program_id(0) * M + tl.arange(0, M))[:, None], (tl.program_id(1) * N + tl.arange(0, N))[None, :]
    sums = tl.zeros([M, N], tl.float32)
    for start in range(0, k, K):
        step = start + tl.arange(0, K)
        left = tl.load(x + row * k + step[None, :], (row < m) & (step[None, :] < k), 0)
        right = tl.load(w + step[:, None] * n + column, (step[:, None] < k) & (column < n), 0)
        sums = tl.dot(left, right, sums, input_precision=PRECISION)
    sums += tl.load(bias + column, column < n)
    tl.store(out + row * n + column, tl.maximum(sums, 0), (row < m) & (column < n))


@triton.jit
def persistent_int8(
    a: tensor,
    b: tensor,
    a_scales: tensor,
    b_scales: tensor,
    out: tensor,
    m: int,
    n: int,
    k: int,
    M: constexpr,
    N: constexpr,
    K: constexpr,
) -> None:
    """a @ b.T in int8, with a scale for each row of both. Programs take tiles in turn, in bands eight tiles high."""
    down, across, step = tl.cdiv(m, M), n // N, tl.arange(0, K)
    for tile in range(tl.program_id(0), down * across, tl.num_programs(0)):
        top, within = tile // (8 * across) * 8, tile % (8 * across)
        height = tl.minimum(down - top, 8)
        row = ((top + within % height) * M + tl.arange(0, M))[:, None]
        column = (within // height * N + tl.arange(0, N))[None, :]
        left, right = a + row % m * k + step[None, :], b + column * k + step[:, None]
        sums = tl.zeros([M, N], tl.int32)
        for start in range(0, k, K):
            sums = tl.dot(tl.load(left + start), tl.load(right + start), sums, out_dtype=tl.int32)
        scaled = sums * tl.load(a_scales + row, row < m) * tl.load(b_scales + column)
        tl.store(out + row * n + column, scaled, row < m)


@triton.jit
def split_k(
    x: tensor,
    w: tensor,
    parts: tensor,
    arrivals: tensor,
    out: tensor,
    m: int,
    n: int,
    k: int,
    M: constexpr,
    N: constexpr,
    K: constexpr,
    SPLIT: constexpr,
) -> None:
    """x @ w.T for a few rows. SPLIT programs share a tile's sum, and the last to finish adds up their parts."""
    row, column = tl.arange(0, M)[:, None], (tl.program_id(0) * N + tl.arange(0, N))[None, :]
    sums, at = tl.zeros([M, N], tl.float32), row * n + column
    for start in range(tl.program_id(1) * K, k, SPLIT * K):
        step = start + tl.arange(0, K)
        sums = tl.dot(tl.load(x + row * k + step[None, :], row < m, 0), tl.load(w + column * k + step[:, None]), sums)
    if SPLIT == 1:
        tl.store(out + at, sums, row < m)
    else:
        tl.store(parts + tl.program_id(1) * m * n + at, sums, row < m)
        tl.debug_barrier()
        if tl.atomic_add(arrivals + tl.program_id(0), 1) == SPLIT - 1:
            tl.debug_barrier()
            total = tl.zeros([M, N], tl.float32)
            for part in tl.static_range(SPLIT):
                total += tl.load(parts + part * m * n + at, row < m, 0, cache_modifier=".cg")
            tl.store(out + at, total, row < m)
            tl.store(arrivals + tl.program_id(0), 0)  # for the next launch


@triton.jit
def block_sparse(
    x: tensor,
    blocks: tensor,
    starts: tensor,
    places: tensor,
    out: tensor,
    n: int,
    k: int,
    SIZE: constexpr,
    M: constexpr,
) -> None:
    """x @ w.T, where w keeps only some of its square blocks, as compressed rows."""
    row, lane, band = (tl.program_id(1) * M + tl.arange(0, M))[:, None], tl.arange(0, SIZE), tl.program_id(0)
    sums = tl.zeros([M, SIZE], tl.float32)
    for block in range(tl.load(starts + band), tl.load(starts + band + 1)):
        inputs = tl.load(x + row * k + tl.load(places + block) * SIZE + lane[None, :])
        sums = tl.dot(inputs, tl.load(blocks + (block * SIZE + lane[None, :]) * SIZE + lane[:, None]), sums)
    tl.store(out + row * n + band * SIZE + lane[None, :], sums)


@triton.jit
def lora_expand(
    x: tensor,
    w: tensor,
    base: tensor,
    adapters: tensor,
    starts: tensor,
    out: tensor,
    n: int,
    RANK: constexpr,
    M: constexpr,
    N: constexpr,
) -> None:
    """The second half of a low-rank update, added to a layer's result. Each request has its own adapter and length."""
    request = tl.program_id(2)
    first, end = tl.load(starts + request) + tl.program_id(1) * M, tl.load(starts + request + 1)
    if first >= end:
        return
    row, column = (first + tl.arange(0, M))[:, None], (tl.program_id(0) * N + tl.arange(0, N))[None, :]
    rank, inside = tl.arange(0, RANK), (row < end) & (column < n)
    weights = tl.load(w + (tl.load(adapters + request) * n + column) * RANK + rank[:, None], column < n, 0)
    update = tl.dot(tl.load(x + row * RANK + rank[None, :], row < end, 0), weights)
    tl.store(out + row * n + column, tl.load(base + row * n + column, inside) + update, inside)


@triton.jit
def symmetric_product(x: tensor_descriptor, out: tensor_descriptor, n: int, k: int, N: constexpr, K: constexpr) -> None:
    """x @ x.T for each of a stack of matrices, as in Muon. A tile below the diagonal is also stored as its mirror."""
    row, column, top = tl.program_id(1) * N, tl.program_id(0) * N, tl.program_id(2) * n
    if column > row:
        return
    sums = tl.zeros([N, N], tl.float32)
    for start in range(0, k, K):
        sums = tl.dot(x.load([top + row, start]), x.load([top + column, start]).T, sums)
    tile = sums.to(tl.bfloat16)
    out.store([top + row, column], tile)
    if column < row:
        out.store([top + column, row], tile.T)
