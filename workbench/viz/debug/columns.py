"""The columns beside annotated source: what was measured, what was simulated, and what is predicted."""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.profiling.results import units
from workbench.profiling.results.listings import SAMPLES_OF

Row = dict[str, float]
CYCLES_OF = "cycles of "
MEASURED = "measured "  # before the names of Nsight Compute's metrics, which are otherwise the simulator's


def reasons(row: Row, prefix: str) -> Row:
    """A line's cycles or samples by reason, the most first."""
    found = {name.removeprefix(prefix): value for name, value in row.items() if name.startswith(prefix) and value}
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def main_reasons(row: Row, prefix: str, total: float, explained: Callable[[str], str]) -> list[str]:
    """A line of text for each reason that has a twentieth of the total or more."""
    shares = {name: value / total for name, value in reasons(row, prefix).items()}
    return [f"{share:.0%} {explained(name)}" for name, share in shares.items() if share >= 0.05]


@dataclass(frozen=True)
class Column:
    origin: str
    heading: str
    metric: str
    ideal: str | None = None

    def _number(self, value: float) -> str:
        """A GPU's counts run to billions."""
        return (
            units.scaled(value, "").replace(" ", "") if self.origin == "measured" and value >= 1e4 else f"{value:,.0f}"
        )

    def text(self, row: Row) -> str:
        if not row.get(self.metric):
            return ""
        return " / ".join(self._number(row.get(name, 0)) for name in (self.metric, self.ideal) if name)

    def waste(self, row: Row) -> float:
        return max(row.get(self.metric, 0) - row.get(self.ideal, 0), 0) if self.ideal else 0

    def style(self, row: Row) -> str:
        """Tinted by the share of its cost that was not needed, and bold, which does not rely on colour."""
        if not (waste := self.waste(row)):
            return ""
        return f"font-weight:700;background-color:rgba(213, 94, 0, {0.1 + 0.35 * waste / row[self.metric]:.2f})"


class _Cycles(Column):
    """A line's part of the predicted cycles. It is in italics over stripes, so that it never looks like a count."""

    def text(self, row: Row) -> str:
        if row.get("share", 0) < 0.0005:
            return ""
        return f"{units.roughly(row['cycles'])} {row['share']:4.0%}".replace("  0%", " <1%")

    def style(self, row: Row) -> str:
        if not self.text(row):
            return ""
        stripes = "repeating-linear-gradient(135deg, rgba(31, 130, 194, 0.25) 0 2px, transparent 2px 5px)"
        return f"font-style:italic;background:{stripes} 0 0 / {row['share']:.0%} 100% no-repeat"


class _Samples(Column):
    """A line's share of the samples of the warps' states, over a solid bar."""

    def text(self, row: Row) -> str:
        share = row.get(self.metric, 0)
        return "" if share < 0.0005 else "<1%" if share < 0.005 else f"{share:.0%}"

    def style(self, row: Row) -> str:
        bar = "linear-gradient(rgba(31, 130, 194, 0.4), rgba(31, 130, 194, 0.4))"
        return f"background:{bar} 0 0 / {row[self.metric]:.0%} 100% no-repeat" if self.text(row) else ""


class _Reason(Column):
    def text(self, row: Row) -> str:
        prefix = CYCLES_OF if self.origin == "predicted" else MEASURED + SAMPLES_OF
        return next(iter(reasons(row, prefix)), "") if row.get(self.metric, 0) >= 0.005 else ""

    def style(self, row: Row) -> str:
        return "font-style:italic" * (self.origin == "predicted")


class _Ratio(Column):
    def text(self, row: Row) -> str:
        ideal = row.get(self.ideal or "")
        return f"{row[self.metric] / ideal:.1f}x" if ideal else ""


class _Share(_Cycles):
    def text(self, row: Row) -> str:
        return super().text(row).rpartition(" ")[2]


COLUMNS = (
    _Samples("measured", "samples", MEASURED + "share"),
    _Reason("measured", "mostly", MEASURED + "share"),
    Column("measured", "instructions", MEASURED + "instructions"),
    Column("measured", "wavefronts / ideal", MEASURED + "shared_wavefronts", MEASURED + "ideal_wavefronts"),
    Column("measured", "sectors / ideal", MEASURED + "global_sectors", MEASURED + "ideal_sectors"),
    Column("measured", "local sectors", MEASURED + "local_sectors"),
    _Cycles("predicted", "predicted cycles", "cycles"),
    _Reason("predicted", "mostly", "share"),
    Column("simulated", "instructions", "instructions"),
    Column("simulated", "wavefronts / ideal", "shared_wavefronts", "ideal_wavefronts"),
    Column("simulated", "sectors / ideal", "global_sectors", "ideal_sectors"),
    Column("simulated", "TMA", "tma"),
    Column("simulated", "mma", "mma"),
    Column("simulated", "wgmma", "wgmma"),
)
# For a report beside a run or a prediction. They leave room for the source, and do not depend on a launch's size.
SIDE_BY_SIDE = (
    *COLUMNS[:2],
    _Ratio("measured", "wavefronts", MEASURED + "shared_wavefronts", MEASURED + "ideal_wavefronts"),
    _Ratio("measured", "sectors", MEASURED + "global_sectors", MEASURED + "ideal_sectors"),
    _Ratio("simulated", "wavefronts", "shared_wavefronts", "ideal_wavefronts"),
    _Ratio("simulated", "sectors", "global_sectors", "ideal_sectors"),
    _Share("predicted", "time", "cycles"),
)
