"""The families of warp_matrices.cu and warpgroup_matrices.cu."""

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from ..calls import cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
WARP, WARPGROUP = "held_out/warp_matrices", "held_out/warpgroup_matrices"
HALF, BF16, FP8 = torch.float16, torch.bfloat16, torch.float8_e4m3fn


@FAMILIES.add(
    table("heads length dim", (96, 512, 64), (12, 192, 64), (96, 1024, 128), (2, 64, 32)),
    product(tiles=(1, 4), across=(1, 4), down=(1, 4)),
)
def wmma_scores(heads: int, length: int, dim: int, tiles: int, across: int, down: int) -> Launch:
    grid = cdiv(length, 16 * tiles * across), cdiv(length, 16 * down), heads
    return Launch(
        cuda_call(WARP, f"wmma_scores<{tiles}>", grid, (32 * across, down), length, dim),
        [*[Array((heads, length, dim), HALF)] * 2, output(heads, length, length)],
        lambda q, k, _: q.float() @ k.float().mT / dim**0.5,
        2 * heads * length**2 * dim,
        "tensor_16",
    )


@FAMILIES.add(
    table("m n k", (6304, 1536, 768), (256, 500, 784), (8192, 4096, 2048), (40, 50, 44)),
    [{**tiles, "pad": pad} for tiles in table("down across", (2, 2), (1, 1), (4, 2), (4, 4)) for pad in (4, 0)],
)
def tf32_linear(m: int, n: int, k: int, down: int, across: int, pad: int) -> Launch:
    grid = cdiv(n, 32 * across), cdiv(m, 32 * down)
    return Launch(
        cuda_call(WARP, f"tf32_linear<{down}, {across}, {pad}>", grid, 128, m, n, k),
        [Array((m, k)), Array((n, k)), Array((n,)), output(m, n)],
        lambda x, weights, bias, _: (x @ weights.T + bias).relu(),
        2 * m * n * k,
        "tensor_32",
        prepare=lambda x, weights, *others: (x, weights / k**0.5, *others),
        tolerance=0.005,
    )


@FAMILIES.add(
    table("samples features dim", (16384, 27, 128), (1000, 27, 64), (131072, 32, 64), (5, 19, 32)),
    product(pad=(8, 0), warps=(4, 1, 2, 8)),
)
def feature_interaction(samples: int, features: int, dim: int, pad: int, warps: int) -> Launch:
    def reference(x: Tensor, _: Tensor) -> Tensor:
        rows, columns = torch.tril_indices(features, features, -1, device=x.device)
        x = x.float()
        return torch.cat([x[:, 0], (x @ x.mT)[:, rows, columns]], 1)

    name, pairs = f"feature_interaction<{dim}, {pad}>", features * (features - 1) // 2
    room = max(64 * (dim + pad), 4096)
    function = cuda_call(WARP, name, cdiv(samples, warps), 32 * warps, samples, features, room, shared=warps * room)
    arrays = [Array((samples, features, dim), HALF), output(samples, dim + pairs, dtype=HALF)]
    return Launch(function, arrays, reference, 2 * samples * pairs * dim, "tensor_16")


