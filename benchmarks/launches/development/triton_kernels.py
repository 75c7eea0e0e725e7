"""Triton kernels, in the shapes that its users write. Every size is a multiple of what a program takes."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def swiglu(gate: tensor, up: tensor, out: tensor, BLOCK: constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(gate + at).to(tl.float32)
    tl.store(out + at, x * tl.sigmoid(x) * tl.load(up + at))


@triton.jit
def softmax(x: tensor, out: tensor, columns: int, ROWS: constexpr, WIDTH: constexpr) -> None:
    column = tl.arange(0, WIDTH)[None, :]
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * columns + column
    rows = tl.load(x + at, column < columns, -float("inf"))
    weights = tl.exp(rows - tl.max(rows, 1, keep_dims=True))
    tl.store(out + at, weights / tl.sum(weights, 1, keep_dims=True), column < columns)


@triton.jit
def rms_norm(x: tensor, weight: tensor, out: tensor, columns: int, BLOCK: constexpr) -> None:
    """Two passes over a row, of which the second hopes to find it in a cache."""
    lanes = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + lanes
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, columns, BLOCK):
        piece = tl.load(x + at + start).to(tl.float32)
        squares += piece * piece
    scale = tl.rsqrt(tl.sum(squares) / columns)
    for start in range(0, columns, BLOCK):
        tl.store(out + at + start, tl.load(x + at + start) * scale * tl.load(weight + lanes + start))


@triton.jit
def transpose(x: tensor, out: tensor, n: int, ROWS: constexpr, COLUMNS: constexpr) -> None:
    row = (tl.program_id(1) * ROWS + tl.arange(0, ROWS))[:, None]
    column = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    tl.store(out + column * n + row, tl.load(x + row * n + column))


@triton.jit
def column_sums(x: tensor, out: tensor, rows: int, columns: int, ROWS: constexpr, COLUMNS: constexpr) -> None:
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, rows, ROWS):
        sums += tl.load(x + (start + tl.arange(0, ROWS))[:, None] * columns + column[None, :])
    tl.store(out + column, tl.sum(sums, 0))


@triton.jit
def cumsum(x: tensor, out: tensor, columns: int, BLOCK: constexpr) -> None:
    at = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    carry = 0.0
    for start in range(0, columns, BLOCK):
        piece = tl.load(x + at + start)
        tl.store(out + at + start, carry + tl.cumsum(piece))
        carry += tl.sum(piece)


@triton.jit
def dropout(x: tensor, out: tensor, BLOCK: constexpr) -> None:
    """Ten rounds of Philox for each element make this a kernel of integer arithmetic."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.where(tl.rand(7, at) < 0.5, 2 * tl.load(x + at), 0))


@triton.jit
def matmul(
    a: tensor, b: tensor, c: tensor, m: int, n: int, k: int, M: constexpr, N: constexpr, K: constexpr, BAND: constexpr
) -> None:
    place = tl.program_id(0)
    i, j = tl.swizzle2d(place // (n // N), place % (n // N), m // M, n // N, BAND)
    row, column, step = (i * M + tl.arange(0, M))[:, None], (j * N + tl.arange(0, N))[None, :], tl.arange(0, K)
    a, b = a + row * k + step[None, :], b + column * k + step[:, None]
    sums = tl.zeros([M, N], tl.float32)
    for start in range(0, k, K):
        sums = tl.dot(tl.load(a + start), tl.load(b + start), sums)
    tl.store(c + row * n + column, sums)


@triton.jit
def matmul_tma(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    tiles: int,
    across: int,
    k: int,
    M: constexpr,
    N: constexpr,
    K: constexpr,
) -> None:
    """Persistent, with tensor descriptors in place of pointers."""
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        row, column = tile // across * M, tile % across * N
        sums = tl.zeros([M, N], tl.float32)
        for start in range(0, k, K):
            sums = tl.dot(a.load([row, start]), b.load([column, start]).T, sums)
        c.store([row, column], sums.to(tl.float16))


@triton.jit
def attention(
    q: tensor, k: tensor, v: tensor, out: tensor, length: int, DIM: constexpr, QUERIES: constexpr, KEYS: constexpr
) -> None:
    head = tl.program_id(1) * length * DIM + tl.arange(0, DIM)[None, :]
    mine = head + (tl.program_id(0) * QUERIES + tl.arange(0, QUERIES))[:, None] * DIM
    queries, sums = tl.load(q + mine), tl.zeros([QUERIES, DIM], tl.float32)
    row_max, row_sum = tl.full([QUERIES], -float("inf"), tl.float32), tl.zeros([QUERIES], tl.float32)
    for start in range(0, length, KEYS):
        theirs = head + (start + tl.arange(0, KEYS))[:, None] * DIM
        scores = tl.dot(queries, tl.load(k + theirs).T) * (1.44269504 / DIM**0.5)
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_max[:, None]), tl.exp2(row_max - new_max)
        sums = tl.dot(weights.to(tl.float16), tl.load(v + theirs), sums * fade[:, None])
        row_max, row_sum = new_max, row_sum * fade + tl.sum(weights, 1)
    tl.store(out + mine, sums / row_sum[:, None])


@triton.jit
def argmax(x: tensor, out: tensor, columns: int, BLOCK: constexpr) -> None:
    """Its rows have any length, so the compiler cannot widen the loads."""
    lanes = tl.arange(0, BLOCK)
    top, place = tl.full([BLOCK], -float("inf"), tl.float32), lanes
    for start in range(0, columns, BLOCK):
        piece = tl.load(x + tl.program_id(0) * columns + start + lanes, start + lanes < columns, -float("inf"))
        place, top = tl.where(piece > top, start + lanes, place), tl.maximum(top, piece)
    tl.store(out + tl.program_id(0), tl.min(tl.where(top == tl.max(top), place, columns)))


@triton.jit
def smooth(x: tensor, gates: tensor, out: tensor, length: int, width: int, BLOCK: constexpr) -> None:
    """A gated running mean, one step of time after another."""
    at = tl.program_id(1) * length * width + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mean = tl.zeros([BLOCK], tl.float32)
    for _ in range(length):
        mean += tl.sigmoid(tl.load(gates + at).to(tl.float32)) * (tl.load(x + at) - mean)
        tl.store(out + at, mean)
        at += width


@triton.jit
def gram(x: tensor, y: tensor, out: tensor, n: int, k: int, N: constexpr, K: constexpr) -> None:
    """A small square from two tall matrices. Each program adds the product of its own rows."""
    row, column = tl.program_id(0) * N + tl.arange(0, N), tl.program_id(1) * N + tl.arange(0, N)
    sums = tl.zeros([N, N], tl.float32)
    for start in range(tl.program_id(2) * K, k, tl.num_programs(2) * K):
        steps = (start + tl.arange(0, K))[:, None] * n
        sums = tl.dot(tl.load(x + steps + row[None, :]).T, tl.load(y + steps + column[None, :]), sums)
    tl.atomic_add(out + row[:, None] * n + column[None, :], sums, sem="relaxed")
