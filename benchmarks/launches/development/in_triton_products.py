"""The families of triton_products.py."""

import torch
from torch import Tensor
from triton import cdiv

from ..calls import triton_call
from ..families import Array, Families, Launch, output, product, table
from . import triton_products as kernels

FAMILIES = Families("triton")
HALF, BF16 = torch.float16, torch.bfloat16


@FAMILIES.add(
    table("heads length dim", (32, 2048, 128), (12, 512, 64), (16, 4096, 64), (1, 128, 32)),
    table(
        "keys queries warps stages",
        *((64, 32, 4, 2), (32, 32, 4, 2), (64, 64, 4, 1), (64, 64, 4, 3)),
        *((128, 32, 4, 3), (128, 32, 8, 3), (128, 64, 8, 1), (128, 64, 8, 3)),
    ),
)
def triton_attention_backward(
    heads: int, length: int, dim: int, keys: int, queries: int, warps: int, stages: int
) -> Launch:
    def scores(q: Tensor, k: Tensor) -> Tensor:
        return q.float() @ k.float().mT * dim**-0.5 + torch.full((length, length), -1e30, device=q.device).triu(1)

    def prepare(q: Tensor, k: Tensor, v: Tensor, do: Tensor, _: Tensor, grads: Tensor) -> tuple[Tensor, ...]:
        logits = scores(q, k)
        deltas = (logits.softmax(-1) @ v.float() * do).sum(-1)
        return q, k, v, do, torch.stack([logits.logsumexp(-1), deltas], 1), grads

    def reference(q: Tensor, k: Tensor, v: Tensor, do: Tensor, *_: Tensor) -> Tensor:
        k, v = k.float().requires_grad_(), v.float().requires_grad_()
        return torch.stack(torch.autograd.grad(scores(q, k).softmax(-1) @ v, (k, v), do.float()), 1)

    grid = length // keys, heads
    function = triton_call(kernels.attention_backward, grid, length, dim, keys, queries, warps=warps, stages=stages)
    inputs = [*[Array((heads, length, dim), HALF)] * 4, Array((heads, 2, length))]
    arrays, flops = [*inputs, output(heads, 2, length, dim, dtype=HALF)], 4 * heads * length**2 * dim
    return Launch(function, arrays, reference, flops, "tensor_16", prepare=prepare, tolerance=0.03)


