"""Reads layouts as CuTe prints them and as people write them. Nothing is evaluated as Python."""

import contextlib
import difflib
import inspect
import re
from collections.abc import Callable
from fractions import Fraction
from typing import TypeAlias, TypeVar, cast

from ..core.elements import Element, element_bits
from ..core.layout import Layout
from ..core.swizzle import AnyLayout, ComposedLayout, Pointer, Swizzle
from ..core.tuples import MAX_DEPTH, MAX_INTEGER, LayoutError, Shape, Tiler, leaves
from .constructors import chain, constant, constructors, dsl_pointer, pointer_bits
from .dsl import from_dsl, labelled_layouts
from .tokens import POINTER, ParseError, Token, label_length, tokenize

Parsed: TypeAlias = AnyLayout | Swizzle | int | Shape | Tiler
_T = TypeVar("_T")

MAX_TEXT = 100_000
_CLOSING = {"(": ")", "[": "]", "<": ">", "{": "}"}
# The values that follow a layout in a print. A one-line box has turned their line breaks into spaces, or dropped them.
_VALUES = re.compile(
    r"""
    (?P<colon>:(?P<gap>\s\s|\n)?) [^:]*           # print_tensor
  | [\d\s]*\+-[-+|\s\d]*                          # print_layout's table
  | \s*(?:,\s*data\s*=|=\s*\() [^:]*              # CuTe DSL's print_tensor and printf
  | (?P<bare>\s[-+=.\w\s]*)                       # std::cout << tensor
    """,
    re.VERBOSE,
)


def parse(text: str, *, pointer_to: Element | None = None) -> Parsed:
    """The layout, swizzle, integer, shape or tiler that the text spells.

    It reads CuTe's printed form (of tensors too), CuTe DSL's, C++ types and calls, and calls of the algebra. A label
    in front, comments, spaces and line breaks are passed over.

    A swizzle printed on a pointer acts on bytes; any other acts on elements. CuTe DSL prints a shared-memory layout
    before moving its swizzle to the pointer: give the element type as `pointer_to` to get what is then addressed.

    >>> parse("sA: Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)")(1, 0)
    72
    >>> parse("Layout<Shape<_4,_8>, Stride<_8,_1>>{}")
    (4,8):(8,1)
    """
    if not isinstance(printed := from_dsl(text), str):
        raise LayoutError(f"parse reads text, not {type(text).__name__}")
    if several := labelled_layouts(text := printed):
        raise LayoutError(f"this print has several layouts: paste the line of one of {', '.join(several)}")
    result = _Parser(text).whole()
    if pointer_to is None or getattr(result, "pointer", None):
        return result
    pointer = Pointer(element_bits(pointer_to))
    if isinstance(result, ComposedLayout) and result.swizzle:
        return cast(ComposedLayout, chain(result.swizzle, pointer, result.offset, result.layout))
    return cast(ComposedLayout, chain(pointer, result))


def needs_element(value: object) -> bool:
    """Whether `value` is CuTe DSL's print of a layout for TMA or an MMA, whose swizzle is meant for a pointer.

    Such a swizzle leaves runs of 16 bytes or more whole. Where an element lies then depends on its width.

    >>> needs_element("S<3,4,3> o 0 o (8,64):(64,1)"), needs_element("Sw<3,4,3> o _0 o (_8,_128):(_128,_1)")
    (True, False)
    """
    if not (isinstance(value := from_dsl(value), str) and re.search(r"\bS\s*<\s*[1-9]\s*,\s*[4-9]", value)):
        return False
    return isinstance(found := parse(value), ComposedLayout) and not found.pointer


