"""The one reader of C, C++ and CUDA declarations. It needs no headers, and accepts any text.

Brackets alone say where each top-level declaration ends. tree-sitter then parses each by itself, without its body, so
a macro or an `#if` that the grammar stumbles on costs one declaration, and the time stays linear.
"""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_TOKENS = 4096  # In a declaration, outside its braces. A longer one is not understood.
_DEEPEST = 256  # Namespaces. Past that, names come out wrong.

_UNREAD = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|R"(\w{0,16})\(.*?(?:\)\1"|\Z)|"(?:\\.|[^"\\\n])*+"?|'(?:\\.\w*|[^'\n])'""",
    re.DOTALL,
)
DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
_SCOPE = re.compile(r'\s*+(?:(?:inline\s++)?namespace\b\s*+([\w:]*+)|extern\s*+"\w*+")\s*+')
_CALL = re.compile(r"\s*+(\w++)\s*+\(")
# After a closing brace: an initialiser's comma, a constructor's body, or the variables of a new type.
_GOES_ON = re.compile(r"\s*+[,;{(]|[ \t\w*,\[\]]{0,200};")
_ALIAS = re.compile(r"\s*+(?:typedef\b|using\s++\w++\s*+=)")
_QUALIFIER = re.compile(
    r'\b(?:static|inline|extern\b(?:\s*+"\w*+")?|_Noreturn|__(?:force)?inline|__arm_(?:locally_)?streaming\w*+|'
    r"(?:__\w++(?<=__)|__arm_(?:new|in|out|inout|preserves|agnostic)|alignas|__declspec)\b(?:\s*+\(\s*+\))?)(?!\w)"
)
# A name and its brackets at the end of a head. That is a function or a macro's call, whatever stands before it.
_LIKE_A_FUNCTION = re.compile(r"(?<![\w:~])([\w:~]++)\s*+(?:<[^<>]*+>\s*+)?\(\s*+\)(?:\s|const\b|;)*+\Z")
_RETYPED = re.compile(r"(?:vector_size|_vector_type|\bmode|\b__mode)_*+ ?\(")  # Attributes that make another type.
# C takes these words in any order, and the grammar in this one.
_WORDS = ("const", "volatile", "signed", "unsigned", "short", "long", "char", "int")
_RUN_OF_WORDS = re.compile(r"\b(?:{0})(?: (?:{0})\b)+".format("|".join(_WORDS)))


class Type(NamedTuple):
    name: str
    """One spelling for each type, such as "unsigned long", after the text's own typedefs. "" if that is uncertain."""
    pointers: int = 0
    """An array parameter counts as one pointer, whatever its dimensions."""
    is_const: bool = False
    """Of the elements, where there are pointers."""


class Parameter(NamedTuple):
    text: str
    name: str
    type: Type


class Function(NamedTuple):
    """A function's definition or prototype, which is `source[start:end]`. Its name has its namespaces."""

    name: str
    qualifiers: tuple[str, ...]
    """Such as `static`, `__global__` or `__arm_new("za")`."""
    is_template: bool
    is_defined: bool
    result: Type
    parameters: tuple[Parameter, ...] | None
    """None if the grammar is unsure of the head, as it is of `float* RESTRICT x`."""
    start: int
    end: int


