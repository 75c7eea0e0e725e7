"""Runs a probe where it can run, and brings its arrays back."""

from pathlib import Path

import numpy as np

import workbench as wb

FOLDER = Path(__file__).parent
PORTABLE = "sm_80"


def launch(kernel: wb.Kernel, blocks: int, threads: int, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> str:
    """Runs the kernel on a GPU that can, or else in the simulator. Fills `outputs`, and says where it ran."""
    arrays = wb.to_device(*inputs, *outputs, arch=kernel.arch)
    arrays = arrays if isinstance(arrays, tuple) else (arrays,)
    run = kernel((blocks,), (threads,), arrays)
    for output, array in zip(outputs, arrays[len(inputs) :], strict=True):
        if array is not output:
            output[...] = wb.to_host(array)
    return str(run.where)