class _Parser:
    """Recursive descent: `chain` is `item o item ...`, `item` is `term` or `term:term`, and a term may hold chains."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = tokenize(text[:MAX_TEXT])
        self.at = self.first = label_length(self.tokens)
        self.depth = 0

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.at + ahead, len(self.tokens) - 1)]

    def accept(self, kind: str) -> bool:
        found = self.peek().kind == kind
        self.at += found
        return found

    def expect(self, kind: str, wanted: str = "") -> Token:
        if not self.accept(kind):
            raise self.unexpected(wanted or repr(kind))
        return self.tokens[self.at - 1]

    def error(self, reason: str, token: Token) -> LayoutError:
        if len(self.text) > MAX_TEXT:
            return LayoutError(f"the text has {len(self.text):,} characters; at most {MAX_TEXT:,} are read")
        return ParseError(reason, self.text, token.start)

    def unexpected(self, wanted: str) -> LayoutError:
        token = self.peek()
        if token.kind == "?":
            return self.error("'?' is a value known only at run time: put the number in its place", token)
        found = "the text ends" if token.kind == "end" else f"found {token.text[:40]!r}"
        return self.error(f"expected {wanted}, but {found}", token)

    def build(self, token: Token, function: Callable[..., _T], *arguments: object, **named: object) -> _T:
        """Calls a constructor, and gives its complaint a position."""
        try:
            return function(*arguments, **named)
        except LayoutError as error:
            raise self.error(str(error), token) from None

    def whole(self) -> Parsed:
        first, labelled = self.peek(), self.tokens[self.at - 1] if self.at else None
        result = self.chain()
        if not self.values_follow(result):
            while self.peek().kind in (";", ",", ".", ":"):
                self.at += 1
            if self.peek().kind != "end" or len(self.text) > MAX_TEXT:
                raise self.unexpected("the end of the layout")
        if isinstance(result, Layout | ComposedLayout | Swizzle):
            return result
        if labelled and labelled.kind == ":" and labelled.end == first.start:  # such as `M:1`
            raise self.error("a shape is made of numbers, not names", self.tokens[0])
        if type(result) is tuple and _is_tiler(result) and all(type(leaf) is int for leaf in leaves(result)):
            return Shape(result)
        if isinstance(result, tuple) and _is_tiler(result):
            return Tiler(result)
        if type(result) is not int:
            raise self.error("this is only a part of a layout", first)
        return result

    def values_follow(self, result: object) -> bool:
        """Whether the rest of the text is the values of a print. A slip such as `8:1:2` or `8:1 2` is not."""
        found = _VALUES.fullmatch(self.text, self.tokens[self.at - 1].end)
        if not (found and isinstance(result, AnyLayout)):
            return False
        if found["colon"]:
            return bool(found["gap"]) or any(token.kind == "o" for token in self.tokens[: self.at])
        return not found["bare"] or len(re.findall(r"[\w.]+(?:(?<=e)[-+]\d+)?", found["bare"])) == result.size

    def chain(self) -> object:
        first, parts = self.peek(), [self.item()]
        while self.accept("o") or (self.peek().kind == "pointer" and isinstance(parts[-1], Swizzle)):
            parts.append(self.item())
        return self.build(first, chain, *parts)

    def item(self) -> object:
        first, shape = self.peek(), self.term()
        if self.peek().kind != ":" or isinstance(shape, Layout | ComposedLayout):
            return shape
        self.at += 1
        second, stride = self.peek(), self.term()
        self.build(first, Layout, shape)
        if stride is None:
            raise self.error("a stride is made of numbers", second)
        return self.build(second, Layout, shape, stride)

    def term(self) -> object:
        token = self.peek()
        if token.kind == "number":
            return self.number()
        if self.accept("pointer"):
            return self.build(token, _printed_pointer, token.text)
        if self.accept("iterator"):
            return 0
        if self.accept("_"):
            return None
        if token.kind in ("(", "[", "<"):
            items, _ = self.arguments(named=False)
            if not items:
                raise self.error("these brackets are empty", token)
            if token.kind == "<":
                return Tiler(items)
            alone = len(items) == 1 and isinstance(items[0], Layout | ComposedLayout)
            return items[0] if alone and self.tokens[self.at - 2].kind != "," else tuple(items)
        self.expect("name", "a number or '('")
        value = self.named(token)
        if self.peek().kind in ("{", "(") and self.peek(1).kind == _CLOSING[self.peek().kind]:
            self.at += 2
        return value

    def integer(self, wanted: str = "a number") -> int:
        token = self.expect("number", wanted)
        if len(token.text) > 30:
            raise self.error("this number is too large", token)
        return token.value

    def number(self) -> object:
        token, value = self.peek(), self.integer()
        while self.accept("*") and abs(value) <= MAX_INTEGER:
            value *= self.integer()
        if abs(value) > MAX_INTEGER:
            raise self.error("this number does not fit in 64 bits", token)
        path = []
        while self.accept("@"):
            path.append(self.integer("a coordinate's position"))
        if self.peek().kind == "{" and self.peek(1).kind == "}":
            self.at += 2
        return self.build(token, constructors()["ScaledBasis"], value, *reversed(path)) if path else value

    def named(self, token: Token) -> object:
        word = token.word
        if word == "raw_ptr":
            return self.raw_pointer(token)
        if word == "tensor" and self.at == self.first + 1 and self.accept("("):  # its bracket closes after the values
            value = self.chain()
            self.accept(")")
            return value
        with contextlib.suppress(KeyError):
            return constant(word)
        function = constructors().get(word)
        if function is None or self.peek().kind not in ("<", "("):
            close = difflib.get_close_matches(word[:40], constructors(), n=1) if function is None else []
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise self.error(f"{token.text[:40]!r} has no value here{hint}", token)
        templated = self.peek().kind == "<"
        arguments, named = self.arguments(named=True)
        if templated and word in ("upcast", "downcast") and self.peek().kind == "(":
            arguments = self.arguments(named=False)[0] + arguments
        try:
            inspect.signature(function).bind(*arguments, **named)
        except TypeError as error:
            raise self.error(f"{word}: {error}", token) from None
        return self.build(token, function, *arguments, **named)

    def arguments(self, named: bool) -> tuple[list[object], dict[str, object]]:
        opening = self.peek()
        closing = _CLOSING[opening.kind]
        self.at += 1
        self.depth += 1
        if self.depth > MAX_DEPTH + 8:
            raise self.error(f"brackets are nested more than {MAX_DEPTH} deep", opening)
        items: list[object] = []
        keywords: dict[str, object] = {}
        while not self.accept(closing):
            if named and self.peek().kind == "name" and self.peek(1).kind == "=":
                name = self.peek().text
                self.at += 2
                keywords[name] = self.chain()
            else:
                items.append(self.chain())
            if not self.accept(",") and self.peek().kind != closing:
                raise self.unexpected(f"',' or {closing!r}")
        self.depth -= 1
        return items, keywords

    def raw_pointer(self, token: Token) -> object:
        """CuTe DSL's `raw_ptr(0x7f00: f16, gmem, align<16>)`."""
        self.expect("(")
        address = self.integer("an address")
        self.expect(":")
        parts = [self.term()]
        while self.accept(","):
            parts.append(self.term())
        self.expect(")")
        return self.build(token, dsl_pointer, parts, address)


