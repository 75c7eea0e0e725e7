"""Carries a `wb.simulate` block into the Python processes that a script starts. A forked one is in it already."""

import atexit
import contextlib
import os
from pathlib import Path

from workbench.frontends.block import simulate

_LIBRARIES = ("torch", "triton", "cutlass", "cupy")


def environment(arch: str) -> dict[str, str]:
    """The variables that make a child run startup/sitecustomize.py, and tell it what to do."""
    folders = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(folders), "WORKBENCH_CHECK_SIMULATES": " ".join([arch, *_LIBRARIES])}


def simulate_to_the_end(arch: str) -> None:
    block = contextlib.ExitStack()
    block.enter_context(simulate(arch, cuda=True))
    atexit.register(block.close)
