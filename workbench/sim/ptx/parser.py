"""PTX text to a syntax tree. Nothing here knows what an instruction does."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from functools import lru_cache

from workbench.sim.faults import PTXError
from workbench.sim.ptx.operands import MAX_NESTING, Name, Operand, Vector, named, read_operands
from workbench.sim.source import PTX_FILE, Location

MAX_TEXT = 64 << 20  # characters
MAX_VARIABLE = 1 << 30  # bytes


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: str
    size: int  # in bytes; 0 for an array of unstated length
    align: int
    initial: tuple[Operand, ...] = ()


@dataclass(eq=False)
class Scope:
    """The names that one pair of braces declares."""

    parent: Scope | None = None
    registers: dict[str, str] = field(default_factory=dict)  # name -> type
    register_ranges: dict[str, tuple[str, int]] = field(default_factory=dict)  # %r<8>: prefix -> type, count
    variables: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)  # name -> index of the instruction after it
    jump_tables: dict[str, list[str]] = field(default_factory=dict)

    def chain(self) -> list[Scope]:
        """This scope and those around it, innermost first."""
        return [self, *self.parent.chain()] if self.parent else [self]

    def register_type(self, name: str) -> str | None:
        prefix = name.rstrip("0123456789")
        kind, count = self.register_ranges.get(prefix, (None, 0))
        number = name[len(prefix) :]
        return kind if 0 < len(number) < 10 and int(number) < count else self.registers.get(name)


@dataclass
class Instruction:
    opcode: str  # with its qualifiers
    operands: tuple[Operand, ...]
    guard: Name | None
    scope: Scope
    location: Location
    ptx_line: int
    text: str

    def targets(self) -> tuple[int, ...]:
        """Where in its function's body it may jump to."""
        if self.opcode.partition(".")[0] not in ("bra", "brx"):
            return ()
        scopes, labels = self.scope.chain(), list(named(self.operands))
        labels += [label for table in labels for scope in scopes for label in scope.jump_tables.get(table, ())]
        places = [[scope.labels[label] for scope in scopes if label in scope.labels] for label in labels]
        return tuple(found[0] for found in places if found)


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, tuple[int, ...]]  # maxntid, reqntid, reqnctapercluster, maxnreg, ...
    body: list[Instruction] | None = None  # None for a declaration
    variables: list[Variable] = field(default_factory=list)  # of all its scopes


@dataclass(eq=False)
class Module:
    target: str = ""
    functions: dict[str, Function] = field(default_factory=dict)
    scope: Scope = field(default_factory=Scope)

    def entry(self, name: str) -> Function:
        function = self.functions.get(name)
        if function is None or not function.is_entry or function.body is None:
            entries = ", ".join(f.name for f in self.functions.values() if f.is_entry) or "none"
            raise PTXError(f"The PTX has no kernel named {name!r}. Its kernels: {entries}.")
        return function


# Groups are atomic, `(?>...)`, never possessive: Python before 3.11.5 matches a possessive group wrongly.
_IDENTIFIER = r"[A-Za-z_$%][\w$]*+"
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_FILE = re.compile(r'^[ \t]*\.file\s+(\d{1,9})\s+"([^"\n]*)"', re.MULTILINE)
_ESCAPE = re.compile(rb"\\(?:(\\)|([0-3][0-7]{2}))")
_SPACE = re.compile(r"\s*")
_HEADER = re.compile(r"\.target\s+(\w+)(?:\s*,\s*\w+)*|\.version\s+[\d.]+|\.address_size\s+64|\.file[^\n]*")
_SECTION = re.compile(r"\.section[^{]*+\{[^}]*+\}|\.pragma[^;]*+;")
_FUNCTION = re.compile(
    rf"(?>(?:\.(?:visible|extern|weak)\s+)*)\.(entry|func)\s*+(?:\(([^)]*+)\))?\s*+({_IDENTIFIER})\s*+"
    r"(?:\(([^)]*+)\))?([^{;]*+)([{;])"
)
_STATEMENT = re.compile(r"([^;]*+);")
_PLACE, _IN_LOC = r"\s+(\d{1,9})\s+(\d{1,9})\s+(\d+)", r"(?:(?!\.loc\s)[^\n])"  # A line may hold several.
_LOC = re.compile(rf"\.loc{_PLACE}(?:{_IN_LOC}*?inlined_at{_PLACE})?{_IN_LOC}*")
_LABEL = re.compile(rf"({_IDENTIFIER})\s*+:(?!:)")
_INSTRUCTION = re.compile(rf"(?:@\s*(!?)\s*({_IDENTIFIER})\s+)?([a-z][\w.:]*+)(.*)", re.DOTALL)
_DECLARATION = re.compile(r"((?>(?:\s*+\.[\w:]++(?:\s++\d++|\([^)]*+\))?)+))\s*+([^=]*+)(?:=(.*))?", re.DOTALL)
_DECLARED = re.compile(rf"\s*+({_IDENTIFIER})\s*+(?:<\s*(\d{{1,9}})\s*>|((?>(?:\[\s*\d{{0,12}}\s*\]\s*)*)))\s*")
_TYPE = re.compile(r"\.(pred|[bus](?:8|16|32|64)|b128|f(?:16|32|64)|f16x2)\b")
_SPACES = re.compile(r"\.(reg|param|shared|local|global|const)\b")


