"""What the GEMM exercises share. B is stored N x K, so both operands have K along their rows."""

from functools import partial

import numpy as np

from workbench.exercises.judge.judges import CudaJudge
from workbench.exercises.judge.patterns import steps_of_k
from workbench.exercises.judge.speed import Race
from workbench.exercises.judge.trials import BF16, Inputs, Results, integers, product


def cube(next: str, share_of_cublas: float = 0, **others: int) -> Race:
    """A GEMM is timed at 4096 cubed."""
    return Race({"m": 4096, "n": 4096, "k": 4096, **others}, {"c": (4096, 4096)}, next, share_of_cublas)


def flops(m: int, n: int, k: int, **_: int) -> int:
    return 2 * m * n * k


def operands(rng: np.random.Generator, m: int, n: int, k: int, **others: int) -> Inputs:
    return {"a": integers(rng, m, k, dtype=BF16), "b": integers(rng, n, k, dtype=BF16), **others}


def gemm(a: np.ndarray, b: np.ndarray, **_: int) -> Results:
    return {"c": product(a, b, BF16)}


gemm_judge = partial(CudaJudge, inputs=operands, reference=gemm, patterns=[steps_of_k(16)])
