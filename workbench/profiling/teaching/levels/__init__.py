"""One fused product and one transpose at four levels: torch, torch.compile, Triton, and our own kernels."""

from __future__ import annotations

import importlib
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from workbench import kernels
from workbench.profiling.errors import ProfileError, Unavailable
from workbench.profiling.results import machine
from workbench.profiling.timing.measuring import measure
from workbench.profiling.timing.timings import Timing, Timings

if TYPE_CHECKING:
    from torch import Tensor

FOLDER = Path(__file__).parent
LEVELS = ("ours", "Triton", "torch.compile", "torch")
M, N, K = 4096, 4096, 1024
#: The shapes of each operation's bf16 inputs, and its work.
OPERATIONS: dict[str, tuple[list[tuple[int, ...]], dict[str, int]]] = {
    "fused": ([(M, K), (K, N), (N,)], {"flops": 2 * M * N * K}),
    "transpose": ([(8192, 8192)], {"nbytes": 2 * 2 * 8192**2}),
}
_CACHES = ("WORKBENCH_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")


def function(operation: str, level: str) -> Callable[..., object]:
    if operation not in OPERATIONS or level not in LEVELS:
        raise ValueError(f"The operations are {', '.join(OPERATIONS)}, and the levels {', '.join(LEVELS)}.")
    if level == "ours":
        return kernels.transpose if operation == "transpose" else partial(kernels.gemm, activation="relu")
    try:
        import torch

        module = importlib.import_module(f"{__name__}.in_{'triton' if level == 'Triton' else 'torch'}")
    except ImportError as error:
        raise Unavailable(f"This comparison needs {error.name}, which is not installed.") from None
    return torch.compile(getattr(module, operation)) if level == "torch.compile" else getattr(module, operation)


def inputs(operation: str) -> list[Tensor]:
    import torch

    return [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in OPERATIONS[operation][0]]


def speeds(operation: str) -> Timings:
    """Each level's speed once it is compiled."""
    contenders = {level: function(operation, level) for level in LEVELS}
    work = OPERATIONS[operation][1]
    return measure(contenders, inputs(operation), seconds=0.3, flops=work.get("flops"), nbytes=work.get("nbytes"))


def first_calls(operation: str) -> Timings:
    """The time from each level's first call to its result, in a new process whose caches are empty."""

    def first_call(level: str) -> Timing:
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {name: str(Path(folder, name)) for name in _CACHES}
            command = [sys.executable, "-c", f"import sys, {__name__} as m; m._first_call(*sys.argv[1:])"]
            done = subprocess.run([*command, operation, level], env=environment, capture_output=True, text=True)
        if done.returncode:
            raise ProfileError(f"The first call at the level {level} failed.\n{done.stderr[-2000:]}")
        return Timing(level, [float(done.stdout.split()[-1])], 1)

    with ThreadPoolExecutor(math.ceil((os.cpu_count() or 1) / 4)) as pool:
        timings = list(pool.map(first_call, LEVELS))
    return Timings(timings, "wall", machine.describe(0), "", "Imports and the start of CUDA are not counted")


def _first_call(operation: str, level: str) -> None:
    import torch

    call, arguments = function(operation, level), inputs(operation)
    torch.cuda.synchronize()
    start = time.perf_counter()
    call(*arguments)
    torch.cuda.synchronize()
    print(time.perf_counter() - start)
