"""python -m tools.sweep CHECKOUTS [PATTERN ...]

CHECKOUTS is a folder with a checkout of each repository, under the repository's own name. Nothing in it is changed.
"""

import argparse
import fnmatch
import importlib
import os
import pkgutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tools import sweep


def main() -> int:
    parser = argparse.ArgumentParser(description=sweep.__doc__)
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the cases' names, such as 'cutlass/*'")
    # Builds are cached by their paths, so the default is the same at each run.
    default = Path(tempfile.gettempdir(), f"workbench-sweep-{os.getuid()}")
    parser.add_argument("--logs", type=Path, default=default, help="where each case's copy and output are left")
    arguments = parser.parse_args()

    names = [found.name for found in pkgutil.iter_modules(sweep.__path__) if found.name != "__main__"]
    cases = [case for name in names for case in vars(importlib.import_module(f"tools.sweep.{name}")).get("CASES", ())]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        if any(fnmatch.fnmatch(case.name, pattern) for pattern in arguments.patterns):
            before = sum(os.times()[2:4])
            if (arguments.checkouts / case.folder).is_dir():
                outcome, details = case.run(arguments.checkouts.absolute(), arguments.logs.absolute() / case.name)
            else:
                outcome, details = "no checkout", case.folder
            counts[case.name.partition("/")[0]][outcome] += 1
            print(
                f"{case.name:<44} {outcome:<12} {sum(os.times()[2:4]) - before:5.0f} CPU s  {details[:200]}", flush=True
            )
    for group, outcomes in counts.items():
        print(f"{group}: {outcomes.total()} programs; {', '.join(f'{n} {what}' for what, n in outcomes.most_common())}")
    return int(not counts or any(set(outcomes) != {"right"} for outcomes in counts.values()))


raise SystemExit(main())
