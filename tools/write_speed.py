"""Fills the tables of docs/speed.md from the recordings of `workbench bench`: `python tools/write_speed.py`.

A table stands between `<!-- FORM GROUP ... -->` and `<!-- end -->`, where FORM is a name in `FORMS`. All the rest of
the page is written by hand.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

from workbench.profiling import bench
from workbench.profiling.bench.results import rate
from workbench.profiling.results import units

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
BLOCK = re.compile(r"<!-- (\w+) ([\w -]+) -->\n.*?<!-- end -->", re.DOTALL)


def _markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(line) + " |" for line in (header, *lines))
    return "\n".join([head, "|---|" + "--:|" * (len(header) - 1), *body])


def rows(results: list[bench.Result]) -> str:
    """A line for each row, and a column for each peer."""
    table = pd.concat([result.table.assign(group=result.name) for result in results])
    peers = [peer for peer in table["peer"].unique() if peer]
    lines = []
    for _, races in table.groupby(["group", "work"], sort=False):
        ours, speeds = races.iloc[0], dict(zip(races["peer"], races["speedup"], strict=True))
        share = "" if pd.isna(ours.share) else f"{ours.share:.0%}"
        against = [f"{speeds[peer]:.2f}" if peer in speeds else "" for peer in peers]
        lines.append([ours.work, units.seconds(ours.seconds), rate(ours), share, *against])
    return _markdown(["Work", "Time", "Rate", "Roofline", *peers], lines)


def summary(results: list[bench.Result]) -> str:
    return " ".join(sentence for result in results for sentence in result.summary)


def best(results: list[bench.Result]) -> str:
    """The same against whichever peer is fastest in each row."""
    speeds = pd.concat([result.table.groupby("work")["speedup"].min() for result in results])
    worst, mean, most = speeds.min(), geometric_mean(speeds), speeds.max()
    return f"Against each row's fastest peer: worst {worst:.2f}, geometric mean {mean:.2f}, best {most:.2f}."


def steps(results: list[bench.Result]) -> str:
    """A line for each contender, and a column for each row."""
    races = {label: timings for result in results for label, timings in result.rows.items()}
    names = [timing.name for timing in next(iter(races.values()))]
    lines = [[name, *(f"{timings[name].tflops:.0f}" for timings in races.values())] for name in names]
    return _markdown(["TFLOP/s", *races], lines)


def times(results: list[bench.Result]) -> str:
    """A line for each row, and a column for each contender."""
    races = {label: timings for result in results for label, timings in result.rows.items()}
    lines = [[label, *(units.seconds(timing.seconds) for timing in timings)] for label, timings in races.items()]
    return _markdown(["Work", *(timing.name for timing in next(iter(races.values())))], lines)


def roofline(results: list[bench.Result]) -> str:
    memory, *products = results[0].roofline.timings
    figures = [units.scaled(memory.bytes_per_second or 0, "B/s"), *(f"{t.tflops:,.0f} TFLOP/s" for t in products)]
    return _markdown([timing.name for timing in (memory, *products)], [figures])


def where(results: list[bench.Result]) -> str:
    return results[0].where


FORMS: dict[str, Callable[[list[bench.Result]], str]] = {
    form.__name__: form for form in (rows, summary, best, steps, times, roofline, where)
}


def filled(page: str) -> str:
    def block(match: re.Match[str]) -> str:
        form, groups = match.groups()
        text = FORMS[form]([bench.recorded(name) for name in groups.split()])
        return f"<!-- {form} {groups} -->\n\n{text}\n\n<!-- end -->"

    return BLOCK.sub(block, page)


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text("utf-8")), "utf-8")
