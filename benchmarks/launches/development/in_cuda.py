"""The families of streams.cu, compute.cu and products.cu."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from ..calls import Dims, cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
STREAMS, COMPUTE, PRODUCTS = "development/streams", "development/compute", "development/products"
BLOCK_SHAPES = table(
    "x y", (32, 8), (32, 1), (32, 4), (32, 32), (16, 16), (8, 32), (8, 8), (4, 32), (2, 64), (128, 1), (256, 2)
)


@FAMILIES.add(
    table("n", 1 << 25, 1 << 18, 1 << 21, 1 << 27, 1 << 12),
    product(width=(1, 4), items=(1, 4), threads=(32, 128, 1024)),
)
def axpy(n: int, width: int, items: int, threads: int) -> Launch:
    function = cuda_call(STREAMS, f"axpy<{width}, {items}>", n // (width * items * threads), threads)
    return Launch(function, [Array((n,)), Array((n,)), output(n)], lambda x, y, _: 2 * x + y, 2 * n)


@FAMILIES.add(
    table("rows columns", (16384, 1024), (1024, 4096), (262144, 64), (64, 40)),
    product(lanes=(1, 2, 4, 8, 32), threads=(64, 256)),
)
def row_sums(rows: int, columns: int, lanes: int, threads: int) -> Launch:
    function = cuda_call(STREAMS, f"row_sums<{lanes}>", rows * lanes // threads, threads, columns)
    return Launch(function, [Array((rows, columns)), output(rows)], lambda x, _: x.sum(1), rows * columns)


@FAMILIES.add(table("n", 4096, 512, 8192, 64), BLOCK_SHAPES)
def transpose_naive(n: int, x: int, y: int) -> Launch:
    function = cuda_call(STREAMS, "transpose_naive", (n // x, n // y), (x, y), n)
    return Launch(function, [Array((n, n)), output(n, n)], lambda a, _: a.T)


@FAMILIES.add(table("n", 4096, 1024, 8192, 64), product(tile=(16, 32, 64), pad=(0, 1), rows=(4, 16)))
def transpose_tiled(n: int, tile: int, pad: int, rows: int) -> Launch:
    function = cuda_call(STREAMS, f"transpose_tiled<{tile}, {pad}, {rows}>", (n // tile, n // tile), (tile, rows), n)
    return Launch(function, [Array((n, n)), output(n, n)], lambda a, _: a.T)


@FAMILIES.add(table("n", 1 << 24, 1 << 18, 1 << 26, 256), product(step=(1, 2, 3), threads=(64, 128, 256, 1024)))
def block_sums(n: int, step: int, threads: int) -> Launch:
    function = cuda_call(STREAMS, f"block_sums<{step}>", n // threads, threads, shared=4 * threads)
    return Launch(function, [Array((n,)), output(n // threads)], lambda x, _: x.view(-1, threads).sum(1), n)


@FAMILIES.add(
    table("n", 1 << 24, 1 << 17, 1 << 21, 5000), product(blocks=(32, 132, 528, 2112, 16384), threads=(128, 512))
)
def dot(n: int, blocks: int, threads: int) -> Launch:
    arrays = [Array((n,), fill="uniform"), Array((n,), fill="uniform"), Array((1,), fill=range(1))]
    return Launch(cuda_call(STREAMS, "dot", blocks, threads, n), arrays, lambda x, y, _: (x @ y)[None], 2 * n)


@FAMILIES.add(
    table("n bins", (1 << 22, 256), (1 << 22, 8192), (1 << 20, 8), (5000, 16)),
    product(private=(1, 0), blocks=(33, 132, 1056), threads=(128, 1024)),
)
def histogram(n: int, bins: int, private: int, blocks: int, threads: int) -> Launch:
    function = cuda_call(STREAMS, f"histogram<{private}>", blocks, threads, n, bins, shared=4 * bins * private)
    arrays = [Array((n,), torch.int32, range(bins)), Array((bins,), torch.int32, range(1))]
    return Launch(function, arrays, lambda x, _: x.bincount(minlength=bins), n, "int32")


@FAMILIES.add(
    table("rows tokens dim", (1 << 19, 1 << 16, 256), (1 << 22, 1 << 20, 8), (32768, 512, 1024), (50, 32, 8)),
    product(width=(1, 4), lanes=(2, 8, 32), threads=(64, 256)),
)
def gather(rows: int, tokens: int, dim: int, width: int, lanes: int, threads: int) -> Launch:
    function = cuda_call(STREAMS, f"gather<{width}>", tokens * lanes // threads, (lanes, threads // lanes), dim)
    arrays = [Array((rows, dim)), Array((tokens,), torch.int32, range(rows)), output(tokens, dim)]
    distinct = round(rows * (1 - (1 - 1 / rows) ** tokens))  # the rows that are expected to be drawn
    return Launch(function, arrays, lambda x, picks, _: x[picks], moved=4 * (dim * (distinct + tokens) + tokens))


@FAMILIES.add(table("n", 4096, 768, 8192, 64), BLOCK_SHAPES)
def stencil(n: int, x: int, y: int) -> Launch:
    def reference(a: Tensor, _: Tensor) -> Tensor:
        a = functional.pad(a, (1, 1, 1, 1))
        return a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]

    function = cuda_call(STREAMS, "stencil", (n // x, n // y), (x, y), n)
    return Launch(function, [Array((n, n)), output(n, n)], reference, 3 * n * n)


@FAMILIES.add(
    table("rows columns", (16384, 1024), (1024, 256), (2048, 16384), (4, 64)),
    product(unroll=(1, 4, 16), threads=(32, 64, 256, 1024)),
)
def softmax_rows(rows: int, columns: int, unroll: int, threads: int) -> Launch:
    function = cuda_call(STREAMS, f"softmax_rows<{unroll}>", rows * 32 // threads, threads, columns)
    arrays = [Array((rows, columns)), output(rows, columns)]
    return Launch(function, arrays, lambda x, _: x.softmax(1), 5 * rows * columns)


@FAMILIES.add(
    table("rows columns", (1024, 8192), (64, 2048), (4096, 1024), (8, 64)),
    product(ahead=(1, 2, 8, 32), threads=(32, 128, 512)),
)
def column_scan(rows: int, columns: int, ahead: int, threads: int) -> Launch:
    function = cuda_call(STREAMS, f"column_scan<{ahead}>", columns // threads, threads, rows, columns)
    return Launch(function, [Array((rows, columns)), output(rows, columns)], lambda x, _: x.cumsum(0), rows * columns)


@FAMILIES.add(
    table("n walkers hops", (1 << 26, 8192, 64), (1 << 18, 4096, 256), (1 << 26, 1 << 19, 16), (256, 64, 3)),
    product(lists=(1, 2, 4, 8), threads=(32, 128, 512)),
)
def list_walk(n: int, walkers: int, hops: int, lists: int, threads: int) -> Launch:
    def reference(links: Tensor, _: Tensor) -> Tensor:
        return functools.reduce(lambda at, _: links[at], range(hops - 1), links[:walkers])

    function = cuda_call(STREAMS, f"list_walk<{lists}>", walkers // (lists * threads), threads, hops)
    arrays = [Array((n,), torch.int32, range(n)), output(walkers, dtype=torch.int32)]
    return Launch(function, arrays, reference, moved=4 * (min(walkers * hops, n) + walkers))


@FAMILIES.add(table("n", 16384, 1024, 49152, 64), product(bodies=(1, 2, 4), threads=(32, 64, 128, 256)))
def nbody(n: int, bodies: int, threads: int) -> Launch:
    def pull(some: Tensor, every: Tensor) -> Tensor:
        apart = every[:, :3] - some[:, None, :3]
        return (apart * every[:, 3:] * (apart.square().sum(2, keepdim=True) + 0.1) ** -1.5).sum(1)

    def reference(x: Tensor, _: Tensor) -> Tensor:
        return functional.pad(torch.cat([pull(some, x) for some in x.split(2048)]), (0, 1))

    function = cuda_call(COMPUTE, f"nbody<{bodies}>", n // (bodies * threads), threads, n, shared=16 * threads)
    return Launch(function, [Array((n, 4)), output(n, 4)], reference, 19 * n * n)


@FAMILIES.add(
    table("n terms", (1 << 21, 64), (1 << 13, 256), (1 << 23, 4), (64, 5)),
    product(fast=(0, 1), unroll=(1, 8), threads=(32, 128, 512)),
)
def series(n: int, terms: int, fast: int, unroll: int, threads: int) -> Launch:
    def reference(x: Tensor, _: Tensor) -> Tensor:
        return sum(((-k * x).exp() / (k + x).sqrt() for k in range(1, terms + 1)), 0 * x)

    function = cuda_call(COMPUTE, f"series<{fast}, {unroll}>", n // threads, threads, terms)
    return Launch(function, [Array((n,), fill="uniform"), output(n)], reference, 6 * n * terms)


@FAMILIES.add(
    table("n degree", (1 << 17, 4096), (4096, 1024), (1 << 23, 256), (64, 9)),
    product(items=(1, 2, 4, 8), threads=(32, 128, 512)),
)
def horner(n: int, degree: int, items: int, threads: int) -> Launch:
    function = cuda_call(COMPUTE, f"horner<{items}>", n // (items * threads), threads, degree)
    arrays = [Array((n,), torch.float64, "uniform"), output(n, dtype=torch.float64)]
    return Launch(function, arrays, lambda x, _: (1 - x ** (degree + 1)) / (1 - x), 2 * n * degree, "fp64")


@FAMILIES.add(
    table("n rounds", (1 << 21, 128), (8192, 512), (1 << 24, 16), (64, 5)),
    product(items=(1, 2, 8), unroll=(1, 8), threads=(32, 256)),
)
def integer_hash(n: int, rounds: int, items: int, unroll: int, threads: int) -> Launch:
    def reference(x: Tensor, _: Tensor) -> Tensor:
        return functools.reduce(lambda h, step: (h ^ (h >> 15 & 0x1FFFF)) * 0x2C1B3C6D + step, range(rounds), x)

    function = cuda_call(COMPUTE, f"hash<{items}, {unroll}>", n // (items * threads), threads, rounds)
    arrays = [Array((n,), torch.int32, range(1 << 30)), output(n, dtype=torch.int32)]
    return Launch(function, arrays, reference, 4 * n * rounds, "int32")


@FAMILIES.add(table("n limit", (2048, 256), (256, 128), (4096, 64), (32, 8)), BLOCK_SHAPES)
def mandelbrot(n: int, limit: int, x: int, y: int) -> Launch:
    def reference(out: Tensor) -> Tensor:
        side = torch.arange(n, device=out.device) * 3 / n
        c = (side - 2) + 1j * (side[:, None] - 1.5)
        z, steps = 0 * c, torch.zeros_like(out)
        for step in range(limit):
            steps += (steps == step) & (z.real * z.real + z.imag * z.imag < 4)
            z = z * z + c
        return steps

    function = cuda_call(COMPUTE, "mandelbrot", (n // x, n // y), (x, y), n, limit)
    inside = 1.5066 / 9  # The set's share of the picture takes every step. The others' steps are left out.
    flops = round(8 * inside * n * n * limit)
    return Launch(function, [output(n, n, dtype=torch.int32)], reference, flops, outliers=0.01)


@FAMILIES.add(table("n side", (4096, 7), (512, 5), (4096, 3), (32, 3)), product(rows=(2, 8, 16), each=(1, 2, 4, 8)))
def convolve(n: int, side: int, rows: int, each: int) -> Launch:
    def reference(x: Tensor, weights: Tensor, out: Tensor) -> Tensor:
        taps = (weights[i, j] * x[i : i + n, j : j + n] for i in range(side) for j in range(side))
        return sum(taps, torch.zeros_like(out))

    function = cuda_call(COMPUTE, f"convolve<{side}, {rows}, {each}>", (n // 32, n // (rows * each)), (32, rows), n)
    arrays = [Array((n + side - 1,) * 2), Array((side, side)), output(n, n)]
    return Launch(function, arrays, reference, 2 * (n * side) ** 2)


@FAMILIES.add(table("n", 1 << 24, 1 << 17, 1 << 21, 1024), product(items=(1, 2, 4, 8, 32), shuffle=(0, 1)))
def block_scan(n: int, items: int, shuffle: int) -> Launch:
    function = cuda_call(COMPUTE, f"block_scan<{items}, {shuffle}>", n // 1024, 1024 // items)
    return Launch(function, [Array((n,)), output(n)], lambda x, _: x.view(-1, 1024).cumsum(1).flatten(), n)


@FAMILIES.add(table("n", 1 << 22, 1 << 15, 1 << 24, 2048), product(threads=(1024, 512, 256, 128, 32), unroll=(0, 1)))
def bitonic_sort(n: int, threads: int, unroll: int) -> Launch:
    function = cuda_call(COMPUTE, f"bitonic_sort<{threads}, {unroll}>", n // 2048, threads)
    return Launch(function, [Array((n,)), output(n)], lambda x, _: x.view(-1, 2048).sort().values.flatten(), 66 * n)


def _sgemm(name: str, grid: Dims, block: Dims, n: int) -> Launch:
    arrays = [Array((n, n)), Array((n, n)), output(n, n)]
    return Launch(cuda_call(PRODUCTS, name, grid, block, n), arrays, lambda a, b, _: a @ b, 2 * n**3)


@FAMILIES.add(table("n", 1024, 256, 1536, 32), BLOCK_SHAPES)
def sgemm_naive(n: int, x: int, y: int) -> Launch:
    return _sgemm("sgemm_naive", (n // x, n // y), (x, y), n)


@FAMILIES.add(table("n", 1024, 128, 1536, 16), product(tile=(8, 16, 32), turned=(0, 1), pad=(0, 1)))
def sgemm_tiled(n: int, tile: int, turned: int, pad: int) -> Launch:
    return _sgemm(f"sgemm_tiled<{tile}, {turned}, {pad}>", (n // tile, n // tile), (tile, tile), n)


@FAMILIES.add(
    table("n", 2048, 512, 3072, 32),
    table(
        "rows columns depth blocks",
        *((2, 2, 16, 1), (4, 2, 16, 1), (4, 4, 8, 1), (4, 4, 16, 4), (4, 4, 32, 1), (4, 4, 16, 8)),
        *((8, 4, 16, 2), (8, 4, 16, 4), (8, 8, 8, 1), (8, 8, 8, 2), (8, 8, 16, 2), (8, 8, 8, 3)),
    ),
)
def sgemm_registers(n: int, rows: int, columns: int, depth: int, blocks: int) -> Launch:
    grid = n // (16 * columns), n // (16 * rows)
    return _sgemm(f"sgemm_registers<{rows}, {columns}, {depth}, {blocks}>", grid, 256, n)


@FAMILIES.add(table("n", 2048, 256, 1024, 32), product(rows=(1, 2, 4), columns=(2, 8), warps=(1, 4)))
def hgemm_direct(n: int, rows: int, columns: int, warps: int) -> Launch:
    grid = n // (8 * columns), n // (16 * rows * warps)
    function = cuda_call(PRODUCTS, f"hgemm_direct<{rows}, {columns}>", grid, (32, warps), n)
    arrays = [Array((n, n), torch.float16), Array((n, n), torch.float16), output(n, n)]
    return Launch(function, arrays, lambda a, b, _: a.float() @ b.float().T, 2 * n**3, "tensor_16")
