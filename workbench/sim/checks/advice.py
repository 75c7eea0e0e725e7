"""What to say of a race, in shared or global memory: who did what, and which piece of the protocol is missing."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from workbench.sim.checks.history import IN_FLIGHT
from workbench.sim.checks.ordering import idioms
from workbench.sim.checks.ordering.flags import Flags
from workbench.sim.checks.ordering.signals import ACQUIRES, CTA, GPU, RELEASES, Signal, distance
from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.faults import KernelFault
from workbench.sim.machine import events
from workbench.sim.machine.grid import Launch
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Threads

_SAMPLE = 32
_DOES = {"read": "reads", "write": "writes", "update": "updates"}
_DID = {"read": "read", "write": "wrote", "update": "updated"}
_SCOPES = ("block (.cta)", "cluster (.cluster)", "GPU (.gpu)")
_FENCES = ("__threadfence_block()", "__threadfence()", "__threadfence()")
_PASS_ON = "After the wait, run {} and then __syncthreads() or __syncwarp(), so that the others wait too."
_DRAIN = "Refill a stage only after every reader has released it, and release it only after its last read."
_LOST = "Each loads the value, changes it and stores it back, so an update can be lost."
_USE_AN_ATOMIC = "Use an atomic, such as atomicAdd, or give each thread a place of its own."
_WAITS = {
    ("shared", "cp.async"): "Run cp.async.wait_group for that copy's group, then a barrier, before another thread "
    "uses its bytes.",
    ("shared", "wgmma"): "Run wgmma.commit_group and wgmma.wait_group for that wgmma before releasing or overwriting "
    "its tile.",
    **dict.fromkeys(
        (("shared", "tcgen05.mma"), ("shared", "tcgen05.cp")),
        "Release the tile with tcgen05.commit, in the thread that issued the read, and wait for that first.",
    ),
    ("shared", "TMA store"): "Run cp.async.bulk.wait_group.read in the thread that stored, then a barrier, before "
    "reusing it.",
    ("shared", "TMA load"): "Wait on the stage's full barrier before using it. Check that wait's parity, and the "
    "expected bytes.",
    ("global", "cp.async"): "Run cp.async.wait_group for that copy before its source is overwritten.",
    ("global", "TMA load"): "Wait on that load's mbarrier before its source is overwritten.",
    ("global", "TMA store"): "Run cp.async.bulk.wait_group without .read, and only then the barrier or the release. "
    "With .read it waits until shared memory has been read, and not until global memory has been written.",
}


@dataclass(frozen=True)
class Party:
    step: Step
    thread: int | None  # its number in the launch. An mbarrier's copy has none.
    time: int
    kind: events.Kind
    reach: int = -1  # of its scope, if it is strong


def sample(suspects: Array) -> list[int]:
    """Those of one instruction's suspect pairs that are looked into one by one."""
    return suspects[np.linspace(0, len(suspects) - 1, min(len(suspects), _SAMPLE)).astype(int)].tolist()


def _explained(launch: Launch) -> set[tuple[Step, Step]]:
    return set()


def report_race(m: Machine, earlier: Party, later: Party, place: str, address: int, space: str) -> None:
    if (earlier.step, later.step) in (explained := m.launch.part(_explained)):
        return
    explained.add((earlier.step, later.step))
    first, line = _actor(m, earlier, space), m.line_of(earlier.step)
    units = _unit(earlier, space), _unit(later, space)
    cure: str | None = _WAITS.get((space, units[0] or ""))
    if earlier.time == IN_FLIGHT:
        conflict = f"while {first} at {line} may still be {'reading' if earlier.kind == 'read' else 'writing'} it."
    else:
        conflict = f"which {first} {_DID[earlier.kind]} at {line}, and nothing orders the two."
        if space == "global" or not any(units):
            missing, cure = _missing(m, earlier, later)
            conflict += f" {missing}" * bool(missing)
    if (
        space == "shared"
        and units[1] in ("TMA load", "cp.async")
        and (earlier.time, earlier.kind) != (IN_FLIGHT, "read")
    ):
        apart = " If these are two tiles, check their offsets, which count bytes." * (earlier.kind == "write")
        cure = _DRAIN + apart
    if not units[0] and _lacks_only_syncwarp(m, earlier, later):
        conflict += " Its warp runs an instruction such as ldmatrix or wgmma after it, but that is no barrier."
        cure = f"Put __syncwarp() after the access at {line}."
    if ignored := m.part(Synchronization).ignored_wait:
        conflict += f" The wait at {_inner_line(ignored)} orders nothing: it may give up, and its result is not used."
        cure = "Repeat mbarrier.try_wait in a loop until it gives true."
    summary = f"{_actor(m, later, space)} {_DOES[later.kind]} {place}, {conflict}"
    m.report(_fault(m, "race", summary, earlier, later, address, cure))


