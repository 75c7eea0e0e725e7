"""A kernel's fault, for reading: what happened, at which lines, and the usual cure."""

import re
import textwrap
import traceback
import warnings
from collections.abc import Callable
from html import escape
from pathlib import Path

import workbench
from workbench import runtime, sim
from workbench.viz import theme
from workbench.viz.excerpts import colored_lines
from workbench.viz.notes import Html, aside, card, note, prose

CONTEXT = 2  # lines on each side of a faulty one
WIDTH = 110  # characters
_BOLD, _RED, _GREEN, _GREY, _PLAIN = (f"\x1b[{code}m" for code in (1, "1;31", 32, 90, 0))


def diagnose(function: Callable[..., object], /, *args: object, **options: object) -> Html:
    """Call `function`, and show what came of this call: its kernel's fault, the reason it was refused, or "Clean".

    The simulator's checks are on for all of its launches.
    """
    try:
        with runtime.watch(checks=True) as runs, warnings.catch_warnings(action="ignore", category=sim.KernelWarning):
            function(*args, **options)
    except sim.KernelFault as error:
        return fault(error)
    except (ValueError, runtime.CompileError) as error:
        return note(f"{type(error).__name__}: {error}", "bad")
    runs = [run for run in runs if isinstance(run, runtime.Run)]  # An Arm function's run has no report.
    for run in runs:
        if not run.simulated:
            return note(f"Not checked: {run.wait()}. The checks are in the simulator, which takes host arrays.")
    if suspect := dict.fromkeys(warning for run in runs for warning in run.report.warnings):
        return note("\n".join(["No fault, but the simulator warns:", *suspect]))
    if stopped := [run.name for run in runs if run.report.snapshot]:
        return note(f"No fault so far: {stopped[0]} was stopped before its end.")
    return note(f"Clean. {'The simulator found no fault' if runs else 'The call ended without an error'}.", "good")


def fault(error: sim.KernelFault) -> Html:
    """The fault as a card, with the source around each line that takes part in it."""
    first, *details = error.summary.split("\n")
    parts = [
        f'<div style="font-size:14px;font-weight:600"><span style="color:{theme.RED}">✗</span> '
        f"{escape(error.heading)}</div><div>{prose(first)}</div>",
        *(f'<div style="margin-left:12px">{escape(line.strip().replace("- ", "• ", 1))}</div>' for line in details),
    ]
    sources = error.sources
    listings = [_excerpt(file, sources[file], marks) for file, marks in _marks(error).items() if sources.get(file)]
    parts += listings or [f'<pre style="margin:6px 0;background:none">{escape(error.listing)}</pre>'] * bool(
        error.listing
    )
    if error.cure:
        parts.append(f"<div><b>Usual cure:</b> {prose(error.cure)}</div>")
    if error.also:
        parts.append(f'<div style="margin-top:6px">{prose(error.also)}</div>')
    return Html(card("".join(parts), theme.RED, "wb-fault"), str(error))


def _marks(error: sim.KernelFault) -> dict[str, dict[int, list[str]]]:
    """For each file, the lines to pick out, and who was at each. Helpers' lines follow the kernel's own."""
    marks: dict[str, dict[int, list[str]]] = {}
    for site in filter(None, (error.site, error.other)):
        own, *helpers = site.location.frames
        marks.setdefault(own.file, {}).setdefault(own.line, []).append(_who(site))
        for helper in helpers[-1:]:
            marks.setdefault(helper.file, {}).setdefault(helper.line, [])
    return marks


def _who(site: sim.Site) -> str:
    opcode = re.sub(r"^@\S+ ", "", site.instruction).partition(" ")[0]
    short = ".".join(opcode.split(".")[:3])
    if site.thread is None:
        return short
    return f"thread {site.thread if any(site.thread[1:]) else site.thread[0]}: {short}"


def _excerpt(file: str, text: str, marks: dict[int, list[str]]) -> str:
    lines = colored_lines(text.rstrip(), "cuda")
    near = {line + step for line, who in marks.items() for step in (range(-CONTEXT, CONTEXT + 1) if who else [0])}
    shown = sorted(near & set(range(1, len(lines) + 1)))
    rows = []
    for before, number in zip([None, *shown], shown, strict=False):
        if before and number > before + 1:
            rows.append(f'<span style="color:{theme.GREY}">   ⋮</span>')
        row = f'<span style="color:{theme.GREY}">{number:>4}  </span>{lines[number - 1]}'
        if who := "; ".join(dict.fromkeys(marks.get(number, ()))):
            tint = "display:inline-block;width:100%;background-color:rgba(213, 94, 0, 0.16)"
            marker = f'<b style="display:inline-block;color:{theme.RED}">◀ {escape(who)}</b>'
            row = f'<span style="{tint}">{row}   {marker}</span>'
        rows.append(row)
    body = "\n".join(rows)
    style = "margin:0;font-size:12px;line-height:1.45;white-space:pre-wrap;background-color:transparent"
    return (
        f'<div class="highlight" style="background:none;margin:6px 0">{aside(file)}'
        f'<pre style="{style}">{body}</pre></div>'
    )


def traceback_lines(error: BaseException) -> list[str]:
    """What IPython shows for a fault or a compile error: the message and the user's own call, and no frame of ours."""
    ours = (str(Path(workbench.__file__).parent), str(Path(traceback.__file__).parent))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    calls = [frame.line for frame in frames if frame.line and "IPython" not in Path(frame.filename).parts]
    # A notebook would break a long sentence in mid-word. Indented lines are code, and stay whole.
    first, *rest = (
        line
        if re.match(r"  +[^ -]", line)
        else textwrap.fill(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for line in f"{type(error).__name__}: {error}".split("\n")
    )
    lines = [f"{_RED}{first.replace(': ', f'{_PLAIN}: {_BOLD}', 1)}{_PLAIN}"]
    lines += [re.sub(r"^Usual cure:", rf"{_GREEN}\g<0>{_PLAIN}", line) for line in rest]
    if calls and not calls[-1].startswith("get_ipython()"):
        lines.append(f"{_GREY}From Python: {calls[-1]}{_PLAIN}")
    return lines
