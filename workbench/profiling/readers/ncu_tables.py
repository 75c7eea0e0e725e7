"""Makes a report of the tables that ncu prints, as CSV or as text."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from workbench.profiling.errors import ProfileError
from workbench.profiling.results import findings
from workbench.profiling.results.kernel_report import INVOCATIONS, KernelReport
from workbench.profiling.results.launches import FIGURES
from workbench.profiling.results.report import recorded_with

_LAUNCH = ("id", "process id", "host name", "kernel name", "device", "grid size", "block size", "invocations")
_PART = ("section name", "body item label")
_RULE = ("rule name", "rule type", "rule description", "estimated speedup", "estimated speedup type")
COLUMNS = (*_LAUNCH, *_PART, *_RULE, "cc", "ranges", "metric name", "metric unit", "metric value")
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


class Table(NamedTuple):
    rows: pd.DataFrame  # one for each metric and finding, with some of `COLUMNS`
    cut: bool  # whether the file ends in the middle of it
    numbered: bool = False  # whether each launch is known to have an ID of its own


def refuse(text: str) -> None:
    """Raises if `text`, which has no table of metrics, is ncu's all the same."""
    if "ERR_NVGPUCTRPERM" in text:
        raise ProfileError(NOT_PERMITTED)
    if "No kernels were profiled" in text:
        raise ProfileError(NO_KERNELS)
    if re.search(r'"Address","Source"|"Line No","Source"', text):
        raise ProfileError("It is ncu's source page. Open the .ncu-rep file itself, which has that and the rest.")
    if re.search(r'==PROF==|==ERROR==|"Process ID"', text):
        raise ProfileError("It is ncu's output, but has no table of metrics. With `-o`, they are in the .ncu-rep file.")


def report(tables: Sequence[Table]) -> KernelReport:
    typed = [_typed(table.rows, table.numbered).assign(table=n) for n, table in enumerate(tables) if len(table.rows)]
    if not any((rows["metric"] != "").any() for rows in typed):
        raise ProfileError("It has ncu's header, but no metrics: it is cut short, or no kernel was profiled.")
    frame = pd.concat(typed, ignore_index=True)
    launch = frame.groupby(["table", "launch"], sort=False).ngroup()
    renumbered = frame["run"].nunique() < launch.nunique()
    has_ids = bool((frame["run"] >= 0).all())
    frame["run"] = frame["run"] if has_ids and not renumbered else launch
    advice, frame = frame[frame["advice"].astype(bool)], frame[frame["metric"] != ""]

    cards = {run: f"compute capability {cc}" for run, cc in frame[["run", "cc"]].drop_duplicates().to_numpy() if cc}
    cards |= dict(frame.loc[frame["metric"] == "device__attribute_display_name", ["run", "note"]].to_numpy())
    made = KernelReport(
        frame.drop(columns=["table", "launch", "cc", "advice"]), recorded_with("Nsight Compute", cards.values())
    )
    found: dict[int, list[findings.Finding]] = {}
    for run, own in zip(advice["run"].tolist(), advice["advice"], strict=True):
        found.setdefault(run, []).extend(own)
    made.found = found
    notes = {
        "The file holds several runs of ncu. Their launches are numbered in the order of the file.": has_ids
        and renumbered,
        "This is ncu's summary. A run stands for all launches of one kernel and shape, and its figures are their "
        "means. A summary has no findings.": (frame["metric"] == INVOCATIONS).any(),
        f"The file is cut short. Run {frame['run'].iloc[-1]} may lack metrics and findings, and later launches are "
        "missing.": tables[-1].cut or _ends_early(frame[frame["table"] == len(tables) - 1]),
    }
    made.notes = [note for note, holds in notes.items() if holds]
    return made


def _ends_early(frame: pd.DataFrame) -> bool:
    """Whether the last launch has only the first metrics of the one before, as after a cut between two lines."""
    runs = frame["run"].unique()[-2:]
    lists = [frame.loc[frame["run"] == run, "metric"].tolist() for run in runs]
    return len(lists) == 2 and lists[0] != lists[1] == lists[0][: len(lists[1])]


