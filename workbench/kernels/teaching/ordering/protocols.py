"""Locks, turns, tickets, grid barriers and scans, whole or with one piece broken."""

import re
from functools import cache
from pathlib import Path

import numpy as np

from workbench import runtime

FILE = Path(__file__).with_name("protocols.cu")
NAMES = ("lock", "turns", "last_block", "grid_barrier", "look_back")
#: The comment on the lines that each mistake changes, and what it puts there.
MISTAKES = {
    "none": None,
    "no release": ("release", ""),
    "no acquire": ("acquire", ""),
    "narrow release": ("release", "__threadfence_block();  "),
    "narrow acquire": ("acquire", "__threadfence_block();  "),
    "no barrier before the release": ("gather", ""),
    "no barrier after the acquire": ("pass it on", ""),
}


def source(mistake: str = "none") -> str:
    """protocols.cu with one of `MISTAKES` in every kernel."""
    if mistake not in MISTAKES:
        raise ValueError(f"The mistakes are {', '.join(map(repr, MISTAKES))}, not {mistake!r}.")
    text, change = FILE.read_text("utf-8"), MISTAKES[mistake]
    return re.sub(rf"\S+;  (?=// {change[0]}\n)", change[1], text) if change else text


@cache
def kernel(name: str, mistake: str = "none") -> runtime.Kernel:
    if name not in NAMES:
        raise ValueError(f"The protocols are {', '.join(NAMES)}, not {name!r}.")
    return runtime.Kernel(source(mistake), name)


def column_sums(rows: np.ndarray, name: str, mistake: str = "none") -> np.ndarray:
    """Of a matrix of integers, with a block for each row. Always simulated."""
    rows = np.ascontiguousarray(rows, np.int32)
    scratch, flags, sums = (np.zeros(size, np.int32) for size in (2 * rows.size, *rows.shape))
    kernel(name, mistake)(len(rows), len(sums), (rows, scratch, flags, sums))
    return sums
