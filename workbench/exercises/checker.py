"""Registers exercises, and judges answers to them."""

import difflib
import importlib
import inspect
import pkgutil
import textwrap
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import workbench as wb
from workbench.viz.excerpts import code
from workbench.viz.faults import fault
from workbench.viz.notes import Html, note

Judge = Callable[[Any], str | None]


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

    def __bool__(self) -> bool:
        return self.passed

    def _note(self) -> Html:
        return note(f"Correct. {self.message}", "good") if self else note(f"Not yet. {self.message}", "bad")

    def __repr__(self) -> str:
        return self._note().text

    def _repr_html_(self) -> str:
        if self.fault:
            return note("Not yet. The kernel faulted.", "bad").html + fault(self.fault).html
        return self._note().html


@dataclass(frozen=True)
class Exercise:
    name: str
    judge: Judge
    hint: str
    stub: Any
    solution: Any
    language: str

    def check(self, answer: Any) -> Verdict:
        if answer is None or answer is ...:
            return Verdict(False, "Fill in your answer, then run the cell again.")
        try:
            return Verdict(True, self.judge(_returning(answer) if inspect.isfunction(answer) else answer) or "")
        except wb.KernelFault as error:
            return Verdict(False, str(error), error)
        except (WrongAnswer, wb.CompileError) as error:
            return Verdict(False, str(error))
        except Exception as error:
            return Verdict(False, f"Trying your answer raised {type(error).__name__}{_place(error, answer)}: {error}")


_EXERCISES: dict[str, Exercise] = {}


def exercise(name: str, *, hint: str, stub: Any, solution: Any, language: str = "text") -> Callable[[Judge], Judge]:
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


def check(name: str, answer: Any) -> Verdict:
    """Try an answer to an exercise."""
    return get(name).check(answer)


def hint(name: str) -> Html:
    """A push in the right direction."""
    return note(f"Hint: {get(name).hint}")


def solution(name: str) -> Html:
    """One right answer."""
    found = get(name)
    if inspect.isfunction(found.solution):
        return code(textwrap.dedent(inspect.getsource(found.solution)), "python", title="A solution")
    if isinstance(found.solution, str):
        return code(found.solution, found.language, title="A solution")
    return code(repr(found.solution), "python", title="A solution")


def _returning(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, except that a missing `return` is named before a judge trips over the None."""

    def checked(*args: Any) -> Any:
        result = function(*args)
        expect(result is not None, "Your function returned nothing. Is a `return` missing?")
        return result

    return checked


def _place(error: Exception, answer: Any) -> str:
    """The last line of the reader's own function that the error passed through."""
    file = answer.__code__.co_filename if inspect.isfunction(answer) else None
    lines = [frame.line for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f" at `{lines[-1]}`" if lines and lines[-1] else ""
