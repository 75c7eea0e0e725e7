"""A run's counts and a prediction's cycles beside the source. A line opens its worst request, and its waits."""

import contextlib
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, cast

from IPython.display import display

from workbench import runtime, sim
from workbench.profiling.results.units import roughly
from workbench.viz import theme
from workbench.viz.bundles import Bundle
from workbench.viz.debug.requests import request
from workbench.viz.debug.runs import RunOrFault, launch_of, run_of
from workbench.viz.excerpts import colored_lines, language_of
from workbench.viz.grid.grid import Grid
from workbench.viz.notes import aside, note
from workbench.viz.widgets import linked
from workbench.viz.widgets.slots import Slot, fill

if TYPE_CHECKING:
    from workbench.profiling import Prediction
    from workbench.profiling.model.prediction import LaunchPrediction
    from workbench.tables import Counters

Counts = dict[int, dict[str, float]]


@dataclass(frozen=True)
class _Column:
    heading: str
    metric: str
    ideal: str | None = None

    def text(self, counts: dict[str, float]) -> str:
        if not counts.get(self.metric):
            return ""
        return " / ".join(f"{counts[name]:,.0f}" for name in (self.metric, self.ideal) if name)

    def waste(self, counts: dict[str, float]) -> float:
        return max(counts.get(self.metric, 0) - counts.get(self.ideal, 0), 0) if self.ideal else 0

    def style(self, counts: dict[str, float]) -> str:
        """Tinted by the share of its cost that was not needed, and bold, which does not rely on colour."""
        if not (waste := self.waste(counts)):
            return ""
        return f"font-weight:700;background-color:rgba(213, 94, 0, {0.1 + 0.35 * waste / counts[self.metric]:.2f})"


class _Cycles(_Column):
    """A line's part of the predicted cycles. It is in italics over stripes, so that it never looks like a count."""

    def text(self, counts: dict[str, float]) -> str:
        if counts.get("share", 0) < 0.0005:
            return ""
        return f"{roughly(counts['cycles'])} {counts['share']:4.0%}".replace("  0%", " <1%")

    def style(self, counts: dict[str, float]) -> str:
        if not self.text(counts):
            return ""
        stripes = "repeating-linear-gradient(135deg, rgba(31, 130, 194, 0.25) 0 2px, transparent 2px 5px)"
        return f"font-style:italic;background:{stripes} 0 0 / {counts['share']:.0%} 100% no-repeat"


class _Reason(_Column):
    def text(self, counts: dict[str, float]) -> str:
        return next(iter(_reasons(counts))) if counts.get("share", 0) >= 0.005 else ""

    def style(self, counts: dict[str, float]) -> str:
        return "font-style:italic"


def _by_line(table: "Counters") -> Counts:
    return cast(Counts, table.wide().droplevel("file").to_dict("index"))


def _reasons(counts: dict[str, float]) -> dict[str, float]:
    """A line's predicted cycles by reason, the most first."""
    found = {name.removeprefix(_BY): cycles for name, cycles in counts.items() if name.startswith(_BY) and cycles}
    return dict(sorted(found.items(), key=lambda item: -item[1]))


_BY = "cycles of "
_COLUMNS = (
    _Cycles("predicted cycles", "cycles"),
    _Reason("mostly", "cycles"),
    _Column("instructions", "instructions"),
    _Column("wavefronts / ideal", "shared_wavefronts", "ideal_wavefronts"),
    _Column("sectors / ideal", "global_sectors", "ideal_sectors"),
    _Column("TMA", "tma"),
    _Column("mma", "mma"),
    _Column("wgmma", "wgmma"),
)


