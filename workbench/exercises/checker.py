"""Registers exercises, and judges answers to them."""

import difflib
import importlib
import inspect
import pkgutil
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import workbench as wb
from workbench.exercises.solutions import as_cell
from workbench.viz.debug.faults import fault
from workbench.viz.notes import Html, note

Judge = Callable[..., str | None]
"""Takes an answer, of whatever type its exercise asks for."""
_Result = TypeVar("_Result")


class WrongAnswer(Exception):
    """Raised by `expect`, with what the reader should be told."""


def expect(condition: object, otherwise: str) -> None:
    """Inside a judge: unless `condition` holds, the answer is wrong, and `otherwise` says how."""
    if not condition:
        raise WrongAnswer(otherwise)


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the answer is right. A wrong answer is a verdict and never a traceback, so Run All goes on."""

    passed: bool
    message: str
    fault: wb.KernelFault | None = None
    help: tuple[tuple[str, Html], ...] = ()
    """Titles, and what opens under each. They are plain HTML, so they need no kernel, script or trust."""

    def __bool__(self) -> bool:
        return self.passed

    def _note(self) -> Html:
        return note(f"Correct. {self.message}", "good") if self else note(f"Not yet. {self.message}", "bad")

    def __repr__(self) -> str:
        return self._note().text

    def _repr_html_(self) -> str:
        parts = [note("Not yet. The kernel faulted.", "bad"), fault(self.fault)] if self.fault else [self._note()]
        folded = (
            f'<details class="wb-help" style="margin:2px 0;max-width:900px"><summary style="cursor:pointer;'
            f'font-size:13px">{title}</summary>{content.html}</details>'
            for title, content in self.help
        )
        return "".join([*(part.html for part in parts), *folded])


@dataclass(frozen=True)
class Exercise:
    name: str
    judge: Judge
    hint: str
    stub: object
    solution: object
    language: str

    def check(self, answer: object) -> Verdict:
        verdict = self._judged(answer)
        # Under the reader's own name for it, the solution also serves any other line that calls their function.
        called = answer.__name__ if inspect.isfunction(answer) and answer.__name__.isidentifier() else ""
        cell = "A solution", as_cell(self.name, self.solution, self.language, called)
        return replace(verdict, help=(cell,) if verdict else (("A hint", note(self.hint)), cell))

    def _judged(self, answer: object) -> Verdict:
        if answer is None or answer is ...:
            return Verdict(False, "Fill in your answer, then run the cell again.")
        try:
            return Verdict(True, self.judge(_returning(answer) if inspect.isfunction(answer) else answer) or "")
        except wb.KernelFault as error:
            return Verdict(False, str(error), error)
        except (WrongAnswer, wb.CompileError) as error:
            return Verdict(False, str(error))
        except Exception as error:
            raised = type(error).__name__ + _last_line(error, answer)
            return Verdict(False, f"Trying your answer raised {raised}: {error}")


_EXERCISES: dict[str, Exercise] = {}


def exercise(
    name: str, *, hint: str, stub: object, solution: object, language: str = "text"
) -> Callable[[Judge], Judge]:
    """Register the decorated function as the judge of an exercise.

    A judge takes the reader's answer, tries it with `expect`, and may return a sentence for those who got it right.
    `stub` is the answer as the lesson first has it. `solution` is a right one: a function, whose source is shown, a
    value, or text in `language`. The tests hold every exercise to both.
    """

    def register(judge: Judge) -> Judge:
        if name in _EXERCISES and _EXERCISES[name].judge.__module__ != judge.__module__:
            raise ValueError(f"{_EXERCISES[name].judge.__module__} already has an exercise {name!r}.")
        _EXERCISES[name] = Exercise(name, judge, hint, stub, solution, language)
        return judge

    return register


def names() -> list[str]:
    """The name of every exercise."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")
    return sorted(_EXERCISES)


def get(name: str) -> Exercise:
    if name not in _EXERCISES and name not in names():
        close = difflib.get_close_matches(str(name), names(), n=1)
        raise ValueError(f"There is no exercise {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
    return _EXERCISES[name]


def check(name: str, answer: object) -> Verdict:
    """Try an answer to an exercise."""
    return get(name).check(answer)


def hint(name: str) -> Html:
    """A push in the right direction."""
    return note(f"Hint: {get(name).hint}")


def solution(name: str) -> Html:
    """One right answer, as a cell to paste."""
    found = get(name)
    return as_cell(name, found.solution, found.language)


def _returning(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """`function`, except that a missing `return` is named before a judge trips over the None."""

    def checked(*args: object) -> _Result:
        result = function(*args)
        expect(result is not None, "Your function returned nothing. Is a `return` missing?")
        return result

    return checked


def _last_line(error: Exception, answer: object) -> str:
    """The last line of the reader's own function that the error passed through."""
    file = answer.__code__.co_filename if inspect.isfunction(answer) else None
    lines = [frame.line for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f" at `{lines[-1]}`" if lines and lines[-1] else ""
