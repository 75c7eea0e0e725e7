"""The rows of `kernels.linear` on Hopper: FP8 with block scales, and 4-bit weights. Shapes are M x N x K."""

from __future__ import annotations

import itertools
import math
from functools import cache, partial
from typing import TYPE_CHECKING

from workbench import kernels
from workbench.kernels import Quantized, quantize
from workbench.kernels.common.configs import crossed
from workbench.profiling.bench.groups import OURS, Group, Peer, Rows, Shape, normal
from workbench.profiling.bench.models import Layer, layers
from workbench.profiling.timing.measuring import Contender, measure
from workbench.profiling.timing.timings import Timings

if TYPE_CHECKING:
    from torch import Tensor

SCALED_MM, CUBLAS, INT4 = "torch._scaled_mm", "cuBLAS bf16", "torch int4"
DEEP_GEMM, MARLIN = Peer("DeepGEMM", "deep_gemm"), Peer("Marlin", "marlin")
LAYER = 8192, 8192
FP8_LAYERS = 24, (1, 8192)
"""How many are drawn, and the range of their tokens."""
BATCHES = 1, 4, 16, 32, 64, 128, 256, 512, 1024
FOUR_BITS = "mxfp4", "nvfp4"


def operands(shape: Shape) -> tuple[Tensor, Tensor]:
    """Normal bf16 activations, and weights of the size that training starts from."""

    m, n, k = shape
    x, w = (normal(rows, k) for rows in (m, n))
    return x, w.mul_(k**-0.5)


def _wide(operand: Tensor | Quantized) -> Tensor:
    return operand.dequantize() if isinstance(operand, Quantized) else operand.float()


def _nbytes(x: Tensor | Quantized, w: Tensor | Quantized) -> int:
    return int(x.nbytes + w.nbytes + 2 * x.shape[0] * w.shape[0])


def contender(x: Tensor | Quantized, w: Tensor | Quantized) -> Contender:
    """`kernels.linear`. It is given the operands' arrays, because those are what `measure` rotates."""
    kinds = [(q.format, q.shape) if isinstance(q, Quantized) else None for q in (x, w)]

    def linear(*parts: Tensor, config: None = None) -> object:
        x, w = (Quantized.unchecked(*kind, *part) if kind else part for kind, part in zip(kinds, parts, strict=True))
        return kernels.linear(x, w, config=config)

    args = tuple(q.arrays if isinstance(q, Quantized) else q for q in (x, w))
    return Contender(linear, args, expect=_wide(x) @ _wide(w).T, nbytes=_nbytes(x, w))


def _cublas(x: Tensor, w: Tensor) -> Contender:
    import torch

    # It may add split sums in bf16, so it is checked a little more loosely.
    return Contender(torch.nn.functional.linear, (x, w), x.float() @ w.float().T, nbytes=_nbytes(x, w), tolerance=0.05)


def _torch_int4(x: Tensor, w: Tensor, rows: int = 64, group: int = 128) -> Contender:
    """Integers with a bf16 scale and offset for each `group`. To save memory, the first `rows` of `w` repeat."""
    import torch

    groups, times = w[:rows].float().unflatten(1, (-1, group)), len(w) // rows
    scales = (groups.abs().amax(2, keepdim=True) / 7).bfloat16()
    integers = (groups / scales).round().clamp(-8, 7)
    codes = (integers + 8).flatten(1).to(torch.uint8)
    packed = torch._convert_weight_to_int4pack((codes[:, ::2] << 4 | codes[:, 1::2]).repeat(times, 1), 8)
    both = torch.cat([scales, torch.zeros_like(scales)], 2).repeat(times, 1, 1).transpose(0, 1).contiguous()
    expect = (x.float() @ (integers * scales).flatten(1).T).repeat(1, times)
    return Contender(torch._weight_int4pack_mm, (x, packed, group, both), expect, nbytes=packed.nbytes, tolerance=0.05)


def _scaled_mm(x: Quantized, w: Quantized, expect: object) -> Contender:
    """The same bytes and scales. torch wants those of 1x128 blocks column-major, and that copy is not timed."""
    import torch

    a, b = (q.data.view(torch.float8_e4m3fn) for q in (x, w))
    w_scales = w.scales.T.contiguous() if w.format.block[0] == 1 else w.scales.T
    args = a, b.T, x.scales.T.contiguous().T, w_scales
    return Contender(partial(torch._scaled_mm, out_dtype=torch.bfloat16), args, expect, nbytes=_nbytes(x, w))


def _deep_gemm(x: Quantized, w: Quantized, expect: object) -> Contender:
    """The same bytes and scales, with dependent launches on. The copy of x's scales into its layout is not timed."""
    import torch

    deep_gemm = DEEP_GEMM.load()
    deep_gemm.set_pdl(True)

    def multiply(a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor) -> Tensor:
        out = a.new_empty((len(a), len(b)), dtype=torch.bfloat16)
        deep_gemm.fp8_gemm_nt((a, a_scales[: len(a)]), (b, b_scales), out)
        return out

    a, b = (q.data.view(torch.float8_e4m3fn) for q in (x, w))
    a_scales = torch.nn.functional.pad(x.scales.T, (0, -len(a) % 4)).contiguous().T
    return Contender(multiply, (a, a_scales, b, w.scales), expect, nbytes=_nbytes(x, w))


