"""Finds where a label ends and the layout begins, in text such as `tAgA: ...`, `thread 3 = ...` or `A (M,K): ...`."""

from __future__ import annotations

from .constructors import POINTER_NAME, constructors
from .tokens import Token

_OPENING, _CLOSING = ("(", "["), (")", "]")


def label_length(tokens: list[Token]) -> int:
    """How many tokens at the start are a label. A number or a bracket belongs to it only where no layout could."""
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
    if POINTER_NAME.fullmatch(token.word) and after.kind in _OPENING:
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