def type_bytes(kind: str) -> int:
    """The size of a type that a variable or register can be declared with."""
    return 1 if kind == "pred" else 4 if kind == "f16x2" else int(kind[1:]) // 8


def unescaped(name: str) -> str:
    """A file's name. Compilers write each of its bytes that is not ASCII as an octal escape."""
    raw = _ESCAPE.sub(lambda found: found[1] or bytes([int(found[2], 8)]), name.encode(errors="replace"))
    return raw.decode(errors="replace")


def files_named(text: str) -> dict[int, str]:
    """The source files, by number."""
    return {int(number): unescaped(name) for number, name in _FILE.findall(text)}


def _flatten(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
    return tuple(leaf for item in operands for leaf in (_flatten(item.items) if isinstance(item, Vector) else [item]))


def _declare(text: str, scope: Scope) -> list[Variable]:
    """Add one declaration's registers and variables to `scope`, and return the variables."""
    match = _DECLARATION.fullmatch(text)
    space, kind = (_SPACES.search(match[1]), _TYPE.search(match[1])) if match else (None, None)
    if not (match and space and kind):
        raise ValueError("expected a declaration with a state space and a type")
    lanes = re.search(r"\.v([24])\b", match[1])
    element = type_bytes(kind[1]) * (int(lanes[1]) if lanes else 1)
    stated = re.search(r"\.align\s+(\d{1,9})", match[1].partition(".ptr")[0])  # after .ptr it is the pointee's
    align = int(stated[1]) if stated else element
    if align.bit_count() != 1 or align > 1 << 16:
        raise ValueError(f"an alignment of {align} is not a power of two up to 65,536")
    initial = _flatten(read_operands(match[3])) if match[3] else ()
    variables = []
    for item in match[2].split(","):
        declared = _DECLARED.fullmatch(item)
        if not declared:
            raise ValueError(f"cannot read the name {item.strip()[:40]!r}")
        name, count, extents = declared.groups()
        if space[1] == "reg" and count:
            scope.register_ranges[name] = kind[1], int(count)
        elif space[1] == "reg":
            scope.registers[name] = kind[1]
        else:
            sides = [int(n or 0) for n in re.findall(r"\[\s*(\d*)", extents or "")]
            if len(sides) > MAX_NESTING:
                raise ValueError(f"{name} has more than {MAX_NESTING} dimensions")
            length = math.prod(sides) or len(initial)
            if length * element > MAX_VARIABLE or len(initial) > length:
                raise ValueError(f"{name} is larger than {MAX_VARIABLE:,} bytes, or has more values than elements")
            scope.variables[name] = Variable(name, space[1], kind[1], length * element, align, initial)
            variables.append(scope.variables[name])
    return variables


def _function(heading: re.Match[str], scope: Scope) -> Function:
    kind, results, name, parameters, directives, _ = heading.groups()

    def declared(text: str | None) -> list[Variable]:
        return [v for item in (text or "").split(",") if item.strip() for v in _declare(item, scope)]

    numbers = {
        key: tuple(map(int, re.findall(r"\d+", rest))) for key, rest in re.findall(r"\.(\w+)([^.]*)", directives)
    }
    if long := [key for key in ("reqntid", "maxntid", "reqnctapercluster") if len(numbers.get(key, ())) > 3]:
        raise PTXError(f"The directive .{long[0]} of {name} has more than three sizes.")
    return Function(name, kind == "entry", declared(parameters), declared(results), numbers)


def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda m: m[1] or " " + "\n" * m[0].count("\n"), text.removeprefix("\ufeff"))


