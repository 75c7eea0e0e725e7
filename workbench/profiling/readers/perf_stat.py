"""Reads the output of `perf stat`, in its three styles: plain, `-x` and `-j`."""

from __future__ import annotations

import csv
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from workbench.profiling.errors import CUT_LINE, ProfileError
from workbench.profiling.results.cpu_reports import APPENDED, EventCounts, on_all_cores, program_of

_UNCOUNTED = {
    "<not supported>": "not supported: this processor, or virtual machine, offers no such counter",
    "<not counted>": "not counted: it never got a counter; ask for fewer events, or run for longer",
}
_LOCALE = "Its numbers are written with a decimal comma. Run perf again with LC_ALL=C."
_STARTED = re.compile(r"^\ufeff?# started on ", re.MULTILINE)  # perf begins each run in a file of `-o` so
# The command is not escaped, and may hold line breaks.
_TITLE = re.compile(
    r"Performance counter stats for (?:'(?P<command>.*?)'|(?P<task>\w+ id) '[\d,]+')(?: \(\d+ runs\))?:[ \t]*$",
    re.DOTALL | re.MULTILINE,
)

# What may stand before a count: the time of an interval (-I); and a CPU, a core or socket with its size, or a thread.
_BEFORE = (
    r"[ ]*(?:(?P<time>\d+\.\d{{9}}|summary){0})?"
    r"(?:(?P<place>CPU\d+|[SN]\d+[-A-Z\d]*(?={0}\d+{0})|\S.{{0,15}}-\d+)(?:{0}\d+)??{0})??"
)
_EVENT = r"(?P<event>[\w.-]+/[^/\s]*/\w*|[A-Za-z][\w.:=-]*)(?: (?P<box>\[[\w.-]+\]))?"
_SEPARATED = re.compile(
    _BEFORE.format(",") + r"(?P<count><not \w+>|\d[\d.]*),(?P<unit>[A-Za-z]*)," + _EVENT
    + r",(?:(?P<cgroup>[^,]*[^,%\d][^,%]*|),)??(?:(?P<spread>[\d.]+)%,)?[\d.]+,(?P<running>[\d.]+)(?:,|$)"
)  # fmt: skip
_ALIGNED = re.compile(
    _BEFORE.format(" +") + r"(?P<count><not \w+>|\d(?:[\d.,'\u2019\u00a0\u202f]| (?=\d{3}))*)"
    # The unit follows after one space, and an event without a unit after several.
    + r"(?: (?P<unit>[A-Za-z]+))? +" + _EVENT + r"(?: +(?P<cgroup>[^\s#(]+))?(?= *$| +[#(])"
)  # fmt: skip
_ELAPSED = re.compile(r" *([\d.,]+)(?: \+- [\d.,]+)? seconds (time elapsed|user|sys)")
_JSON_PLACES = ("cpu", "core", "cache", "cluster", "die", "socket", "node", "thread", "cgroup")


@dataclass
class _Count:
    count: str  # with a decimal point, or a key of `_UNCOUNTED`
    event: str
    unit: str = ""
    time: str = ""  # of its interval, or "summary"
    place: str = ""
    spread: str = ""
    running: str = ""
    program: str = "command"
    title: int = 0  # how many titles of the plain style came before it

    @classmethod
    def matched(cls, match: re.Match[str]) -> _Count:
        fields = match.groupdict("")
        fields["place"] = " ".join(filter(None, map(fields.pop, ("place", "box", "cgroup"))))
        return cls(title=0, **fields)

    @property
    def value(self) -> float:
        return math.nan if self.count.startswith("<") else float(self.count)

    @property
    def timed(self) -> bool:
        return self.time not in ("", "summary")

    @property
    def key(self) -> tuple[str, str]:
        return self.event, self.place


def _json_counts(text: str) -> Iterator[_Count]:
    for line in text.split("\n"):
        if re.match(r'\s*\{"(?:interval|counter-value|' + "|".join(_JSON_PLACES) + ')"', line):
            try:
                fields = json.loads(line)
            except json.JSONDecodeError:
                raise ProfileError(_LOCALE if re.search(r"\d,\d", line) else CUT_LINE) from None
            if "counter-value" in fields:
                names = "counter-value", "event", "unit", "interval", "variance", "pcnt-running"
                count, event, unit, time, spread, running = (str(fields.get(name, "")) for name in names)
                place = " ".join("CPU" * (name == "cpu") + str(fields[name]) for name in _JSON_PLACES if name in fields)
                yield _Count(count, event, unit, time, place, spread, running)


