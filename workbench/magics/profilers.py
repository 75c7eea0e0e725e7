"""The cell magics `%%nsys`, `%%ncu` and `%%perf`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

from IPython.core.error import UsageError
from IPython.display import display

import workbench as wb
from workbench import magics
from workbench.cli.profile import TOOLS, add_tool_options
from workbench.magics import cells

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from workbench.profiling.results.report import Report
    from workbench.profiling.tools.cells import Cell


def _magic(tool: str) -> Callable[[InteractiveShell, str, str], Report]:
    description = (
        f"Shows {TOOLS[tool]}. The cell runs in a fresh process, on copies of the notebook's variables that it reads. "
        "Nothing that it assigns or writes into an array comes back."
    )
    parser = magics.Parser(tool, description=description)
    add_tool_options(parser, tool)
    parser.add_argument("--warmup", type=int, default=1, metavar="N", help="unrecorded runs first (default: 1)")
    parser.add_argument("--to", metavar="NAME", help="also keep the result in this variable")
    parser.add_argument("--or-recorded", metavar="NAME", help="for lessons: its recording, if it cannot run here")
    if tool == "nsys":
        parser.add_argument("--torch", action="store_true", help="use torch's profiler even if there is an nsys")
    magic = functools.partial(_profile, tool, parser)
    magic.__doc__ = parser.format_help()
    return magic


def _profile(tool: str, parser: magics.Parser, shell: InteractiveShell, line: str, source: str) -> Report:
    from workbench.profiling import recordings
    from workbench.profiling.results.report import Report
    from workbench.profiling.tools.cells import Cell

    options = vars(parser.parse_args(parser.words(line)))
    variable, recording = options.pop("to"), options.pop("or_recorded", None)
    if variable and not variable.isidentifier():
        parser.error(f"--to takes the name of a variable, not {variable!r}")
    cells.forget(shell, [variable] if variable else [], Report)
    try:
        cell = Cell.reading(cells.as_in_editor(shell, source), shell.user_ns)
        run = functools.partial(_run, tool, cell, **options)
        settings = sorted(f"{name}={value}" for name, value in options.items() if name != "output")
        code = {"the cell": (tool, cell.text, *settings), **cell.variables}
        report = recordings.live_or(recording, run, tool != "perf", code) if recording else run()
    except wb.profiling.ProfileError as error:
        raise UsageError(str(error)) from None  # the message alone: our traceback would say nothing to the reader

    if recording and recordings.attempts[recording].result is None:
        note = "This cell was not profiled here. Below is what it gave on the machine named there."
        display(wb.viz.note(note, "recorded"))
    if variable:
        shell.user_ns[variable] = report
    chart = {"Trace": "timeline", "Samples": "flamegraph"}.get(type(report).__name__)
    if chart and hasattr(shell, "kernel"):  # from a terminal, plotly would open a browser
        display(getattr(wb.viz, chart)(report))
    return report


def _run(tool: str, cell: Cell, warmup: int, torch: bool = False, **keywords: str) -> Report:
    from workbench.profiling.tools import jobs

    missing = tool == "nsys" and not wb.profiling.find("nsys")
    display(
        wb.viz.note(("There is no nsys here. " if missing else "") + _seen(cell.variables, warmup, torch or missing))
    )
    if not (torch or missing):
        return getattr(wb.profiling, tool)(cell, warmup=warmup, **keywords)
    job = jobs.Job(cell, (), warmup).copy()
    job.warm_up()
    return wb.profiling.torch_trace(job.function, output=keywords.get("output"))


def _seen(variables: dict[str, object], warmup: int, in_process: bool) -> str:
    names = ", ".join(f"`{name}`" for name, value in variables.items() if not isinstance(value, ModuleType))
    return (
        f"This cell runs {'here, under the torch profiler' if in_process else 'in a fresh process'}, "
        f"on {f'copies of {names}' if names else 'none of your variables'}"
        f"{f', after {warmup} unrecorded run' + 's' * (warmup > 1) if warmup > 0 else ''}. "
        "What it changes does not come back."
    )


nsys, ncu, perf = map(_magic, ("nsys", "ncu", "perf"))
