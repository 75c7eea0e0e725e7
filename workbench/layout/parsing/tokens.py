"""Splits pasted text into numbers, names and punctuation, each with its position."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from ..core.tuples import LayoutError

MAX_TEXT = 100_000

_TOKEN = re.compile(
    r"""
    (?P<skip>[\s"'`]+ | //[^\n]* | \#[^\n]* | /\*[^*]*\*/ | \\(?=\r?\n) )
  | (?P<number>0[xX][0-9a-fA-F]+ | (?:(?:cute::)?_-?|-_?)?(?:[0-9]{31} | [0-9]++(?:[uU]?[lL]{0,2}|b)(?![^\W_o])))
  | (?P<mark>o(?![^\W\d_])(?!_[^\W\d]) | _(?![^\W\d]\w*|_))
  | (?P<name>!?[^\W\d]\w*(?:(?:::|\.)[^\W\d]\w*)*)
  | (?P<other>.)
    """,
    re.VERBOSE | re.DOTALL,
)
# What word processors, chat programs and typeset pages put in place of the plain characters.
_LOOKALIKES = {
    **dict.fromkeys("\u2212\u2010\u2011\u2013\u2014", "-"),
    **dict.fromkeys("\ufeff\u200b\u200c\u200d\u2060\u2018\u2019\u201c\u201d", " "),
    **dict.fromkeys("\u2218\u25e6\u25cb", "o"),
    "\u27e8": "<",
    "\u27e9": ">",
}


class ParseError(LayoutError):
    """Text that is no layout. `position` is the index in the text at which it went wrong."""

    def __init__(self, reason: str, text: str = "", position: int = 0) -> None:
        self.reason, self.text, self.position = reason, text, position
        start = text.rfind("\n", 0, position) + 1
        line = text[start:].partition("\n")[0].rstrip()
        column = position - start
        row = f"line {text.count(chr(10), 0, position) + 1}, " if "\n" in text.strip() else ""
        first = max(column - 60, 0)
        shown = re.sub(r"\s", " ", line[first : column + 40])
        super().__init__(f"{reason}, at {row}column {column + 1}:\n  {shown}\n  {' ' * (column - first)}^")

    def __reduce__(self) -> tuple[type, tuple[str, str, int]]:
        return type(self), (self.reason, self.text, self.position)


class Token(NamedTuple):
    kind: str  # "number", "name", "end", or the punctuation mark itself
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """A name without its namespaces."""
        return re.split(r"::|\.", self.text)[-1]

    @property
    def value(self) -> int:
        if self.text[:2] in ("0x", "0X"):
            return int(self.text, 16)
        return int(self.text.removeprefix("cute::").replace("_", "").rstrip("uUlLb"))


def tokenize(text: str) -> list[Token]:
    if len(text) > MAX_TEXT:
        raise LayoutError(f"the text has {len(text):,} characters; at most {MAX_TEXT:,} are read")
    plain = text if text.isascii() else "".join(map(_plain, text))
    tokens = []
    for match in _TOKEN.finditer(plain):
        kind, found = match.lastgroup or "", match[0]
        if kind == "number" and len(found) > 30:
            raise ParseError("this number is too large", text, match.start())
        if kind != "skip":
            tokens.append(Token(kind if kind in ("number", "name") else found, found, match.start()))
    return [*tokens, Token("end", "", len(text.rstrip()))]


def _plain(character: str) -> str:
    """One character for one, so that positions stay true. Full-width forms become ASCII."""
    if unicodedata.east_asian_width(character) == "F":
        return unicodedata.normalize("NFKC", character)[0]
    return _LOOKALIKES.get(character, character)
