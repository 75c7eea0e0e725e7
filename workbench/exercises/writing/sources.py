"""A stub and a solution, both from one source file.

An `#include "../parts/x.cuh"` is replaced by that file, so that the reader's cell has the whole kernel. The regions
that are named after the exercise are the reader's to write. So a part that the reader writes in one exercise is given
in those after it. A line `// stub: TEXT` after a region gives the stub that text, which it needs to compile.
"""

import re
from pathlib import Path

HOLE = "// YOUR CODE"
_PART = re.compile(r'^#include "(\.\./parts/[\w.]+)"\n', re.MULTILINE)
_REGION = re.compile(r"^( *)// region: (\w+)\n(.*?)^ *// endregion\n(?: *// stub: ([^\n]*)\n)?", re.M | re.DOTALL)


def _whole(path: Path, holes: str) -> str:
    def filled(region: re.Match[str]) -> str:
        indent, name, code, instead = region.groups()
        return "".join(f"{indent}{line}\n" for line in (HOLE, instead) if line) if name == holes else code

    return _PART.sub(lambda part: _whole(path.parent / part[1], holes), _REGION.sub(filled, path.read_text("utf-8")))


def stub(path: Path) -> str:
    return _whole(path, holes=path.stem)


def solution(path: Path) -> str:
    return _whole(path, holes="")
