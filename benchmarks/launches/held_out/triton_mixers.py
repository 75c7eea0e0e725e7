"""Triton kernels that mix the tokens of a sequence with `tl.dot`."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def sliding_attention(
    q: tensor,
    k: tensor,
    v: tensor,
    starts: tensor,
    out: tensor,
    heads: int,
    window: int,
    DIM: constexpr,
    QUERIES: constexpr,
    KEYS: constexpr,
) -> None:
    """Packed sequences attend to their last `window` tokens. Four heads share a key, and tanh caps the scores at 50."""
    first, head, top = tl.load(starts + tl.program_id(2)), tl.program_id(1), tl.program_id(0) * QUERIES
    length = tl.load(starts + tl.program_id(2) + 1) - first
    if top >= length:
        return
    query, d = (top + tl.arange(0, QUERIES))[:, None], tl.arange(0, DIM)[None, :]
    own = ((first + query) * heads + head) * DIM + d
    queries, sums = tl.load(q + own, query < length, 0), tl.zeros([QUERIES, DIM], tl.float32)
    row_max, row_sum = tl.full([QUERIES], -1e30, tl.float32), tl.zeros([QUERIES], tl.float32)
    for start in range(tl.maximum(top - window + 1, 0) // KEYS * KEYS, tl.minimum(top + QUERIES, length), KEYS):
        key = start + tl.arange(0, KEYS)
        at, inside = ((first + key[:, None]) * (heads // 4) + head // 4) * DIM + d, key[:, None] < length
        scores = 100 * tl.sigmoid(tl.dot(queries, tl.load(k + at, inside, 0).T) * (DIM**-0.5 / 25)) - 50
        scores = tl.where((key[None, :] <= query) & (key[None, :] > query - window), scores, -1e30)
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_max[:, None]), tl.exp(row_max - new_max)
        sums = tl.dot(weights.to(tl.bfloat16), tl.load(v + at, inside, 0), sums * fade[:, None])
        row_max, row_sum = new_max, row_sum * fade + tl.sum(weights, 1)
    tl.store(out + own, sums / row_sum[:, None], query < length)


@triton.jit
def swin_attention(qkv: tensor, bias: tensor, out: tensor, heads: int, TOKENS: constexpr, WINDOWS: constexpr) -> None:
    """Attention within windows of at most 64 pixels. Each head has 32 channels and a bias for every pair of places."""
    head, token, d = tl.program_id(0), tl.arange(0, 64)[:, None], tl.arange(0, 32)[None, :]
    inside, other, width = token < TOKENS, tl.arange(0, 64)[None, :], heads * 32
    biases = tl.load(bias + (head * TOKENS + token) * TOKENS + other, inside & (other < TOKENS), -1e30)
    for window in range(WINDOWS):
        pixel = (tl.program_id(1) * WINDOWS + window) * TOKENS + token
        at = qkv + pixel * 3 * width + head * 32 + d
        scores = tl.dot(tl.load(at, inside, 0), tl.load(at + width, inside, 0).T) * 32**-0.5 + biases
        weights = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
        weights /= tl.sum(weights, 1, keep_dims=True)
        mixed = tl.dot(weights.to(tl.float16), tl.load(at + 2 * width, inside, 0))
        tl.store(out + pixel * width + head * 32 + d, mixed, inside)


@triton.jit
def chunk_state(
    x: tensor,
    b: tensor,
    steps: tensor,
    decays: tensor,
    states: tensor,
    heads: int,
    modes: int,
    M: constexpr,
    N: constexpr,
    K: constexpr,
) -> None:
    """What a chunk of 256 tokens adds to the 64 x `modes` state of a Mamba-2 head. `decays` are cumulative logs."""
    chunk, head, across = tl.program_id(1), tl.program_id(2), modes // N
    d = (tl.program_id(0) // across * M + tl.arange(0, M))[:, None]
    mode = (tl.program_id(0) % across * N + tl.arange(0, N))[None, :]
    own, sums = (chunk * heads + head) * 256, tl.zeros([M, N], tl.float32)
    last = tl.load(decays + own + 255)
    for start in range(0, 256, K):
        time = start + tl.arange(0, K)
        inputs = tl.load(x + ((chunk * 256 + time[None, :]) * heads + head) * 64 + d)
        scale = tl.exp(last - tl.load(decays + own + time)) * tl.load(steps + own + time)
        gains = tl.load(b + (chunk * 256 + time[:, None]) * modes + mode) * scale[:, None]
        sums = tl.dot(inputs, gains.to(tl.bfloat16), sums)
    tl.store(states + ((chunk * heads + head) * 64 + d) * modes + mode, sums)
