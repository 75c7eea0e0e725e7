"""Triton kernels without tensor cores."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def group_norm(x: tensor, w: tensor, b: tensor, out: tensor, channels: int, pixels: int, BLOCK: constexpr) -> None:
    """A program normalises one group of `channels` planes in two passes, and applies SiLU."""
    count, lanes = channels * pixels, tl.arange(0, BLOCK)
    first = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * count
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, count, BLOCK):
        piece = tl.load(x + first + start + lanes, start + lanes < count, 0).to(tl.float32)
        sums, squares = sums + piece, squares + piece * piece
    mean = tl.sum(sums) / count
    scale = tl.rsqrt(tl.sum(squares) / count - mean * mean + 1e-5)
    for start in range(0, count, BLOCK):
        at = start + lanes
        inside, channel = at < count, tl.program_id(0) * channels + at // pixels
        y = (tl.load(x + first + at, inside) - mean) * scale * tl.load(w + channel, inside) + tl.load(
            b + channel, inside
        )
        tl.store(out + first + at, y * tl.sigmoid(y), inside)


@triton.jit
def quantize_tokens(
    x: tensor, smoothing: tensor, scales: tensor, codes: tensor, n: int, ROWS: constexpr, WIDTH: constexpr
) -> None:
    """Each column is smoothed, and then each row becomes int8 with a scale of its own."""
    row, column = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, WIDTH)[None, :]
    values = tl.load(x + row * n + column, column < n, 0) * tl.load(smoothing + column, column < n, 0)
    scale = tl.max(tl.abs(values), 1, keep_dims=True) / 127
    tl.store(scales + row, scale)
    tl.store(codes + row * n + column, tl.floor(values / scale + 0.5).to(tl.int8), column < n)


@triton.jit
def route(logits: tensor, shares: tensor, chosen: tensor, EXPERTS: constexpr, K: constexpr, TOKENS: constexpr) -> None:
    """Each token's K likeliest experts, and their probabilities."""
    token, expert = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS), tl.arange(0, EXPERTS)[None, :]
    scores = tl.load(logits + token[:, None] * EXPERTS + expert)
    weights = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    total = tl.sum(weights, 1)
    for place in tl.static_range(K):
        weight, best = tl.max(weights, 1, return_indices=True)
        tl.store(shares + token * K + place, weight / total)
        tl.store(chosen + token * K + place, best)
        weights = tl.where(expert == best[:, None], -1, weights)


@triton.jit
def causal_conv(x: tensor, w: tensor, out: tensor, length: int, width: int, TIMES: constexpr, BLOCK: constexpr) -> None:
    """Each channel's last four values, weighted, through SiLU."""
    time = (tl.program_id(1) * TIMES + tl.arange(0, TIMES))[:, None]
    channel = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[None, :]
    at, sums = (tl.program_id(2) * length + time) * width + channel, tl.zeros([TIMES, BLOCK], tl.float32)
    for lag in tl.static_range(4):
        past = tl.load(x + at - lag * width, (time >= lag) & (time < length), 0)
        sums += past.to(tl.float32) * tl.load(w + lag * width + channel)
    tl.store(out + at, sums * tl.sigmoid(sums), time < length)


@triton.jit
def _chain(fade: tensor, value: tensor, next_fade: tensor, next_value: tensor) -> tuple[tensor, tensor]:
    return fade * next_fade, value * next_fade + next_value


@triton.jit
def selective_scan(
    u: tensor, steps: tensor, rates: tensor, b: tensor, c: tensor, y: tensor, length: int, CHUNK: constexpr
) -> None:
    """A channel of a state-space model. Its 16 states decay at their own rates, and a scan runs through each chunk."""
    channel, mode, lanes = tl.program_id(0), tl.arange(0, 16)[:, None], tl.arange(0, CHUNK)[None, :]
    rate, carry = tl.load(rates + channel * 16 + mode), tl.zeros([16, 1], tl.float32)
    for start in range(0, length, CHUNK):
        own, common = channel * length + start + lanes, mode * length + start + lanes
        step = tl.load(steps + own)
        fades, states = tl.associative_scan(
            (tl.exp(-step * rate), step * tl.load(u + own) * tl.load(b + common)), 1, _chain
        )
        states += fades * carry
        tl.store(y + own, tl.sum(states * tl.load(c + common), 0, keep_dims=True))
        carry = tl.sum(tl.where(lanes == CHUNK - 1, states, 0), 1, keep_dims=True)


@triton.jit
def geglu_backward(gate: tensor, up: tensor, dy: tensor, grads: tensor, n: int, BLOCK: constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, given = tl.load(gate + at, at < n).to(tl.float32), tl.load(dy + at, at < n).to(tl.float32)
    below, density = (1 + tl.erf(x * 0.70710678)) / 2, 0.39894228 * tl.exp(-x * x / 2)
    tl.store(grads + at, given * tl.load(up + at, at < n) * (below + x * density), at < n)
    tl.store(grads + n + at, given * x * below, at < n)


@triton.jit
def embedding_bag(rows: tensor, ids: tensor, starts: tensor, out: tensor, DIM: constexpr, IDS: constexpr) -> None:
    """The sum of the rows that one bag names. Bags differ in size."""
    bag, d, sums = tl.program_id(0), tl.arange(0, DIM), tl.zeros([IDS, DIM], tl.float32)
    end = tl.load(starts + bag + 1)
    for start in range(tl.load(starts + bag), end, IDS):
        at = (start + tl.arange(0, IDS))[:, None]
        sums += tl.load(rows + tl.load(ids + at, at < end, 0) * DIM + d[None, :], at < end, 0)
    tl.store(out + bag * DIM + d, tl.sum(sums, 0))


@triton.jit
def sort_rows(x: tensor, out: tensor, N: constexpr, ROWS: constexpr) -> None:
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(out + at, tl.sort(tl.load(x + at), descending=True))


@triton.jit
def manhattan(
    x: tensor, y: tensor, out: tensor, n: int, dim: int, M: constexpr, N: constexpr, UNROLL: constexpr
) -> None:
    """The L1 distance of each column of x to each column of y."""
    row, column = (tl.program_id(1) * M + tl.arange(0, M))[:, None], (tl.program_id(0) * N + tl.arange(0, N))[None, :]
    sums = tl.zeros([M, N], tl.float32)
    for d in tl.range(dim, loop_unroll_factor=UNROLL):
        sums += tl.abs(tl.load(x + d * n + row) - tl.load(y + d * n + column))
    tl.store(out + row * n + column, sums)
