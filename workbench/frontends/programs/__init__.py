"""Whole CUDA programs: nvcc builds them against a stand-in runtime, whose launches go to the simulator."""

from workbench.frontends.programs import options as options
from workbench.frontends.programs.errors import ProgramError
from workbench.frontends.programs.running import run_program

__all__ = ["ProgramError", "run_program"]
