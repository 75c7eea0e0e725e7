"""Triton kernels for training and serving that need no tensor cores."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _fold(peak: tensor, total: tensor, logits: tensor) -> tuple[tensor, tensor]:
    higher = tl.maximum(peak, tl.max(logits))
    return higher, total * tl.exp(peak - higher) + tl.sum(tl.exp(logits - higher))


@triton.jit
def distillation(student: tensor, teacher: tensor, losses: tensor, grads: tensor, n: int, BLOCK: constexpr) -> None:
    """The KL divergence between the softmaxes of two rows of logits, and its gradient for the student's."""
    first, lanes = tl.program_id(0).to(tl.int64) * n, tl.arange(0, BLOCK)
    s_peak, s_total, t_peak, t_total, loss = -1e30, 0.0, -1e30, 0.0, 0.0
    for start in range(0, n, BLOCK):
        at, inside = first + start + lanes, start + lanes < n
        s_peak, s_total = _fold(s_peak, s_total, tl.load(student + at, inside, -1e30).to(tl.float32))
        t_peak, t_total = _fold(t_peak, t_total, tl.load(teacher + at, inside, -1e30).to(tl.float32))
    s_norm, t_norm = s_peak + tl.log(s_total), t_peak + tl.log(t_total)
    for start in range(0, n, BLOCK):
        at, inside = first + start + lanes, start + lanes < n
        log_q, log_p = tl.load(student + at, inside, 0) - s_norm, tl.load(teacher + at, inside, 0) - t_norm
        p = tl.exp(log_p)
        loss += tl.sum(tl.where(inside, p * (log_p - log_q), 0))
        tl.store(grads + at, tl.exp(log_q) - p, inside)
    tl.store(losses + tl.program_id(0), loss)


@triton.jit
def focal_loss(logits: tensor, labels: tensor, losses: tensor, n: int, classes: int, BLOCK: constexpr) -> None:
    """A detector's loss for each anchor and class, with alpha 1/4 and gamma 2."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, hit = tl.load(logits + at, at < n), tl.load(labels + at // classes, at < n) == at % classes
    wrong = tl.where(hit, -x, x)
    miss, entropy = tl.sigmoid(wrong), tl.maximum(wrong, 0) + tl.log(1 + tl.exp(-tl.abs(x)))
    tl.store(losses + at, tl.where(hit, 0.25, 0.75) * miss * miss * entropy, at < n)


@triton.jit
def _log_add(a: tensor, b: tensor, c: tensor) -> tensor:
    peak = tl.maximum(a, tl.maximum(b, c))
    return peak + tl.log(tl.exp(a - peak) + tl.exp(b - peak) + tl.exp(c - peak))


@triton.jit
def ctc_loss(
    log_probs: tensor,
    labels: tensor,
    lengths: tensor,
    losses: tensor,
    frames: int,
    symbols: int,
    count: int,
    STATES: constexpr,
    STAGES: constexpr,
) -> None:
    """The forward recursion of CTC for one utterance. Its states are `count` labels with a blank around each."""
    item, state = tl.program_id(0), tl.arange(0, STATES)
    spoken, own = (state % 2 == 1) & (state < 2 * count), labels + item * count + state // 2
    symbol = tl.load(own, spoken, 0)
    skips = spoken & (state > 1) & (symbol != tl.load(own - 1, spoken & (state > 1), 0))
    emitted = log_probs + item * frames * symbols + symbol
    alpha = tl.where(state < 2, tl.load(emitted), -1e30)
    for frame in tl.range(1, tl.load(lengths + item), num_stages=STAGES):
        one = tl.where(state > 0, tl.gather(alpha, tl.maximum(state - 1, 0), 0), -1e30)
        two = tl.where(skips, tl.gather(alpha, tl.maximum(state - 2, 0), 0), -1e30)
        alpha = _log_add(alpha, one, two) + tl.load(emitted + frame * symbols)
    final = tl.where((state == 2 * count) | (state == 2 * count - 1), alpha, -1e30)
    peak = tl.max(final)
    tl.store(losses + item, -peak - tl.log(tl.sum(tl.exp(final - peak))))


@triton.jit
def modulated_norm(
    x: tensor,
    branch: tensor,
    controls: tensor,
    stream: tensor,
    out: tensor,
    tokens: int,
    n: int,
    ROWS: constexpr,
    WIDTH: constexpr,
) -> None:
    """A diffusion transformer's gated residual and layer norm. Each image has its own gate, scale and shift."""
    token, column = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, WIDTH)[None, :]
    at, inside = (tl.program_id(1) * tokens + token) * n + column, (token < tokens) & (column < n)
    own = controls + tl.program_id(1) * 3 * n + column
    gate = tl.load(own, column < n, 0).to(tl.float32)
    summed = tl.load(x + at, inside, 0) + gate * tl.load(branch + at, inside, 0)
    tl.store(stream + at, summed, inside)
    centred = tl.where(inside, summed - tl.sum(summed, 1, keep_dims=True) / n, 0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / n + 1e-6)
    tl.store(out + at, normal + normal * tl.load(own + n, column < n) + tl.load(own + 2 * n, column < n), inside)


