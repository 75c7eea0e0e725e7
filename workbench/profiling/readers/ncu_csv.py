"""Reads `ncu --csv`, of the details page or the raw page, among the program's output and ncu's own remarks."""

from __future__ import annotations

import csv
import io
import math
import re

import pandas as pd

from workbench.profiling.errors import ProfileError
from workbench.profiling.kernel_report import FIGURES, KernelReport
from workbench.profiling.report import recorded_with

# pandas saves its index as a first column with no name.
_HEADER = re.compile(r'^(,?)[ \t]*"?ID"?[ ]*([,;\t])[ ]*"?Process ID.*Kernel Name', re.MULTILINE | re.IGNORECASE)
_DETAILS = ("id", "kernel name", "cc", "metric name", "metric unit", "metric value")
_PREFIXES = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_TIMES = {"ns": 1, "nsecond": 1, "us": 1e3, "usecond": 1e3, "ms": 1e6, "msecond": 1e6, "s": 1e9, "second": 1e9}
_NUMBER = r"[-+]?(?:\d{{1,3}}(?:[{0} '\u2019\u00a0\u202f]\d{{3}})+|\d+)(?:[{1}]\d+)?(?:[eE][-+]?\d+)?"
_STYLES = {".": _NUMBER.format(",", "."), ",": _NUMBER.format(".", ",")}  # by decimal mark

NOT_PERMITTED = (
    "The driver does not let this user read the GPU's counters (ERR_NVGPUCTRPERM). An administrator of the host allows "
    "it with the module option NVreg_RestrictProfilingToAdminUsers=0; being root in a container does not help. "
    "`profiling.measure` and nsys need no counters."
)
NO_KERNELS = (
    "No kernels were profiled. Host arrays run in the simulator, not on the GPU; a kernel filter may match nothing; "
    "or more launches were skipped than there are."
)


def read(text: str) -> KernelReport | None:
    """None if `text` is not ncu's."""
    start = _HEADER.search(text)
    if not start:
        if "ERR_NVGPUCTRPERM" in text:
            raise ProfileError(NOT_PERMITTED)
        if "No kernels were profiled" in text:
            raise ProfileError(NO_KERNELS)
        if "==PROF==" in text or "==ERROR==" in text:
            raise ProfileError("It is ncu's output, but has no table of metrics. Run ncu with `--csv`.")
        return None
    table = _table(text[start.start() :], start[2], indexed=bool(start[1]))
    if "metric name" not in table:
        table = _from_raw_page(table)
    table["id"] = table["id"].str.removesuffix(".0")
    table = table[table["id"].str.fullmatch(r"\d+") & (table["metric name"] != "")]
    if table.empty:
        raise ProfileError("It has ncu's header, but no metrics: it is cut short, or no kernel was profiled.")

    values = _numbers(table["metric value"])
    scales = {unit: _base_unit(unit) for unit in set(table["metric unit"])}
    stack = next((table[name] for name in table if "push/pop_range" in str(name)), pd.Series("", table.index))
    rows = {
        "subject": table["kernel name"],
        "run": table["id"].astype(int),
        "metric": table["metric name"],
        "value": values * table["metric unit"].map(lambda unit: scales[unit][0]),
        "unit": table["metric unit"].map(lambda unit: scales[unit][1]),
        "note": table["metric value"].where(values.isna(), ""),
        "ranges": stack.map(lambda cell: tuple(re.findall(r'"[^":]*:([^"]*?)(?::[^":]*){6}"', cell))),
    }
    frame = pd.DataFrame(rows)
    for unit in set(frame.loc[frame["metric"].isin(FIGURES["duration"]), "unit"]) - {"ns"}:
        raise ProfileError(f"A duration is in {unit!r}, which is none of ncu's units. Use `--print-units base`.")
    # The details page uses some labels twice, for a share and for a rate.
    repeated = frame.duplicated(["run", "metric"]) & ~frame.duplicated(["run", "metric", "unit"])
    frame.loc[repeated, "metric"] += " (" + frame.loc[repeated, "unit"] + ")"
    cards = [*frame.loc[frame["metric"] == "device__attribute_display_name", "note"]]
    cards += [f"compute capability {table['cc'].iloc[0]}"] if "cc" in table else []
    return KernelReport(frame.drop_duplicates(["run", "metric"]), recorded_with("Nsight Compute", cards[:1]))


