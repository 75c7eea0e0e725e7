"""A launch's machine code, with what Nsight Compute counted at each instruction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from workbench.profiling.results import stored
from workbench.runtime.compile.listings import SourceLine

SAMPLES_OF = "samples of "  # before a stall's reason, in the name of a metric
EXCESS = {"shared_wavefronts": "ideal_wavefronts", "global_sectors": "ideal_sectors"}


@dataclass(frozen=True, eq=False)
class Code:
    """What the launches of one kernel share.

    An instruction's `places` are where it was written, then each call that it was inlined through.
    """

    sass: tuple[str, ...]
    places: tuple[tuple[SourceLine, ...], ...]
    sources: Mapping[str, str]  # by file; empty where the report does not hold the text

    def __post_init__(self) -> None:
        if len(self.sass) != len(self.places):
            raise ValueError("its instructions and their lines differ in number")

    def to_dict(self) -> stored.Fields:
        """Many instructions have the same places, so those are listed once."""
        numbers = {places: number for number, places in enumerate(dict.fromkeys(self.places))}
        at = [numbers[places] for places in self.places]
        return {"sass": self.sass, "places": [*numbers], "at": at, "sources": self.sources}

    @classmethod
    def from_dict(cls, data: stored.Fields) -> Code:
        places = [tuple((str(file), int(line)) for file, line in chain) for chain in data["places"]]
        sources = {file: str(data["sources"][file]) for chain in places for file, _ in chain}
        return cls(tuple(map(str, data["sass"])), tuple(places[number] for number in data["at"]), sources)

    @property
    def files(self) -> list[str]:
        """The kernel's own file first, which is that of its first instruction."""
        return list(dict.fromkeys(file for places in self.places for file, _ in reversed(places)))

    def lines_in(self, file: str) -> list[int]:
        """For each instruction, its innermost line in `file`, or 0."""
        return [next((line for name, line in places if name == file), 0) for places in self.places]


@dataclass(frozen=True, eq=False)
class Listing:
    code: Code
    counts: Mapping[str, NDArray[np.int64]]  # two rows: instructions' numbers, and their counts, where those are not 0

    @classmethod
    def of(cls, code: Code, counts: Mapping[str, Sequence[Sequence[int]]]) -> Listing:
        arrays = {metric: np.array(rows, np.int64).reshape(2, -1) for metric, rows in counts.items()}
        if any(((rows[0] < 0) | (rows[0] >= len(code.sass))).any() for rows in arrays.values()):
            raise ValueError("it counts at an instruction that the kernel does not have")
        return cls(code, arrays)

    def table(self) -> pd.DataFrame:
        """A row for each instruction, and a column for each metric."""
        columns = {metric: np.zeros(len(self.code.sass), np.int64) for metric in self.counts}
        for metric, (numbers, counts) in self.counts.items():
            columns[metric][numbers] = counts
        return pd.DataFrame(columns, range(len(self.code.sass)))

    def of_copies(self) -> pd.Series:
        """Each metric's sum over the cp.async instructions."""
        return self.table()[["LDGSTS" in text for text in self.code.sass]].sum()

    def by_line(self, file: str) -> pd.DataFrame:
        return self.table().groupby(np.array(self.code.lines_in(file))).sum().drop(0, errors="ignore")

    def worst(self, metric: str) -> list[SourceLine]:
        """The kernel's lines that have most of a metric, or of its excess: at most three, each with a fifth or more."""
        if metric not in self.counts or not self.code.files:
            return []
        file, tables = self.code.files[0], (self.by_line(self.code.files[0]), self.table())
        cost, everywhere = (table[metric] - table.get(EXCESS.get(metric, ""), 0) for table in tables)
        largest = cost[cost >= max(everywhere.sum() / 5, 1)].nlargest(3)
        return [(file, line) for line in sorted(largest.index)]
