"""Launches side by side, with the largest differences first."""

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from workbench.profiling.results import units
from workbench.profiling.results.kernel_report import KernelReport
from workbench.profiling.results.launches import BUSY, Figure
from workbench.profiling.results.report import Report, Section
from workbench.tables import marked, sources


class Comparison(Report):
    """Launches side by side. `table` has a column for each, and a row for each figure."""

    def __init__(self, launches: Mapping[str, tuple[KernelReport, int | None]]) -> None:
        if not launches:
            raise ValueError("There is nothing to compare.")
        chosen = {label: report.launch(run) for label, (report, run) in launches.items()}
        reasons = list(dict.fromkeys(reason for launch in chosen.values() for reason in launch.main_stalls(2)))
        rows: dict[str, dict[str, Figure]] = {}
        for label, launch in chosen.items():
            for figure in launch.explained(reasons):
                rows.setdefault(figure.name, {})[label] = figure
        order = sorted(rows, key=lambda name: (name != "Duration", -_distance([*rows[name].values()])))
        texts = {label: [rows[name][label].text if label in rows[name] else None for name in order] for label in chosen}
        self.table = pd.DataFrame(texts, order).fillna("not collected")
        if len(chosen) == 2:
            self.table["change"] = [_change(*rows[name].values()) if len(rows[name]) == 2 else "" for name in order]
        self.table["meaning"] = [_meaning([*rows[name].values()]) for name in order]

        wheres = [report.where for report, _ in launches.values()]
        self._labels = dict(zip(launches, marked(launches, wheres), strict=True))
        self._limits = {label: launch.limit()[0] or "not collected" for label, launch in chosen.items()}
        self.where = sources(launches, wheres)

    def sections(self) -> list[Section]:
        known = self.table[(self.table[list(self._labels)] != "not collected").any(axis=1)]
        limits = pd.DataFrame(
            [self._limits | {"meaning": f"The busiest unit, or latency if none is {BUSY}% busy."}], ["Limit"]
        )
        table = pd.concat([known[:1], limits, known[1:]]).fillna("").rename(columns=self._labels)
        return [("Side by side, the largest differences first", table.reset_index(names="figure"))]


def _distance(figures: Sequence[Figure]) -> float:
    """The largest value over the smallest. Both are raised by the figure's noise: 0.1% and 0.4% are much alike."""
    values, noise = [each.value for each in figures if not math.isnan(each.value)], max(each.noise for each in figures)
    return (max(values) + noise) / (min(values) + noise or 1) if len(values) > 1 else 0


def _change(old: Figure, new: Figure) -> str:
    if math.isnan(old.value + new.value) or old.text == new.text or old.value == new.value:
        return ""
    if old.text.endswith("%"):
        return f"{new.value - old.value:+.1f} points"
    if not (old.value and new.value):
        return ""
    if abs((ratio := new.value / old.value) - 1) < 0.005:
        return ""
    return f"× {units.digits(ratio)}" if ratio > 1 else f"÷ {units.digits(1 / ratio)}"  # noqa: RUF001


def _meaning(figures: Sequence[Figure]) -> str:
    """The part of the sentence that is true of all."""
    first = figures[0].meaning
    return first if all(each.meaning == first for each in figures) else first.split(";")[0].rstrip(".") + "."


def compare(reports: Mapping[str, KernelReport | tuple[KernelReport, int]]) -> Comparison:
    """Nsight Compute's main figures side by side, by label: of each report's longest launch, or of (report, run).

    The duration comes first, and then the figures that differ most. Of two launches, it also gives the change.
    """
    return Comparison({label: item if isinstance(item, tuple) else (item, None) for label, item in reports.items()})
