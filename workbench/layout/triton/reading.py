"""Reads Gluon's layout objects, the Python that makes them, and TTGIR. Nothing is evaluated."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..core.elements import Element, element_bits
from ..core.tuples import LayoutError
from .encodings import KINDS, Encoding, to_linear
from .linear import LinearLayout

MAX_TEXT = 10_000_000
_MAX_NESTING = 16
_MAX_FIELDS = 4096  # characters in one layout, spaces aside
# Each of Gluon's classes: its kind, and its fields in their order, with their names in TTGIR where those differ.
_CLASSES = {
    "BlockedLayout": "blocked size_per_thread:sizePerThread threads_per_warp:threadsPerWarp warps_per_cta:warpsPerCTA "
    "order cga_layout:CGALayout",
    "NVMMADistributedLayout": "nvidia_mma version warps_per_cta:warpsPerCTA instr_shape:instrShape "
    "cga_layout:CGALayout",
    "DotOperandLayout": "dot_op operand_index:opIdx parent k_width:kWidth",
    "SliceLayout": "slice dim parent",
    "DistributedLinearLayout": "linear reg_bases:register lane_bases:lane warp_bases:warp block_bases:block shape",
    "SwizzledSharedLayout": "swizzled_shared vec per_phase:perPhase max_phase:maxPhase order cga_layout:CGALayout",
    "NVMMASharedLayout": "nvmma_shared swizzle_byte_width:swizzlingByteWidth element_bitwidth:elementBitWidth rank "
    "transposed fp4_padded:fp4Padded cga_layout:CGALayout",
    "SharedLinearLayout": "shared_linear offset_bases:offset block_bases:block alignment",
    "PaddedSharedLayout": "padded_shared interval_padding_pairs:padding offset_bases:offset block_bases:block shape",
}
_CALL = re.compile(rf"\b(?:{'|'.join(_CLASSES)})\s*\(")
_ATTRIBUTE = re.compile(r"#(?:ttn?g|triton_gpu)\.(\w+)\s*<")
_ALIAS = re.compile(rf"(#\w+)\s*=\s*(?={_ATTRIBUTE.pattern})")
_TYPE = re.compile(r"\b(tensor|memdesc)<((?:\d{1,9}x){1,32})((?:!tt\.ptr<)?[\w?]{1,32}>?)\s*,\s*(?=#)")
_NAME = re.compile(r"#\w+")


def is_triton(thing: object) -> bool:
    """Whether it is a Gluon layout, a compiled Triton kernel, or text that has one of Triton's layouts."""
    if isinstance(thing, str):
        return any(pattern.search(thing) for pattern in (_ATTRIBUTE, _CALL, _TYPE))
    return type(thing).__module__.partition(".")[0] == "triton"


def from_triton(thing: object, shape: Sequence[int] | None = None, element: Element | None = None) -> LinearLayout:
    """One layout of Triton or Gluon, over a tensor of `shape`.

    `thing` is a Gluon layout, the Python that makes one, or TTGIR: an attribute such as `#ttg.blocked<{...}>`, or a
    tensor's type, after the definitions that it names. Without a shape or a type, the tensor is one tile of the layout.
    `element` lets a picture of shared memory show the banks.

    >>> text = "#ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>"
    >>> from_triton(text, (32, 32))(warp=1, lane=9, register=2)
    (5, 6)
    """
    try:
        shape = None if shape is None else [*map(operator.index, shape)]
    except TypeError:
        raise LayoutError(f"A shape is a tuple of whole numbers, not {shape!r}.") from None
    found = _found(thing)
    if len(typed := [each for each in found if each[2]]) > 1:
        raise LayoutError(f"This has {len(typed)} layouts. `layout.triton_layouts` gives them all.")
    name, encoding, own_shape, bits = typed[0] if typed else found[-1]
    return _linear(name, encoding, shape or own_shape, element_bits(element) if element else bits, not shape)


def triton_layouts(kernel: object) -> dict[str, LinearLayout]:
    """The layouts that the compiler chose, from what a Triton launch returns or from its TTGIR, by their names there.

    Each is over the largest tensor that has it. Of the layouts without a name, only the operands of products are given.
    """
    return {each[0]: _linear(*each, True) for each in _found(kernel)}


