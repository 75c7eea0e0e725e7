"""The table of calls. A function's name is the call's, and its annotations say how to read each argument.

A function gets the session first. It returns nothing for success, raises `Refused` for an error code, or returns a
number if the call gives something other than a code.
"""

import re
import struct
from collections.abc import Callable, Iterator
from typing import Annotated, NamedTuple, TypeVar

from workbench.frontends.programs.process import Call

Int = Annotated[int, "32 bits, signed"]
"""A plain `int` is 64 bits without a sign: a pointer, a handle or a size."""
Meaning = Callable[..., int | None]
_Meaning = TypeVar("_Meaning", bound=Meaning)

CALLS: dict[str, Meaning] = {}


class Dim3(NamedTuple):
    x: int
    y: int
    z: int


def call(*others: str) -> Callable[[_Meaning], _Meaning]:
    """`others` are calls that mean the same here. Arguments after those that the function takes are ignored."""

    def enter(function: _Meaning) -> _Meaning:
        CALLS.update(dict.fromkeys((function.__name__, *others), function))
        return function

    return enter


def plain_name(symbol: str) -> str:
    """As a program writes it: the headers add suffixes for versions and for per-thread streams."""
    return re.sub(r"(_v\d)?(_pt(sz|ds))?$|(?<=RegisterLinkedBinary).+", "", symbol)


def signed(word: int, bits: int) -> int:
    return (word + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def arguments(function: Meaning, made: Call) -> Iterator[int | Dim3]:
    words = iter(made.words)
    for name, kind in list(function.__annotations__.items())[1:]:
        if kind is Dim3:  # by value, in two words
            yield Dim3(*struct.unpack("3I4x", struct.pack("2Q", next(words), next(words))))
        elif name != "return":
            yield signed(next(words), 32) if kind is Int else next(words)
