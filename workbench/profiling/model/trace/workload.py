"""A launch as the model takes it: for each warp of a few blocks, its machine instructions and their events."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.profiling.errors import ProfileError
from workbench.profiling.model.trace import sharing
from workbench.profiling.model.trace.alignment import pair
from workbench.profiling.model.trace.machine_code import Instruction
from workbench.profiling.model.trace.recorder import MBARRIER, Log, Recorder, gate_parts
from workbench.profiling.model.trace.sampling import Sampler, Sliced, Undo, sliced, spread
from workbench.runtime.compile import compiler
from workbench.runtime.compile.compiler import Binary
from workbench.sim import KernelFault, Location, Sources
from workbench.sim.machine import limits
from workbench.sim.machine.memory.arguments import Argument
from workbench.sim.machine.program import Step
from workbench.sim.machine.threads import WARP, Array, Shape

MAX_STEPS = 2_000_000  # of the simulator, for the sampled blocks
_SAMPLE_THREADS, _SAMPLE_CLUSTERS = 1024, range(2, 17)
# Where blocks differ by more than this share, more are sampled, up to these limits.
_UNEVEN, _MORE_THREADS, _MORE_CLUSTERS, _MORE_WORK = 0.1, 1 << 15, 96, 1 << 26

#: `request` counts its lines from line `base`. It signals or waits at `gate_count` gates, from `first_gate` on.
EVENT = np.dtype([(name, np.int64) for name in ("request", "base", "first_gate", "gate_count")])
#: Its instructions are `length` of `code` from `start` on. Its events start at `events`.
WARP_TRACE = np.dtype([(name, np.int64) for name in ("start", "length", "events")])


@dataclass(frozen=True)
class Workload:
    label: str
    shape: Shape
    room: limits.Room
    registers: int
    shared: int
    local: int
    overlaps: bool
    instructions: list[Instruction]
    locations: list[Location | None]  # of each instruction
    sources: Mapping[str, str]
    clusters: Array  # the numbers of those that were sampled
    warps: Array  # WARP_TRACE, by cluster, block and warp
    code: Array  # instructions' numbers. Warps that took one path share a stretch.
    slots: Array  # beside `code`: which of the warp's events each has, or -1
    events: Array
    event_gates: Array  # numbered within their cluster
    first_gates: Array  # where each cluster's gates start among all
    mbarriers: Array  # for each gate, the shared address of its mbarrier and its phase, or -1
    requests: Array
    lines: Array
    footprints: list[sharing.Footprint]
    contention: sharing.Contention
    notes: list[str]


def trace(
    binary: Binary,
    label: str,
    shape: Shape,
    shared_mem: int,
    args: Sequence[Argument],
    variables: MutableMapping[str, Array],
    overlaps: bool,
    undo: Undo,
) -> Workload:
    """What the sampled blocks write stays until `undo` restores it, since a later launch may need it."""
    total, threads = math.prod(shape.clusters), shape.slots * shape.cluster_size
    count = min(total, max(_SAMPLE_CLUSTERS[0], min(_SAMPLE_THREADS // threads, _SAMPLE_CLUSTERS[-1])))
    kernel = sliced(binary.ptx, binary.entry, compiler.disassemble(binary.cubin, "-gp", "-hex"), count == total)
    shared, resources = kernel.program.shared_before_dynamic + shared_mem, binary.resources
    room = limits.room(shape, 90, shared, resources.registers)
    sampler = Sampler(kernel, shape, shared_mem, args, variables, binary.sources, binary.ptx, room, undo, MAX_STEPS)
    mark = undo.mark()

    def sample(clusters: Array) -> tuple[Array, Recorder, Log, list[Step]]:
        undo.restore(mark)
        recorder = Recorder(kernel)
        released = sampler.run(clusters, recorder.subscribe)
        return clusters, recorder, recorder.log(), released

    try:
        clusters, recorder, log, released = sample(spread(total, count))
        sizes = np.bincount(log.warps * WARP // threads, minlength=count)
        more = min(total, _MORE_CLUSTERS, _MORE_THREADS // threads, _MORE_WORK // (threads * recorder.machine.now))
        if more >= 2 * count and (sizes.std() > _UNEVEN * sizes.mean() or kernel.decide_branches):
            clusters, recorder, log, released = sample(spread(total, more))
        if len(clusters) < total:
            undo.restore(mark)
        footprints = sharing.footprints(sampler, recorder)
    except KernelFault as fault:
        if fault.kind == "budget":
            raise ProfileError(
                f"A block of {label} runs for more than {MAX_STEPS:,} steps, which is the model's limit. "
                "If it is not in an endless loop, predict a smaller problem."
            ) from None
        raise fault.quoting(Sources(binary.ptx, binary.sources)) from None
    warps, code, slots, order, unmet = _paths(kernel, log, len(clusters) * threads // WARP)
    events, event_gates, first_gates, mbarriers = _events(recorder, log, order, threads // WARP, len(clusters))
    instructions = kernel.code.instructions
    locations = [found.location if (found := kernel.by_line.get(each.ptx_line)) else None for each in instructions]
    notes = _notes(kernel, recorder, released, unmet / max(1, np.count_nonzero(log.lines < 0)))
    return Workload(
        *(label, shape, room, resources.registers, shared, resources.stack, overlaps, instructions, locations),
        *(dict(binary.sources), clusters, warps.reshape(len(clusters), shape.cluster_size, -1), code, slots, events),
        *(event_gates, first_gates, mbarriers, *recorder.requests.arrays(), footprints),
        *(sharing.contention(recorder, len(clusters), total), notes),
    )


def for_hopper(binary: Binary, label: str) -> Binary:
    """The kernel with the machine code that an H100 would run, which names its lines of the PTX."""
    capability = limits.capability(binary.arch)
    if capability > 90 or (capability < 90 and binary.arch[-1] in "af"):
        raise ProfileError(f"{label} is built for {binary.arch}. No such chip has been calibrated, so it gets no time.")
    if capability == 90 and b".nv_debug_line_sass" in binary.cubin:
        return binary
    return compiler.assemble(replace(binary, arch="sm_90a", reported=None))


def _paths(kernel: Sliced, log: Log, count: int) -> tuple[Array, Array, Array, Array, int]:
    """The warps' traces, their code and slots, the log's rows by warp, and the landmarks that were not met."""
    order = np.argsort(log.warps.astype(np.uint16), kind="stable")
    starts, lines = np.searchsorted(log.warps[order], np.arange(count + 1)), log.lines[order]
    warps, alignment = np.zeros(count, WARP_TRACE), kernel.alignment
    carries = np.zeros(len(kernel.code.instructions), np.int64)
    for line, copies in alignment.copies.items():
        carries[copies] = line
    known: dict[bytes, tuple[int, int, int]] = {}
    codes, all_slots, length, unmet = [], [], 0, 0
    for warp in range(count):
        own = lines[starts[warp] : starts[warp + 1]]
        if (key := own.tobytes()) not in known:
            path = alignment.path((-own[own < 0]).tolist())
            slots, passed = np.full(len(path.instructions), -1, np.int32), np.cumsum(own < 0)
            copies_of = _positions(carries[path.instructions])
            for line, events in _positions(own).items():
                if (places := copies_of.get(line)) is not None:
                    which, where = pair(passed[events] - (line in alignment.follows_landmark), path.reached[places])
                    slots[places[where]] = events[which]
            known[key] = length, len(slots), path.unmet
            codes.append(path.instructions)
            all_slots.append(slots)
            length += len(slots)
        warps[warp], unmet = (*known[key][:2], starts[warp]), unmet + known[key][2]
    return warps, np.concatenate(codes), np.concatenate(all_slots), order, unmet


def _positions(lines: Array) -> dict[int, Array]:
    """Where each positive number stands."""
    places = np.flatnonzero(lines > 0)
    places = places[np.argsort(lines[places], kind="stable")]
    values, firsts = np.unique(lines[places], return_index=True)
    return dict(zip(values.tolist(), np.split(places, firsts[1:]), strict=False))


def _events(recorder: Recorder, log: Log, order: Array, warps: int, clusters: int) -> tuple[Array, Array, Array, Array]:
    """The log's rows in `order`, their gates, each cluster's first gate, and each gate's mbarrier."""
    events, place = np.zeros(len(order), EVENT), np.empty(len(order), np.int64)
    events["request"], events["base"], place[order] = log.requests[order], log.bases[order], np.arange(len(order))
    by_event = np.argsort(place[log.gate_rows], kind="stable")
    rows, gates = log.gate_rows[by_event], log.gates[by_event]
    events["gate_count"] = np.bincount(place[rows], minlength=len(order))
    events["first_gate"] = np.cumsum(events["gate_count"]) - events["gate_count"]
    distinct, numbers = np.unique(gates, return_inverse=True)
    owners = log.warps[rows] // warps
    keys, numbers = np.unique(owners * len(distinct) + numbers, return_inverse=True)
    first_gates = np.searchsorted(keys, np.arange(clusters + 1) * len(distinct))
    kinds, barriers, phases = gate_parts(distinct[keys % max(len(distinct), 1)])
    places = np.array([barrier.address for barrier in recorder.machine.mbarriers.all] + [-1])
    mbarriers = np.stack([places[np.where(kinds == MBARRIER, barriers, -1)], np.where(kinds == MBARRIER, phases, -1)], 1)
    return events, numbers - first_gates[owners], first_gates, mbarriers


def _notes(kernel: Sliced, recorder: Recorder, released: Sequence[Step], unmet: float) -> list[str]:
    def where(steps: Iterable[Step]) -> str:
        lines = sorted({step.instruction.location.outermost.line for step in steps})
        return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:4]))}{', ...' * (len(lines) > 4)}"

    notes = []
    for what, steps in ("Control flow depends", kernel.decide_branches), ("Addresses depend", kernel.decide_addresses):
        if products := [step for step in steps if step.family.startswith("matrix") and "mma" in step.name]:
            notes.append(f"{what} on tensor-core results ({where(products)}), which were taken to be zero.")
        elif loads := [step for step in steps if step in recorder.ran]:
            notes.append(f"{what} on data ({where(loads)}), so this holds for the values that the arrays have now.")
    if released:
        notes.append(f"Blocks wait for other blocks ({where(released)}). That wait is not modelled.")
    if unmet > 0.05:
        notes.append(f"{unmet:.0%} of the PTX that ran could not be found in the machine code, and is left out.")
    return notes
