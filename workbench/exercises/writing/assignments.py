"""An exercise in which the reader writes a kernel: its three cells, and what a right answer is told of its speed."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import cast

import workbench as wb
from workbench.exercises import checker
from workbench.exercises.judge.judges import ArmJudge, CudaJudge, Launch
from workbench.exercises.judge.speed import Race
from workbench.exercises.solutions import definition
from workbench.exercises.writing import sources
from workbench.runtime import arm
from workbench.viz.excerpts import code
from workbench.viz.grid.grid import Grid
from workbench.viz.notes import Html, note

_BLANK = 'def launch({}):\n    """YOUR CODE: make the tensor maps, and launch the kernel."""\n\n\n'


@dataclass(frozen=True)
class Assignment(checker.Exercise):
    judge: CudaJudge | ArmJudge
    stub: str
    solution: str
    task: str
    picture: Callable[[], Grid]
    race: Race | None

    def _kernel_cell(self, source: str) -> str:
        if isinstance(self.judge, ArmJudge):
            return f"%%sme\n{source.strip()}"
        return f"%%cuda{f' --arch {self.judge.arch}' * bool(self.judge.arch)}\n{source.strip()}"

    def _check_cell(self, *, solved: bool) -> str:
        launch = definition(cast(FunctionType, self.judge.launch), "launch")
        if self.stub.startswith(sources.HOLE) and not solved:  # Who writes the whole kernel writes its launch too.
            launch = _BLANK.format(", ".join(inspect.signature(self.judge.launch).parameters))
        return f'{launch}exercises.check("{self.name}", {self.name}, launch)'

    @property
    def cells(self) -> list[str]:
        return [f'exercises.spec("{self.name}")', self._kernel_cell(self.stub), self._check_cell(solved=False)]

    def solved(self, answer: object = None) -> Html:
        title = "Paste this over the kernel's cell, and run it."
        kernel = code(self._kernel_cell(self.solution), self.language, title=title, numbered=False)
        title = "It goes with this launch."
        launch = code(self._check_cell(solved=True), "python", title=title, numbered=False)
        return Html(kernel.html + launch.html, f"{kernel.text}\n\n{launch.text}")

    def judged(self, answer: object, launch: Launch | None) -> str:
        text = answer.source if isinstance(answer, wb.Kernel) else answer
        if isinstance(answer, arm.Function):
            text = next(iter(answer.library.sources.values()))
        checker.expect(
            str(text).split() != self.stub.split(), f"Write what is marked `{sources.HOLE}`, and run both cells."
        )
        given, launch = cast(str, answer), launch or self.judge.launch
        lines = [self.judge(given, launch)]
        if isinstance(self.judge, CudaJudge):
            kernel = self.judge.kernel(given)
            if self.judge.gpu():
                self.judge.on_gpu(kernel, launch)
            if self.race:
                lines.append(self.race.run(self.judge, kernel, launch, self.solution))
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class Spec:
    """What a kernel must do, in words and as a picture."""

    text: Html
    picture: Grid

    def __repr__(self) -> str:
        return self.text.text

    def _ipython_display_(self) -> None:
        checker.show(self.text, self.picture)


def assign(
    judge: CudaJudge | ArmJudge,
    *,
    task: str,
    picture: Callable[[], Grid],
    hints: Sequence[str],
    race: Race | None = None,
) -> None:
    """Register the exercise of the judge's name. Its source is the file of that name in a folder beside this one."""
    (path,) = Path(__file__).parent.glob(f"*/{judge.name}.{'c' if isinstance(judge, ArmJudge) else 'cu'}")
    language = "c" if path.suffix == ".c" else "cuda"
    stub, solution = sources.stub(path), sources.solution(path)
    checker.register(Assignment(judge.name, judge, hints, stub, solution, language, task, picture, race))


def _assignment(name: str) -> Assignment:
    found = checker.get(name)
    if not isinstance(found, Assignment):
        raise ValueError(f"{name!r} is no kernel to write. Its lesson says what it asks for.")
    return found


def spec(name: str) -> Spec:
    """What a kernel to write must do, with a picture of what goes where."""
    found = _assignment(name)
    cases = "; ".join(dict.fromkeys(str(trial) for trial in found.judge.trials() if trial.case))
    # A blank line in a task ends a paragraph.
    paragraphs = [" ".join(paragraph.split()) for paragraph in found.task.strip().split("\n\n")]
    return Spec(note("\n".join(paragraphs + [f"The cases: {cases}."] * bool(cases))), found.picture())


def cells(name: str) -> list[str]:
    """The text of a lesson's three cells for a kernel to write: the specification, the stub, and the check."""
    return _assignment(name).cells
