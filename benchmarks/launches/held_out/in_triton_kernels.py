"""The families of triton_models.py and triton_science.py."""

import math

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv, next_power_of_2

from ..calls import triton_call
from ..families import Array, Families, Launch, output, product, table
from . import triton_models as models
from . import triton_science as science
from .in_learning import nucleus_reference

FAMILIES = Families("triton")
HALF, BF16 = torch.float16, torch.bfloat16
_FLAT = table("block warps", (1024, 4), (128, 4), (256, 2), (256, 8), (512, 4), (1024, 8), (2048, 4), (4096, 16))
_LONG_ROWS = table(
    "block warps", (4096, 8), (1024, 4), (2048, 4), (2048, 16), (4096, 32), (8192, 8), (8192, 16), (16384, 32)
)


@FAMILIES.add(table("rows n", (1024, 32000), (48, 50257), (1024, 151936), (2, 300)), _LONG_ROWS)
def triton_distillation(rows: int, n: int, block: int, warps: int) -> Launch:
    return Launch(
        triton_call(models.distillation, (rows,), n, block, warps=warps),
        [*[Array((rows, n), BF16)] * 2, output(rows), output(rows, n, dtype=BF16)],
        lambda student, teacher, *_: student.float().softmax(1) - teacher.float().softmax(1),
        18 * rows * n,
    )


@FAMILIES.add(table("anchors classes", (134400, 80), (8732, 21), (966_000, 91), (30, 7)), _FLAT)
def triton_focal_loss(anchors: int, classes: int, block: int, warps: int) -> Launch:
    def reference(logits: Tensor, labels: Tensor, _: Tensor) -> Tensor:
        hits = (labels[:, None] == torch.arange(classes, device=labels.device)).float()
        entropy = functional.binary_cross_entropy_with_logits(logits, hits, reduction="none")
        return (0.75 - hits / 2) * (logits.sigmoid() - hits).square() * entropy

    n = anchors * classes
    function = triton_call(models.focal_loss, (cdiv(n, block),), n, classes, block, warps=warps)
    arrays = [Array((anchors, classes)), Array((anchors,), torch.int64, range(-1, classes)), output(anchors, classes)]
    return Launch(function, arrays, reference, 14 * n)


