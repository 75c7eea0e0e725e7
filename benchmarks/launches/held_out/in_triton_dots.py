"""The families of triton_linear.py and triton_mixers.py."""

import itertools
import random

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2
from triton.tools.tensor_descriptor import TensorDescriptor

from ..calls import triton_call
from ..families import Array, Families, Launch, output, table
from . import triton_linear as linear
from . import triton_mixers as mixers

FAMILIES = Families("triton")
HALF, BF16 = torch.float16, torch.bfloat16


def _packed(sequences: int, longest: int) -> list[int]:
    """Where each sequence starts, and where the last ends. The first is the longest, and the others are drawn."""
    rng = random.Random(0)
    return [0, *itertools.accumulate([longest, *(rng.randint(1, longest) for _ in range(sequences - 1))])]


def _indices(count: int) -> Array:
    """Zeros, which `prepare` may replace."""
    return Array((count,), torch.int32, range(1))


@FAMILIES.add(
    table("m n k", (3000, 1000, 1200), (200, 300, 784), (8192, 2048, 1024), (20, 24, 40)),
    table(
        "tile precision warps stages",
        *(([64, 64, 32], "tf32", 4, 3), ([32, 32, 32], "tf32", 2, 2), ([128, 64, 32], "tf32", 4, 4)),
        *(([128, 128, 32], "tf32", 8, 3), ([64, 64, 32], "tf32x3", 4, 3), ([32, 64, 32], "ieee", 4, 2)),
        *(([64, 64, 16], "ieee", 4, 3), ([128, 128, 16], "ieee", 8, 3)),
    ),
)
def triton_float_linear(m: int, n: int, k: int, tile: list[int], precision: str, warps: int, stages: int) -> Launch:
    grid = cdiv(m, tile[0]), cdiv(n, tile[1])
    return Launch(
        triton_call(linear.float_linear, grid, m, n, k, *tile, precision, warps=warps, stages=stages),
        [Array((m, k)), Array((k, n)), Array((n,)), output(m, n)],
        lambda x, w, bias, _: (x @ w + bias).relu(),
        2 * m * n * k,
        "fp32" if precision == "ieee" else "tensor_32",
        tolerance=0.01,
    )


