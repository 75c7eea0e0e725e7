"""A simulated run's counts beside its source. A line opens its worst request to memory."""

import contextlib
from dataclasses import dataclass
from html import escape

from IPython.display import display

from workbench import runtime, sim
from workbench.viz import theme
from workbench.viz.bundles import Bundle
from workbench.viz.debug.requests import request
from workbench.viz.debug.runs import RunOrFault, run_of
from workbench.viz.excerpts import colored_lines, language_of
from workbench.viz.grid.grid import Grid
from workbench.viz.notes import aside, note
from workbench.viz.widgets import linked
from workbench.viz.widgets.slots import Slot, fill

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


_COLUMNS = (
    _Column("instructions", "instructions"),
    _Column("wavefronts / ideal", "shared_wavefronts", "ideal_wavefronts"),
    _Column("sectors / ideal", "global_sectors", "ideal_sectors"),
    _Column("TMA", "tma"),
    _Column("mma", "mma"),
    _Column("wgmma", "wgmma"),
)


@sim.refuses_briefly
def annotate(run: RunOrFault, line: int | None = None, file: str | None = None) -> "Annotated":
    """The source of a simulated run, with what each line cost. Click a line to see its worst request to memory.

    `line` starts open; by default, the one that wastes most. `file` names a header to show in place of the kernel's.
    A fault, or the card that `viz.diagnose` made of it, stands for the run that raised it.
    """
    return Annotated(run_of(run), line, file)


class Annotated:
    def __init__(self, run: runtime.Run, line: int | None, file: str | None) -> None:
        if not isinstance(run, runtime.Run):
            raise TypeError(f"viz.annotate takes what a launch returns, not a {type(run).__name__}.")
        if not run.simulated:
            raise ValueError("Only the simulator counts by line. Launch on host arrays: `wb.to_host(array)`.")
        self.run = run
        self._texts: dict[str, str] = {}
        self._counts: dict[str, Counts] = {}
        for name in run.sources:
            with contextlib.suppress(ValueError):  # Nothing that ran comes from this file.
                self._add(name)
        if not self._counts:  # PTX that came without its source.
            self._add(run.report.lines().rows["file"].iloc[0])
        self.file = linked.chosen_file(list(self._counts), file)
        self.line = line or self.worst_line(self.file)

    def _add(self, file: str) -> None:
        table = self.run.report.lines(file)
        self._counts[file] = {line: dict(row) for (_, line), row in table.wide().iterrows()}
        self._texts[file] = next(iter(table.sources.values()), "")

    def worst_line(self, file: str) -> int:
        """The line that wastes most wavefronts and sectors; if none does, the one that takes most."""

        def cost(line: int) -> list[float]:
            counts = self._counts[file][line]
            memory = counts["shared_wavefronts"] + counts["global_sectors"]
            return [sum(column.waste(counts) for column in _COLUMNS), memory, counts["instructions"]]

        return max(self._counts[file], key=cost)

    def requests(self, line: int, file: str | None = None) -> list[Grid]:
        """A picture of the line's worst request to shared memory, and of its worst to global memory."""
        patterns = self.run.report.patterns(line, file or self.file)  # The worst come first.
        spaces = dict.fromkeys(pattern.space for pattern in patterns)
        return [request(next(pattern for pattern in patterns if pattern.space == space)) for space in spaces]

    def _parts(self, line: int, file: str) -> list[object]:
        return [*self.requests(line, file)] or [note(f"The threads make no request to memory at line {line}.")]

    def _columns(self, file: str) -> list[_Column]:
        return [column for column in _COLUMNS if any(map(column.text, self._counts[file].values()))]

    def _source(self, file: str) -> list[str]:
        lines = colored_lines(self._texts[file].rstrip(), language_of(file))
        return lines + [""] * (max(self._counts[file]) - len(lines))

    def _caption(self) -> str:
        return f"Totals over all warps; tinted where a line costs more than it needs. {self.run.report.where}"

    def _page(self, file: str) -> str:
        counts = self._counts[file]
        widths = {c: max(len(c.heading), *(len(c.text(row)) for row in counts.values())) for c in self._columns(file)}

        def figure(column: _Column, text: str, style: str = "") -> str:
            return f'<span class="wb-figure" style="{style}">{text:>{widths[column]}}</span>'

        rows = []
        for number, html in enumerate(self._source(file), 1):
            row = counts.get(number, {})
            figures = "".join(figure(column, column.text(row), column.style(row)) for column in widths)
            rows.append(linked.row(figures + linked.numbered(number, html), [number] * bool(row)))
        sticky = f'<div class="wb-sticky">{"".join(figure(column, column.heading) for column in widths)}</div>'
        heading = f"{linked.file_menu(list(self._counts), file)}<small>{escape(self.run.name)}</small>"
        pane = linked.pane(heading, rows, is_source=True, sticky=sticky)
        return linked.page([pane], self._caption(), "Click a line to see its worst request.")

    def _table(self, file: str | None = None) -> str:
        """The lines that ran."""
        file = file or self.file
        source, columns = self._source(file), self._columns(file)
        rows = (
            [
                *(f'<span style="{column.style(counts)}">{column.text(counts)}</span>' for column in columns),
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
        return "\n".join("  ".join(map(str.rjust, row, [*widths, 0])).rstrip() for row in rows)

    def __repr__(self) -> str:
        return self._text(self.file)

    def _repr_html_(self) -> str:
        return self._table()

    def _draw(self, file: str) -> tuple[str, Bundle]:
        return self._page(file), {"text/plain": self._text(file), "text/html": self._table(file)}

    def _ipython_display_(self) -> None:
        slots = [Slot() for _ in range(2)]  # for shared memory and for global memory

        def follow(line: int, file: str) -> None:
            fill(slots, self._parts(line, file))

        follow(self.line, self.file)
        display(linked.Panes(self.file, self.line, self._draw, self.worst_line, follow).bundle(), raw=True)
        for slot in slots:
            display(slot.bundle(), raw=True)
