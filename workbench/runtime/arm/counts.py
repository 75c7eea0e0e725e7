"""Exact counts of executed instructions, from a counter at the head of each straight run of them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from workbench.runtime.arm.listing import CALLER, Instruction, Listing
from workbench.runtime.arm.machines import Machine
from workbench.tables import Counters, captioned_html

METRICS = ("instructions", "outer_products", "vector_fma", "loads", "stores", "mode_switches")
_FMA = re.compile(r"(?:b?f)?ml[as]l?\w*|f?mad|f?msb|\w+dot")


def probed(listing: Listing) -> str:
    return listing.rewritten(lambda i: (listing.probe("wb_count", i) if i.starts_block else "", ""))


def _metrics(instruction: Instruction) -> list[str]:
    """Those that it adds one to. Of the generated caller, only the switch into a streaming function is counted."""
    if instruction.function.startswith(CALLER) and not instruction.switches_streaming:
        return []
    opcode = instruction.opcode.partition(".")[0]
    is_fma = instruction.unit != "scalar" and _FMA.fullmatch(opcode)
    is_load, is_store = opcode.startswith("ld"), opcode.startswith("st")
    holds = (True, instruction.is_outer_product, is_fma, is_load, is_store, instruction.switches_streaming)
    return [metric for metric, true in zip(METRICS, holds, strict=True) if true]


class Counts(Counters):
    """What one call executed: `METRICS` for each source line, as in every other profile.

    `executed` has the count of each instruction in `listing`. A load is one instruction, however many registers it
    fills. A mode switch is an SMSTART or SMSTOP of streaming mode. The ABI's routines and memcpy are not counted.
    """

    def __init__(
        self, listing: Listing, counters: np.ndarray, subject: str, machine: Machine, sources: Mapping[str, str]
    ) -> None:
        self.listing, self.svl, where = listing, machine.svl, machine.where
        heads = np.maximum.accumulate([i.number * i.starts_block for i in listing.instructions])
        self.executed: np.ndarray = np.array(counters[heads])
        by_line: dict[tuple[str, int], list[Instruction]] = {}
        for i in filter(_metrics, self._ran()):
            by_line.setdefault((i.location.file, i.location.line) if i.location else ("", 0), []).append(i)
        rows = [{"file": file, "line": line, **self._sum(by_line[file, line])} for file, line in sorted(by_line)]
        table = Counters.from_wide(rows, subject, where)
        super().__init__(table.rows, f"Counted on {where}.", sources)

    def _ran(self) -> list[Instruction]:
        return [self.listing.instructions[number] for number in np.flatnonzero(self.executed)]

    def _tally(self, named: Iterable[tuple[str, Instruction]]) -> dict[str, int]:
        """How often the instructions under each name ran."""
        found: Counter[str] = Counter()
        for name, instruction in named:
            found[name] += int(self.executed[instruction.number])
        return dict(found)

    def _sum(self, instructions: Iterable[Instruction]) -> dict[str, int]:
        return dict.fromkeys(METRICS, 0) | self._tally((metric, i) for i in instructions for metric in _metrics(i))

    @property
    def totals(self) -> dict[str, int]:
        return self._sum(self._ran())

    @property
    def tiles(self) -> dict[str, int]:
        """The outer products that went into each tile, such as "za0.s"."""
        products = (i for i in self._ran() if i.is_outer_product)
        return dict(sorted(self._tally((i.text.split()[1].rstrip(","), i) for i in products).items()))

    @property
    def uncounted(self) -> dict[str, int]:
        """The calls of each routine of the C library, whose instructions are in no count. A loop can become one."""
        calls = (i for i in self._ran() if i.opcode in ("b", "bl") and i.target not in self.listing.labels)
        return self._tally((i.target, i) for i in calls if not re.match(r"_+arm_(?!sc_)", i.target))

    def main_loop(self) -> list[Instruction]:
        """The innermost loop around the outer product, or else the vector multiply-add, that ran most often."""
        ran, code = self._ran(), self.listing.instructions
        multiplies = [i for i in ran if i.is_outer_product] or [i for i in ran if "vector_fma" in _metrics(i)]
        if not multiplies:
            return []
        busiest = max(multiplies, key=lambda i: self.executed[i.number])
        jumps = (i for i in ran if i.function == busiest.function and i.is_branch and i.opcode != "bl")
        spans = ((self.listing.labels.get(i.target, len(code)), i.number) for i in jumps)
        loops = [code[first : last + 1] for first, last in spans if first <= busiest.number <= last]
        return min(loops, key=len, default=[])

    @property
    def loads_per_multiply(self) -> float:
        """Load instructions in the main loop for each of its outer products or, if none, vector multiply-adds."""
        loop = self._sum(self.main_loop())
        return loop["loads"] / (loop["outer_products"] or loop["vector_fma"] or np.nan)

    def _summary(self) -> pd.DataFrame:
        figures = {metric.replace("_", " "): f"{count:,}" for metric, count in self.totals.items()}
        figures |= {f"into {tile}": f"{count:,}" for tile, count in self.tiles.items()}
        figures |= {f"uncounted calls of {name}": f"{count:,}" for name, count in self.uncounted.items()}
        if self.main_loop():
            figures["loads a multiply, main loop"] = f"{self.loads_per_multiply:.3g}"
        return pd.DataFrame([figures])

    def __repr__(self) -> str:
        return f"{self._summary().T.to_string(header=False)}\n{self.where}"

    def _repr_html_(self) -> str:
        return captioned_html(self._summary(), self.where)
