"""Experiments that show the accumulator of FP8 wgmma, and what an H100 gave for them."""

import ml_dtypes
import numpy as np

from workbench import recordings, runtime
from workbench.kernels.ops.fp8_fp4.config import Fp8Config
from workbench.kernels.ops.linear.call import linear
from workbench.kernels.ops.quantize.tensor import Quantized

NEVER = 1 << 30
"""A `promote_every` that leaves the whole sum to the tensor cores."""
DATA = ("normal", "positive", "ones")


def sample(data: str, rows: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices of e4m3 numbers, always the same: "normal", "positive" (their sizes) or "ones"."""
    if data not in DATA:
        raise ValueError(f"The data are one of {', '.join(DATA)}, not {data!r}.")
    normal = np.random.RandomState(0).standard_normal((2, rows, k))  # a stream that NumPy promises to keep
    x, w = {"normal": normal, "positive": abs(normal), "ones": np.ones_like(normal)}[data].astype(
        ml_dtypes.float8_e4m3fn
    )
    return x, w


def sums(x: np.ndarray, w: np.ndarray, promote_every: int = 128, *, simulate: bool = False) -> np.ndarray:
    """`x @ w.T` of e4m3 matrices without scales, with all bits of the float32 sums; on a Hopper GPU if there is one."""
    a, b = Quantized("e4m3", x), Quantized("e4m3", w)
    if not simulate:
        a, b = runtime.to_device(a, b, arch="sm_90a")
    config = Fp8Config((64, 16, 128), promote_every=promote_every)
    return np.asarray(runtime.to_host(linear(a, b, np.float32, config)))


def experiments() -> dict[str, tuple[np.ndarray, np.ndarray, int]]:
    """The arguments of `sums`, by name."""
    return {
        "random": (*sample("normal", 4, 128), 128),
        "long, promoted": (*sample("positive", 4, 8192), 128),
        "long, not promoted": (*sample("positive", 4, 8192), NEVER),
        "ones, not promoted": (*sample("ones", 1, 20480), NEVER),
    }


def recorded() -> tuple[str, dict[str, np.ndarray]]:
    """The card that ran `experiments`, and its results."""
    stored = recordings.read("fp8_accumulator")
    return stored["device"], {name: np.array(values, np.float32) for name, values in stored["sums"].items()}
