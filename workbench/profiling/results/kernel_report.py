"""Nsight Compute's counters, and what the main ones mean."""

import math
import re
from collections.abc import Iterator, Mapping

import pandas as pd

from workbench.profiling.results import units
from workbench.profiling.results.report import Report, Section, short
from workbench.tables import Counters, marked, sources

# The figures that we explain. Each has the names that it goes by: raw metrics, then labels of the details page.
FIGURES = {
    "duration": ("gpu__time_duration.sum", "Duration"),
    "tensor": (
        "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
        "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active",
        "SM: Pipe Tensor Cycles Active",
    ),
    "compute": ("sm__throughput.avg.pct_of_peak_sustained_elapsed", "Compute (SM) Throughput"),
    "dram": (
        "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
        "dram__throughput.avg.pct_of_peak_sustained_elapsed",
        "DRAM Throughput",
    ),
    "l2": ("lts__throughput.avg.pct_of_peak_sustained_elapsed", "L2 Cache Throughput"),
    "l1": ("l1tex__throughput.avg.pct_of_peak_sustained_active", "L1/TEX Cache Throughput"),
    "occupancy": ("sm__warps_active.avg.pct_of_peak_sustained_active", "Achieved Occupancy"),
    "occupancy_limit": ("sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy"),
    "blocks_by_registers": ("launch__occupancy_limit_registers", "Block Limit Registers"),
    "blocks_by_shared_memory": ("launch__occupancy_limit_shared_mem", "Block Limit Shared Mem"),
    "blocks_by_warps": ("launch__occupancy_limit_warps", "Block Limit Warps"),
    "blocks_by_block_slots": ("launch__occupancy_limit_blocks", "Block Limit SM"),
    "wavefronts": ("memory_l1_wavefronts_shared",),
    "ideal_wavefronts": ("memory_l1_wavefronts_shared_ideal",),
    "conflict_cycles": ("l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",),
}
_SHARES = {
    "tensor": ("Tensor cores", "The share of cycles in which the tensor cores were at work."),
    "compute": ("Instructions", "The load on the SM's busiest instruction pipeline or scheduler, against its peak."),
    "l1": ("L1 and shared memory", "The load on the unit that serves both, replays for bank conflicts included."),
    "l2": ("L2 cache", "The load on the cache that all SMs share, against its peak."),
    "dram": ("Device memory", "Bytes read and written, against the memory's peak bandwidth."),
}
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio|Stall (.+)")

# After the table of warp stall reasons in NVIDIA's Nsight Compute Profiling Guide.
STALLS = {
    "barrier": "Waiting at a barrier for the block's other warps.",
    "branch_resolving": "Waiting for the target of a branch.",
    "dispatch_stall": "Ready, but held back by the dispatcher.",
    "drain": "Finished, and waiting for its last stores.",
    "gmma": "Waiting on a wgmma fence or wait.",
    "imc_miss": "Waiting for a constant that was not in its cache.",
    "lg_throttle": "The queue of global and local memory instructions is full; fewer, wider accesses help.",
    "long_scoreboard": "Waiting for data from global or local memory.",
    "math_pipe_throttle": "The arithmetic pipeline that it needs, such as the tensor core, is busy.",
    "membar": "Waiting at a memory fence.",
    "mio_throttle": "The queue of shared-memory and special-function instructions is full; bank conflicts fill it.",
    "misc": "Held up for another hardware reason.",
    "no_instruction": "Waiting for its next instruction to be fetched.",
    "not_selected": "Ready, but another warp went first; a large figure means that there are warps to spare.",
    "selected": "Not stalled: issuing an instruction.",
    "short_scoreboard": "Waiting for data from shared memory, or for a special function.",
    "sleeping": "All its threads are asleep or blocked.",
    "tex_throttle": "The queue of texture instructions is full.",
    "wait": "Waiting out the fixed latency of an earlier instruction.",
}


