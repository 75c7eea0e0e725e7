"""How fast a right kernel is, against par: the same figure for the exercise's solution."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

import workbench as wb
from workbench import profiling, recordings, runtime
from workbench.exercises.checker import expect
from workbench.exercises.judge.judges import CudaJudge, Launch
from workbench.exercises.judge.trials import Case

NEAR_PAR = 1.15


def _about(seconds: float) -> str:
    """Two digits, which is all that a prediction is good for."""
    return f"about {float(f'{seconds * 1e6:.2g}'):,g} us"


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

    def run(self, judge: CudaJudge, kernel: wb.Kernel, launch: Launch, solution: str) -> str:
        """The lines that a right kernel is told. Raises `WrongAnswer` if it is too slow, or wrong on the GPU."""
        size = ", ".join(f"{name} = {value}" for name, value in self.case.items() if name != "sms")
        gpu, why = judge.gpu(), "`profiling.predict` and `viz.annotate` say where the time goes."
        arguments = self.arguments(judge, gpu or runtime.H100)
        if gpu:
            yours, par = self.contender(kernel, launch), self.contender(judge.kernel(solution), judge.launch)
            on_gpu = [judge.to_device(argument) for argument in arguments]
            timings = profiling.measure(
                {"yours": yours, "par": par}, on_gpu, tolerance=judge.tolerance or None, rounds=7, rest=0.01
            )
            seconds, par_seconds = timings["yours"].seconds, timings["par"].seconds
            lines = [
                f"Measured on {gpu.name}, with {size}: {seconds * 1e6:,.1f} us. Par is {par_seconds * 1e6:,.1f} us."
            ]
        else:
            prediction = profiling.predict(launch, kernel, *arguments)
            if solution not in self._par:
                self._par[solution] = profiling.predict(judge.launch, judge.kernel(solution), *arguments).seconds
            seconds, par_seconds = prediction.seconds, self._par[solution]
            why = f"Its limit is {prediction.limit}. {' '.join(prediction.launches[0].explain())}"
            lines = [f"Predicted for an H100, with {size}: {_about(seconds)}. Par is {_about(par_seconds)}."]
        lines[0] += " Par is the solution's time."

        if kernel.notes or kernel.resources.spill_store_bytes:
            advice = f"First see to what the assembler says: {kernel.resources}. {' '.join(kernel.notes)}"
        elif seconds > NEAR_PAR * par_seconds:
            advice = f"Yours takes {seconds / par_seconds:.1f} times as long. {why}"
        else:
            advice = f"Next: {self.next}"
        if self.share_of_cublas:
            recorded = recordings.read("written_kernels")
            of_par = recorded["speedups"]["4096"][judge.name]
            share = of_par * par_seconds / seconds
            lines.append(
                f"Par was measured at {of_par:.2f} of cuBLAS's speed on {recorded['device']}. That puts yours at "
                f"{np.floor(100 * share) / 100:.2f}, and the goal is {self.share_of_cublas}."
            )
            expect(
                share >= self.share_of_cublas, "\n".join(["The results are right, but it is too slow.", *lines, advice])
            )
        return "\n".join([*lines, advice])
