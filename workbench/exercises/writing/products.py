"""What the GEMM exercises share. B is stored N x K, so both operands have K along their rows."""

from functools import partial

import numpy as np

from workbench.exercises.judge.judges import CudaJudge
from workbench.exercises.judge.patterns import steps_of_k
from workbench.exercises.judge.trials import BF16, Inputs, Results, integers, product

CUBE = {"m": 4096, "n": 4096, "k": 4096}
"""The size at which a GEMM is timed."""


def flops(m: int, n: int, k: int, **_: int) -> int:
    return 2 * m * n * k


def operands(rng: np.random.Generator, m: int, n: int, k: int, **others: int) -> Inputs:
    return {"a": integers(rng, m, k, dtype=BF16), "b": integers(rng, n, k, dtype=BF16), **others}


def gemm(a: np.ndarray, b: np.ndarray, **_: int) -> Results:
    return {"c": product(a, b, BF16)}


gemm_judge = partial(CudaJudge, inputs=operands, reference=gemm, patterns=[steps_of_k(16)])
