"""Reads `ncu --csv`, of the details page or the raw page, among the program's output and ncu's own remarks."""

import csv
import io
import math
import re

import pandas as pd

from workbench.profiling.errors import ProfileError
from workbench.profiling.results.kernel_report import FIGURES, KernelReport
from workbench.profiling.results.report import recorded_with

# pandas saves its index as a first column with no name.
_HEADER = re.compile(r'^\ufeff?(,?)[ \t]*"?ID"?[ ]*([,;\t])[ ]*"?Process ID.*Kernel Name', re.MULTILINE | re.IGNORECASE)
_LAUNCH, _PART = ("id", "process id", "host name", "kernel name"), ("section name", "body item label")
_DETAILS = (*_LAUNCH, *_PART, "cc", "metric name", "metric unit", "metric value")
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
    """None if `text` is not ncu's. It may hold several runs of ncu, each with its own page, units and locale."""
    headers = list(_HEADER.finditer(text))
    if not headers:
        if "ERR_NVGPUCTRPERM" in text:
            raise ProfileError(NOT_PERMITTED)
        if "No kernels were profiled" in text:
            raise ProfileError(NO_KERNELS)
        if '"Invocations"' in text:
            raise ProfileError("It is ncu's summary, which has no launches. Run ncu without `--print-summary`.")
        if "==PROF==" in text or "==ERROR==" in text:
            raise ProfileError("It is ncu's output, but has no table of metrics. Run ncu with `--csv`.")
        return None
    ends = [*(header.start() for header in headers[1:]), len(text)]
    tables = (_table(text[h.start() : end], h[2], indexed=bool(h[1])) for h, end in zip(headers, ends, strict=True))
    frame = pd.concat([_metrics(table).assign(table=n) for n, table in enumerate(tables)], ignore_index=True)

    launch = frame.groupby(["table", "launch"], sort=False).ngroup()
    renumbered = frame["run"].nunique() < launch.nunique()
    frame["run"] = launch if renumbered else frame["run"]
    cards = {run: f"compute capability {cc}" for run, cc in frame[["run", "cc"]].drop_duplicates().to_numpy() if cc}
    cards |= dict(frame.loc[frame["metric"] == "device__attribute_display_name", ["run", "note"]].to_numpy())
    where = recorded_with("Nsight Compute", cards.values())
    report = KernelReport(frame.drop(columns=["table", "launch", "cc"]), where)
    if renumbered:
        report.notes = ["The file holds several runs of ncu. Their launches are numbered in the order of the file."]
    return report


def _metrics(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each metric of each launch under one header."""
    table["id"] = table["id"].str.removesuffix(".0")
    if "metric name" not in table:
        table = _from_raw_page(table)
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
    frame = pd.DataFrame(rows).assign(cc=table.get("cc", ""))
    for unit in set(frame.loc[frame["metric"].isin(FIGURES["duration"]), "unit"]) - {"ns"}:
        raise ProfileError(f"A duration is in {unit!r}, which is none of ncu's units. Use `--print-units base`.")

    # Runs that were joined under one header share their IDs. The second time that a metric comes, it is the next run's.
    whose, part = ([table[name] for name in names if name in table] for names in (_LAUNCH, _PART))
    turn = frame.groupby([*whose, *part, "metric", "unit"]).cumcount()
    frame["launch"] = frame.groupby([*whose, turn], sort=False).ngroup()
    # The details page uses some labels twice: for a share and for a rate, or in two of its parts.
    frame = frame.drop_duplicates(["launch", "metric", "unit", "value"])
    for label in frame["unit"], *reversed(part):
        again = frame.duplicated(["launch", "metric"]) & ~frame.assign(by=label).duplicated(["launch", "metric", "by"])
        frame.loc[again, "metric"] += " (" + label[frame.index][again] + ")"
    return frame


def _table(text: str, delimiter: str, indexed: bool) -> pd.DataFrame:
    """The rows under the header, in the columns that are read. Other lines are the program's, or ncu's remarks."""
    is_row = re.compile(r"\d*+," * indexed + rf'[ ]*+("?([\d.]*|ID)"?)[ ]*{delimiter}', re.IGNORECASE).match
    lines = list(filter(is_row, io.StringIO(text.removeprefix("\ufeff"))))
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
    """The raw page has a column for each metric, and their units in a row without an ID."""
    metrics = [name for name in table.columns if re.match(r"[\w.:]*[a-z0-9]_\w", name) and "range" not in name]
    units = table[metrics].where(table["id"] == "", axis=0).ffill().fillna("")
    others = [name for name in table.columns if name not in metrics]
    rows = table.melt(others, metrics, var_name="metric name", value_name="metric value")
    return rows.assign(**{"metric unit": units.to_numpy().ravel("F")})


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