@triton.jit
def nucleus(probs: tensor, out: tensor, n: int, mass: float, BLOCK: constexpr) -> None:
    """Keeps the likeliest tokens that make up `mass`, and renormalises. Bisection finds the cut without a sort."""
    probs, out, lanes = probs + tl.program_id(0) * n, out + tl.program_id(0) * n, tl.arange(0, BLOCK)
    low, high, kept = 0.0, 0.0, 1.0
    for start in range(0, n, BLOCK):
        high = tl.maximum(high, tl.max(tl.load(probs + start + lanes, start + lanes < n, 0)))
    for _ in range(24):
        middle, sums = (low + high) / 2, tl.zeros([BLOCK], tl.float32)
        for start in range(0, n, BLOCK):
            p = tl.load(probs + start + lanes, start + lanes < n, 0)
            sums += tl.where(p >= middle, p, 0)
        above = tl.sum(sums)
        if above >= mass:
            low, kept = middle, above
        else:
            high = middle
    for start in range(0, n, BLOCK):
        p = tl.load(probs + start + lanes, start + lanes < n)
        tl.store(out + start + lanes, tl.where(p >= low, p / kept, 0), start + lanes < n)


@triton.jit
def combine_experts(
    results: tensor, places: tensor, shares: tensor, out: tensor, n: int, K: constexpr, BLOCK: constexpr
) -> None:
    """A token fetches its K results from rows that are sorted by expert, and weighs them. A dropped one is at -1."""
    token, column = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    sums = tl.zeros([BLOCK], tl.float32)
    for choice in range(K):
        place = tl.load(places + token * K + choice).to(tl.int64)
        if place >= 0:
            sums += tl.load(shares + token * K + choice) * tl.load(results + place * n + column, column < n, 0)
    tl.store(out + token * n + column, sums, column < n)


@triton.jit
def neighbour_max(
    x: tensor, edges: tensor, out: tensor, count: int, DIM: constexpr, EDGES: constexpr, ORDER: constexpr
) -> None:
    """Each edge of a graph raises its target's features to those of its source."""
    edge, d = (tl.program_id(0) * EDGES + tl.arange(0, EDGES))[:, None], tl.arange(0, DIM)[None, :]
    source, target = tl.load(edges + edge, edge < count, 0), tl.load(edges + count + edge, edge < count, 0)
    tl.atomic_max(out + target * DIM + d, tl.load(x + source * DIM + d, edge < count), edge < count, sem=ORDER)


@triton.jit
def _discount(later_fade: tensor, later: tensor, fade: tensor, value: tensor) -> tuple[tensor, tensor]:
    return later_fade * fade, value + fade * later


@triton.jit
def advantages(
    rewards: tensor, values: tensor, ends: tensor, out: tensor, length: int, ROWS: constexpr, WIDTH: constexpr
) -> None:
    """Generalised advantage estimates, by a scan from the last step back. Nothing passes the end of an episode."""
    row, time = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, WIDTH)[None, :]
    at, inside, value = row * length + time, time < length, values + row * (length + 1) + time
    fade = tl.where(tl.load(ends + at, inside, 1) != 0, 0.0, 0.99)
    errors = tl.load(rewards + at, inside, 0) + fade * tl.load(value + 1, inside, 0) - tl.load(value, inside, 0)
    _, sums = tl.associative_scan((0.95 * fade, errors), 1, _discount, reverse=True)
    tl.store(out + at, sums, inside)


@triton.jit
def pack_mxfp4(x: tensor, scales: tensor, packed: tensor, groups: int, GROUPS: constexpr) -> None:
    """Each 32 values become a power of two and 32 E2M1 codes, two to a byte. Ties round to even."""
    group = (tl.program_id(0) * GROUPS + tl.arange(0, GROUPS))[:, None]
    values = tl.load(x + group * 32 + tl.arange(0, 32)[None, :], group < groups, 0).to(tl.float32)
    exponent = tl.maximum((tl.max(tl.abs(values), 1, keep_dims=True).to(tl.int32, bitcast=True) >> 23) - 2, 0)
    size = tl.abs(values) * ((254 - exponent) << 23).to(tl.float32, bitcast=True)
    codes = tl.where(values < 0, 8, 0) + (size > 0.25) + (size >= 0.75) + (size > 1.25) + (size >= 1.75)
    low, high = tl.split(tl.reshape(codes + (size > 2.5) + (size >= 3.5) + (size > 5), [GROUPS, 16, 2]))
    tl.store(scales + group, exponent, group < groups)
    tl.store(packed + group * 16 + tl.arange(0, 16)[None, :], low | high << 4, group < groups)


@triton.jit
def upsample_concat(
    coarse: tensor, skip: tensor, out: tensor, n: int, CHANNELS: constexpr, SIDE: constexpr, BLOCK: constexpr
) -> None:
    """A U-Net's way up: planes doubled bilinearly, then as many from the skip connection. The index is flat."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, y, plane = at % SIDE, at // SIDE % SIDE, at // (SIDE * SIDE)
    doubled, source = plane % (2 * CHANNELS) < CHANNELS, plane // (2 * CHANNELS) * CHANNELS + plane % CHANNELS
    u, v, half = tl.maximum(x * 0.5 - 0.25, 0), tl.maximum(y * 0.5 - 0.25, 0), SIDE // 2
    left, top, wanted = u.to(tl.int32), v.to(tl.int32), doubled & (at < n)
    right, across, down = tl.minimum(left + 1, half - 1), u - left, v - top
    upper = coarse + (source * half + top) * half
    lower = coarse + (source * half + tl.minimum(top + 1, half - 1)) * half
    above = tl.load(upper + left, wanted) * (1 - across) + tl.load(upper + right, wanted) * across
    below = tl.load(lower + left, wanted) * (1 - across) + tl.load(lower + right, wanted) * across
    copied = tl.load(skip + source * SIDE * SIDE + at % (SIDE * SIDE), ~doubled & (at < n))
    tl.store(out + at, tl.where(doubled, above + (below - above) * down, copied), at < n)
