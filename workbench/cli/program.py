"""The part of `workbench check` that is for a whole CUDA program."""

import argparse
import itertools
from pathlib import Path

import workbench as wb
from workbench import sim
from workbench.runtime import CompileError, ToolMissing

_SOURCES = (".cu", ".c", ".cc", ".cpp", ".cxx")


class Failed(Exception):
    """All that the verdict says of how the program ended."""


def is_meant(arguments: argparse.Namespace) -> bool:
    script = Path(arguments.script)
    return not arguments.is_module and (script.name == "nvcc" or script.suffix.lower() in _SOURCES)


def run(arguments: argparse.Namespace) -> BaseException | None:
    """Build and run it, and return what ended it early."""
    from workbench.frontends.programs import options  # A script's check need not wait for this import.

    if Path(arguments.script).name == "nvcc":
        words, args = options.split(arguments.rest)
    else:
        words = [arguments.script, *itertools.takewhile(lambda word: Path(word).suffix in _SOURCES, arguments.rest)]
        args = arguments.rest[len(words) - 1 :]
        args = args[args[:1] == ["--"] :]
    words += [*(f"-I{folder}" for folder in arguments.I), *(f"-D{macro}" for macro in arguments.D)]
    try:
        wb.run_program([], args, options=words, arch=arguments.arch)
    except sim.KernelFault as fault:  # The audit has it already.
        return Failed(f"The program was ended at a fault: {fault.heading}.")
    except (wb.ProgramError, CompileError, ToolMissing, sim.PTXError) as error:
        return Failed(str(error))
    except (Exception, KeyboardInterrupt) as error:
        return error
    return None
