"""Splits C++ into its top-level declarations, by their brackets alone. It needs no headers, and accepts any text."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_UNREAD = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|R"(\w{0,16})\(.*?(?:\)\1"|\Z)|"(?:\\.|[^"\\\n])*+"?|'(?:\\.\w*|[^'\n])'""",
    re.DOTALL,
)
DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
_SCOPE = re.compile(r"\s*+(?:(?:inline\s++)?namespace\b\s*+([\w:]*+)|extern)\s*+")
_CALL = re.compile(r"\s*+(\w++)\s*+\(")
# After a closing brace: an initialiser's comma, a constructor's body, or the variables of a new type.
_GOES_ON = re.compile(r"\s*+[,;{(]|[ \t\w*,\[\]]{0,200};")
_TYPEDEF = re.compile(r"\s*+typedef\b")
_DEEPEST = 256  # Namespaces. Past that, names come out wrong, and the time stays linear.
_ATTRIBUTE = re.compile(r"(?<!\w)(?:__\w+__|alignas|decltype|noexcept)\s*+\(\)")
# A name and its parameters, and then only what may follow a function's.
_FUNCTION = re.compile(r"(?<![\w:~])([\w:~]++)\s*+\(\)(?:\s|const\b|noexcept\b)*+(?:$|;|:|->|requires\b)")


@dataclass(frozen=True)
class Declaration:
    start: int
    code: str
    """Without comments, literals and directives."""
    namespaces: tuple[str, ...]

    @cached_property
    def head(self) -> str:
        """What comes before the body, with nothing inside its round brackets."""
        return emptied(self.code, "(", ")").partition("{")[0]

    @cached_property
    def function(self) -> str | None:
        """The name before the parameters, with its qualifiers. None unless this looks like a function."""
        head = _ATTRIBUTE.sub(" ", emptied(self.head, "<", ">").replace("<>", ""))
        found = _FUNCTION.search(head.partition("=")[0])
        return found and found[1]


class Declared(NamedTuple):
    name: str
    """With its namespaces."""
    is_template: bool


def blank(text: str) -> str:
    """Spaces, with the text's length and line ends."""
    return "\n".join(" " * len(line) for line in text.split("\n"))


def without_comments(source: str) -> str:
    """With spaces in place of comments and literals."""
    return _UNREAD.sub(lambda match: blank(match[0]), source)


def emptied(text: str, opening: str, closing: str) -> str:
    """Without what stands between these brackets. A closing one with no partner, as in `->`, is text."""
    depth, kept = 0, []
    for piece in re.split(f"([{opening}{closing}])", text):
        depth -= piece == closing and depth > 0
        if depth == 0:
            kept.append(piece)
        depth += piece == opening
    return "".join(kept)


def split(source: str, statements: Container[str] = ()) -> Iterator[Declaration]:
    """Each declaration in turn. A call of one of the macros in `statements` is one in itself."""
    code = DIRECTIVE.sub(lambda match: blank(match[0]), without_comments(source))
    scopes: tuple[str, ...] = ()
    start = depth = 0
    opened = False
    for match in re.finditer(r"[{}();]", code):
        mark, end = match[0], match.end()
        if mark in "({" and not opened:
            opened, call, is_typedef = True, _CALL.match(code, start), _TYPEDEF.match(code, start)
            if mark == "{" and (scope := _SCOPE.fullmatch(code, start, match.start())):
                scopes, start, opened = (*scopes[:_DEEPEST], scope[1] or ""), end, False
                continue
        if mark in ")}" and not depth:
            scopes, start, opened = scopes[:-1], end, False
            continue
        depth += (mark in "({") - (mark in ")}")
        if not depth and (
            mark == ";"
            or (mark == "}" and not is_typedef and not _GOES_ON.match(code, end))
            or (mark == ")" and call and call[1] in statements and not _GOES_ON.match(code, end))
        ):
            yield Declaration(start, code[start:end], scopes)
            start, opened = end, False
    if code[start:].strip():
        yield Declaration(start, code[start:], scopes)


def declared_kernels(source: str) -> list[Declared]:
    """The `__global__` functions that the text spells out. Those made by macros are not found."""
    kernels = [
        Declared("::".join([*filter(None, each.namespaces), name]), bool(re.search(r"\btemplate\b", each.head)))
        for each in split(source)
        if "{" in each.code and "__global__" in each.head and (name := each.function)
    ]
    return list(dict.fromkeys(kernels))
