"""Shuffles, votes and the other exchanges within a warp."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from workbench.sim.isa.arithmetic.bits import bit_length
from workbench.sim.isa.decode import Decoder, Reader, Writer, instruction
from workbench.sim.machine.events import WarpSync
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group
from workbench.sim.ptx.rounding import F32

_FULL = 0xFFFF_FFFF
_LANES = np.arange(WARP, dtype=np.uint32)
#: Takes the group, each thread's member mask, and the sources. Gives the results.
Exchange = Callable[..., Sequence[Array]]


def _bits(table: Array) -> Array:
    """A (rows, 32) table of truths as one word a row."""
    return np.packbits(table, axis=1, bitorder="little").view(np.uint32)[:, 0]


def _present(g: Group) -> Array:
    return _bits(g.active)[g.rows]


def _complete(m: Machine, g: Group, masks: Array) -> Array:
    """Which threads have with them every live lane that their mask names."""
    return masks & _bits(m.threads.live.reshape(-1, WARP))[g.ids // WARP] & ~_present(g) == 0


@dataclass
class _Collective:
    exchange: Exchange
    writers: Sequence[Writer]
    readers: Sequence[Reader]  # the member mask first
    orders_writes: bool
    result: int | None  # the first register that it writes

    def gate(self, m: Machine, g: Group) -> Array | None:
        return None if g.whole_warps else _complete(m, g, self.readers[0](m, g))

    def run(self, m: Machine, g: Group) -> None:
        results = self.apply(m, g, [g.spread(read(m, g)) for read in self.readers])
        for write, values in zip(self.writers, results, strict=False):
            write(m, g, values)
        self.spoil(m, g, results[2:])

    def spoil(self, m: Machine, g: Group, lost: Sequence[Array]) -> None:
        """A shuffle's third result, if it has one, is 1 + the source lane where that takes no part, and else 0."""
        if lost and m.checked and self.result is not None and (takers := g.where(lost[0] > 0)):
            m.undefined.make(self.result, takers, lost[0][lost[0] > 0] - 1)

    def apply(self, m: Machine, g: Group, sources: list[Array]) -> Sequence[Array]:
        masks = sources[0]
        everyone = bool((masks == _FULL).all())
        if not everyone and (masks >> g.lanes & 1 == 0).any():
            m.warn("a lane runs this instruction although its own mask leaves it out, so its result is undefined.")
        m.emit(WarpSync(g, self.orders_writes, None if everyone else masks))
        return self.exchange(g, masks & _present(g), *sources[1:])


