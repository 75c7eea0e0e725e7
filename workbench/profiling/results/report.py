"""What the result of every profiler can do: show itself as text or in a page, and be saved."""

import html
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Self

import pandas as pd

from workbench.profiling.results import stored
from workbench.tables import captioned_html

Section = tuple[str, pd.DataFrame]
NAME_WIDTH = 60  # C++ templates give kernels names of many kilobytes


def short(name: str, width: int = NAME_WIDTH) -> str:
    """`name` in one printable line of at most `width` characters."""
    name = "".join(c if c.isprintable() else " " for c in name[: width + 6].removeprefix("void "))
    return name if len(name) <= width else name[: width - 1] + "…"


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
        blocks = []
        for title, table in self.sections():
            cells = [[str(name), *map(str, column)] for name, column in table.items()]
            padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in cells]
            blocks.append("\n".join([title, *("  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True))]))
        return "\n\n".join([*blocks, "\n".join(self._footer())])

    def _repr_html_(self) -> str:
        tables = "".join(f"<p><b>{html.escape(title)}</b></p>{captioned_html(t)}" for title, t in self.sections())
        return tables + "".join(f"<p><small>{html.escape(line)}</small></p>" for line in self._footer())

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