@FAMILIES.add(
    table("m n k", (2000, 6144, 4096), (96, 2048, 2048), (8192, 14336, 4096), (70, 256, 256)),
    table(
        "tile per_sm warps stages",
        *(([128, 128, 128], 1, 8, 4), ([64, 64, 128], 4, 4, 3), ([64, 128, 64], 2, 4, 4), ([64, 128, 256], 1, 4, 3)),
        *(([128, 128, 64], 2, 4, 3), ([128, 128, 128], 2, 8, 2), ([128, 256, 128], 1, 8, 3), ([256, 128, 64], 1, 8, 4)),
    ),
)
def triton_persistent_int8(m: int, n: int, k: int, tile: list[int], per_sm: int, warps: int, stages: int) -> Launch:
    def reference(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, _: Tensor) -> Tensor:
        return a.float() @ b.float().T * a_scales[:, None] * b_scales

    grid = (min(132 * per_sm, cdiv(m, tile[0]) * (n // tile[1])),)
    function = triton_call(linear.persistent_int8, grid, m, n, k, *tile, warps=warps, stages=stages)
    codes = [Array((rows, k), torch.int8, range(-127, 128)) for rows in (m, n)]
    arrays = [*codes, *(Array((rows,), fill="uniform") for rows in (m, n)), output(m, n, dtype=BF16)]
    return Launch(function, arrays, reference, 2 * m * n * k, "tensor_8")


@FAMILIES.add(
    table("m n k", (24, 4096, 14336), (4, 1024, 4096), (64, 8192, 28672), (3, 128, 1024)),
    table(
        "columns depth split stages",
        *((64, 128, 4, 3), (32, 256, 1, 4), (64, 64, 1, 3), (32, 64, 2, 4)),
        *((64, 128, 2, 5), (64, 64, 8, 2), (128, 64, 8, 4), (128, 64, 16, 3)),
    ),
)
def triton_split_k(m: int, n: int, k: int, columns: int, depth: int, split: int, stages: int) -> Launch:
    grid, tile = (n // columns, split), (max(next_power_of_2(m), 16), columns, depth)
    return Launch(
        triton_call(linear.split_k, grid, m, n, k, *tile, split, warps=4, stages=stages),
        [Array((m, k), HALF), Array((n, k), HALF), output(split, m, n), _indices(grid[0]), output(m, n, dtype=HALF)],
        lambda x, w, *_: x.float() @ w.float().T,
        2 * m * n * k,
        "tensor_16",
        moved=2 * (m * k + n * k + m * n),
    )


@FAMILIES.add(
    table(
        "m n k size percent",
        *((2048, 4096, 4096, 64, 20), (256, 3072, 768, 32, 30), (8192, 8192, 8192, 64, 10), (256, 64, 128, 32, 60)),
    ),
    table(
        "rows warps stages",
        *((64, 4, 3), (16, 2, 2), (32, 4, 3), (64, 4, 1), (128, 4, 2), (128, 4, 5), (128, 8, 3), (256, 8, 3)),
    ),
)
def triton_block_sparse(m: int, n: int, k: int, size: int, percent: int, rows: int, warps: int, stages: int) -> Launch:
    rng = random.Random(0)
    bands = [[place for place in range(k // size) if 100 * rng.random() < percent] for _ in range(n // size)]
    firsts, kept = [0, *itertools.accumulate(map(len, bands))], list(itertools.chain(*bands))

    def prepare(x: Tensor, blocks: Tensor, starts: Tensor, places: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        return x, blocks, starts.new_tensor(firsts), places.new_tensor(kept), out

    def reference(x: Tensor, blocks: Tensor, starts: Tensor, places: Tensor, _: Tensor) -> Tensor:
        w = blocks.new_zeros(n // size, k // size, size, size)
        w[torch.repeat_interleave(starts.diff()), places] = blocks
        return x.float() @ w.transpose(1, 2).reshape(n, k).float().T

    function = triton_call(linear.block_sparse, (n // size, m // rows), n, k, size, rows, warps=warps, stages=stages)
    weights = [Array((len(kept), size, size), HALF), _indices(len(firsts)), _indices(len(kept))]
    arrays = [Array((m, k), HALF), *weights, output(m, n, dtype=HALF)]
    return Launch(function, arrays, reference, 2 * m * len(kept) * size**2, "tensor_16", prepare=prepare)


@FAMILIES.add(
    table("requests longest n rank", (16, 600, 4096, 16), (48, 1, 4096, 32), (12, 2048, 11008, 64), (2, 20, 80, 16)),
    table(
        "rows columns warps",
        *((64, 128, 4), (16, 64, 2), (16, 256, 4), (32, 32, 4)),
        *((32, 128, 4), (64, 64, 4), (64, 256, 8), (128, 128, 8)),
    ),
)
def triton_lora_expand(requests: int, longest: int, n: int, rank: int, rows: int, columns: int, warps: int) -> Launch:
    firsts = _packed(requests, longest)

    def prepare(*arrays: Tensor) -> tuple[Tensor, ...]:
        return *arrays[:-2], arrays[-2].new_tensor(firsts), arrays[-1]

    def reference(x: Tensor, w: Tensor, base: Tensor, adapters: Tensor, starts: Tensor, _: Tensor) -> Tensor:
        parts = zip(x.float().split(starts.diff().tolist()), w[adapters].float(), strict=True)
        return base + torch.cat([own @ weights.T for own, weights in parts])

    grid, tokens = (cdiv(n, columns), cdiv(longest, rows), requests), firsts[-1]
    function = triton_call(linear.lora_expand, grid, n, rank, rows, columns, warps=warps)
    inputs = [Array((tokens, rank), BF16), Array((4, n, rank), BF16), Array((tokens, n), BF16)]
    arrays = [*inputs, Array((requests,), torch.int32, range(4)), _indices(requests + 1), output(tokens, n, dtype=BF16)]
    return Launch(function, arrays, reference, 2 * tokens * n * rank, "tensor_16", prepare=prepare)


@FAMILIES.add(
    table("batch n k", (4, 2048, 2048), (1, 768, 3072), (2, 4096, 11008), (1, 256, 128)),
    table(
        "side depth warps stages",
        *((128, 64, 4, 3), (32, 128, 4, 3), (64, 32, 4, 4), (64, 64, 4, 3)),
        *((64, 128, 4, 4), (128, 32, 4, 5), (128, 64, 8, 4), (128, 128, 8, 2)),
    ),
)
def triton_symmetric_product(batch: int, n: int, k: int, side: int, depth: int, warps: int, stages: int) -> Launch:
    grid = n // side, n // side, batch
    call = triton_call(linear.symmetric_product, grid, n, k, side, depth, warps=warps, stages=stages)

    def function(x: Tensor, out: Tensor) -> Tensor:
        source = TensorDescriptor.from_tensor(x.view(-1, k), [side, depth])
        call(source, TensorDescriptor.from_tensor(out.view(-1, n), [side, side]))
        return out

    arrays = [Array((batch, n, k), BF16), output(batch, n, n, dtype=BF16)]
    return Launch(function, arrays, lambda x, _: x.float() @ x.float().mT, batch * n * (n + 1) * k, "tensor_16")


@FAMILIES.add(
    table(
        "sequences longest heads dim window",
        *((8, 2000, 32, 128, 512), (4, 300, 8, 64, 128), (16, 4096, 16, 128, 2048), (2, 70, 4, 32, 20)),
    ),
    table(
        "queries keys warps stages",
        *((64, 64, 4, 2), (16, 64, 4, 2), (32, 32, 2, 2), (64, 32, 4, 3)),
        *((64, 128, 4, 1), (128, 32, 4, 2), (128, 64, 8, 3), (128, 128, 8, 2)),
    ),
)
def triton_sliding_attention(
    sequences: int, longest: int, heads: int, dim: int, window: int, queries: int, keys: int, warps: int, stages: int
) -> Launch:
    firsts = _packed(sequences, longest)
    lengths = [end - first for first, end in itertools.pairwise(firsts)]

    def prepare(q: Tensor, k: Tensor, v: Tensor, starts: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        return q, k, v, starts.new_tensor(firsts), out

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = (x.float().transpose(0, 1).repeat_interleave(heads // x.shape[1], 0) for x in (q, k, v))
        seen = q.new_ones(q.shape[1], q.shape[1], dtype=torch.bool).tril().triu(1 - window)
        scores = (q * (dim**-0.5 / 50) @ k.mT).tanh_().mul_(50).masked_fill_(~seen, -torch.inf)
        return (scores.softmax(-1) @ v).transpose(0, 1)

    def reference(q: Tensor, k: Tensor, v: Tensor, *_: Tensor) -> Tensor:
        return torch.cat(list(map(attend, q.split(lengths), k.split(lengths), v.split(lengths))))

    grid, shape = (cdiv(longest, queries), heads, sequences), (firsts[-1], heads, dim)
    scalars = heads, window, dim, queries, keys
    function = triton_call(mixers.sliding_attention, grid, *scalars, warps=warps, stages=stages)
    cache = Array((firsts[-1], heads // 4, dim), BF16)
    arrays = [Array(shape, BF16), cache, cache, _indices(sequences + 1), output(*shape, dtype=BF16)]
    flops = 4 * heads * dim * sum(min(time + 1, window) for length in lengths for time in range(length))
    # A sequence's first rows average few values, so they round far more coarsely than the typical result.
    return Launch(function, arrays, reference, flops, "tensor_16", prepare=prepare, tolerance=0.04, outliers=1e-5)


@FAMILIES.add(
    table("windows heads tokens", (1024, 6, 49), (8, 24, 49), (8192, 4, 64), (8, 1, 49)),
    table("each warps stages", (1, 4, 1), (1, 1, 1), (1, 2, 1), (1, 8, 1), (2, 4, 2), (4, 2, 2), (8, 4, 1), (8, 4, 3)),
)
def triton_swin_attention(windows: int, heads: int, tokens: int, each: int, warps: int, stages: int) -> Launch:
    def reference(qkv: Tensor, bias: Tensor, _: Tensor) -> Tensor:
        q, k, v = qkv.float().permute(2, 0, 3, 1, 4)
        return ((q @ k.mT * 32**-0.5 + bias).softmax(-1) @ v).transpose(1, 2)

    grid = heads, windows // each
    function = triton_call(mixers.swin_attention, grid, heads, tokens, each, warps=warps, stages=stages)
    inputs = [Array((windows, tokens, 3, heads, 32), HALF), Array((heads, tokens, tokens))]
    arrays = [*inputs, output(windows, tokens, heads, 32, dtype=HALF)]
    return Launch(function, arrays, reference, 128 * windows * heads * tokens**2, "tensor_16", tolerance=0.01)


@FAMILIES.add(
    table("chunks heads modes", (32, 64, 128), (4, 24, 128), (256, 80, 128), (1, 2, 128)),
    table(
        "tile warps stages",
        *(([64, 64, 32], 4, 4), ([32, 32, 32], 2, 3), ([32, 64, 32], 2, 5), ([32, 128, 64], 4, 3)),
        *(([64, 32, 64], 4, 2), ([64, 64, 128], 4, 1), ([64, 128, 32], 4, 4), ([64, 128, 64], 8, 3)),
    ),
)
def triton_chunk_state(chunks: int, heads: int, modes: int, tile: list[int], warps: int, stages: int) -> Launch:
    def prepare(x: Tensor, b: Tensor, steps: Tensor, _: Tensor, states: Tensor) -> tuple[Tensor, ...]:
        return x, b, steps, steps.cumsum(-1) / -50, states

    def reference(x: Tensor, b: Tensor, steps: Tensor, decays: Tensor, _: Tensor) -> Tensor:
        scales = (decays[..., -1:] - decays).exp() * steps
        return torch.einsum("cthd,ctn->chdn", x * scales.mT[..., None], b.float())

    grid = 64 // tile[0] * (modes // tile[1]), chunks, heads
    function = triton_call(mixers.chunk_state, grid, heads, modes, *tile, warps=warps, stages=stages)
    inputs = [Array((chunks, 256, heads, 64), BF16), Array((chunks, 256, modes), BF16)]
    arrays = [*inputs, *[Array((chunks, heads, 256), fill="uniform")] * 2, output(chunks, heads, 64, modes)]
    flops = 2 * chunks * heads * 256 * 64 * modes
    return Launch(function, arrays, reference, flops, "tensor_16", prepare=prepare, tolerance=0.03)
