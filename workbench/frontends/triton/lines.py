"""Gives each instruction of Triton's PTX the chain of Python lines that it came from.

Triton's `.loc` has only the innermost line, which is often in Triton's own library. The callers are in a comment:

    .loc 2 293 36    // standard.py:293:36 @[ softmax.py:5:21 @[ softmax.py:12:15 ] ]
"""

import ast
import functools
import linecache
import re
import sys
from pathlib import Path, PurePath

import triton

from workbench.sim.ptx import files_named, unescaped

Place = tuple[int, int, int]  # a file's number, a line and a column
_INLINED = re.compile(r"inlined_at (\d+) (\d+) (\d+)")
# Within it, later releases count the lines of the assembly as if they were the Python file's.
_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOC = re.compile(r"^[ \t]*\.loc\s+(\d+)\s+(\d+)\s+(\d+)([^\n]*)$", re.MULTILINE)
_CALLER = re.compile(r"@\[ (.+?):(\d+)(?::(\d+))?(?= @\[| \])")
_PLACE_IN_IR = re.compile(r'loc\("([^"]+)":(\d+):(\d+)\)')
_LIBRARY = tuple(str(Path(triton.__file__).parent / folder) for folder in ("language", "experimental"))


def with_callers(ptx: str, ir: str) -> tuple[str, dict[str, str]]:
    """The PTX with its chains in NVIDIA's form, and the text of the files in them.

    Two kinds of line are left out: those of Triton's library, and `gl.warp_specialize`, since each of its partitions
    is a program of its own. `ir` is the kernel's TTGIR, which tells apart two files of one name.
    Each instruction stays on its line of the PTX, by which the machine code names it.
    """
    files = files_named(ptx)
    numbers = {PurePath(file).name: number for number, file in files.items()}
    by_path = {file: number for number, file in files.items()}
    places = ((unescaped(file), line, column) for file, line, column in _PLACE_IN_IR.findall(ir))
    exact = {(PurePath(file).name, *rest): by_path[file] for file, *rest in places if file in by_path}
    texts = {number: "".join(linecache.getlines(file)) for number, file in files.items()}
    forks = {number: _forks(text) for number, text in texts.items()}

    def callers(comment: str) -> list[Place]:
        found = _CALLER.findall(comment)[::-1]
        return [(exact.get((name, at, col), numbers.get(name, 0)), int(at), int(col or 0)) for name, at, col in found]

    latest: dict[Place | str, tuple[Place, ...]] = {}  # the last chain that ended at a place, or that a `.loc` had
    previous: tuple[Place, ...] = ()

    def spell(loc: re.Match[str]) -> str:
        nonlocal previous
        place = int(loc[1]), int(loc[2]), int(loc[3])
        if inlined := _INLINED.search(loc[4]):  # Later releases write NVIDIA's form, which spells out a chain once.
            caller = int(inlined[1]), int(inlined[2]), int(inlined[3])
            repeated = loc[0] in latest and previous[-1] != caller
            previous = latest[loc[0]] if repeated else (*latest.get(caller, [caller]), place)
        else:
            previous = (*callers(loc[4]), place)
        latest[place] = latest[loc[0]] = previous
        return users_part(previous)

    @functools.cache
    def users_part(chain: tuple[Place, ...]) -> str:
        known = [place for place in chain if place[0] in files]
        own = [place for place in known if place[1] and not files[place[0]].startswith(_LIBRARY)] or known
        while len(own) > 1 and own[0][1] in forks[own[0][0]]:
            del own[0]
        spelt = [" ".join(map(str, place)) for place in own]
        inlined = ["", *(f", inlined_at {caller}" for caller in spelt)]
        return "".join(f"\t.loc {place}{caller}" for place, caller in zip(spelt, inlined, strict=False))

    ptx = _LOC.sub(spell, _ASSEMBLY.sub(lambda block: _LOC.sub("", block[0]), ptx))
    names = {number: _cell_name(file) or file for number, file in files.items()}
    for number in (number for number in files if names[number] != files[number]):
        ptx = re.sub(rf'(\.file\s+{number}\s+)".*"', rf'\1"{names[number]}"', ptx)
    return ptx, {names[n]: text for n, text in texts.items() if text and not files[n].startswith(_LIBRARY)}


def _forks(text: str) -> set[int]:
    """The lines that stand as a partition's caller: a call of `warp_specialize`, or for a worker the kernel's `def`."""
    try:
        nodes = list(ast.walk(ast.parse(text))) if "warp_specialize(" in text else []
    except SyntaxError:
        return set()
    lines = {node.lineno for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("warp_specialize"):
            lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return lines


def _cell_name(file: str) -> str | None:
    """Such as "In[5]", as tracebacks call a notebook's cell."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    named = shell and shell.compile.format_code_name(file)
    return named[1] if named else None
