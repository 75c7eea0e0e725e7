"""`workbench upgrade`: rewrites the names that have moved, in notebooks and scripts of an earlier release."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from workbench.course.upgrade import upgrade


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a notebook or a Python script")


def run(arguments: argparse.Namespace) -> int:
    return upgrade_all(arguments.files)


def upgrade_all(paths: Iterable[Path]) -> int:
    status = 0
    for path in paths:
        try:
            if backup := upgrade(path):
                print(f"Upgraded {path.name} to this release's names. {backup.name} is the file as it was.")
        except (ValueError, OSError) as error:
            print(error, file=sys.stderr)
            status = 1
    return status
