"""How fast a right kernel is, against par: the same figure for the exercise's solution."""

from dataclasses import dataclass

import workbench as wb
from workbench.exercises.judge.judges import CudaJudge, Launch
from workbench.exercises.judge.trials import Case


@dataclass(frozen=True)
class Race:
    case: Case
    next: str
    share_of_cublas: float = 0

    def run(self, judge: CudaJudge, kernel: wb.Kernel, launch: Launch, solution: str) -> str:
        return f"Next: {self.next}"
