"""Nested tuples of integers: the shapes, strides and coordinates that layouts are made of."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap, zip_longest
from typing import SupportsIndex, TypeAlias

MAX_DEPTH = 32
MAX_ELEMENTS = 1 << 26
MAX_INTEGER = (1 << 63) - 1


class LayoutError(ValueError):
    """A layout that is malformed, or an operation that has no layout as its answer."""


@dataclass(frozen=True, slots=True)
class Basis:
    """A stride that steps a coordinate instead of an offset, as in CuTe's identity and TMA tensors.

    `Basis(64, (1,))` adds 64 to coordinate 1 and prints as `64@1`. `path` lists the outermost position first;
    CuTe prints it last.
    """

    scale: int
    path: tuple[int, ...]

    def __mul__(self, factor: int) -> Basis:
        return Basis(self.scale * factor, self.path)

    __rmul__ = __mul__

    def __add__(self, other: Basis | int) -> Basis:
        if other == 0:
            return self
        if isinstance(other, Basis) and other.path == self.path:
            return Basis(self.scale + other.scale, self.path)
        raise LayoutError(f"no single stride steps both {self} and {other}")

    __radd__ = __add__

    def __str__(self) -> str:
        return "@".join(map(str, (self.scale, *reversed(self.path))))


#: A shape, a stride or a coordinate. In a stride, a `Basis` may stand for an integer: it adds and multiplies like one.
IntTuple: TypeAlias = int | tuple["IntTuple", ...]
#: What `clean` makes an `IntTuple` of: lists and NumPy's integers too.
IntTupleLike: TypeAlias = SupportsIndex | Basis | Sequence["IntTupleLike"]
#: A coordinate in which `None` or `:` keeps a mode.
Coord: TypeAlias = IntTupleLike | slice | Sequence["Coord"] | None


class Shape(tuple[IntTuple, ...]):
    """A tuple that prints as CuTe prints one."""

    def __repr__(self) -> str:
        return text(self)


class Tiler(tuple):
    """One layout, integer, tiler or `None` for each mode of the layout that it is applied to. Any tuple serves too."""

    def __repr__(self) -> str:
        return "<" + ",".join(map(text, self)) + ">"


def integer(value: object, what: str) -> int:
    """`value` as a Python integer, or an error that says what it was meant to be."""
    try:
        return operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise LayoutError(f"{what} must be an integer, not {value!r}") from None


def clean(value: object, what: str, depth: int = 0) -> IntTuple:
    """Nested lists or tuples of any kind of integer, as nested tuples of Python integers."""
    if type(value) is int or type(value) is Basis:
        return value  # type: ignore[return-value]
    if not isinstance(value, tuple | list):
        if isinstance(value, str):
            raise LayoutError(f"{what} must hold integers, not the text {value!r}; layout.parse reads text")
        return integer(value, f"each entry of {what}")
    if depth == MAX_DEPTH:
        raise LayoutError(f"{what} is nested more than {MAX_DEPTH} deep")
    return tuple([item if type(item) is int else clean(item, what, depth + 1) for item in value])


def leaves(value: IntTuple) -> list[int]:
    """The integers of a nested tuple, left to right."""
    if not isinstance(value, tuple):
        return [value]
    found = []
    for item in value:
        if isinstance(item, tuple):
            found += leaves(item)
        else:
            found.append(item)
    return found


def nest(values: Iterator[IntTuple], like: IntTuple) -> IntTuple:
    """The inverse of `leaves`: takes values in turn and nests them as `like` is nested."""
    if type(like) is not tuple:
        return next(values)
    return tuple([nest(values, item) if type(item) is tuple else next(values) for item in like])


def wrap(value: IntTuple) -> tuple[IntTuple, ...]:
    """The top-level entries: an integer counts as one."""
    return value if isinstance(value, tuple) else (value,)


def product(value: IntTuple) -> int:
    return math.prod(leaves(value)) if isinstance(value, tuple) else value


def text(value: object) -> str:
    """CuTe's notation: no spaces, no comma after a single entry, and `_` for a free coordinate."""
    if isinstance(value, tuple) and not isinstance(value, Tiler):
        return "(" + ",".join(map(text, value)) + ")"
    return "_" if value is None else str(value)


def compact_strides(shape: IntTuple, *, right: bool = False) -> IntTuple:
    """Strides without gaps, the leftmost mode fastest (or the rightmost). A mode of extent 1 gets 0, as in CuTe."""
    extents = leaves(shape)
    strides, step = [], 1
    for extent in reversed(extents) if right else extents:
        strides.append(step if extent != 1 else 0)
        step *= extent
    return nest(reversed(strides) if right else iter(strides), shape)


def idx2crd(index: IntTupleLike, shape: IntTupleLike) -> IntTuple:
    """An index, or a coarser coordinate, as the coordinate nested like `shape`. The leftmost entry runs fastest.

    >>> idx2crd(5, ((2, 2), 3))
    ((1, 0), 1)
    """
    shape = clean(shape, "the shape")
    if isinstance(index, tuple | list):
        if len(index) != len(wrap(shape)):
            raise LayoutError(f"coordinate {text(tuple(index))} does not fit shape {text(shape)}")
        if type(shape) is not tuple:
            return idx2crd(index[0], shape)
        return tuple(map(idx2crd, index, shape))
    rest = integer(index, "a coordinate")
    if not 0 <= rest < product(shape):
        raise LayoutError(f"coordinate {rest} is outside shape {text(shape)}, which has 0 to {product(shape) - 1}")
    digits = []
    for extent in leaves(shape):
        rest, digit = divmod(rest, extent)
        digits.append(digit)
    return nest(iter(digits), shape)


def add(a: IntTuple, b: IntTuple) -> IntTuple:
    """The sum of two offsets, or of two coordinates whose missing entries count as zero."""
    if not isinstance(a, tuple) and not isinstance(b, tuple):
        return a + b
    if any(type(x) is not tuple and x != 0 for x in (a, b)):
        raise LayoutError(f"{text(a)} and {text(b)} cannot be added: one is a coordinate and one an offset")
    return tuple(starmap(add, zip_longest(wrap(a or ()), wrap(b or ()), fillvalue=0)))
