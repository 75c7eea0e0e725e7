"""Builds a Hopper probe, and puts its arrays where it will run."""

from pathlib import Path

import numpy as np

from workbench import runtime
from workbench.kernels.build import INCLUDE, Constants, config_header

FOLDER = Path(__file__).parent
ARCH = "sm_90a"


def kernel(file: str, name: str, constants: Constants | None = None, source: str | None = None) -> runtime.Kernel:
    """The kernel `name` of a file in this folder, or of `source`, an edited text of that file."""
    return runtime.Kernel(
        FOLDER / file if source is None else source,
        name,
        ARCH,
        include_dirs=[INCLUDE],
        headers={"config.cuh": config_header(constants or {})},
        options=["--diag-suppress=549"],  # accumulators that wgmma overwrites unread
        filename=file,
    )


def placed(*arrays: np.ndarray, simulate: bool) -> tuple[np.ndarray, ...]:
    """Two or more arrays, on a Hopper GPU if there is one, unless `simulate`. A GPU's are sliced as NumPy's are."""
    return arrays if simulate else runtime.to_device(*arrays, arch=ARCH)
