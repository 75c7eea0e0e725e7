"""Runs chosen blocks of a launch in the simulator, with only the steps that a slice needs."""

from __future__ import annotations

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, lru_cache
from types import EllipsisType

import numpy as np

from workbench.profiling.errors import ProfileError
from workbench.profiling.model.trace import polls, sites, slicing
from workbench.profiling.model.trace.alignment import Alignment
from workbench.profiling.model.trace.estimated_code import estimated
from workbench.profiling.model.trace.machine_code import MachineCode
from workbench.runtime import toolkit
from workbench.runtime.compile import compiler
from workbench.runtime.compile.compiler import Binary
from workbench.runtime.compile.registers import estimated_registers
from workbench.runtime.launch.sim_launch import Request
from workbench.sim import KernelFault, isa, ptx
from workbench.sim.findings import Findings
from workbench.sim.machine import events, limits
from workbench.sim.machine.grid import Launch, Options
from workbench.sim.machine.memory import addresses, arguments
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.program import Frame, Program, Run, Step
from workbench.sim.machine.scheduler import Scheduler
from workbench.sim.machine.state import Machine, Subscriber
from workbench.sim.machine.threads import Array, Group, Shape, Threads
from workbench.sim.source import Sources

MAX_STEPS = 2_000_000  # of the simulator, for blocks that run together
COPY_WORK = 1 << 14  # A TMA copy takes the simulator as long as one step of so many threads.
GOLDEN = (math.sqrt(5) - 1) / 2
# How often a loop polls global memory follows the simulator's order, which is not the chip's. So it goes round once,
# or where its results count, until nothing has changed for so many rounds.
_PATIENCE = 8


class Sliced:
    """A kernel's PTX, cut down, beside its machine code. Without a `cubin`, that is estimated."""

    def __init__(self, text: str, entry: str, cubin: bytes, keeps: frozenset[int]) -> None:
        self.sites: dict[Step, sites.Site] = {}
        self.landmarks: set[Step] = set()
        self.decide_branches: list[Step] = []
        self.decide_addresses: list[Step] = []
        self.indexed: set[int] = set()  # the lines of the accesses whose addresses data decides
        self.reads_shared = False
        self.reads: set[int] = set()
        self.writes: set[int] = set()
        self._text, self._entry, self._keeps = text, entry, keeps
        with ThreadPoolExecutor(1) as pool:  # The disassembler works while the PTX is read and decoded.
            self._listing = pool.submit(compiler.disassemble, cubin, "-gp", "-hex") if cubin else None
            self._module = module = ptx.parse(text)
            self._bodies = [f.body for f in module.functions.values() if f.body and (f.name == entry or not f.is_entry)]
            #: Where a line of inline assembly holds several instructions, one that names memory stands for them.
            every = sorted((each for body in self._bodies for each in body), key=lambda each: "[" in each.text)
            self.by_line = {instruction.ptx_line: instruction for instruction in every}
            self.program = Program(module, entry, isa.decode_step, [self._cut])

    @cached_property
    def code(self) -> MachineCode:
        if self._listing:
            return MachineCode.read(self._listing.result(), self._entry)
        return estimated(self._module, self._entry, self._text)

    @cached_property
    def alignment(self) -> Alignment:
        return Alignment(self.code, self._bodies)

    def _cut(self, frame: Frame, steps: list[Step]) -> None:
        own: dict[Step, sites.Site] = {}
        for step in steps[:-1]:  # The last is a return that the simulator adds.
            line = step.instruction.ptx_line
            if line in self.alignment.landmarks and step.instruction.text == self.by_line[line].text:
                self.landmarks.add(step)
            made = (self.code.instructions[index] for index in self.alignment.made_from[line])
            if line in self.alignment.copies and (site := sites.site(frame, step, list(made))):
                own[step] = site
        found = slicing.Slice(frame, steps, own, self._keeps)
        self.sites |= own
        self.reads_shared |= found.reads_shared
        self.indexed |= {step.instruction.ptx_line for step in found.indexed}
        self.reads |= found.reads
        self.writes |= found.writes
        self.decide_branches += found.decide_branches
        self.decide_addresses += found.decide_addresses
        for step in found.counters:
            step.run = _for_all_blocks(step.run, own[step])
        runs = {step for step in found.needed if not slicing.is_product(step)}
        slicing.skip_the_rest(steps, runs | {steps[-1]}, self.landmarks | own.keys())


sliced = lru_cache(maxsize=32)(Sliced)


def _for_all_blocks(run: Run, site: sites.Site) -> Run:
    """The blocks that are not run add to a counter as those that are. Else these would take all of a queue's work."""

    def add(m: Machine, g: Group) -> None:
        assert isinstance(m.threads, _Chosen)
        address = int(site.address(m, g)[0])
        region = m.launch.memory.region(address >> addresses.WINDOW_BITS)
        if region is None or not region.start <= address < region.end:
            run(m, g)
            return
        counter = region.data[address - region.origin :][: site.width].view(f"i{site.width}")
        before = int(counter[0])
        run(m, g)
        counter[:] = np.int64(before + round((int(counter[0]) - before) * m.threads.stands_for))

    return add


