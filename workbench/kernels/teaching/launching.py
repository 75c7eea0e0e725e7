"""Builds a probe, runs it where it can run, and brings its arrays back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from workbench import runtime
from workbench.kernels.build import INCLUDE, Constants, config_header

PORTABLE, HOPPER = "sm_80", "sm_90a"
T = TypeVar("T")


@dataclass(frozen=True)
class Finding(Generic[T]):
    """What a probe should find, what it found, and the launch that found it."""

    predicted: T
    found: T
    run: runtime.Run


def kernel(
    file: Path, name: str, constants: Constants | None = None, edited: str | None = None, arch: str | None = HOPPER
) -> runtime.Kernel:
    """The kernel `name` of `file`, or of an `edited` text of it."""
    return runtime.Kernel(
        file if edited is None else edited,
        name,
        arch,
        include_dirs=[INCLUDE],
        headers={"config.cuh": config_header(constants or {})},
        options=["--diag-suppress=549"],  # accumulators that wgmma overwrites unread
        filename=file.name,
    )


def placed(*arrays: np.ndarray, simulate: bool = False, arch: str | None = HOPPER) -> list[np.ndarray]:
    """On a GPU that runs `arch` if there is one, unless `simulate`. A GPU's arrays are sliced as NumPy's are."""
    return [array if simulate else runtime.to_device(array, arch=arch) for array in arrays]


def launch(
    kernel: runtime.Kernel, blocks: int, threads: int, inputs: list[np.ndarray], outputs: list[np.ndarray]
) -> str:
    """Runs the kernel on a GPU that can, or else in the simulator. Fills `outputs`, and says where it ran."""
    arrays = placed(*inputs, *outputs, arch=kernel.arch)
    run = kernel(blocks, threads, arrays)
    for output, array in zip(outputs, arrays[len(inputs) :], strict=True):
        if array is not output:
            output[...] = runtime.to_host(array)
    return str(run.where)
