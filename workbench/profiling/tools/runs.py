"""What a run of each tool shares: a private folder to work in, and a place to keep its report."""

import contextlib
import itertools
import shutil
import signal
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from workbench.profiling.errors import ProfileError
from workbench.profiling.results import stored
from workbench.profiling.results.report import Report
from workbench.profiling.tools import jobs, programs

R = TypeVar("R", bound=Report)
_SUFFIXES = (
    ".nsys-rep",
    ".sqlite",
    ".ncu-rep",
    ".ncu-repz",
    ".data",
    ".csv",
    ".json",
)  # which the kept files get anyway


@contextlib.contextmanager
def workspace(tool: str, output: stored.PathLike | None) -> Iterator[tuple[Path, Path]]:
    """A folder that only this user can read, removed afterwards; and the stem of the files to keep."""
    if tool in programs.CURES:
        programs.require(tool)
    stem = Path(output or Path("profiles", tool)).expanduser()
    stem = stem / tool if stem.is_dir() else stem
    stem = stem.with_suffix("") if stem.suffix in _SUFFIXES else stem
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=stem.parent).close()
    except OSError as error:
        raise ProfileError(
            f"Reports cannot be kept in {stem.parent} ({error.strerror}). Name another output."
        ) from None
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        yield Path(folder), stem


def keep(files: Sequence[Path], stem: Path) -> list[Path]:
    """Copies `files` to `stem` with their suffixes, numbering the name if it is taken: no report is overwritten."""
    for number in itertools.count(1):
        kept = [Path(f"{stem}{f'-{number}' if number > 1 else ''}{file.suffix}") for file in files]
        if not any(path.exists() for path in kept):
            with contextlib.suppress(FileExistsError):
                kept[0].touch(exist_ok=False)  # claims the name against another process
                break
    for file, path in zip(files, kept, strict=True):
        shutil.copy(file, path)
    return kept


def check_program(done: programs.Finished, folder: Path, kept: Sequence[Path] = ()) -> None:
    """Raises unless the profiled code ran to its end. The figures of half a run would pass for those of a whole one."""
    number = -done.status if done.status < 0 else done.status - 128  # as Python and as a shell report a signal
    if number in signal.valid_signals():
        what = f"crashed: {signal.strsignal(number)}"
    elif done.status:
        what = f"failed, with exit status {done.status}"
    elif jobs.ended_early(folder):
        what = "ended its process before it had finished"
    else:
        return
    saved = f" What was recorded until then is in {kept[0]}." if kept else ""
    raise ProfileError(f"The profiled code {what}.{saved}\n{done.output}")


def measured(report: R, kept: Sequence[Path]) -> R:
    """Marks a report that was read from a file as made just now."""
    report.files, report.where = kept, report.where.replace("Recorded", "Measured", 1)
    return report
