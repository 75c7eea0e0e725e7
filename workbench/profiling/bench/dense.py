"""The rows of `kernels.gemm` and `kernels.transpose`. Shapes are M x N x K, and B is stored N x K unless a row says."""

from __future__ import annotations

import itertools
import math
import random
import uuid
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Unpack

import numpy as np

from workbench import kernels, runtime
from workbench.kernels.common.configs import crossed
from workbench.kernels.ops.gemm.mma_choice import without_wgmma
from workbench.profiling.bench import models
from workbench.profiling.bench.groups import OURS, Group, Rows, Shape, normal
from workbench.profiling.timing.measuring import Contender, Contenders, Options, measure
from workbench.profiling.timing.timings import Timings

if TYPE_CHECKING:
    from torch import Tensor

SHAPES: list[Shape] = [
    *((side, side, side) for side in (1024, 2048, 4096, 8192)),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (3000, 5000, 2056),
    (128, 8192, 8192),
]
SEED = 2028
"""Of the random shapes. Seeds 0 to 9 are for tuning."""
TOKENS = 1, 8192
"""The fewest and the most that a model's layer gets."""


def _operands(shape: Shape, orders: str = "rc") -> tuple[Tensor, Tensor]:
    """A and B, each row-major ("r") or column-major ("c")."""
    m, n, k = shape
    a = normal(m, k) if orders[0] == "r" else normal(k, m).T
    return a, normal(k, n) if orders[1] == "r" else normal(n, k).T


def _race(
    contenders: Contenders, shape: Shape, args: tuple[Tensor, ...], out_bytes: int = 2, **options: Unpack[Options]
) -> Timings:
    m, n, k = shape
    return measure(contenders, args, flops=2 * m * n * k, nbytes=2 * (m + n) * k + out_bytes * m * n, **options)


def _against_matmul(shape: Shape, orders: str = "rc", peer: str = "cuBLAS") -> Timings:
    import torch

    a, b = _operands(shape, orders)
    # cuBLAS may add split sums in bf16, so both are checked against float32, and it a little more loosely.
    contenders: Contenders = {OURS: kernels.gemm, peer: Contender(torch.matmul, tolerance=0.05)}
    pieces = b.split(4096, dim=1)  # A model's head is too large to hold whole in float32.
    return _race(contenders, shape, (a, b), expect=torch.cat([(a.float() @ p.float()).bfloat16() for p in pieces], 1))


def _fixed(shapes: list[Shape]) -> Rows:
    return ((crossed(shape), _against_matmul(shape)) for shape in shapes)


def _layers() -> Rows:
    return ((str(layer), _against_matmul(layer.shape)) for layer in models.layers(40, TOKENS))


def random_shapes(seed: int, count: int = 30) -> list[tuple[Shape, str]]:
    """Log-uniform sides up to 16,384: any M from 1, and multiples of 8 from 256 for N and K. The orders take turns."""
    rng = random.Random(seed)

    def side(low: int, unit: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(16384))) / unit) * unit

    orders = itertools.cycle(["rc", "rr", "cc", "cr"])
    return [((side(1, 1), side(256, 8), side(256, 8)), next(orders)) for _ in range(count)]


def _random() -> Rows:
    for shape, orders in random_shapes(SEED):
        yield f"{crossed(shape)} {orders}", _against_matmul(shape, orders)