class _Parser:
    def __init__(self, text: str) -> None:
        self.files = files_named(text)
        self.text = _without_comments(text)
        self.position = self.start = 0
        self.line = 1
        self.previous_place: tuple[str, ...] = ()
        self.module = Module()

    def advance(self) -> str:
        """Move to the next statement and return its first character, or "" at the end."""
        self.match(_SPACE)
        self.line += self.text.count("\n", self.start, self.position)
        self.start = self.position
        return self.text[self.position : self.position + 1]

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.position = found.end()
        return found

    def statement(self) -> str:
        found = self.match(_STATEMENT)
        if not found:
            raise ValueError("this statement has no ';'")
        return found[1]

    def read_module(self) -> Module:
        while self.advance():
            if header := self.match(_HEADER):
                self.module.target = header[1] or self.module.target
            elif heading := self.match(_FUNCTION):
                self.read_function(heading)
            elif not self.match(_SECTION):
                _declare(self.statement(), self.module.scope)
        if not re.fullmatch(r"sm_\d{2,3}[af]?", self.module.target):
            raise ValueError("the text has no .target line such as '.target sm_90a'")
        return self.module

    def read_function(self, heading: re.Match[str]) -> None:
        scope = Scope(self.module.scope)
        function = _function(heading, scope)
        if heading[6] == "{":
            function.body = self.read_body(function, scope)
        if function.body is not None or function.name not in self.module.functions:
            self.module.functions[function.name] = function

    def read_body(self, function: Function, outermost: Scope) -> list[Instruction]:
        body: list[Instruction] = []
        scopes = [outermost]
        location: Location | None = None
        latest: dict[tuple[str, ...], Location] = {}  # `inlined_at` names the last .loc with that file, line and column
        label = ""
        while scopes:
            first = self.advance()
            if not first:
                raise ValueError(f"the text ends inside {function.name}")
            if first in "{}":
                self.position += 1
                scopes = [*scopes, Scope(scopes[-1])] if first == "{" else scopes[:-1]
                if len(scopes) > MAX_NESTING:
                    raise ValueError(f"scopes nest more than {MAX_NESTING} deep")
            elif loc := self.match(_LOC):
                location = self.read_location(loc, latest) or location
            elif labelled := self.match(_LABEL):
                label = labelled[1]
                scopes[-1].labels[label] = len(body)
            elif first != ".":
                body.append(self.read_instruction(scopes[-1], location))
            elif (text := self.statement()).startswith(".branchtargets"):
                scopes[-1].jump_tables[label] = text.replace(",", " ").split()[1:]
            elif not text.startswith((".pragma", ".callprototype", ".calltargets")):
                function.variables += _declare(text, scopes[-1])
        return body

    def read_location(self, loc: re.Match[str], latest: dict[tuple[str, ...], Location]) -> Location | None:
        """A chain of inlined calls is spelt out once, outermost first. Later, its last line alone stands for it."""
        place, parent, whole = loc.groups()[:3], loc.groups()[3:], (loc[0],)
        caller = None
        if loc[4] and whole in latest and parent != self.previous_place:
            caller = latest[whole].inlined_at
        elif loc[4]:
            caller = latest.get(parent) or Location(self.files.get(int(loc[4]), "?"), int(loc[5]))
            caller = caller.frames[:MAX_NESTING][-1]
        location = latest[place] = latest[whole] = Location(self.files.get(int(loc[1]), "?"), int(loc[2]), caller)
        self.previous_place = place
        return location if location.line else caller  # line 0 marks code that belongs to no one line

    def read_instruction(self, scope: Scope, location: Location | None) -> Instruction:
        text = " ".join(self.statement().split())
        match = _INSTRUCTION.fullmatch(text)
        if not match:
            raise ValueError("expected an instruction")
        negated, guard, opcode, operands = match.groups()
        return Instruction(
            opcode,
            read_operands(operands, is_call=opcode.startswith("call")),
            Name(guard, bool(negated)) if guard else None,
            scope,
            location or Location(PTX_FILE, self.line),
            self.line,
            text,
        )


@lru_cache(maxsize=32)
def parse(text: str) -> Module:
    """Read a PTX module. Raises `PTXError`, with the line, for text that is not PTX."""
    if len(text) > MAX_TEXT:
        raise PTXError(f"The PTX has {len(text):,} characters; the limit is {MAX_TEXT:,}.")
    parser = _Parser(text)
    try:
        return parser.read_module()
    except ValueError as error:
        excerpt = parser.text[parser.start : parser.start + 100].partition("\n")[0]
        raise PTXError(f"PTX line {parser.line}: {error}\n    {excerpt}".rstrip()) from None


def signature(text: str, name: str) -> Function:
    """A kernel's parameters and directives, without reading its body."""
    start = re.search(rf"^[^/\n]*?(\.entry\s+{re.escape(name)}\s*\()", text, re.MULTILINE)
    heading = start and _FUNCTION.match(_without_comments(text[start.start(1) : text.find("{", start.end()) + 1]))
    try:
        return _function(heading, Scope()) if heading and heading[6] == "{" else parse(text).entry(name)
    except ValueError:
        return parse(text).entry(name)  # for its account of what is wrong
