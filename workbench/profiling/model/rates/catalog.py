"""Every rate by name, and their measurement into a record."""

from collections.abc import Sequence
from pathlib import Path

import workbench as wb

from . import arithmetic, control, memory, recording

RATES = {rate.name: rate for module in (arithmetic, memory, control) for rate in module.rates()}


def _compile(name: str) -> None:
    if wb.chip().can_run(RATES[name].arch):
        for probe in RATES[name].points.values():
            probe.kernel().binary_for(wb.chip())
        RATES[name].opcodes()


def _measure(name: str) -> dict[str, object] | None:
    return RATES[name].measure() if wb.chip().can_run(RATES[name].arch) else None


def record(path: Path, names: Sequence[str]) -> int:
    """Measure these rates on the GPU that is present, into the record at `path`. Gives how many succeeded."""
    card, done = recording.card(), 0
    entries = recording.kept(path, card, "rates")
    recording.side_by_side(_compile, names, seconds=600)
    for name, entry in recording.one_by_one(_measure, names):
        done += 1
        if entry:
            entries[name] = entry
            recording.write(path, card, "rates", {name: entries[name] for name in RATES if name in entries})
    return done
