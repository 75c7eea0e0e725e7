"""Triton kernels of the kind that libraries for training and serving have."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def cross_entropy(logits: tensor, labels: tensor, losses: tensor, vocabulary: int, BLOCK: constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    logits += row * vocabulary
    top, total = -float("inf"), 0.0
    for start in range(0, vocabulary, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(logits + at, at < vocabulary, -float("inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top))
        top = new_top
    tl.store(losses + row, top + tl.log(total) - tl.load(logits + tl.load(labels + row)))


@triton.jit
def rotary(
    cosines: tensor, sines: tensor, x: tensor, tokens: int, heads: int, HALF: constexpr, TOKENS: constexpr
) -> None:
    """Turns neighbouring pairs, in place."""
    token, pair = (tl.program_id(0) * TOKENS + tl.arange(0, TOKENS))[:, None], tl.arange(0, HALF)[None, :]
    inside = token < tokens
    cosine, sine = tl.load(cosines + token * HALF + pair, inside), tl.load(sines + token * HALF + pair, inside)
    at = x + ((token * heads + tl.program_id(1)) * HALF + pair) * 2
    even, odd = tl.load(at, inside).to(tl.float32), tl.load(at + 1, inside).to(tl.float32)
    tl.store(at, even * cosine - odd * sine, inside)
    tl.store(at + 1, even * sine + odd * cosine, inside)


@triton.jit
def layer_norm_backward(
    x: tensor, dy: tensor, w: tensor, dw: tensor, dx: tensor, rows: int, n: int, EACH: constexpr, BLOCK: constexpr
) -> None:
    """A program takes EACH rows, and adds its part of the weights' gradient once."""
    column = tl.arange(0, BLOCK)
    inside = column < n
    weight, part = tl.load(w + column, inside, 0).to(tl.float32), tl.zeros([BLOCK], tl.float32)
    first = tl.program_id(0) * EACH
    for row in range(first, tl.minimum(first + EACH, rows)):
        values = tl.load(x + row * n + column, inside, 0).to(tl.float32)
        grads = tl.load(dy + row * n + column, inside, 0).to(tl.float32)
        centred = tl.where(inside, values - tl.sum(values) / n, 0)
        scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
        normed, weighted = centred * scale, weight * grads
        result = (weighted - normed * tl.sum(normed * weighted) / n - tl.sum(weighted) / n) * scale
        tl.store(dx + row * n + column, result, inside)
        part += grads * normed
    tl.atomic_add(dw + column, part, inside)