@cache
def _marlin_square(side: int = 256, group: int = 128) -> tuple[Tensor, Tensor, Tensor]:
    """Integer weights with a scale for each `group`, and the two arrays that Marlin packs them into."""
    import torch

    scales = (torch.rand(side, side // group) + 1).half() / 256
    integers = (2.5 * torch.randn(side, side)).round().clamp(-8, 7).half()
    square = torch.nn.Linear(side, side, bias=False, dtype=torch.half)
    square.weight.data = integers * scales.repeat_interleave(group, 1)
    layer = MARLIN.load().Layer(side, side, group)
    layer.pack(square, scales)
    return square.weight.data, layer.B, layer.s


def _marlin(x: Tensor, n: int) -> Contender:
    """f16 by integers. Marlin packs weights slowly, so they repeat one square."""
    import torch

    marlin, (square, packed, scales) = MARLIN.load(), _marlin_square()
    side, k = len(square), x.shape[1]

    def repeated(part: Tensor) -> Tensor:
        """It has rows for `side` of K, and columns for `side` of N."""
        return part.cuda().repeat(k // side + 1, n // side)[: k * len(part) // side].clone()

    def multiply(x: Tensor, packed: Tensor, scales: Tensor, locks: Tensor) -> Tensor:
        out = x.new_empty(len(x), n)
        marlin.mul(x, packed, out, scales, locks)
        return out

    args = x.half(), repeated(packed), repeated(scales), x.new_zeros(n // 8, dtype=torch.int32)
    expect = (args[0].float() @ square.cuda().T.float().repeat(k // side + 1, 1)[:k]).repeat(1, n // side)
    return Contender(multiply, args, expect, nbytes=args[1].nbytes + args[2].nbytes, tolerance=0.05)


def _race(shape: Shape, contenders: dict[str, Contender]) -> Timings:
    return measure(contenders, flops=2 * math.prod(shape), rounds=9)


def drawn(count: int, tokens: tuple[int, int]) -> list[Layer]:
    """Layers whose result has at most 2^28 elements. More would come only from a head on thousands of tokens."""
    return layers(count, tokens, takes=lambda shape: shape[0] * shape[1] <= 1 << 28)


def _fp8(shape: Shape, w_rows: int = 128) -> Timings:
    m, n, k = shape
    activations, weights = operands(shape)
    x, w = quantize(activations, "fp8_block"), quantize(weights, "fp8_block", block=(w_rows, 128))
    race = {OURS: (ours := contender(x, w))}
    if DEEP_GEMM.installed and w_rows == 128:  # With a scale for each row of w, it only adds to a float32 result.
        race[DEEP_GEMM.name] = _deep_gemm(x, w, ours.expect)
    if m % 4 == n % 128 == k % 512 == 0:
        race[SCALED_MM] = _scaled_mm(x, w, ours.expect)
    return _race(shape, race)


def _fp8_fixed() -> Rows:
    for shape, w_rows in ((4096,) * 3, 128), ((8192,) * 3, 128), ((4096,) * 3, 1), ((16, *LAYER), 1):
        yield f"{crossed(shape)}, w in {w_rows}x128", _fp8(shape, w_rows)


def _fp8_layers() -> Rows:
    return ((str(layer), _fp8(layer.shape)) for layer in drawn(*FP8_LAYERS))


def _fp4(count: int, tokens: tuple[int, int]) -> Rows:
    """The two formats take turns. The peers with int4 weights are made for few tokens, and take only some shapes."""
    for layer, name in zip(drawn(count, tokens), itertools.cycle(FOUR_BITS)):
        (m, n, k), (x, w) = layer.shape, operands(layer.shape)
        race = {OURS: contender(x, quantize(w, name))}
        if MARLIN.installed and m <= 32 and n % 256 == k % 128 == 0:
            race[MARLIN.name] = _marlin(x, n)
        if m <= 32 and n % 64 == k % 128 == 0:
            race[INT4] = _torch_int4(x, w)
        yield f"{layer}, {name}", _race(layer.shape, race | {CUBLAS: _cublas(x, w)})


def _batches() -> Rows:
    for m in BATCHES:
        x, w = operands(shape := (m, *LAYER))
        fp8 = contender(quantize(x, "fp8_block"), quantize(w, "fp8_block", block=(128, 128)))
        race = {"MXFP4": contender(x, quantize(w, "mxfp4")), "FP8": fp8, CUBLAS: _cublas(x, w)}
        yield crossed(shape), _race(shape, race)


GROUPS = [
    Group("fp8", "FP8 with block scales", _fp8_fixed, "sm_90a", "float8", (DEEP_GEMM,)),
    Group("fp8-shapes", "FP8 with block scales, on models' layers", _fp8_layers, "sm_90a", "float8", (DEEP_GEMM,)),
    Group("fp4", "4-bit weights, up to 32 tokens", partial(_fp4, 24, (1, 32)), "sm_90a", peers=(MARLIN,)),
    Group("fp4-shapes", "4-bit weights, 33 to 511 tokens", partial(_fp4, 10, (33, 511)), "sm_90a"),
    Group("fp4-prefill", "4-bit weights, from 512 tokens", partial(_fp4, 16, (512, 8192)), "sm_90a"),
    Group("batches", "One layer in three formats, by batch", _batches, "sm_90a", "float8"),
]
