"""The families of learning.cu and science.cu. `per_sm` caps a grid at so many blocks for each of 132 SMs."""

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from ..calls import capped_grid, cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
LEARNING, SCIENCE = "development/learning", "development/science"
GRID_STRIDE = product(per_sm=(1, 4, 32, 0), threads=(64, 512))


@FAMILIES.add(table("n", 30_000_000, 200_000, 3_000_000, 1000), GRID_STRIDE)
def adamw(n: int, per_sm: int, threads: int) -> Launch:
    def reference(grad: Tensor, m: Tensor, v: Tensor, params: Tensor) -> Tensor:
        step = (0.9 * m + 0.1 * grad) / ((0.99 * v + 0.01 * grad * grad).sqrt() + 1e-3)
        return params - 0.01 * (step + 0.1 * params)

    function = cuda_call(LEARNING, "adamw", capped_grid(n, threads, per_sm), threads, n, 0.01)
    arrays = [Array((n,)), Array((n,)), Array((n,), fill="uniform"), Array((n,))]
    return Launch(function, arrays, reference, 14 * n, moved=28 * n)


@FAMILIES.add(
    table("channels side window stride", (256, 112, 3, 1), (3, 224, 7, 2), (512, 56, 5, 2), (2, 9, 3, 2)), GRID_STRIDE
)
def im2col(channels: int, side: int, window: int, stride: int, per_sm: int, threads: int) -> Launch:
    pad = window // 2
    pixels = ((side + 2 * pad - window) // stride + 1) ** 2
    grid = capped_grid(channels * pixels, threads, per_sm)
    function = cuda_call(LEARNING, "im2col", grid, threads, channels, side, window, pad, stride)
    arrays = [Array((channels, side, side)), output(channels * window**2, pixels)]
    return Launch(function, arrays, lambda x, _: functional.unfold(x, window, padding=pad, stride=stride))


@FAMILIES.add(
    table("rows tokens dim", (50257, 16384, 768), (65, 32768, 384), (100_000, 4096, 64), (7, 20, 12)),
    table("x y", (1, 128), (4, 32), (8, 32), (32, 1), (32, 8), (128, 1), (256, 1), (1024, 1)),
)
def embedding_backward(rows: int, tokens: int, dim: int, x: int, y: int) -> Launch:
    function = cuda_call(LEARNING, "embedding_backward", cdiv(tokens, y), (x, y), tokens, dim)
    arrays = [Array((tokens, dim)), Array((tokens,), torch.int32, range(rows)), Array((rows, dim))]
    distinct = round(rows * (1 - (1 - 1 / rows) ** tokens))  # the rows that are expected to be drawn
    moved = 4 * (dim * (2 * distinct + tokens) + tokens)
    return Launch(function, arrays, lambda x, ids, sums: sums.index_add(0, ids, x), tokens * dim, moved=moved)


@FAMILIES.add(
    table("n k dim", (250_000, 64, 20), (10_000, 10, 3), (100_000, 100, 32), (70, 3, 5)),
    product(staged=(1, 0), threads=(32, 128, 256, 1024)),
)
def nearest_centre(n: int, k: int, dim: int, staged: int, threads: int) -> Launch:
    name, shared = f"nearest_centre<{staged}>", 4 * k * dim * staged
    function = cuda_call(LEARNING, name, cdiv(n, threads), threads, n, k, dim, shared=shared)
    arrays = [Array((n, dim)), Array((k, dim)), output(n, dtype=torch.int32)]
    return Launch(function, arrays, lambda x, c, _: torch.cdist(x, c).argmin(1), 3 * n * k * dim, outliers=0.001)


@FAMILIES.add(
    table("m n k", (4096, 3072, 2048), (512, 768, 768), (8192, 1024, 256), (64, 64, 64)),
    product(tiles=(2, 4), warps_n=(2, 4), pad=(0, 8)),
)
def wmma_gemm(m: int, n: int, k: int, tiles: int, warps_n: int, pad: int) -> Launch:
    grid = n // (16 * tiles * warps_n), m // (32 * tiles)
    function = cuda_call(LEARNING, f"wmma_gemm<{tiles}, {warps_n}, {pad}>", grid, 64 * warps_n, m, n, k)
    arrays = [Array((m, k), torch.float16), Array((k, n), torch.float16), output(m, n)]
    return Launch(function, arrays, lambda a, b, _: a.float() @ b.float(), 2 * m * n * k, "tensor_16")


@FAMILIES.add(
    table("rows n", (8192, 4096), (128, 1024), (32768, 768), (3, 96)),
    product(width=(1, 8), threads=(32, 128, 256, 1024)),
)
def add_layer_norm(rows: int, n: int, width: int, threads: int) -> Launch:
    def reference(x: Tensor, residual: Tensor, weights: Tensor, _: Tensor) -> Tensor:
        return functional.layer_norm(x.float() + residual, [n], weights.float())

    function = cuda_call(LEARNING, f"add_layer_norm<{width}>", rows, threads, n, shared=4 * n)
    arrays = [Array(shape, torch.bfloat16) for shape in ((rows, n), (rows, n), (n,))]
    return Launch(function, [*arrays, output(rows, n, dtype=torch.bfloat16)], reference, 8 * rows * n)


@FAMILIES.add(
    table("heads length", (96, 1024), (8, 256), (128, 2048), (1, 32)),
    product(keys=(8, 32), pad=(0, 1), threads=(32, 256)),
)
def plain_attention(heads: int, length: int, keys: int, pad: int, threads: int) -> Launch:
    def reference(q: Tensor, k: Tensor, v: Tensor, _: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]

    grid, shape, shared = (length // threads, heads), (heads, length, 32), 4 * threads * (32 + pad)
    function = cuda_call(LEARNING, f"plain_attention<{keys}, {pad}>", grid, threads, length, shared=shared)
    return Launch(function, [*[Array(shape)] * 3, output(*shape)], reference, 128 * heads * length**2)


@FAMILIES.add(
    table("m n k", (4096, 5120, 4096), (256, 1024, 1024), (8192, 8192, 1024), (64, 64, 192)),
    product(side=(32, 64), stages=(2, 4), swizzle=(1, 0)),
)
def int8_gemm(m: int, n: int, k: int, side: int, stages: int, swizzle: int) -> Launch:
    name, grid = f"int8_gemm<{side}, {stages}, {swizzle}>", (n // (2 * side), m // (2 * side))
    function = cuda_call(LEARNING, name, grid, 128, n, k, shared=256 * side * stages)
    arrays = [*(Array((rows, k), torch.int8, range(-128, 128)) for rows in (m, n)), output(m, n, dtype=torch.int32)]
    return Launch(function, arrays, lambda a, b, _: (a.double() @ b.double().T).int(), 2 * m * n * k, "tensor_8")


@FAMILIES.add(
    table("rows mean", (500_000, 24), (20_000, 6), (30_000, 300), (50, 4)),
    product(lanes=(1, 4, 16, 32), threads=(64, 256)),
)
def spmv(rows: int, mean: int, lanes: int, threads: int) -> Launch:
    """The rows' ends are drawn at random, so their lengths are about exponential."""
    count = rows * mean

    def prepare(cuts: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        return torch.cat([cuts.new_zeros(1), cuts.sort().values, cuts.new_full((1,), count)]), *others

    def reference(starts: Tensor, columns: Tensor, values: Tensor, x: Tensor, _: Tensor) -> Tensor:
        sums = functional.pad((values * x[columns]).double().cumsum(0), (1, 0))
        return sums[starts].diff().float()

    function = cuda_call(SCIENCE, f"spmv<{lanes}>", cdiv(rows * lanes, threads), threads, rows)
    indices = [Array((rows - 1,), torch.int32, range(count)), Array((count,), torch.int32, range(rows))]
    arrays = [*indices, Array((count,)), Array((rows,)), output(rows)]
    return Launch(function, arrays, reference, 2 * count, prepare=prepare)


@FAMILIES.add(
    table("n", 384, 66, 200, 10),
    [
        *table("x y planes", (32, 4, 1), (8, 8, 1), (128, 2, 1), (32, 4, 8), (16, 16, 32)),
        *table("x y planes", (128, 1, 32), (32, 8, 400), (32, 32, 400)),
    ],
)
def heat(n: int, x: int, y: int, planes: int) -> Launch:
    def reference(u: Tensor, old: Tensor) -> Tensor:
        inner, new = (slice(1, -1),) * 3, old.clone()
        new[inner] = (0.4 * u + sum(0.1 * u.roll(step, axis) for step in (1, -1) for axis in range(3)))[inner]
        return new

    function = cuda_call(SCIENCE, "heat", (cdiv(n - 2, x), cdiv(n - 2, y), cdiv(n - 2, planes)), (x, y), n, planes)
    return Launch(function, [Array((n, n, n))] * 2, reference, 8 * n**3)


@FAMILIES.add(
    table("signals n", (8192, 1024), (200, 256), (1000, 2048), (2, 64)),
    product(fast=(0, 1), threads=(32, 128, 256, 512)),
)
def fft(signals: int, n: int, fast: int, threads: int) -> Launch:
    def reference(x: Tensor, _: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))

    function = cuda_call(SCIENCE, f"fft<{fast}>", signals, threads, n, shared=16 * n)
    flops = 5 * signals * n * (n.bit_length() - 1)
    return Launch(function, [Array((signals, n, 2)), output(signals, n, 2)], reference, flops)


@FAMILIES.add(
    table("n", 8_000_000, 100_000, 1_000_000, 300), product(real=("float", "double"), per_sm=(2, 0), threads=(64, 256))
)
def black_scholes(n: int, real: str, per_sm: int, threads: int) -> Launch:
    def reference(spots: Tensor, strikes: Tensor, years: Tensor, _: Tensor) -> Tensor:
        spot, strike, time = 20 + 20 * spots, 20 + 20 * strikes, 0.25 + 4 * years
        d1 = ((spot / strike).log() + 0.065 * time) / (0.3 * time.sqrt())
        return spot * torch.special.ndtr(d1) - strike * (-0.02 * time).exp() * torch.special.ndtr(d1 - 0.3 * time**0.5)

    function = cuda_call(SCIENCE, f"black_scholes<{real}>", capped_grid(n, threads, per_sm), threads, n)
    arrays = [*[Array((n,), fill="uniform")] * 3, output(n)]
    return Launch(function, arrays, reference, 60 * n, "fp32" if real == "float" else "fp64")


@FAMILIES.add(
    table("count n", (200_000, 10), (20_000, 4), (100_000, 16), (40, 3)),
    product(unroll=(1, 16), threads=(32, 64, 128, 256)),
)
def small_solve(count: int, n: int, unroll: int, threads: int) -> Launch:
    def reference(a: Tensor, b: Tensor, _: Tensor) -> Tensor:
        x = b / n
        for _round in range(60):  # The diagonal is heavy, so Richardson's iteration converges.
            x = x + (b - n * x - (a * x).sum(1)) / (1.5 * n)
        return x

    function = cuda_call(SCIENCE, f"small_solve<{n}, {unroll}>", cdiv(count, threads), threads, count)
    arrays = [Array((n, n, count), fill="uniform"), Array((n, count)), output(n, count)]
    return Launch(function, arrays, reference, 2 * count * n * n * (n + 1))


@FAMILIES.add(
    table("side out", (4000, 2600), (1080, 224), (1024, 4096), (20, 13)),
    table("x y", (16, 16), (8, 8), (32, 1), (32, 8), (32, 32), (256, 1), (4, 64), (1, 128)),
)
def resize(side: int, out: int, x: int, y: int) -> Launch:
    def reference(image: Tensor, _: Tensor) -> Tensor:
        planes = functional.interpolate(image.permute(2, 0, 1)[None].float(), (out, out), mode="bilinear")
        return planes[0].permute(1, 2, 0).to(torch.uint8)

    function = cuda_call(SCIENCE, "resize", (cdiv(out, x), cdiv(out, y)), (x, y), side, out)
    arrays = [Array((side, side, 3), torch.uint8, range(256)), Array((out, out, 3), torch.uint8, range(1))]
    moved = 3 * (min(side, 2 * out) * side + out * out)
    return Launch(function, arrays, reference, 27 * out * out, moved=moved, outliers=0.05)


@FAMILIES.add(table("n count", (4_000_000, 2_000_000), (1000, 300_000), (16_000_000, 50_000), (50, 70)), GRID_STRIDE)
def lower_bound(n: int, count: int, per_sm: int, threads: int) -> Launch:
    function = cuda_call(SCIENCE, "lower_bound", capped_grid(count, threads, per_sm), threads, n, count)
    arrays = [*(Array((size,), torch.int32, range(1 << 30)) for size in (n, count)), output(count, dtype=torch.int32)]
    return Launch(
        function,
        arrays,
        lambda keys, queries, _: torch.searchsorted(keys, queries),
        4 * count * n.bit_length(),
        "int32",
        4 * (min(n, 8 * count) + 2 * count),
        lambda keys, *others: (keys.sort().values, *others),
    )


@FAMILIES.add(
    table("n percent", (16_000_000, 30), (400_000, 50), (8_000_000, 2), (700, 30)),
    product(items=(1, 0, 4, 16), threads=(128, 512)),
)
def compact(n: int, percent: int, items: int, threads: int) -> Launch:
    """The order is free, so only the count is checked."""
    function = cuda_call(SCIENCE, f"compact<{items}>", cdiv(n, max(items, 1) * threads), threads, n, percent)
    arrays = [Array((n,), torch.int32, range(100)), output(n, dtype=torch.int32), Array((1,), torch.int32, range(1))]
    return Launch(function, arrays, lambda x, *_: (x < percent).sum()[None], n, "int32", 4 * n * (100 + percent) // 100)
