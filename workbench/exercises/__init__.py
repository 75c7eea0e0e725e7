"""The lessons' exercises. In a notebook: `check(name, answer)`, `hint(name)` and `solution(name)`.

Each module beside `checker`, `answers` and `solutions` registers the exercises of one lesson with `@exercise`.
"""

from workbench.exercises.checker import Exercise, Verdict, check, exercise, expect, get, hint, names, solution

__all__ = ["Exercise", "Verdict", "check", "exercise", "expect", "get", "hint", "names", "solution"]
