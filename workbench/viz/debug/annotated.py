"""Measured, simulated and predicted costs beside the source. A line opens its waits, and its worst request."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, cast

from IPython.display import display

from workbench import runtime, sim
from workbench.profiling.results.kernel_report import KernelReport
from workbench.profiling.results.units import roughly
from workbench.viz import theme
from workbench.viz.bundles import Bundle
from workbench.viz.debug.columns import COLUMNS, CYCLES_OF, MEASURED, SIDE_BY_SIDE, Column, Row, main_reasons
from workbench.viz.debug.measured import Measured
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

Counts = dict[int, Row]
_SASS = "SASS"  # stands for the source of a kernel that has no line information


def _by_line(table: "Counters") -> Counts:
    return cast(Counts, table.wide().droplevel("file").to_dict("index"))


@sim.refuses_briefly
def annotate(
    run: "RunOrFault | KernelReport | Prediction | LaunchPrediction",
    line: int | None = None,
    file: str | None = None,
    predicted: "Prediction | LaunchPrediction | None" = None,
    measured: KernelReport | None = None,
) -> "Annotated":
    """The source of a simulated run, with what each line cost. Click a line to see its worst request to memory.

    `line` starts open; by default, the one that wastes most. `file` names a header to show in place of the kernel's.
    A fault, or the card that `viz.diagnose` made of it, stands for the run that raised it.

    A report of Nsight Compute gives each line's stall samples and counts, linked to its SASS. A prediction gives each
    line's cycles, with the main reason for them. Either stands in place of the run, or beside it as `measured` or
    `predicted`. Of several launches, the longest is shown; pass `report[run]`, or one of `launches`, for another.
    """
    if isinstance(run, KernelReport):
        ran, measured = None, run
    elif launch_of(run):
        ran, predicted = None, cast("Prediction", run)
    elif not isinstance(ran := run_of(run), runtime.Run):  # type: ignore[arg-type]
        raise TypeError(
            f"viz.annotate takes what a launch returns, an ncu report or a prediction, not a {type(ran).__name__}."
        )
    elif not ran.simulated:
        raise ValueError("A GPU's launch has no counts. Profile it with `%%ncu`, or launch on host arrays.")
    launch = launch_of(predicted, ran.name if ran else "")
    if predicted is not None and launch is None:
        raise TypeError(f"`predicted` is what `profiling.predict` returns, not a {type(predicted).__name__}.")
    if not isinstance(measured, KernelReport | None):
        raise TypeError(f"`measured` is a report of Nsight Compute, not a {type(measured).__name__}.")
    name = next((each.name for each in (ran, launch) if each), "")
    return Annotated(ran, line, file, launch, Measured(measured, name) if measured else None)


class Annotated:
    def __init__(
        self,
        run: runtime.Run | None,
        line: int | None,
        file: str | None,
        launch: "LaunchPrediction | None" = None,
        measured: Measured | None = None,
    ) -> None:
        self.run, self.launch, self.measured = run, launch, measured
        self.name = next(each.name for each in (run, launch, measured) if each)
        self._texts: dict[str, str] = {}
        self._counts: dict[str, Counts] = {}
        if run or launch:
            self._add_all()
        elif measured and measured.files:
            for name in measured.files:
                self._add(name)
        elif measured:
            rows = measured.instructions(_SASS)
            self._texts[_SASS] = "\n".join(text for text, _, _ in rows)
            self._counts[_SASS] = {number: row for number, (_, _, row) in enumerate(rows, 1)}
        self.file = linked.chosen_file(list(self._counts), file)
        self.line = line or self.worst_line(self.file)

    def _add_all(self) -> None:
        run, launch = self.run, self.launch
        whole = launch.lines() if launch else self._counted(None)
        if run and launch and dict(run.sources) != dict(whole.sources):
            raise ValueError(f"The prediction is of {launch.name}, whose source is not that of the run of {run.name}.")
        sources = run.sources if run else whole.sources
        if self.measured:
            self.measured.adopt(sources, self.name)
        for name in sources:
            with contextlib.suppress(ValueError):  # Nothing that ran comes from this file.
                self._add(name)
        if not self._counts:  # PTX that came without its source.
            self._add(whole.rows["file"].iloc[0])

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
                counts[line] = counts.get(line, {}) | own | {CYCLES_OF + reason: part for reason, part in row.items()}
        if self.measured and file in self.measured.files:
            self._texts[file] = self._texts.get(file) or self.measured.code.sources[self.measured.files[file]]
            counts |= {line: counts.get(line, {}) | row for line, row in self.measured.by_line(file).items()}
        if not counts:
            raise ValueError(f"Nothing that ran comes from {file!r}.")
        self._counts[file] = dict(sorted(counts.items()))

    def worst_line(self, file: str) -> int:
        """The line that wastes most wavefronts and sectors; if none does, the one that takes most.

        With a prediction alone beside the counts, it is the line with most cycles. With a report, waste counts only
        where it is a fifth of the kernel's wavefronts and sectors; otherwise it is the line with most samples.
        """
        rows, wasting = self._counts[file].values(), [c for c in COLUMNS if c.ideal and c.origin == "measured"]
        excess = sum(column.waste(row) for row in rows for column in wasting)
        is_wasteful = 5 * excess > sum(row.get(column.metric, 0) for row in rows for column in wasting)

        def cost(line: int) -> list[float]:
            counts = self._counts[file][line]
            measured = [is_wasteful * sum(c.waste(counts) for c in wasting), counts.get(MEASURED + "share", 0)]
            memory = counts.get("shared_wavefronts", 0) + counts.get("global_sectors", 0)
            waste = sum(column.waste(counts) for column in COLUMNS)
            return [*measured, counts.get("cycles", 0), waste, memory, counts.get("instructions", 0)]

        return max(self._counts[file], key=cost)

    def requests(self, line: int, file: str | None = None) -> list[Grid]:
        """A picture of the line's worst request to shared memory, and of its worst to global memory."""
        patterns = self.run.report.patterns(line, file or self.file) if self.run else []  # The worst come first.
        spaces = dict.fromkeys(pattern.space for pattern in patterns)
        return [request(next(pattern for pattern in patterns if pattern.space == space)) for space in spaces]

    def _parts(self, line: int, file: str) -> list[object]:
        parts: list[object] = (
            [note(self.measured.waits(self._counts[file].get(line, {}), line))] if self.measured else []
        )
        parts += [note(self._waits(line, file, self.launch), "predicted")] if self.launch else []
        return [*parts, *self.requests(line, file)] or [note(f"The threads make no request to memory at line {line}.")]

    def _waits(self, line: int, file: str, launch: "LaunchPrediction") -> str:
        counts, meanings = self._counts[file].get(line, {}), launch.stalls.rows.set_index("metric")["note"]
        main = main_reasons(counts, CYCLES_OF, counts.get("cycles", 0), lambda name: f"{name}. {meanings[name]}")
        return "\n".join([f"A warp spends {counts.get('share', 0):.0%} of its time at line {line}.", *main])

    def _columns(self, file: str) -> list[Column]:
        columns = SIDE_BY_SIDE if self.measured and (self.run or self.launch) else COLUMNS
        return [column for column in columns if any(map(column.text, self._counts[file].values()))]

    def _origins(self, columns: Sequence[Column]) -> list[tuple[str, list[Column]]]:
        """The columns by where they come from, if a report stands beside something else."""
        groups = [(origin, [*own]) for origin, own in itertools.groupby(columns, lambda c: c.origin)]
        return groups if self.measured and len(groups) > 1 else []

    def _source(self, file: str) -> list[str]:
        is_cell = file.startswith("<")  # as Python names code that is in no file
        lines = colored_lines(self._texts[file].rstrip(), "python" if is_cell else language_of(file))
        return lines + [""] * (max(self._counts[file]) - len(lines))

    def _caption(self) -> str:
        sentences = self.measured.caption() if self.measured else []
        if launch := self.launch:
            limit = "Predicted limit" if self.measured else "Limit"
            sentences += [f"{limit}: {launch.limit}. The launch takes {roughly(launch.cycles)} cycles."]
            if not self.measured:
                sentences += ["They are shared out as the warps' time is, and a wait counts at the line that waits."]
            sentences += [*launch.notes, launch.where]
        if self.measured and (self.run or self.launch):
            sentences.insert(0, "Wavefronts and sectors are multiples of the fewest that a line needs.")
        elif self.run:
            totals = "The other columns are totals" if self.launch else "Totals"
            sentences += [f"{totals} over all warps; tinted where a line costs more than it needs."]
        return " ".join(sentences + ([self.run.report.where] if self.run else []))

    def _pane(
        self, heading: str, rows: Sequence[tuple[str, list[int], Row]], columns: Iterable[Column], is_source: bool
    ) -> str:
        """Each row is its text in HTML, its lines and its counts."""
        widths = {c: max(len(c.heading), *(len(c.text(row)) for _, _, row in rows)) for c in columns}
        for name, (first, *others) in self._origins([*widths]):
            widths[first] = max(widths[first], len(name) * (not others))

        def figure(column: Column, text: str, style: str = "") -> str:
            styled = f' style="{style}"' * bool(style)
            return f'<span class="wb-figure"{styled}>{escape(text.rjust(widths[column]))}</span>'

        def origin(name: str, own: list[Column]) -> str:
            width = sum(widths[column] + 2 for column in own) - 2
            style = f"border-bottom:1px solid {theme.GREY}"
            return f'<span class="wb-figure" style="{style}">{name.center(width)}</span>'

        origins = "".join(itertools.starmap(origin, self._origins([*widths])))
        headings = f"{origins}<br>" * bool(origins) + "".join(figure(column, column.heading) for column in widths)
        costs = [(sum(c.waste(row) for c in widths), row.get(MEASURED + "share", 0)) for _, _, row in rows]
        costliest = {line: at for at in sorted(range(len(rows)), key=costs.__getitem__) for line in rows[at][1]}
        main = set() if is_source else set(costliest.values())
        body = (
            linked.row("".join(figure(c, c.text(row), c.style(row)) for c in widths) + html, lines, main=at in main)
            for at, (html, lines, row) in enumerate(rows)
        )
        return linked.pane(heading, body, is_source, sticky=f'<div class="wb-sticky">{headings}</div>')

    def _page(self, file: str) -> str:
        counts, columns = self._counts[file], self._columns(file)
        source = [
            (linked.numbered(number, html), [number] * (number in counts), counts.get(number, {}))
            for number, html in enumerate(self._source(file), 1)
        ]
        heading = f"{linked.file_menu(list(self._counts), file)}<small>{escape(self.name)}</small>"
        panes = self._pane(heading, source, columns, is_source=True)
        if self.measured and self.measured.files:
            sass = [(escape(text), lines, row) for text, lines, row in self.measured.instructions(file)]
            own = [c for c in COLUMNS if c.origin == "measured" and any(c.text(row) for _, _, row in sass)]
            below = self._pane(f"SASS<small>{len(sass):,} instructions</small>", sass, own, is_source=False)
            panes = f'<div class="wb-stacked">{panes}{below}</div>'
        waits = bool(self.launch or self.measured)
        opens = " and ".join(["why it waits"] * waits + ["its worst request"] * bool(self.run))
        return linked.page([panes], self._caption(), f"Click a line to see {opens}.")

    def _headings(self, columns: Sequence[Column]) -> list[str]:
        """For the forms that have one row of headings."""
        several = bool(self._origins(columns))
        return [f"{c.origin}: " * several + c.heading for c in columns]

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
        return linked.table([*self._headings(columns), "", file], rows, right=len(columns) + 1) + aside(self._caption())

    def _text(self, file: str) -> str:
        source, columns = self._texts[file].split("\n"), self._columns(file)
        rows = [[*self._headings(columns), "line", ""]]
        for line, counts in self._counts[file].items():
            rows.append([*(column.text(counts) for column in columns), str(line), "".join(source[line - 1 : line])])
        widths = [max(len(row[i]) for row in rows) for i in range(len(columns) + 1)]
        lines = ["  ".join(map(str.rjust, row, [*widths, 0])).rstrip() for row in rows]
        return "\n".join(lines + [self._caption()] * bool(self.launch or self.measured))

    def __repr__(self) -> str:
        return self._text(self.file)

    def _repr_html_(self) -> str:
        return self._table()

    def _draw(self, file: str) -> tuple[str, Bundle]:
        return self._page(file), {"text/plain": self._text(file), "text/html": self._table(file)}

    def _ipython_display_(self) -> None:
        # For each kind of waits, and for shared and global memory.
        slots = [Slot() for _ in range(bool(self.measured) + bool(self.launch) + 2 * bool(self.run))]

        def follow(line: int, file: str) -> None:
            fill(slots, self._parts(line, file))

        follow(self.line, self.file)
        display(linked.Panes(self.file, self.line, self._draw, self.worst_line, follow).bundle(), raw=True)
        for slot in slots:
            display(slot.bundle(), raw=True)
