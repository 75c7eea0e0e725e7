"""Reads the output of `perf stat`, in its three styles: plain, `-x` and `-j`."""

from __future__ import annotations

import csv
import json
import math
import re
from collections.abc import Iterator

import pandas as pd

from workbench.profiling.cpu_reports import EventCounts
from workbench.profiling.errors import CUT_LINE, ProfileError

_UNCOUNTED = {
    "<not supported>": "not supported: this processor, or virtual machine, offers no such counter",
    "<not counted>": "not counted: it never got a counter; ask for fewer events, or run for longer",
}
_LOCALE = "Its numbers are written with a decimal comma. Run perf again with LC_ALL=C."
Fields = dict[str, str | None]

# What may stand before a count: the time of an interval (-I), and a CPU, core or socket with its size (-A, --per-core).
_BEFORE = r"[ ]*(?:\d+\.\d{{9}}{0})?(?:CPU\d+{0}|[SN]\d+[-A-Z\d]*{0}\d+{0})?"
_COUNT = r"(?P<count><not \w+>|\d[\d.,]*?)"
_EVENT = r"(?P<event>[\w.-]+/[^/\s]*/\w*|[A-Za-z][\w.:-]*)"
_SEPARATED = re.compile(
    _BEFORE.format(",")
    + _COUNT
    + ",(?P<unit>[A-Za-z]*),"
    + _EVENT
    + r",(?:(?P<spread>[\d.]+)%,)?[\d.]+,(?P<running>[\d.]+)"
)
_ALIGNED = re.compile(
    _BEFORE.format(" +") + _COUNT + r" +(?:(?P<unit>msec|ns|Joules|MiB) +)?" + _EVENT + r"(?= *$| +[#(])"
    + r"(?:.*?\+- *(?P<spread>[\d.,]+)%)?(?:.*\((?P<running>[\d.,]+)%\))?"
)  # fmt: skip
_ELAPSED = re.compile(r" *([\d.,]+)(?: \+- [\d.,]+)? seconds (time elapsed|user|sys)")


def _json_counts(lines: list[str]) -> Iterator[Fields]:
    names = {
        "count": "counter-value",
        "unit": "unit",
        "event": "event",
        "spread": "variance",
        "running": "pcnt-running",
    }
    for line in lines:
        if line.lstrip().startswith("{"):
            try:
                fields = json.loads(line)
            except json.JSONDecodeError:
                raise ProfileError(_LOCALE if re.search(r"\d,\d", line) else CUT_LINE) from None
            if "counter-value" in fields:
                yield {ours: str(fields.get(theirs, "")) for ours, theirs in names.items()}


def _aligned_counts(lines: list[str]) -> Iterator[Fields]:
    for line in lines:
        if match := _ELAPSED.match(line):
            yield {"count": match[1], "unit": "s", "event": match[2].removeprefix("time ")}
        elif match := _ALIGNED.match(line):
            yield match.groupdict() | {name: (match[name] or "").replace(",", ".") for name in ("spread", "running")}


def _separated_counts(lines: list[str]) -> Iterator[Fields]:
    """The output of `-x`. A stray line with as many fields as a count is an error; others are the program's."""
    widths, strays = set(), {}
    for number, line in enumerate(lines, 1):
        separator = next((mark for mark in ";\t|," if line.count(mark) >= 4), None)
        if not separator or line.startswith("#"):
            continue
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        plain = ",".join(re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", cell) for cell in cells)
        if re.search(r"\d,\d\d,msec,|,\d+,100,00,", plain):
            raise ProfileError(_LOCALE)
        width = re.sub(r"/\w+=[^/]*/", "", "\n".join(cells)).count("\n")  # An event's terms may hold commas.
        if match := _SEPARATED.match(plain):
            widths.add(width)
            yield match.groupdict()
        elif cells[1:3] != ["", ""]:  # not a second line of derived metrics
            strays[width] = f"Line {number} is not a count as perf writes it: {line!r:.100}. Record it again."
    for width in widths & set(strays):
        raise ProfileError(strays[width])


def _counts(text: str) -> Iterator[Fields]:
    lines = [line for line in text.split("\n") if len(line) < 1000]
    if '"counter-value"' in text:
        return _json_counts(lines)
    aligned = "Performance counter stats" in text or re.search(r"^# +time +(CPU +)?counts", text, re.MULTILINE)
    return _aligned_counts(lines) if aligned else _separated_counts(lines)


def read(text: str) -> EventCounts | None:
    """None if `text` has no counts."""
    subject = re.search(r"Performance counter stats for '(.*)'", text)
    counts, rows = list(_counts(text)), []
    if not counts:
        return None
    if subject and not any(fields["event"] == "elapsed" for fields in counts):
        raise ProfileError("It is cut short before its last line, the time elapsed: copy or record it again.")
    if not subject and text.rpartition("\n")[2].strip() and len(list(_counts(text.rpartition("\n")[0]))) == len(counts):
        raise ProfileError(CUT_LINE)
    # Times always have decimals, so they show the locale.
    comma = any(re.fullmatch(r"[\d.]+,(\d\d|\d{4,})", str(fields["count"])) for fields in counts)
    events = {str(fields["event"]) for fields in counts}
    for fields in counts:
        count, event = str(fields["count"]), str(fields["event"])
        notes = [_UNCOUNTED.get(count, count)] if count.startswith("<") else []
        value = (
            math.nan if notes else float(count.replace(".", "").replace(",", ".") if comma else count.replace(",", ""))
        )
        if not notes and float(fields.get("running") or 100) < 100:
            notes.append(f"estimated from {fields['running']}% of the time")
        if float(fields.get("spread") or 0):
            notes.append(f"± {fields['spread']}% between runs")
        # Without privileges perf adds ":u" by itself. The name should not depend on who ran it.
        if event.endswith(":u") and not events & {event[:-2], event[:-2] + ":k"}:
            event, notes = event[:-2], notes or ["user space only"]
        rows.append({"metric": event, "value": value, "unit": fields["unit"] or "", "note": "; ".join(notes)})
    table = pd.DataFrame(rows).assign(subject=subject[1] if subject else "command")
    return EventCounts(table.assign(run=table.groupby("metric").cumcount()), "Recorded with perf stat.")
