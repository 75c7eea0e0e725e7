"""How fast a right kernel is, against par: the same figure for the exercise's solution."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import workbench as wb
from workbench import profiling, recordings, runtime
from workbench.exercises.checker import expect
from workbench.exercises.judge.judges import CudaJudge, Launch
from workbench.exercises.judge.trials import Case

NEAR_PAR = 1.15


class _Times(NamedTuple):
    yours: float
    par: float
    told: str
    """Both, and where they come from."""
    why: str
    """What limits the reader's kernel."""


@dataclass(frozen=True)
class Race:
    """A kernel is measured on a GPU that runs it, and otherwise predicted for an H100."""

    case: Case
    """Large enough to fill the chip. An `sms` in it stands for the chip's own number."""
    shapes: Mapping[str, tuple[int, ...]]
    """Of the results."""
    next: str
    """What to try after reaching par."""
    share_of_cublas: float = 0
    """That a kernel must reach to pass."""
    _par: dict[str, float] = field(default_factory=dict, init=False, compare=False)

    def arguments(self, judge: CudaJudge, chip: runtime.Chip) -> list[object]:
        """A launch's arguments after the kernel, on the host."""
        case = {name: chip.sm_count if name == "sms" else size for name, size in self.case.items()}
        small = next(judge.trials()).right
        results = [np.zeros(shape, small[name].dtype) for name, shape in self.shapes.items()]
        return [*results, *judge.inputs(np.random.default_rng(0), **case).values()]

    def contender(self, kernel: wb.Kernel, launch: Launch) -> Callable[..., Sequence[object]]:
        """For `profiling.measure`, which compares what is returned."""

        def call(*arguments: object) -> Sequence[object]:
            launch(kernel, *arguments)
            return arguments[: len(self.shapes)]

        return call

    def _measured(
        self, judge: CudaJudge, kernel: wb.Kernel, launch: Launch, solution: str, gpu: runtime.Chip
    ) -> _Times:
        yours, par = self.contender(kernel, launch), self.contender(judge.kernel(solution), judge.launch)
        arguments = [judge.to_device(argument) for argument in self.arguments(judge, gpu)]
        tolerance = judge.tolerance or None
        timings = profiling.measure({"yours": yours, "par": par}, arguments, tolerance=tolerance, rounds=7, rest=0.01)
        first, second = (timing.seconds for timing in timings)
        told = f"yours takes {first * 1e6:,.1f} us, and par is {second * 1e6:,.1f} us. Measured on {gpu.name}."
        return _Times(first, second, told, "`profiling.predict` and `viz.annotate` say where the time goes.")

    def _predicted(self, judge: CudaJudge, kernel: wb.Kernel, launch: Launch, solution: str) -> _Times:
        from workbench.profiling.model.prediction import about  # It is slow to import, and every lesson imports this.

        arguments = self.arguments(judge, runtime.H100)
        yours = profiling.predict(launch, kernel, *arguments)
        if solution not in self._par:
            self._par[solution] = profiling.predict(judge.launch, judge.kernel(solution), *arguments).seconds
        par = self._par[solution]
        told = f"yours should take about {about(yours.seconds)}, and par is about {about(par)}. {yours.where}"
        why = [f"Its limit is {yours.limit}.", *yours.launches[0].explain()]
        return _Times(yours.seconds, par, " ".join([told, *yours.notes]), " ".join(why))

    def run(self, judge: CudaJudge, kernel: wb.Kernel, launch: Launch, solution: str) -> str:
        """The lines that a right kernel is told. Raises `WrongAnswer` if it had to be faster."""
        if gpu := judge.gpu():
            times = self._measured(judge, kernel, launch, solution, gpu)
        else:
            try:
                times = self._predicted(judge, kernel, launch, solution)
            except profiling.ProfileError as error:
                expect(not self.share_of_cublas, f"The results are right, but its speed cannot be predicted. {error}")
                return f"Its time cannot be predicted. {error}"

        size = ", ".join(f"{name} = {value}" for name, value in self.case.items() if name != "sms")
        lines = [f"Par is the solution's time. With {size}, {times.told}"]
        if kernel.notes or kernel.resources.spill_store_bytes:
            lines.append(f"First see to what the assembler says: {kernel.resources}. {' '.join(kernel.notes)}")
        elif times.yours > NEAR_PAR * times.par:
            lines.append(f"That is {times.yours / times.par:.1f} times par. {times.why}")
        else:
            lines.append(f"Next: {self.next}")
        if self.share_of_cublas:
            # Against par, much of a prediction's error cancels, and a measurement needs no torch.
            recorded = recordings.read("written_kernels")
            of_par = recorded["speedups"]["4096"][judge.name]
            share = np.floor(100 * of_par * times.par / times.yours) / 100
            lines[1:1] = [
                f"The solution was measured at {of_par:.2f} of the speed of cuBLAS, on {recorded['device']}. "
                f"That puts yours at {share:.2f}, and the goal is {self.share_of_cublas}."
            ]
            # The ratio of the two predictions may be off by the model's usual error.
            errors = recordings.read("prediction_errors")
            doubt = 0 if gpu else (errors["estimated"] if kernel.resources.estimated else errors)["median"]
            fast = share * (1 + doubt) >= self.share_of_cublas
            expect(fast, "\n".join(["The results are right, but it is too slow.", *lines]))
            if share < self.share_of_cublas:
                lines[1] += " The gap is within the model's error, so it passes. Only a GPU can settle it."
        return "\n".join(lines)
