"""The families of signals.cu."""

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from ..calls import cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
SIGNALS, HALF = "development/signals", torch.float16
SHAPES = table("x y", (16, 16), (8, 8), (32, 8), (32, 32))


def _bytes(*shape: int) -> Array:
    return Array(shape, torch.uint8, range(256))


@FAMILIES.add(
    table("height width", (2160, 3840), (480, 640), (8192, 8192), (9, 20)),
    [{"pixels": pixels, **shape} for pixels in (1, 4) for shape in SHAPES],
)
def greyscale(height: int, width: int, pixels: int, x: int, y: int) -> Launch:
    def reference(image: Tensor, _: Tensor) -> Tensor:
        red, green, blue = image.int().unbind(-1)
        return (77 * red + 150 * green + 29 * blue) >> 8

    grid = cdiv(width, pixels * x), cdiv(height, y)
    function = cuda_call(SIGNALS, f"greyscale<{pixels}>", grid, (x, y), height, width)
    return Launch(function, [_bytes(height, width, 3), _bytes(height, width)], reference, 6 * height * width, "int32")


@FAMILIES.add(
    table("images side channels window", (32, 56, 96, 7), (1, 56, 144, 3), (64, 112, 32, 3), (2, 8, 6, 3)),
    product(run=(1, 2, 4, 8), threads=(128, 256)),
)
def depthwise(images: int, side: int, channels: int, window: int, run: int, threads: int) -> Launch:
    def reference(x: Tensor, weights: Tensor, _: Tensor) -> Tensor:
        x, sums = functional.pad(x.float(), (0, 0, *[window // 2] * 4)), x.new_zeros(shape, dtype=torch.float32)
        for tap, weight in enumerate(weights.float()):
            sums += weight * x.narrow(1, tap // window, side).narrow(2, tap % window, side)
        return sums

    shape, count = (images, side, side, channels), images * side * side * channels
    grid = cdiv(count, 2 * run * threads)
    function = cuda_call(SIGNALS, f"depthwise<{window}, {run}>", grid, threads, images, side, channels // 2)
    arrays = [Array(shape, HALF), Array((window**2, channels), HALF), output(*shape, dtype=HALF)]
    return Launch(function, arrays, reference, 2 * count * window**2)


@FAMILIES.add(
    table(
        "images channels maps side window",
        (16, 64, 64, 58, 3),
        (64, 1, 8, 28, 5),
        (100, 4, 16, 40, 7),
        (2, 2, 8, 12, 3),
    ),
    product(each=(1, 2, 4, 8), tile=(8, 16)),
)
def conv_layer(images: int, channels: int, maps: int, side: int, window: int, each: int, tile: int) -> Launch:
    def reference(x: Tensor, weights: Tensor, out: Tensor) -> Tensor:
        return (weights.flatten(1) @ functional.unfold(x, window)).view_as(out)

    made = side - window + 1
    grid = maps // each, cdiv(made, tile) ** 2, images
    function = cuda_call(SIGNALS, f"conv_layer<{each}>", grid, (tile, tile), channels, side, window)
    inputs = [Array((images, channels, side, side)), Array((maps, channels, window, window))]
    flops = 2 * images * channels * maps * (made * window) ** 2
    return Launch(function, [*inputs, output(images, maps, made, made)], reference, flops)


@FAMILIES.add(
    table("side window", (4096, 3), (512, 3), (2048, 5), (32, 3)),
    [{"staged": staged, **shape} for staged in (1, 0) for shape in SHAPES],
)
def median_filter(side: int, window: int, staged: int, x: int, y: int) -> Launch:
    def reference(image: Tensor, _: Tensor) -> Tensor:
        at = (torch.arange(side + window - 1, device=image.device) - window // 2).clamp(0, side - 1)
        windows = image[at][:, at].unfold(0, side, 1).unfold(1, side, 1).flatten(0, 1)
        median = torch.zeros_like(image)
        for bit in (128, 64, 32, 16, 8, 4, 2, 1):  # It is the greatest value that most of its window reaches.
            median += bit * ((windows >= median + bit).sum(0, dtype=torch.uint8) > window**2 // 2).byte()
        return median

    name, shared = f"median_filter<{window}, {staged}>", staged * (x + window - 1) * (y + window - 1)
    function = cuda_call(SIGNALS, name, (side // x, side // y), (x, y), side, shared=shared)
    return Launch(function, [_bytes(side, side)] * 2, reference, side**2 * window**4 * 3 // 4, "int32")


@FAMILIES.add(table("n", 6000, 1000, 12000, 100), product(staged=(1, 0), threads=(32, 64, 128, 256)))
def box_overlaps(n: int, staged: int, threads: int) -> Launch:
    def prepare(draws: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        return torch.cat([draws[:, :2], draws[:, :2] + 0.1 + 0.3 * draws[:, 2:]], 1), out

    def reference(boxes: Tensor, _: Tensor) -> Tensor:
        low, high = boxes.T.split(2)
        width, height = (high[..., None].minimum(high[:, None]) - low[..., None].maximum(low[:, None])).clamp(min=0)
        common, areas = width * height, (high - low).prod(0)
        bits = functional.pad((common / (areas[:, None] + areas - common) > 0.5).triu(1), (0, -n % 64))
        return (bits.view(n, -1, 64).long() << torch.arange(64, device=bits.device)).sum(-1)

    function = cuda_call(SIGNALS, f"box_overlaps<{staged}>", (cdiv(n, 64), cdiv(n, threads)), threads, n)
    arrays = [Array((n, 4), fill="uniform"), output(n, cdiv(n, 64), dtype=torch.int64)]
    return Launch(function, arrays, reference, 8 * n * n, prepare=prepare, outliers=0.001)


@FAMILIES.add(
    table("side angles", (512, 720), (128, 90), (2048, 180), (32, 6)),
    [{"unroll": unroll, **shape} for unroll in (1, 4) for shape in SHAPES],
)
def backproject(side: int, angles: int, unroll: int, x: int, y: int) -> Launch:
    def prepare(views: Tensor, _: Tensor, image: Tensor) -> tuple[Tensor, ...]:
        turns = torch.arange(angles, device=views.device) * torch.pi / angles
        return views, torch.stack([turns.cos(), turns.sin()], 1), image

    def reference(views: Tensor, directions: Tensor, image: Tensor) -> Tensor:
        at, sums = torch.arange(side, device=views.device) - side // 2, torch.zeros_like(image)
        for seen, turned in zip(views.split(30), directions.split(30), strict=True):
            places = (at * turned[:, :1, None] + at[:, None] * turned[:, 1:, None]).flatten(1) + 3 * side // 4
            below = places.long()
            sums += seen.gather(1, below).lerp(seen[:, 1:].gather(1, below), places.frac()).sum(0).view_as(image)
        return sums

    function = cuda_call(SIGNALS, f"backproject<{unroll}>", (side // x, side // y), (x, y), side, angles)
    arrays = [Array((angles, 3 * side // 2)), Array((angles, 2)), output(side, side)]
    return Launch(function, arrays, reference, 8 * angles * side**2, prepare=prepare, tolerance=0.003)


@FAMILIES.add(
    table("n taps", (8_000_000, 127), (100_000, 31), (4_000_000, 511), (300, 9)),
    product(each=(1, 2, 4, 8), threads=(128, 256)),
)
def fir(n: int, taps: int, each: int, threads: int) -> Launch:
    def reference(signal: Tensor, response: Tensor, out: Tensor) -> Tensor:
        sums = torch.zeros_like(out)
        for tap, weight in enumerate(response.tolist()):
            sums.add_(signal[tap : tap + n], alpha=weight)
        return sums

    shared = 4 * (2 * taps + each * threads)
    function = cuda_call(SIGNALS, f"fir<{each}>", cdiv(n, each * threads), threads, n, taps, shared=shared)
    return Launch(function, [Array((n + taps - 1,)), Array((taps,)), output(n)], reference, 2 * n * taps)


@FAMILIES.add(
    table("channels length", (16384, 2048), (256, 480), (2048, 8192), (40, 20)),
    product(unroll=(1, 8), threads=(32, 64, 128, 256)),
)
def biquads(channels: int, length: int, unroll: int, threads: int) -> Launch:
    b0, b1, b2, a1, a2 = coefficients = 0.2, 0.4, 0.2, -0.4, 0.2

    def reference(x: Tensor, _: Tensor) -> Tensor:
        response = [0.0, 0.0, 1.0] + [0.0] * 39  # It has died away after 40 samples.
        for _section in range(4):
            fed, response = response, [0.0, 0.0]
            for t in range(2, len(fed)):
                response.append(b0 * fed[t] + b1 * fed[t - 1] + b2 * fed[t - 2] - a1 * response[-1] - a2 * response[-2])
        y = torch.zeros_like(x)
        for lag, weight in enumerate(response[2 : 2 + length]):
            y[lag:].add_(x[: length - lag], alpha=weight)
        return y

    grid = cdiv(channels, threads)
    function = cuda_call(SIGNALS, f"biquads<{unroll}>", grid, threads, channels, length, *coefficients)
    return Launch(function, [Array((length, channels)), output(length, channels)], reference, 36 * channels * length)


@FAMILIES.add(
    table("height width", (2160, 3840), (512, 512), (8192, 8192), (16, 256)),
    product(pad=(1, 0), threads=(32, 64, 128, 256)),
)
def dct(height: int, width: int, pad: int, threads: int) -> Launch:
    def reference(image: Tensor, _: Tensor) -> Tensor:
        at = torch.arange(8, device=image.device)
        basis = (at[:, None] * (2 * at + 1) * torch.pi / 16).cos() / 2
        basis[0] *= 0.5**0.5
        return (basis @ (image.view(-1, 8) @ basis.T).view(-1, 8, width)).view_as(image)

    function = cuda_call(SIGNALS, f"dct<{threads}, {pad}>", (width // threads, height // 8), threads, width)
    return Launch(function, [Array((height, width)), output(height, width)], reference, 32 * height * width)
