"""Triton kernels around `tl.dot`. Unless it is masked, every size is a multiple of what a program takes."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def attention_backward(
    q: tensor,
    k: tensor,
    v: tensor,
    do: tensor,
    statistics: tensor,
    grads: tensor,
    length: int,
    DIM: constexpr,
    KEYS: constexpr,
    QUERIES: constexpr,
) -> None:
    """The gradients of KEYS keys and values under a causal mask. A query has its log-sum-exp and its out . do."""
    head, d = tl.program_id(1) * length, tl.arange(0, DIM)[None, :]
    key = (tl.program_id(0) * KEYS + tl.arange(0, KEYS))[:, None]
    keys, values = tl.load(k + (head + key) * DIM + d), tl.load(v + (head + key) * DIM + d)
    dk, dv = tl.zeros([KEYS, DIM], tl.float32), tl.zeros([KEYS, DIM], tl.float32)
    for start in range(tl.program_id(0) * KEYS, length, QUERIES):
        query = start + tl.arange(0, QUERIES)
        theirs = (head + query[:, None]) * DIM + d
        queries, given = tl.load(q + theirs), tl.load(do + theirs)
        total, delta = tl.load(statistics + 2 * head + query), tl.load(statistics + 2 * head + length + query)
        weights = tl.where(key <= query[None, :], tl.exp(tl.dot(keys, queries.T) * DIM**-0.5 - total[None, :]), 0)
        dv = tl.dot(weights.to(tl.float16), given, dv)
        dk = tl.dot((weights * (tl.dot(values, given.T) - delta[None, :])).to(tl.float16), queries, dk)
    tl.store(grads + (2 * head + key) * DIM + d, dk * DIM**-0.5)
    tl.store(grads + (2 * head + length + key) * DIM + d, dv)


@triton.jit
def expert_matmul(
    x: tensor,
    w: tensor,
    order: tensor,
    owners: tensor,
    out: tensor,
    choices: int,
    n: int,
    k: int,
    M: constexpr,
    N: constexpr,
    K: constexpr,
) -> None:
    """A token chooses two experts. `order` lists the choices by expert, padded so that each M have one owner."""
    expert = tl.load(owners + tl.program_id(1))
    if expert < 0:
        return
    choice = tl.load(order + tl.program_id(1) * M + tl.arange(0, M))[:, None]
    column, step = (tl.program_id(0) * N + tl.arange(0, N))[None, :], tl.arange(0, K)
    x, w = x + choice // 2 * k + step[None, :], w + (expert * n + column) * k + step[:, None]
    sums = tl.zeros([M, N], tl.float32)
    for start in range(0, k, K):
        sums = tl.dot(tl.load(x + start, choice < choices, 0), tl.load(w + start), sums)
    tl.store(out + choice * n + column, sums, choice < choices)


@triton.jit
def scaled_matmul(
    a: tensor, b: tensor, a_scales: tensor, b_scales: tensor, c: tensor, n: int, k: int, M: constexpr, N: constexpr
) -> None:
    """FP8, with a scale for each 128 of a row of a, and for each 128 x 128 of b."""
    row, column = tl.program_id(1) * M + tl.arange(0, M), tl.program_id(0) * N + tl.arange(0, N)
    step, groups, sums = tl.arange(0, 128), k // 128, tl.zeros([M, N], tl.float32)
    a, b = a + row[:, None] * k + step[None, :], b + column[None, :] * k + step[:, None]
    for group in range(groups):
        by_row, by_column = tl.load(a_scales + row * groups + group), tl.load(b_scales + column // 128 * groups + group)
        sums += tl.dot(tl.load(a + 128 * group), tl.load(b + 128 * group)) * by_row[:, None] * by_column[None, :]
    tl.store(c + row[:, None] * n + column[None, :], sums)


@triton.jit
def retention(
    q: tensor, k: tensor, v: tensor, out: tensor, length: int, DIM: constexpr, CHUNK: constexpr, VALUES: constexpr
) -> None:
    """Linear attention by chunks: products within a chunk, and a state between them. It halves in 32 tokens."""
    time = tl.arange(0, CHUNK)[:, None]
    rows = (tl.program_id(1) * length + time) * DIM
    keys, values = rows + tl.arange(0, DIM)[None, :], rows + tl.program_id(0) * VALUES + tl.arange(0, VALUES)[None, :]
    within = tl.where(time >= time.T, tl.exp2((time.T - time) / 32), 0)
    state = tl.zeros([DIM, VALUES], tl.float32)
    for start in range(0, length * DIM, CHUNK * DIM):
        query, key, value = tl.load(q + keys + start), tl.load(k + keys + start), tl.load(v + values + start)
        earlier = tl.dot(query, state.to(tl.float16)) * tl.exp2((-1 - time) / 32)
        tl.store(out + values + start, tl.dot((tl.dot(query, key.T) * within).to(tl.float16), value, earlier))
        faded = (value * tl.exp2((time + 1 - CHUNK) / 32)).to(tl.float16)
        state = tl.dot(key.T, faded, state * 0.5 ** (CHUNK / 32))


@triton.jit
def split_decode(
    q: tensor, k: tensor, v: tensor, totals: tensor, out: tensor, group: int, span: int, DIM: constexpr, KEYS: constexpr
) -> None:
    """The queries that share a head's cache attend to one span of it. Another kernel would combine the spans."""
    part = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    member, d = tl.arange(0, 16), tl.arange(0, DIM)[None, :]
    queries = tl.load(q + (tl.program_id(1) * group + member[:, None]) * DIM + d, member[:, None] < group, 0)
    row_max, row_sum = tl.full([16], -float("inf"), tl.float32), tl.zeros([16], tl.float32)
    sums = tl.zeros([16, DIM], tl.float32)
    for start in range(0, span, KEYS):
        at = (part * span + start + tl.arange(0, KEYS))[:, None] * DIM + d
        scores = tl.dot(queries, tl.load(k + at).T) * DIM**-0.5
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_max[:, None]), tl.exp(row_max - new_max)
        sums = tl.dot(weights.to(tl.bfloat16), tl.load(v + at), sums * fade[:, None])
        row_max, row_sum = new_max, row_sum * fade + tl.sum(weights, 1)
    tl.store(totals + part * group + member, row_max + tl.log(row_sum), member < group)
    tl.store(out + (part * group + member[:, None]) * DIM + d, sums / row_sum[:, None], member[:, None] < group)


@triton.jit
def linear_logsumexp(
    x: tensor, w: tensor, out: tensor, span: int, k: int, M: constexpr, N: constexpr, K: constexpr
) -> None:
    """The normaliser of a loss over one span of the vocabulary, without ever storing the logits."""
    row, step = tl.program_id(0) * M + tl.arange(0, M), tl.arange(0, K)
    row_max, row_sum = tl.full([M], -float("inf"), tl.float32), tl.zeros([M], tl.float32)
    for first in range(0, span, N):
        word, logits = tl.program_id(1) * span + first + tl.arange(0, N), tl.zeros([M, N], tl.float32)
        for start in range(0, k, K):
            hidden = tl.load(x + row[:, None] * k + start + step[None, :])
            logits = tl.dot(hidden, tl.load(w + word[None, :] * k + start + step[:, None]), logits)
        new_max = tl.maximum(row_max, tl.max(logits, 1))
        row_sum = row_sum * tl.exp(row_max - new_max) + tl.sum(tl.exp(logits - new_max[:, None]), 1)
        row_max = new_max
    tl.store(out + row * tl.num_programs(1) + tl.program_id(1), row_max + tl.log(row_sum))