def _table(text: str, delimiter: str, indexed: bool) -> pd.DataFrame:
    """The rows under the header, in the columns that are read. Other lines are the program's, or ncu's remarks."""
    is_row = re.compile(r"\d*+," * indexed + rf'[ ]*+("?([\d.]*|ID)"?)[ ]*{delimiter}', re.IGNORECASE).match
    lines = list(filter(is_row, io.StringIO(text)))
    try:
        header, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise ProfileError(f"Its CSV is damaged ({error}): record it again.") from None
    header = [name.strip() if "__" in name else name.strip().lower() for name in header]
    needed = header.index("metric value") + 1 if "metric value" in header else len(header)
    last = lines[-1]
    if last.count('"') % 2 or (rows and text.endswith(last) and not last.endswith("\n") and len(rows[-1]) < needed):
        raise ProfileError("It is cut short in the middle of a row: copy or record it again.")
    first = {name: at for at, name in reversed(list(enumerate(header)))}
    if "metric value" in first:
        stack = next((name for name in header if "push/pop_range" in name), None)
        first = {name: at for name, at in first.items() if name in (*_DETAILS, stack)}
    places = sorted(first.values())
    cells = [[row[at].strip() if at < len(row) else "" for at in places] for row in rows if len(row) >= needed]
    return pd.DataFrame(cells, columns=[header[at] for at in places], dtype=object)


def _from_raw_page(table: pd.DataFrame) -> pd.DataFrame:
    """The raw page has a column for each metric, and their units in the first row."""
    metrics = [name for name in table.columns if re.match(r"[\w.:]*[a-z0-9]_\w", name) and "range" not in name]
    units = table.iloc[0] if len(table) and table["id"].iloc[0] == "" else pd.Series("", table.columns)
    others = [name for name in table.columns if name not in metrics]
    rows = table.melt(others, metrics, var_name="metric name", value_name="metric value")
    return rows.assign(**{"metric unit": rows["metric name"].map(units)})


def _numbers(cells: pd.Series) -> pd.Series:
    """ncu writes numbers in the user's locale. The decimal mark is the one that all of them fit."""
    cells = cells.str.replace(r" [({].*", "", regex=True)  # a sum may be followed by its parts
    fits = {mark: cells.str.fullmatch(pattern) for mark, pattern in _STYLES.items()}
    only_point, only_comma = fits["."] & ~fits[","], fits[","] & ~fits["."]
    if only_point.any() and only_comma.any():
        raise ProfileError(
            f"Its numbers are written in two ways, as {cells[only_point].iloc[0]} and {cells[only_comma].iloc[0]}. "
            "Run ncu again with LC_ALL=C."
        )
    # ncu prints two decimals, so three digits after a mark are a group.
    comma = only_comma.any() or (not only_point.any() and (fits["."] & cells.str.contains(".", regex=False)).any())
    mark = "," if comma else "."
    plain = cells.str.replace(rf"[^\deE+{mark}-]", "", regex=True).str.replace(mark, ".")
    return plain.where(fits[mark], math.nan).astype(float)


def _base_unit(unit: str) -> tuple[float, str]:
    """The factor that takes `unit` to ncu's base unit, and that unit."""
    if unit in _TIMES:
        return _TIMES[unit], "ns"
    match = re.fullmatch(r"([KMGT]?)(byte|hz|cycle|inst|sector)(?:/(.+))?", unit)
    if not match:
        return 1, unit
    scale, per = _PREFIXES[match[1]], match[3]
    if per in _TIMES:
        return scale * 1e9 / _TIMES[per], f"{match[2]}/s"
    return scale, match[2] + (f"/{per}" if per else "")
