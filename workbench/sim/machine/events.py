"""What instructions tell the checks, the trace and the counters. docs/simulator-inside.md says how to subscribe.

An event covers all the threads that run an instruction together. It happens at `machine.step` and `machine.now`.
Threads and blocks go by their numbers in the batch. A subscriber may keep an event's arrays, and changes none.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from workbench import layout
    from workbench.sim.machine.memory.access import Request
    from workbench.sim.machine.memory.multicast import Replicas
    from workbench.sim.machine.memory.tensor_memory import Region
    from workbench.sim.machine.program import Step
    from workbench.sim.machine.sync.mbarriers import MBarrier
    from workbench.sim.machine.threads import Array, Group

Kind = Literal["read", "write", "update"]
#: A TMA store is two operations. "tma store" reads shared memory, and "tma write" writes global memory.
#: "st.async" stands for red.async too.
Unit = Literal[
    "cp.async", "st.async", "try_cancel", "tma load", "tma copy", "tma store", "tma write", "wgmma",
    "tcgen05.mma", "tcgen05.cp", "tcgen05.commit", "tcgen05.ld", "tcgen05.st",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Semantics:
    """An operation's place in PTX's memory model, with the instruction's defaults filled in."""

    order: str = "weak"  # or volatile, relaxed, acquire, release, acq_rel, sc
    scope: str | None = None  # cta, cluster, gpu or sys; None if it is weak
    proxy: str = "generic"  # or async, alias, tensormap; "readonly" for ld.global.nc and ldu


WEAK, ASYNC_PROXY = Semantics(), Semantics(proxy="async")


class Event:
    __slots__ = ()


# Threads


@dataclass(slots=True)
class BlockStart(Event):
    """These blocks start, with all their threads."""

    blocks: Array


@dataclass(slots=True)
class Issue(Event):
    """`group` is about to run `step`, which names its family and registers. `active` are those whose guard holds."""

    step: Step
    group: Group
    active: Group | None


@dataclass(slots=True)
class Turns:
    """All that one step read or wrote of one memory in a burst, turn after turn. `times` tells the turns apart."""

    step: Step
    kind: Kind
    request: Request
    times: Array


@dataclass(slots=True)
class Burst(Event):
    """Many steps have run with no `Issue`. Bursts happen only if all who subscribe to that subscribe to this too.

    The `Access` events that follow have no `op`. One may cover many turns of a loop, and name a thread many times.
    """

    warps: dict[Step, int]  # how often a warp ran each step
    accesses: list[Turns]  # to shared and global memory


@dataclass(slots=True)
class ThreadExit(Event):
    group: Group


@dataclass(slots=True)
class BlockExit(Event):
    """`group` held the last threads of `blocks`. Their asynchronous operations are still in flight."""

    blocks: Array
    group: Group


@dataclass(slots=True)
class RegisterCount(Event):
    """setmaxnreg. `at_entry` is the count that threads start with, or None if ptxas ignores the instruction."""

    group: Group
    count: int
    grows: bool
    at_entry: int | None


@dataclass(slots=True)
class GridDependency(Event):
    group: Group
    action: str  # griddepcontrol's wait or launch_dependents


# Asynchronous operations


@dataclass(slots=True, eq=False, weakref_slot=True)
class AsyncStart(Event):
    """An operation starts. This event stands for it in its accesses, which follow, and in its completion."""

    unit: Unit
    step: Step
    group: Group
    time: int
    bytes: int = 0  # that it copies to each destination


@dataclass(slots=True)
class AsyncComplete(Event):
    """It has completed on `barrier`, or else for the threads marked in `finished`, a mask over the batch."""

    operation: AsyncStart
    finished: Array | None = None
    barrier: MBarrier | None = None
    last: bool = True  # none of its threads has it in flight any longer


@dataclass(slots=True)
class AsyncCommit(Event):
    unit: Unit
    group: Group


@dataclass(slots=True)
class AsyncWait(Event):
    """All but the newest `pending` commit groups of these threads have now completed."""

    unit: Unit
    group: Group
    pending: int


# Memory


@dataclass(slots=True)
class Access(Event):
    """Memory is about to be read or written, and still holds its old bytes."""

    kind: Kind
    request: Request  # the space, threads, addresses and width
    semantics: Semantics = WEAK
    #: How warps ask for it: "ld", "st", or such as "ldmatrix.x4". None if it takes another path, as TMA's does.
    op: str | None = None
    values: Array | None = None  # a write's (rows, width) bytes
    operation: AsyncStart | None = None  # the access lasts until this completes
    barrier: MBarrier | None = None  # on which it completes
    by_warpgroup: bool = False  # the request names the first warp, and all four read those bytes, as with wgmma's B


@dataclass(slots=True)
class Copies:
    """The shared memory of one step's TMA copies of one size, end to end. `access` gives each one's event."""

    request: Request
    values: Array | None  # that loads write; stores read
    operations: Sequence[AsyncStart]
    barriers: Sequence[MBarrier]  # of loads
    access: Callable[[int], Access]


@dataclass(slots=True)
class BulkAccess(Event):
    """The global side of a bulk copy: elements from `address` on, with the shape and strides of `elements`."""

    kind: Kind
    operation: AsyncStart
    address: int
    elements: Array  # a view of the array; empty if the box lies outside it
    tensor_map: int | None  # the address of the map, which is read through the tensormap proxy
    semantics: Semantics = ASYNC_PROXY
    values: Array | None = None  # a write's bytes, in the order of `elements`


@dataclass(slots=True)
class TensorTile(Event):
    """The shared side of copies through tensor maps, before their `Access`. Each takes `size` bytes from an offset."""

    chunks: Request
    offsets: Array
    size: int
    swizzle: int
    loads: bool
    unit: int = 16  # that the swizzle moves


