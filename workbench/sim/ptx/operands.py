"""The operands of a PTX instruction or initialiser, read from their text."""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

MAX_NESTING = 64  # of scopes, of brackets in an operand, and of inlined helpers


@dataclass(frozen=True)
class Name:
    """A register, variable, label or function; `!p` is negated, and `table+8` has an offset."""

    text: str
    negated: bool = False
    offset: int = 0
    byte: int | None = None  # an initialiser may take one byte of an address: `0xFF00(table)` is byte 1


@dataclass(frozen=True)
class Number:
    """A literal. A float written in hexadecimal keeps its bits, so that a NaN keeps its payload."""

    value: int | float
    bits: int | None = None
    size: int = 8


@dataclass(frozen=True)
class Vector:
    """`{a, b}`, a call's `(a, b)`, or the pair of results `a|b`."""

    items: tuple[Operand, ...]


@dataclass(frozen=True)
class Address:
    """`[base+offset]`, or a tensor map's `[base, {x, y}]`."""

    base: Name | Number
    coordinates: tuple[Operand, ...] = ()


Operand = Name | Number | Vector | Address

_TOKEN = re.compile(r"(?:\d++\.\d*+|\.\d++|\d++(?=[eE][-+]?\d))(?:[eE][-+]?\d+)?|[\w$%][\w$.]*|<<|>>|\S")
_REGISTERS = re.compile(r" %\w+(?:, %\w+){0,7}")
_CLOSERS = {"{": "}", "(": ")", "[": "]"}
_UNARY: dict[str, Callable[..., int | float]] = {
    "+": operator.pos,
    "-": operator.neg,
    "~": operator.invert,
    "!": lambda value: int(not value),
}
#: Each operator of a constant expression, and how tightly it binds.
_BINARY: dict[str, tuple[Callable[..., int | float], int]] = {
    "|": (operator.or_, 1),
    "^": (operator.xor, 2),
    "&": (operator.and_, 3),
    "<<": (operator.lshift, 4),
    ">>": (operator.rshift, 4),
    "+": (operator.add, 5),
    "-": (operator.sub, 5),
    "*": (operator.mul, 6),
    "/": (lambda a, b: a // b if isinstance(a, int) else a / b, 6),
    "%": (operator.mod, 6),
}
_BYTE_MASKS = {0xFF << 8 * byte: byte for byte in range(8)}


def read_operands(text: str, is_call: bool = False) -> tuple[Operand, ...]:
    """A list with commas between. Round brackets hold lists in a call, and arithmetic elsewhere."""
    if _REGISTERS.fullmatch(text):  # as most are
        return tuple(map(Name, text.replace(",", " ").split()))
    return _Reader(text, "{[(" if is_call else "{[").until("")


def _number(token: str) -> Number:
    if token[:2] in ("0f", "0F", "0d", "0D"):
        raw = bytes.fromhex(token[2:])
        if len(raw) != (4 if token[1] in "fF" else 8):
            raise ValueError(f"{token} has the wrong number of digits")
        return Number(struct.unpack(">f" if len(raw) == 4 else ">d", raw)[0], int.from_bytes(raw), len(raw))
    if token[:2] not in ("0x", "0X") and ("." in token or "e" in token.lower()):
        return Number(float(token))
    digits = token.removesuffix("U")
    value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
    if value >> 64:
        raise ValueError("an integer has at most 64 bits")
    return Number(value)


def _calculate(symbol: str, a: int | float, b: int | float) -> int | float:
    """As PTX does, in 64 bits. Where the answer depends on whether a constant counts as signed, there is none here."""
    if isinstance(a, int) and isinstance(b, int):
        signless = symbol not in ("/", "%", ">>") or (0 <= a < 1 << 63 and 0 <= b < 1 << 63)
        valid = signless and (symbol not in ("<<", ">>") or 0 <= b < 64)
    else:
        valid = isinstance(a, float) and isinstance(b, float) and symbol in ("+", "-", "*", "/")
    if not valid or (symbol in ("/", "%") and not b):
        raise ValueError(f"the simulator does not work out {a} {symbol} {b}: write its value")
    value = _BINARY[symbol][0](a, b)
    return _signed(value) if isinstance(value, int) else value


def _signed(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


class _Reader:
    """Recursive descent over one operand list."""

    def __init__(self, text: str, openers: str) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(text))]  # a stack; "" is the end
        self.openers = tuple(openers)

    def take(self, token: str) -> bool:
        found = self.tokens[-1] == token
        if found and token:
            self.tokens.pop()
        return found

    def until(self, closer: str, depth: int = 0) -> tuple[Operand, ...]:
        if depth > MAX_NESTING:
            raise ValueError(f"brackets nest more than {MAX_NESTING} deep")
        items: list[Operand] = []
        while not self.take(closer):
            if items and not self.take(","):
                raise ValueError(f"expected ',' or {closer or ';'!r} before {self.tokens[-1] or ';'!r}")
            item = self.operand(depth)
            items.append(Vector((item, self.operand(depth))) if self.take("|") else item)
        return tuple(items)

    def operand(self, depth: int) -> Operand:
        opener = self.tokens[-1]
        if opener not in self.openers:
            return self.expression(depth)
        self.tokens.pop()
        items = self.until(_CLOSERS[opener], depth + 1)
        if opener != "[":
            return Vector(items)
        if not items or not isinstance(items[0], Name | Number):
            raise ValueError("an address starts with a name or a number")
        rest = items[1:]
        return Address(items[0], rest[0].items if len(rest) == 1 and isinstance(rest[0], Vector) else rest)

    def expression(self, depth: int, above: int = 0) -> Name | Number:
        """A name with an offset, or arithmetic on constants whose operators bind more tightly than `above`."""
        value = self.term(depth)
        if isinstance(value, Name):
            if self.tokens[-1] not in ("+", "-"):
                return value
            offset = self.constant(depth + 1)
            if not isinstance(offset, int):
                raise ValueError("an offset must be an integer")
            return replace(value, offset=_signed(value.offset + offset))
        while (symbol := self.tokens[-1]) in _BINARY and _BINARY[symbol][1] > above:
            self.tokens.pop()
            value = Number(_calculate(symbol, value.value, self.constant(depth + 1, _BINARY[symbol][1])))
        return value

    def constant(self, depth: int, above: int = 0) -> int | float:
        value = self.expression(depth, above)
        if isinstance(value, Name):
            raise ValueError(f"{value.text} is not a constant")
        return value.value

    def bracketed(self, depth: int) -> Name | Number:
        items = self.until(")", depth + 1)
        if len(items) != 1 or not isinstance(items[0], Name | Number):
            raise ValueError("these brackets take one name or number")
        return items[0]

    def term(self, depth: int) -> Name | Number:
        if depth > MAX_NESTING:
            raise ValueError(f"operators nest more than {MAX_NESTING} deep")
        token = self.tokens.pop()
        if token == "(" or (token == "generic" and self.take("(")):
            return self.bracketed(depth)
        if token[:1].isalpha() or token[:1] in ("%", "$", "_"):
            return Number(32) if token == "WARP_SZ" else Name(token)
        if token in _UNARY:
            inner = self.term(depth + 1)
            if isinstance(inner, Number) and (token in ("+", "-") or isinstance(inner.value, int)):
                return Number(_UNARY[token](inner.value))
            if isinstance(inner, Name) and token == "!":
                return replace(inner, negated=not inner.negated)
            if isinstance(inner, Name) and token == "-":  # for vmad; to any other instruction it is an unknown name
                return replace(inner, text=f"-{inner.text}")
            raise ValueError(f"{token!r} cannot stand before this operand")
        if not token.lstrip(".")[:1].isdigit():
            raise ValueError(f"expected an operand before {token or ';'!r}")
        number = _number(token)
        if isinstance(number.value, int) and number.value in _BYTE_MASKS and self.take("("):
            whole, byte = self.bracketed(depth), _BYTE_MASKS[number.value]
            if isinstance(whole, Number):
                raise ValueError("a mask takes the name of a variable or function")
            return replace(whole, byte=byte)
        return number


def named(operands: tuple[Operand, ...]) -> Iterator[str]:
    """The registers, variables and functions that stand alone or as an address's base."""
    for operand in operands:
        if isinstance(operand, Name):
            yield operand.text
        elif isinstance(operand, Address):
            yield from named((operand.base,))
