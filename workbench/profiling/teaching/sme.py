"""The float32 Arm kernels side by side: counted anywhere, and timed only on a processor that has SME."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from workbench.kernels.ops import sme
from workbench.kernels.ops.sme import m4
from workbench.profiling.errors import ProfileError, WrongResult
from workbench.profiling.results.cpu_reports import EventCounts, Samples
from workbench.profiling.timing.measuring import measure
from workbench.profiling.timing.timings import Timings
from workbench.profiling.tools import linux_perf, programs
from workbench.runtime import arm
from workbench.tables import Counters, captioned_html

TIMED_SIZE = 1024  # Large enough that Python's part of a call does not show.
EVENTS = ("task-clock", "cycles", "instructions", "r835e", "r8376")  # The last two: SME_INST_SPEC and SME_FP_MOPA_SPEC.


@dataclass(eq=False, repr=False)
class Survey:
    """`counts` has each kernel's. `timings` and `events` are None in QEMU, and `events` also where perf cannot run."""

    size: int
    machine: arm.Machine
    counts: dict[str, arm.Counts]
    timings: Timings | None = None
    events: EventCounts | Samples | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each kernel."""
        rows = {
            kernel: counts.totals | {"tiles": len(counts.tiles), "loads_per_multiply": counts.loads_per_multiply}
            for kernel, counts in self.counts.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("kernel")

    @property
    def counters(self) -> Counters:
        """All the counts by source line, with the kernels as subjects."""
        rows = pd.concat(counts.rows.assign(subject=kernel) for kernel, counts in self.counts.items())
        return Counters(rows, self.where, sme.library().sources)

    @property
    def modelled(self) -> dict[str, float]:
        """FLOP/s that a model of an Apple M4 allows the kernels that use ZA. Empty unless SVL is an M4's."""
        on_za = {kernel: counts for kernel, counts in self.counts.items() if counts.tiles and counts.svl == m4.SVL}
        return {kernel: m4.modelled_m4_rate(counts, 2 * self.size**3) for kernel, counts in on_za.items()}

    @property
    def where(self) -> str:
        sve = f" SVE has {self.machine.svl} bits too." if self.machine.emulator else ""
        return (
            f"One float32 product, {self.size} cubed. Totals include packing; loads per multiply are the main loop's. "
            f"Counted on {self.machine.where}.{sve}"
        )

    def __repr__(self) -> str:
        return f"{self.table.to_string()}\n{self.where}"

    def _repr_html_(self) -> str:
        table = self.table.map("{:,g}".format).assign(**self.table.select_dtypes("int").map("{:,}".format))
        return captioned_html(table.rename(columns=lambda name: name.replace("_", " ")).reset_index(), self.where)


def survey_sme(size: int = 256, svl: int | None = None) -> Survey:
    """Checks and counts each kernel that the processor can run, on a product of `size` cubed.

    On hardware it also times them beside NumPy's BLAS, and counts the best with perf where there is perf.
    """
    if size < 1:
        raise ValueError(f"The size is at least 1, not {size}.")
    machine = arm.machine(svl)
    a, b = _operands(size)
    counts = {}
    for kernel in (name for name, needs in sme.KERNELS.items() if needs in ("", *machine.features)):
        plan = sme.plan_gemm(a, b, svl, kernel, vl=machine.svl if machine.emulator else None)
        counts[kernel] = plan.count()
        if not np.array_equal(plan.c, a @ b):
            raise WrongResult(f"The {kernel} kernel's product is wrong on {machine.where}.")
    survey = Survey(size, machine, counts)
    if not machine.emulator:
        _measure(survey, counts)
    return survey


def _operands(size: int) -> np.ndarray:
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(0).integers(-4, 5, (2, size, size)).astype(np.float32)


def _measure(survey: Survey, kernels: Iterable[str]) -> None:
    a, b = _operands(TIMED_SIZE)
    ours = {kernel: functools.partial(sme.sme_gemm, kernel=kernel) for kernel in kernels}
    survey.timings = measure({**ours, "NumPy's BLAS": np.matmul}, (a, b), flops=2 * TIMED_SIZE**3)
    if programs.find("perf"):
        try:
            survey.events = linux_perf.perf(sme.sme_gemm, a, b, events=EVENTS)
        except ProfileError as error:
            survey.notes.append(str(error))
