"""What the result of every profiler can do: show itself as text or in a page, and be saved."""

import html
import textwrap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import pandas as pd

from workbench.profiling.results import stored
from workbench.profiling.results.names import short

Section = tuple[str, pd.DataFrame]
_PROSE = 100  # characters, past which the last column wraps


@dataclass(frozen=True)
class Entry:
    """A cell that in a page also unfolds to `more`, or links to `target`."""

    text: str
    more: str = ""
    target: str = ""

    def __str__(self) -> str:
        return self.text


def kernel_entry(label: str, name: str) -> Entry:
    """A kernel's short name, which unfolds to its whole one."""
    return Entry(label, "" if name == label else short(name, 20_000))


def _cell(value: object) -> str:
    text = html.escape(str(value))
    if isinstance(value, Entry) and value.target:
        return f'<a href="{html.escape(value.target)}" style="text-decoration:underline">{text}</a>'
    if isinstance(value, Entry) and value.more:
        more = f'<div style="overflow-wrap:anywhere;opacity:0.8;max-width:640px">{html.escape(value.more)}</div>'
        return f'<details><summary style="cursor:pointer">{text}</summary>{more}</details>'
    return text


def _html(table: pd.DataFrame) -> str:
    def row(tag: str, values: Iterable[object]) -> str:
        style = "text-align:left;vertical-align:top"
        cells = (
            f'<{tag} style="{style}{";white-space:nowrap" * (len(str(v)) < 26)}">{_cell(v)}</{tag}>' for v in values
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(row("td", values) for values in table.to_numpy(object))
    return f"<table><thead>{row('th', table.columns)}</thead><tbody>{body}</tbody></table>"


def _text(table: pd.DataFrame) -> Iterator[str]:
    *columns, last = ([str(name), *map(str, column)] for name, column in table.items())
    widths = [max(map(len, column)) for column in columns]
    for *cells, prose in zip(*columns, last, strict=True):
        start = "  " + "".join(cell.ljust(width + 2) for cell, width in zip(cells, widths, strict=True))
        yield (start + f"\n{' ' * len(start)}".join(textwrap.wrap(prose, _PROSE))).rstrip()


def as_recorded(where: str) -> str:
    """The `where` of a measurement that comes back from a file."""
    return where.replace("Measured", "Recorded", 1)


def recorded_with(tool: str, cards: Iterable[str]) -> str:
    """The `where` of a report that was read from a tool's file."""
    named = ", ".join(dict.fromkeys(cards))
    return f"Recorded{f' on {named}' if named else ''} with {tool}."


def columns_of(table: pd.DataFrame) -> dict[Hashable, list[object]]:
    return table.astype(object).where(table.notna(), None).to_dict("list")


class Report:
    """Mixed into a `Timeline` or `Counters` that a profiler filled."""

    FORMAT: ClassVar[str]
    TABLE: ClassVar[str] = "rows"  # the attribute that holds the data

    where: str
    notes: Sequence[str] = ()  # what the reader must know to read the figures rightly
    files: Sequence[Path] = ()  # the tool's own report files

    def sections(self) -> list[Section]:
        """Titled tables of text, for people."""
        raise NotImplementedError

    def _footer(self) -> list[str]:
        return [*self.notes, self.where + (f" Kept: {', '.join(map(str, self.files))}" if self.files else "")]

    def __repr__(self) -> str:
        blocks = ["\n".join([title, *(_text(table) if len(table) else ())]) for title, table in self.sections()]
        return "\n\n".join([*blocks, "\n".join(self._footer())])

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{html.escape(title)}</b></p>{_html(t) if len(t) else ''}" for title, t in self.sections()]
        parts += [f"<p><small>{html.escape(line)}</small></p>" for line in self._footer()]
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'  # dollar signs are not TeX

    def save(self, path: stored.PathLike) -> None:
        """Writes the table and its caption, and nothing else of the machine, to a file that `profiling.load` opens."""
        stored.save(path, self.FORMAT, self.to_dict())

    def to_dict(self) -> stored.Fields:
        return {"where": self.where, "notes": list(self.notes), "table": columns_of(getattr(self, self.TABLE))}

    @classmethod
    def from_dict(cls, data: stored.Fields) -> Self:
        columns = {name: [stored.frozen(value) for value in values] for name, values in data["table"].items()}
        report = cls(columns, as_recorded(data["where"]))  # type: ignore[call-arg]
        report.notes = data["notes"]
        return report