def spread(total: int, count: int) -> Array:
    """`count` numbers below `total`, one from each equal part, and with no common stride."""
    if count >= total:
        return np.arange(total)
    edges = np.arange(count + 1) * total // count
    return edges[:-1] + (np.diff(edges) * (np.arange(count) * GOLDEN % 1)).astype(np.int64)


class _Chosen(Threads):
    """The threads of some clusters that need not be neighbours."""

    def __init__(self, shape: Shape, clusters: Array, stands_for: float) -> None:
        super().__init__(shape, 0, len(clusters))
        self._clusters, self.stands_for = clusters, stands_for

    @cached_property
    def cluster_id(self) -> tuple[Array, ...]:
        return tuple(axis[self.cluster] for axis in np.unravel_index(self._clusters, self.shape.clusters, order="F"))


class Undo:
    """Puts back what kernels wrote to global memory."""

    def __init__(self) -> None:
        self._saved: list[tuple[Array, Array | EllipsisType, Array]] = []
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
        self.request, self.undo, self._runs_all, given = request, undo, bool(keeps), request.shape
        self.binary = binary = _for_hopper(request.binary, request.label)
        self.kernel = sliced(binary.ptx, binary.entry, binary.cubin, keeps)
        self.registers = binary.resources.registers if binary.cubin else estimated_registers(binary.ptx, binary.entry)
        self.local = binary.resources.stack_bytes if binary.cubin else self.kernel.program.local_size
        self.shape = limits.launch_shape(binary.signature.directives, given.grid, given.block, given.cluster)
        self.shared = self.kernel.program.shared_before_dynamic + given.shared_mem
        self.room = limits.room(self.shape, 90, self.shared, self.registers)
        #: The arguments that all its blocks have written.
        self.kept: set[int] = set()
        #: The grid's clusters, and the threads of one.
        self.total, self.threads = math.prod(self.shape.clusters), self.shape.slots * self.shape.cluster_size
        if given.cooperative and (reason := limits.cooperative_refusal(self.shape, self.room.blocks)):
            raise KernelFault("limit", f"{reason} {self.room}", cure="Launch fewer blocks, and loop over the work.")

    def look(self, clusters: Array, subscriber: Subscriber, program: Program | None = None) -> None:
        """As `run`, but what they write is taken back."""
        mark = self.undo.mark()
        self.run(clusters, subscriber, program)
        self.undo.restore(mark)

    def run(self, clusters: Array, subscriber: Subscriber, program: Program | None = None) -> None:
        """With a `program`, another slice of the kernel runs."""
        request, texts = self.request, Sources(self.binary.ptx, self.binary.sources)
        lands, program = self._runs_all or self.kernel.reads_shared or bool(program), program or self.kernel.program
        memory = arguments.load(program, request.args, request.options.get("variables", {}), checked=False)
        options = Options(False, MAX_STEPS, None, [subscriber, self.undo.subscribe], False, self.room, 0, {})
        options = replace(options, lands=lands)
        launch = Launch(program, self.shape, request.shape.shared_mem, memory, texts, options, Findings(()))
        if request.shape.cooperative:
            launch.grid_workspace, _ = memory.expose(np.array([8, 0], np.uint32), "the counter of grid.sync()")
        self.undo.hold((memory, request))
        stands_for = 1 if self._runs_all else self.total / len(clusters)
        try:
            with np.errstate(all="ignore"), contextlib.suppress(Stop):
                scheduler = Scheduler(Machine(launch, _Chosen(self.shape, clusters, stands_for)))
                if deadlock := polls.run_without_waiting(scheduler, _PATIENCE * self._runs_all):
                    raise deadlock
        except KernelFault as fault:
            if fault.kind != "budget":
                raise fault.quoting(texts) from None
            raise ProfileError(
                f"A block of {request.label} runs for more than {MAX_STEPS:,} steps, which is the model's limit. "
                "If it is not in an endless loop, predict a smaller problem."
            ) from None


def _for_hopper(binary: Binary, label: str) -> Binary:
    """The kernel with the machine code that an H100 would run, which names its lines of the PTX. Or with none."""
    capability = limits.capability(binary.arch)
    if capability > 90:
        raise ProfileError(f"{label} is built for {binary.arch}. No such chip has been calibrated, so it gets no time.")
    if toolkit.has_program("nvdisasm"):
        if capability == 90 and b".nv_debug_line_sass" in binary.cubin:
            return binary
        if toolkit.has_program("ptxas"):
            return compiler.assemble(replace(binary, arch="sm_90a", reported=None))
    return replace(binary, cubin=b"")