@dataclass(slots=True)
class MulticastAccess(Event):
    """A multimem instruction: `width` bytes at each offset, in every replica."""

    kind: Kind
    group: Group
    replicas: Replicas
    offsets: Array
    width: int
    semantics: Semantics


@dataclass(slots=True)
class ClusterAddress(Event):
    """Each thread is about to use memory or an mbarrier in one of `blocks`, which may be its own."""

    threads: Array
    blocks: Array


@dataclass(slots=True)
class Fence(Event):
    """A memory fence, or with a proxy other than the generic one, a proxy fence."""

    group: Group
    semantics: Semantics
    only: str | None = None  # all that it orders: mbarrier_init, or a state space
    addresses: Array | None = None  # of the tensor map that each thread acquires or publishes


@dataclass(slots=True)
class UndefinedUse(Event):
    """Undefined bits reach `what` in `thread`. They stem from `reader`'s `load` of an address, or its shuffle."""

    thread: int
    what: str
    load: Step
    reader: int
    space: str
    address: int


# Barriers


@dataclass(slots=True)
class WarpSync(Event):
    """Lanes come together, and their earlier loads have returned."""

    group: Group
    orders_writes: bool
    masks: Array | None = None  # each thread's member mask, unless all are full


@dataclass(slots=True)
class WarpWide(Event):
    """The step's accesses are each warp's as a whole, as ldmatrix's are. It is no barrier between other accesses."""

    group: Group


@dataclass(slots=True)
class BarrierArrive(Event):
    """Whole warps are counted at named barriers. Each array has an element for each thread."""

    threads: Array
    barriers: Array  # block * 16 + name
    counts: Array  # 0 for the whole block
    waits: Array
    steps: Array  # the index of an aligned instruction, or -1


@dataclass(slots=True)
class BarrierComplete(Event):
    """Waiting `threads` are released, each with those that have the same number in `teams`.

    A team's number is one of `barriers`, if any are given. There are none if nobody had to be counted: a warp met
    alone, or the whole batch came to a __syncthreads() at once, with no `BarrierArrive`.
    """

    threads: Array
    teams: Array
    barriers: list[int]
    blocks: Array | None = None  # given if every team is all the live threads of one of these, and nobody else arrived


@dataclass(slots=True)
class BarrierWait(Event):
    """Threads have `passed` a named barrier, or else begin to wait at it."""

    threads: Array
    names: Array
    passed: bool


@dataclass(slots=True)
class ClusterArrive(Event):
    group: Group
    semantics: Semantics


@dataclass(slots=True)
class ClusterComplete(Event):
    clusters: Array  # a mask of those whose barrier has had all its arrivals


@dataclass(slots=True)
class ClusterWait(Event):
    group: Group
    semantics: Semantics


@dataclass(slots=True)
class MBarrierEvent(Event):
    """Each thread acts on one barrier, `machine.mbarriers.all[number]`."""

    threads: Array
    numbers: Array


class MBarrierInit(MBarrierEvent):
    """The barriers have been made."""


class MBarrierUse(MBarrierEvent):
    """Comes before any other action on a barrier."""


class MBarrierBlock(MBarrierEvent):
    """A try_wait finds its phase incomplete. It comes again at each retry."""


@dataclass(slots=True)
class MBarrierArrive(MBarrierEvent):
    """The arrivals have been counted, and the phase has not yet moved on."""

    semantics: Semantics
    by: AsyncStart | None = None  # the tcgen05.commit that arrives, some time after its thread ran it


@dataclass(slots=True)
class MBarrierWait(MBarrierEvent):
    """The phases with these parities are over."""

    parities: Array
    semantics: Semantics


@dataclass(slots=True)
class MBarrierExpect(Event):
    thread: int
    barrier: MBarrier
    bytes: int  # negative for complete_tx


@dataclass(slots=True)
class MBarrierComplete(Event):
    """The barrier's present phase has all its arrivals and bytes."""

    barrier: MBarrier


# Tensor cores


@dataclass(slots=True)
class RegisterFence(Event):
    """wgmma.fence."""

    group: Group


@dataclass(slots=True)
class MatrixProduct(Event):
    """`count` products of (M, N, K), one for each warp or warpgroup of the group. The last five fields are wgmma's.

    A tcgen05.mma has an event to itself, and no registers.
    """

    group: Group
    instruction: layout.Instruction  # the family, the types and the sparsity
    shape: tuple[int, int, int]
    count: int
    operation: AsyncStart | None = None
    accumulators: tuple[int, ...] = ()  # registers that are in use until it completes
    a_registers: tuple[int, ...] = ()  # likewise
    descriptors: dict[str, Array] | None = None  # each product's, for "A" and "B" where they are in shared memory
    shared_bytes: int = 0  # that all the products read


# Tensor memory


@dataclass(slots=True)
class TensorAllocation(Event):
    """A warp is about to run tcgen05's alloc, dealloc or relinquish. `blocks` has its block, or its pair."""

    action: str
    thread: int
    blocks: list[int]
    columns: range


@dataclass(slots=True)
class TensorAccess(Event):
    """One thread's or one warp's operation uses tensor memory. A product's accumulator counts as written."""

    kind: Kind
    operation: AsyncStart
    region: Region
    what: str  # a product's operand, in words


@dataclass(slots=True)
class WarpAddress(Event):
    """A warp's tcgen05.ld or tcgen05.st names this many `lanes`, from `lane` on."""

    thread: int
    lane: int
    lanes: int


@dataclass(slots=True)
class TensorFence(Event):
    """tcgen05.fence, `before` or after a synchronisation of threads."""

    group: Group
    before: bool