@FAMILIES.add(
    table("images side channels filters", (64, 28, 128, 256), (4, 14, 256, 256), (16, 128, 320, 384), (2, 6, 64, 128)),
    product(rows=(128, 64), columns=(128, 64), stages=(2, 4)),
)
def implicit_conv(images: int, side: int, channels: int, filters: int, rows: int, columns: int, stages: int) -> Launch:
    def reference(x: Tensor, weights: Tensor, out: Tensor) -> Tensor:
        padded, sums = functional.pad(x, (0, 0, 1, 1, 1, 1)), torch.zeros_like(out, dtype=torch.float32)
        for tap in range(9):
            down, right = divmod(tap, 3)
            sums += padded[:, down : down + side, right : right + side].float() @ weights[:, tap].float().T
        return sums

    pixels, shared = images * side**2, 128 * stages * (rows + columns)
    name, grid = f"implicit_conv<{rows}, {columns}, {stages}>", (cdiv(pixels, rows), filters // columns)
    function = cuda_call(WARP, name, grid, 128, pixels, side, channels, filters, shared=shared)
    inputs = [Array((images, side, side, channels), HALF), Array((filters, 9, channels), HALF)]
    arrays = [*inputs, output(images, side, side, filters, dtype=HALF)]
    return Launch(function, arrays, reference, 18 * pixels * channels * filters, "tensor_16")


@FAMILIES.add(
    table("m n k percent", (4096, 4096, 4096, 25), (512, 3072, 768, 30), (8192, 8192, 8192, 15), (256, 128, 256, 63)),
    product(swizzle=(128, 0), warps=(4, 8), stages=(2, 3)),
)
def pruned_linear(m: int, n: int, k: int, percent: int, swizzle: int, warps: int, stages: int) -> Launch:
    """`percent` of the squares are kept, drawn evenly from the whole matrix."""
    down, across = n // 64, k // 64
    kept = down * across * percent // 100

    def prepare(x: Tensor, squares: Tensor, draws: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        chosen = draws.argsort()[:kept].sort().values
        starts = torch.searchsorted(chosen, across * torch.arange(down + 1, device=x.device))
        return x, squares, starts.int(), (chosen % across).int(), out

    def reference(x: Tensor, squares: Tensor, starts: Tensor, places: Tensor, _: Tensor) -> Tensor:
        dense = squares.new_zeros(down, across, 64, 64)
        dense[torch.repeat_interleave(starts.diff()), places] = squares
        return x.float() @ dense.transpose(1, 2).reshape(n, k).float().T

    name, shared = f"pruned_linear<{warps}, {stages}, {swizzle}>", 128 * stages * (32 * warps + 64)
    function = cuda_call(WARP, name, (down, m // (32 * warps)), 32 * warps, n, k, shared=shared)
    arrays = [Array((m, k), BF16), Array((kept, 64, 64), BF16), Array((down * across,)), output(m, n, dtype=BF16)]
    return Launch(function, arrays, reference, 2 * m * kept * 64 * 64, "tensor_16", prepare=prepare)


@FAMILIES.add(
    table(
        "heads length dim window", (32, 4096, 128, 1024), (12, 1024, 64, 256), (64, 8192, 64, 2048), (1, 256, 128, 70)
    ),
    product(groups=(1, 2), keys=(64, 128), stages=(2, 1)),
)
def window_attention(heads: int, length: int, dim: int, window: int, groups: int, keys: int, stages: int) -> Launch:
    def reference(q: Tensor, k: Tensor, v: Tensor, _: Tensor) -> Tensor:
        q, k, v = (x.view(heads, length, dim).float() for x in (q, k, v))
        at, parts = torch.arange(length, device=q.device), []
        for top in range(0, length, 512):
            rows, seen = slice(top, top + 512), slice(max(top - window, 0), top + 512)
            behind, scores = at[rows, None] - at[seen], q[:, rows] @ k[:, seen].mT / dim**0.5
            parts.append(scores.masked_fill_((behind < 0) | (behind >= window), -torch.inf).softmax(-1) @ v[:, seen])
        return torch.cat(parts, 1).view(-1, dim)

    name, grid = f"window_attention<{dim}, {groups}, {keys}, {stages}>", (length // (64 * groups), heads)
    boxes, shared = [(64 * groups, 64), (keys, 64), (keys, 64)], 128 * groups * dim + stages * (4 * keys * dim + 8)
    function = cuda_call(WARPGROUP, name, grid, 128 * groups, length, window, shared=shared, boxes=boxes)
    arrays = [*[Array((heads * length, dim), BF16)] * 3, output(heads * length, dim, dtype=BF16)]
    pairs = length * window - window * (window - 1) // 2
    return Launch(function, arrays, reference, 4 * heads * pairs * dim, "tensor_16", tolerance=0.08, outliers=1e-5)


@FAMILIES.add(
    table("m n k", (8000, 4096, 1024), (600, 3072, 768), (12288, 8192, 4096), (130, 136, 200)),
    table(
        "columns stages band",
        *[(128, 4, 8), (128, 4, 1), (128, 2, 8), (128, 6, 8)],
        *[(256, 3, 8), (256, 3, 1), (256, 2, 8), (64, 6, 8)],
    ),
)
def persistent_linear(m: int, n: int, k: int, columns: int, stages: int, band: int) -> Launch:
    name, grid = f"persistent_linear<{columns}, {stages}>", min(cdiv(m, 128) * cdiv(n, columns), 132)
    boxes, shared = [(128, 64), (columns, 64), (64, 64)], stages * (128 * (128 + columns) + 16) + 256 * columns
    return Launch(
        cuda_call(WARPGROUP, name, grid, 384, m, n, k, band, shared=shared, boxes=boxes),
        [Array((m, k), BF16), Array((n, k), BF16), output(m, n, dtype=BF16)],
        lambda x, weights, _: (x.float() @ weights.float().T).relu().square(),
        2 * m * n * k,
        "tensor_16",
        prepare=lambda x, weights, out: (x, weights / k**0.5, out),
    )


@FAMILIES.add(
    table("queries documents", (64, 4096), (8, 1000), (128, 20000), (8, 5)),
    product(groups=(1, 2), stages=(2, 4), each=(8, 64)),
)
def late_interaction(queries: int, documents: int, groups: int, stages: int, each: int) -> Launch:
    def reference(asked: Tensor, corpus: Tensor, _: Tensor) -> Tensor:
        matches = (asked.float() @ part.float().T for part in corpus.split(512 * 128))
        return torch.cat([part.view(queries, 16, -1, 128).amax(3).sum(1) for part in matches], 1)

    name, grid = f"late_interaction<{groups}, {stages}>", (queries // (4 * groups), cdiv(documents, each))
    boxes, shared = [(64 * groups, 128), (128, 128)], 8192 * groups + stages * (128 * 128 + 16)
    return Launch(
        cuda_call(WARPGROUP, name, grid, 128 * groups + 32, documents, each, shared=shared, boxes=boxes),
        [Array((16 * queries, 128), HALF), Array((128 * documents, 128), HALF), output(queries, documents)],
        reference,
        2 * 16 * queries * 128 * documents * 128,
        "tensor_8",
        128 * (16 * queries + 128 * documents) + 4 * queries * documents,
        lambda asked, corpus, out: (asked.to(FP8), corpus.to(FP8), out),
        tolerance=0.003,
    )