@dataclass(frozen=True)
class Declaration:
    start: int
    code: str
    """Without comments, directives, and literals of more than a word."""
    namespaces: tuple[str, ...]

    @cached_property
    def head(self) -> str:
        """What comes before the body, with spaces inside its round brackets."""
        return _hollowed(self.code, "(", ")").partition("{")[0]

    @cached_property
    def node(self) -> "Node | None":
        """Its syntax, below any `template <...>`. None if the grammar is unsure of it."""
        from tree_sitter import Parser

        text = " ".join(_hollowed(self.code, "{", "}").split())
        if len(re.findall(r"\w+|\S", text)) > MAX_TOKENS or ("__attribute__" in text and _RETYPED.search(text)):
            return None
        for match in _QUALIFIER.finditer(_hollowed(text, "(", ")")):  # The grammar knows few of them.
            text = text[: match.start()] + blank(match[0]) + text[match.end() :]
        text = _RUN_OF_WORDS.sub(lambda run: " ".join(sorted(run[0].split(), key=_WORDS.index)), text)
        root = Parser(_grammar()).parse(text.encode(errors="replace")).root_node
        node = root.named_child(0) if root.named_child_count and not root.has_error else None
        while node and node.type == "template_declaration":
            node = node.named_children[-1]
        return node if node and node.type != "expression_statement" else None

    @cached_property
    def class_name(self) -> str:
        """The struct, class or union that it declares, with template arguments if it is a specialisation."""
        node = self.node and (self.node.child_by_field_name("type") or self.node)
        if not node or node.type not in ("struct_specifier", "class_specifier", "union_specifier"):
            return ""
        return _text(node.child_by_field_name("name")) if node == self.node or node.child_by_field_name("body") else ""

    @cached_property
    def names(self) -> set[str]:
        """What it declares, or the macro that it calls. A member stands for its class."""
        if not (node := self.node):
            texts = _LIKE_A_FUNCTION.findall(self.head)
        elif node.type == "using_declaration":
            texts = [_text(node).rpartition(":")[2]]
        elif node.type.endswith("_specifier") or not (name := node.child_by_field_name("name")):
            declarators = node.children_by_field_name("declarator")
            texts = [self.class_name, *(_text(_unwrapped(each)[0]) for each in declarators)]
        else:
            texts = [_text(name)]
        return {word for text in texts for word in re.findall(r"\w+", text)[:1]}


@cache
def _grammar() -> "Language":
    import tree_sitter_cuda
    from tree_sitter import Language

    return Language(tree_sitter_cuda.language())


def blank(text: str) -> str:
    """Spaces, with the text's length and line ends."""
    return "\n".join(" " * len(line) for line in text.split("\n"))


def without_comments(source: str) -> str:
    """With spaces in place of comments, and `""` and spaces for literals. One of a single word, as "za" is, stays."""

    def short(text: str) -> str:
        quotes = '""'[: len(text)] * (text[0] != "/")
        return text if re.fullmatch(r'"\w+"', text) else quotes + blank(text[len(quotes) :])

    return _UNREAD.sub(lambda match: short(match[0]), source)


def _hollowed(text: str, opening: str, closing: str) -> str:
    depth, kept = 0, []
    for piece in re.split(f"([{opening}{closing}])", text):
        depth -= piece == closing and depth > 0
        kept.append(" " * len(piece) if depth else piece)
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
            opened, call, is_alias = True, _CALL.match(code, start), _ALIAS.match(code, start)
            if mark == "{" and (scope := _SCOPE.fullmatch(code, start, match.start())):
                scopes, start, opened = (*scopes[:_DEEPEST], scope[1] or ""), end, False
                continue
        if mark in ")}" and not depth:
            scopes, start, opened = scopes[:-1], end, False
            continue
        depth += (mark in "({") - (mark in ")}")
        if not depth and (
            mark == ";"
            or (mark == "}" and not is_alias and not _GOES_ON.match(code, end))
            or (mark == ")" and call and call[1] in statements and not _GOES_ON.match(code, end))
        ):
            text = code[start:end].lstrip()
            yield Declaration(end - len(text), text, scopes)
            start, opened = end, False
    if text := code[start:].lstrip():
        yield Declaration(len(code) - len(text), text, scopes)


