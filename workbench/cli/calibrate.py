"""`workbench calibrate`: the record of rates that the timing model reads."""

import argparse
import importlib.util
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("record", type=Path, metavar="FILE", help="the JSON record to write, or to add to")
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="measure only the rates so named")


def run(arguments: argparse.Namespace) -> int:
    if not importlib.util.find_spec("torch"):
        print("Calibrating needs a GPU, and torch for CUDA.", file=sys.stderr)
        return 1
    from workbench.profiling.model.rates import catalog

    if unknown := [start for start in arguments.only if not any(name.startswith(start) for name in catalog.RATES)]:
        groups = dict.fromkeys(name.partition(".")[0] for name in catalog.RATES)
        print(f"No rate's name starts with {unknown[0]!r}. They start with: {', '.join(groups)}.", file=sys.stderr)
        return 2
    names = [name for name in catalog.RATES if name.startswith(tuple(arguments.only))]
    done = catalog.record(arguments.record, names)
    print(f"{done} of {len(names)} rates succeeded. Predict with `chip={str(arguments.record)!r}`.")
    return int(done < len(names))
