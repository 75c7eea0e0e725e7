"""A kernel's source, PTX and SASS side by side."""

import re
from collections.abc import Sequence
from html import escape

from workbench import runtime
from workbench.runtime.compile import listings
from workbench.sim import refuses_briefly
from workbench.viz import theme
from workbench.viz.bundles import Bundle
from workbench.viz.excerpts import colored_lines, language_of
from workbench.viz.notes import aside
from workbench.viz.widgets import linked

STATIC_LINES, STATIC_INSTRUCTIONS = 40, 6  # How much of a long kernel the static table shows.
_OPCODE = re.compile(r"(/\*\w+\*/ +)?((?:[{]? ?@\S+ )?)([\w.:]+(?=[ ;]))?(.*)", re.DOTALL)


@refuses_briefly
def assembly(kernel: runtime.Kernel, line: int | None = None, file: str | None = None) -> "Assembly":
    """Source, PTX and SASS, linked by line: point at a row to light its relatives, and click to scroll to them.

    `line` starts selected. `file` names the header to show in place of the kernel's own file.
    """
    return Assembly(kernel, line, file)


class Assembly:
    def __init__(self, kernel: runtime.Kernel, line: int | None, file: str | None) -> None:
        if not isinstance(kernel, runtime.Kernel):
            raise TypeError(f"viz.assembly takes a wb.Kernel, not a {type(kernel).__name__}.")
        self.kernel, binary = kernel, kernel.binary
        self.code = {"PTX": listings.ptx_body(binary.ptx, binary.entry)}
        try:
            self.code["SASS"] = listings.sass_body(kernel.assembled.listing, binary.entry)
            self._facts = f"{kernel.label} for {binary.arch}: {kernel.resources}."
        except (runtime.ToolMissing, runtime.CompileError) as error:  # For PTX text: no ptxas, or one too old.
            self._facts = f"{kernel.label} for {binary.arch}. There is no SASS. {error}"
        used = {name for row in self.code["PTX"] for name, _ in row.places}
        self.files = [name for name in binary.sources if name in used] or [kernel.filename]
        self.file, self.line = linked.chosen_file(self.files, file), line

    def instructions(self, language: str, line: int, file: str | None = None) -> list[str]:
        """The "PTX" or "SASS" that a source line became, with that of the helpers which it calls."""
        return [row.text for row in self.code[language] if (file or self.file, line) in row.places]

    def _source(self, file: str) -> list[str]:
        return colored_lines(self.kernel.binary.sources.get(file, "").rstrip(), language_of(file))

    def _page(self, file: str) -> str:
        own = sorted({lines[0] for rows in self.code.values() for row in rows if (lines := _lines_in(row, file))})
        bands = {line: band for band, line in enumerate(own)}
        reached = {line for rows in self.code.values() for row in rows for line in _lines_in(row, file)}
        source = (
            linked.row(linked.numbered(number, html), [number] * (number in reached), bands.get(number))
            for number, html in enumerate(self._source(file), 1)
        )
        panes = [linked.pane(linked.file_menu(self.files, file), source, is_source=True)]
        for language, rows in self.code.items():
            count = sum(not row.text.endswith(":") for row in rows)
            code = (
                linked.row(_instruction(row.text), lines := _lines_in(row, file), bands[lines[0]] if lines else None)
                for row in rows
            )
            panes.append(linked.pane(f"{language}<small>{count:,} instructions</small>", code))
        return linked.page(panes, f"Point at a row to light its relatives; click to scroll to them. {self._facts}")

    def _table(self, file: str | None = None) -> str:
        """A row for each source line, beside the first of its instructions."""
        file = file or self.file
        source = self._source(file)
        by_line: dict[int, dict[str, list[str]]] = {}
        for language, rows in self.code.items():
            for row in rows:
                if (lines := _lines_in(row, file)) and lines[0] <= len(source):
                    by_line.setdefault(lines[0], {name: [] for name in self.code})[language].append(row.text)
        shown = sorted(sorted(by_line, key=lambda line: abs(line - (self.line or 0)))[:STATIC_LINES])
        table = ([str(line), source[line - 1].strip(), *map(_first_few, by_line[line].values())] for line in shown)
        hint = (
            f"{self._facts} These are {len(shown)} of the {len(by_line)} lines that became code, in the source's order."
        )
        return linked.table(["", file, *self.code], table, right=1) + aside(hint)

    def __repr__(self) -> str:
        return f"Source, {' and '.join(self.code)} of {self._facts}"

    def _draw(self, file: str) -> tuple[str, Bundle]:
        return self._page(file), {"text/plain": repr(self), "text/html": self._table(file)}

    def _repr_mimebundle_(self, **_: object) -> Bundle:
        return linked.Panes(self.file, self.line or self._start(self.file), self._draw, self._start).bundle()

    def _start(self, file: str) -> int:
        """The file's first line to appear in the PTX."""
        return next((lines[0] for row in self.code["PTX"] if (lines := _lines_in(row, file))), 0)


def _lines_in(row: listings.Line, file: str) -> list[int]:
    return [line for name, line in row.places if name == file and line]


def _instruction(text: str) -> str:
    """With its opcode picked out, and without its address."""
    match = _OPCODE.fullmatch(text)
    assert match
    guard, opcode, rest = (escape(part or "") for part in match.groups()[1:])
    return f'{guard}<span class="k">{opcode}</span>{rest}' if opcode else f"{guard}{rest}"


def _first_few(texts: Sequence[str]) -> str:
    shown = [_instruction(text if len(text) < 60 else f"{text[:58]}…") for text in texts[:STATIC_INSTRUCTIONS]]
    if len(texts) > len(shown):
        shown.append(f'<span style="color:{theme.GREY}">and {len(texts) - len(shown)} more</span>')
    return "<br>".join(shown)