def _linear(name: str, encoding: Encoding, shape: list[int] | None, bits: int | None, buffers: bool) -> LinearLayout:
    linear = to_linear(encoding, shape, buffers)
    return replace(linear, name=name, element_bits=linear.element_bits or bits)


_Found = tuple[str, Encoding, list[int] | None, int | None]  # a name, a layout, a shape, and an element's bits


def _found(thing: object) -> Sequence[_Found]:
    thing = getattr(thing, "value", thing)  # a `constexpr`
    text = thing.asm["ttgir"] if hasattr(thing, "asm") else thing
    if not isinstance(text, str):
        return [(type(thing).__name__, _of_object(thing), None, None)]
    if len(text) > MAX_TEXT:
        raise LayoutError(f"The text has {len(text):,} characters; the limit is {MAX_TEXT:,}.")
    text = text.replace("\xa0", " ").replace("\u200b", "")  # as web pages add them
    if not _ATTRIBUTE.search(text) and (call := _CALL.search(text)):
        source = text[call.start() : _closing(text, call.end(), "()")]
        return [(call[0].rstrip("( "), _of_call(_tree(re.sub("#.*", "", source))), None, None)]
    return _Module(text).layouts()


def _fields(cls: str) -> tuple[str, dict[str, str]]:
    if cls not in _CLASSES:
        raise LayoutError(f"There is no picture of a {cls}, only of: {', '.join(_CLASSES)}.")
    kind, *fields = _CLASSES[cls].split()
    return kind, {field.partition(":")[0]: field.rpartition(":")[2] for field in fields}


def _of_object(thing: object) -> Encoding:
    classes = [cls.__name__ for cls in type(thing).__mro__]
    kind, names = _fields(next((cls for cls in classes if cls in _CLASSES), classes[0]))
    fields = {there: _plain(getattr(thing, here)) for here, there in names.items() if hasattr(thing, here)}
    if getattr(thing, "ctas_per_cga", None):  # before Triton 3.6
        older = {"CTAsPerCGA": "ctas_per_cga", "CTASplitNum": "cta_split_num", "CTAOrder": "cta_order"}
        fields |= {there: _plain(getattr(thing, here)) for there, here in older.items()}
    return Encoding(kind, {name: value for name, value in fields.items() if value is not None})


def _plain(value: object) -> object:
    value = getattr(value, "value", value)
    if hasattr(value, "_to_ir"):
        return _of_object(value)
    return [_plain(each) for each in value] if hasattr(value, "__iter__") else value


def _check_length(fields: str) -> None:
    if len("".join(fields.split())) > _MAX_FIELDS:
        raise LayoutError(f"One layout has at most {_MAX_FIELDS:,} characters, unlike: {fields:.200}")


def _tree(source: str) -> ast.expr:
    _check_length(source)
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree = ast.parse(source.strip(), mode="eval").body
        ast.unparse(tree)  # as a message will, so that a tree too deep for it is refused here
        return tree
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise LayoutError(f"This layout cannot be read: {source:.200}") from None


def _literal(node: ast.expr) -> object:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise LayoutError(f"A pasted layout needs numbers in place of `{ast.unparse(node):.80}`.") from None


def _of_call(node: ast.expr) -> Encoding:
    if not isinstance(node, ast.Call):
        raise LayoutError(f"A pasted layout needs a layout in place of `{ast.unparse(node):.80}`.")
    kind, names = _fields(ast.unparse(node.func).rpartition(".")[2])
    given = dict(zip(names, node.args, strict=False)) | {str(each.arg): each.value for each in node.keywords}
    if unknown := given.keys() - names.keys():
        raise LayoutError(f"This layout has no field `{min(unknown)}`, only {', '.join(names)}.")
    return Encoding(
        kind, {names[n]: _of_call(value) if n == "parent" else _literal(value) for n, value in given.items()}
    )


