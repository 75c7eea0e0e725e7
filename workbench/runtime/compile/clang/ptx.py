"""Puts clang's PTX in the form that NVRTC's has, which is the one that the rest of the workbench reads."""

import re
from collections.abc import Callable

from workbench.sim.ptx.flow import reachable

NAME = "__wb_entry"
"""With a number, a variable that the compiler fills with the mangled name of a kernel or of its signature's probe."""

_NAMED = re.compile(rf"^.*\b{NAME}(\d+) = ([\w$]+);\n", re.MULTILINE)
_ANNOUNCED = re.compile(r"^(?:\.extern \.\w+ _Z\d+__wb_(?:text|signature)I|(?:\.\w+ )?\.entry )[^;{]*;\n", re.MULTILINE)
_TEXT = re.compile(r"_Z9__wb_textI(?:TpTnc)?J((?:Lc\d+E)*)EEvv")
_FUNCTION = re.compile(
    r"^(?:\.\w+ )?\.func\s+(?:\([^)]*\) )?([\w$]+)[^;{]*+(?:;|\{.*?-- End function\n\})\n", re.MULTILINE | re.DOTALL
)
_LOC = re.compile(r"^\t\.loc\t.*?// (.*)$", re.MULTILINE)
_FILE = re.compile(r"^\t\.file\t.*\n", re.MULTILINE)
_REMARK = re.compile(r"^[ \t]*//(?! (?:begin|end) inline asm).*\n|^\$L__tmp\d+:\n", re.MULTILINE)


def names(ptx: str) -> list[bytes]:
    """In the order of their variables' numbers."""
    return [name.encode() for _, name in sorted(_NAMED.findall(ptx), key=lambda found: int(found[0]))]


def normalized(ptx: str, short_name: Callable[[str], str]) -> str:
    """`short_name` gives the name under which a source file is shown."""
    ptx = _ANNOUNCED.sub("", _NAMED.sub("", ptx)).replace("%%", "%")  # Inline PTX with no operands keeps its escapes.
    ptx = _TEXT.sub(lambda name: bytes(map(int, re.findall(r"\d+", name[1]))).decode(), ptx)
    return _with_inlined_calls(_REMARK.sub("", _without_unused_functions(ptx)), short_name)


def _without_unused_functions(ptx: str) -> str:
    """clang keeps a copy of each function that it has inlined, for a linker that never comes."""
    texts: dict[str, str] = {}
    for function in _FUNCTION.finditer(ptx):
        texts[function[1]] = texts.get(function[1], "") + function[0]

    def named_in(text: str) -> set[str]:
        return texts.keys() & re.findall(r"[\w$]+", re.sub("//.*", "", text))

    used = reachable(named_in(_REMARK.sub("", _FUNCTION.sub("", ptx))), lambda name: named_in(texts[name]))
    return _FUNCTION.sub(lambda function: function[0] * (function[1] in used), ptx)


def _with_inlined_calls(ptx: str, short_name: Callable[[str], str]) -> str:
    """clang names the calls that a line was inlined through only in a comment: `a.cuh:3:9 @[ k.cu:12:5 ]`."""
    numbers: dict[str, int] = {}

    def spelled_out(loc: re.Match[str]) -> str:
        lines, caller = [], ""
        for file, line, column in reversed(re.findall(r"(.+?):(\d+)(?::(\d+))?(?: @\[ |[ \]]*$)", loc[1])):
            place = f"{numbers.setdefault(file, len(numbers) + 1)} {line} {column or 0}"
            lines.append(f"\t.loc\t{place}{caller}")
            caller = f", function_name $L__inlined, inlined_at {place}"
        return "\n".join(lines)

    ptx = _LOC.sub(spelled_out, _FILE.sub("", ptx))
    files = "".join(f'\t.file\t{number} "{short_name(file)}"\n' for file, number in numbers.items())
    return f"{ptx}{files}\t.section\t.debug_str\n\t{{\n$L__inlined:\n.b8 0\n\t}}\n"
