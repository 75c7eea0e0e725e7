"""Where an instruction came from, and how to quote that place in a message."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

PTX_FILE = "PTX"  # the file name of instructions that carry no line information


def is_macro_call(line: str) -> bool:
    """Whether a line is only a macro that defines functions. A helper made there has that line, which tells nothing."""
    return bool(re.fullmatch(r"[A-Z_][A-Z0-9_]*\s*\(.*\)\s*;?\s*", line))


@dataclass(frozen=True)
class Location:
    """A source line, and the line that it was inlined into."""

    file: str
    line: int
    inlined_at: Location | None = None

    @property
    def frames(self) -> tuple[Location, ...]:
        """The kernel's own line first, then each helper that it calls, inward."""
        frames = [self]
        while frames[-1].inlined_at is not None:
            frames.append(frames[-1].inlined_at)
        return tuple(reversed(frames))

    @property
    def outermost(self) -> Location:
        return self.frames[0]

    @property
    def own(self) -> Location:
        """The line that has the instruction itself, as far as that is in the kernel's own file."""
        return [frame for frame in self.frames if frame.file == self.outermost.file][-1]

    def within(self, file: str | None) -> Location | None:
        """The innermost line in `file`, if there is one. With no file, the kernel's own line."""
        if file is None:
            return self.outermost
        return next((at for at in reversed(self.frames) if PurePath(at.file).name == PurePath(file).name), None)

    def __str__(self) -> str:
        return f"{PurePath(self.file).name}:{self.line}"


class Sources:
    """The text of the files that a kernel was compiled from."""

    def __init__(self, ptx: str, files: Mapping[str, str] | None) -> None:
        self._ptx, self._files = ptx, {} if files is None else files
        self._lines: dict[str, list[str]] = {}

    def file(self, name: str) -> str:
        return self._ptx if name == PTX_FILE else self._files.get(name) or self._files.get(PurePath(name).name, "")

    def text(self, file: str, line: int) -> str:
        """One line of a file, or "" when its text was not supplied."""
        return self._indented(file, line).strip()

    def _indented(self, file: str, line: int) -> str:
        if file not in self._lines:
            self._lines[file] = self.file(file).split("\n")
        lines = self._lines[file]
        return lines[line - 1] if 0 < line <= len(lines) else ""

    def helpers(self, location: Location) -> list[Location]:
        """The lines under the kernel's own that are worth showing, inward."""
        return [frame for frame in location.frames[1:] if not is_macro_call(self._indented(frame.file, frame.line))]

    def quote(self, location: Location) -> str:
        """The kernel's line and the helpers' lines under it, indented for a message."""
        return "\n".join(
            f"    {'in ' if depth else ''}{frame}  {self.text(frame.file, frame.line)}".rstrip()
            for depth, frame in enumerate([location.outermost, *self.helpers(location)])
        )