def _typed(table: pd.DataFrame, numbered: bool) -> pd.DataFrame:
    """A row for each metric of each launch under one header, and one for each finding, under `advice`."""
    defaults = {"id": "-1", "kernel name": "kernel", "cc": "", "metric unit": "", "invocations": ""}
    defaults |= dict.fromkeys(_RULE, "") | {"rule type": "OPT"}
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    table["id"] = table["id"].str.removesuffix(".0")
    is_advice = table["rule type"].isin(["OPT", "WRN"]) & (table["rule description"] != "")
    is_metric = table["metric name"].isin([name for name in {*table["metric name"]} if re.match(r"[A-Za-z#]", name)])
    table = table[table["id"].isin([n for n in {*table["id"]} if re.fullmatch(r"-1|\d+", n)]) & (is_metric | is_advice)]
    whose, part = ([name for name in names if name in table] for names in (_LAUNCH, _PART))
    counted = table[table["invocations"] != ""].drop_duplicates([*whose, *(["ranges"] if "ranges" in table else [])])
    counted = counted.assign(**{"metric name": INVOCATIONS, "metric unit": ""})
    counted["metric value"] = counted["invocations"]
    table = pd.concat([counted, table]).sort_index(kind="stable").reset_index(drop=True)

    values = _numbers(table["metric value"])
    scales = {unit: _base_unit(unit) for unit in set(table["metric unit"])}
    rows = {
        "subject": table["kernel name"],
        "run": table["id"].astype(int),
        "metric": table["metric name"],
        "value": values * table["metric unit"].map({unit: scale for unit, (scale, _) in scales.items()}),
        "unit": table["metric unit"].map({unit: base for unit, (_, base) in scales.items()}),
        "note": table["metric value"].where(values.isna(), ""),
        "ranges": table.get("ranges", pd.Series([()] * len(table), dtype=object)),
        "cc": table["cc"],
        "advice": _advice(table),
    }
    frame = pd.DataFrame(rows)
    if frame.empty:
        return frame
    for unit in set(frame.loc[frame["metric"].isin(FIGURES["duration"]), "unit"]) - {"ns"}:
        raise ProfileError(
            f"A duration is in {unit!r}, which is none of ncu's units. Use `--print-units base`."
            if unit
            else 'A duration has no unit. Keep the column "Metric Unit", or the raw page\'s second row.'
        )

    # Runs that were joined under one header share their IDs. The second time that a metric comes, it is the next run's.
    launches, parts = [table[name] for name in whose], [table[name] for name in part]
    turn = frame.groupby([*launches, *parts, "metric", "unit"]).cumcount().where(frame["metric"] != "").ffill()
    frame["launch"] = frame.groupby([*launches, turn.fillna(0) * (not numbered)], sort=False).ngroup()
    # The details page uses some labels twice: for a share and for a rate, or in two of its parts.
    frame = frame[~frame.duplicated(["launch", "metric", "unit", "value"]) | (frame["metric"] == "")].copy()
    for label in frame["unit"], *reversed(parts):
        again = frame.duplicated(["launch", "metric"]) & ~frame.assign(by=label).duplicated(["launch", "metric", "by"])
        again &= frame["metric"] != ""
        frame.loc[again, "metric"] += " (" + label[frame.index][again] + ")"
    return frame


def _advice(table: pd.DataFrame) -> pd.Series:
    """For each row, a list of its findings."""
    rules = table.loc[table["rule description"] != "", list(_RULE)]
    gains = pd.to_numeric(rules["estimated speedup"].str.replace(",", "."), errors="coerce")
    found: list[Sequence[findings.Finding]] = [()] * len(table)
    for (at, rule, kind, message, _, scope), gain in zip(rules.itertuples(), gains, strict=True):
        if kind in ("OPT", "WRN"):
            found[at] = findings.finding(rule, message, gain, scope.lower() == "local")
    return pd.Series(found, dtype=object)


def _numbers(cells: pd.Series) -> pd.Series:
    """ncu writes numbers in the user's locale. The decimal mark is the one that all of them fit."""
    codes, distinct = pd.factorize(cells)
    cells = pd.Series(distinct, dtype=object).str.replace(r" [({].*", "", regex=True)  # a sum may have its parts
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
    return pd.Series(plain.where(fits[mark], math.nan).to_numpy(float)[codes])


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
