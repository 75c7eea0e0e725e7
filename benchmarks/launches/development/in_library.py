"""The families of `workbench.kernels`. Shapes are M x N x K, with B stored N x K."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

import workbench as wb
from workbench import kernels

from ..families import Array, Families, Launch, Parameters, product, table

Config = TypeVar("Config")

FAMILIES = Families("library")
CUBE, TINY = (4096, 4096, 4096), (64, 64, 128)


def _bf16(*shape: int) -> Array:
    return Array(shape, torch.bfloat16)


def _shapes(*shapes: tuple[int, int, int]) -> list[Parameters]:
    return table("m n k", *shapes)


def _config(kind: Callable[..., Config], options: Parameters, **fixed: object) -> Config:
    """A record has lists where a configuration has tuples."""
    return kind(**fixed, **{name: tuple(it) if isinstance(it, list) else it for name, it in options.items()})


def _gemm(m: int, n: int, k: int, form: str, options: Parameters) -> Launch:
    return Launch(
        partial(kernels.gemm, config=_config(kernels.GemmConfig, options, form=form)),
        [_bf16(m, k), _bf16(n, k)],
        lambda a, b: a.float() @ b.float(),
        2 * m * n * k,
        "fp32" if form == "cuda_cores" else "tensor_16",
        2 * (m * k + n * k + m * n),
        lambda a, b: (a, b.T),
    )


@FAMILIES.add(
    _shapes((2048, 2048, 2048), (512, 512, 512), (3072, 3072, 3072), (32, 32, 32)),
    product(tile=([64, 64, 32], [128, 64, 32], [128, 128, 32], [128, 128, 16]), stages=(1, 2, 3)),
)
def gemm_cuda_cores(m: int, n: int, k: int, **options: object) -> Launch:
    return _gemm(m, n, k, "cuda_cores", options)


@FAMILIES.add(
    _shapes(CUBE, (1024, 1024, 1024), (128, 8192, 8192), (8192, 8192, 512), TINY),
    [
        *product(tile=([64, 64, 32], [128, 128, 32], [128, 128, 64], [128, 256, 64]), stages=(1, 2, 4)),
        *product(tile=([128, 128, 64],), stages=(3,), swizzle=(0, 32, 64, 128)),
    ],
)
def gemm_mma(m: int, n: int, k: int, **options: object) -> Launch:
    return _gemm(m, n, k, "mma", options)


@FAMILIES.add(
    _shapes(CUBE, (1024, 1024, 1024), (256, 256, 512), (8192, 8192, 8192), TINY),
    [
        *product(tile=([64, 64, 64], [128, 128, 64], [128, 256, 64]), stages=(1, 2, 3, 4)),
        *product(tile=([128, 128, 64],), stages=(3,), swizzle=(0, 32, 64)),
    ],
)
def gemm_wgmma_simple(m: int, n: int, k: int, **options: object) -> Launch:
    return _gemm(m, n, k, "wgmma_simple", options)


_PERSISTENT = {"tile": [128, 256, 64], "stages": 4, "persistent": True, "band": 8}


@FAMILIES.add(
    _shapes(CUBE, (8192, 8192, 512), (1024, 1024, 1024), (128, 8192, 8192), (3000, 5000, 2056), (8192,) * 3, TINY),
    [
        *product(tile=([64, 64, 64], [128, 128, 64], [128, 256, 64]), stages=(2, 4)),
        *product(tile=([128, 128, 64],), stages=(3,), swizzle=(0, 64, 128)),
        {"tile": [128, 128, 64], "stages": 4, "split_k": 2},
        *({**_PERSISTENT, "band": band} for band in (1, 16)),
        *({**_PERSISTENT, "cluster": [2, 1], "store": store} for store in ("direct", "tma", "deferred")),
        {**_PERSISTENT, "cluster": [2, 1], "store": "tma", "pingpong": True, "tile": [128, 208, 64], "stages": 5},
    ],
    swept=2,
)
def gemm_wgmma(m: int, n: int, k: int, **options: object) -> Launch:
    return _gemm(m, n, k, "wgmma", options)


@FAMILIES.add(
    table(
        "batch heads length causal",
        *((4, 16, 4096, False), (4, 16, 4096, True), (1, 8, 512, True), (16, 16, 1024, False), (1, 1, 64, False)),
    ),
    [
        *product(queries=(64, 128), keys=(64, 128), overlap=(False, True)),
        *product(stages=(2, 5), q_in_registers=(True,), pingpong=(False, True)),
    ],
)
def attention(batch: int, heads: int, length: int, causal: bool, **options: object) -> Launch:
    arrays = [_bf16(batch, heads, length, 128)] * 3
    return Launch(
        partial(kernels.attention, causal=causal, config=_config(kernels.AttentionConfig, options)),
        arrays,
        partial(functional.scaled_dot_product_attention, is_causal=causal),
        2 * batch * heads * 128 * length * (length + 1 if causal else 2 * length),
        "tensor_16",
        4 * arrays[0].nbytes,
        tolerance=0.06,
    )


@FAMILIES.add(
    table("batch heads length", (64, 16, 4096), (1, 16, 32768), (32, 128, 2048), (1, 16, 128)),
    table("shares", 16, 33, 48, 66, 96, 128, 132, 160, 264, 528),
)
def mla_decode(batch: int, heads: int, length: int, shares: int) -> Launch:
    def reference(q: Tensor, cache: Tensor, _: Tensor) -> Tensor:
        return (q.float() @ cache.float().mT / 24).softmax(-1) @ cache[..., :512].float()

    arrays = [
        _bf16(batch, heads, 576),
        _bf16(batch, length, 576),
        Array((batch,), torch.int32, range(length, length + 1)),
    ]
    flops, moved = 2 * batch * length * heads * (576 + 512), 2 * batch * (length * 576 + heads * (576 + 512))
    return Launch(partial(kernels.mla_decode, shares=shares), arrays, reference, flops, "tensor_16", moved, None, 0.06)


def _linear_reference(*operands: Tensor | wb.Quantized) -> Tensor:
    x, w = (each.float() if isinstance(each, Tensor) else each.dequantize() for each in operands)
    return x @ w.T


@FAMILIES.add(
    _shapes(CUBE, (1024, 1024, 1024), (64, 8192, 8192), (8192, 8192, 8192), (64, 128, 128)),
    [
        *product(tile=([64, 64, 128], [64, 128, 128], [128, 128, 128], [128, 256, 128]), stages=(2, 3), band=(8,)),
        *product(tile=([128, 128, 128],), stages=(5,), band=(8,), cluster=([1, 1], [2, 1], [2, 2])),
    ],
)
def linear_fp8(m: int, n: int, k: int, **options: object) -> Launch:
    return Launch(
        partial(kernels.linear, config=_config(kernels.Fp8Config, options)),
        [_bf16(m, k), _bf16(n, k)],
        _linear_reference,
        2 * m * n * k,
        "tensor_8",
        (m + n) * k + 4 * (m + n // 128) * (k // 128) + 2 * m * n,
        lambda x, w: (wb.quantize(x, "fp8_block"), wb.quantize(w, "fp8_block", block=(128, 128))),
    )


@FAMILIES.add(
    _shapes((16, 8192, 8192), (16, 2048, 2048), (256, 8192, 8192), (16, 128, 256)),
    product(tile=([16, 128, 256], [16, 256, 128]), stages=(2, 4), split_k=(1, 2, 4)),
)
def linear_fp4(m: int, n: int, k: int, **options: object) -> Launch:
    return Launch(
        partial(kernels.linear, config=_config(kernels.Fp4Config, options)),
        [_bf16(m, k), _bf16(n, k)],
        _linear_reference,
        2 * m * n * k,
        "tensor_16",
        2 * m * (k + n) + n * k * 17 // 32,
        lambda x, w: (x, wb.quantize(w, "mxfp4")),
    )


def _sparse(m: int, n: int, k: int, form: str, options: Parameters) -> Launch:
    return Launch(
        partial(kernels.linear, config=_config(kernels.SparseConfig, options, form=form)),
        [_bf16(m, k), _bf16(n, k)],
        lambda x, w: x.float() @ w.dense().float().T,
        2 * m * n * k,
        "tensor_16_sparse",
        2 * m * (k + n) + n * k * 9 // 8,
        lambda x, w: (x, wb.compress(wb.prune(w))),
    )


@FAMILIES.add(
    _shapes(CUBE, (1024, 1024, 1024), (64, 8192, 8192), TINY),
    product(tile=([128, 64, 64], [128, 128, 64], [256, 128, 64]), stages=(2, 4), cluster=([1, 1], [2, 1])),
)
def sparse_wgmma(m: int, n: int, k: int, **options: object) -> Launch:
    return _sparse(m, n, k, "wgmma", options)


@FAMILIES.add(
    _shapes(CUBE, (1024, 1024, 1024), (64, 8192, 8192), TINY),
    product(tile=([64, 64, 64], [128, 32, 64], [128, 64, 64], [128, 128, 64]), stages=(2, 3, 4)),
)
def sparse_mma(m: int, n: int, k: int, **options: object) -> Launch:
    return _sparse(m, n, k, "mma", options)


@FAMILIES.add(
    table("n k", (8192, 8192), (1024, 2048), (28672, 8192), (8, 256)),
    product(threads=(32, 128, 512), rows=(1, 4), depth=(1, 4)),
)
def gemv(n: int, k: int, **options: object) -> Launch:
    function = partial(kernels.linear, config=_config(kernels.GemvConfig, options))
    return Launch(function, [_bf16(1, k), _bf16(n, k)], _linear_reference, 2 * n * k, moved=2 * (n * k + n + k))


@FAMILIES.add(table("rows columns", (8192, 8192), (1024, 1024), (2048, 4096), (64, 65536), (16384, 16384), (64, 64)))
def transpose_tma(rows: int, columns: int) -> Launch:
    return Launch(kernels.transpose, [_bf16(rows, columns)], lambda a: a.T, moved=4 * rows * columns)


@FAMILIES.add(
    table("rows columns", (8192, 8192), (512, 2048), (4096, 4096), (8, 128)), table("format", "mxfp8", "mxfp4")
)
def quantize(rows: int, columns: int, format: str) -> Launch:
    """The check is only that no value moves by more than rounding to four bits could move it."""
    moved = rows * columns * (64 + 4 * int(format[-1]) + 1) // 32

    def function(x: Tensor) -> wb.Quantized:
        return wb.quantize(x, format, simulate=not x.is_cuda)

    return Launch(function, [_bf16(rows, columns)], Tensor.float, moved=moved, tolerance=0.4)
