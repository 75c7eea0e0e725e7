"""The two kinds of table that the simulator, the emulator and every profiler fill, so that each plot is written once.

A `Timeline` has a row for each thing that happened. `Counters` has a row for each number that was counted. Both say
`where` they came from, and a producer may add columns of its own after the agreed ones.
"""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

Rows = pd.DataFrame | dict[str, object] | Sequence[Mapping[str, object]]
Column = tuple[Literal["object", "int64", "float64"], str | int | None]

# Column: (dtype, value when the producer leaves it out). None marks a column that must be given.
EVENT_COLUMNS: dict[str, Column] = {
    "name": ("object", None),
    "kind": ("object", None),  # what colours the bar: "range", "api", "kernel", "copy", "barrier", "tma", "wgmma", ...
    "track": ("object", None),  # the row of the picture: "GPU 0 stream 7", "thread 1", "block 0 warp 4"
    "start": ("int64", None),  # in the timeline's unit
    "duration": ("int64", 0),  # 0 for an instant
    "detail": ("object", ""),  # free text for the tooltip
    "file": ("object", ""),
    "line": ("int64", 0),  # 0 when unknown
}
COUNTER_COLUMNS: dict[str, Column] = {
    "subject": ("object", None),  # the kernel, function or command
    "run": ("int64", 0),  # tells launches of one subject apart
    "file": ("object", ""),
    "line": ("int64", 0),  # 0 for a count over the whole subject
    "metric": ("object", None),
    "value": ("float64", None),  # NaN when it could not be counted, which is not zero; `note` says why
    "unit": ("object", ""),
    "note": ("object", ""),
}


def _conform(rows: Rows, columns: Mapping[str, Column]) -> pd.DataFrame:
    """`rows` as a DataFrame that starts with `columns`, in their order and types."""
    frame = pd.DataFrame(rows).reset_index(drop=True)
    for name, (dtype, default) in columns.items():
        if name not in frame:
            if default is None and len(frame):
                raise ValueError(f"The table needs a column {name!r}; it has {list(frame.columns)}.")
            frame[name] = pd.Series(default, index=frame.index, dtype=dtype)
        else:
            frame[name] = (frame[name] if default is None else frame[name].fillna(default)).astype(dtype)
    return frame[[*columns, *(name for name in frame.columns if name not in columns)]]


def captioned_html(frame: pd.DataFrame, *captions: str, index: bool = False) -> str:
    """A table with sentences under it. All of it is escaped: names from a trace stay text."""
    with pd.option_context("display.max_colwidth", 400):
        table = frame.to_html(index=index, border=0, max_rows=60, na_rep="", justify="left")
    table = table.replace("<td>", '<td style="text-align:left">').replace("<th>", '<th style="text-align:left">')
    table = f'<div class="tex2jax_ignore mathjax_ignore">{table}</div>'  # dollar signs are not TeX
    return table + "".join(f"<p><small>{html.escape(caption)}</small></p>" for caption in captions if caption)


def is_predicted(where: str) -> bool:
    """Whether figures from this place come from the timing model. No picture may draw those like a measurement."""
    return where.startswith("Predicted")


def marked(labels: Iterable[object], wheres: Iterable[str]) -> list[str]:
    """The labels of figures that stand side by side. If only some are recorded or predicted, those say so."""
    marks = ["(predicted) " * is_predicted(where) + "(recorded) " * where.startswith("Recorded") for where in wheres]
    return [f"{mark * (len(set(marks)) > 1)}{label}" for label, mark in zip(labels, marks, strict=True)]


def sources(labels: Iterable[object], wheres: Iterable[str]) -> str:
    """A caption for figures that stand side by side. If they come from several places, it says which from where."""
    by_place: dict[str, list[str]] = {}
    for label, where in zip(labels, wheres, strict=True):
        by_place.setdefault(where, []).append(str(label))
    if len(by_place) == 1:
        return next(iter(by_place))
    named = {where: textwrap.shorten(", ".join(own), 120, placeholder=" …") for where, own in by_place.items()}
    return " ".join(f"{own}: {where}" for where, own in named.items() if where)


@dataclass(eq=False, repr=False)
class Timeline:
    """Events on tracks. `events` is anything that `pandas.DataFrame` takes, with the columns of `EVENT_COLUMNS`.

    The axis of a measurement is "ns", or "cycles" of the clock that a kernel reads. It is
    "steps" for a simulation, which knows order but not time.
    """

    events: pd.DataFrame
    where: str
    unit: Literal["ns", "cycles", "steps"] = "ns"

    def __post_init__(self) -> None:
        if self.unit not in ("ns", "cycles", "steps"):
            raise ValueError(f"A timeline's unit is 'ns', 'cycles' or 'steps', not {self.unit!r}.")
        self.events = _conform(self.events, EVENT_COLUMNS)

    def __repr__(self) -> str:
        return f"<Timeline of {len(self.events):,} events in {self.unit}; {self.where}>"

    def _repr_html_(self) -> str:
        return captioned_html(self.events, f"In {self.unit}. {self.where}")


@dataclass(eq=False, repr=False)
class Counters:
    """Counts, one a row. `rows` is anything that `pandas.DataFrame` takes, with the columns of `COUNTER_COLUMNS`.

    `sources` maps the names in the `file` column to their text, for annotated source.
    """

    rows: pd.DataFrame
    where: str
    sources: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rows = _conform(self.rows, COUNTER_COLUMNS)

    @classmethod
    def from_wide(cls, rows: Rows, subject: str, where: str, sources: Mapping[str, str] | None = None) -> Counters:
        """From a table with a column for each metric, beside `file` and `line` if it counts by source line."""
        frame = pd.DataFrame(rows)
        keys = [name for name in ("run", "file", "line") if name in frame]
        return cls(frame.melt(id_vars=keys, var_name="metric").assign(subject=subject), where, sources or {})

    def wide(self, *keys: str) -> pd.DataFrame:
        """A column for each metric and a row for each value of `keys`, summed over the rest.

        By default there is a row for each source line, or, without lines, for each run of each subject.
        """
        index = list(keys or (("file", "line") if self.rows["line"].any() else ("subject", "run")))
        sums = self.rows.groupby([*index, "metric"], sort=False)["value"].sum(min_count=1)
        table = sums.unstack("metric").reindex(columns=self.rows["metric"].unique()).rename_axis(columns=None)
        table.attrs["where"] = self.where  # pandas passes it on to rows and columns, and `viz.counts` shows it
        return table

    def total(self, metric: str) -> float:
        """The sum of one metric over all rows; NaN if it could not be counted."""
        values = self.rows.loc[self.rows["metric"] == metric, "value"]
        if values.empty:
            raise KeyError(f"No metric {metric!r} here. There are: {', '.join(self.rows['metric'].unique()[:40])}.")
        return float(values.sum(min_count=1))

    def __repr__(self) -> str:
        return f"{self.wide().to_string(max_rows=60, max_cols=12)}\n{self.where}"

    def _repr_html_(self) -> str:
        return captioned_html(self.wide(), self.where, index=True)
