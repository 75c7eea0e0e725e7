"""The state of one batch of blocks, which every instruction acts on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeVar, cast

import numpy as np

from workbench.sim.faults import KernelFault, Site
from workbench.sim.machine.events import Access, BlockExit, BlockStart, Copies, Event, ThreadExit
from workbench.sim.machine.memory.storage import WIDEST, BlockMemory
from workbench.sim.machine.program import SHARED_START, Program, Step
from workbench.sim.machine.sync.barriers import Barriers, ClusterBarriers
from workbench.sim.machine.sync.mbarriers import MBarriers
from workbench.sim.machine.sync.queues import Queue
from workbench.sim.machine.threads import Array, Group, Threads
from workbench.sim.machine.undefined import Undefined
from workbench.sim.ptx import Variable
from workbench.sim.ptx.names import readable

if TYPE_CHECKING:
    from workbench.sim.machine.grid import Launch

#: Called with each batch's machine before it starts, to subscribe to its events.
Subscriber = Callable[["Machine"], object]
_Event = TypeVar("_Event", bound=Event)
_Part = TypeVar("_Part")


@dataclass(slots=True)
class _Deferred:
    """A result that its registers have yet to get."""

    form: object
    threads: Array
    value: Array
    write: Callable[[Array], None]
    registers: dict[int, Array]


class Registers(dict[int, Array]):
    """Each register as an array over the batch, made when it is first used.

    A write can be deferred. Its registers are then absent, so whoever asks for one of them brings it about.
    """

    def __init__(self, program: Program, threads: int) -> None:
        self._program, self._threads = program, threads
        self._deferred: dict[int, _Deferred] = {}

    def __missing__(self, number: int) -> Array:
        if deferred := self._deferred.get(number):
            self.update(deferred.registers)
            for register in deferred.registers:
                del self._deferred[register]
            deferred.write(deferred.value)
        else:
            self[number] = np.zeros(self._threads, self._program.registers[number].dtype)
        return self[number]

    def deferred(self, numbers: tuple[int, ...], form: object, group: Group) -> Array | None:
        """The value that these threads last deferred in this `form`, unless it has been written since."""
        found = self._deferred.get(numbers[0])
        return found.value if found and found.form == form and np.array_equal(found.threads, group.ids) else None

    def defer(
        self, numbers: tuple[int, ...], form: object, group: Group, value: Array, write: Callable[[Array], None]
    ) -> None:
        """Call `write(value)` when one of the registers is used. Writes of equal `form` fill the same registers."""
        if self.deferred(numbers, form, group) is not None:
            self._deferred[numbers[0]].value = value
            return
        deferred = _Deferred(form, group.ids, value, write, {number: self[number] for number in numbers})
        if len(deferred.registers) < len(numbers):  # One that is named twice does not give the value back.
            return write(value)
        for number in numbers:
            del self[number]
            self._deferred[number] = deferred

    def hashes(self) -> dict[int, int]:
        return {number: hash(self[number].tobytes()) for number in sorted([*self, *self._deferred])}


class Parts:
    """Holds the state that several subscribers share, such as the vector clocks."""

    def __init__(self) -> None:
        self._parts: dict[object, object] = {}

    def part(self, make: Callable[[Self], _Part]) -> _Part:
        """`make(self)`, which is called only the first time."""
        if make not in self._parts:
            self._parts[make] = make(self)
        return cast(_Part, self._parts[make])


class Machine(Parts):
    def __init__(self, launch: Launch, threads: Threads) -> None:
        super().__init__()
        self.launch: Launch = launch
        self.threads: Threads = threads
        self.program: Program = launch.program
        self.handlers: dict[type[Event], list[Callable[..., object]]] = defaultdict(list)
        self._takes_copies: dict[object, Callable[[Copies], bool]] = {}
        self.step = self.program.steps[0]
        self.now = 0
        #: Counts the changes that another thread could see. While it stands still, a spinning thread spins for ever.
        self.effects = 0
        #: Set by an instruction that a waiting loop might use. The next jump backward lets other threads run.
        self.polled = False
        #: Whether mbarrier.try_wait gives up instead of blocking. It is allowed to, and does when nothing else can run.
        self.timing_out = False
        self.live_in_block = threads.live.reshape(threads.blocks, -1).sum(axis=1)

        self.checked: bool = launch.options.checks
        self.registers = Registers(self.program, threads.count)
        self.shared = BlockMemory(threads.blocks, launch.shared_end, 1024, track_undefined=self.checked)
        if self.program.uses_reserved:
            reserved = np.add.outer(
                np.arange(threads.blocks) * self.shared.stride, range(0, SHARED_START, WIDEST)
            ).ravel()
            self.shared.store(reserved, np.zeros((len(reserved), WIDEST), np.uint8))
        self.local = BlockMemory(threads.count, self.program.local_size, WIDEST, track_undefined=self.checked)
        self.barriers, self.cluster_barriers, self.mbarriers = Barriers(self), ClusterBarriers(self), MBarriers(self)
        self.copies, self.wgmmas = Queue(self, "cp.async"), Queue(self, "wgmma")
        self.bulk_stores, self.bulk_writes = Queue(self, "tma store"), Queue(self, "tma write")
        self.undefined = Undefined(self)
        #: What setmaxnreg has given each warpgroup, by its first thread.
        self.register_counts: dict[int, int] = {}
        #: By warp, the first exchange that its lanes ran from different lines: each party's step and threads.
        self.meetings: dict[int, list[tuple[Step, Array]]] = {}
        for subscriber in launch.options.subscribers:
            subscriber(self)
        self.emit(BlockStart(np.arange(threads.blocks)))

    def subscribe(self, kind: type[_Event], handler: Callable[[_Event], object]) -> None:
        """Handlers are called in the order in which they subscribed."""
        self.handlers[kind].append(handler)

    def subscribe_access(self, handler: Callable[[Access], object], copies: Callable[[Copies], bool] | None) -> None:
        """Subscribe to `Access`, except for the TMA copies for which `copies` gives True. None skips them all."""
        self.subscribe(Access, handler)
        self._takes_copies[handler] = copies or (lambda _: True)

    def emit_copies(self, copies: Copies) -> None:
        accesses: list[Access] = []
        for handler in self.handlers[Access]:
            if handler not in self._takes_copies or not self._takes_copies[handler](copies):
                accesses = accesses or [copies.access(i) for i in range(len(copies.operations))]
                for access in accesses:
                    handler(access)

    def wants(self, kind: type[Event]) -> bool:
        """Ask this before making an event whose arrays take work."""
        return bool(self.handlers[kind])

    def emit(self, event: Event) -> None:
        for handler in self.handlers[type(event)]:
            handler(event)

    def exit(self, group: Group) -> None:
        threads = self.threads
        threads.live[group.index] = False
        threads.live_count -= group.size
        leaving = np.bincount(threads.block[group.index], minlength=threads.blocks)
        self.live_in_block -= leaving
        self.effects += 1
        self.emit(ThreadExit(group))
        if len(finished := np.flatnonzero((leaving > 0) & (self.live_in_block == 0))):
            self.emit(BlockExit(finished, group))
            if self.bulk_stores.pending:
                self.bulk_stores.finish(np.isin(threads.block, finished))

    # Messages

    def line_of(self, step: Step) -> str:
        """The kernel's own line, such as "line 12"."""
        return f"line {step.instruction.location.outermost.line}"

    def variable_near(self, address: int) -> Variable | None:
        """The shared variable that holds an address, or else the one closest to it."""

        def distance(variable: Variable) -> int:
            start = self.program.shared[variable]
            return max(start - address, address + 1 - start - (variable.size or self.launch.shared_mem))

        return min(self.program.shared, key=distance, default=None)

    def shared_name(self, address: int) -> str:
        """Such as "byte 64 of tile (shared address 0x440)"."""
        name, variable = f"shared address {address:#x}", self.variable_near(address)
        return (
            f"byte {address - self.program.shared[variable]:,} of {readable(variable.name)} ({name})"
            if variable
            else name
        )

    def site(self, step: Step, thread: int | None) -> Site:
        who = () if thread is None else (self.threads.thread_index(thread), self.threads.block_index(thread))
        return Site(step.instruction.location, step.instruction.text, *who)

    def fault(
        self,
        kind: str,
        summary: str,
        thread: int,
        *,
        address: int | None = None,
        step: Step | None = None,
        other: tuple[Step, int | None] | None = None,
        cure: str | None = None,
    ) -> KernelFault:
        """A fault of `thread` at the present step, or at `step`. Raise it if the run cannot go on."""
        site, second = self.site(step or self.step, thread), self.site(*other) if other else None
        return KernelFault(kind, summary[:1].upper() + summary[1:], site, second, address, cure)

    def report(self, fault: KernelFault) -> None:
        """Note a fault that the run can go on from. The launch raises it at its end."""
        self.launch.findings.add(fault)

    def warn(self, text: str, step: Step | None = None) -> None:
        """Note something suspect, once for each source line."""
        location = (step or self.step).instruction.location
        message = f"Line {location.outermost.line}: {text}\n{self.launch.sources.quote(location)}"
        self.launch.warnings.setdefault(location, message)
