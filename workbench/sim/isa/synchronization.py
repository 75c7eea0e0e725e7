"""Barriers and fences."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from workbench.sim.decode import SCOPES, SEMANTICS, Decoder, instruction
from workbench.sim.program import Step
from workbench.sim.threads import Array, Group

if TYPE_CHECKING:
    from workbench.sim.machine import Machine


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
        if m.trace and action != "arrive":
            m.trace.named_barriers(m, g.ids, "pass", g.spread(name(m, g)))
        if write:
            ayes, voters = m.barriers.ayes[g.index], m.barriers.voters[g.index]
            write(m, g, ayes == voters if reduction == "and" else ayes)

    return d.step(run, gate=gate, waits_for=lambda m, g: m.barriers.describe(g))


@instruction("barrier.cluster")
def cluster_barrier(d: Decoder) -> Step:
    """`.arrive` and `.wait`. A relaxed arrival orders memory only after a fence."""
    action, order = d.require("arrive", "wait"), d.option("release", "relaxed", "acquire")
    d.flag("aligned")
    if action == "arrive":
        return d.step(lambda m, g: m.cluster_barriers.arrive(g, relaxed=order == "relaxed"))
    return d.step(
        lambda m, g: m.cluster_barriers.leave(g),
        gate=lambda m, g: m.cluster_barriers.passed(g),
        waits_for=lambda m, g: m.cluster_barriers.describe(g),
    )


@instruction("fence", "membar")
def fence(d: Decoder) -> Step:
    """Memory fences. They change no value here; the race checks take note of them."""
    only_inits = d.flag("mbarrier_init")
    d.option("sc", *SEMANTICS)
    d.option("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    d.require("gl", *SCOPES)

    def run(m: Machine, g: Group) -> None:
        m.cluster_barriers.fence_inits(g)
        if m.checks and not only_inits:
            m.checks.flags.fence(g)

    return d.step(run)


@instruction("fence.proxy", "membar.proxy")
def proxy_fence(d: Decoder) -> Step:
    """`.async` lets TMA and wgmma see a thread's shared stores. `.alias` orders multicast and unicast accesses."""
    proxy = d.require("async", "async::generic", "alias", "tensormap::generic")
    space = d.space("shared", "shared::cluster", "global")
    d.option(*SEMANTICS)
    d.option("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    d.option(*SCOPES)
    if proxy == "alias":
        return d.step(lambda m, g: m.launch.memory.aliases.fence(m, g.ids))
    if not proxy.startswith("async") or space == "global":
        return d.nothing()
    return d.step(lambda m, g: m.checks.races.proxy_fence(g) if m.checks else None)
