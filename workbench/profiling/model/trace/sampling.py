"""Runs chosen blocks of a launch in the simulator, with only the steps that a slice needs."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from workbench.profiling.errors import ProfileError
from workbench.profiling.model.trace import slicing
from workbench.profiling.model.trace.alignment import Alignment
from workbench.profiling.model.trace.machine_code import MachineCode
from workbench.runtime.compile import compiler
from workbench.runtime.compile.compiler import Binary
from workbench.runtime.launch.sim_launch import Request
from workbench.sim import KernelFault, isa, ptx
from workbench.sim.findings import Findings
from workbench.sim.machine import events, limits
from workbench.sim.machine.grid import Launch, Options
from workbench.sim.machine.memory import arguments
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.program import Frame, Program, Step
from workbench.sim.machine.scheduler import Scheduler
from workbench.sim.machine.state import Machine, Subscriber
from workbench.sim.machine.threads import Array, Group, Shape, Threads
from workbench.sim.ptx import flow
from workbench.sim.source import Sources

MAX_STEPS = 2_000_000  # of the simulator, for blocks that run together
_GOLDEN = (math.sqrt(5) - 1) / 2
_PATIENCE = 8  # rounds in which threads poll global memory and nothing changes


@dataclass(frozen=True)
class Site:
    """A step that makes a request of memory."""

    operand: slicing.Operand
    op: str
    width: int


class Sliced:
    """A kernel's PTX, cut down, beside its machine code."""

    def __init__(self, text: str, entry: str, listing: str, keeps: frozenset[int]) -> None:
        module = ptx.parse(text)
        self.code = MachineCode(listing, entry)
        self.sites: dict[Step, Site] = {}
        self.landmarks: set[Step] = set()
        self.decide_branches: list[Step] = []
        self.decide_addresses: list[Step] = []
        self.reads: set[int] = set()
        self.writes: set[int] = set()
        self._keeps = keeps
        bodies = [f.body for f in module.functions.values() if f.body and (f.name == entry or not f.is_entry)]
        self.alignment = Alignment(self.code, (block for body in bodies for block in _basic_blocks(body)))
        self.by_line = {instruction.ptx_line: instruction for body in bodies for instruction in body}
        self.program = Program(module, entry, isa.decode_step, [self._cut])

    def _cut(self, frame: Frame, steps: list[Step]) -> None:
        operands = {step: operand for step in steps if (operand := slicing.memory_operand(frame, step))}
        found = slicing.Slice(frame, steps, operands, self._keeps)
        self.reads |= found.reads
        self.writes |= found.writes
        self.decide_branches += found.decide_branches
        self.decide_addresses += found.decide_addresses
        for step, operand in operands.items():
            if copies := self.alignment.copies.get(step.instruction.ptx_line):
                self.sites[step] = _site(step, operand, self.code.instructions[copies[-1]].width)
        # The last step is a return that the simulator adds.
        self.landmarks |= {step for step in steps[:-1] if step.instruction.ptx_line in self.alignment.landmarks}
        runs = {step for step in found.needed if not slicing.is_product(step) and not _prints(step)}
        slicing.skip_the_rest(steps, runs | {steps[-1]}, self.landmarks | self.sites.keys())


sliced = lru_cache(maxsize=32)(Sliced)


def _prints(step: Step) -> bool:
    return step.name == "call" and "vprintf" in step.instruction.text


def _site(step: Step, operand: slicing.Operand, width: int) -> Site:
    """The width is the machine instruction's, which may stand for several of the PTX."""
    opcode = step.instruction.opcode
    if count := step.name.endswith("matrix") and re.search(r"\.x\d", opcode):
        return Site(operand, step.name + count[0], 16)
    op = "atom" if step.name in ("atom", "red") else "st" if step.name == "st" else "ld"
    return Site(operand, "remote" if "shared::cluster" in opcode else op, width)


def _basic_blocks(body: Sequence[ptx.Instruction]) -> Iterator[Sequence[ptx.Instruction]]:
    starts = {0, len(body)}
    for index, instruction in enumerate(body):
        if instruction.opcode.startswith(("bra", "brx", "ret", "exit", "call")):
            names = list(ptx.named(instruction.operands))
            for scope in instruction.scope.chain():
                labels = names + [label for name in names for label in scope.jump_tables.get(name, ())]
                starts |= {index + 1, *(scope.labels[label] for label in labels if label in scope.labels)}
    ordered = sorted(starts)
    return (body[start:stop] for start, stop in itertools.pairwise(ordered))


def spread(total: int, count: int) -> Array:
    """`count` numbers below `total`, one from each equal part, and with no common stride."""
    if count >= total:
        return np.arange(total)
    edges = np.arange(count + 1) * total // count
    return edges[:-1] + (np.diff(edges) * (np.arange(count) * _GOLDEN % 1)).astype(np.int64)


class _Chosen(Threads):
    """The threads of some clusters that need not be neighbours."""

    def __init__(self, shape: Shape, clusters: Array) -> None:
        super().__init__(shape, 0, len(clusters))
        self._clusters = clusters

    @cached_property
    def cluster_id(self) -> tuple[Array, ...]:
        return tuple(axis[self.cluster] for axis in np.unravel_index(self._clusters, self.shape.clusters, order="F"))


