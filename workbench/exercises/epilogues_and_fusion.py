"""The exercises of lesson 11."""

from collections.abc import Callable

import numpy as np

from workbench import kernels
from workbench.exercises.checker import exercise, expect
from workbench.kernels.ops.gemm.epilogues import SIGNATURE

CONFIG = kernels.GemmConfig(tile=(64, 64, 64))


def _problem() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Ragged operands, a `c`, and the product in float64."""
    rng = np.random.default_rng(11)
    a, b, c = (rng.standard_normal(shape).astype(np.float16) for shape in ((72, 64), (64, 88), (72, 88)))
    return a / 8, b, c, (a / 8).astype(np.float64) @ b.astype(np.float64)


def _try(answer: str, right: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
    expect(isinstance(answer, str), f"The answer is CUDA source that defines `{SIGNATURE}`.")
    a, b, c, product = _problem()
    got = kernels.gemm(a, b, out_dtype=np.float32, config=CONFIG, c=c, epilogue=answer)
    wanted = right(product, c.astype(np.float64))
    for at in map(tuple, np.argwhere(~np.isclose(got, wanted, rtol=1e-4, atol=1e-4))[:1].tolist()):
        inputs = f"x = {product[at]:.4g} and c = {c[at]:.4g}"
        expect(False, f"At (row, column) = {at}, with {inputs}, you give {got[at]:.4g}, not {wanted[at]:.4g}.")


@exercise(
    "gated",
    hint="`silu` is already defined, and `c` is the element of the other matrix at the same place.",
    stub=f"{SIGNATURE} {{\n    return x;\n}}",
    solution=f"{SIGNATURE} {{\n    return silu(x) * c;\n}}",
    language="cuda",
)
def _gated(answer: str) -> str:
    _try(answer, lambda x, c: x / (1 + np.exp(-x)) * c)
    return "The gate's matrix never reached memory."


@exercise(
    "causal-scores",
    hint="A query is a row and a key a column. A query sees the key at its own place.",
    stub=f"{SIGNATURE} {{\n    return x;\n}}",
    solution=f"#include <cmath>\n{SIGNATURE} {{\n    return column <= row ? x / 8 : -INFINITY;\n}}",
    language="cuda",
)
def _causal_scores(answer: str) -> str:
    _try(answer, lambda x, _: np.where(np.tri(*x.shape) > 0, x / 8, -np.inf))
    return "The softmax that follows needs whole rows, and that is where an epilogue ends."


def scale_for(product: np.ndarray, bias: np.ndarray) -> float:
    return 127 / float((product + bias).max())


@exercise(
    "int8-scale",
    hint="The scale comes last, after the bias and the ReLU. What is the largest value that gets there?",
    stub=lambda product, bias: 127 / np.abs(product).max(),
    solution=scale_for,
)
def _int8_scale(answer: Callable[[np.ndarray, np.ndarray], float]) -> str:
    a, b, c, product = _problem()
    for shift in (2, -2):
        bias = c[0].astype(np.float32) + shift
        scale = float(answer(product, bias))
        got = kernels.gemm(a, b, bias, "relu", np.int8, scale, CONFIG)
        clipped = np.count_nonzero(np.abs(got - np.maximum(product + bias, 0) * scale) > 0.501)
        expect(not clipped, f"With a bias near {shift}, your scale of {scale:.3g} saturates {clipped} of the results.")
        expect(got.max() == 127, f"With a bias near {shift}, the largest result is only {got.max()}.")
    return "In practice the scale must be known before the product is, so it comes from calibration on sample inputs."
