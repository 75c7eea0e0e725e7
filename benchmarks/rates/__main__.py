"""Measure the rates of the GPU that is present, and write them to one JSON record."""

import argparse
from pathlib import Path

import workbench as wb

from . import recording
from .catalog import RATES


def _runs_here(name: str) -> bool:
    return wb.chip().can_run(RATES[name].arch)


def _compile(name: str) -> None:
    if _runs_here(name):
        for probe in RATES[name].points.values():
            _ = probe.kernel().sass


def _measure(name: str) -> dict[str, object] | None:
    return RATES[name].measure() if _runs_here(name) else None


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rates", description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("--only", nargs="+", metavar="PREFIX", help="renew these rates, and keep the record's others")
    options = parser.parse_args()
    names = [name for name in RATES if name.startswith(tuple(options.only or [""]))]
    card, done = recording.card(), 0
    entries = recording.kept(options.record, card, "rates") if options.only else {}
    recording.side_by_side(_compile, names, seconds=600)
    for name, entry in recording.one_by_one(_measure, names):
        done += 1
        if entry:
            entries[name] = entry
            recording.write(options.record, card, "rates", {name: entries[name] for name in RATES if name in entries})
    print(f"{done} of {len(names)} rates succeeded.")
    return int(done < len(names))


if __name__ == "__main__":
    raise SystemExit(main())
