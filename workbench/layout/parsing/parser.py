"""Reads layouts as CuTe prints them and as people write them. Nothing is evaluated as Python."""

from __future__ import annotations

import difflib
import inspect
import re
from collections.abc import Callable
from typing import Any

from ..core.elements import element_bits
from ..core.layout import Layout
from ..core.swizzle import ComposedLayout, Pointer, Swizzle
from ..core.tuples import MAX_DEPTH, MAX_INTEGER, LayoutError, Shape, Tiler, leaves
from .constructors import CONSTANTS, POINTER_NAME, SwizzledPointer, chain, constructors, pointer_bits
from .labels import label_length
from .tokens import ParseError, Token, tokenize

_CLOSING = {"(": ")", "[": "]", "<": ">", "{": "}"}
# What print_tensor and print_layout put after the layout: the values, or a table of them.
_PRINTOUT = re.compile(r":[ \t\r]*\n[-+\s\d.e|]*|[\d\s]*\+-[-+|\s\d]*")


def parse(text: str, *, pointer_to: Any = None) -> Any:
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
    if not isinstance(text, str):
        raise LayoutError(f"parse reads text, not {type(text).__name__}")
    result = _Parser(text).whole()
    if pointer_to is None or getattr(result, "pointer", None):
        return result
    pointer = Pointer(element_bits(pointer_to))
    if isinstance(result, ComposedLayout) and result.swizzle:
        return chain(result.swizzle, pointer, result.offset, result.layout)
    return chain(pointer, result)


class _Parser:
    """Recursive descent: `chain` is `item o item ...`, `item` is `term` or `term:term`, and a term may hold chains."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = tokenize(text)
        self.at = 0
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

    def error(self, reason: str, token: Token) -> ParseError:
        return ParseError(reason, self.text, token.start)

    def unexpected(self, wanted: str) -> ParseError:
        token = self.peek()
        if token.kind == "?":
            return self.error("'?' is a value known only at run time: put the number in its place", token)
        found = "the text ends" if token.kind == "end" else f"found {token.text[:40]!r}"
        return self.error(f"expected {wanted}, but {found}", token)

    def build(self, token: Token, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Calls a constructor, and gives its complaint a position."""
        try:
            return function(*arguments, **named)
        except LayoutError as error:
            raise self.error(str(error), token) from None

    def whole(self) -> Any:
        self.at = label_length(self.tokens)
        first, labelled = self.peek(), self.tokens[self.at - 1] if self.at else None
        result = self.chain()
        if not (self.peek().kind != "end" and _PRINTOUT.fullmatch(self.text, self.tokens[self.at - 1].end)):
            while self.peek().kind in (";", ",", ".", ":"):
                self.at += 1
            self.expect("end", "the end of the layout")
        if isinstance(result, Layout | ComposedLayout | Swizzle):
            return result
        if labelled and labelled.kind == ":" and labelled.end == first.start:  # such as `M:1`
            raise self.error("a shape is made of numbers, not names", self.tokens[0])
        if type(result) is tuple and _is_tiler(result) and all(type(leaf) is int for leaf in leaves(result)):
            return Shape(result)
        if type(result) in (tuple, Tiler) and _is_tiler(result):
            return Tiler(result)
        if type(result) is not int:
            raise self.error("this is only a part of a layout", first)
        return result

    def chain(self) -> Any:
        first, parts = self.peek(), [self.item()]
        while self.accept("o"):
            parts.append(self.item())
        return self.build(first, chain, *parts)

    def item(self) -> Any:
        first, shape = self.peek(), self.term()
        if self.peek().kind != ":" or isinstance(shape, Layout | ComposedLayout):
            return shape
        self.at += 1
        second, stride = self.peek(), self.term()
        self.build(first, Layout, shape)
        if stride is None:
            raise self.error("a stride is made of numbers", second)
        return self.build(second, Layout, shape, stride)

    def term(self) -> Any:
        token = self.peek()
        if token.kind == "number":
            return self.number()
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
        if isinstance(value, Swizzle) and self.peek().text.startswith("_") and POINTER_NAME.fullmatch(self.peek().text):
            return SwizzledPointer(value, self.pointer(self.expect("name")))
        return value

    def number(self) -> Any:
        token = self.expect("number")
        value = token.value
        while self.accept("*") and abs(value) <= MAX_INTEGER:
            value *= self.expect("number", "a number").value
        if abs(value) > MAX_INTEGER:
            raise self.error("this number does not fit in 64 bits", token)
        path = []
        while self.accept("@"):
            path.append(self.expect("number", "a coordinate's position").value)
        if self.peek().kind == "{" and self.peek(1).kind == "}":
            self.at += 2
        return self.build(token, constructors()["ScaledBasis"], value, *reversed(path)) if path else value

    def named(self, token: Token) -> Any:
        word = token.word
        if POINTER_NAME.fullmatch(word) and (self.peek().kind == "[" or word == "raw_ptr"):
            return self.pointer(token)
        if word in CONSTANTS:
            return CONSTANTS[word]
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

    def arguments(self, named: bool) -> tuple[list[Any], dict[str, Any]]:
        opening = self.peek()
        closing = _CLOSING[opening.kind]
        self.at += 1
        self.depth += 1
        if self.depth > MAX_DEPTH + 8:
            raise self.error(f"brackets are nested more than {MAX_DEPTH} deep", opening)
        items: list[Any] = []
        keywords: dict[str, Any] = {}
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

    def pointer(self, token: Token) -> Pointer:
        """CuTe's `smem_ptr[16b](0x7f00)`, or CuTe DSL's `raw_ptr(0x7f00: f16, gmem, align<16>)`."""
        if token.word == "raw_ptr":
            self.expect("(")
            self.expect("number", "an address")
            self.expect(":")
            parts = [self.term()]
            while self.accept(","):
                parts.append(self.term())
            self.expect(")")
            return self.build(token, constructors()["ptr"], *parts)
        self.expect("[")
        bits = self.build(self.peek(), pointer_bits, self.expect("number", "a width such as 16b").value)
        self.expect("]")
        self.expect("(")
        address = None
        if self.peek().text == "unset":
            self.at += 1
        elif self.peek().kind == "(" and self.peek(1).text == "nil" and self.peek(2).kind == ")":
            self.at, address = self.at + 3, 0
        else:
            address = self.expect("number", "an address or 'unset'").value
        self.expect(")")
        return Pointer(bits, token.word.removesuffix("ptr").strip("_"), address)


def _is_tiler(value: Any) -> bool:
    if type(value) in (tuple, Tiler):
        return bool(value) and all(map(_is_tiler, value))
    return value is None or type(value) in (int, Layout)