@triton.jit
def int4_matmul(
    a: tensor, b: tensor, scales: tensor, c: tensor, m: int, n: int, k: int, M: constexpr, N: constexpr, K: constexpr
) -> None:
    """A word of b has eight weights along K, and 128 share a scale. The grid's third axis splits K."""
    row, column = tl.program_id(1) * M + tl.arange(0, M), tl.program_id(0) * N + tl.arange(0, N)
    step, sums = tl.arange(0, K), tl.zeros([M, N], tl.float32)
    for start in range(tl.program_id(2) * K, k, tl.num_programs(2) * K):
        x = tl.load(a + row[:, None] * k + start + step[None, :], row[:, None] < m, 0)
        words = tl.load(b + (start + step[:, None]) // 8 * n + column[None, :])
        scale = tl.load(scales + start // 128 * n + column)
        weights = ((words >> (step % 8 * 4)[:, None] & 15) - 8).to(tl.float16) * scale[None, :]
        sums += tl.dot(x, weights)
    tl.atomic_add(c + row[:, None] * n + column[None, :], sums, row[:, None] < m, sem="relaxed")


@triton.jit
def paged_decode(
    q: tensor, k: tensor, v: tensor, pages: tensor, out: tensor, length: int, DIM: constexpr, KEYS: constexpr
) -> None:
    """One query attends to a cache in pages of 16 tokens, without tensor cores."""
    sequence, head, heads, d = tl.program_id(0), tl.program_id(1), tl.num_programs(1), tl.arange(0, DIM)
    query = tl.load(q + (sequence * heads + head) * DIM + d).to(tl.float32) * DIM**-0.5
    top, total, sums = -float("inf"), 0.0, tl.zeros([DIM], tl.float32)
    for start in range(0, length, KEYS):
        token = start + tl.arange(0, KEYS)
        inside = token < length
        page = tl.load(pages + sequence * tl.cdiv(length, 16) + token // 16, inside, 0)
        at = ((page * 16 + token % 16)[:, None] * heads + head) * DIM + d[None, :]
        scores = tl.where(inside, tl.sum(tl.load(k + at, inside[:, None], 0) * query[None, :], 1), -float("inf"))
        new_top = tl.maximum(top, tl.max(scores))
        weights, fade = tl.exp(scores - new_top), tl.exp(top - new_top)
        sums = sums * fade + tl.sum(weights[:, None] * tl.load(v + at, inside[:, None], 0), 0)
        top, total = new_top, total * fade + tl.sum(weights)
    tl.store(out + (sequence * heads + head) * DIM + d, sums / total)


@triton.jit
def conv3x3(
    x: tensor, w: tensor, out: tensor, pixels: int, side: int, channels: int, M: constexpr, N: constexpr, K: constexpr
) -> None:
    """An implicit GEMM on images with their channels last, and a ReLU."""
    pixel, made = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    row, column, sums = pixel // side % side, pixel % side, tl.zeros([M, N], tl.float32)
    pieces = channels // K
    for step in range(9 * pieces):
        tap, channel = step // pieces, step % pieces * K + tl.arange(0, K)
        down, right = tap // 3 - 1, tap % 3 - 1
        inside = (row + down >= 0) & (row + down < side) & (column + right >= 0) & (column + right < side)
        at = (pixel + down * side + right)[:, None] * channels + channel[None, :]
        patch = tl.load(x + at, (inside & (pixel < pixels))[:, None], 0)
        sums = tl.dot(patch, tl.load(w + (tap * channels + channel[:, None]) * channels + made[None, :]), sums)
    tl.store(out + pixel[:, None] * channels + made[None, :], tl.maximum(sums, 0), pixel[:, None] < pixels)


@triton.jit
def linear_attention(
    q: tensor, k: tensor, v: tensor, out: tensor, length: int, DIM: constexpr, VALUES: constexpr
) -> None:
    """The recurrent form: a state of DIM x VALUES decays, and takes in one token at a time."""
    head = tl.program_id(1) * length * DIM
    keys, values = head + tl.arange(0, DIM), head + tl.program_id(0) * VALUES + tl.arange(0, VALUES)
    state = tl.zeros([VALUES, DIM], tl.float32)
    for _ in range(length):
        key, value = tl.load(k + keys).to(tl.float32), tl.load(v + values).to(tl.float32)
        state = 0.9 * state + value[:, None] * key[None, :]
        tl.store(out + values, tl.sum(state * tl.load(q + keys).to(tl.float32)[None, :], 1))
        keys += DIM
        values += DIM


@triton.jit
def batched_gelu(
    a: tensor, b: tensor, bias: tensor, c: tensor, m: int, n: int, k: int, M: constexpr, N: constexpr, K: constexpr
) -> None:
    """Many small products of float32 matrices in TF32, each with a bias and a GELU."""
    batch, step = tl.program_id(2), tl.arange(0, K)
    row, column = (tl.program_id(1) * M + tl.arange(0, M))[:, None], (tl.program_id(0) * N + tl.arange(0, N))[None, :]
    sums = tl.zeros([M, N], tl.float32)
    for start in range(0, k, K):
        x = tl.load(a + (batch * m + row) * k + start + step[None, :], (row < m) & (start + step[None, :] < k), 0)
        y = tl.load(b + (batch * k + start + step[:, None]) * n + column, (column < n) & (start + step[:, None] < k), 0)
        sums += tl.dot(x, y)
    sums += tl.load(bias + column, column < n)
    tl.store(c + (batch * m + row) * n + column, sums * (1 + tl.erf(sums * 0.70710678)) / 2, (row < m) & (column < n))
