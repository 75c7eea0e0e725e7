"""The cell magics that `%load_ext workbench` adds, and what they share."""

import argparse
import importlib
import shlex
from collections.abc import Callable
from typing import NoReturn

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from workbench.course import replays
from workbench.magics import cells

# Each magic's function, as "module:name". It takes the shell, the rest of the first line, and the cell.
CELL_MAGICS = {
    "cuda": "workbench.magics.cuda:cuda",
    "ncu": "workbench.magics.profilers:ncu",
    "nsys": "workbench.magics.profilers:nsys",
    "perf": "workbench.magics.profilers:perf",
    "sme": "workbench.magics.sme:sme",
}


def load_ipython_extension(shell: InteractiveShell) -> None:
    """What `%load_ext workbench` calls."""
    cells.follow(shell)
    if replays.replace_if_replayed not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.insert(0, replays.replace_if_replayed)
    for name, place in CELL_MAGICS.items():
        module, _, function = place.partition(":")
        shell.register_magic_function(_bound(shell, getattr(importlib.import_module(module), function)), "cell", name)


def _bound(
    shell: InteractiveShell, function: Callable[[InteractiveShell, str, str], object]
) -> Callable[[str, str], object]:
    def magic(line: str, cell: str) -> object:
        return function(shell, line, cell)

    magic.__doc__ = function.__doc__
    return magic


class Parser(argparse.ArgumentParser):
    """Reads a magic's first line. A mistake there gets one sentence, and no traceback."""

    def __init__(self, magic: str, description: str | None = None, allow_abbrev: bool = True) -> None:
        super().__init__(f"%%{magic}", description=description, add_help=False, allow_abbrev=allow_abbrev)

    def words(self, line: str) -> list[str]:
        try:
            return shlex.split(line, comments=True)
        except ValueError as error:
            self.error(str(error).lower())

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}. `{self.prog}?` lists the options.")