def functions(source: str, marked: str = "") -> list[Function]:
    """The functions that the text declares, with `marked` in their heads. Macros are not expanded."""
    types = dict.fromkeys(re.findall(r"#[ \t]*+define[ \t]++(\w+)", source), Type(""))
    found = []
    for each in split(source):
        if _ALIAS.match(each.code) and (node := each.node):
            is_using = node.type == "alias_declaration"
            owner = node.named_children[-1] if is_using else node
            for declarator in tuple(owner.children_by_field_name("declarator")) or (None,):
                name = _text(node.child_by_field_name("name") if is_using else _unwrapped(declarator)[0])
                meaning = _type(owner, _unwrapped(declarator)[1], types)
                types[name] = meaning if types.get(name, meaning) == meaning else Type("")  # As under #if and #else.
        elif marked in each.head and (function := _function(each, types)):
            found.append(function)
    return found


def declared_kernels(source: str) -> list[Function]:
    """The `__global__` functions that the text spells out, each name once. Those made by macros are not found."""
    kernels = (each for each in functions(source, "__global__") if each.is_defined)
    return list({(each.name, each.is_template): each for each in kernels}.values())


def _function(declaration: Declaration, types: dict[str, Type]) -> Function | None:
    head, code, result, parameters = declaration.head, declaration.code, Type(""), None
    if node := declaration.node:
        named, layers = _unwrapped(node.child_by_field_name("declarator"))
        if not layers or not (listed := layers[0].child_by_field_name("parameters")):
            return None
        hidden = set(re.findall(r"(?:class|typename)[\s.]++(\w++)", head))  # A template's own types.
        name, result = _text(named).partition("<")[0].strip(), _type(node, layers[1:], types, hidden)
        written = (each for each in listed.children[1:-1] if _text(each) not in (",", "void"))
        unwrapped = ((each, *_unwrapped(each.child_by_field_name("declarator"))) for each in written)
        parameters = tuple(
            Parameter(_text(each), _text(inner), _type(each, around, types, hidden))
            for each, inner, around in unwrapped
        )
    elif not (name := "".join(_LIKE_A_FUNCTION.findall(head))):
        return None
    return Function(
        "::".join([*filter(None, declaration.namespaces), name]),
        tuple(" ".join(code[match.start() : match.end()].split()) for match in _QUALIFIER.finditer(head)),
        bool(re.search(r"\btemplate\b", head)),
        len(head) < len(code),
        result,
        parameters,
        declaration.start,
        declaration.start + len(code),
    )


def _unwrapped(declarator: "Node | None") -> tuple["Node | None", list["Node"]]:
    """The name in a declarator, and the pointers, arrays and parameter lists around it, from the name outwards."""
    layers = []
    while declarator and declarator.type.endswith("declarator"):
        if not re.search("parenthesized|attributed|init", declarator.type):
            layers.append(declarator)
        inner = (child for child in declarator.named_children if child.type.endswith(("declarator", "identifier")))
        is_bare = re.search("parenthesized|attributed|reference", declarator.type)
        declarator = next(inner, None) if is_bare else declarator.child_by_field_name("declarator")
    return declarator, layers[::-1]


def _type(node: "Node", layers: list["Node"], types: dict[str, Type], hidden: Container[str] = ()) -> Type:
    parts = [child for child in node.named_children if child.type == "type_qualifier"]
    words = " ".join(map(_text, [*parts, node.child_by_field_name("type")])).split()
    is_const = "const" in words
    words = [word for word in words if word.strip("_") not in ("const", "volatile", "restrict", "grid_constant")]
    if words and set(words) <= set(_WORDS):
        words = [word for word in words if word != "int" and (word != "signed" or "char" in words)]
        words += ["int"] * (words in ([], ["unsigned"]))
    name = re.sub(r"^(::)?(cuda::)?(std::)?", "", " ".join(words))
    base = Type("") if name in hidden else types.get(name, Type(name))
    kinds = [layer.type.removeprefix("abstract_").partition("_")[0] for layer in layers]
    if not set(kinds) <= {"pointer", "array"}:
        return Type("")
    pointers = base.pointers + kinds.count("pointer") + (kinds[:1] == ["array"])
    return Type(base.name, pointers, base.is_const or (is_const and not base.pointers))


def _text(node: "Node | None") -> str:
    return node.text.decode() if node and node.text else ""
