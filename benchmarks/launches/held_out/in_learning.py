"""The families of training.cu and inference.cu."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from ..calls import capped_grid, cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
TRAINING, INFERENCE = "held_out/training", "held_out/inference"
HALF, BF16, INT = torch.float16, torch.bfloat16, torch.int32


@FAMILIES.add(
    table("rows columns", (24576, 1024), (2400, 200), (32768, 4096), (5, 72)),
    product(width=(1, 8), lanes=(32, 64, 128, 512)),
)
def softmax_backward(rows: int, columns: int, width: int, lanes: int) -> Launch:
    def reference(y: Tensor, dy: Tensor, _: Tensor) -> Tensor:
        y = y.float()
        return y * (dy - (y * dy).sum(1, keepdim=True))

    each = 4 if lanes == 32 else 1
    function = cuda_call(TRAINING, f"softmax_backward<{width}>", cdiv(rows, each), (lanes, each), rows, columns)
    arrays = [*[Array((rows, columns), BF16)] * 2, output(rows, columns, dtype=BF16)]
    return Launch(function, arrays, reference, 4 * rows * columns, prepare=lambda x, *others: (x.softmax(1), *others))


@FAMILIES.add(
    table("batch hidden", (2048, 1024), (64, 650), (16384, 1500), (3, 50)),
    product(fast=(0, 1), per_sm=(0, 4), threads=(128, 512)),
)
def lstm_cell(batch: int, hidden: int, fast: int, per_sm: int, threads: int) -> Launch:
    def reference(from_input: Tensor, from_hidden: Tensor, bias: Tensor, cell: Tensor, _: Tensor) -> Tensor:
        admit, keep, news, show = (from_input.float() + from_hidden + bias).chunk(4, 1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * news.tanh()
        return torch.stack([show.sigmoid() * cell.tanh(), cell])

    grid = capped_grid(batch * hidden, threads, per_sm)
    function = cuda_call(TRAINING, f"lstm_cell<{fast}>", grid, threads, batch, hidden)
    gates = [*[Array((batch, 4 * hidden), HALF)] * 2, Array((4 * hidden,))]
    return Launch(function, [*gates, Array((batch, hidden)), output(2, batch, hidden)], reference, 32 * batch * hidden)


@FAMILIES.add(
    table("images channels filters side", (32, 32, 64, 28), (8, 3, 16, 32), (64, 128, 128, 14), (2, 2, 2, 7)),
    product(taps=(9, 1), threads=(64, 128, 256, 512)),
)
def filter_gradient(images: int, channels: int, filters: int, side: int, taps: int, threads: int) -> Launch:
    def reference(x: Tensor, dy: Tensor, _: Tensor) -> Tensor:
        return torch.einsum("ifp,iwp->fw", dy.flatten(2), functional.unfold(x, 3, padding=1)).view(filters, channels, 9)

    function = cuda_call(TRAINING, f"filter_gradient<{taps}>", (channels, filters, 9 // taps), threads, images, side)
    arrays = [Array((images, channels, side, side)), Array((images, filters, side, side)), output(filters, channels, 9)]
    return Launch(function, arrays, reference, 18 * images * channels * filters * side**2)


@FAMILIES.add(
    table("batch frames longest classes", (64, 400, 80, 1024), (16, 50, 12, 37), (256, 1000, 200, 32), (2, 16, 4, 5)),
    product(fast=(0, 1), threads=(32, 64, 128, 256)),
)
def ctc_loss(batch: int, frames: int, longest: int, classes: int, fast: int, threads: int) -> Launch:
    """An utterance has from half of the frames to all of them, and so with its labels."""

    def reference(log_probs: Tensor, labels: Tensor, steps: Tensor, lengths: Tensor, _: Tensor) -> Tensor:
        return functional.ctc_loss(log_probs, labels.long(), steps.long(), lengths.long(), reduction="none")

    counts = [Array((batch,), INT, range(most // 2, most + 1)) for most in (frames, longest)]
    return Launch(
        cuda_call(TRAINING, f"ctc_loss<{fast}>", batch, threads, longest, classes, shared=8 * (2 * longest + 1)),
        [Array((frames, batch, classes)), Array((batch, longest), INT, range(1, classes)), *counts, output(batch)],
        reference,
        14 * batch * frames * longest,
        moved=3 * batch * (frames * min(classes, longest * 3 // 4) + longest),
        prepare=lambda logits, *others: (logits.log_softmax(2), *others),
    )


@FAMILIES.add(
    table("rows vocabulary", (1024, 32000), (256, 1000), (1024, 151936), (2, 600)),
    product(width=(1, 8), threads=(128, 256, 512, 1024)),
)
def distillation_loss(rows: int, vocabulary: int, width: int, threads: int) -> Launch:
    def reference(teacher: Tensor, student: Tensor, _: Tensor) -> Tensor:
        taught, learnt = ((logits.float() / 2).log_softmax(1) for logits in (teacher, student))
        return (taught.exp() * (taught - learnt)).sum(1)

    function = cuda_call(TRAINING, f"distillation_loss<{width}>", rows, threads, vocabulary, 0.5)
    return Launch(function, [*[Array((rows, vocabulary), BF16)] * 2, output(rows)], reference, 13 * rows * vocabulary)


@FAMILIES.add(
    table("layers width", (6, 512), (2, 128), (8, 768), (1, 20)),
    product(chunk=(4096, 65536), items=(4, 1), threads=(128, 512)),
)
def multi_tensor_sgd(layers: int, width: int, chunk: int, items: int, threads: int) -> Launch:
    """The tensors are a transformer's matrices, which decay, and their biases, which do not."""
    sizes = [size for rows in (3, 1, 4, 4) for size in (rows * width**2, rows * width)] * layers
    starts = [0, *itertools.accumulate(sizes)]
    n, blocks = starts[-1], sum(cdiv(size, chunk) for size in sizes)

    def prepare(*arrays: Tensor) -> tuple[Tensor, ...]:
        chunks = [
            (first, min(chunk, end - first), 1 - number % 2)
            for number, (start, end) in enumerate(itertools.pairwise(starts))
            for first in range(start, end, chunk)
        ]
        return arrays[0].new_tensor(chunks, dtype=INT), *arrays

    def reference(chunks: Tensor, weights: Tensor, gradients: Tensor, momenta: Tensor, _: Tensor) -> Tensor:
        gradients = gradients + 0.01 * weights * chunks[:, 2].repeat_interleave(chunks[:, 1])
        momenta = 0.9 * momenta + gradients
        return torch.stack([weights - 0.1 * (gradients + 0.9 * momenta), momenta])

    function = cuda_call(TRAINING, f"multi_tensor_sgd<{items}>", blocks, threads, n, 0.1, 0.9, 0.01)
    return Launch(function, [*[Array((n,))] * 3, output(2, n)], reference, 8 * n, prepare=prepare, tolerance=1e-5)


