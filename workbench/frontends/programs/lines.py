"""From a call's addresses to the lines of host code that made it."""

import functools
import os
import re
import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path

from workbench import sim
from workbench.frontends.programs.build import binutil
from workbench.runtime import toolkit
from workbench.runtime.compile.sources import read_text

_END = 0  # an offset that has no line, to mark the end of an answer
# nvcc records each byte of a name that is not ASCII as three octal digits, with no backslash. This is one character.
_IN_OCTAL = re.compile(r"3[0-3][0-7]2[0-7]{2}|3[45][0-7](?:2[0-7]{2}){2}|36[0-4](?:2[0-7]{2}){3}")


def _real_name(recorded: str) -> str:
    def character(digits: re.Match[str]) -> str:
        return os.fsdecode(bytes(int(byte, 8) for byte in re.findall("...", digits[0])))

    return os.path.normpath(recorded if os.path.isfile(recorded) else _IN_OCTAL.sub(character, recorded))


class Texts(dict[str, str]):
    """Source files by name, each read when it is first asked for."""

    def __missing__(self, name: str) -> str:
        self[name] = read_text(Path(name)) if os.path.isfile(name) else ""
        return self[name]

    def line(self, place: sim.Location) -> str:
        return "".join(self[place.file].split("\n")[place.line - 1 : place.line]).strip()


class Lines:
    """`own` has the files that the command named, and `given` the text of those that are not on the disk."""

    def __init__(self, executable: Path, own: Collection[Path], given: Mapping[str, str]) -> None:
        self.texts, self._own, self.given = Texts(given), {str(path.absolute()) for path in own} | {*given}, given
        self._libraries = ("/usr/include/", "/usr/lib/", f"{Path(toolkit.program('nvcc')).resolve().parents[1]}/")
        command = [binutil("addr2line"), "--addresses", "--inlines", "-e", str(executable)]
        self._reader = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0
        )
        self._at = functools.cache(self._look_up)

    def close(self) -> None:
        with self._reader:
            self._reader.kill()

    def callers(self, frames: tuple[int, ...]) -> list[sim.Location]:
        """Innermost first, and none of them in the toolkit's or the system's headers."""
        return list(dict.fromkeys(filter(None, (place for frame in frames for place in self._at(frame)))))

    def is_librarys(self, frames: tuple[int, ...]) -> bool:
        """Whether the call itself stands in a header of the toolkit's, such as Thrust's."""
        return next((place is None for frame in frames for place in self._at(frame)), False)

    def place(self, frames: tuple[int, ...]) -> sim.Location:
        """The one line to name: the innermost in a file of the command's, where there is one."""
        callers = self.callers(frames)
        return next((place for place in callers if place.file in self._own), [*callers, sim.Location("?", 0)][0])

    def _look_up(self, offset: int) -> list[sim.Location | None]:
        """The line, and those that it was inlined into. None stands for a library's."""
        assert self._reader.stdin and self._reader.stdout
        self._reader.stdin.write(f"{offset:#x}\n{_END:#x}\n".encode())
        self._reader.stdin.flush()
        places: list[sim.Location | None] = []
        for line in map(os.fsdecode, self._reader.stdout):
            if re.fullmatch(r"0x0+\n", line):
                self._reader.stdout.readline()
                break
            if found := re.match(r"(.+):([1-9]\d*)(?: \(discriminator \d+\))?$", line):
                name = _real_name(found[1])
                if os.path.basename(name) in self.given:
                    places.append(sim.Location(os.path.basename(name), int(found[2])))
                elif os.path.realpath(name).startswith(self._libraries):
                    places.append(None)
                elif os.path.isfile(name):
                    places.append(sim.Location(name, int(found[2])))
        return places
