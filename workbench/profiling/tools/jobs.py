"""What a tool profiles: a command, or a Python function. nsys, ncu and perf must start the process that they watch,
so a function is pickled with all that it uses, and run in a fresh interpreter."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import marshal
import os
import pickle
import shlex
import shutil
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import cast

import cloudpickle
import numpy as np

from workbench.profiling.errors import ProfileError
from workbench.profiling.ranges import CAPTURE
from workbench.profiling.timing import clocks, operands
from workbench.profiling.tools import python_frames, triton_kernels
from workbench.profiling.tools.cells import Cell
from workbench.runtime.arrays import kind_of

Target = Callable[..., object] | Sequence[str | os.PathLike[str]] | str

_BOOTSTRAP = "import pickle, sys; f = open(sys.argv.pop(), 'rb'); sys.path[:] = pickle.load(f); pickle.load(f)()"
_JOB, _ENDED = "job.pickle", "job.ended"


@dataclass(frozen=True)
class Job:
    """Warms a function up, then calls it once inside the range `CAPTURE`, which marks the part that counts."""

    function: Callable[..., object]
    args: tuple[object, ...]
    warmup: int
    perf_pipes: tuple[str, str] | None = None
    ended: str | None = None  # a file to make once the function has returned
    stack_log: str | None = None  # a file for the log of Python's stacks

    def copy(self) -> Job:
        """The job as another process would get it, for a profiler that runs in this one."""
        return pickle.loads(pickled(self))

    def warm_up(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            for _ in range(self.warmup):
                self.function(*self.args)
        clocks.wait_for_gpu()

    def __call__(self) -> None:
        faulthandler.enable(all_threads=False)  # a crash names its line
        try:
            self.warm_up()
            log = python_frames.Log()
            with _perf_counting(*self.perf_pipes) if self.perf_pipes else _capturing():
                with python_frames.logged(log) if self.stack_log else contextlib.nullcontext():
                    self.function(*self.args)
                clocks.wait_for_gpu()
        except Exception as error:
            report = traceback.TracebackException.from_exception(error)
            report.stack[:] = [frame for frame in report.stack if Path(frame.filename).parent != Path(__file__).parent]
            sys.exit("".join(report.format()))  # the user's frames, without ours
        if self.stack_log:
            Path(self.stack_log).write_bytes(pickle.dumps(log))
        if self.ended:
            Path(self.ended).touch()


@contextlib.contextmanager
def _capturing() -> Iterator[None]:
    import nvtx

    opened = nvtx.start_range(CAPTURE, domain="workbench")  # not push and pop: other threads may launch too
    try:
        yield
    finally:
        nvtx.end_range(opened)


@contextlib.contextmanager
def _perf_counting(control: str, answer: str) -> Iterator[None]:
    with open(control, "wb", buffering=0) as orders, open(answer, "rb", buffering=0) as answers:
        orders.write(b"enable\n")
        answers.read(16)
        try:
            yield
        finally:
            orders.write(b"disable\n")
            answers.read(16)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> object:
        # NumPy and CuPy would make a transposed array or a slice contiguous, and another kernel would be profiled.
        plain = kind_of(value) in ("numpy", "cupy") and type(value).__name__ == "ndarray"
        if plain and not (array := cast(np.ndarray, value)).flags.c_contiguous and not array.dtype.hasobject:
            return operands.from_span, operands.span_of(array)
        if isinstance(value, CodeType):  # cloudpickle drops its file's name, by which Triton finds a kernel's source.
            return marshal.loads, (marshal.dumps(value),)
        return triton_kernels.reduced(value) or super().reducer_override(value)


def pickled(job: Job) -> bytes:
    """`job` with copies of all that it uses, or an error that names what cannot be copied."""

    def dump(value: object) -> bytes:
        buffer = io.BytesIO()
        _Pickler(buffer).dump(value)
        return buffer.getvalue()

    try:
        return dump(job)
    except Exception as error:
        culprit = "The function, or an argument or variable that it uses,"
        for name, value in job.function.variables.items() if isinstance(job.function, Cell) else ():
            try:
                dump(value)
            except Exception:
                culprit = f"The variable `{name}`, a {type(value).__name__},"
                break
        raise ProfileError(
            f"{culprit} cannot be copied to the profiled process ({error}). Create it inside the profiled code."
        ) from None


def ended_early(folder: Path) -> bool:
    """Whether `command` put a function in `folder`, and the function has not returned."""
    return (folder / _JOB).exists() and not (folder / _ENDED).exists()


def command(
    target: Target,
    args: Sequence[object],
    warmup: int,
    folder: Path,
    perf_pipes: tuple[str, str] | None = None,
    stack_log: str | None = None,
) -> list[str]:
    """The words of the command that runs `target`. A function's pickle is put in `folder`."""
    if callable(target):
        file = folder / _JOB
        file.write_bytes(
            pickle.dumps(sys.path)
            + pickled(Job(target, tuple(args), warmup, perf_pipes, str(folder / _ENDED), stack_log))
        )
        return [sys.executable, "-c", _BOOTSTRAP, str(file)]
    if not isinstance(target, str | os.PathLike | list | tuple):
        raise TypeError(f"Pass a function (not its result) or a command to profile, not a {type(target).__name__}.")
    given = shlex.split(target) if isinstance(target, str) else [target] if isinstance(target, os.PathLike) else target
    words = [str(word) for word in (*given, *args)]
    program = shutil.which(words[0]) if words else None
    if not program:
        raise ProfileError(
            f"There is no program {words[0] if words else ''!r} to profile. No shell runs the command: name the "
            "program first, as in `python script.py`."
        )
    return [os.path.abspath(program), *words[1:]]