@FAMILIES.add(
    table("n", 4096 * 11008, 768 * 768, 8192 * 28672, 1280), product(search=(1, 0), per_sm=(0, 4), threads=(128, 512))
)
def quantize_levels(n: int, search: int, per_sm: int, threads: int) -> Launch:
    """The levels are quantiles of the normal distribution. `n` is a multiple of 256, so warps stay whole."""

    def prepare(weights: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        levels = torch.linspace(-0.94, 0.94, 16).erfinv()
        return weights, ((levels[1:] + levels[:-1]) / (2 * levels[-1])).to(out.device), out

    def reference(weights: Tensor, edges: Tensor, _: Tensor) -> Tensor:
        top = weights.abs().amax(1, keepdim=True).float()
        codes = torch.bucketize(weights * (1 / top), edges, out_int32=True).view(-1, 8, 8)
        return torch.cat([top.view(INT), sum(codes[..., j] << 4 * j for j in range(8))], 1)

    function = cuda_call(INFERENCE, f"quantize_levels<{search}>", capped_grid(n // 8, threads, per_sm), threads, n // 8)
    arrays = [Array((n // 64, 64), HALF), output(n // 64, 9, dtype=INT)]
    return Launch(function, arrays, reference, 6 * n, prepare=prepare, outliers=0.0001)


def nucleus_reference(probs: Tensor, _: Tensor) -> Tensor:
    ranked = probs.sort(descending=True).values
    kept = probs * (probs >= ranked.gather(1, (ranked.cumsum(1) < 0.9).sum(1, keepdim=True)))
    return kept / kept.sum(1, keepdim=True)


@FAMILIES.add(
    table("rows vocabulary", (128, 50257), (4, 32000), (256, 128256), (2, 300)),
    product(bits=(1, 2), threads=(128, 256, 512, 1024)),
)
def nucleus_filter(rows: int, vocabulary: int, bits: int, threads: int) -> Launch:
    return Launch(
        cuda_call(INFERENCE, f"nucleus_filter<{bits}>", rows, threads, vocabulary, 0.9),
        [Array((rows, vocabulary)), output(rows, vocabulary)],
        nucleus_reference,
        2 * rows * vocabulary,
        prepare=lambda logits, out: ((2 * logits).softmax(1), out),
        outliers=0.0005,
    )


@FAMILIES.add(
    table("images boxes channels side", (2, 512, 256, 100), (1, 100, 64, 50), (8, 1000, 256, 128), (2, 2, 3, 12)),
    product(last=(0, 1), per_sm=(0, 4), threads=(128, 512)),
)
def roi_align(images: int, boxes: int, channels: int, side: int, last: int, per_sm: int, threads: int) -> Launch:
    """A box spans from 5% to 35% of the map each way. With `last`, the channels are the last axis."""

    def prepare(maps: Tensor, draws: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        sizes = side * (0.05 + 0.3 * draws[..., 2:])
        return maps, torch.cat([(side - sizes) * draws[..., :2], sizes], -1), out

    def reference(maps: Tensor, places: Tensor, _: Tensor) -> Tensor:
        along = (torch.arange(14, device=maps.device) + 0.5) / 14
        within = torch.stack(torch.meshgrid(along, along, indexing="xy"), -1)
        points = (places[..., None, None, :2] + within * places[..., None, None, 2:]).flatten(1, 2)
        maps = maps.permute(0, 3, 1, 2) if last else maps
        samples = functional.grid_sample(maps, 2 * points / (side - 1) - 1, padding_mode="border", align_corners=True)
        bins = functional.avg_pool2d(samples, 2).reshape(images, channels, boxes, 49)
        return bins.permute(0, 2, 3, 1) if last else bins.transpose(1, 2)

    n = images * boxes * channels * 49
    grid = capped_grid(n, threads, per_sm)
    function = cuda_call(INFERENCE, f"roi_align<{last}>", grid, threads, n, boxes, channels, side)
    plane, bins = ((side, side, channels), (49, channels)) if last else ((channels, side, side), (channels, 49))
    arrays = [Array((images, *plane)), Array((images, boxes, 4), fill="uniform"), output(images, boxes, *bins)]
    return Launch(function, arrays, reference, 36 * n, prepare=prepare)


@FAMILIES.add(
    table("clouds n samples", (32, 4096, 256), (8, 1024, 64), (200, 8192, 512), (2, 150, 4)),
    product(staged=(0, 1), threads=(128, 256, 512, 1024)),
)
def farthest_points(clouds: int, n: int, samples: int, staged: int, threads: int) -> Launch:
    """The coordinates are whole numbers, so no rounding decides a pick."""

    def reference(points: Tensor, out: Tensor) -> Tensor:
        picks, nearest = [out.new_zeros(clouds, dtype=torch.long)], points.new_full((clouds, n), 1e30)
        for _sample in range(samples - 1):
            last = points.gather(1, picks[-1][:, None, None].expand(-1, 1, 3))
            nearest = nearest.minimum((points - last).square().sum(2))
            picks.append(nearest.argmax(1))
        return torch.stack(picks, 1)

    name, shared = f"farthest_points<{threads}, {staged}>", (16 if staged else 4) * n
    function = cuda_call(INFERENCE, name, clouds, threads, n, samples, shared=shared)
    arrays = [Array((clouds, n, 3), fill=range(2000)), output(clouds, samples, dtype=INT)]
    return Launch(function, arrays, reference, 10 * clouds * n * samples)


@FAMILIES.add(
    table(
        "samples fields ids dim",
        (65536, 39, 100_000, 16),
        (2000, 22, 10_000, 8),
        (500_000, 26, 250_000, 32),
        (21, 5, 9, 16),
    ),
    product(width=(1, 4), unroll=(1, 4), threads=(128, 512)),
)
def factorization_machine(
    samples: int, fields: int, ids: int, dim: int, width: int, unroll: int, threads: int
) -> Launch:
    """Each field has its own `ids`, of which the first are by far the most popular."""

    def prepare(draws: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        drawn = (ids * draws**4).int().clamp(max=ids - 1)
        return drawn + ids * torch.arange(fields, dtype=INT, device=draws.device), *others

    def reference(drawn: Tensor, embeddings: Tensor, weights: Tensor, _: Tensor) -> Tensor:
        rows = embeddings[drawn]
        return weights[drawn].sum(1) + (rows.sum(1).square().sum(1) - rows.square_().sum((1, 2))) / 2

    name, grid = f"factorization_machine<{dim}, {width}, {unroll}>", cdiv(samples * dim // width, threads)
    function = cuda_call(INFERENCE, name, grid, threads, samples, fields)
    arrays = [
        Array((samples, fields), fill="uniform"),
        Array((fields * ids, dim)),
        Array((fields * ids,)),
        output(samples),
    ]
    popularity = (torch.arange(ids + 1, dtype=torch.float64) / ids).pow(0.25).diff()
    touched = round(float((1 - (1 - popularity) ** samples).sum()))
    moved = 4 * (samples * (fields + 1) + fields * touched * (dim + 1))
    return Launch(function, arrays, reference, 3 * samples * fields * dim, moved=moved, prepare=prepare)


@FAMILIES.add(
    table("m n k", (3000, 2304, 768), (500, 1000, 256), (4096, 4096, 3072), (70, 68, 48)),
    product(rows=(128, 64), columns=(128, 64), depth=(8, 16)),
)
def sgemm_prefetched(m: int, n: int, k: int, rows: int, columns: int, depth: int) -> Launch:
    name, grid = f"sgemm_prefetched<{rows}, {columns}, {depth}>", (cdiv(n, columns), cdiv(m, rows))
    function = cuda_call(INFERENCE, name, grid, rows * columns // 64, m, n, k)
    return Launch(function, [Array((m, k)), Array((k, n)), output(m, n)], lambda a, b, _: a @ b, 2 * m * n * k)


@FAMILIES.add(
    table("m n k", (1576, 3072, 768), (100, 1000, 1280), (4096, 4096, 2048), (20, 35, 140)),
    product(side=(4, 1, 2, 8), depth=(8, 32)),
)
def dp4a_linear(m: int, n: int, k: int, side: int, depth: int) -> Launch:
    grid = cdiv(n, 16 * side), cdiv(m, 16 * side)
    codes = [Array((rows, k), torch.int8, range(-127, 128)) for rows in (m, n)]
    return Launch(
        cuda_call(INFERENCE, f"dp4a_linear<{side}, {depth}>", grid, (16, 16), m, n, k // 4),
        [*codes, Array((m,), fill="uniform"), Array((n,), fill="uniform"), output(m, n, dtype=HALF)],
        lambda x, weights, x_scales, w_scales, _: x.float() @ weights.float().T * x_scales[:, None] * w_scales,
        2 * m * n * k,
        "int32",
        prepare=lambda x, weights, x_scales, w_scales, out: (x, weights, x_scales / 127, w_scales / 127, out),
    )
