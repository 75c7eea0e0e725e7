"""The lessons' exercises. In a notebook: `check(name, answer)`, `hint(name)` and `solution(name)`.

Each module beside `checker`, `answers` and `solutions` registers the exercises of one lesson with `@exercise`.
"""

from workbench.exercises.checker import Verdict, check, exercise, expect, hint, solution
from workbench.exercises.checker import get as get
from workbench.exercises.checker import names as names

__all__ = ["Verdict", "check", "exercise", "expect", "hint", "solution"]
