"""The tools with which an instruction's text becomes a step: its qualifiers, its operands, and the table of names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Unpack

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa import special
from workbench.sim.machine.events import Semantics
from workbench.sim.machine.memory import addresses
from workbench.sim.machine.memory.variables import function_address
from workbench.sim.machine.program import Frame, Run, Step, StepFields
from workbench.sim.machine.program import Reader as Reader
from workbench.sim.machine.program import Writer as Writer
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.ptx.types import BITS, DTYPES, INTEGERS, Unsupported, literal_bits

ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel")
SCOPES = ("cta", "cluster", "gpu", "sys")


@dataclass(frozen=True)
class Definition:
    decode: Callable[[Decoder], Step]
    types: tuple[str, ...]  # chosen only for an instruction with one of these qualifiers; () for any


DEFINITIONS: dict[str, list[Definition]] = {}


def instruction(
    *names: str, types: Sequence[str] = ()
) -> Callable[[Callable[[Decoder], Step]], Callable[[Decoder], Step]]:
    """Register a decoder under dotted names, such as "cp.async.bulk". Its docstring goes into the manual."""

    def register(decode: Callable[[Decoder], Step]) -> Callable[[Decoder], Step]:
        for name in names:
            DEFINITIONS.setdefault(name, []).append(Definition(decode, tuple(types)))
        return decode

    return register


@lru_cache(maxsize=1024)
def find(opcode: str) -> tuple[str, Definition]:
    """The definition with the longest name that starts this opcode."""
    parts = opcode.split(".")
    for length in range(min(len(parts), 6), 0, -1):
        for definition in DEFINITIONS.get(name := ".".join(parts[:length]), ()):
            if not definition.types or any(kind in definition.types for kind in parts[length:]):
                return name, definition
    raise Unsupported("it has no such instruction")


@dataclass(frozen=True, slots=True)
class VectorReader:
    """Reads a vector operand, as a fresh (threads, elements) array."""

    elements: list[Reader]
    dtype: np.dtype

    def __call__(self, m: Machine, g: Group) -> Array:
        values = np.empty((g.size, len(self.elements)), self.dtype)
        for column, read in enumerate(self.elements):
            values[:, column] = read(m, g)
        return values


@dataclass(frozen=True, slots=True)
class VectorWriter:
    """Writes a (threads, elements) array into a vector operand."""

    elements: list[Writer]

    def __call__(self, m: Machine, g: Group, values: Array) -> None:
        for column, write in enumerate(self.elements):
            write(m, g, values[:, column])


class Decoder:
    """One instruction being decoded. A qualifier or operand that nothing takes is an error, so none is skipped."""

    def __init__(self, frame: Frame, source: ptx.Instruction, name: str) -> None:
        self.frame, self.program, self.instruction, self.name = frame, frame.program, source, name
        self.qualifiers = source.opcode[len(name) :].split(".")[1:]
        self.operands = list(source.operands)
        self.reads: list[int] = []
        self.writes: list[int] = []

    # Qualifiers

    def option(self, *choices: str) -> str | None:
        """Take the first qualifier that is one of `choices`."""
        found = next((qualifier for qualifier in self.qualifiers if qualifier in choices), None)
        if found:
            self.qualifiers.remove(found)
        return found

    def flag(self, name: str) -> bool:
        return self.option(name) is not None

    def require(self, *choices: str) -> str:
        found = self.option(*choices)
        if found is None:
            raise Unsupported(f"it needs one of .{' .'.join(choices)}")
        return found

    def space(self, *choices: str) -> str | None:
        """Take a state space. `.shared::cta` is given as "shared", and `.param::entry` as "param"."""
        spellings = {"shared::cta": "shared", "param::entry": "param", "param::func": "param"}
        found = self.option(*choices, *(long for long, short in spellings.items() if short in choices))
        return spellings.get(found or "", found)

    def semantics(self, order: str = "weak", scope: str = "sys", proxy: str = "generic") -> Semantics:
        """Take the memory order and the scope. The arguments are PTX's defaults for this instruction."""
        order, scope = self.option(*ORDERS) or order, self.option(*SCOPES) or scope
        return Semantics(order, None if order == "weak" else scope, proxy)

    def cache_hints(self) -> None:
        """Take the hints that change speed and never results. Call it after taking the other operands."""
        if self.flag("L2::cache_hint"):
            self.next()
        hints = ("L1::", "L2::")
        self.qualifiers = [q for q in self.qualifiers if not q.startswith(hints)]

    # Operands, taken from left to right

    def next(self) -> ptx.Operand:
        if not self.operands:
            raise Unsupported("it has too few operands")
        return self.operands.pop(0)

    def items(self, count: int | None = None) -> tuple[ptx.Operand, ...]:
        """The elements of the next operand, whether or not it is written in braces."""
        operand = self.next()
        items = operand.items if isinstance(operand, ptx.Vector) else (operand,)
        if count is not None and len(items) != count:
            raise Unsupported(f"an operand has {len(items)} elements where {count} belong")
        return items

    def literal(self, *allowed: int) -> int:
        operand = self.next()
        if not (isinstance(operand, ptx.Number) and isinstance(operand.value, int)):
            raise Unsupported("an operand must be an integer literal")
        if allowed and operand.value not in allowed:
            raise Unsupported(f"an operand is {operand.value}, not one of {allowed}")
        return operand.value

    def register(self, operand: ptx.Operand) -> int | None:
        """The number of the register that an operand names, if it names one."""
        if isinstance(operand, ptx.Name):
            if (known := self.frame.registers.get((self.instruction.scope, operand.text))) is not None:
                return known
            name, _, half = operand.text.partition("#")
            for scope in self.instruction.scope.chain():
                if kind := scope.register_type(name):
                    if (kind == "b128") != bool(half):
                        raise Unsupported(f"{name} is a .{kind} register, which does not fit here")
                    return self.frame.register(scope, operand.text, "b64" if half else kind)
        return None

    def halves(self, kind: str, items: Sequence[ptx.Operand]) -> tuple[str, Sequence[ptx.Operand]]:
        """A 128-bit register is kept as two of 64 bits, `name#0` and `name#1`. Other types pass unchanged."""
        if kind != "b128":
            return kind, items
        if len(items) != 1 or not isinstance(items[0], ptx.Name):
            raise Unsupported("a .b128 operand must be one register")
        return "b64", [ptx.Name(f"{items[0].text}#{half}") if items[0].text != "_" else items[0] for half in (0, 1)]

    def variable(self, operand: ptx.Operand) -> ptx.Variable | None:
        name = operand.text if isinstance(operand, ptx.Name) else ""
        return next((s.variables[name] for s in self.instruction.scope.chain() if name in s.variables), None)

    def label(self, name: str) -> int:
        for scope in self.instruction.scope.chain():
            if name in scope.labels:
                return self.frame.start + scope.labels[name]
        raise Unsupported(f"there is no label {name}")

    def source(self, kind: str, operand: ptx.Operand | None = None) -> Reader:
        """A reader of the next operand as `kind`. A literal is read as one value, which broadcasts."""
        operand, dtype = operand or self.next(), DTYPES[kind]
        if isinstance(operand, ptx.Number):
            value = literal_bits(operand, kind)
            return lambda m, g: value
        if not isinstance(operand, ptx.Name):
            raise Unsupported("an operand must be a register or a literal")
        number = self.register(operand)
        if operand.offset and (number is not None or operand.text in special.REGISTERS):
            if kind not in INTEGERS + BITS:
                raise Unsupported(f"a .{kind} takes no offset")
            plain, offset = self.source(kind, ptx.Name(operand.text)), literal_bits(ptx.Number(operand.offset), kind)
            return lambda m, g: plain(m, g) + offset
        if number is None:
            named = special.REGISTERS.get(operand.text) or self._symbol(operand, generic=False)
            return lambda m, g: np.atleast_1d(named(m, g)).astype(dtype)
        self.reads.append(number)
        held = self.program.registers[number].dtype
        if operand.negated:
            return lambda m, g: ~g.of(m.registers[number])
        if held == dtype:
            return lambda m, g: g.of(m.registers[number])
        if held.itemsize == dtype.itemsize:
            return lambda m, g: g.of(m.registers[number]).view(dtype)
        return lambda m, g: g.of(m.registers[number]).astype(dtype)

    def sources(self, kind: str, count: int | None = None, items: Sequence[ptx.Operand] | None = None) -> VectorReader:
        return VectorReader([self.source(kind, item) for item in items or self.items(count)], DTYPES[kind])

    def destination(self, kind: str, operand: ptx.Operand | None = None) -> Writer:
        """A writer of `kind` into the next operand. A wider register gets the value extended, and `_` drops it."""
        operand, dtype = operand or self.next(), DTYPES[kind]
        if operand == ptx.Name("_"):
            return lambda m, g, values: None
        number = self.register(operand)
        if number is None:
            raise Unsupported("its result must go to a declared register")
        self.writes.append(number)

        def write(m: Machine, g: Group, values: Array) -> None:
            g.put(m.registers[number], values.astype(dtype, copy=False))

        return write

    def destinations(
        self, kind: str, count: int | None = None, items: Sequence[ptx.Operand] | None = None
    ) -> VectorWriter:
        return VectorWriter([self.destination(kind, item) for item in items or self.items(count)])

    def address(self, space: str | None, operand: ptx.Operand | None = None) -> Reader:
        """A reader of `[base+offset]` in `space` (None for generic), as one int64 a thread."""
        operand = operand or self.next()
        base = operand.base if isinstance(operand, ptx.Address) else operand
        if isinstance(base, ptx.Name) and self.register(base) is None:
            symbol = self._symbol(base, generic=space is None)
            return lambda m, g: g.spread(np.atleast_1d(symbol(m, g)))
        if space in ("shared", "shared::cluster"):
            narrow = self.source("u32", base)
            return lambda m, g: g.spread(narrow(m, g).astype(np.int64))
        base, offset = (ptx.Name(base.text), base.offset) if isinstance(base, ptx.Name) else (base, 0)
        wide, register = self.source("s64", base), self.register(base)
        is_short = register is not None and self.program.registers[register].dtype.itemsize == 4
        if is_short and ".param" in self.instruction.opcode:
            offset += addresses.start(addresses.PARAMETERS)
        return lambda m, g: g.spread(wide(m, g) + offset)

    def _symbol(self, name: ptx.Name, generic: bool) -> Callable[[Machine, Group], Array | int]:
        """The address of a variable or function."""
        variable, offset = self.variable(name), name.offset
        if variable in self.program.shared:
            offset += self.program.shared[variable] + generic * addresses.start(addresses.SHARED)
            return lambda m, g: (m.threads.rank[g.index] << addresses.RANK_SHIFT) + offset
        if variable in self.frame.locals:
            # A function's parameters are kept in local memory, and are always named by a generic address.
            offset += self.frame.locals[variable]
            offset += (generic or variable.space == "param") * addresses.start(addresses.LOCAL)
        elif variable in self.program.parameters:
            offset += self.program.parameters[variable] + addresses.start(addresses.PARAMETERS)
        elif variable in self.program.globals:
            return lambda m, g: m.launch.memory.variables[name.text] + offset
        elif name.text in self.program.module.functions:
            offset += function_address(name.text)
        else:
            raise Unsupported(f"it does not know the name {name.text}")
        return lambda m, g: offset

    # Finishing

    def step(self, run: Run, **fields: Unpack[StepFields]) -> Step:
        if self.qualifiers:
            raise Unsupported(f"it does not know the qualifier .{self.qualifiers[0]} here")
        if self.operands:
            raise Unsupported("it has too many operands")
        step = Step(0, self.instruction, run, **fields)
        if guard := self.instruction.guard:
            step.guard, step.negated = self.register(guard), guard.negated
            if step.guard is None or self.program.registers[step.guard].type != "pred":
                raise Unsupported(f"{guard.text} is not a declared predicate")
            self.reads.append(step.guard)
        step.reads, step.writes = tuple(self.reads), tuple(self.writes)
        return step

    def elementwise(self, compute: Callable[..., Array], result: str, *kinds: str) -> Step:
        """The usual form: `result = compute(sources...)`, thread by thread."""
        write = self.destination(result)
        readers = [self.source(kind) for kind in kinds]
        return self.step(lambda m, g: write(m, g, compute(*[read(m, g) for read in readers])), pure=True)

    def nothing(self) -> Step:
        """An instruction that changes speed or scheduling, and never a result."""
        self.operands.clear()
        return self.step(lambda m, g: None)
