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
from workbench.viz.debug.runs import FaultCard
from workbench.viz.excerpts import colored_lines, language_of
from workbench.viz.notes import Html, aside, card, note, prose

CONTEXT = 2  # lines on each side of a faulty one
CONFLICTS = 3  # lines with bank conflicts that a card names
WIDTH = 110  # characters
_LIBRARIES = {"IPython", "site-packages", "dist-packages"}  # folders of frames that are not the user's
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
    if allowed := dict.fromkeys(each.heading for run in runs for each in run.report.allowed):
        return note(f"No fault, but for those allowed: {'; '.join(allowed)}.")
    if stopped := [run.name for run in runs if run.report.snapshot]:
        return note(f"No fault so far: {stopped[0]} was stopped before its end.")
    return note(f"Clean. {'The simulator found no fault' if runs else 'The call ended without an error'}.", "good")


def fault(error: sim.KernelFault) -> FaultCard:
    """The fault as a card, with the source around each line that takes part in it. Other findings unfold below."""
    parts = [
        f'<div style="font-size:14px;font-weight:600"><span style="color:{theme.RED}">✗</span> '
        f"{escape(error.heading)}</div>",
        _finding(error),
    ]
    rule = f"margin-top:8px;padding-top:6px;border-top:1px solid {theme.GREY}55"
    if error.others:
        parts.append(f'<div style="{rule}">Also found, perhaps as a result. Click one to open it.</div>')
    for other in error.others:
        code = sim.Sources("", other.sources).text(other.file or "", other.line or 0)
        code = textwrap.shorten(code, 80, placeholder=" …")
        label = f"<b>{escape(_both_lines(other))}</b> &nbsp;<code>{escape(code)}</code>"
        parts.append(
            f'<details style="margin:3px 0"><summary style="cursor:pointer;display:list-item">{label}</summary>'
            f'<div style="margin:2px 0 8px 16px">{_finding(other)}</div></details>'
        )
    if conflicts := _conflicts(error):
        more = aside("For the cost of every line, give this fault or its card to viz.annotate.")
        parts.append(f'<div style="{rule}">{escape(conflicts)}</div>{more}')
    return FaultCard(card("".join(parts), theme.RED, "wb-fault"), str(error), error)


def _finding(error: sim.KernelFault) -> str:
    first, *details = error.summary.split("\n")
    parts = [
        f"<div>{prose(first)}</div>",
        *(f'<div style="margin-left:12px">{escape(line.strip().replace("- ", "• ", 1))}</div>' for line in details),
    ]
    sources = error.sources
    listings = [_excerpt(file, sources[file], marks) for file, marks in _marks(error).items() if sources.get(file)]
    parts += listings or [f'<pre style="margin:6px 0;background:none">{escape(error.listing)}</pre>'] * bool(
        error.listing
    )
    if error.cure:
        parts.append(f"<div><b>Usual cure:</b> {prose(error.cure)}</div>")
    return "".join(parts)


def _both_lines(error: sim.KernelFault) -> str:
    return error.heading + f", with line {error.other_line}" * (error.other_line not in (None, error.line))


def _conflicts(error: sim.KernelFault) -> str:
    """A sentence on the bank conflicts of the fault's run, if it had any."""
    worst: dict[int, sim.Pattern] = {}
    for pattern in error.report.patterns() if error.report else ():
        if pattern.space == "shared" and pattern.cost > pattern.ideal:
            worst.setdefault(pattern.location.outermost.line, pattern)
    lines = [f"line {line} takes {each.cost} wavefronts where {each.ideal} would do" for line, each in worst.items()]
    return f"Bank conflicts, in each line's worst request: {'; '.join(lines[:CONFLICTS])}." * bool(lines)


def _marks(error: sim.KernelFault) -> dict[str, dict[int, list[str]]]:
    """For each file, the lines to pick out, and who was at each. Helpers' lines follow the kernel's own."""
    marks: dict[str, dict[int, list[str]]] = {}
    sites = list(filter(None, (error.site, error.other)))
    in_two_blocks = len({site.block for site in sites} - {None}) > 1
    for site in sites:
        own = site.location.outermost
        block = f"block {_index(site.block)}, " if in_two_blocks and site.block else ""
        marks.setdefault(own.file, {}).setdefault(own.line, []).append(block + _who(site))
        sources = sim.Sources("", error.sources)
        helpers = sources.helpers(site.location)
        for helper in [each for each in helpers if each == site.location.own] + helpers[-1:]:
            # In another file, a line of an asm statement says no more than the mark's instruction does.
            if helper.file == own.file or not sources.text(helper.file, helper.line).startswith(("asm", '"')):
                marks.setdefault(helper.file, {}).setdefault(helper.line, [])
    for line in re.findall(r"\bline (\d+)", error.summary) if sites else ():  # such as a flag that lacks its fence
        marks[sites[0].location.outermost.file].setdefault(int(line), [])
    return marks


def _who(site: sim.Site) -> str:
    opcode = re.sub(r"^@\S+ ", "", site.instruction).partition(" ")[0]
    short = ".".join(opcode.split(".")[:3])
    return short if site.thread is None else f"thread {_index(site.thread)}: {short}"


def _index(index: tuple[int, int, int]) -> str:
    x, y, z = index
    return str(index if z else (x, y) if y else x)


def _excerpt(file: str, text: str, marks: dict[int, list[str]]) -> str:
    lines = colored_lines(text.rstrip(), language_of(file))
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
    font = "font:12px/1.45 var(--jp-code-font-family, monospace)"
    style = f"margin:0;{font};white-space:pre-wrap;background-color:transparent"
    return (
        f'<div class="highlight" style="background:none;margin:6px 0">{aside(file)}'
        f'<pre style="{style}">{body}</pre></div>'
    )


def traceback_lines(error: BaseException) -> list[str]:
    """What IPython shows for a fault or a compile error: the message and the user's own call, and no frame of ours."""
    ours = (str(Path(workbench.__file__).parent), str(Path(traceback.__file__).parent))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    calls = [frame.line for frame in frames if frame.line and _LIBRARIES.isdisjoint(Path(frame.filename).parts)]
    message = str(error.args[0] if isinstance(error, KeyError) else error)
    if isinstance(error, sim.KernelFault):
        others = [f"  - {_both_lines(other)}: {other.summary.splitlines()[0]}" for other in error.others]
        parts = [error.alone, *["Also found, perhaps as a result:"] * bool(others), *others, _conflicts(error)]
        if any(parts[1:]):
            parts.append("After `import sys`, give sys.last_value to viz.fault, or to viz.annotate for the costs.")
        message = "\n".join(filter(None, parts))
    # A notebook would break a long sentence in mid-word. Indented lines are code, and stay whole.
    first, *rest = (
        line
        if re.match(r"  +[^ -]", line)
        else textwrap.fill(
            line, WIDTH, subsequent_indent="    " if line.startswith("  -") else "  ", break_on_hyphens=False
        )
        for line in f"{type(error).__name__}: {message}".split("\n")
    )
    lines = [f"{_RED}{first.replace(': ', f'{_PLAIN}: {_BOLD}', 1)}{_PLAIN}"]
    lines += [re.sub(r"^Usual cure:", rf"{_GREEN}\g<0>{_PLAIN}", line) for line in rest]
    if calls and not calls[-1].startswith("get_ipython()"):
        lines.append(f"{_GREY}From Python: {calls[-1]}{_PLAIN}")
    return lines