@sim.refuses_briefly
def annotate(
    run: "RunOrFault | Prediction | LaunchPrediction",
    line: int | None = None,
    file: str | None = None,
    predicted: "Prediction | LaunchPrediction | None" = None,
) -> "Annotated":
    """The source of a simulated run, with what each line cost. Click a line to see its worst request to memory.

    `line` starts open; by default, the one that wastes most. `file` names a header to show in place of the kernel's.
    A fault, or the card that `viz.diagnose` made of it, stands for the run that raised it.

    A prediction gives a column of cycles, with each line's main reason for them. It stands in place of the run, or
    beside it as `predicted`. Of several launches, the longest is shown; pass one of `launches` for another.
    """
    if launch := launch_of(run):
        return Annotated(None, line, file, launch)
    ran = run_of(run)  # type: ignore[arg-type]
    if not isinstance(ran, runtime.Run):
        raise TypeError(f"viz.annotate takes what a launch returns, or a prediction, not a {type(ran).__name__}.")
    if not ran.simulated:
        raise ValueError("Only the simulator counts by line. Launch on host arrays: `wb.to_host(array)`.")
    launch = launch_of(predicted, ran.name)
    if predicted is not None and launch is None:
        raise TypeError(f"`predicted` is what `profiling.predict` returns, not a {type(predicted).__name__}.")
    return Annotated(ran, line, file, launch)


