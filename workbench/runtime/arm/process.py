"""Runs one call in a process of its own, so that a crash is a message. support/program.c is the other side."""

import contextlib
import itertools
import mmap
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench.runtime.arm.machines import Machine
from workbench.runtime.arm.prototypes import MAX_ARGUMENTS
from workbench.runtime.errors import ToolMissing
from workbench.sim import overlapping
from workbench.sim.printf import Scalar, formatted

PAGE = 1 << 16  # The largest that an Arm system uses.
GUARD = 1 << 24  # Bytes that fault, between two arrays. They take no memory or disk.
POISON = 0xFF  # Fills the page before an array's start. As floats, these bytes are NaN.

_PRINTF = re.compile(r"\0P([^\0]*(?:\0=[^\0]*)*)\0;")  # What support/printf.c writes for one call.
_CALL = np.dtype(
    [
        *((name, "<i8") for name in ("function", "pointers", "probe_area", "n_regions")),
        ("regions", "<i8", (MAX_ARGUMENTS + 1, 3)),
        ("values", "<i8", (MAX_ARGUMENTS + 1,)),
        *((name, "<i8") for name in ("base", "finished", "signal", "place", "in_callee", "address", "sp", "svcr")),
        *(("line", "<i8"), ("file", "S256"), ("condition", "S1024")),
    ]
)


@dataclass
class Placed:
    """An array argument, and where its copy lies in the file."""

    name: str
    array: np.ndarray
    writable: bool
    offset: int = 0

    @property
    def bytes(self) -> np.ndarray:
        return np.asarray(self.array).reshape(-1).view(np.uint8)


class Process:
    """A call, laid out in `folder`. Each array ends where its pages do, so the first byte past it faults.

    With `guard_starts`, each starts where its pages do, so the last byte before it faults.
    """

    def __init__(
        self, folder: Path, function: int, arguments: Sequence[Placed | bytes], probe_bytes: int, guard_starts: bool
    ) -> None:
        self.folder, self.output = folder, ""
        self.arrays = [argument for argument in arguments if isinstance(argument, Placed)]
        regions, end = [], PAGE
        for numbers in overlapping({i: placed.array for i, placed in enumerate(self.arrays)}):
            group = [self.arrays[i] for i in numbers]  # Their copies must share memory too.
            low = group[0].array.ctypes.data
            size = max(p.array.ctypes.data + p.array.nbytes for p in group) - low
            start, end = end + GUARD, end + GUARD + _whole_pages(size)
            for placed in group:
                placed.offset = (start if guard_starts else end - size) + placed.array.ctypes.data - low
            regions.append((start, end - start, mmap.PROT_READ | mmap.PROT_WRITE * any(p.writable for p in group)))
        area = end + GUARD
        regions.append((area, _whole_pages(probe_bytes + 1), mmap.PROT_READ | mmap.PROT_WRITE))

        # The file has holes. Its pages are written first: filling one through the map, on a full disk, ends Python.
        with (folder / "call").open("wb") as file:
            for start, size, _ in [(0, PAGE, 0), *regions]:
                file.seek(start)
                file.writelines(itertools.repeat(bytes(PAGE), size // PAGE))
        self._memory = np.memmap(folder / "call", np.uint8, "r+")
        self.probe_area = self._memory[area : area + probe_bytes]
        self.reply: np.void = self._memory[: _CALL.itemsize].view(_CALL)[0]
        self.reply["function"], self.reply["probe_area"], self.reply["n_regions"] = function, area, len(regions)
        self.reply["regions"][: len(regions)] = regions
        for i, argument in enumerate(arguments):
            if isinstance(argument, Placed):
                self.reply["pointers"] |= 1 << i
            value = argument.offset if isinstance(argument, Placed) else np.frombuffer(argument.ljust(8, b"\0"), "<i8")
            self.reply["values"][1 + i : 2 + i] = value
        self._margins = [(self._first_after(start), start) for start, *_ in regions[:-1]]
        for placed, start in self._margins:
            self._memory[start : placed.offset] = POISON
        for placed in self.arrays:
            self._copy_of(placed)[:] = placed.bytes

    def _first_after(self, offset: int) -> Placed:
        return min((placed for placed in self.arrays if placed.offset >= offset), key=lambda placed: placed.offset)

    def _copy_of(self, placed: Placed) -> np.ndarray:
        return self._memory[placed.offset : placed.offset + placed.array.nbytes]

    @contextlib.contextmanager
    def started(self, program: bytes, machine: Machine, options: Sequence[str] = ()) -> Iterator[subprocess.Popen]:
        """The running process, which is ended on leaving. `options` are QEMU's."""
        path = self.folder / "program"
        path.write_bytes(program)
        path.chmod(0o700)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("QEMU_")}
        with (self.folder / "output").open("wb") as output:
            command = [*machine.emulator, *options, str(path), "call"]
            running = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=self.folder, env=environment
            )
        try:
            yield running
        finally:
            running.kill()
            running.wait()
            self.output = _PRINTF.sub(_printed, (self.folder / "output").read_text(errors="replace"))

    def run(self, program: bytes, machine: Machine, timeout: float | None, waiting: Callable[[], None]) -> int:
        """Returns the exit status. After `timeout` seconds, SIGTERM has the program say where it is."""
        deadline = time.monotonic() + (timeout or float("inf"))
        with self.started(program, machine) as running:
            while (status := _wait(running, 0.25)) is None and time.monotonic() < deadline + 5:
                waiting()
                if time.monotonic() > deadline and self.reply["base"]:
                    running.terminate()
        if not self.reply["base"]:
            raise ToolMissing(f"The program did not start on {machine.where}. {self.output}".strip())
        return running.returncode if status is None else status

    def written_before(self) -> tuple[Placed, int] | None:
        """An array before whose start the call wrote, and how many bytes before."""
        for placed, start in self._margins:
            changed = np.flatnonzero(self._memory[start : placed.offset] != POISON)
            if changed.size:
                return placed, placed.offset - start - int(changed[0])
        return None

    def copy_back(self) -> None:
        for placed in self.arrays:
            if placed.writable:
                placed.bytes[:] = self._copy_of(placed)


@contextlib.contextmanager
def prepared(
    function: int, arguments: Sequence[Placed | bytes], probe_bytes: int = 0, guard_starts: bool = False
) -> Iterator[Process]:
    with tempfile.TemporaryDirectory(prefix="sme-") as folder:
        yield Process(Path(folder), function, arguments, probe_bytes, guard_starts)


def _printed(call: re.Match[str]) -> str:
    fields = iter(call[1].split("\0="))

    def take(kind: type[Scalar]) -> Scalar:
        return kind.from_buffer_copy(bytes.fromhex(next(fields))[::-1])

    return formatted(next(fields), take, lambda: next(fields))


def _wait(running: subprocess.Popen, seconds: float) -> int | None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        return running.wait(seconds)
    return None


def _whole_pages(size: int) -> int:
    return -(-size // PAGE) * PAGE