class KernelReport(Report, Counters):
    """`Counters` for each launch that Nsight Compute profiled, in base units, with a further column `ranges`.

    Methods that look at one launch take its `run` number, and by default choose the longest.
    """

    FORMAT = "ncu report"

    @property
    def kernels(self) -> pd.DataFrame:
        """A row for each launch, indexed by its run: name, start_ns (unknown to ncu), duration_ns, ranges."""
        table = self.rows.drop_duplicates("run").set_index("run")
        timed = self.rows[self.rows["metric"].isin(FIGURES["duration"])].drop_duplicates("run").set_index("run")
        columns = {"name": table["subject"], "start_ns": pd.Series(index=table.index, dtype="Int64")}
        return pd.DataFrame(
            columns | {"duration_ns": timed["value"].round().astype("Int64"), "ranges": table["ranges"]}
        )

    def _choose(self, run: int | None) -> int:
        durations = self.kernels["duration_ns"]
        if run is not None and run not in durations.index:
            raise KeyError(
                f"There is no launch {run}; the report has {durations.index.min()} to {durations.index.max()}."
            )
        return int(durations.index[int(durations.fillna(0).argmax())]) if run is None else run

    def metrics(self, run: int | None = None) -> pd.Series:
        """Every metric of one launch, by name."""
        rows = self.rows[self.rows["run"] == self._choose(run)]
        return rows.drop_duplicates("metric").set_index("metric")["value"]

    def figures(self, run: int | None = None) -> dict[str, float]:
        """The figures of `FIGURES`, and `conflict_ratio`. What the report lacks is NaN."""
        metrics = self.metrics(run).dropna()
        found = {key: next((metrics[n] for n in names if n in metrics), math.nan) for key, names in FIGURES.items()}
        ideal = found["ideal_wavefronts"]
        return {key: float(value) for key, value in found.items()} | {
            "conflict_ratio": float(found["wavefronts"] / ideal) if ideal else math.nan
        }

    def stalls(self, run: int | None = None) -> pd.Series:
        """The cycles that a warp spends in each state, for each instruction that it issues; the largest first."""
        matches = ((_STALL.fullmatch(str(name)), value) for name, value in self.metrics(run).dropna().items())
        cycles = {(m[1] or m[2]).lower().replace(" ", "_"): value for m, value in matches if m}
        return pd.Series(cycles, dtype=float, name="cycles").sort_values(ascending=False)

    def explain(self, run: int | None = None) -> pd.DataFrame:
        """The main figures of one launch, each with a sentence."""
        stalls = self.stalls(run).drop("selected", errors="ignore")
        return pd.DataFrame(self._lines(run, list(stalls.index[:3])), columns=["figure", "value", "meaning"])

    def _lines(self, run: int | None, reasons: list[str]) -> Iterator[tuple[str, str, str]]:
        figures, stalls = self.figures(run), self.stalls(run)

        def shown(value: float, text: str) -> str:
            return "not collected" if math.isnan(value) else text

        duration = figures["duration"]
        yield (
            "Duration",
            shown(duration, units.seconds(duration / 1e9)),
            "One launch, alone on the GPU, by default from cold caches.",
        )
        for key, (label, sentence) in _SHARES.items():
            yield label, shown(figures[key], f"{figures[key]:.1f}%"), sentence

        sentence = "Warps resident on an SM, against the most that it can hold"
        limits = {k[10:].replace("_", " "): v for k, v in figures.items() if k.startswith("blocks_by_") and v > 0}
        if limits and figures["occupancy_limit"] < 100:
            causes = " and ".join(cause for cause, blocks in limits.items() if blocks == min(limits.values()))
            sentence += f"; capped at {figures['occupancy_limit']:.3g}% by {causes}"
        yield "Occupancy", shown(figures["occupancy"], f"{figures['occupancy']:.1f}%"), sentence + "."

        ratio, cycles = figures["conflict_ratio"], figures["conflict_cycles"]
        sentence = "Shared-memory wavefronts over the fewest that the same accesses could take; 1 means no conflicts."
        if figures["ideal_wavefronts"] == 0:
            yield "Bank conflicts", "no shared loads or stores", sentence
        elif math.isnan(ratio) and not math.isnan(cycles):
            yield "Bank conflicts", f"{cycles:,.0f}", "Replays of shared accesses, also those lost to other traffic."
        else:
            yield "Bank conflicts", shown(ratio, f"{ratio:.2f}x"), sentence

        if stalls.empty:
            yield "Stalls", "not collected", "Why warps wait; ncu's section WarpStateStats collects it."
        for reason in reasons:
            cycles = stalls.get(reason, math.nan)
            yield f"Stall: {reason}", shown(cycles, f"{cycles:.2f} cycles/issue"), STALLS.get(reason, "")

    def sections(self) -> list[Section]:
        kernels, run = self.kernels, self._choose(None)
        name = short(str(kernels["name"][run]))
        if len(kernels) == 1:
            return [(name, self.explain())]
        first = kernels.head(20)
        launches = {"run": first.index, "kernel": first["name"].map(short)}
        launches["duration"] = (first["duration_ns"].astype(float) / 1e9).map(units.seconds)
        return [
            (f"{len(kernels):,} launches" + " (the first 20)" * (len(kernels) > 20), pd.DataFrame(launches)),
            (f"The longest, run {run}: {name}", self.explain()),
        ]


class Comparison(Report):
    """Launches side by side. `table` has a column for each."""

    def __init__(self, launches: Mapping[str, tuple[KernelReport, int | None]]) -> None:
        if not launches:
            raise ValueError("There is nothing to compare.")
        tops = (report.stalls(run).drop("selected", errors="ignore").index[:2] for report, run in launches.values())
        reasons = list(dict.fromkeys(reason for top in tops for reason in top))
        values = {}
        meanings: dict[str, str] = {}
        for label, (report, run) in launches.items():
            lines = list(report._lines(run, reasons))
            values[label] = {figure: value for figure, value, _ in lines}
            for figure, _, meaning in lines:
                # Keep only the part of a sentence that is true of all.
                same = meanings.setdefault(figure, meaning) == meaning
                meanings[figure] = meaning if same else meaning.split(";")[0].rstrip(".") + "."
        self.table = pd.DataFrame(values).fillna("not collected").assign(meaning=pd.Series(meanings))
        wheres = [report.where for report, _ in launches.values()]
        self._labels = dict(zip(launches, marked(launches, wheres), strict=True))
        self.where = sources(launches, wheres)

    def sections(self) -> list[Section]:
        return [("Side by side", self.table.rename(columns=self._labels).reset_index(names="figure"))]


def compare(reports: Mapping[str, KernelReport | tuple[KernelReport, int]]) -> Comparison:
    """Nsight Compute's main figures side by side, by label: of each report's longest launch, or of (report, run)."""
    return Comparison({label: item if isinstance(item, tuple) else (item, None) for label, item in reports.items()})
