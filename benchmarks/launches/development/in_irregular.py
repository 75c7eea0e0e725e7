"""The families of irregular.cu. `per_sm` caps a grid at so many blocks for each of 132 SMs."""

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from ..calls import capped_grid, cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
FILE, INT = "development/irregular", torch.int32
GRIDS = product(per_sm=(2, 8, 0), threads=(128, 1024))


@FAMILIES.add(table("size n", (3_000_000, 3_000_000), (20_000, 1_000_000), (40_000_000, 500_000), (90, 70)), GRIDS)
def probe(size: int, n: int, per_sm: int, threads: int) -> Launch:
    def reference(slots: Tensor, keys: Tensor, _: Tensor) -> Tensor:
        free = (slots < 4).nonzero()[:, 0]
        return free[torch.searchsorted(free, keys) % len(free)]

    function = cuda_call(FILE, "probe", capped_grid(n, threads, per_sm), threads, n, size, 4)
    arrays = [Array((size,), INT, range(10)), Array((n,), INT, range(size)), output(n, dtype=INT)]
    return Launch(function, arrays, reference, moved=4 * (min(size, 8 * n) + 2 * n))


@FAMILIES.add(
    table("bits n", (20, 8_000_000), (25, 4_000_000), (14, 4_000_000), (6, 200)),
    product(items=(1, 4, 16), threads=(64, 512)),
)
def skewed(bits: int, n: int, items: int, threads: int) -> Launch:
    def reference(values: Tensor, draws: Tensor, _: Tensor) -> Tensor:
        return values[draws >> torch.arange(n, device=draws.device) // 32 % bits]

    function = cuda_call(FILE, f"skewed<{items}>", cdiv(n, items * threads), threads, n, bits)
    return Launch(
        function, [Array((1 << bits,)), Array((n,), INT, range(1 << bits)), output(n)], reference, moved=8 * n
    )


@FAMILIES.add(table("n", 48_000_000, 2_000_000, 1600), product(width=(1, 4, 16), per_sm=(2, 0), threads=(128, 1024)))
def tones(n: int, width: int, per_sm: int, threads: int) -> Launch:
    function = cuda_call(FILE, f"tones<{width}>", capped_grid(n // width, threads, per_sm), threads, n)
    arrays = [Array((size,), torch.uint8, range(256)) for size in (n, 256, n)]
    return Launch(function, arrays, lambda image, curve, _: curve[image.int()])


@FAMILIES.add(
    table("planes side", (512, 225), (64, 113), (4, 3001), (2, 9)),
    table("x y", (32, 1), (32, 4), (16, 16), (8, 8), (128, 2), (2, 64), (32, 32)),
)
def max_pool(planes: int, side: int, x: int, y: int) -> Launch:
    out = side // 2
    function = cuda_call(FILE, "max_pool", (cdiv(out, x), cdiv(out, y), planes), (x, y), side, out)
    arrays = [Array((planes, side, side)), output(planes, out, out)]
    return Launch(function, arrays, lambda a, _: functional.max_pool2d(a, 3, 2))


@FAMILIES.add(
    table("n fields packs", (2_000_000, 7, 0), (2_000_000, 7, 1), (500_000, 40, 0), (6_000_000, 3, 1), (70, 3, 1)),
    GRIDS,
    swept=3,
)
def records(n: int, fields: int, packs: int, per_sm: int, threads: int) -> Launch:
    function = cuda_call(FILE, "records", capped_grid(n, threads, per_sm), threads, n, fields, packs)
    shape = (fields, n) if packs else (n, fields)
    return Launch(function, [Array(shape), output(*shape[::-1])], lambda x, _: x.T)


@FAMILIES.add(table("n each", (1 << 18, 64), (1 << 14, 128), (64, 5)), product(bins=(16, 64, 256), threads=(32, 256)))
def mode(n: int, each: int, bins: int, threads: int) -> Launch:
    def reference(samples: Tensor, _: Tensor) -> Tensor:
        picks = (samples[:, ::32].T + torch.arange(each, device=samples.device)) % bins
        return functional.one_hot(picks, bins).sum(1).amax(1).repeat_interleave(32) + samples[0]

    function = cuda_call(FILE, f"mode<{bins}>", n // threads, threads, n, each)
    return Launch(function, [Array((each, n), INT, range(1 << 20)), output(n, dtype=INT)], reference, moved=n * each)


@FAMILIES.add(
    table("cells n", (1 << 20, 1 << 22), (1 << 25, 1 << 22), (1 << 14, 1 << 22), (256, 256)),
    product(run=(1, 4, 32, 256), per_sm=(2, 0)),
    swept=2,
)
def deposit(cells: int, n: int, run: int, per_sm: int) -> Launch:
    def reference(places: Tensor, masses: Tensor, grid: Tensor) -> Tensor:
        return grid.index_add(0, places, masses[:, None].expand(-1, run))

    function = cuda_call(FILE, f"deposit<{run}>", capped_grid(n, 256, per_sm), 256, n // run)
    arrays = [Array((n // run,), INT, range(cells // run)), Array((n // run,)), Array((cells // run, run))]
    return Launch(function, arrays, reference, n, moved=8 * min(cells, n))


@FAMILIES.add(table("n", 1 << 24, 1 << 21, 256), product(run=(1, 4, 8, 32), per_sm=(2, 0)))
def permute(n: int, run: int, per_sm: int) -> Launch:
    def prepare(x: Tensor, draws: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        return x, torch.arange(len(draws), device=x.device).mul(2654435761).remainder(len(draws)).int(), out

    function = cuda_call(FILE, f"permute<{run}>", capped_grid(n, 256, per_sm), 256, n // run)
    arrays = [Array((n // run, run)), output(n // run, dtype=INT), output(n // run, run)]
    return Launch(function, arrays, lambda x, places, out: out.index_copy(0, places.long(), x), prepare=prepare)


@FAMILIES.add(
    table("n", 5000, 4096, 700, 20),
    table(
        "x y each",
        (32, 1, 1),
        (32, 8, 1),
        (16, 16, 1),
        (256, 1, 1),
        (256, 1, 8),
        (32, 4, 32),
        (8, 32, 4),
        (128, 1, 256),
    ),
)
def rank_one(n: int, x: int, y: int, each: int) -> Launch:
    function = cuda_call(FILE, "rank_one", (cdiv(n, x), cdiv(n, y * each)), (x, y), n, each)
    return Launch(
        function,
        [Array((n,)), Array((n,)), Array((n, n))],
        lambda u, v, a: a + u[:, None] * v,
        2 * n * n,
        moved=8 * n * n,
    )


@FAMILIES.add(table("lag", 300_001, 5001, 2_000_000, 6_000_000, 7), GRIDS)
def lagged(lag: int, per_sm: int, threads: int) -> Launch:
    n = 30_000_000 if lag > 100 else 100
    function = cuda_call(FILE, "lagged", capped_grid(n, threads, per_sm), threads, n, lag)
    arrays = [Array((n + 2 * lag,)), output(n)]
    return Launch(function, arrays, lambda x, _: x[2 * lag :] - 2 * x[lag:-lag] + x[:n], 3 * n)


@FAMILIES.add(table("n", 6_000_000, 150_000, 100), product(real=("float", "double"), per_sm=(1, 0), threads=(128, 512)))
def haversine(n: int, real: str, per_sm: int, threads: int) -> Launch:
    def reference(a: Tensor, b: Tensor, _: Tensor) -> Tensor:
        north, east = ((b - a) / 2).sin().square().T
        return 2 * (north + a[:, 0].cos() * b[:, 0].cos() * east).sqrt().asin()

    function = cuda_call(FILE, f"haversine<{real}>", capped_grid(n, threads, per_sm), threads, n)
    arrays = [*[Array((n, 2), fill="uniform")] * 2, output(n)]
    return Launch(function, arrays, reference, 80 * n, "fp32" if real == "float" else "fp64")
