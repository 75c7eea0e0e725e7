"""Generated kernels, and what an H100 gave for them. `python -m tests.sim.silicon` records those that are new."""

from functools import cache
from pathlib import Path

from tests.sim.silicon import copies, matrices, programs, scalars, traversals

RECORDING = Path(__file__).parents[2] / "data" / "h100" / "instructions.npz"


@cache
def cases():
    return {case.name: case for module in (scalars, matrices, copies, traversals, programs) for case in module.cases()}
