"""The cell that a magic runs in: its line numbers in the editor, and the variables that its earlier runs made."""

import contextlib
import re
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

from workbench.runtime.compile.declarations import without_comments


@dataclass
class _Notebook:
    text: str = ""  # of the running cell, as typed
    cell: str | None = None  # its identifier, where the editor sends one
    made: dict[str, tuple[weakref.ref[object], str | None]] = field(default_factory=dict)  # each variable's, and cell

    def start(self, info: ExecutionInfo) -> None:
        self.text, self.cell = info.raw_cell or "", info.cell_id


_notebooks: weakref.WeakKeyDictionary[InteractiveShell, _Notebook] = weakref.WeakKeyDictionary()


def follow(shell: InteractiveShell) -> None:
    if shell not in _notebooks:
        _notebooks[shell] = _Notebook()
        shell.events.register("pre_run_cell", _notebooks[shell].start)


def as_in_editor(shell: InteractiveShell, body: str) -> str:
    """The body after an empty line for each line above it, so that line numbers equal the editor's."""
    typed, own = (text.rstrip().splitlines() for text in (_notebooks[shell].text, body))
    above = len(typed) - len(own)
    is_that_cell = above > 0 and typed[above - 1].lstrip().startswith("%%")
    return "\n" * (above if is_that_cell else 1) + body


def forget(shell: InteractiveShell, variables: Iterable[str], kind: type) -> None:
    """Remove what an earlier run of the cell made: if this run fails, later cells must not use the old result."""
    for variable in variables:
        if isinstance(shell.user_ns.get(variable), kind):
            del shell.user_ns[variable]


@contextlib.contextmanager
def defining(shell: InteractiveShell, line: str, body: str, kind: type) -> Iterator[dict[str, object]]:
    """Gives a dict for the cell's variables, which are set together at the end.

    A typo can hide a function from every parser. So a failure removes all that this cell made before, and that is told
    by the cell's identifier or else by the names in its text.
    """
    notebook, fresh = _notebooks[shell], dict[str, object]()
    names = {*re.findall(r"\bvoid\s+(\w+)", body), *re.findall(r"\b(\w+)\s*\(", body), *re.findall(r"\w+", line)}
    earlier = [
        variable
        for variable, (value, cell) in notebook.made.items()
        if isinstance(value(), kind) and shell.user_ns.get(variable) is value()
        if (cell == notebook.cell if cell and notebook.cell else variable in names)
    ]
    try:
        yield fresh
    except BaseException:
        forget(shell, earlier, kind)
        raise
    # A function may still stand in the text and no longer be callable, as when it has lost its `__global__`.
    picks_some = any(variable in re.findall(r"\w+", line) for variable in fresh)
    if not notebook.cell:  # Then only names tell cells apart, and a comment may speak of another cell's function.
        names &= set(re.findall(r"\w+", without_comments(body) + line))
    if stale := [variable for variable in earlier if variable in names - fresh.keys() and not picks_some]:
        forget(shell, stale, kind)
        print(f"Removed {', '.join(stale)}, which this cell no longer defines.")
    shell.user_ns.update(fresh)
    notebook.made |= {variable: (weakref.ref(value), notebook.cell) for variable, value in fresh.items()}
