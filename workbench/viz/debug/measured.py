"""What annotated source takes from a report of Nsight Compute."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, cast

import pandas as pd

from workbench.profiling.results.launches import STALLS
from workbench.profiling.results.listings import SAMPLES_OF
from workbench.viz.debug.columns import MEASURED, Row, main_reasons

if TYPE_CHECKING:
    from workbench.profiling import KernelReport


class Measured:
    """One launch of a report: the longest, and one of the kernel `name` if there is one."""

    def __init__(self, report: "KernelReport", name: str = "") -> None:
        try:
            run = report.choose(name.partition("[")[0].partition("<")[0].rpartition("::")[2] or None)
        except KeyError:
            run = report.choose()
        self.name, self.where = str(report.kernels["short_name"][run]), report.where
        self._listing, self._limit = report.listing(run), report.limit(run)
        self.code, self._table = self._listing.code, self._listing.table()
        self._samples = self._table["samples"].sum() if "samples" in self._table else 0
        self.files = {file: file for file in self.code.files}  # from a file's name in the view to that in the report

    def adopt(self, sources: Mapping[str, str], other: str) -> None:
        """Takes the names that a run or a prediction has for the same files."""
        for file in self.code.files:
            text = self.code.sources[file].rstrip()
            named = [name for name in sources if PurePosixPath(name).name == PurePosixPath(file).name]
            same = [name for name in (*named, *sources) if sources[name].rstrip() == text] if text else named
            if same:
                self.files[same[0]] = self.files.pop(file)
            elif file == self.code.files[0]:
                raise ValueError(f"The report is of {self.name}, whose source is not that of {other}.")

    def _rows(self, table: pd.DataFrame) -> dict[int, Row]:
        table = table.assign(share=table.get("samples", 0) / (self._samples or 1))
        return cast(dict[int, Row], table.add_prefix(MEASURED).to_dict("index"))

    def by_line(self, file: str) -> dict[int, Row]:
        return self._rows(self._listing.by_line(self.files[file])) if file in self.files else {}

    def instructions(self, file: str) -> list[tuple[str, list[int], Row]]:
        """Each instruction's text, its lines in the file from the innermost out, and its counts."""
        own = self.files.get(file)
        lines = ([line for name, line in places if name == own and line] for places in self.code.places)
        return list(zip(self.code.sass, lines, self._rows(self._table).values(), strict=True))

    def waits(self, row: Row, line: int) -> str:
        if not (samples := row.get(MEASURED + "samples")):
            return f"No sample found a warp at line {line}."
        main = main_reasons(row, MEASURED + SAMPLES_OF, samples, lambda name: f"`{name}`. {STALLS.get(name, '')}")
        return "\n".join([f"{samples:,.0f} of {self._samples:,} samples found a warp at line {line}.", *main])

    def caption(self) -> list[str]:
        sentences = [f"Limit: {self._limit}."] * bool(self._limit)
        sentences += [
            "A sample counts at the instruction that waits, which may be long after the load that it waits for."
        ]
        if not self.code.files:
            sentences += ["The kernel was compiled without -lineinfo, so these are its SASS instructions."]
        elif not self.code.sources[self.code.files[0]]:
            sentences += ["The report holds no source. ncu keeps it with --import-source yes."]
        if self.code.files and self._samples:
            own = self._listing.by_line(self.code.files[0])["samples"].sum()
            if (elsewhere := 1 - own / self._samples) >= 0.05:  # Triton does not say which line called a helper.
                sentences += [f"{elsewhere:.0%} of the samples are at no line of the kernel's file: see the others."]
        copies = self._listing.of_copies()
        if copies.get("shared_wavefronts", 0) > 4 * copies.get("instructions", 0):
            sentences += [
                "ncu counts a cp.async twice if it has a source size, at no cost in time; and again for each further "
                "piece into which it cuts a 128-byte line. The simulator counts only its banks."
            ]
        return [*sentences, self.where]
