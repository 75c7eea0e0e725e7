"""The families of language.cu and matrices.cu."""

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from ..calls import cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
LANGUAGE, MATRICES = "development/language", "development/matrices"
HALF, BF16 = torch.float16, torch.bfloat16


@FAMILIES.add(
    table("rows columns", (8192, 3072), (64, 4096), (16384, 8192), (5, 72)),
    product(width=(1, 2, 4, 8), threads=(128, 512)),
)
def bias_gelu(rows: int, columns: int, width: int, threads: int) -> Launch:
    def reference(x: Tensor, bias: Tensor, _: Tensor) -> Tensor:
        return functional.gelu(x.float() + bias, approximate="tanh")

    function = cuda_call(LANGUAGE, f"bias_gelu<{width}>", cdiv(rows * columns, width * threads), threads, rows, columns)
    arrays = [Array((rows, columns), HALF), Array((columns,), HALF), output(rows, columns, dtype=HALF)]
    return Launch(function, arrays, reference, 10 * rows * columns)


@FAMILIES.add(
    table("tokens heads dim pages", (4096, 8, 128, 1024), (64, 8, 128, 256), (16384, 32, 64, 1024), (5, 2, 16, 2)),
    product(width=(1, 8), threads=(64, 128, 256, 512)),
)
def cache_append(tokens: int, heads: int, dim: int, pages: int, width: int, threads: int) -> Launch:
    def prepare(fresh: Tensor, draws: Tensor, cache: Tensor) -> tuple[Tensor, ...]:
        return fresh, draws.argsort()[:tokens].clone(), cache

    def reference(fresh: Tensor, slots: Tensor, cache: Tensor) -> Tensor:
        filled = cache.clone()
        filled[slots // 16, :, slots % 16] = fresh
        return filled

    function = cuda_call(LANGUAGE, f"cache_append<{width}>", tokens, threads, heads, dim)
    arrays = [Array((tokens, 2 * heads, dim), HALF), Array((16 * pages,)), Array((pages, 2 * heads, 16, dim), HALF)]
    return Launch(function, arrays, reference, moved=8 * tokens * (heads * dim + 1), prepare=prepare)


@FAMILIES.add(
    table("n k", (14336, 4096), (2048, 2048), (28672, 8192), (32, 320)),
    product(words=(1, 4), rows=(1, 4), warps=(2, 8)),
)
def codebook_gemv(n: int, k: int, words: int, rows: int, warps: int) -> Launch:
    def reference(codes: Tensor, scales: Tensor, levels: Tensor, x: Tensor, _: Tensor) -> Tensor:
        weights = torch.stack([levels[codes >> shift & 15] for shift in range(0, 32, 4)], -1)
        return (weights.view(n, -1, 64) * scales[..., None]).view(n, k) @ x.float()

    function = cuda_call(LANGUAGE, f"codebook_gemv<{words}, {rows}>", n // (rows * warps), 32 * warps, k)
    codes = Array((n, k // 8), torch.int32, range(-(1 << 31), (1 << 31) - 1))
    arrays = [codes, Array((n, k // 64)), Array((16,)), Array((k,), HALF), output(n)]
    return Launch(function, arrays, reference, 2 * n * k)


@FAMILIES.add(
    table("rows vocabulary k", (256, 128256, 8), (8, 32000, 4), (2048, 50304, 2), (2, 700, 4)),
    product(width=(1, 4), threads=(128, 256, 512, 1024)),
)
def top_k(rows: int, vocabulary: int, k: int, width: int, threads: int) -> Launch:
    function = cuda_call(LANGUAGE, f"top_k<{k}, {width}>", rows, threads, vocabulary)
    arrays = [Array((rows, vocabulary)), output(rows, k, dtype=torch.int32)]
    return Launch(function, arrays, lambda x, _: x.topk(k).indices, rows * vocabulary, outliers=0.002)


@FAMILIES.add(
    table("images channels pixels", (64, 256, 3136), (32, 512, 49), (64, 64, 12544), (5, 2, 70)),
    table("x y", (32, 4), (32, 16), (64, 1), (64, 8), (128, 4), (256, 1), (512, 1), (256, 4)),
)
def channel_moments(images: int, channels: int, pixels: int, x: int, y: int) -> Launch:
    def reference(values: Tensor, _: Tensor) -> Tensor:
        return torch.stack([values.mean((0, 2)), values.var((0, 2), correction=0)], 1)

    function = cuda_call(LANGUAGE, "channel_moments", channels, (x, y), images, pixels)
    arrays = [Array((images, channels, pixels)), output(channels, 2)]
    return Launch(function, arrays, reference, 6 * images * channels * pixels)


@FAMILIES.add(
    table("rows n", (8192, 4096), (32, 2048), (65536, 1024), (2, 1024)),
    product(shuffle=(1, 0), threads=(64, 128, 256, 512)),
)
def hadamard(rows: int, n: int, shuffle: int, threads: int) -> Launch:
    def reference(x: Tensor, _: Tensor) -> Tensor:
        x = x.float()
        for _step in range(n.bit_length() - 1):
            x = torch.cat([x[:, ::2] + x[:, 1::2], x[:, ::2] - x[:, 1::2]], 1)
        return x / n**0.5

    function = cuda_call(LANGUAGE, f"hadamard<{n}, {threads}, {shuffle}>", rows, threads)
    return Launch(function, [Array((rows, n), BF16), output(rows, n, dtype=BF16)], reference, rows * n * n.bit_length())


@FAMILIES.add(
    table("heads length dim", (64, 2048, 128), (12, 512, 64), (32, 4096, 64), (1, 128, 64)),
    product(warps=(4, 8), keys=(32, 64), stages=(2, 1)),
)
def causal_attention(heads: int, length: int, dim: int, warps: int, keys: int, stages: int) -> Launch:
    def reference(q: Tensor, k: Tensor, v: Tensor, _: Tensor) -> Tensor:
        q, k, v = (x[None].float() for x in (q, k, v))
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)[0]

    name, shape = f"causal_attention<{dim}, {warps}, {keys}, {stages}>", (heads, length, dim)
    grid, shared = (length // (16 * warps), heads), stages * 4 * keys * (dim + 8)
    function = cuda_call(MATRICES, name, grid, 32 * warps, length, shared=shared)
    arrays = [*[Array(shape, HALF)] * 3, output(*shape, dtype=HALF)]
    return Launch(function, arrays, reference, 2 * heads * length**2 * dim, "tensor_16", tolerance=0.02)


@FAMILIES.add(
    table("m n k", (16, 14336, 4096), (8, 2048, 2048), (32, 8192, 28672), (16, 32, 320)),
    product(tiles=(1, 2), warps=(2, 4, 8, 16)),
)
def int8_weights(m: int, n: int, k: int, tiles: int, warps: int) -> Launch:
    name, shared = f"int8_weights<{m}, {tiles}>", 64 * warps * m * tiles
    function = cuda_call(MATRICES, name, n // (16 * tiles), 32 * warps, n, k, shared=shared)
    return Launch(
        function,
        [Array((m, k), HALF), Array((n, k), torch.int8, range(-128, 128)), Array((n,)), output(m, n, dtype=HALF)],
        lambda x, weights, scales, _: x.float() @ weights.float().T * scales,
        2 * m * n * k,
        "tensor_16",
        prepare=lambda x, weights, scales, out: (x, weights, scales / 128, out),
    )


@FAMILIES.add(
    table("rows layers", (1 << 20, 4), (16384, 2), (1 << 21, 8), (512, 2)),
    product(tiles=(1, 4), warps=(2, 8), pad=(8, 0)),
)
def fused_mlp(rows: int, layers: int, tiles: int, warps: int, pad: int) -> Launch:
    def reference(x: Tensor, weights: Tensor, _: Tensor) -> Tensor:
        for layer in weights:
            x = (x.float() @ layer.float().T).relu()
        return x

    each = 16 * tiles * warps
    name, shared = f"fused_mlp<{tiles}, {pad}>", 2 * each * (64 + pad)
    return Launch(
        cuda_call(MATRICES, name, rows // each, 32 * warps, layers, shared=shared),
        [Array((rows, 64), HALF), Array((layers, 64, 64), HALF), output(rows, 64, dtype=HALF)],
        reference,
        2 * rows * layers * 64 * 64,
        "tensor_16",
        prepare=lambda x, weights, out: (x, weights / 32**0.5, out),
        tolerance=0.03,
    )


@FAMILIES.add(
    table("m n k", (4096, 5632, 2048), (256, 2816, 1024), (4096, 11008, 4096), (128, 128, 320)),
    product(groups=(1, 2), columns=(64, 128), stages=(2, 4)),
)
def gated_linear(m: int, n: int, k: int, groups: int, columns: int, stages: int) -> Launch:
    name, grid = f"gated_linear<{groups}, {columns}, {stages}>", (m // (64 * groups), n // columns)
    boxes, shared = [(64 * groups, 64), (columns, 64), (columns, 64)], stages * (8192 * groups + 256 * columns + 16)
    return Launch(
        cuda_call(MATRICES, name, grid, 128 * groups + 32, n, k, shared=shared, boxes=boxes),
        [Array((m, k), HALF), *[Array((n, k), HALF)] * 2, output(m, n, dtype=HALF)],
        lambda x, gate, up, _: functional.silu(x.float() @ gate.float().T) * (x.float() @ up.float().T),
        4 * m * n * k,
        "tensor_16",
        prepare=lambda x, *others: (x / k**0.5, *others),
    )


@FAMILIES.add(
    table("tokens m n", (16384, 3072, 768), (2048, 768, 768), (8192, 4096, 4096), (256, 128, 256)),
    product(columns=(128, 256), stages=(2, 4), split=(1, 4)),
)
def weight_gradient(tokens: int, m: int, n: int, columns: int, stages: int, split: int) -> Launch:
    name, grid = f"weight_gradient<{columns}, {stages}>", (n // columns, m // 128, split)
    shared = stages * (128 * (128 + columns) + 8)
    function = cuda_call(MATRICES, name, grid, 256, n, tokens, shared=shared, boxes=[(64, 64)] * 2)
    arrays = [Array((tokens, m), HALF), Array((tokens, n), HALF), Array((m, n))]
    return Launch(function, arrays, lambda dy, x, dw: dw + dy.float().T @ x.float(), 2 * tokens * m * n, "tensor_16")
