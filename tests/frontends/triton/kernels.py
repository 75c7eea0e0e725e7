"""Triton kernels that are right."""

import numpy as np
import torch
import triton
import triton.language as tl

import workbench as wb


def tensor(array):
    """The same memory, for Triton. torch takes no array of a narrow float from NumPy."""
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(getattr(torch, array.dtype.name))


def launch(arch, kernel, grid, *args, **options):
    """On NumPy arrays. It gives the PTX and the simulator's report."""
    with wb.simulate(arch) as runs:
        compiled = kernel[grid](*(tensor(x) if isinstance(x, np.ndarray) else x for x in args), **options)
    return compiled.asm["ptx"], runs[-1].report


@triton.jit
def matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, B_BY_ROWS: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), c.dtype.element_ty if c.dtype.element_ty == tl.int32 else tl.float32)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        left = tl.load(a + rows[:, None] * k + depth[None, :], (rows[:, None] < m) & (depth[None, :] < k), 0.0)
        at = depth[:, None] * n + columns[None, :] if B_BY_ROWS else depth[:, None] + columns[None, :] * k
        right = tl.load(b + at, (depth[:, None] < k) & (columns[None, :] < n), 0.0)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))


@triton.jit
def promoted_product(a, b, c, K: tl.constexpr, EVERY: tl.constexpr):
    side, depth, total = tl.arange(0, 64), tl.arange(0, 128), tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 128):
        at = side[:, None] * K + start + depth[None, :]
        total = tl.dot(tl.load(a + at), tl.load(b + at).T, total, max_num_imprecise_acc=EVERY)
    tl.store(c + side[:, None] * 64 + side[None, :], total)


@triton.jit
def matmul_tma(a, b, c, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
    c.store([row, column], total.to(c.dtype))


@triton.jit
def persistent_matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, ROLES: tl.constexpr):
    down = tl.cdiv(m, BM)
    for tile in tl.range(
        tl.program_id(0), down * tl.cdiv(n, BN), tl.num_programs(0), flatten=True, warp_specialize=ROLES
    ):
        row, column = tile % down * BM, tile // down * BN
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, k, 64):
            total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
        c.store([row, column], total)


@triton.jit
def double_by_tma(x, y, m, n, BLOCK: tl.constexpr):
    corner = [tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK]
    source = tl.make_tensor_descriptor(x, [m, n], [n, 1], [BLOCK, BLOCK])
    tl.make_tensor_descriptor(y, [m, n], [n, 1], [BLOCK, BLOCK]).store(corner, 2 * source.load(corner))


@triton.jit
def softmax(x, y, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    values = tl.load(x + at, columns < width, -float("inf"))
    weights = tl.exp(values - tl.max(values, 0))
    tl.store(y + at, weights / tl.sum(weights, 0), columns < width)


@triton.jit
def layer_norm(x, gain, bias, y, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside, at = columns < width, tl.program_id(0) * width + columns
    values = tl.load(x + at, inside, 0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values, 0) / width, 0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / width + 1e-5)
    tl.store(y + at, centred * scale * tl.load(gain + columns, inside) + tl.load(bias + columns, inside), inside)


@triton.jit
def attention(q, k, v, out, length, BLOCK: tl.constexpr, DIM: tl.constexpr):
    rows, dims = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, DIM)
    queries = tl.load(q + rows[:, None] * DIM + dims[None, :])
    top, weight = tl.full((BLOCK,), -float("inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, DIM), tl.float32)
    for start in range(0, length, BLOCK):
        at = (start + tl.arange(0, BLOCK))[:, None] * DIM + dims[None, :]
        scores = tl.dot(queries, tl.load(k + at).T)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = tl.dot(weights.to(tl.float16), tl.load(v + at), total * shrink[:, None])
        top, weight = new_top, weight * shrink + tl.sum(weights, 1)
    tl.store(out + rows[:, None] * DIM + dims[None, :], total / weight[:, None])


@triton.jit
def assorted(x, ordered, running, counts, transposed, waves, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK * BLOCK)
    values = tl.load(x + at)
    tl.store(ordered + at, tl.sort(values))
    tl.store(running + at, tl.cumsum(values, 0))
    tl.store(counts + tl.arange(0, 32), tl.histogram(values, 32))
    tl.store(transposed + at, tl.reshape(tl.trans(tl.reshape(values, (BLOCK, BLOCK))), (BLOCK * BLOCK,)))
    angles = values.to(tl.float32)
    tl.store(waves + at, tl.sin(angles * 1e6) + tl.erf(angles / 16) + tl.log(angles + 1))


@triton.jit
def scaled_matmul(
    a,
    b,
    a_scales,
    b_scales,
    c,
    SIZE: tl.constexpr,
    K: tl.constexpr,
    BK: tl.constexpr,
    BLOCK: tl.constexpr,
    ELEMENT: tl.constexpr,
    PER_BYTE: tl.constexpr,
):
    rows, total = tl.arange(0, SIZE)[:, None], tl.zeros((SIZE, SIZE), tl.float32)
    for start in range(0, K, BK):
        at = (rows * K + start) // PER_BYTE + tl.arange(0, BK // PER_BYTE)[None, :]
        scale_at = (rows * K + start) // BLOCK + tl.arange(0, BK // BLOCK)[None, :]
        left, right = tl.load(a + at), tl.load(b + at).T
        total = tl.dot_scaled(
            left, tl.load(a_scales + scale_at), ELEMENT, right, tl.load(b_scales + scale_at), ELEMENT, total
        )
    tl.store(c + rows * SIZE + tl.arange(0, SIZE)[None, :], total)
