"""A launch as the model takes it: for each warp of a few blocks, its machine instructions and their events."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from workbench.profiling.model.trace import polls
from workbench.profiling.model.trace.alignment import pair
from workbench.profiling.model.trace.contention import Contention, contention
from workbench.profiling.model.trace.machine_code import Instruction
from workbench.profiling.model.trace.placement import Placement, placements
from workbench.profiling.model.trace.recorder import MBARRIER, Access, Log, Recorder, gate_parts
from workbench.profiling.model.trace.sampling import COPY_WORK, Sampler, Sliced, spread
from workbench.profiling.model.trace.slicing import is_product
from workbench.profiling.model.trace.slow_paths import slow_shares
from workbench.sim import Location
from workbench.sim.machine import limits
from workbench.sim.machine.program import Step
from workbench.sim.machine.threads import WARP, Array, Shape

_UNEVEN = 0.1  # blocks differ if the deviation of their events is more than this share of the mean
# The threads that are sampled: if blocks are alike, if data decides their addresses, and if they differ in length.
_EVEN_THREADS, _INDEXED_THREADS, _UNEVEN_THREADS, _MOST_CLUSTERS = 1 << 10, 1 << 14, 1 << 17, 1024
_LEAST_CLUSTERS = 8  # if they are cheap, so that one at an edge of the grid does not count for much
_WORK = 1 << 25  # steps times threads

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
    estimated: bool  # its machine code and its registers, for want of an assembler
    overlaps: bool
    instructions: list[Instruction]
    locations: list[Location | None]  # of each instruction
    sources: Mapping[str, str]
    warps: Array  # WARP_TRACE, by cluster, block and warp
    code: Array  # instructions' numbers. Warps that took one path share a stretch.
    slots: Array  # beside `code`: which of the warp's events each has, or -1
    events: Array
    event_gates: Array  # numbered within their cluster
    first_gates: Array  # where each cluster's gates start among all
    mbarriers: Array  # for each gate, the shared address of its mbarrier and its phase, or -1
    requests: Array
    lines: Array
    carries: Array  # for each instruction, the line of the PTX whose access it carries out, or 0
    placements: dict[Access, Placement]
    contention: Contention
    notes: list[str]


def trace(sampler: Sampler) -> Workload:
    kernel, total, threads = sampler.kernel, sampler.total, sampler.threads

    def sample(count: int) -> tuple[Array, Recorder, Log]:
        clusters, recorder = spread(total, count), Recorder(kernel)
        sampler.look(clusters, recorder.subscribe)
        return clusters, recorder, recorder.log()

    # Two clusters show what a run costs. If it is cheap, more are run, and far more if they may differ.
    clusters, recorder, log = sample(2)
    for threads_wanted in _INDEXED_THREADS if kernel.decide_addresses else _EVEN_THREADS, _UNEVEN_THREADS:
        sizes = np.bincount(log.warps * WARP // threads, minlength=len(clusters))
        uneven = sizes.std() > _UNEVEN * sizes.mean() or not all(map(is_product, kernel.decide_branches))
        affordable = (
            _WORK * (1 + 3 * uneven) // (recorder.machine.now * threads + recorder.copies * COPY_WORK // len(clusters))
        )
        more = min(total, _MOST_CLUSTERS, max(threads_wanted // threads, _LEAST_CLUSTERS), affordable)
        if more >= 2 * len(clusters) and (uneven or threads_wanted < _UNEVEN_THREADS):
            clusters, recorder, log = sample(more)
    slow = slow_shares(sampler)
    warps, code, slots, order, unmet = _paths(kernel, log, len(clusters) * threads // WARP, slow)
    events, event_gates, first_gates, mbarriers = _events(recorder, log, order, threads // WARP, len(clusters))
    instructions = kernel.code.instructions
    # A copy may be of no bytes, and a store's guard may have become an exit.
    sure = [x.needs_event and not (x.guarded or x.name in ("LDGSTS", "STG")) for x in instructions]
    # An atomic that is a loop in the machine code begins with a load of its own.
    loops = [x.ptx_line for x in instructions if "CAS" in x.opcode]
    accesses = (sure & ~np.isin([x.ptx_line for x in instructions], loops))[code]
    unbound = float((slots[accesses] < 0).sum()) / max(1, int(accesses.sum()))
    requests, lines = recorder.requests.arrays()
    return Workload(
        label=sampler.request.label,
        shape=sampler.shape,
        room=sampler.room,
        registers=sampler.registers,
        shared=sampler.shared,
        local=sampler.local,
        estimated=not sampler.binary.cubin,
        overlaps=bool(sampler.request.options.get("overlap")),
        instructions=instructions,
        locations=_locations(kernel),
        sources=dict(sampler.binary.sources),
        warps=warps.reshape(len(clusters), sampler.shape.cluster_size, -1),
        code=code,
        slots=slots,
        events=events,
        event_gates=event_gates,
        first_gates=first_gates,
        mbarriers=mbarriers,
        requests=requests,
        lines=lines,
        carries=kernel.alignment.carries,
        placements=placements(sampler, recorder, clusters),
        contention=contention(recorder, len(clusters), total),
        notes=_notes(kernel, recorder, slow, unmet / max(1, int((log.lines < 0).sum())), unbound),
    )


def _locations(kernel: Sliced) -> list[Location | None]:
    """What the assembler adds at a function's start goes to its first line. Its own subroutines have none."""
    lines = sorted(kernel.by_line)
    found = np.searchsorted(lines, [each.ptx_line for each in kernel.code.instructions]).clip(max=len(lines) - 1)
    pairs = zip(kernel.code.instructions, found.tolist(), strict=True)
    return [kernel.by_line[lines[index]].location if each.ptx_line and lines else None for each, index in pairs]


