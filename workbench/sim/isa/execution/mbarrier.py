"""The mbarrier instructions."""

from __future__ import annotations

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.payload import barrier_operand, own_barrier_operand
from workbench.sim.machine.events import MBarrierBlock, MBarrierWait
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group

_PHASE_BIT = 63  # of the state that an arrival returns. Its low word is for pending_count


def _qualifiers(d: Decoder) -> str | None:
    d.semantics()
    d.require("b64")
    return d.space("shared", "shared::cluster")


@instruction("mbarrier.init")
def initialize(d: Decoder) -> Step:
    """Whoever uses the barrier must be ordered after this."""
    locate, count = own_barrier_operand(d, _qualifiers(d), "initialises"), d.source("u32")
    return d.step(lambda m, g: m.mbarriers.initialize(g, locate(m, g).offsets, g.spread(count(m, g))))


@instruction("mbarrier.inval")
def invalidate(d: Decoder) -> Step:
    """Ends a barrier's life."""
    locate = own_barrier_operand(d, _qualifiers(d), "invalidates")
    return d.step(lambda m, g: m.mbarriers.invalidate(g, locate(m, g).offsets))


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def count_bytes(d: Decoder) -> Step:
    """Changes the bytes that a phase waits for."""
    locate, amount = barrier_operand(d, _qualifiers(d)), d.source("s32")
    sign = 1 if d.name == "mbarrier.expect_tx" else -1

    def run(m: Machine, g: Group) -> None:
        m.mbarriers.expect(g.ids, m.mbarriers.find(g.ids, locate(m, g).offsets), sign * g.spread(amount(m, g)))

    return d.step(run)


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(d: Decoder) -> Step:
    """With a count or with `.expect_tx`, on this block's barrier or another's."""
    semantics = d.semantics("release", "cta")
    space, expects, drop = _qualifiers(d), d.flag("expect_tx"), d.name.endswith("drop")
    incomplete = d.flag("noComplete")
    write = d.destination("b64")
    locate = own_barrier_operand(d, space, "takes the state of") if d.writes else barrier_operand(d, space)
    amount = d.source("u32", None if d.operands else ptx.Number(1))

    def run(m: Machine, g: Group) -> None:
        numbers, amounts = m.mbarriers.find(g.ids, locate(m, g).offsets), g.spread(amount(m, g))
        if expects:
            m.mbarriers.expect(g.ids, numbers, amounts)
        pending = _pending_before(m, numbers, amounts) if incomplete else 0
        phases = m.mbarriers.arrive(
            g.ids, numbers, np.ones(g.size, np.int64) if expects else amounts, semantics, drop=drop
        )
        if incomplete and m.checked:
            _check_incomplete(m, g, numbers, phases)
        write(m, g, phases << _PHASE_BIT | pending)

    return d.step(run)


def _pending_before(m: Machine, numbers: Array, counts: Array) -> Array:
    """The arrivals that each thread finds its barrier to lack, as they come in the order of their numbers."""
    pending = np.empty(len(numbers), np.int64)
    for number in np.unique(numbers).tolist():
        mine = counts[numbers == number].astype(np.int64)
        pending[numbers == number] = m.mbarriers.all[number].pending - (np.cumsum(mine) - mine)
    return pending


@instruction("mbarrier.pending_count")
def pending_count(d: Decoder) -> Step:
    """From the state that a `.noComplete` arrival gave."""
    return d.elementwise(lambda state: state, "u32", d.require("b64"))


def _check_incomplete(m: Machine, g: Group, numbers: Array, phases: Array) -> None:
    ended = phases != [m.mbarriers.all[number].phase for number in numbers.tolist()]
    for thread in g.ids[ended][-1:].tolist():
        summary = f"{m.threads.name(thread)} completes an mbarrier's phase with a .noComplete arrival."
        m.report(m.fault("barrier", summary, thread, cure="Leave out .noComplete where an arrival may be the last."))


@instruction("mbarrier.try_wait", "mbarrier.test_wait")
def wait(d: Decoder) -> Step:
    """By state, or by a parity's lowest bit. `try_wait` blocks, and gives up only when no other thread can run."""
    semantics = d.semantics("acquire", "cta")
    space, by_parity, blocks = _qualifiers(d), d.flag("parity"), d.name == "mbarrier.try_wait"
    write, locate = d.destination("pred"), own_barrier_operand(d, space, "waits on")
    phase = d.source("u32" if by_parity else "u64")
    if blocks and d.operands:
        d.source("u32")  # how long to wait

    def state(m: Machine, g: Group) -> tuple[Array, Array]:
        parities = phase(m, g) & 1 if by_parity else phase(m, g) >> _PHASE_BIT
        return m.mbarriers.find(g.ids, locate(m, g).offsets), g.spread(parities.astype(np.int64))

    def gate(m: Machine, g: Group) -> Array | None:
        if m.timing_out:
            return None
        numbers, parities = state(m, g)
        passed = m.mbarriers.passed(numbers, parities)
        if m.wants(MBarrierBlock) and not passed.all():
            m.emit(MBarrierBlock(g.ids[~passed], numbers[~passed]))
        return passed

    def run(m: Machine, g: Group) -> None:
        numbers, parities = state(m, g)
        passed = m.mbarriers.passed(numbers, parities)
        if passed.any():
            m.emit(MBarrierWait(g.ids[passed], numbers[passed], parities[passed], semantics))
        m.polled |= not passed.all()
        write(m, g, passed)

    def waits_for(m: Machine, g: Group) -> str:
        numbers, parities = state(m, g)
        return f"a phase of parity {parities[0]} to end: {m.mbarriers.describe(m.mbarriers.all[numbers[0]])}"

    def address(m: Machine, g: Group) -> int:
        return int(locate(m, g).addresses[0])

    return d.step(run, gate=gate if blocks else None, waits_for=waits_for, barrier_address=address)