def batches(seed: int = models.SEED, count: int = 24) -> list[tuple[str, tuple[int, ...], tuple[int, ...]]]:
    """Batched products of public models: the name, A's shape, and B's as it is stored, with K last."""
    rng = random.Random(seed)

    def draw(kind: int) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
        model, sequences = rng.choice(models.MODELS), models.ragged(rng, 1, 8)
        tokens, dim = 8 * models.ragged(rng, 8, 256), model.head_dim
        heads, groups = (sequences * model.heads,), (sequences, model.kv_heads, model.heads // model.kv_heads)
        experts, routed = rng.choice([4, 8, 16]), models.ragged(rng, 8, 1024)
        name, a, b = [
            ("scores", (*heads, tokens, dim), (*heads, tokens, dim)),
            ("values", (*heads, tokens, tokens), (*heads, dim, tokens)),
            ("experts", (experts, routed, model.hidden), (experts, model.intermediate // 2, model.hidden)),
            ("shared keys", (*groups, tokens, dim), (*groups[:2], 1, tokens, dim)),
        ][kind % 4]
        return f"{model.name} {name}", a, b

    return [draw(kind) for kind in range(count)]


def _batch_row(a_shape: tuple[int, ...], b_shape: tuple[int, ...]) -> Timings:
    import torch

    a, b = normal(*a_shape), normal(*b_shape).mT
    exact = (a.float() @ b.float()).bfloat16()
    peer = "bmm" if a.ndim == 3 else "matmul"
    contenders: Contenders = {OURS: kernels.gemm, f"torch.{peer}": Contender(getattr(torch, peer), tolerance=0.05)}
    flops, nbytes = 2 * exact.numel() * a.shape[-1], a.nbytes + b.nbytes + exact.nbytes
    return measure(contenders, (a, b), flops=flops, nbytes=nbytes, expect=exact)


def _batches() -> Rows:
    for name, a, b in batches():
        yield f"{crossed(a)} by {crossed((*b[:-2], b[-1], b[-2]))}, {name}", _batch_row(a, b)


def _mma() -> Rows:
    """The kernel that every card but Hopper gets, in the configuration that this card would get without wgmma."""
    import torch

    for shape in (4096, 4096, 4096), *(layer.shape for layer in models.layers(5, (512, 4096))):
        a, b = _operands(shape)
        config = without_wgmma(*shape, 1, runtime.chip(runtime.describe(a)))
        contenders: Contenders = {OURS: partial(kernels.gemm, config=config), "cuBLAS": torch.matmul}
        yield crossed(shape), _race(contenders, shape, (a, b))


def _unaligned() -> Rows:
    import torch

    for shape in (4096, 50257, 768), (4095, 4097, 4099):
        yield crossed(shape), _against_matmul(shape, peer="torch.matmul")
        # torch.compile pads the result's rows, so ours gets an `out` with the same strides.
        a, b = _operands(shape)
        compiled = torch.compile(lambda a, b: a @ b, dynamic=False)
        result = compiled(a, b)
        out = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device=result.device)
        ours = Contender(lambda a, b, out: kernels.gemm(a, b, out=out), (a, b, out))
        yield f"{crossed(shape)}, pitch {out.stride(0)}", _race({OURS: ours, "torch.compile": compiled}, shape, (a, b))


def _fusion() -> Rows:
    import torch

    def eager(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        return (((a @ b).float() + bias).relu() * 2).round().clamp(-128, 127).to(torch.int8)

    shape = 8192, 8192, 256
    a, b, bias = *_operands(shape), normal(shape[1])
    exact = eager(a.float(), b.float(), bias).short()
    contenders: Contenders = {
        OURS: partial(kernels.gemm, activation="relu", out_dtype=np.int8, out_scale=2),
        "torch": eager,
        "torch.compile": torch.compile(eager, mode="max-autotune-no-cudagraphs", dynamic=False),
    }
    yield crossed(shape), _race(contenders, shape, (a, b, bias), 1, expect=lambda c: (c - exact).abs().max() <= 1)


def _transpose() -> Rows:
    import torch

    def eager(a: Tensor) -> Tensor:
        return a.T.contiguous()

    a = normal(8192, 8192)
    contenders: Contenders = {
        OURS: kernels.transpose,
        "torch": eager,
        "torch.compile": torch.compile(eager, dynamic=False),
    }
    yield crossed(a.shape), measure(contenders, (a,), nbytes=2 * a.nbytes, tolerance=0)


def _host() -> Rows:
    import torch

    shape = 128, 128, 128
    contenders: Contenders = {OURS: kernels.gemm, "torch.matmul": torch.matmul}
    yield crossed(shape), measure(contenders, _operands(shape), method="launch")


def _first_call() -> Rows:
    from workbench.profiling.bench import triton_gemm

    def cold(multiply: Callable[[Tensor, Tensor, Shape, int], object]) -> Callable[[Tensor, Tensor], object]:
        """Each call has the next tile, and a new number in its source, which no cache can have seen."""
        tiles = itertools.cycle([(128, 128, 64), (128, 256, 64), (64, 128, 64), (128, 64, 64), (256, 128, 64)])
        return lambda a, b: multiply(a, b, next(tiles), uuid.uuid4().int % 2**31)

    def ours(a: Tensor, b: Tensor, tile: Shape, number: int) -> object:
        config = kernels.GemmConfig(tile=tile, persistent=True, store="tma")
        same = f"__device__ float epilogue(float x, float, int, int) {{ return x; }}  // {number}"
        return kernels.gemm(a, b, config=config, epilogue=same)

    shape = 1024, 1024, 1024
    contenders = {OURS: cold(ours), "Triton": cold(triton_gemm.multiply)}
    yield crossed(shape), measure(contenders, _operands(shape), method="wall", rounds=5)


def _ladder() -> Rows:
    import torch

    steps = {name: partial(kernels.gemm, config=rung.config) for name, rung in kernels.LADDER.items()}
    for shape in (4096, 4096, 4096), (8192, 8192, 8192), (8192, 8192, 512):
        # Steps a hundredth apart show only if each sample starts from the same clock.
        contenders: Contenders = {**steps, "default": kernels.gemm, "cuBLAS": torch.matmul}
        yield crossed(shape), _race(contenders, shape, _operands(shape), rest=0.01, rounds=7)


GROUPS = [
    Group("gemm", "bf16 products", partial(_fixed, SHAPES)),
    Group("layers", "bf16 layers of public models", _layers),
    Group("shapes", "bf16 products of random shapes; A, then B, is row-major (r) or column-major (c)", _random),
    Group("bmm", "Batches of bf16 products, beside `torch.bmm`, or `matmul` where B is broadcast", _batches),
    Group("mma", "bf16 products with `mma.sync`, as on cards without wgmma", _mma),
    Group("unaligned", "Rows that start off 16-byte boundaries, copies counted", _unaligned),
    Group("fusion", "A product with bias, ReLU and int8 output", _fusion),
    Group("gemv", "A bf16 vector times a matrix", partial(_fixed, [(1, 8192, 8192), (1, 28672, 8192)])),
    Group("transpose", "A bf16 transpose", _transpose),
    Group("host", "The host's time for a warm call", _host),
    Group("first-call", "From a new tile shape to a result, with cold caches", _first_call, "sm_90a"),
    Group("ladder", "The GEMM, step by step", _ladder, arch="sm_90a"),
]
