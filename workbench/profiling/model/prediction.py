"""What `predict` gives: a time that says that it is predicted, with its limit, its stalls and its timeline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from workbench import recordings
from workbench.profiling.model import limits, timelines, waves
from workbench.profiling.model.calibration import Calibration, calibration
from workbench.profiling.model.sm.engine import REASONS
from workbench.profiling.model.trace.workload import Workload
from workbench.tables import Counters, Timeline, captioned_html

_IN_WORDS = dict.fromkeys(("UTMAPF", "UBLKPF", "CCTL"), "a prefetch") | {"CALL": "printf", "NANOSLEEP": "a sleep"}


def _where(chip: Calibration, estimated: bool) -> str:
    start = f"Predicted for {chip.card['name']} by a model, not measured."
    if estimated:
        start += " NVIDIA's assembler is missing here, so the machine code and the register count are estimates."
    if chip is not calibration():
        return f"{start} The model's error with this record has not been measured."
    error = recordings.read("prediction_errors")
    error = error["estimated"] if estimated else error
    return (
        f"{start} On {error['launches']} launches of {error['of']}, its median error was {error['median']:.0%}, "
        f"and nine in ten were within {error['ninth_decile']:.0%}."
    )


class LaunchPrediction:
    """One launch of a `Prediction`, with the same attributes, and also `name`, `cycles`, `hertz` and `occupancy`."""

    def __init__(self, work: Workload, chip: Calibration) -> None:
        self._work, self._estimate = work, (estimate := waves.estimate(work, chip))
        self.name, self.where = work.label, _where(chip, work.estimated)
        self.seconds, self.cycles, self.hertz = estimate.seconds, estimate.cycles, estimate.hertz
        self.limit, self.loads, self.dram_bytes = limits.limit(estimate), limits.loads(estimate), estimate.dram_bytes
        blocks, room = math.prod(work.shape.grid), work.room
        self.waves = blocks / max(room.blocks, 1)
        self.occupancy = f"An SM holds {room.per_sm} block{'s' * (room.per_sm != 1)}, by {room.limit}."
        if work.estimated:
            self.occupancy += f" Its {work.registers} registers a thread are an estimate."
        self.notes = list(work.notes)
        if estimate.unknown:
            lines = timelines.places(work)[1]
            first = {work.instructions[index].name: lines[index] for index in reversed(estimate.unknown)}
            names = ", ".join(f"{_IN_WORDS.get(name, name)} (line {line})" for name, line in sorted(first.items()))
            self.notes.append(f"Not modelled beyond its issue slot: {names}.")
        if estimate.outcome.forced:
            self.notes.append("Some barriers could not be followed into the machine code, so waits may be missing.")

    def _by_line(self, file: str | None = None) -> pd.DataFrame:
        """The launch's cycles, shared out by line and reason as the warps' time is."""
        stalls = self._estimate.outcome.stalls
        names = [limits.REASONS[reason][0] for reason in list(REASONS)[: stalls.shape[1]]]
        files, lines = timelines.places(self._work, file)
        table = pd.DataFrame(stalls * self.cycles / stalls.sum(), columns=names).groupby([files, lines]).sum()
        return table.loc[table.any(axis=1), table.any()].rename_axis(["file", "line"])

    @cached_property
    def stalls(self) -> Counters:
        cycles, meanings = self._by_line().sum().sort_values(ascending=False), dict(limits.REASONS.values())
        columns = {"metric": cycles.index, "value": cycles.to_numpy(), "note": cycles.index.map(meanings)}
        return Counters(pd.DataFrame({"subject": self.name, "unit": "cycles", **columns}), self.where)

    @cached_property
    def timeline(self) -> Timeline:
        return timelines.timeline(self._work, self._estimate, self.where)

    def lines(self, file: str | None = None) -> Counters:
        table = self._by_line(file)
        table = table[table.index.get_level_values("line") > 0] if file else table
        table.insert(0, "cycles", table.sum(axis=1))
        counters = Counters.from_wide(table.reset_index(), self.name, self.where, self._work.sources)
        counters.rows["unit"] = "cycles"
        return counters

    def explain(self) -> list[str]:
        """The limit and its evidence, a sentence each."""
        busy = ", ".join(f"{name} {share:.0%}" for name, share in list(self.loads.items())[:3])
        by_line = self._by_line(next((at.outermost.file for at in self._work.locations if at), None))
        by_reason = by_line.sum().drop(["issuing", "not selected"], errors="ignore").nlargest(2) / self.cycles
        waits = [
            f"{share:.0%} on {reason} (most at line {by_line[reason].droplevel('file').idxmax()})"
            for reason, share in by_reason.items()
            if share >= 0.05
        ]
        fed_by_busier = self.limit == "tensor cores" != next(iter(self.loads))
        blocks, filled = math.prod(self._work.shape.grid), self._estimate.filled
        if self.waves > 1:
            grid = f"make {self.waves:,.1f} waves"
        else:
            grid = f"fill {filled:.0%} of the SMs" if filled < 0.95 else "all run at once"
        return [
            f"Busy: {busy}.",
            *["So close to the busiest unit, the tensor cores count as the limit."] * fed_by_busier,
            *[f"Warps wait {' and '.join(waits)}."] * bool(waits),
            f"{self.occupancy} "
            + (f"The grid's {blocks:,} blocks {grid}." if blocks > 1 else "The grid has only one."),
        ]

    def __repr__(self) -> str:
        return f"<{self.name}: about {about(self.seconds)} predicted, limited by {self.limit}>"


def about(seconds: float) -> str:
    """Two digits, which is all that a prediction is good for."""
    rounded = float(f"{seconds:.2g}")
    unit, scale = ("s", 1.0) if rounded >= 1 else ("ms", 1e-3) if rounded >= 1e-3 else ("us", 1e-6)
    return f"{rounded / scale:g} {unit}"


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The predicted time of one call. `limit`, `loads` and `timeline` are those of its longest launch."""

    launches: Sequence[LaunchPrediction]
    flops: float | None = None
    nbytes: float | None = None

    @property
    def seconds(self) -> float:
        """The time that `measure` would take for the call."""
        return sum(launch.seconds for launch in self.launches)

    @property
    def tflops(self) -> float | None:
        return None if self.flops is None else self.flops / self.seconds / 1e12

    @property
    def _longest(self) -> LaunchPrediction:
        return max(self.launches, key=lambda launch: launch.seconds)

    @property
    def limit(self) -> str:
        """The busiest unit, such as "tensor cores" or "memory bandwidth". "latency" if none is busy 60% of the time."""
        return self._longest.limit

    @property
    def loads(self) -> dict[str, float]:
        """The share of the time for which each unit is busy, the busiest first."""
        return self._longest.loads

    @property
    def timeline(self) -> Timeline:
        """One SM in cycles: its blocks, what each warp waits for, and the copies and products in flight."""
        return self._longest.timeline

    @property
    def stalls(self) -> Counters:
        """Each launch's cycles, shared out by the reasons for which its warps wait."""
        return self._joined([launch.stalls for launch in self.launches])

    def lines(self, file: str | None = None) -> Counters:
        """The same by source line, with the metric `cycles` for their sum. A wait counts at the line that waits.

        An inlined helper's go to the kernel's line that calls it. With `file`, they go to the innermost line there.
        """
        return self._joined([launch.lines(file) for launch in self.launches])

    @property
    def notes(self) -> list[str]:
        """What depends on data, and what is not modelled."""
        named = len(self.launches) > 1
        return list(dict.fromkeys(f"{each.name}: " * named + note for each in self.launches for note in each.notes))

    @property
    def where(self) -> str:
        """Says that this is a prediction, for which chip, and with what error."""
        return self.launches[0].where

    def _joined(self, tables: Sequence[Counters]) -> Counters:
        rows = pd.concat([table.rows.assign(run=run) for run, table in enumerate(tables)])
        return Counters(rows, self.where, {file: text for table in tables for file, text in table.sources.items()})

    def _headline(self) -> str:
        rates = [f"{float(f'{self.tflops:.2g}'):g} TFLOP/s"] if self.tflops else []
        rates += [f"{float(f'{self.nbytes / self.seconds / 1e9:.2g}'):,g} GB/s"] if self.nbytes else []
        return f"Predicted: about {', '.join([about(self.seconds), *rates])}. Limit: {self.limit}."

    def __repr__(self) -> str:
        lines = [self._headline()]
        for launch in self.launches:
            lines += [f"  {launch.name}: about {about(launch.seconds)}, limit: {launch.limit}"]
            lines += [f"    {sentence}" for sentence in launch.explain()]
        return "\n".join([*lines, *self.notes, self.where])

    def _repr_html_(self) -> str:
        rows = [
            {
                "launch": each.name,
                "predicted": f"about {about(each.seconds)}",
                "limit": each.limit,
                "why": " ".join(each.explain()),
            }
            for each in self.launches
        ]
        table = captioned_html(pd.DataFrame(rows), *self.notes, self.where)
        frame = "border:1px dashed #888;border-radius:6px;padding:0 1em;display:inline-block"
        return f'<div style="{frame}"><p><b><i>{self._headline()}</i></b></p>{table}</div>'