@FAMILIES.add(
    table("tokens experts n k", (2048, 16, 2816, 2048), (64, 32, 1024, 2048), (4096, 8, 4096, 4096), (20, 3, 256, 128)),
    table(
        "tile warps stages",
        *(([16, 64, 64], 4, 3), ([32, 128, 128], 4, 3), ([64, 64, 32], 4, 3), ([64, 128, 64], 4, 4)),
        *(([64, 256, 64], 8, 3), ([128, 128, 64], 4, 3), ([128, 128, 64], 8, 4), ([128, 256, 64], 8, 4)),
    ),
)
def triton_expert_matmul(tokens: int, experts: int, n: int, k: int, tile: list[int], warps: int, stages: int) -> Launch:
    choices, rows = 2 * tokens, tile[0]
    most = cdiv(
        choices + experts * (rows - 1), rows
    )  # The host does not know the counts, so it launches for the worst.

    def prepare(x: Tensor, w: Tensor, chosen: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        order, owners, first = chosen.new_full((most * rows,), choices), chosen.new_full((most,), -1), 0
        for expert in range(experts):
            (own,) = torch.where(chosen == expert)
            order[first * rows :][: len(own)], owners[first:][: cdiv(len(own), rows)] = own, expert
            first += cdiv(len(own), rows)
        return x, w, order, owners, out

    def reference(x: Tensor, w: Tensor, order: Tensor, owners: Tensor, out: Tensor) -> Tensor:
        made, owner = torch.zeros_like(out, dtype=torch.float32), owners.repeat_interleave(rows)
        for expert in range(experts):
            own = order[(owner == expert) & (order < choices)]
            made[own] = x[own // 2].float() @ w[expert].float().T
        return made

    function = triton_call(
        kernels.expert_matmul, (n // tile[1], most), choices, n, k, *tile, warps=warps, stages=stages
    )
    inputs = [Array((tokens, k), BF16), Array((experts, n, k), BF16), Array((choices,), torch.int32, range(experts))]
    arrays = [*inputs, output(choices, n, dtype=BF16)]
    return Launch(function, arrays, reference, 2 * choices * n * k, "tensor_16", prepare=prepare)


@FAMILIES.add(
    table("m n k", (4096, 7168, 2048), (128, 4096, 7168), (1024, 1536, 1024), (128, 256, 256)),
    table(
        "rows columns warps stages",
        *((64, 64, 4, 3), (32, 64, 4, 4), (64, 32, 4, 5), (64, 128, 4, 2)),
        *((64, 128, 4, 4), (128, 64, 4, 3), (128, 128, 8, 3), (64, 256, 8, 3)),
    ),
)
def triton_scaled_matmul(m: int, n: int, k: int, rows: int, columns: int, warps: int, stages: int) -> Launch:
    def prepare(a: Tensor, b: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        return a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), *others

    def reference(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, _: Tensor) -> Tensor:
        weights = b.float() * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return a.float() * a_scales.repeat_interleave(128, 1) @ weights.T

    grid = n // columns, m // rows
    function = triton_call(kernels.scaled_matmul, grid, n, k, rows, columns, warps=warps, stages=stages)
    scales = [Array((count, k // 128), fill="uniform") for count in (m, n // 128)]
    arrays = [Array((m, k), HALF), Array((n, k), HALF), *scales, output(m, n, dtype=BF16)]
    moved = (m + n) * k + 2 * m * n + sum(array.nbytes for array in scales)
    return Launch(function, arrays, reference, 2 * m * n * k, "tensor_8", moved, prepare)


@FAMILIES.add(
    table("heads length dim", (64, 2048, 128), (8, 512, 64), (256, 1024, 64), (1, 128, 64)),
    [
        *product(chunk=(32,), values=(32, 64), stages=(1, 3)),
        # With one stage, the machine code from Triton 3.6's assembler faults at this tile, though the PTX is right.
        *product(chunk=(64,), values=(32,), stages=(2, 3)),
        *product(chunk=(64,), values=(64,), stages=(1, 3)),
    ],
)
def triton_retention(heads: int, length: int, dim: int, chunk: int, values: int, stages: int) -> Launch:
    def reference(q: Tensor, k: Tensor, v: Tensor, _: Tensor) -> Tensor:
        time = torch.arange(length, device=q.device)
        return (q.float() @ k.float().mT * ((time - time[:, None]) / 32).exp2().tril()) @ v.float()

    grid, shape = (dim // values, heads), (heads, length, dim)
    function = triton_call(kernels.retention, grid, length, dim, chunk, values, warps=4, stages=stages)
    arrays = [*[Array(shape, HALF)] * 3, output(*shape, dtype=HALF)]
    return Launch(function, arrays, reference, 4 * heads * length * dim * dim, "tensor_16", tolerance=0.01)


@FAMILIES.add(
    table("heads group length dim", (128, 4, 4096, 128), (8, 8, 2048, 64), (32, 8, 32768, 128), (1, 4, 1024, 32)),
    product(split=(2, 16), keys=(32, 64), stages=(1, 3)),
)
def triton_split_decode(heads: int, group: int, length: int, dim: int, split: int, keys: int, stages: int) -> Launch:
    def reference(q: Tensor, k: Tensor, v: Tensor, *_: Tensor) -> Tensor:
        k, v = (cache.float().view(heads, split, -1, dim) for cache in (k, v))
        return (q.float()[:, None] @ k.mT * dim**-0.5).softmax(-1) @ v

    span = length // split
    function = triton_call(kernels.split_decode, (split, heads), group, span, dim, keys, warps=4, stages=stages)
    inputs = [Array((heads, group, dim), BF16), *[Array((heads, length, dim), BF16)] * 2]
    arrays = [*inputs, output(heads, split, group), output(heads, split, group, dim)]
    return Launch(function, arrays, reference, 4 * heads * group * length * dim, "tensor_16", tolerance=0.03)


@FAMILIES.add(
    table(
        "m words k split", (4096, 32768, 1024, 16), (256, 8192, 512, 32), (2048, 49152, 2048, 16), (128, 512, 128, 1)
    ),
    table(
        "tile warps stages",
        *(([64, 64, 64], 4, 3), ([64, 128, 32], 4, 4), ([64, 256, 64], 8, 3), ([128, 64, 64], 4, 4)),
        *(([128, 128, 32], 4, 4), ([128, 128, 64], 4, 2), ([128, 128, 64], 8, 3), ([128, 256, 64], 8, 3)),
    ),
)
def triton_linear_logsumexp(m: int, words: int, k: int, split: int, tile: list[int], warps: int, stages: int) -> Launch:
    grid = m // tile[0], split
    return Launch(
        triton_call(kernels.linear_logsumexp, grid, words // split, k, *tile, warps=warps, stages=stages),
        [Array((m, k), BF16), Array((words, k), BF16), output(m, split)],
        lambda x, w, _: (x.float() @ w.float().T).view(m, split, -1).logsumexp(-1),
        2 * m * words * k,
        "tensor_16",
        prepare=lambda x, *others: (x * 3 / k**0.5, *others),
    )