def _lacks_only_syncwarp(m: Machine, earlier: Party, later: Party) -> bool:
    """Whether a warp-wide step of the earlier thread's warp lies between the two."""
    clocks = m.part(Synchronization).clocks
    if earlier.thread is None or later.thread is None or not 0 <= earlier.thread - clocks.first < m.threads.count:
        return False
    thread, time, observer = np.array([[earlier.thread - clocks.first], [earlier.time], [later.thread - clocks.first]])
    late = clocks.unordered_in_launch(thread + clocks.first, time, observer, clocks.warp_of[thread])
    return clocks.warp_wide.met_at[thread[0]] > earlier.time and not len(late)


def report_lost_update(m: Machine, earlier: Party, later: Party, place: str, address: int) -> None:
    summary = (
        f"{_actor(m, later, 'global')} writes {place}, which {_actor(m, earlier, 'global')} wrote at "
        f"{m.line_of(earlier.step)} after this thread had loaded it. {_LOST} `volatile` does not make that one step."
    )
    m.report(_fault(m, "race", summary, earlier, later, address, _USE_AN_ATOMIC))


def report_stale_load(m: Machine, store: Party, load: Party, flag: tuple[Step, Step], place: str, address: int) -> None:
    write, read = map(_inner_line, flag)
    summary = (
        f"{_actor(m, load, 'global')} reads {place}, which {_actor(m, store, 'global')} wrote at "
        f"{m.line_of(store.step)}. The writer's block writes a flag at {write} and the reader's reads it at {read}, "
        "but the release is missing between the store and the flag. So the load may give the old value, though it is "
        "`volatile`."
    )
    cure = (
        f"Put __threadfence() after the store and before the flag's write at {write}. If different threads make "
        "those two, gather them with a barrier too."
    )
    m.report(_fault(m, "race", summary, store, load, address, cure))


def report_proxy_fence(m: Machine, store: Party, later: Party, place: str, address: int, space: str) -> None:
    fence = "fence.proxy.async" + ".global" * (space == "global")
    summary = (
        f"{_actor(m, later, space)} {_DOES[later.kind]} {place}. {_actor(m, store, space).capitalize()} wrote it "
        f"with an ordinary store at {m.line_of(store.step)}, and no {fence} lies on the way from that store to here."
    )
    cure = (
        f"Run {fence} after the stores and before the copy: in each writer before it signals, or in the thread that "
        "copies after it has waited. The .shared::cta form, which wb::fence_proxy_async() is, leaves global memory out."
    )
    m.report(_fault(m, "proxy-fence", summary, store, later, address, cure if space == "global" else None))


def report_read_only(m: Machine, write: Party, load: Party, place: str, address: int) -> None:
    summary = (
        f"{_actor(m, load, 'global')} reads {place} through the read-only cache, which no fence or barrier brings up "
        f"to date. {_actor(m, write, 'global').capitalize()} wrote it in this launch, at {m.line_of(write.step)}."
    )
    cure = "Use an ordinary load for data that the launch writes: no __ldg, and no `const ... __restrict__`."
    m.report(_fault(m, "race", summary, write, load, address, cure))


def _fault(
    m: Machine, kind: str, summary: str, earlier: Party, later: Party, address: int, cure: str | None
) -> KernelFault:
    sites = [m.site(party.step, None) for party in (later, earlier)]
    for i, party in enumerate((later, earlier)):
        if party.thread is not None:
            threads, thread = _among(m, party.thread)
            sites[i] = replace(sites[i], thread=threads.thread_index(thread), block=threads.block_index(thread))
    return KernelFault(kind, summary[:1].upper() + summary[1:], sites[0], sites[1], address, cure)


def _among(m: Machine, thread: int) -> tuple[Threads, int]:
    """A thread of the launch, whose batch may be gone, as one of its cluster."""
    cluster, agent = divmod(thread, m.threads.shape.cluster_size * m.threads.shape.slots)
    return Threads(m.threads.shape, cluster, 1), agent


def _name(m: Machine, thread: int) -> str:
    return Threads.name(*_among(m, thread))


def _inner_line(step: Step) -> str:
    return f"line {step.instruction.location.own.line}"


def _unit(party: Party, space: str) -> str | None:
    """The asynchronous unit that makes this access, if one does."""
    opcode = party.step.instruction.opcode
    if opcode.startswith("cp.") and ".bulk" in opcode:
        return "TMA store" if (party.kind == "read") == (space == "shared") else "TMA load"
    units = "cp.async", "wgmma", "st.async", "red.async", "tcgen05.mma", "tcgen05.cp"
    return next((unit for unit in units if opcode.startswith(unit)), None)


def _actor(m: Machine, party: Party, space: str) -> str:
    unit, thread = _unit(party, space), None if party.thread is None else _name(m, party.thread)
    return (f"the {unit} of {thread}" if thread else f"the {unit}") if unit else thread or "a thread"


