"""The rows of `kernels.linear` on Hopper: FP8 with block scales, and 4-bit weights. Shapes are M x N x K."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from workbench import kernels
from workbench.kernels import Quantized, quantize
from workbench.profiling.bench.groups import OURS, Group, Rows, Shape, normal
from workbench.profiling.timing.measuring import Contender, measure
from workbench.profiling.timing.timings import Timings

if TYPE_CHECKING:
    from torch import Tensor

SCALED_MM, CUBLAS, INT4 = "torch._scaled_mm", "cuBLAS bf16", "torch int4"
LAYERS = (8192, 8192), (28672, 8192)
BATCHES = 1, 4, 16, 32, 64, 128, 256, 512, 1024
FOUR_BITS = "mxfp4", "nvfp4"


def operands(shape: Shape) -> tuple[Tensor, Tensor]:
    """Normal bf16 activations, and weights of the size that training starts from."""

    m, n, k = shape
    x, w = (normal(rows, k) for rows in (m, n))
    return x, w * k**-0.5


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


def _torch_int4(x: Tensor, w: Tensor, group: int = 128) -> Contender:
    """Integers with a bf16 scale and offset for each `group`. torch permutes them beforehand, which is not timed."""
    import torch

    groups = w.float().unflatten(1, (-1, group))
    scales = (groups.abs().amax(2, keepdim=True) / 7).bfloat16()
    integers = (groups / scales).round().clamp(-8, 7)
    codes = (integers + 8).flatten(1).to(torch.uint8)
    packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    both = torch.cat([scales, torch.zeros_like(scales)], 2).transpose(0, 1).contiguous()
    expect = x.float() @ (integers * scales).flatten(1).T
    return Contender(torch._weight_int4pack_mm, (x, packed, group, both), expect, nbytes=packed.nbytes, tolerance=0.05)


def _scaled_mm(x: Quantized, w: Quantized, expect: object) -> Contender:
    """The same bytes and scales. torch wants those of 1x128 blocks column-major, and that copy is not timed."""
    import torch

    a, b = (q.data.view(torch.float8_e4m3fn) for q in (x, w))
    w_scales = w.scales.T.contiguous() if w.format.block[0] == 1 else w.scales.T
    args = a, b.T, x.scales.T.contiguous().T, w_scales
    return Contender(partial(torch._scaled_mm, out_dtype=torch.bfloat16), args, expect, nbytes=_nbytes(x, w))


def _race(label: str, shape: Shape, contenders: dict[str, Contender]) -> tuple[str, Timings]:
    m, n, k = shape
    return f"{m}x{n}x{k}{label}", measure(contenders, flops=2 * m * n * k, rounds=11)


def _fp8(cases: Iterable[tuple[Shape, int]]) -> Rows:
    for shape, w_rows in cases:
        activations, weights = operands(shape)
        x, w = quantize(activations, "fp8_block"), quantize(weights, "fp8_block", block=(w_rows, 128))
        ours = contender(x, w)
        yield _race(f", w in {w_rows}x128", shape, {OURS: ours, SCALED_MM: _scaled_mm(x, w, ours.expect)})


def _fp4(shapes: Iterable[Shape], int4: bool = True) -> Rows:
    for shape in shapes:
        x, w = operands(shape)
        peers = ({INT4: _torch_int4(x, w)} if int4 else {}) | {CUBLAS: _cublas(x, w)}
        for name in FOUR_BITS:
            yield _race(f", {name}", shape, {OURS: contender(x, quantize(w, name)), **peers})


def _batches() -> Rows:
    for m in BATCHES:
        x, w = operands(shape := (m, *LAYERS[0]))
        fp8 = contender(quantize(x, "fp8_block"), quantize(w, "fp8_block", block=(128, 128)))
        yield _race("", shape, {"MXFP4": contender(x, quantize(w, "mxfp4")), "FP8": fp8, CUBLAS: _cublas(x, w)})


def _decoding(*batches: int) -> list[Shape]:
    return [(m, *layer) for layer, m in itertools.product(LAYERS, batches)]


# The cost model was fitted to none of these.
_OTHER_FP8 = (8, 7168, 2048), (96, 2112, 7168), (700, 5120, 13824), (3000, 7168, 1536), (4096, 24576, 1536)
_OTHER_FP4 = (1, 5760, 2880), (7, 5120, 13824), (24, 12288, 3072), (200, 3584, 18944), (3000, 5000, 4096)

GROUPS = [
    Group(
        "fp8", "FP8 with block scales", partial(_fp8, [((side,) * 3, 128) for side in (4096, 8192)]), "sm_90a", "float8"
    ),
    Group(
        "fp8-shapes",
        "FP8 with block scales, on other shapes and blocks",
        partial(_fp8, [*((shape, 128) for shape in _OTHER_FP8), ((4096,) * 3, 1), ((16, 8192, 8192), 1)]),
        arch="sm_90a",
        dtype="float8",
    ),
    Group("fp4", "4-bit weights, up to 16 tokens", partial(_fp4, _decoding(1, 4, 16)), "sm_90a"),
    Group("fp4-64", "4-bit weights, 64 tokens", partial(_fp4, _decoding(64)), "sm_90a"),
    Group("fp4-shapes", "4-bit weights, on other shapes", partial(_fp4, _OTHER_FP4, int4=False), arch="sm_90a"),
    Group("batches", "One layer in three formats, by batch", _batches, arch="sm_90a", dtype="float8"),
]