def _closing(text: str, start: int, pair: str) -> int:
    """The position after the bracket that closes the one just before `start`."""
    depth = 1
    for bracket in re.compile(f"[{re.escape(pair)}]").finditer(text, start):
        depth += 1 if bracket[0] == pair[0] else -1
        if depth > _MAX_NESTING:
            raise LayoutError(f"Layouts nest more than {_MAX_NESTING} deep.")
        if not depth:
            return bracket.end()
    raise LayoutError(f"A closing `{pair[1]}` is missing after {text[max(start - 30, 0) : start + 50]!r}.")


class _Module:
    """TTGIR, or a piece of it."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._aliases = {alias[1]: self._attribute(alias.end()) for alias in _ALIAS.finditer(text)}

    def _attribute(self, start: int) -> str:
        if opening := _ATTRIBUTE.match(self._text, start):
            return self._text[start : _closing(self._text, opening.end(), "<>")]
        name = _NAME.match(self._text, start)
        return name[0] if name else "#"

    def layouts(self) -> list[_Found]:
        uses: dict[str, tuple[list[int], int | None]] = {}
        for attribute, shape, bits in self._types():
            uses[attribute] = max(
                uses.get(attribute, ([], None)), (shape, bits), key=lambda use: math.prod(use[0] or [0])
            )
        if len(uses) > 1:  # Index arithmetic leaves a slice of nearly every layout.
            uses = {attribute: use for attribute, use in uses.items() if ".slice<" not in attribute} or uses
        attributes = dict.fromkeys([*self._aliases, *uses])
        if not uses and (bare := _ATTRIBUTE.search(self._text, self._end_of_aliases())):
            attributes[self._attribute(bare.start())] = None
        if not attributes:
            raise LayoutError(f"This has no layout of Triton's, which only tensors have: {self._text:.60}")
        found: list[_Found] = []
        for attribute in attributes:
            over, element = uses.get(attribute, (None, None))
            found.append((self._title(attribute), self._encoding(attribute), over, element))
        return [each for each in found if each[1].kind in KINDS and each[2] != [1]] or found  # [1] is an mbarrier

    def _end_of_aliases(self) -> int:
        return max((alias.end() + len(self._aliases[alias[1]]) for alias in _ALIAS.finditer(self._text)), default=0)

    def _types(self) -> Iterator[tuple[str, list[int], int | None]]:
        for match in _TYPE.finditer(self._text):
            bits = re.match(r"(?:bf|tf|f|[su]?i)(\d{1,3})", match[3])
            yield self._attribute(match.end()), [*map(int, match[2].split("x")[:-1])], int(bits[1]) if bits else None

    def _title(self, attribute: str) -> str:
        if _NAME.fullmatch(attribute):
            return attribute
        encoding, parent = self._encoding(attribute), re.search(r"parent\s*=\s*(#\w+)(?![\w.])", attribute)
        part = f"operand {'AB'[encoding.number('opIdx') > 0]}" if encoding.kind == "dot_op" else encoding.kind
        return f"{part} of {parent[1]}" if parent else part

    def _encoding(self, attribute: str, depth: int = 0) -> Encoding:
        if depth > _MAX_NESTING:
            raise LayoutError(f"Layouts nest more than {_MAX_NESTING} deep.")
        opening = _ATTRIBUTE.match(attribute := self._aliases.get(attribute, attribute))
        if not opening:
            raise LayoutError(f"Paste the line that defines {attribute} too. It is at the top of the TTGIR.")
        kind, body = opening[1], attribute[opening.end() : -1]
        fields: dict[str, object] = {}
        if kind not in KINDS:
            return Encoding(kind, fields)
        _check_length(body := " ".join(body.split()))
        if parent := re.search(r"parent\s*=\s*(#\w+(?:\.\w+\s*<.*>)?)\s*,?", body, re.DOTALL):
            fields["parent"], body = self._encoding(parent[1], depth + 1), body.replace(parent[0], "")
        if pads := re.findall(r"(\d{1,9})\s*:\s*\+(\d{1,9})", body):
            fields["padding"] = [[*map(int, pair)] for pair in pads]
        named = re.search(r"\{(.*)\}", body, re.DOTALL)
        call = _tree(f"fields({re.sub('true|false', lambda word: word[0].title(), named[1] if named else body)})")
        keywords = call.keywords if isinstance(call, ast.Call) else []
        return Encoding(kind, fields | {str(each.arg): _literal(each.value) for each in keywords})
