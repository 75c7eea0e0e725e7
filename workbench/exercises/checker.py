"""Registers exercises, and judges answers to them."""

import difflib
import importlib
import inspect
import pkgutil
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import workbench as wb
from workbench.exercises.solutions import as_cell
from workbench.viz.debug.faults import fault
from workbench.viz.grid.grid import Grid
from workbench.viz.notes import Html, note

Judge = Callable[..., str | None]
"""Takes an answer, of whatever type its exercise asks for."""
_Result = TypeVar("_Result")


class WrongAnswer(Exception):
    """Raised by `expect`, with what the reader should be told, and perhaps shown."""

    def __init__(self, message: str, picture: Grid | None = None) -> None:
        super().__init__(message)
        self.picture = picture


def expect(condition: object, otherwise: str) -> None:
    """Inside a judge: unless `condition` holds, the answer is wrong, and `otherwise` says how."""
    if not condition:
        raise WrongAnswer(otherwise)


def show(*parts: Html | Grid) -> None:
    """Display each part as an output of its own, so that a grid among them hovers."""
    from IPython.display import display

    display(*parts)


def folded(sections: Iterable[tuple[str, Html]]) -> Html:
    """Titles, and what opens under each. They are plain HTML, so they need no kernel, script or trust."""
    html = "".join(
        f'<details class="wb-help" style="margin:2px 0;max-width:900px"><summary style="cursor:pointer;'
        f'font-size:13px">{title}</summary>{content.html}</details>'
        for title, content in sections
    )
    return Html(html, "")


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the answer is right. A wrong answer is a verdict and never a traceback, so Run All goes on."""

    passed: bool
    message: str
    fault: wb.KernelFault | None = None
    help: tuple[tuple[str, Html], ...] = ()
    """Titles, and what opens under each."""
    picture: Grid | None = None
    """A kernel's wrong result, beside the right one."""

    def __bool__(self) -> bool:
        return self.passed

    def _note(self) -> Html:
        return note(f"Correct. {self.message}", "good") if self else note(f"Not yet. {self.message}", "bad")

    def __repr__(self) -> str:
        return self._note().text

    def _repr_html_(self) -> str:
        parts = [note("Not yet. The kernel faulted.", "bad"), fault(self.fault)] if self.fault else [self._note()]
        return "".join([*(part.html for part in parts), folded(self.help).html])

    def _ipython_display_(self) -> None:
        if self.picture is None:
            raise NotImplementedError  # IPython then takes the HTML.
        show(self._note(), self.picture, folded(self.help))


@dataclass(frozen=True)
class Exercise:
    name: str
    judge: Judge
    hint: str | Sequence[str]
    """One hint, or several that each give more away."""
    stub: object
    solution: object
    language: str

    @property
    def hints(self) -> list[tuple[str, Html]]:
        if isinstance(self.hint, str):
            return [("A hint", note(self.hint))]
        return [(f"Hint {number} of {len(self.hint)}", note(text)) for number, text in enumerate(self.hint, 1)]

    def solved(self, answer: object = None) -> Html:
        # Under the reader's own name for it, the solution also serves any other line that calls their function.
        called = answer.__name__ if inspect.isfunction(answer) and answer.__name__.isidentifier() else ""
        return as_cell(self.name, self.solution, self.language, called)

    def check(self, answer: object, launch: Callable[..., object] | None = None) -> Verdict:
        verdict = self._verdict(answer, launch)
        return replace(verdict, help=(*(() if verdict else self.hints), ("A solution", self.solved(answer))))

    def judged(self, answer: object, launch: Callable[..., object] | None) -> str | None:
        """What a right answer is told. A wrong one raises."""
        return self.judge(answer) if launch is None else self.judge(answer, launch)

    def _verdict(self, answer: object, launch: Callable[..., object] | None) -> Verdict:
        if answer is None or answer is ...:
            return Verdict(False, "Fill in your answer, then run the cell again.")
        try:
            return Verdict(
                True, self.judged(_returning(answer) if inspect.isfunction(answer) else answer, launch) or ""
            )
        except wb.KernelFault as error:
            return Verdict(False, str(error), error)
        except WrongAnswer as error:
            return Verdict(False, str(error), picture=error.picture)
        except wb.CompileError as error:
            return Verdict(False, str(error))
        except Exception as error:
            raised = type(error).__name__ + _last_line(error, launch or answer)
            return Verdict(False, f"Trying your answer raised {raised}: {error}")


_EXERCISES: dict[str, Exercise] = {}


def register(new: Exercise) -> None:
    if new.name in _EXERCISES and _EXERCISES[new.name].judge.__module__ != new.judge.__module__:
        raise ValueError(f"{_EXERCISES[new.name].judge.__module__} already has an exercise {new.name!r}.")
    _EXERCISES[new.name] = new


def exercise(
    name: str, *, hint: str | Sequence[str], stub: object, solution: object, language: str = "text"
) -> Callable[[Judge], Judge]:
    """Register the decorated function as the judge of an exercise.

    A judge takes the reader's answer, tries it with `expect`, and may return a sentence for those who got it right.
    `hint` is one text, or several steps. `stub` is the answer as the lesson first has it. `solution` is a right one: a
    function, whose source is shown, a value, or text in `language`. The tests hold every exercise to both.
    """

    def decorate(judge: Judge) -> Judge:
        register(Exercise(name, judge, hint, stub, solution, language))
        return judge

    return decorate


def names() -> list[str]:
    """The name of every exercise."""
    for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        importlib.import_module(module.name)
    return sorted(_EXERCISES)


def get(name: str) -> Exercise:
    if name not in _EXERCISES and name not in names():
        close = difflib.get_close_matches(str(name), names(), n=1)
        raise ValueError(f"There is no exercise {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
    return _EXERCISES[name]


def check(name: str, answer: object, launch: Callable[..., object] | None = None) -> Verdict:
    """Try an answer to an exercise. A kernel may come with the function that launches it, as the lesson shows."""
    return get(name).check(answer, launch)


def hint(name: str) -> Html:
    """A push in the right direction. Further steps, if there are any, are folded under it."""
    (_, first), *rest = get(name).hints
    shown = note(f"Hint: {first.text}")
    return Html(shown.html + folded(rest).html, shown.text)


def solution(name: str) -> Html:
    """One right answer, as a cell to paste."""
    return get(name).solved()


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
