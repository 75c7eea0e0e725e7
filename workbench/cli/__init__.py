"""The `workbench` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

# Each command's module, which is imported only to run it, and a line of help. The module has
# `add_arguments(parser)` and `run(arguments)`, which returns the exit status.
COMMANDS = {
    "lab": ("workbench.cli.lab", "lay the lessons in a folder and open the first in JupyterLab"),
    "bench": ("workbench.cli.bench", "time the kernels beside their peers and the roofline"),
    "calibrate": ("workbench.cli.calibrate", "measure this GPU's rates, for the timing model"),
    "check": ("workbench.cli.check", "run a script's launches in the simulator, and fail if a kernel has a fault"),
    "doctor": ("workbench.cli.doctor", "say what each lesson will run on here, and what would enable more"),
    "export": ("workbench.course.export", "write the course as static HTML, with its pictures"),
    "layout": ("workbench.cli.layout", "draw a layout, a swizzle or an atom in the terminal"),
    "profile": ("workbench.cli.profile", "run a command under nsys, ncu or perf, or show a report"),
    "upgrade": ("workbench.cli.upgrade", "rewrite the names that have moved, in notebooks and scripts"),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="workbench", description="Learn and profile matrix-unit kernels.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:
            module = importlib.import_module(module_name)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments, unknown = parser.parse_known_args(words or ["--help"])
    if hasattr(arguments, "forwarded"):  # A command that hands its other options to another program.
        arguments.forwarded = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        return arguments.run(arguments)
    except BrokenPipeError:  # As under `| head`.
        return 1
    except OSError as error:
        print(f"workbench {words[0]}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
