"""The families of triton_layers.py."""

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv, next_power_of_2

from ..calls import triton_call
from ..families import Array, Families, Launch, output, product, table
from . import triton_layers as kernels

FAMILIES = Families("triton")
HALF, BF16 = torch.float16, torch.bfloat16


@FAMILIES.add(
    table("rows vocabulary", (2048, 50257), (64, 32000), (4096, 1000), (3, 300)),
    table("block warps", (256, 1), (512, 4), (1024, 4), (2048, 16), (4096, 4), (4096, 8), (16384, 8), (16384, 32)),
)
def triton_cross_entropy(rows: int, vocabulary: int, block: int, warps: int) -> Launch:
    def reference(logits: Tensor, labels: Tensor, _: Tensor) -> Tensor:
        return functional.cross_entropy(logits.float(), labels, reduction="none")

    function = triton_call(kernels.cross_entropy, (rows,), vocabulary, block, warps=warps)
    arrays = [Array((rows, vocabulary), BF16), Array((rows,), torch.int64, range(vocabulary)), output(rows)]
    return Launch(function, arrays, reference, 4 * rows * vocabulary)


@FAMILIES.add(
    table("tokens heads dim", (8000, 32, 128), (300, 8, 128), (4096, 12, 64), (5, 2, 16)),
    product(each=(1, 4, 16, 64), warps=(2, 8)),
)
def triton_rotary(tokens: int, heads: int, dim: int, each: int, warps: int) -> Launch:
    def reference(cosines: Tensor, sines: Tensor, x: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.float().view(tokens, heads, -1, 2))
        return torch.view_as_real(pairs * torch.complex(cosines, sines)[:, None]).flatten(2)

    function = triton_call(kernels.rotary, (cdiv(tokens, each), heads), tokens, heads, dim // 2, each, warps=warps)
    arrays = [*[Array((tokens, dim // 2))] * 2, Array((tokens, heads, dim), BF16)]
    return Launch(function, arrays, reference, 3 * tokens * heads * dim, moved=4 * tokens * dim * (heads + 1))


@FAMILIES.add(
    table("rows n", (16384, 1536), (512, 768), (4096, 5120), (3, 48)), product(each=(1, 4, 16, 128), warps=(4, 16))
)
def triton_layer_norm_backward(rows: int, n: int, each: int, warps: int) -> Launch:
    def reference(x: Tensor, dy: Tensor, w: Tensor, *_: Tensor) -> Tensor:
        x = x.float().requires_grad_()
        return torch.autograd.grad(functional.layer_norm(x, [n], w.float()), x, dy.float())[0]

    grid, block = (cdiv(rows, each),), next_power_of_2(n)
    function = triton_call(kernels.layer_norm_backward, grid, rows, n, each, block, warps=warps)
    arrays = [*[Array((rows, n), BF16)] * 2, Array((n,), BF16), Array((n,)), output(rows, n, dtype=BF16)]
    return Launch(function, arrays, reference, 16 * rows * n)


@FAMILIES.add(
    table("m n k", (16, 11008, 4096), (1, 4096, 4096), (512, 4096, 4096), (3, 64, 128)),
    table(
        "tile split",
        *(([16, 64, 64], split) for split in (1, 4, 16)),
        *(([16, 128, 128], split) for split in (1, 8)),
        *(([16, 32, 128], 2), ([16, 256, 32], 8), ([64, 64, 32], 2)),
    ),
)
def triton_int4_matmul(m: int, n: int, k: int, tile: list[int], split: int) -> Launch:
    def reference(a: Tensor, b: Tensor, scales: Tensor, _: Tensor) -> Tensor:
        codes = (b[:, None] >> 4 * torch.arange(8, device=b.device, dtype=b.dtype)[:, None] & 15).view(k, n)
        return a.float() @ ((codes - 8).half() * scales.repeat_interleave(128, 0)).float()

    function = triton_call(kernels.int4_matmul, (n // tile[1], cdiv(m, tile[0]), split), m, n, k, *tile, warps=4)
    weights = Array((k // 8, n), torch.int32, range(-(1 << 31), (1 << 31) - 1))
    arrays = [Array((m, k), HALF), weights, Array((k // 128, n), HALF), Array((m, n), fill=range(1))]
    return Launch(function, arrays, reference, 2 * m * n * k, "tensor_16")


@FAMILIES.add(
    table("sequences heads length dim", (32, 16, 1000, 128), (2, 32, 500, 64), (8, 8, 6000, 128), (2, 2, 20, 16)),
    product(keys=(16, 32, 64, 128), warps=(2, 8)),
)
def triton_paged_decode(sequences: int, heads: int, length: int, dim: int, keys: int, warps: int) -> Launch:
    def prepare(q: Tensor, k: Tensor, v: Tensor, draws: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        return q, k, v, draws.argsort().int().view(sequences, -1), out

    def reference(q: Tensor, k: Tensor, v: Tensor, pages: Tensor, _: Tensor) -> Tensor:
        k, v = (cache[pages].flatten(1, 2)[:, :length].transpose(1, 2).float() for cache in (k, v))
        return (((k * q[:, :, None]).sum(-1) * dim**-0.5).softmax(-1)[..., None] * v).sum(2)

    count, shape = sequences * cdiv(length, 16), (sequences, heads, dim)
    function = triton_call(kernels.paged_decode, (sequences, heads), length, dim, keys, warps=warps)
    arrays = [Array(shape, HALF), *[Array((count, 16, heads, dim), HALF)] * 2, Array((count,)), output(*shape)]
    return Launch(function, arrays, reference, 4 * sequences * heads * length * dim, prepare=prepare)


@FAMILIES.add(
    table("images side channels", (64, 28, 256), (1, 56, 128), (32, 112, 128), (1, 6, 64)),
    table(
        "tile warps stages",
        *(([64, 64, 32], 4, 2), ([64, 64, 64], 4, 4), ([32, 64, 64], 2, 3), ([128, 64, 32], 4, 4)),
        *(([128, 128, 32], 4, 3), ([128, 128, 64], 8, 1), ([128, 128, 64], 8, 3), ([256, 128, 64], 8, 3)),
    ),
)
def triton_conv3x3(images: int, side: int, channels: int, tile: list[int], warps: int, stages: int) -> Launch:
    def reference(x: Tensor, w: Tensor, _: Tensor) -> Tensor:
        x = functional.pad(x.float(), (0, 0, 1, 1, 1, 1))
        taps = [x[:, i : i + side, j : j + side] @ w[i, j].float() for i in range(3) for j in range(3)]
        return torch.stack(taps).sum(0).relu()

    pixels, shape = images * side * side, (images, side, side, channels)
    grid = cdiv(pixels, tile[0]), channels // tile[1]
    function = triton_call(kernels.conv3x3, grid, pixels, side, channels, *tile, warps=warps, stages=stages)
    arrays = [Array(shape, HALF), Array((3, 3, channels, channels), HALF), output(*shape, dtype=HALF)]
    return Launch(function, arrays, reference, 18 * pixels * channels**2, "tensor_16")


@FAMILIES.add(
    table("heads length dim", (64, 512, 128), (16, 32, 64), (256, 1024, 64), (1, 5, 16)),
    product(values=(8, 16, 32, 64), warps=(1, 4)),
)
def triton_linear_attention(heads: int, length: int, dim: int, values: int, warps: int) -> Launch:
    def reference(q: Tensor, k: Tensor, v: Tensor, _: Tensor) -> Tensor:
        time = torch.arange(length, device=q.device)
        return (q.float() @ k.float().mT * (0.9 ** (time[:, None] - time).clamp(min=0)).tril()) @ v.float()

    function = triton_call(kernels.linear_attention, (dim // values, heads), length, dim, values, warps=warps)
    arrays = [*[Array((heads, length, dim), BF16)] * 3, output(heads, length, dim, dtype=BF16)]
    return Launch(function, arrays, reference, 5 * heads * length * dim * dim)


@FAMILIES.add(
    table("batch m n k", (256, 200, 256, 96), (12, 128, 64, 64), (16, 1000, 1024, 512), (2, 20, 16, 16)),
    table(
        "tile warps stages",
        *(([32, 32, 32], 2, 2), ([16, 64, 16], 4, 3), ([64, 64, 32], 4, 1), ([64, 64, 32], 4, 3)),
        *(([64, 128, 16], 4, 4), ([128, 64, 32], 4, 2), ([128, 128, 32], 4, 3), ([128, 128, 32], 8, 3)),
    ),
)
def triton_batched_gelu(batch: int, m: int, n: int, k: int, tile: list[int], warps: int, stages: int) -> Launch:
    grid = cdiv(n, tile[1]), cdiv(m, tile[0]), batch
    function = triton_call(kernels.batched_gelu, grid, m, n, k, *tile, warps=warps, stages=stages)
    arrays = [Array((batch, m, k)), Array((batch, k, n)), Array((n,)), output(batch, m, n)]
    flops = 2 * batch * m * n * k
    return Launch(function, arrays, lambda a, b, c, _: functional.gelu(a @ b + c), flops, "tensor_32", tolerance=0.01)