def _aligned_counts(text: str) -> Iterator[_Count]:
    """Outside intervals, counts stand between a title and the time elapsed. Other lines are the program's."""
    before, *parts = _TITLE.split(text)
    titles = [
        program_of(command) if task is None else task for command, task in zip(parts[::3], parts[1::3], strict=True)
    ]
    for number, (program, part) in enumerate(zip(["command", *titles], [before, *parts[2::3]], strict=True)):
        inside, count = number > 0, None
        for line in (line for line in part.split("\n") if len(line) < 1000):
            if number and (match := _ELAPSED.match(line)):
                count, inside = _Count(match[1].replace(",", "."), match[2].removeprefix("time "), "s"), False
            elif (match := _ALIGNED.match(line)) and (inside or match["time"]):
                count = _Count.matched(match)
                if not count.count.startswith("<"):  # perf prints two decimals or none, so other marks group digits
                    whole, decimals = re.split(r"[.,](?=\d\d?$)|$", count.count, maxsplit=1)
                    count.count = re.sub(r"\D", "", whole) + "." + decimals
            elif not (count and re.match(r" +(?:\d+\.\d{9} +)?#", line)):  # A count's last metric ends its entry.
                count = None
                continue
            for name, pattern in ("spread", r"\+- *([\d.,]+)%"), ("running", r"\(([\d.,]+)%\)"):
                if found := re.search(pattern, line):
                    setattr(count, name, found[1].replace(",", "."))
            if match:
                count.program, count.title = ("command", 0) if count.timed else (program, number)
                yield count
        if inside:
            raise ProfileError("It is cut short before its last line, the time elapsed: copy or record it again.")