def _missing(m: Machine, earlier: Party, later: Party) -> tuple[str, str | None]:
    """A sentence on what is missing, and the cure."""
    if earlier.thread is None or later.thread is None:
        return "", None
    apart, meaning = distance(m.threads.shape, earlier.thread, later.thread), idioms.of(m.program)
    if (narrow := min(earlier, later, key=lambda party: party.reach)).reach >= 0 and narrow.reach < apart:
        return (
            f"The scope of the access at {_inner_line(narrow.step)} is its {_SCOPES[narrow.reach]}, which leaves the "
            "other thread out.",
            f"Give both the scope of the {_SCOPES[apart]}. The suffixes .cta and _block limit an access to its block.",
        )
    hops, wait = _route(m, earlier, later.thread), _unheeded_wait(m, later.thread)
    racing = earlier.step, later.step  # neither is a flag that could order the two
    if hops and not any(hop.write.step in racing or hop.read.step in racing for hop in hops):
        return _broken_hop(m, earlier, later.thread, hops)
    if apart and wait and wait[0].step not in racing:
        return (
            f"{_name(m, wait[1]).capitalize()} waits for a flag at {_inner_line(wait[0].step)}, but no barrier passes "
            f"the acquire on to {_name(m, later.thread)}.",
            _PASS_ON.format(_FENCES[apart]),
        )
    if meaning.modifies(earlier.step) and meaning.modifies(later.step):
        return _LOST, _USE_AN_ATOMIC
    order = "a barrier that both threads reach"
    if apart:
        order = "a cluster barrier" if apart < GPU else "a second launch, a grid barrier, or a release and an acquire"
    far = "__syncthreads() orders only the threads of one block." * bool(apart)
    loads = [p.step for p in (earlier, later) if p.kind == "read" and p.step.name == "ld"]
    if narrow.reach < 0 and loads and meaning.watches(loads[0]) and "update" not in (earlier.kind, later.kind):
        flag = "If this is a flag, make its load and its store atomic or volatile, with a release and an acquire."
        return far, f"{flag} Otherwise put {order} between the two."
    if "update" in (earlier.kind, later.kind):
        stale = " If an old value does no harm, make the load volatile." * bool(loads and meaning.watches(loads[0]))
        return f"An atomic is safe only beside other atomics. {far}".strip(), f"Put {order} between the two.{stale}"
    if "read" not in (earlier.kind, later.kind) and earlier.step is later.step:
        return "", "Give each thread a place of its own, let only one write, or combine their values with an atomic."
    if apart >= GPU and all(".tensor" in step.instruction.opcode for step in racing):
        boxes = "If the blocks' boxes should not overlap, check their coordinates: TMA takes the column first."
        return far, f"{boxes} Otherwise put {order} between the two."
    return far, f"Put {order} between the two accesses."


