"""The lessons' exercises. In a notebook: `check(name, answer)`, `hint(name)`, `solution(name)` and `spec(name)`.

`writing/` has the kernels that the reader writes, and `judge/` runs any kernel. Each module beside `checker`,
`answers` and `solutions` registers the other exercises of one lesson with `@exercise`.
"""

from workbench.exercises.checker import Verdict, check, exercise, expect, hint, solution
from workbench.exercises.checker import get as get
from workbench.exercises.checker import names as names
from workbench.exercises.writing.assignments import cells as cells
from workbench.exercises.writing.assignments import spec

__all__ = ["Verdict", "check", "exercise", "expect", "hint", "solution", "spec"]