def _meet(m: Machine, parties: list[tuple[Step, Group]]) -> list[Array]:
    """Run one exchange over lanes that stand at several instructions, each with its own operands."""
    ids = np.concatenate([g.ids for _, g in parties])
    order = np.argsort(ids)
    ops = [(cast(_Collective, step.collective), g) for step, g in parties]
    columns = zip(*([g.spread(read(m, g)) for read in op.readers] for op, g in ops), strict=True)
    everyone, sources = Group(ids[order]), [np.concatenate(column)[order] for column in columns]
    passed = _complete(m, everyone, sources[0])
    if going := everyone.where(passed):
        results = ops[0][0].apply(m, going, [source[passed] for source in sources])
        for warp in set((going.ids // WARP).tolist()) - m.meetings.keys():
            met = [(step, np.intersect1d(g.ids, going.ids[going.ids // WARP == warp])) for step, g in parties]
            m.meetings[warp] = [(step, lanes) for step, lanes in met if len(lanes)]
        for op, g in ops:
            if mine := g.where(np.isin(g.ids, going.ids)):
                own = [values[np.searchsorted(going.ids, mine.ids)] for values in results]
                for write, values in zip(op.writers, own, strict=False):
                    write(m, mine, values)
                if op.result is not None:
                    m.undefined.set(op.result, mine, None)
                op.spoil(m, mine, own[2:])
    return [np.isin(g.ids, everyone.ids[passed]) for _, g in parties]


def _collective(
    d: Decoder, exchange: Exchange, results: Sequence[str], kinds: Sequence[str], orders_writes: bool = False
) -> Step:
    writers = [d.destination(kind, item) for kind, item in zip(results, d.items(), strict=False)] if results else []
    readers = [d.source(kind) for kind in kinds]
    op = _Collective(exchange, writers, [d.source("b32"), *readers], orders_writes, next(iter(d.writes), None))

    def waits_for(m: Machine, g: Group) -> str:
        return f"the other lanes of mask {op.readers[0](m, g)[0]:#010x} to reach this {d.name}"

    return d.step(op.run, gate=op.gate, waits_for=waits_for, meet=_meet, collective=op, pure=True)


@instruction("shfl.sync")
def shuffle(d: Decoder) -> Step:
    """All four modes. The value of a lane that takes no part is undefined, and must not reach a result."""
    mode = d.require("up", "down", "bfly", "idx")
    d.require("b32")

    def exchange(g: Group, members: Array, values: Array, b: Array, c: Array) -> Sequence[Array]:
        lane, b, segment = g.lanes, b & 31, c >> 8 & 31
        first = lane & segment
        bound = first | c & 31 & ~segment
        source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": first | b & ~segment}[mode]
        inside = source >= bound if mode == "up" else source <= bound
        source = np.where(inside, source, lane)
        results = [g.by_warp(values)[g.rows, source], inside]
        return results if (members == _FULL).all() else [*results, (~members >> source & 1) * (source + 1)]

    return _collective(d, exchange, ("b32", "pred"), ("b32", "b32", "b32"))


@instruction("vote")
def vote(d: Decoder) -> Step:
    """`.all`, `.any`, `.uni` and `.ballot`, with `.sync`."""
    d.require("sync")  # CUB writes it after the mode.
    mode, kind = d.require("all", "any", "uni", "ballot"), d.require("pred", "b32")

    def exchange(g: Group, members: Array, votes: Array) -> Sequence[Array]:
        ayes = _bits(g.by_warp(votes))[g.rows] & members
        return [
            {"all": ayes == members, "any": ayes != 0, "uni": (ayes == members) | (ayes == 0), "ballot": ayes}[mode]
        ]

    return _collective(d, exchange, (kind,), ("pred",))


@instruction("match")
def match(d: Decoder) -> Step:
    """The lanes that hold the same value."""
    mode, kind = d.require("any", "all"), d.require("b32", "b64")
    d.require("sync")

    def exchange(g: Group, members: Array, values: Array) -> Sequence[Array]:
        same = _bits(g.by_warp(values)[g.rows] == values[:, None]) & members
        return [same] if mode == "any" else (members * (same == members), same == members)

    return _collective(d, exchange, ("b32", "pred"), (kind,))


@instruction("redux.sync")
def reduce(d: Decoder) -> Step:
    """Integer sums, extremes and logic across lanes; and the extremes of f32, with `.abs` and `.NaN`."""
    if d.flag("f32"):
        return _float_extreme(d)
    names = {"add": "add", "min": "minimum", "max": "maximum", **{op: f"bitwise_{op}" for op in ("and", "or", "xor")}}
    operation, kind = d.require(*names), d.require("u32", "s32", "b32")
    combine = getattr(np, names[operation])

    def exchange(g: Group, members: Array, values: Array) -> Sequence[Array]:
        neutral = values[:, None] if operation in ("min", "max", "and") else 0
        return [combine.reduce(np.where(members[:, None] >> _LANES & 1, g.by_warp(values)[g.rows], neutral), axis=1)]

    return _collective(d, exchange, (kind,), (kind,))


def _float_extreme(d: Decoder) -> Step:
    sign, magnitudes, keeps_nan = 1 if d.require("min", "max") == "max" else -1, d.flag("abs"), d.flag("NaN")
    nan_rank = (1 if keeps_nan else -1) << 32

    def exchange(g: Group, members: Array, values: Array) -> Sequence[Array]:
        size, is_nan = (values & 0x7FFF_FFFF).astype(np.int64), np.isnan(values.view(np.float32))
        values = np.where(is_nan, F32.nan, size if magnitudes else values)
        ranks = np.where(is_nan, nan_rank, sign * np.where(values >> 31, ~size, size))  # so -0 is below +0
        winners = np.where(members[:, None] >> _LANES & 1, g.by_warp(ranks)[g.rows], -1 << 33).argmax(axis=1)
        return [g.by_warp(values)[g.rows, winners]]

    return _collective(d, exchange, ("f32",), ("f32",))


@instruction("elect.sync")
def elect(d: Decoder) -> Step:
    """Picks the lowest lane."""

    def exchange(g: Group, members: Array) -> Sequence[Array]:
        leader = bit_length(members & -members) - 1
        return leader, leader == g.lanes

    return _collective(d, exchange, ("b32", "pred"), ())


@instruction("bar.warp.sync")
def synchronize(d: Decoder) -> Step:
    """`__syncwarp()`, from one place or from several."""
    return _collective(d, lambda g, members: (), (), (), orders_writes=True)


@instruction("activemask")
def active_mask(d: Decoder) -> Step:
    """The lanes that run together. The hardware may split a warp where the simulator does not."""
    write = d.destination(d.require("b32"))
    return d.step(lambda m, g: write(m, g, _present(g)), pure=True)
