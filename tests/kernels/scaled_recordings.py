"""Outputs of the FP8 and 4-bit kernels on an H100, which CI replays in the simulator. `make recordings` renews them."""

import numpy as np

import workbench as wb
from tests.kernels import recordings
from tests.kernels.support import BF16, normal
from workbench import kernels
from workbench.kernels import Fp4Config, Fp8Config

PATH = recordings.PATH.with_name("h100_scaled_outputs.npz")

ROWS, BLOCKS = ("fp8_block", (1, 128)), ("fp8_block", (128, 128))
TENSOR, UNSCALED, PLAIN = ("fp8", None), ("e4m3", None), (None, None)
MXFP4, NVFP4 = ("mxfp4", None), ("nvfp4", None)


def operand(rows, k, kind, seed):
    """Normal values whose size changes from row to row and along K, so that a scale in the wrong place shows."""
    name, block = kind
    rng = np.random.RandomState(seed)
    sizes = 2.0 ** rng.randint(-2, 3, (rows, 1)) * 2.0 ** rng.randint(-2, 3, k // 16 + 1).repeat(16)[:k]
    sizes *= 3.0 ** (np.arange(rows)[:, None] // 128 % 2)
    values = (normal((rows, k), np.float32, seed) * sizes).astype(BF16)
    return wb.quantize(values, name, block=block) if name else values


def operands(shape, x_kind, w_kind):
    m, n, k = shape
    return operand(m, k, x_kind, 1), operand(n, k, w_kind, 2)


def product(shape, x_kind, w_kind, config, out_dtype=np.float32):
    return lambda place: kernels.linear(*place(*operands(shape, x_kind, w_kind)), out_dtype, config)


CASES = {
    "FP8, multicast": product((136, 264, 656), ROWS, BLOCKS, Fp8Config((128, 256, 128), cluster=(2, 1)), BF16),
    "FP8, a scale a column": product((9, 301, 650), ROWS, ROWS, Fp8Config((128, 256, 128), max_blocks=1)),
    "FP8, split-K": product((13, 72, 1300), ROWS, BLOCKS, Fp8Config((64, 32, 128), split_k=3)),
    "FP8, promoted rarely": product((5, 24, 1300), UNSCALED, TENSOR, Fp8Config((64, 32, 128), promote_every=512)),
    "FP8, three consumers": product((133, 200, 256), ROWS, BLOCKS, Fp8Config((192, 96, 128)), BF16),
    "MXFP4, one token": product((1, 200, 2880), PLAIN, MXFP4, Fp4Config((8, 64, 256), split_k=2, consumers=1)),
    "MXFP4, a wide tile": product((130, 61, 333), PLAIN, MXFP4, Fp4Config((128, 256, 128)), np.float16),
    "NVFP4, in order": product((41, 72, 448), PLAIN, NVFP4, Fp4Config((48, 128, 64), split_k=2), BF16),
    "NVFP4, split-K": product((16, 130, 2048), PLAIN, NVFP4, Fp4Config(split_k=4)),
    "NVFP4, ragged": product((19, 67, 1301), PLAIN, NVFP4, Fp4Config((16, 256, 128), 3), BF16),
}

if __name__ == "__main__":
    recordings.record(CASES, PATH)