class Undo:
    """Puts back what kernels wrote to global memory."""

    def __init__(self) -> None:
        self._saved: list[tuple[Array, object, Array]] = []
        self._held: list[object] = []

    def subscribe(self, m: Machine) -> None:
        def access(event: events.Access) -> None:
            request = event.request
            if event.kind != "read" and isinstance(request.memory, Region):
                places = np.add.outer(request.offsets, np.arange(request.width))
                self._saved.append((request.memory.data, places, request.memory.data[places]))

        def bulk(event: events.BulkAccess) -> None:
            if event.kind != "read":
                self._saved.append((event.elements, ..., event.elements.copy()))

        m.subscribe_access(access, copies=None)
        m.subscribe(events.BulkAccess, bulk)

    def hold(self, arrays: object) -> None:
        """The saved places are raw memory, so their owners must outlive them."""
        self._held.append(arrays)

    def mark(self) -> int:
        return len(self._saved)

    def restore(self, mark: int = 0) -> None:
        while len(self._saved) > mark:
            memory, places, values = self._saved.pop()
            memory[places] = values


class Stop(Exception):
    """A subscriber has seen enough."""


class Sampler:
    """One launch, of which any clusters can be run. Their stores to the arguments of `keeps` are carried out."""

    def __init__(self, request: Request, undo: Undo, keeps: frozenset[int] = frozenset()) -> None:
        self.request, self.undo, given = request, undo, request.shape
        self.binary = binary = _for_hopper(request.binary, request.label)
        self.kernel = sliced(binary.ptx, binary.entry, compiler.disassemble(binary.cubin, "-gp", "-hex"), keeps)
        self.shape = limits.launch_shape(binary.signature.directives, given.grid, given.block, given.cluster)
        self.shared = self.kernel.program.shared_before_dynamic + given.shared_mem
        self.room = limits.room(self.shape, 90, self.shared, binary.resources.registers)
        #: The arguments that all its blocks have written.
        self.kept: set[int] = set()
        #: The grid's clusters, and the threads of one.
        self.total, self.threads = math.prod(self.shape.clusters), self.shape.slots * self.shape.cluster_size
        if given.cooperative and (reason := limits.cooperative_refusal(self.shape, self.room.blocks)):
            raise KernelFault("limit", f"{reason} {self.room}", cure="Launch fewer blocks, and loop over the work.")

    def run(self, clusters: Array, subscriber: Subscriber) -> list[Step]:
        """Gives the loops in which threads waited for blocks that were not run, and were let go."""
        request, program, texts = self.request, self.kernel.program, Sources(self.binary.ptx, self.binary.sources)
        memory = arguments.load(program, request.args, request.options.get("variables", {}), checked=False)
        options = Options(False, MAX_STEPS, None, [subscriber, self.undo.subscribe], False, self.room, 0, {})
        launch = Launch(program, self.shape, request.shape.shared_mem, memory, texts, options, Findings(()))
        if request.shape.cooperative:
            launch.grid_workspace, _ = memory.expose(np.array([8, 0], np.uint32), "the counter of grid.sync()")
        self.undo.hold((memory, request))
        released: list[Step] = []
        try:
            with np.errstate(all="ignore"), contextlib.suppress(Stop):
                scheduler = Scheduler(Machine(launch, _Chosen(self.shape, clusters)))
                while (deadlock := scheduler.run(_stuck(scheduler))) or scheduler.spinning:
                    if not (loops := _let_go(scheduler)) and deadlock:
                        raise deadlock
                    released += loops
        except KernelFault as fault:
            if fault.kind != "budget":
                raise fault.quoting(texts) from None
            raise ProfileError(
                f"A block of {request.label} runs for more than {MAX_STEPS:,} steps, which is the model's limit. "
                "If it is not in an endless loop, predict a smaller problem."
            ) from None
        return released


def _for_hopper(binary: Binary, label: str) -> Binary:
    """The kernel with the machine code that an H100 would run, which names its lines of the PTX."""
    capability = limits.capability(binary.arch)
    if capability > 90:
        raise ProfileError(f"{label} is built for {binary.arch}. No such chip has been calibrated, so it gets no time.")
    if capability == 90 and b".nv_debug_line_sass" in binary.cubin:
        return binary
    return compiler.assemble(replace(binary, arch="sm_90a", reported=None))


def _stuck(scheduler: Scheduler) -> Callable[[], bool]:
    effects, idle = -1, 0

    def stuck() -> bool:
        nonlocal effects, idle
        idle, effects = (idle + 1) * (scheduler.machine.effects == effects), scheduler.machine.effects
        return idle >= _PATIENCE and any(_polling_loop(scheduler.machine.program, pc) for pc in scheduler.spinning)

    return stuck


def _polling_loop(program: Program, pc: int) -> list[Step]:
    """The steps of the innermost loop at `pc`, if it watches global memory for another block's write."""
    steps = program.steps
    ranks = min((loop for loop in program.loops() if steps[pc].rank in loop), key=len, default=range(0))
    body = [step for step in steps if step.rank in ranks]
    polls = (s for s in body if s.name == "atom" or (s.name == "ld" and not s.transfer))
    watched = {register for step in polls if slicing.space_of(step) in ("global", None) for register in step.writes}
    onward = flow.reachable(
        watched, lambda register: [r for step in body if register in step.reads for r in step.writes]
    )
    return body if any(step.guard in onward and step.name == "bra" for step in body) else []


def _let_go(scheduler: Scheduler) -> list[Step]:
    """Move the threads that poll global memory to the way out of their loops."""
    program, found = scheduler.machine.program, []
    for pc in list(scheduler.spinning):
        body = _polling_loop(program, pc)
        ways_out = {index for step in body for index in step.successors} - {step.index for step in body}
        if ways_out := {index for index in ways_out if program.steps[index].name != "trap"}:
            group: Group = scheduler.spinning.pop(pc)
            out = min(ways_out, key=lambda index: program.steps[index].rank)
            scheduler.ready[out] = scheduler.ready[out].union(group) if out in scheduler.ready else group
            found.append(program.steps[pc])
    return found