def _separated_counts(text: str, first_line: int) -> Iterator[_Count]:
    """The output of `-x`. A stray line with as many fields as a count is an error; others are the program's."""
    widths, strays = set(), {}
    for number, line in enumerate(text.split("\n"), first_line):
        separator = next((mark for mark in ";\t|," if line.count(mark) >= 4), None)
        if not separator or line.startswith("#") or len(line) >= 1000:
            continue
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        plain = ",".join(re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", cell) for cell in cells)
        if re.search(r"(?:^|,)\d+,\d\d,msec,.*,\d+,\d\d,|,\d+,100,00,", plain):
            raise ProfileError(_LOCALE)
        width = re.sub(r"/\w+=[^/]*/", "", "\n".join(cells)).count("\n")  # An event's terms may hold commas.
        if match := _SEPARATED.match(plain):
            widths.add(width)
            yield _Count.matched(match)
        elif not re.search(r",,,,|,,\d+,[\d.]+,,,", f",{plain}"):  # not a further line of derived metrics
            strays[width] = f"Line {number} is not a count as perf writes it: {line!r:.100}. Record it again."
    for width in widths & set(strays):
        raise ProfileError(strays[width])


def _counts(text: str, first_line: int = 1) -> list[_Count]:
    """A file to which runs were appended may hold all three styles."""
    aligned = "Performance counter stats" in text or re.search(r"^# +time .*counts", text, re.MULTILINE)
    plain = list(_aligned_counts(text)) if aligned else []
    rest = _TITLE.sub("", text)
    return [*plain, *_separated_counts(re.sub(r"(?m)^ *\{.*", "", rest), first_line), *_json_counts(rest)]


def _blocks(counts: list[_Count]) -> Iterator[list[_Count]]:
    """Cuts the counts where a run or its summary begins."""
    start = 0
    for at, (last, count) in enumerate(itertools.pairwise(counts), 1):
        earlier = count.timed and last.timed and float(count.time) < float(last.time)
        if earlier or (count.timed, bool(count.time), count.title) != (last.timed, bool(last.time), last.title):
            yield counts[start:at]
            start = at
    yield counts[start:]


def _repeats(block: list[_Count]) -> list[list[_Count]]:
    """Runs that nothing separates, as after `2>>`, show as one list of events that comes again and again."""
    keys = [count.key for count in block]
    length = next(n for n in range(1, len(keys) + 1) if not len(keys) % n and keys[n:] == keys[:-n])
    return [block[first : first + length] for first in range(0, len(block), length)]


def _sums_up(summary: list[_Count], intervals: list[_Count]) -> bool:
    """Whether counts that follow intervals are their summary, which perf does not always label, or another run."""
    if summary[0].timed or not intervals[0].timed:
        return False
    parts: dict[tuple[str, str], list[_Count]] = {}
    for count in intervals:
        parts.setdefault(count.key, []).append(count)
    totals = [count for count in summary if count.event not in ("elapsed", "user", "sys")]
    listed = Counter(count.key for count in totals)

    def agrees(total: _Count) -> bool:
        own = [part for part in parts[total.key] if not math.isnan(part.value)]
        estimated = any(float(count.running or 100) < 100 for count in (total, *own))
        error = abs(sum(part.value for part in own) / listed[total.key] - total.value)
        return estimated or not error > 0.001 * total.value + 0.01 * len(own)

    return bool(summary[0].time) or (listed.keys() == parts.keys() and all(map(agrees, totals)))


def _runs(text: str) -> Iterator[tuple[list[_Count], list[_Count]]]:
    """For each run, the counts that add up to its totals, and the intervals that a summary stands for."""
    line = 1
    for number, part in enumerate(_STARTED.split(text)):
        counts = _counts(part, line)
        line += part.count("\n")
        blocks = list(_blocks(counts)) if counts else []
        while blocks:
            block = blocks.pop(0)
            if blocks and _sums_up(blocks[0], block):
                yield blocks.pop(0), block
            elif number or block[0].timed or block[0].title:
                yield block, []
            else:
                yield from ((run, []) for run in _repeats(block))


def _rows(counts: list[_Count], run: int, program: str) -> Iterator[dict[str, object]]:
    events, seen = {count.event for count in counts}, Counter[tuple[str, str, str]]()
    for count in counts:
        event, notes = count.event, [_UNCOUNTED.get(count.count, count.count)] if math.isnan(count.value) else []
        if not notes and float(count.running or 100) < 100:
            notes.append(f"estimated from {count.running}% of the time")
        if count.spread and not math.isnan(count.value):
            notes.append(f"a mean, ± {count.spread}% between runs")
        # Without privileges perf adds ":u" by itself. The name should not depend on who ran it.
        if event.endswith(":u") and not events & {event[:-2], event[:-2] + ":k"}:
            event, notes = event[:-2], notes if math.isnan(count.value) else [*notes, "user space only"]
        seen[*count.key, count.time] += 1
        if (times := seen[*count.key, count.time]) > 1:  # An event may be in several groups, and is counted in each.
            event += f" #{times}"
        row = {"subject": program, "run": run, "metric": event, "value": count.value, "unit": count.unit}
        row |= {"note": "; ".join(notes)} | ({"place": count.place} if count.place else {})
        yield row | ({"time": float(count.time)} if count.timed else {})


def _over_all_cores(counts: list[_Count]) -> list[_Count]:
    """The counts, and after those of a hybrid processor's kinds of core, their total under the event's plain name.

    A task's count on one kind is scaled up as if it had run there all the time, so adding them would count it twice.
    They are weighted by their shares of the time. Counts of whole processors, whose shares overlap, are added.
    """
    groups: dict[tuple[str, str, str], list[_Count]] = {}
    for count in counts:
        if (event := on_all_cores(count.event)) != count.event:
            event += ":u" * count.event.endswith((":u/", "/u"))
            groups.setdefault((event, count.place, count.time), []).append(count)
    by_processor = any(count.event == "cpu-clock" or count.program == "system wide" for count in counts)
    totals = []
    for (event, place, _), parts in groups.items():
        if len({part.event.partition("/")[0] for part in parts}) < len(parts):
            continue  # It was counted in several ways.
        counted = [(part.value, float(part.running or 100)) for part in parts if not math.isnan(part.value)]
        shares = sum(share for _, share in counted)
        if by_processor or re.match(r"CPU\d|[SN]\d", place) or shares > 101:
            total, shares = sum(value for value, _ in counted), min((share for _, share in counted), default=100)
        else:
            total = sum(value * share for value, share in counted) / (shares or 1)
        text = f"{total:.0f}" if counted else parts[0].count
        totals.append(replace(parts[0], count=text, event=event, spread="", running=f"{shares:.2f}" * (shares < 99)))
    return [*counts, *totals]


def read(text: str) -> EventCounts | None:
    """None if `text` has no counts."""
    runs = list(_runs(text))
    if not runs:
        return None
    if "Performance counter stats" not in text and (last := text.rpartition("\n")[2]).strip() and not _counts(last):
        raise ProfileError(CUT_LINE)
    rows, parts = (
        [
            row
            for number, run in enumerate(runs)
            for row in _rows(_over_all_cores(run[which]), number, run[0][0].program)
        ]
        for which in (0, 1)
    )
    table = pd.DataFrame(rows)
    # Releases of perf differ in their units, and counts in two units have no sum.
    other = table["unit"] != table.groupby("metric")["unit"].transform("first")
    table.loc[other, "metric"] += " (" + table.loc[other, "unit"].replace("", "no unit") + ")"
    counts = EventCounts(table, "Recorded with perf stat.")
    counts.notes = [APPENDED] * (len(runs) > 1)
    counts.intervals = EventCounts(pd.DataFrame(parts), "").rows if parts else None
    return counts
