"""A kernel, decoded once into steps that each act on a whole group of threads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from workbench.sim import ptx
from workbench.sim.faults import PTXError
from workbench.sim.machine import limits, unset_registers
from workbench.sim.machine.memory.local_arrays import LocalArrays
from workbench.sim.machine.memory.provenance import Provenance
from workbench.sim.machine.memory.variables import function_address
from workbench.sim.machine.threads import Array, Group
from workbench.sim.ptx import flow
from workbench.sim.source import PTX_FILE, Location

if TYPE_CHECKING:
    from workbench.sim.machine.events import Semantics
    from workbench.sim.machine.state import Machine

SHARED_START = 1024  # the first kilobyte of a block's shared memory belongs to the system
MAX_STEPS = 1 << 20
MAX_LOCAL = 512 << 10  # bytes a thread, as on every GPU
_GAP, _MAX_GAPS = 1024, 28  # so that 227 KiB and the gaps still fit the 256 KiB that a descriptor can name

Jumps = list[tuple[int, Group]]
Run = Callable[["Machine", Group], Jumps | None]
Reader = Callable[["Machine", Group], Array]
Writer = Callable[["Machine", Group, Array], None]
Gate = Callable[["Machine", Group], Array | None]


@dataclass(frozen=True)
class Transfer:
    """A weak load or store, taken apart for bursts. It has a reader or a writer for each element."""

    space: str | None
    semantics: Semantics
    address: Reader
    dtype: np.dtype
    readers: Sequence[Reader] = ()
    writers: Sequence[Writer] = ()

    @property
    def width(self) -> int:
        return self.dtype.itemsize * len(self.readers or self.writers)


@dataclass(slots=True, eq=False)
class Step:
    """One decoded instruction."""

    index: int
    instruction: ptx.Instruction
    #: Does the work. A jump returns where its threads go.
    run: Run
    #: Says which of a group's threads may go on (None for all). The others are parked, and it is asked again later.
    gate: Gate | None = None
    #: Says in words what a parked or spinning thread waits for.
    waits_for: Callable[[Machine, Group], str] | None = None
    #: Runs as one with threads that stand at other steps of the same opcode, as a shuffle may in two branches.
    meet: Callable[[Machine, list[tuple[Step, Group]]], list[Array]] | None = None
    #: What `meet` needs to know of each of those steps.
    collective: object = None
    #: For a wait on an mbarrier, its shared address.
    barrier_address: Callable[[Machine, Group], int] | None = None
    #: For a call, where its results go in local memory.
    results: tuple[int, ...] = ()
    #: Its module under isa/, such as "arithmetic.floating" or "matrix.wgmma".
    family: str = ""
    guard: int | None = None
    negated: bool = False
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    #: Registers that it carries into memory or through a tensor core, and whose undefined bits it follows itself.
    payload: tuple[int, ...] = ()
    #: Its results depend on its registers alone and it has no other effect, so running it twice is harmless.
    pure: bool = False
    transfer: Transfer | None = None
    #: Where it may jump, and whether it may also go on to the next step.
    targets: tuple[int, ...] = ()
    falls_through: bool = True
    #: Registers that hold nothing yet when a thread gets here, each with the first step that reads it.
    unsets: tuple[tuple[int, Step], ...] = ()
    rank: int = 0
    touches: frozenset[int] = frozenset()
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.instruction.opcode.partition(".")[0]

    @property
    def successors(self) -> list[int]:
        return [*self.targets, *[self.index + 1] * (self.falls_through or self.guard is not None)]


class StepFields(TypedDict, total=False):
    """The fields of a step that its decoder may set."""

    gate: Gate | None
    waits_for: Callable[[Machine, Group], str]
    meet: Callable[[Machine, list[tuple[Step, Group]]], list[Array]]
    collective: object
    barrier_address: Callable[[Machine, Group], int]
    results: tuple[int, ...]
    payload: tuple[int, ...]
    pure: bool
    transfer: Transfer | None
    targets: tuple[int, ...]
    falls_through: bool


@dataclass(frozen=True)
class Register:
    name: str
    type: str
    dtype: np.dtype


@dataclass(eq=False)
class Frame:
    """A function at one depth of the call stack. Each has its own registers and local memory, so recursion works."""

    program: Program
    function: ptx.Function
    depth: int
    start: int
    registers: dict[tuple[ptx.Scope | None, str], int] = field(default_factory=dict)
    locals: dict[ptx.Variable, int] = field(default_factory=dict)

    def register(self, scope: ptx.Scope | None, name: str, kind: str) -> int:
        if (scope, name) not in self.registers:
            self.registers[scope, name] = len(self.program.registers)
            dtype = np.dtype(bool if kind == "pred" else f"u{ptx.type_bytes(kind)}")
            self.program.registers.append(Register(name, kind, dtype))
        return self.registers[scope, name]

    @property
    def return_register(self) -> int:
        return self.register(None, "return address", "b32")


class Program:
    """An entry and the functions that it reaches, with the layout of their variables."""

    def __init__(
        self,
        module: ptx.Module,
        name: str,
        decode: Callable[[Frame, ptx.Instruction], Step],
        rewrites: Sequence[Callable[[Frame, list[Step]], None]] = (),
    ) -> None:
        """Each of `rewrites` may replace some of a function's steps, once all are decoded."""
        self.module, self.entry, self._decode, self._rewrites = module, module.entry(name), decode, rewrites
        self.capability = limits.capability(module.target)
        self.steps: list[Step] = []
        self.registers: list[Register] = []
        self.local_size, self.local_arrays = 0, LocalArrays()
        self._frames: dict[tuple[ptx.Function, int], Frame] = {}
        self._lock = threading.Lock()
        self.functions, variables = self._reachable()
        self.callees = {function_address(f.name): f for f in self.functions if f.body is not None}
        self.provenance = Provenance(self)
        self.globals = [v for v in variables if v.space in ("global", "const")]
        if sum(v.size for v in self.globals) > ptx.MAX_VARIABLE:
            raise PTXError(f"The kernel's variables take more than {ptx.MAX_VARIABLE:,} bytes, the simulator's limit.")
        self.parameters, self.parameter_size = _lay_out(self.entry.parameters, 0)

        # Static shared variables come first. Every dynamic array starts at one address after them.
        static, dynamic = ([v for v in variables if v.space == "shared" and bool(v.size) == s] for s in (True, False))
        offsets, end = _lay_out(static, SHARED_START)
        start = _round_up(end, max([16, *(v.align for v in dynamic)]))
        self.static_shared: int = end - SHARED_START
        self.shared_before_dynamic = start - SHARED_START
        # A gap after each shows an overrun that would land in a neighbour. It moves nothing in banks or swizzles.
        gaps = [_GAP * min(i, _MAX_GAPS) for i in range(len(static) + 1)]
        self.dynamic_start = start + gaps[-1]
        self.shared = {v: offsets[v] + gap for v, gap in zip(static, gaps, strict=False)}
        self.shared |= dict.fromkeys(dynamic, self.dynamic_start)
        #: Cooperative groups keep their scratch in the system's kilobyte, which starts as zeros.
        self.uses_reserved = any("%reserved_smem" in i.text for f in self.functions for i in f.body or ())
        self.uses_grid_workspace = any("%envreg" in i.text for f in self.functions for i in f.body or ())
        self.frame(self.entry, 0)

    def frame(self, function: ptx.Function, depth: int) -> Frame:
        """The function's copy at this depth, decoded on first use."""
        with self._lock:
            if (function, depth) not in self._frames:
                self._frames[function, depth] = self._instantiate(function, depth)
        return self._frames[function, depth]

    def loops(self) -> list[range]:
        """The ranks of each loop's steps."""
        ends: dict[int, int] = {}
        for step in self.steps:
            for index in step.successors:
                if (head := self.steps[index].rank) <= step.rank:
                    ends[head] = max(ends.get(head, head), step.rank)
        return [range(head, end + 1) for head, end in ends.items()]

    def _instantiate(self, function: ptx.Function, depth: int) -> Frame:
        assert function.body is not None
        frame = Frame(self, function, depth, len(self.steps))
        private = [v for v in function.variables if v.space in ("local", "param")]
        private += [] if function.is_entry else function.parameters + function.results
        frame.locals, local_size = _lay_out(private, self.local_size)
        if local_size > MAX_LOCAL:
            raise PTXError(f"A thread needs {local_size:,} bytes of local memory, and may have {MAX_LOCAL:,}.")
        self.local_size = local_size
        last = function.body[-1] if function.body else None
        place = (last.location, last.ptx_line) if last else (Location(PTX_FILE, 1), 1)
        body = [*function.body, ptx.Instruction("ret", (), None, self.module.scope, *place, "ret")]
        if frame.start + len(body) > MAX_STEPS:
            raise PTXError(f"The kernel has more than {MAX_STEPS:,} instructions, which is the simulator's limit.")

        steps = [self._decode(frame, instruction) for instruction in self.local_arrays.numbered(body, frame.locals)]
        for index, step in enumerate(steps, frame.start):
            step.index = index
        for rewrite in self._rewrites:
            rewrite(frame, steps)
        successors = [[index - frame.start for index in step.successors] for step in steps]
        for step, rank in zip(steps, flow.ranks(successors), strict=True):
            step.rank = frame.start + rank - depth * MAX_STEPS  # a callee finishes before its caller goes on
            step.touches = frozenset(step.reads + step.writes)
        self.provenance.read(steps)
        self.steps += steps
        unset_registers.find(frame, steps, successors)
        return frame

    def _reachable(self) -> tuple[list[ptx.Function], list[ptx.Variable]]:
        """The functions and variables that the entry names, directly or not."""
        pending: list[ptx.Function | ptx.Variable] = [self.entry]
        unseen: dict[str, ptx.Function | ptx.Variable] = {**self.module.functions, **self.module.scope.variables}
        del unseen[self.entry.name]
        for item in pending if unseen else ():
            if isinstance(item, ptx.Variable):
                operands = item.initial
            else:
                operands = tuple(operand for instruction in item.body or () for operand in instruction.operands)
                if any(map(self._calls_through_pointer, item.body or ())):  # which another kernel may have stored
                    operands += tuple(ptx.Name(f.name) for f in self.module.functions.values() if not f.is_entry)
            pending += [unseen.pop(name) for name in ptx.named(operands) if name in unseen]
        functions = [item for item in pending if isinstance(item, ptx.Function)]
        variables = [v for v in self.module.scope.variables.values() if v.name not in unseen]
        return functions, [v for function in functions for v in function.variables] + variables

    def _calls_through_pointer(self, instruction: ptx.Instruction) -> bool:
        return instruction.opcode.startswith("call") and self.module.functions.keys().isdisjoint(
            ptx.named(instruction.operands)
        )


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def _lay_out(variables: list[ptx.Variable], start: int) -> tuple[dict[ptx.Variable, int], int]:
    offsets = {}
    for variable in variables:
        offsets[variable] = _round_up(start, variable.align)
        start = offsets[variable] + variable.size
    return offsets, start
