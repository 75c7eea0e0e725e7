"""The report of a standstill: who waits on what."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from workbench.sim.faults import CURES, KernelFault
from workbench.sim.machine.program import Step
from workbench.sim.machine.threads import WARP, Array, Group, alone, run_starts

if TYPE_CHECKING:
    from workbench.sim.machine.state import Machine

_MAX_PARTIES = 12
_WHOLE_WARP = "All lanes of a shuffle's mask must run it, so move it out of any branch that only some of them take."


def report(m: Machine, parked: dict[int, Group], spinning: dict[int, Group]) -> KernelFault:
    """Describe the first cluster that is stuck. Each party is some threads of one block that wait for one thing."""
    threads = m.threads
    stuck = np.unique(threads.block[np.concatenate([g.ids for g in (*parked.values(), *spinning.values())])])
    size = threads.shape.cluster_size
    blocks = stuck[stuck // size == stuck[0] // size]

    parties: dict[tuple[int, Step, str], list[int]] = {}
    for waiting in (parked, spinning):
        for pc, group in waiting.items():
            step = m.program.steps[pc] if waiting is parked else polling_step(m, pc)
            for thread in group.ids[np.isin(threads.block[group.index], blocks)].tolist():
                m.step = step
                what = step.waits_for(m, alone(thread)) if step.waits_for else "a change in memory"
                parties.setdefault((int(threads.block[thread]), step, what), []).append(thread)

    # Threads at an mbarrier come first: those at __syncthreads() are usually only waiting for them.
    ordered = sorted(parties.items(), key=lambda party: (party[0][1].name != "mbarrier", party[1][0]))
    lines = ["No thread can go on."]
    for (_, step, what), ids in ordered[:_MAX_PARTIES]:
        who = f"{_numbers(threads.in_block[ids])} of {threads.block_name(ids[0])}"
        lines.append(f"  - At {_lines(step)}, {who} wait{'s' * (len(ids) == 1)} for {what}.")
    if len(ordered) > _MAX_PARTIES:
        lines.append(f"  - {len(ordered) - _MAX_PARTIES} more groups of threads wait too.")
    for block in blocks.tolist():
        launched = threads.in_block < np.prod(threads.shape.block)
        if len(gone := np.flatnonzero((threads.block == block) & launched & ~threads.live)):
            lines.append(
                f"  - Already exited: {_numbers(threads.in_block[gone])} of {threads.block_name(int(gone[0]))}."
            )
    if len(stuck) > len(blocks):
        lines.append(f"  - Other blocks that are stuck too: {len(stuck) - len(blocks)}.")

    (_, step, _), ids = ordered[0]
    other = next(((party[1], others[0]) for party, others in ordered if party[1] is not step), None)
    address = step.barrier_address(m, alone(ids[0])) if step.barrier_address else None
    cure = None if step.name == "mbarrier" else "Make sure that every thread which the others wait for gets there."
    if stranded := [ids for (_, at, _), ids in ordered if at.name == "shfl"]:
        lines += _out_of_step(m, stranded[0][0])
        cure = f"{_WHOLE_WARP} Otherwise: {cure or CURES['deadlock']}"
    elif any(at.name == "tcgen05" and what.startswith("the rest") for (_, at, what), _ in ordered):
        cure = (
            "A whole warp must run this instruction, so move it out of any branch that only some of its threads take."
        )
    return m.fault("deadlock", "\n".join(lines), ids[0], step=step, other=other, address=address, cure=cure)


def _out_of_step(m: Machine, thread: int) -> list[str]:
    """A shuffle that only some lanes run takes the others' next one for its own, so the warp sticks at a later one."""
    met = sorted(m.meetings.get(thread // WARP, ()), key=lambda party: len(party[1]))
    if len(met) < 2 or met[0][0].name != "shfl":
        return []
    few, rest = (f"{_numbers(m.threads.in_block[ids])} at {_lines(step)}" for step, ids in (met[0], met[-1]))
    return [f"  - Earlier, one shfl joined {few} with {rest}. The warp may have been out of step since."]


def _lines(step: Step) -> str:
    at = step.instruction.location
    return f"line {at.own.line}" + f" (called from line {at.outermost.line})" * (at.own.line != at.outermost.line)


def polling_step(m: Machine, top: int) -> Step:
    """The first instruction that reads memory, from the top of a waiting loop."""
    loop = m.program.steps[top : top + 64]
    return next((step for step in loop if step.name in ("ld", "atom", "mbarrier")), loop[0])


def _numbers(ids: Array) -> str:
    """Such as "threads 0-31, 64"."""
    starts = np.flatnonzero(run_starts(ids - np.arange(len(ids))))
    runs = [(ids[a], ids[b - 1]) for a, b in zip(starts, [*starts[1:], len(ids)], strict=True)]
    text = ", ".join(f"{low}" if low == high else f"{low}-{high}" for low, high in runs[:6])
    return f"thread{'s' * (len(ids) > 1)} {text}{', ...' * (len(runs) > 6)}"
