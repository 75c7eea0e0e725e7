"""Splits pasted text into numbers, names and punctuation, each with its position, and finds its label."""

import re
import unicodedata
from typing import NamedTuple

from ..core.tuples import LayoutError
from .constructors import constructors

#: `gmem_ptr[16b](0x7f00)`, `_smem_subptr[4b](0x7f00.4)`, `smem_sparse<2>_ptr[16b](unset)`, `tmem_[32b](0x0020.0040)`
POINTER = re.compile(
    r"""
    _?(?=[a-z])(?P<adaptors>(?:[a-z]{1,9}_ | sparse<[0-9]{1,4}>_){0,6}) (?:(?:sub)?ptr\s*)?
    \[\s*_?(?P<bits>[0-9]{1,9}) (?:/_?(?P<per>[0-9]{1,9}))? b?\s*\]
    (?:\s*\((?P<address>\(nil\)|[^()]{0,40})\) | (?<=b\]))
    """,
    re.VERBOSE,
)
_TOKEN = re.compile(
    r"""
    (?P<skip>[\s"'`]+ | //[^\n]* | \#[^\n]* | /\*[^*]*\*/ | \\(?=\r?\n)
      | (?:trans_|[gsr]mem_){1,4}(?=Sw<|ArithTuple|counting_iter|[GU]MMA::)  # adaptors, which move no offset
      | ArithTuple(?=_?-?[0-9]) | M_[0-9]+\|\([0-9]+&[0-9]+\)= )              # what CuTe puts before a plain integer
  | (?P<pointer>(?=[\w<>]{0,70}(?:ptr|mem_)\s*\[)"""
    + POINTER.pattern
    + r""")
  | (?P<iterator>(?:[GU]MMA::DescriptorIterator | 0x[0-9a-f]+@\w+ | Value\(%.{0,999}?\))(?=\s+o\s)  # of no known width
      | !cute_nvgpu\.smem_desc\b)
  | (?P<number>0[xX][0-9a-fA-F]+ | (?:(?:cute::)?_-?|-_?)?(?:[0-9]{31} | [0-9]++(?:[uU]?[lL]{0,2}|b)(?![^\W_o])))
  | (?P<mark>o(?![^\W\d_])(?!_[^\W\d]) | _(?![^\W\d]\w*|_))
  | (?P<name>!?[^\W\d]\w*(?:(?:::|\.)[^\W\d]\w*)*)
  | (?P<other>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENING, _CLOSING = ("(", "["), (")", "]")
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
    kind: str  # "number", "name", "pointer", "iterator", "end", or the punctuation mark itself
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
    plain = text if text.isascii() else "".join(map(_plain, text))
    tokens = []
    for match in _TOKEN.finditer(plain):
        kind, found = match.lastgroup or "", match[0]
        if kind != "skip":
            tokens.append(Token(found if kind in ("mark", "other") else kind, found, match.start()))
    if not tokens and (bare := re.sub(r"//|#", lambda mark: " " * len(mark[0]), plain)) != plain:
        return tokenize(bare)  # a print that was kept in a comment
    return [*tokens, Token("end", "", len(text.rstrip()))]


def _plain(character: str) -> str:
    """One character for one, so that positions stay true. Full-width forms become ASCII."""
    if unicodedata.east_asian_width(character) == "F":
        return unicodedata.normalize("NFKC", character)[0]
    return _LOOKALIKES.get(character, character)


def label_length(tokens: list[Token]) -> int:
    """How many tokens at the start are a label, such as `tAgA:`, `thread 3 =` or `A (M,K):`.

    A number or a bracket belongs to it only where no layout could.
    """
    tokens = tokens + tokens[-1:] * 3
    closers = _closers(tokens)
    last_colon = max((i for i, token in enumerate(tokens) if token.kind == ":"), default=-1)
    at = 3 if [token.kind for token in tokens[:3]] == [">"] * 3 else 0  # Python's prompt
    start = at
    while True:
        token, after = tokens[at], tokens[at + 1]
        if token.kind == "name" and not _starts_value(tokens, at, closers):
            at += 1
        elif token.kind in _OPENING and _is_remark(tokens, at, closers[at], first=at == start):
            at = closers[at] + 1
        elif at == start:
            return at
        elif token.kind in (":", "=", ",", "/"):
            at += 1
        elif token.kind == "-" and after.kind in (">", "name"):
            at += 2 if after.kind == ">" else 1
        elif token.kind == "o" and after.kind == "name" and not _starts_value(tokens, at + 1, closers):
            at += 2
        elif token.kind == "number" and at + 1 < last_colon and _numbers_a_label(after, tokens[at + 2]):
            at += 1
        else:
            return at


def _closers(tokens: list[Token]) -> dict[int, int]:
    """The index of the bracket that closes each opening one, or of the end."""
    closers, opened = {}, []
    for index, token in enumerate(tokens):
        if token.kind in _OPENING:
            closers[index] = len(tokens) - 4
            opened.append(index)
        elif token.kind in _CLOSING and opened:
            closers[opened.pop()] = index
    return closers


def _starts_value(tokens: list[Token], at: int, closers: dict[int, int]) -> bool:
    token, after = tokens[at], tokens[at + 1]
    if after.kind == "<":
        return after.start == token.end or token.word in constructors()
    if token.word == "raw_ptr" and after.kind == "(":
        return True
    # `name(...)` is a call, unless a colon follows: then the brackets are a shape, or a subscript of the label.
    return after.kind == "(" and after.start == token.end and tokens[closers[at + 1] + 1].kind not in (":", "=")


def _is_remark(tokens: list[Token], at: int, end: int, first: bool) -> bool:
    """Brackets such as those of `[rank 0] A`, `A (M,K):`, `A(_,0):`, `A.layout() =` and `Out[3]:`."""
    follower = tokens[end + 1].kind
    if tokens[at].kind == "[" and tokens[at + 1].kind == "name" and follower not in (":", "end"):
        return True
    if first or follower not in (":", "="):
        return False
    subscript = tokens[at].kind == "[" and tokens[at].start == tokens[at - 1].end
    return subscript or end == at + 1 or any(token.kind in ("name", "_") for token in tokens[at:end])


def _numbers_a_label(after: Token, following: Token) -> bool:
    """`mode 0: 8:1` has a number in its label, and `mode 8:1` has not."""
    return after.kind in ("=", ",", "-", "name") or (after.kind == ":" and following.start > after.end)
