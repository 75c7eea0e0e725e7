"""clusterlaunchcontrol: a block takes over the work of a cluster that has not started.

A kernel that has it starts with at most a third of its grid, so that even a small launch finds work to steal.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from workbench.sim.isa.copies.deliveries import deliver, start_delivery
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.payload import barrier_operand, shared_operand
from workbench.sim.machine.memory import access, addresses
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group, alone

_SIZE = 16  # of a response: the first block's x, y and z, and then 1 if its cluster was cancelled
_FAILED = [0xFFFF_FFFF] * 3 + [0]


def _refusals(m: Machine) -> dict[int, tuple[Step, int]]:
    """For each block that has seen a request fail, where it did, and in which thread."""
    return {}


def _response(m: Machine) -> list[int]:
    shape, cluster = m.threads.shape, m.launch.cancel()
    if cluster is None:
        return _FAILED
    return [*(np.array(np.unravel_index(cluster, shape.clusters, order="F")) * shape.cluster).tolist(), 1]


def _land(m: Machine, offsets: Array, response: list[int]) -> None:
    """A failed response's coordinates count as unwritten, so that using them is a fault."""
    m.shared.store(offsets, np.array([response], np.uint32).view(np.uint8))
    for shadow, value in ((m.shared.undefined, 0xFF), (m.shared.origins, 0)):
        if response == _FAILED and shadow is not None:
            shadow[offsets[0] :][:12] = value


@instruction("clusterlaunchcontrol.try_cancel")
def try_cancel(d: Decoder) -> Step:
    """Cancels the next cluster that has not started, if there is one. The answer may go to the whole cluster."""
    for qualifier in ("async", "mbarrier::complete_tx::bytes", "b128"):
        d.require(qualifier)
    space, to_all = d.space("shared"), d.flag("multicast::cluster::all")
    locate, barrier = shared_operand(d, space, _SIZE, "asks for a response of"), barrier_operand(d, space)

    def run(m: Machine, g: Group) -> None:
        for thread, *places in zip(g.ids.tolist(), locate(m, g).addresses, barrier(m, g).addresses, strict=True):
            if m.checked and (seen := m.part(_refusals).get(int(m.threads.block[thread]))):
                summary = (
                    f"{m.threads.name(thread)} runs try_cancel after its block saw a request fail at "
                    f"{m.line_of(seen[0])}. What that does is undefined."
                )
                m.report(m.fault("cancellation", summary, thread, other=seen))
            start, response = start_delivery(m, "try_cancel", alone(thread), _SIZE), _response(m)
            for rank in range(m.threads.shape.cluster_size) if to_all else [int(m.threads.rank[thread])]:
                answer, counter = (
                    access.resolve_shared(
                        m, start.group, np.array([at | rank << addresses.RANK_SHIFT]), size, "writes", remote=True
                    )
                    for at, size in zip(places, (_SIZE, 8), strict=True)
                )
                values = np.array([response], np.uint32).view(np.uint8)
                deliver(
                    m, start, answer, values, int(counter.offsets[0]), land=partial(_land, m, answer.offsets, response)
                )

    return d.step(run)


@instruction("clusterlaunchcontrol.query_cancel")
def query(d: Decoder) -> Step:
    """Whether a request succeeded, and the first block of the cluster that it cancelled."""
    axes = {"get_first_ctaid": [0, 1, 2, 3], **{f"get_first_ctaid::{x}": [axis] for axis, x in enumerate("xyz")}}
    what, kind, _ = d.require("is_canceled", *axes), d.require("pred", "b32"), d.flag("v4")
    columns = axes.get(what, [3])
    write = d.destinations(kind, len(columns))
    read = d.sources("b64", items=d.halves(d.require("b128"), d.items(1))[1])

    def run(m: Machine, g: Group) -> None:
        words = read(m, g).view(np.uint32)
        write(m, g, words[:, columns])
        if what == "is_canceled":
            for thread in g.ids[(words[:, 3] == 0) & (words[:, 2] == _FAILED[2])].tolist():
                m.part(_refusals).setdefault(int(m.threads.block[thread]), (m.step, thread))

    return d.step(run, pure=True)