@FAMILIES.add(
    table("batch frames symbols count", (64, 500, 1024, 100), (8, 80, 37, 12), (256, 1500, 32, 250), (2, 16, 6, 3)),
    product(warps=(1, 2, 4, 8), stages=(1, 3)),
)
def triton_ctc_loss(batch: int, frames: int, symbols: int, count: int, warps: int, stages: int) -> Launch:
    def reference(log_probs: Tensor, labels: Tensor, lengths: Tensor, _: Tensor) -> Tensor:
        by_time = log_probs.transpose(0, 1)
        return functional.ctc_loss(by_time, labels.long(), lengths.tolist(), [count] * batch, reduction="none")

    states, used = 2 * count + 1, batch * frames * 3 // 4  # the frames that are expected to be in use
    function = triton_call(
        models.ctc_loss, (batch,), frames, symbols, count, next_power_of_2(states), stages, warps=warps
    )
    labels = Array((batch, count), torch.int32, range(1, symbols))
    lengths = Array((batch,), torch.int32, range(frames // 2, frames + 1))
    return Launch(
        function,
        [Array((batch, frames, symbols)), labels, lengths, output(batch)],
        reference,
        13 * used * states,
        moved=4 * (used * min(symbols, count + 1) + batch * (count + 2)),
        prepare=lambda logits, *others: (logits.log_softmax(-1), *others),
    )


@FAMILIES.add(
    table("images tokens n", (32, 256, 1152), (2, 77, 1536), (1, 32760, 3072), (2, 3, 80)),
    table("rows warps", (1, 4), (1, 2), (1, 8), (1, 16), (2, 4), (2, 8), (4, 8), (4, 16)),
)
def triton_modulated_norm(images: int, tokens: int, n: int, rows: int, warps: int) -> Launch:
    def reference(x: Tensor, branch: Tensor, controls: Tensor, *_: Tensor) -> Tensor:
        gate, scale, shift = controls.float().split(1, 1)
        return functional.layer_norm(x + gate * branch, (n,), eps=1e-6) * (1 + scale) + shift

    grid, shape = (cdiv(tokens, rows), images), (images, tokens, n)
    function = triton_call(models.modulated_norm, grid, tokens, n, rows, next_power_of_2(n), warps=warps)
    arrays = [*[Array(shape, BF16)] * 2, Array((images, 3, n), BF16), *[output(*shape, dtype=BF16)] * 2]
    return Launch(function, arrays, reference, 10 * math.prod(shape))


@FAMILIES.add(table("rows n", (128, 32000), (4, 50257), (256, 128256), (1, 300)), _LONG_ROWS)
def triton_nucleus(rows: int, n: int, block: int, warps: int) -> Launch:
    return Launch(
        triton_call(models.nucleus, (rows,), n, 0.9, block, warps=warps),
        [Array((rows, n)), output(rows, n)],
        nucleus_reference,
        51 * rows * n,
        prepare=lambda logits, out: ((3 * logits).softmax(1), out),
        tolerance=0.01,
        outliers=0.001,
    )


@FAMILIES.add(table("tokens k n", (4096, 4, 2880), (32, 8, 2048), (8192, 8, 7168), (10, 2, 80)), _FLAT)
def triton_combine_experts(tokens: int, k: int, n: int, block: int, warps: int) -> Launch:
    """One choice in twenty was dropped, because its expert was full."""
    kept = tokens * k * 19 // 20

    def prepare(results: Tensor, draws: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        places = draws.flatten().argsort().int().view(tokens, k)
        return results, places.masked_fill(places >= kept, -1), *others

    def reference(results: Tensor, places: Tensor, shares: Tensor, _: Tensor) -> Tensor:
        weights = shares * (places >= 0)
        return sum(results[places[:, choice]] * weights[:, choice, None] for choice in range(k))

    function = triton_call(models.combine_experts, (tokens, cdiv(n, block)), n, k, block, warps=warps)
    arrays = [Array((kept, n), BF16), *[Array((tokens, k), fill="uniform")] * 2, output(tokens, n, dtype=BF16)]
    return Launch(function, arrays, reference, 2 * kept * n, prepare=prepare)


@FAMILIES.add(
    table("nodes edges dim", (50_000, 400_000, 64), (2708, 10556, 16), (169_343, 1_166_243, 128), (9, 40, 16)),
    [
        *product(each=(4, 16, 64), warps=(2, 8), order=("relaxed",)),
        *product(each=(4, 16), warps=(4,), order=("acq_rel",)),
    ],
)
def triton_neighbour_max(nodes: int, edges: int, dim: int, each: int, warps: int, order: str) -> Launch:
    def reference(x: Tensor, pairs: Tensor, _: Tensor) -> Tensor:
        return x.scatter_reduce(0, pairs[1, :, None].expand(-1, dim), x[pairs[0]], "amax")

    function = triton_call(models.neighbour_max, (cdiv(edges, each),), edges, dim, each, order, warps=warps)
    arrays = [Array((nodes, dim)), Array((2, edges), torch.int64, range(nodes)), output(nodes, dim)]
    return Launch(function, arrays, reference, edges * dim, prepare=lambda x, pairs, _: (x, pairs, x.clone()))


@FAMILIES.add(
    table("rows length", (4096, 1000), (256, 128), (16384, 2048), (4, 40)), product(each=(1, 4), warps=(2, 4, 8, 16))
)
def triton_advantages(rows: int, length: int, each: int, warps: int) -> Launch:
    def prepare(rewards: Tensor, values: Tensor, draws: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        return rewards, values, (draws == 0).to(torch.int8), out

    def reference(rewards: Tensor, values: Tensor, ends: Tensor, _: Tensor) -> Tensor:
        fades = 0.99 * (ends == 0)
        sums, fades = rewards + fades * values[:, 1:] - values[:, :-1], 0.95 * fades
        for lag in (1 << power for power in range((length - 1).bit_length())):
            sums[:, :-lag] += fades[:, :-lag] * sums[:, lag:]
            fades[:, :-lag] = fades[:, :-lag] * fades[:, lag:]
        return sums

    function = triton_call(models.advantages, (rows // each,), length, each, next_power_of_2(length), warps=warps)
    inputs = [Array((rows, length)), Array((rows, length + 1)), Array((rows, length), torch.int8, range(100))]
    return Launch(function, [*inputs, output(rows, length)], reference, 6 * rows * length, prepare=prepare)


@FAMILIES.add(
    table("rows n", (8192, 2880), (128, 4096), (28672, 8192), (3, 96)),
    table("groups warps", (32, 4), (4, 1), (8, 4), (32, 1), (64, 8), (128, 4), (256, 4), (256, 8)),
)
def triton_pack_mxfp4(rows: int, n: int, groups: int, warps: int) -> Launch:
    def reference(x: Tensor, *_: Tensor) -> Tensor:
        values = x.float().view(-1, 32)
        peak = values.abs().amax(1, keepdim=True)
        size = values.abs() / (peak / peak.frexp().mantissa / 8)
        codes = torch.where(size < 2, 2 * size, torch.where(size < 4, size + 2, size / 2 + 4)).round().clamp(max=7)
        low, high = (codes + 8 * (values < 0)).to(torch.uint8).view(rows, -1, 2).unbind(2)
        return low | high << 4

    count = rows * n // 32
    function = triton_call(models.pack_mxfp4, (cdiv(count, groups),), count, groups, warps=warps)
    arrays = [Array((rows, n), BF16), *(output(rows, n // each, dtype=torch.uint8) for each in (32, 2))]
    return Launch(function, arrays, reference, 10 * rows * n)


@FAMILIES.add(table("images channels side", (8, 128, 96), (1, 256, 28), (8, 64, 388), (2, 2, 6)), _FLAT)
def triton_upsample_concat(images: int, channels: int, side: int, block: int, warps: int) -> Launch:
    def reference(coarse: Tensor, skip: Tensor, _: Tensor) -> Tensor:
        return torch.cat([functional.interpolate(coarse.float(), scale_factor=2, mode="bilinear"), skip.float()], 1)

    n = 2 * images * channels * side**2
    function = triton_call(models.upsample_concat, (cdiv(n, block),), n, channels, side, block, warps=warps)
    inputs = [Array((images, channels, each, each), HALF) for each in (side // 2, side)]
    return Launch(function, [*inputs, output(images, 2 * channels, side, side, dtype=HALF)], reference, 9 * n // 2)


@FAMILIES.add(
    table(
        "n bits hashes", (2_000_000, 19_200_000, 7), (50_000, 400_000, 5), (16_000_000, 128_000_000, 4), (70, 960, 3)
    ),
    _FLAT,
)
def triton_bloom_insert(n: int, bits: int, hashes: int, block: int, warps: int) -> Launch:
    def reference(keys: Tensor, _: Tensor) -> Tensor:
        for shift, factor in (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1):
            keys = (keys ^ ((keys >> shift) & (2 ** (64 - shift) - 1))) * factor
        flags = keys.new_zeros(bits, dtype=torch.uint8)
        for probe in range(hashes):
            flags[((keys + probe * (keys >> 32)) & 0xFFFFFFFF) % bits] = 1
        places = torch.arange(8, dtype=torch.uint8, device=keys.device)
        return (flags.view(-1, 8) << places).sum(1, dtype=torch.uint8).view(torch.int32)

    function = triton_call(science.bloom_insert, (cdiv(n, block),), n, bits, hashes, block, warps=warps)
    arrays = [Array((n,), torch.int64, range(2**62)), Array((bits // 32,), torch.int32, range(1))]
    return Launch(function, arrays, reference, (8 + 6 * hashes) * n, "int32")


@FAMILIES.add(
    table("n", 256, 100, 440, 6),
    table(
        "tile warps",
        *(([64, 8, 1], 4), ([16, 16, 1], 4), ([32, 4, 8], 4), ([32, 32, 4], 8)),
        *(([64, 8, 32], 4), ([128, 1, 1], 1), ([128, 8, 16], 8), ([256, 2, 4], 4)),
    ),
)
def triton_wave(n: int, tile: list[int], warps: int) -> Launch:
    def prepare(*arrays: Tensor) -> tuple[Tensor, ...]:
        return *arrays[:3], arrays[3].new_tensor([-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560]), arrays[4]

    def reference(now: Tensor, before: Tensor, speeds: Tensor, taps: Tensor, _: Tensor) -> Tensor:
        shifts = ((reach, axis) for reach in range(-4, 5) for axis in range(3))
        curvature = sum(taps[abs(reach)] * now.roll(reach, axis)[4:-4, 4:-4, 4:-4] for reach, axis in shifts)
        return 2 * now[4:-4, 4:-4, 4:-4] - before + speeds.square() * curvature

    function = triton_call(science.wave, tuple(cdiv(n, side) for side in tile), n, *tile, warps=warps)
    inputs = [Array((n + 8,) * 3), Array((n,) * 3), Array((n,) * 3, fill="uniform"), Array((5,))]
    return Launch(function, [*inputs, output(n, n, n)], reference, 34 * n**3, prepare=prepare)


@FAMILIES.add(
    table("n", 1_400_000, 30_000, 20_000_000, 50),
    table("block warps", (128, 4), (32, 1), (128, 1), (256, 4), (256, 8), (512, 4), (1024, 4), (1024, 16)),
)
def triton_kepler(n: int, block: int, warps: int) -> Launch:
    def prepare(turns: Tensor, draws: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        return (2 * turns - 1) * math.pi, 0.9 * draws, positions

    def reference(phases: Tensor, e: Tensor, _: Tensor) -> Tensor:
        angle = math.pi * phases.sign()
        for _step in range(12):
            angle -= (angle - e * angle.sin() - phases) / (1 - e * angle.cos())
        return torch.stack([angle.cos() - e, (1 - e * e).sqrt() * angle.sin()])

    function = triton_call(science.kepler, (cdiv(n, block),), n, block, warps=warps)
    arrays = [*[Array((n,), torch.float64, "uniform")] * 2, output(2, n, dtype=torch.float64)]
    return Launch(function, arrays, reference, 65 * n, "fp64", prepare=prepare, tolerance=1e-5)