class Annotated:
    def __init__(
        self, run: runtime.Run | None, line: int | None, file: str | None, launch: "LaunchPrediction | None" = None
    ) -> None:
        self.run, self.launch = run, launch
        self._texts: dict[str, str] = {}
        self._counts: dict[str, Counts] = {}
        whole = launch.lines() if launch else self._counted(None)
        if run and launch and dict(run.sources) != dict(whole.sources):
            raise ValueError(f"The prediction is of {launch.name}, whose source is not that of the run of {run.name}.")
        for name in run.sources if run else whole.sources:
            with contextlib.suppress(ValueError):  # Nothing that ran comes from this file.
                self._add(name)
        if not self._counts:  # PTX that came without its source.
            self._add(whole.rows["file"].iloc[0])
        self.file = linked.chosen_file(list(self._counts), file)
        self.line = line or self.worst_line(self.file)

    def _counted(self, file: str | None) -> "Counters":
        if self.run is None:
            raise ValueError("A prediction has no counts. Pass a simulated run too: `viz.annotate(run, predicted=p)`.")
        return self.run.report.lines(file)

    def _add(self, file: str) -> None:
        counts: Counts = {}
        if self.run:
            table = self._counted(file)
            counts = _by_line(table)
            self._texts[file] = next(iter(table.sources.values()), "")
        if self.launch and len((table := self.launch.lines(file)).rows):
            self._texts.setdefault(file, table.sources.get(file, ""))
            for line, row in _by_line(table).items():
                cycles = row.pop("cycles")
                own = {"cycles": cycles, "share": cycles / self.launch.cycles}
                counts[line] = counts.get(line, {}) | own | {_BY + reason: part for reason, part in row.items()}
        if not counts:
            raise ValueError(f"Nothing that ran comes from {file!r}.")
        self._counts[file] = dict(sorted(counts.items()))

    def worst_line(self, file: str) -> int:
        """The line that wastes most wavefronts and sectors; if none does, the one that takes most.

        With a prediction, it is the line with most cycles.
        """

        def cost(line: int) -> list[float]:
            counts = self._counts[file][line]
            memory = counts.get("shared_wavefronts", 0) + counts.get("global_sectors", 0)
            waste = sum(column.waste(counts) for column in _COLUMNS)
            return [counts.get("cycles", 0), waste, memory, counts.get("instructions", 0)]

        return max(self._counts[file], key=cost)

    def requests(self, line: int, file: str | None = None) -> list[Grid]:
        """A picture of the line's worst request to shared memory, and of its worst to global memory."""
        patterns = self.run.report.patterns(line, file or self.file) if self.run else []  # The worst come first.
        spaces = dict.fromkeys(pattern.space for pattern in patterns)
        return [request(next(pattern for pattern in patterns if pattern.space == space)) for space in spaces]

    def _parts(self, line: int, file: str) -> list[object]:
        if self.launch:
            return [note(self._waits(line, file, self.launch), "predicted"), *self.requests(line, file)]
        return [*self.requests(line, file)] or [note(f"The threads make no request to memory at line {line}.")]

    def _waits(self, line: int, file: str, launch: "LaunchPrediction") -> str:
        counts, meanings = self._counts[file].get(line, {}), launch.stalls.rows.set_index("metric")["note"]
        shares = {reason: cycles / counts["cycles"] for reason, cycles in _reasons(counts).items()}
        reasons = [f"{share:.0%} {reason}. {meanings[reason]}" for reason, share in shares.items() if share >= 0.05]
        return "\n".join([f"A warp spends {counts.get('share', 0):.0%} of its time at line {line}.", *reasons])

    def _columns(self, file: str) -> list[_Column]:
        return [column for column in _COLUMNS if any(map(column.text, self._counts[file].values()))]

    def _source(self, file: str) -> list[str]:
        lines = colored_lines(self._texts[file].rstrip(), language_of(file))
        return lines + [""] * (max(self._counts[file]) - len(lines))

    def _caption(self) -> str:
        sentences = []
        if launch := self.launch:
            sentences += [f"Limit: {launch.limit}. The launch takes {roughly(launch.cycles)} cycles."]
            sentences += ["They are shared out as the warps' time is, and a wait counts at the line that waits."]
            sentences += [*launch.notes, launch.where]
        if self.run:
            totals = "The other columns are totals" if self.launch else "Totals"
            sentences += [
                f"{totals} over all warps; tinted where a line costs more than it needs.",
                self.run.report.where,
            ]
        return " ".join(sentences)

    def _page(self, file: str) -> str:
        counts = self._counts[file]
        widths = {c: max(len(c.heading), *(len(c.text(row)) for row in counts.values())) for c in self._columns(file)}

        def figure(column: _Column, text: str, style: str = "") -> str:
            return f'<span class="wb-figure" style="{style}">{escape(text.rjust(widths[column]))}</span>'

        rows = []
        for number, html in enumerate(self._source(file), 1):
            row = counts.get(number, {})
            figures = "".join(figure(column, column.text(row), column.style(row)) for column in widths)
            rows.append(linked.row(figures + linked.numbered(number, html), [number] * bool(row)))
        sticky = f'<div class="wb-sticky">{"".join(figure(column, column.heading) for column in widths)}</div>'
        name = next(each.name for each in (self.run, self.launch) if each)
        heading = f"{linked.file_menu(list(self._counts), file)}<small>{escape(name)}</small>"
        pane = linked.pane(heading, rows, is_source=True, sticky=sticky)
        opens = " and ".join(["why it waits"] * bool(self.launch) + ["its worst request"] * bool(self.run))
        return linked.page([pane], self._caption(), f"Click a line to see {opens}.")

    def _table(self, file: str | None = None) -> str:
        """The lines that ran."""
        file = file or self.file
        source, columns = self._source(file), self._columns(file)
        rows = (
            [
                *(f'<span style="{column.style(counts)}">{escape(column.text(counts))}</span>' for column in columns),
                f'<span style="color:{theme.GREY}">{line}</span>',
                source[line - 1],
            ]
            for line, counts in self._counts[file].items()
        )
        headings = [*(column.heading for column in columns), "", file]
        return linked.table(headings, rows, right=len(columns) + 1) + aside(self._caption())

    def _text(self, file: str) -> str:
        source, columns = self._texts[file].split("\n"), self._columns(file)
        rows = [[*(column.heading for column in columns), "line", ""]]
        for line, counts in self._counts[file].items():
            rows.append([*(column.text(counts) for column in columns), str(line), "".join(source[line - 1 : line])])
        widths = [max(len(row[i]) for row in rows) for i in range(len(columns) + 1)]
        lines = ["  ".join(map(str.rjust, row, [*widths, 0])).rstrip() for row in rows]
        return "\n".join(lines + [self._caption()] * bool(self.launch))

    def __repr__(self) -> str:
        return self._text(self.file)

    def _repr_html_(self) -> str:
        return self._table()

    def _draw(self, file: str) -> tuple[str, Bundle]:
        return self._page(file), {"text/plain": self._text(file), "text/html": self._table(file)}

    def _ipython_display_(self) -> None:
        slots = [Slot() for _ in range(2 * bool(self.run) + bool(self.launch))]  # for waits, shared and global memory

        def follow(line: int, file: str) -> None:
            fill(slots, self._parts(line, file))

        follow(self.line, self.file)
        display(linked.Panes(self.file, self.line, self._draw, self.worst_line, follow).bundle(), raw=True)
        for slot in slots:
            display(slot.bundle(), raw=True)
