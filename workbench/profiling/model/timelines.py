"""The spans that schedulers.c noted, as a `Timeline`."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from workbench.profiling.model import limits
from workbench.profiling.model.sm.engine import MAX_SPANS, REASONS
from workbench.profiling.model.trace.workload import Workload
from workbench.profiling.model.waves import Estimate
from workbench.sim.machine.threads import WARP, Array
from workbench.tables import Timeline


def places(work: Workload, file: str | None = None) -> tuple[Array, Array]:
    """The file and line of each machine instruction, as `Location.within` gives them. The line is 0 if it has none."""
    outer = [location and location.within(file) for location in work.locations]
    return np.array([at.file if at else "" for at in outer], object), np.array([at.line if at else 0 for at in outer])


def timeline(work: Workload, estimate: Estimate, where: str) -> Timeline:
    """A "block" of the track names is one of the SM's places for blocks, which holds one after another."""
    spans, warps = estimate.outcome.spans, -(-math.prod(work.shape.block) // WARP)
    block, warp = np.divmod(spans["warp"], warps)
    what, instruction = np.array(list(REASONS), object)[spans["what"]], spans["instruction"]
    opcode = np.array([each.name for each in work.instructions], object)[instruction]
    resident, copies, products = what == "RESIDENT", what == "COPYING", what == "MULTIPLYING"
    plain, stores = copies & (opcode == "LDGSTS"), copies & np.isin(opcode, ["UTMASTG", "UTMAREDG", "UBLKRED"])
    reason = pd.Series(what).map({key: name for key, (name, _) in limits.REASONS.items()}).to_numpy()
    kind = np.select([resident, plain, copies, products], ["block", "cp.async", "tma", "wgmma"], "wait")
    name = np.select([resident, plain, stores, copies, products], ["block", "copy", "store", "load", "product"], reason)

    events = np.append(work.events, np.zeros(1, work.events.dtype))[np.where(resident, -1, spans["event"])]
    firsts = work.warps["events"][:, 0, 0]
    cluster = np.searchsorted(firsts, spans["event"], side="right") - 1
    gate = work.first_gates[cluster] + np.append(work.event_gates, 0)[events["first_gate"]]
    barrier, phase = np.vstack([work.mbarriers, [-1, -1]])[np.where(events["gate_count"] > 0, gate, -1)].T
    files, lines = places(work)
    start, end = np.round(spans["start"]), np.round(spans["end"])
    frame = pd.DataFrame({"name": name, "kind": kind, "start": start, "duration": end - start, "block": block})
    frame["warp"], frame["barrier"], frame["phase"] = np.where(resident, -1, warp), barrier, phase
    frame["bytes"] = work.requests["bytes"][events["request"]]
    frame["file"], frame["line"] = np.where(resident, "", files[instruction]), np.where(resident, 0, lines[instruction])
    own = np.select(
        [resident, kind == "wait"], ["", " warp " + warp.astype(str)], " warp " + warp.astype(str) + " " + kind
    )
    frame["track"] = "block " + block.astype(str) + own
    frame["detail"] = np.where(resident, "", opcode)
    if len(spans) == MAX_SPANS:
        where += f" The timeline ends after its first {MAX_SPANS:,} events."
    elif estimate.outcome.end < 0.9 * estimate.cycles:
        where += " The timeline leaves out waves from the middle of the launch."
    return Timeline(frame.sort_values("start", kind="stable"), where, "cycles")
