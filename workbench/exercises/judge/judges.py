"""The judge of a CUDA kernel, and that of a C function for SME."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

import numpy as np

import workbench as wb
from workbench import runtime, sim
from workbench.exercises.answers import arm_function, cuda_kernel
from workbench.exercises.checker import WrongAnswer, expect
from workbench.exercises.judge.patterns import Pattern, compare
from workbench.exercises.judge.trials import Case, Inputs, Results, Trial
from workbench.exercises.judge.watching import Seen
from workbench.runtime import arm
from workbench.runtime.arm.counts import Counts
from workbench.runtime.arrays.types import Array

Launch = Callable[..., object]
"""Takes the kernel, then an array for each result, then the inputs."""
Evidence = TypeVar("Evidence")


@dataclass(frozen=True, kw_only=True)
class KernelJudge(Generic[Evidence]):
    """Accepts any kernel that gives the reference's results in every case, and does what `requires` asks."""

    name: str
    """Of the kernel's function."""
    cases: Sequence[Case]
    """Sizes, by name. Each case has a seed of its own. Begin with one that has no edges, where mistakes show best."""
    inputs: Callable[..., Inputs]
    """Takes a random generator and a case's sizes."""
    reference: Callable[..., Results]
    """Takes the inputs, by name."""
    launch: Launch
    """The reader may give another."""
    requires: Sequence[Callable[[Evidence, Trial], None]] = ()
    """The technique. It is judged on the last case."""
    patterns: Sequence[Pattern] = ()
    tolerance: float = 0
    moral: str

    def trials(self) -> Iterator[Trial]:
        for seed, case in enumerate(self.cases):
            inputs = self.inputs(np.random.default_rng(seed), **case)
            yield Trial(case, inputs, self.reference, self.reference(**inputs), self.tolerance)

    def _try_all(self, run: Callable[[Trial, Sequence[object]], tuple[Evidence, str]]) -> None:
        """`run` also gives the run's warnings. They fail it, even if its results are right."""
        passed = None
        for trial in self.trials():
            arguments = trial.arguments()
            evidence, warned = run(trial, [*arguments.values()])
            for name in trial.right:
                compare(trial, name, np.asarray(arguments[name]), self.patterns, warned, passed)
            expect(not warned, warned)
            passed = trial
        try:
            for technique in self.requires:
                technique(evidence, trial)
        except WrongAnswer as error:
            raise WrongAnswer(f"The results are right, but {error}") from None


@dataclass(frozen=True, kw_only=True)
class CudaJudge(KernelJudge[Seen]):
    arch: str | None = None

    def kernel(self, answer: wb.Kernel | str) -> wb.Kernel:
        return cuda_kernel(answer, self.name, self.arch)

    def __call__(self, answer: wb.Kernel | str, launch: Launch | None = None) -> str:
        kernel = self.kernel(answer)

        def run(trial: Trial, arguments: Sequence[object]) -> tuple[Seen, str]:
            seen = Seen()
            with (
                warnings.catch_warnings(action="ignore", category=sim.KernelWarning),
                wb.watch(checks=True, allow=(), subscribers=[seen.subscribe]) as seen.runs,
            ):
                (launch or self.launch)(kernel, *arguments)
            expect(seen.runs, "`launch` launched no kernel on the arrays that it was given.")
            return seen, "\n".join(warning for each in seen.runs for warning in each.report.warnings)

        self._try_all(run)
        return self.moral

    def gpu(self) -> runtime.Chip | None:
        """The GPU that this kernel can be tried on, if there is one, and torch or CuPy."""
        probe = wb.to_device(np.zeros(1, np.float32), arch=self.arch)
        return None if isinstance(probe, np.ndarray) else wb.chip(probe)

    def on_gpu(self, kernel: wb.Kernel, launch: Launch) -> None:
        """The same cases on the GPU. Only a kernel that has passed in the simulator should be given to it."""
        for trial in self.trials():
            for name, array in self.gpu_results(trial, kernel, launch).items():
                compare(trial, name, array, self.patterns, "That is on the GPU. In the simulator it was right.")

    def gpu_results(self, trial: Trial, kernel: wb.Kernel, launch: Launch) -> Results:
        arguments = {name: self.to_device(x) for name, x in trial.arguments().items()}
        launch(kernel, *arguments.values())
        return {name: wb.to_host(cast(Array, arguments[name])) for name in trial.right}

    def to_device(self, value: object) -> object:
        return wb.to_device(value, arch=self.arch) if isinstance(value, np.ndarray) else value


@dataclass(frozen=True, kw_only=True)
class ArmJudge(KernelJudge[Counts]):
    """A case may have an `svl`. It holds in QEMU; a real processor has the one length."""

    def __call__(self, answer: arm.Function | str, launch: Launch | None = None) -> str:
        function = arm_function(answer, self.name)

        def run(trial: Trial, arguments: Sequence[object]) -> tuple[Counts, str]:
            svl = int(trial.case["svl"]) if "svl" in trial.case and arm.machine().emulator else None
            counts: list[Counts] = []
            (launch or self.launch)(lambda *args: counts.append(function.count(*args, svl=svl, timeout=10)), *arguments)
            expect(len(counts) == 1, f"`launch` must call the function once, and it made {len(counts)} calls.")
            return counts[0], ""

        self._try_all(run)
        return self.moral