def _paths(kernel: Sliced, log: Log, count: int, slow: Mapping[int, float]) -> tuple[Array, Array, Array, Array, int]:
    """The warps' traces, their code and slots, the log's rows by warp, and the landmarks that were not met."""
    order = np.argsort(log.warps.astype(np.uint16), kind="stable")
    starts, lines = np.searchsorted(log.warps[order], np.arange(count + 1)), log.lines[order]
    warps, alignment = np.zeros(count, WARP_TRACE), kernel.alignment
    loads = {line: [kernel.code.instructions[i] for i in copies] for line, copies in alignment.copies.items()}
    plain_loads = {line for line, made in loads.items() if all(x.name[:2] == "LD" and not x.guarded for x in made)}
    known: dict[bytes, tuple[int, int, int]] = {}
    codes, all_slots, length, unmet = [], [], 0, 0
    for warp in range(count):
        own = lines[starts[warp] : starts[warp + 1]]
        if (key := own.tobytes()) not in known:
            path = alignment.path((-own[own < 0]).tolist(), slow)
            slots, passed = np.full(len(path.instructions), -1, np.int32), np.cumsum(own < 0)
            copies_of = _positions(alignment.carries[path.instructions])
            for line, events in _positions(own).items():
                if (places := copies_of.get(line)) is not None:
                    which, where = pair(passed[events] - (line in alignment.follows_landmark), path.reached[places])
                    # A load that was given its neighbour's line, or split, asks as the one before it does.
                    if len(where) < len(places) and line in plain_loads:
                        slots[places] = events[which[np.searchsorted(where, np.arange(len(places)), "right") - 1]]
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
    mbarriers = np.stack(
        [places[np.where(kinds == MBARRIER, barriers, -1)], np.where(kinds == MBARRIER, phases, -1)], 1
    )
    return events, numbers - first_gates[owners], first_gates, mbarriers


def _notes(kernel: Sliced, recorder: Recorder, slow: Mapping[int, float], unmet: float, unbound: float) -> list[str]:
    def where(steps: Iterable[Step]) -> str:
        lines = sorted({step.instruction.location.outermost.line for step in steps})
        return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:4]))}{', ...' * (len(lines) > 4)}"

    notes = []
    for what, steps in ("Control flow depends", kernel.decide_branches), ("Addresses depend", kernel.decide_addresses):
        if products := list(filter(is_product, steps)):
            notes.append(f"{what} on tensor-core results ({where(products)}), which were taken to be zero.")
        elif loads := [step for step in steps if step in recorder.ran]:
            notes.append(f"{what} on data ({where(loads)}), so this holds for the values that the arrays have now.")
    if waiting := [s for s in recorder.ran if polls.polls(s) and polls.way_out(kernel.program, s.index) is not None]:
        notes.append(
            f"A loop waits for other threads through global memory ({where(waiting)}). That wait is not modelled."
        )
    if often := [step for step in kernel.program.steps if slow.get(step.instruction.ptx_line, 0) > 0.05]:
        notes.append(
            f"A division or a square root meets zeros or tiny numbers ({where(often)}), and takes its slow path then."
        )
    if unbound > 0.05:
        notes.append(f"The addresses of {unbound:.0%} of the accesses are unknown. Each counts as a hit on the SM.")
    if unmet > 0.05:
        notes.append(f"{unmet:.0%} of the PTX that ran could not be found in the machine code, and is left out.")
    return notes
