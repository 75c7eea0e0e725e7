"""Reads `ncu --csv`, of the details page, the raw page or a summary, among the program's output and ncu's remarks.

Columns are known by their names, so any may be moved, and those that are not read may be missing.
"""

import csv
import re
from collections.abc import Iterator

import pandas as pd

from workbench.profiling.errors import ProfileError
from workbench.profiling.readers.ncu_tables import COLUMNS, Table

_HEADER = re.compile(r'(?:^|[,;\t])[ \ufeff]*"?(?:Metric Name|Kernel Name|ID) *"? *(?:[,;\t]|$)', re.IGNORECASE)
_METRIC = re.compile(r"[\w.:]*[a-z0-9]_\w")
_VALUES = {"metric value", "average"}


def tables(text: str) -> Iterator[Table]:
    """A table for each header. A file may hold several runs of ncu, each with its own page, units and locale."""
    lines = text.split("\n")
    starts = [(at, header) for at, line in enumerate(lines) if _HEADER.search(line) and (header := _header(line))]
    for (at, (delimiter, names)), (end, _) in zip(starts, [*starts[1:], (len(lines), None)], strict=False):
        yield _table(names, lines[at + 1 : end], delimiter, ends_file=end == len(lines))


def _cells(line: str, delimiter: str) -> list[str]:
    """Each line is parsed alone, so that a stray quote in the program's output spoils no other."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _header(line: str) -> tuple[str, list[str]] | None:
    delimiter = max(",;\t", key=line.count)
    names = [name.strip() for name in _cells(line.removeprefix("\ufeff"), delimiter)]
    names = [name if "__" in name and not name.isupper() else name.lower() for name in names]
    is_raw = {"id", "kernel name"} & {*names} and any("__" in name for name in names)
    return (delimiter, names) if "metric name" in names or is_raw else None


def _table(names: list[str], lines: list[str], delimiter: str, ends_file: bool) -> Table:
    place = {name: at for at, name in reversed(list(enumerate(names)))}
    place |= {"ranges": place[stack]} if (stack := next((n for n in names if "push/pop_range" in n), "")) else {}
    place |= {"metric value": place["average"]} if "average" in place else {}
    is_raw = "metric name" not in place
    if not (is_raw or _VALUES & {*names}):
        raise ProfileError('It has no column "Metric Value": that was deleted, or the file is cut short.')
    metrics = [name for name in place if _METRIC.match(name) and "range" not in name] if is_raw else []
    # ncu leaves out the columns of its findings where a row has none.
    needed = len(names) if is_raw else 1 + max(place[name] for name in place if name.startswith("metric "))

    last = lines[-1] if ends_file and lines else ""
    is_short = len(_cells(last, delimiter)) < needed and re.match(rf'\s*("|\d+{delimiter})', last)
    cut = bool(last.count('"') % 2 or is_short)
    rows = [row for line in lines[: len(lines) - cut] if len(row := _cells(line, delimiter)) >= needed]
    kept = {name: place[name] for name in (*COLUMNS, *metrics) if name in place}
    cells = {name: [row[at].strip() if at < len(row) else "" for row in rows] for name, at in kept.items()}
    frame = pd.DataFrame(cells, dtype=object)
    if "ranges" in frame:
        stacks = {cell: tuple(re.findall(r'"[^":]*:([^"]*?)(?::[^":]*){6}"', cell)) for cell in {*frame["ranges"]}}
        frame["ranges"] = pd.Series([stacks[cell] for cell in frame["ranges"]], dtype=object)
    return Table(_from_raw_page(frame, metrics) if is_raw else frame, cut)


def _from_raw_page(table: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """The raw page has a column for each metric, and their units in a row that names no launch."""
    others = [name for name in table.columns if name not in metrics]
    is_units = table["id" if "id" in table else "kernel name"] == ""
    units = table[metrics].where(is_units, axis=0).ffill().fillna("")[~is_units].to_numpy()
    rows = table.loc[~is_units, others]
    long = rows.loc[rows.index.repeat(len(metrics))].reset_index(drop=True)
    values = table.loc[~is_units, metrics].to_numpy()
    cells = {"metric name": metrics * len(rows), "metric unit": units.ravel(), "metric value": values.ravel()}
    return long.join(pd.DataFrame(cells, dtype=object))
