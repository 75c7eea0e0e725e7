"""Barriers and fences."""

from __future__ import annotations

import numpy as np

from workbench.sim.isa.decode import ORDERS, SCOPES, Decoder, instruction
from workbench.sim.machine.events import BarrierWait, ClusterWait, Fence, Semantics
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group


@instruction("bar", "barrier")
def barrier(d: Decoder) -> Step:
    """`__syncthreads()` and named barriers: `.sync`, `.arrive` and `.red`."""
    d.flag("cta")
    action, aligned = d.require("sync", "arrive", "red"), d.flag("aligned") or d.name == "bar"
    reduction = d.require("popc", "and", "or") if action == "red" else None
    write = d.destination(d.require("u32", "pred")) if reduction else None
    name = d.source("u32")
    count = d.source("u32") if len(d.operands) > (reduction is not None) else None
    vote = d.source("pred") if reduction else None

    def gate(m: Machine, g: Group) -> Array | None:
        names = name(m, g)
        if action == "sync" and count is None and len(names) == 1 and m.barriers.pass_together(g):
            return None
        counts = g.spread(count(m, g)) if count else np.zeros(g.size, np.int64)
        votes = g.spread(vote(m, g)) if vote else np.zeros(g.size, bool)
        return m.barriers.arrive(g, g.spread(names), counts, action != "arrive", aligned, votes)

    def run(m: Machine, g: Group) -> None:
        if action != "arrive" and m.wants(BarrierWait):
            m.emit(BarrierWait(g.ids, g.spread(name(m, g)), passed=True))
        if write:
            ayes, voters = m.barriers.ayes[g.index], m.barriers.voters[g.index]
            write(m, g, ayes == voters if reduction == "and" else ayes)

    return d.step(run, gate=gate, waits_for=lambda m, g: m.barriers.describe(g))


@instruction("barrier.cluster")
def cluster_barrier(d: Decoder) -> Step:
    """`.arrive` and `.wait`. A relaxed arrival orders memory only after a fence."""
    action = d.require("arrive", "wait")
    order = d.option("release", "relaxed", "acquire") or ("release" if action == "arrive" else "acquire")
    semantics = Semantics(order, "cluster")
    d.flag("aligned")
    if action == "arrive":
        return d.step(lambda m, g: m.cluster_barriers.arrive(g, semantics))
    return d.step(
        lambda m, g: m.emit(ClusterWait(g, semantics)),
        gate=lambda m, g: m.cluster_barriers.passed(g),
        waits_for=lambda m, g: m.cluster_barriers.describe(g),
    )


def _restriction(d: Decoder) -> str | None:
    found = d.option("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    return found and found.removeprefix("sync_restrict::").removesuffix("::cta")


@instruction("fence", "membar")
def fence(d: Decoder) -> Step:
    """Memory fences. They change no value here; the race checks take note of them."""
    only, order = d.option("mbarrier_init") or _restriction(d), d.option("sc", *ORDERS)
    scope = d.require("gl", *SCOPES).replace("gl", "gpu")
    semantics = Semantics(order or ("sc" if d.name == "membar" else "acq_rel"), scope)
    return d.step(lambda m, g: m.emit(Fence(g, semantics, only)))


@instruction("fence.proxy", "membar.proxy")
def proxy_fence(d: Decoder) -> Step:
    """`.async` lets TMA and wgmma see the stores before it. `.alias` orders multicast and unicast accesses."""
    proxy = d.require("async", "async::generic", "alias", "tensormap::generic")
    only = d.space("shared", "shared::cluster", "global") or _restriction(d)
    semantics = d.semantics("acq_rel", "sys", proxy.removesuffix("::generic"))
    address = d.address(None) if d.operands else None
    d.operands.clear()  # a tensor map's size
    return d.step(lambda m, g: m.emit(Fence(g, semantics, only, address(m, g) if address else None)))