def _printed_pointer(text: str) -> Pointer | Fraction:
    """A sparse pointer's width is that of a logical element, zeros included. Below one bit, it comes back alone."""
    adaptors, bits, per, written = cast(re.Match[str], POINTER.fullmatch(text)).groups("")
    written = written.strip().replace("(nil)", "0")
    if written == "unset" and (sparse := re.search(r"<(\d+)>", adaptors)):  # this form has a stored element's bits
        per = sparse[1]
    width = Fraction(pointer_bits(int(bits)), pointer_bits(int(per or 1)))
    if width.denominator > 1:
        return width
    space = re.sub(r"trans_|sparse<\d+>_", "", adaptors).strip("_")
    number = re.fullmatch(r"(?:0[xX])?([0-9a-fA-F]+)(?:\.([0-9a-f]+))?", written)
    if number is None:  # unset, or shortened by hand
        return Pointer(int(width), space)
    if space == "tmem":  # lane.column, or in decimal from std::cout
        return Pointer(int(width), space, int(written) if written.isdecimal() else int("".join(number.groups("")), 16))
    if text.startswith("_") and int(number[2] or "0", 16):
        raise LayoutError("this swizzled pointer stands inside a byte: print the tensor before it is sliced")
    return Pointer(int(width), space, int(number[1], 16))


def _is_tiler(value: object) -> bool:
    if isinstance(value, tuple) and type(value) in (tuple, Tiler):
        return bool(value) and all(map(_is_tiler, value))
    return value is None or type(value) in (int, Layout)