def _unheeded_wait(m: Machine, thread: int) -> tuple[Signal, int] | None:
    """A look at a global flag by another thread of its block, which this one has run past."""
    slots = m.threads.shape.slots
    for signal in reversed(m.launch.part(Flags).recent.values()):
        mates = signal.threads[(signal.threads // slots == thread // slots) & (signal.locations >= 0)]
        if len(mates) and thread not in mates and signal.observes and idioms.of(m.program).watches(signal.step):
            return None if is_after(m, thread, int(mates[0]), signal.time) else (signal, int(mates[0]))
    return None


def is_after(m: Machine, thread: int, other: int, time: int) -> bool:
    clocks = m.part(Synchronization).clocks
    return not len(clocks.unordered_in_launch(*np.array([[other], [time], [thread - clocks.first]])))


@dataclass(frozen=True)
class _Hop:
    """A strong write, and a strong read of the same flag that came after it."""

    write: Signal
    position: int  # of the writer
    read: Signal
    reader: int

    @property
    def writer(self) -> int:
        return int(self.write.threads[self.position])


def _route(m: Machine, earlier: Party, target: int) -> tuple[_Hop, ...]:
    """The flags by which the program seems to mean to order the two, from block to block."""
    assert earlier.thread is not None
    slots, meaning, source = m.threads.shape.slots, idioms.of(m.program), earlier.thread
    size = slots * (1 if source // slots == target // slots else m.threads.shape.cluster_size)
    routes: dict[int, tuple[_Hop, ...]] = {}
    raised: dict[int, tuple[int, tuple[_Hop, ...], Signal, int]] = {}  # by flag: a rank, the route to it, the write
    best: tuple[_Hop, ...] = ()
    for signal in m.launch.part(Flags).recent.values():
        looks = signal.observes and (meaning.decides if source // slots == target // slots else meaning.is_used)(
            signal.step
        )
        for i, (thread, flag) in enumerate(zip(signal.threads.tolist(), signal.locations.tolist(), strict=True)):
            if looks and flag in raised and raised[flag][2].threads[raised[flag][3]] != thread:
                route = (*raised[flag][1], _Hop(*raised[flag][2:], signal, thread))
                if len(route) <= len(routes.get(thread // size, route)):
                    routes[thread // size] = route
                if thread // size == target // size and not (best and best[-1].reader == target != thread):
                    best = route
            if signal.kind == "read":
                continue
            if thread // size == source // size and signal.time > earlier.time:
                rank, route = int(thread != source), ()
            elif thread // size in routes and thread // size != source // size:
                rank, route = 1 + len(routes[thread // size]), routes[thread // size]
            else:
                continue
            if flag not in raised or rank < raised[flag][0] or (rank == raised[flag][0] and signal.kind == "write"):
                raised[flag] = rank, route, signal, i
    return best


def _broken_hop(m: Machine, earlier: Party, target: int, hops: tuple[_Hop, ...]) -> tuple[str, str]:
    flags, shape = m.launch.part(Flags), m.threads.shape
    some = m.part(Synchronization).clocks.snapshot(np.zeros(1, np.intp), 0)
    access = np.array([earlier.thread]), np.array([earlier.time])

    def behind(hop: _Hop) -> bool:
        snapshot = hop.write.snapshot
        return bool(snapshot and flags.covers(flags.knowledge(snapshot, np.array([hop.position])), some, *access)[0])

    def released(hop: _Hop, reach: int) -> bool:
        return bool(flags.covers(flags.released(hop.write, np.array([hop.position]), reach), some, *access)[0])

    def acquired(hop: _Hop, heir: int) -> int:
        """The widest scope with which its reader, or the next thread on the way, acquires."""
        read = hop.read
        times = read.acquired_at[:, [t - read.first for t in (hop.reader, heir) if _same_batch(read, t)]]
        by_fence = int(np.count_nonzero((times > read.time).any(axis=1))) - 1
        return max(by_fence, read.reach if read.semantics.order in ACQUIRES else -1)

    hop, heir = hops[-1], target
    for this, following in itertools.pairwise(hops):  # the first that fails to pass it on
        apart = distance(shape, this.writer, this.reader)
        whole = released(this, apart) and acquired(this, following.writer) >= apart
        if not (behind(following) if following.write.snapshot else whole):
            hop, heir = this, following.writer
            break
    apart = distance(shape, hop.writer, hop.reader)
    fence, write, read = _FENCES[apart], _inner_line(hop.write.step), _inner_line(hop.read.step)
    faults, cures, holder = [], [], earlier.thread if hop is hops[0] else hops[hops.index(hop) - 1].reader
    if not released(hop, apart):
        if narrow := [reach for reach in range(apart) if released(hop, reach)]:
            faults.append(f"the scope of its release is only the {_SCOPES[narrow[-1]]}")
            cures.append(f"Release with the scope of the {_SCOPES[apart]}, as {fence} does.")
        elif hop.write.snapshot and not behind(hop) and hop.writer != holder:
            faults.append(f"no barrier puts the access at {m.line_of(earlier.step)} before that thread's release")
            cures.append(f"Gather the threads with __syncthreads() or __syncwarp(), then {fence}, then raise the flag.")
        else:
            late = hop.write.semantics.order in RELEASES or hop.write.fences
            faults.append("no release comes between the access and the flag" if late else "the release is missing")
            gather = " and after a barrier that gathers the threads" * (hop.writer != holder)
            cures.append(f"Put {fence} before the flag's write at {write}{gather}, or make that write a release.")

    reach = acquired(hop, heir)
    if heir == target and not is_after(m, target, hop.reader, hop.read.time):
        faults.append(f"no barrier passes the acquire on to {_name(m, heir)}")
        cures.append(_PASS_ON.format(fence))
    elif reach < CTA:
        faults.append("the acquire is missing")
        cures.append(f"Put {fence} after the flag's read at {read}, or make that read an acquire.")
    elif reach < apart:
        faults.append(f"the scope of its acquire is only the {_SCOPES[reach]}")
        cures.append(f"Acquire with the scope of the {_SCOPES[apart]}, as {fence} does.")
    elif not faults:
        faults.append("the acquire is in the wrong place, or that read need not see that write")
        cures.append(f"Wait for the value that the write gives the flag, then run {fence}, then any barrier.")
    writer, reader = _name(m, hop.writer).capitalize(), _name(m, hop.reader)
    story = f"{writer} writes a flag at {write} and {reader} reads it at {read}, but {', and '.join(faults)}."
    return story, " ".join(cures)


def _same_batch(signal: Signal, thread: int) -> bool:
    return 0 <= thread - signal.first < signal.acquired_at.shape[1]
