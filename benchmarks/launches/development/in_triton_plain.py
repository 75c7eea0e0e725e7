"""The families of triton_plain.py."""

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv, next_power_of_2

from ..calls import triton_call
from ..families import Array, Families, Launch, output, product, table
from . import triton_plain as kernels

FAMILIES = Families("triton")
HALF, BF16 = torch.float16, torch.bfloat16


@FAMILIES.add(
    table("images channels pixels", (16, 320, 4096), (2, 1280, 64), (4, 128, 262144), (1, 64, 48)),
    table("block warps", (256, 2), (512, 4), (1024, 4), (1024, 8), (2048, 8), (4096, 8), (4096, 16), (8192, 32)),
)
def triton_group_norm(images: int, channels: int, pixels: int, block: int, warps: int) -> Launch:
    def reference(x: Tensor, w: Tensor, b: Tensor, _: Tensor) -> Tensor:
        return functional.silu(functional.group_norm(x.float(), 32, w.float(), b.float()))

    shape = images, channels, pixels
    function = triton_call(kernels.group_norm, (32, images), channels // 32, pixels, block, warps=warps)
    arrays = [Array(shape, HALF), *[Array((channels,), HALF)] * 2, output(*shape, dtype=HALF)]
    return Launch(function, arrays, reference, 12 * images * channels * pixels)


@FAMILIES.add(
    table("rows n", (8192, 5120), (32, 4096), (32768, 1024), (4, 80)), product(each=(1, 2), warps=(4, 8, 16, 32))
)
def triton_quantize_tokens(rows: int, n: int, each: int, warps: int) -> Launch:
    def reference(x: Tensor, smoothing: Tensor, *_: Tensor) -> Tensor:
        values = x * smoothing
        return (127 * values / values.abs().amax(1, keepdim=True)).round()

    function = triton_call(kernels.quantize_tokens, (rows // each,), n, each, next_power_of_2(n), warps=warps)
    arrays = [Array((rows, n), BF16), Array((n,), fill="uniform"), output(rows), output(rows, n, dtype=torch.int8)]
    return Launch(function, arrays, reference, 5 * rows * n, outliers=0.001)


@FAMILIES.add(
    table("tokens experts k", (16384, 128, 8), (256, 64, 6), (65536, 8, 2), (32, 8, 2)),
    product(each=(1, 4, 16, 32), warps=(1, 4)),
)
def triton_route(tokens: int, experts: int, k: int, each: int, warps: int) -> Launch:
    function = triton_call(kernels.route, (tokens // each,), experts, k, each, warps=warps)
    arrays = [Array((tokens, experts)), output(tokens, k), output(tokens, k, dtype=torch.int32)]
    return Launch(function, arrays, lambda x, *_: x.topk(k).indices, tokens * experts * (4 + 2 * k), outliers=0.002)


@FAMILIES.add(
    table("batch length width", (8, 2048, 4096), (1, 300, 1536), (4, 8000, 5120), (2, 10, 256)),
    product(times=(8, 32), block=(64, 256), warps=(4, 8)),
)
def triton_causal_conv(batch: int, length: int, width: int, times: int, block: int, warps: int) -> Launch:
    def reference(x: Tensor, w: Tensor, _: Tensor) -> Tensor:
        sums = x * w[0].float()
        for lag in 1, 2, 3:
            sums[:, lag:] += x[:, :-lag] * w[lag].float()
        return functional.silu(sums)

    grid, shape = (width // block, cdiv(length, times), batch), (batch, length, width)
    function = triton_call(kernels.causal_conv, grid, length, width, times, block, warps=warps)
    arrays = [Array(shape, BF16), Array((4, width), BF16), output(*shape, dtype=BF16)]
    return Launch(function, arrays, reference, 12 * batch * length * width)


@FAMILIES.add(
    table("channels length", (4096, 1024), (768, 256), (1536, 4096), (2, 256)),
    product(chunk=(32, 64, 128, 256), warps=(2, 8)),
)
def triton_selective_scan(channels: int, length: int, chunk: int, warps: int) -> Launch:
    def reference(u: Tensor, steps: Tensor, rates: Tensor, b: Tensor, c: Tensor, _: Tensor) -> Tensor:
        fades, states = (-steps[:, None] * rates[..., None]).exp(), (steps * u)[:, None] * b
        for lag in (1 << power for power in range(length.bit_length() - 1)):
            states[..., lag:] += fades[..., lag:] * states[..., :-lag]
            fades[..., lag:] = fades[..., lag:] * fades[..., :-lag]
        return (states * c).sum(1)

    function, shape = triton_call(kernels.selective_scan, (channels,), length, chunk, warps=warps), (channels, length)
    own = [Array(shape, HALF), Array(shape, fill="uniform"), Array((channels, 16), fill="uniform")]
    arrays = [*own, *[Array((16, length), HALF)] * 2, output(*shape, dtype=HALF)]
    return Launch(function, arrays, reference, 7 * 16 * channels * length)


@FAMILIES.add(
    table("n", 4096 * 11008, 128 * 3072, 2048 * 4096, 300), product(block=(256, 1024, 2048, 4096), warps=(4, 8))
)
def triton_geglu_backward(n: int, block: int, warps: int) -> Launch:
    def reference(gate: Tensor, up: Tensor, dy: Tensor, _: Tensor) -> Tensor:
        gate, up = gate.float().requires_grad_(), up.float().requires_grad_()
        return torch.stack(torch.autograd.grad(functional.gelu(gate) * up, (gate, up), dy.float()))

    function = triton_call(kernels.geglu_backward, (cdiv(n, block),), n, block, warps=warps)
    return Launch(function, [*[Array((n,), BF16)] * 3, output(2, n, dtype=BF16)], reference, 25 * n)


@FAMILIES.add(
    table(
        "rows dim bags mean",
        (1_000_000, 128, 16384, 30),
        (20_000, 32, 512, 10),
        (200_000, 64, 65536, 80),
        (9, 16, 4, 5),
    ),
    product(ids=(1, 4, 16, 32), warps=(1, 4)),
)
def triton_embedding_bag(rows: int, dim: int, bags: int, mean: int, ids: int, warps: int) -> Launch:
    """The bags' ends are drawn at random, so their sizes are about exponential."""
    count = bags * mean

    def prepare(weights: Tensor, named: Tensor, cuts: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        return weights, named, functional.pad(functional.pad(cuts.sort().values, (1, 0)), (0, 1), value=count), out

    def reference(weights: Tensor, named: Tensor, starts: Tensor, _: Tensor) -> Tensor:
        return functional.embedding_bag(named, weights, starts[:-1], mode="sum")

    function = triton_call(kernels.embedding_bag, (bags,), dim, ids, warps=warps)
    indices = [Array((count,), torch.int32, range(rows)), Array((bags - 1,), torch.int32, range(count))]
    distinct = round(rows * (1 - (1 - 1 / rows) ** count))  # the rows that are expected to be drawn
    arrays, moved = [Array((rows, dim)), *indices, output(bags, dim)], 4 * (dim * (distinct + bags) + count + bags)
    return Launch(function, arrays, reference, count * dim, moved=moved, prepare=prepare)


@FAMILIES.add(
    table("rows n", (16384, 512), (1024, 64), (8192, 2048), (4, 32)), product(each=(1, 4), warps=(2, 4, 8, 16))
)
def triton_sort_rows(rows: int, n: int, each: int, warps: int) -> Launch:
    function, stages = triton_call(kernels.sort_rows, (rows // each,), n, each, warps=warps), n.bit_length() - 1
    flops = rows * n * stages * (stages + 1) // 2
    return Launch(function, [Array((rows, n)), output(rows, n)], lambda x, _: x.sort(descending=True).values, flops)


@FAMILIES.add(
    table("n dim", (2048, 256), (256, 64), (4096, 512), (128, 6)),
    [
        {**shape, "unroll": unroll}
        for shape in table("rows columns warps", (32, 32, 4), (64, 64, 4), (64, 128, 4), (128, 128, 8))
        for unroll in (1, 4)
    ],
)
def triton_manhattan(n: int, dim: int, rows: int, columns: int, warps: int, unroll: int) -> Launch:
    def reference(x: Tensor, y: Tensor, out: Tensor) -> Tensor:
        sums = torch.zeros_like(out)
        for a, b in zip(x, y, strict=True):
            sums += (a[:, None] - b).abs()
        return sums

    function = triton_call(kernels.manhattan, (n // columns, n // rows), n, dim, rows, columns, unroll, warps=warps)
    return Launch(function, [*[Array((dim, n))] * 2, output(n, n)], reference, 2 * n * n * dim)
