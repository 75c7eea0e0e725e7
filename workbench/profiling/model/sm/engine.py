"""Hands a workload to schedulers.c. The records that the two share are read from records.h."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from workbench.profiling.model.trace.workload import Workload
from workbench.sim.machine import limits
from workbench.sim.machine.threads import WARP, Array
from workbench.toolchain import zig

_FOLDER = Path(__file__).parent
_RECORDS = re.sub(r"//.*", "", (_FOLDER / "records.h").read_text(encoding="utf-8"))
_TYPES = {"double": "f8", "float": "f4", "i64": "i8", "int": "i4", "short": "i2", "char": "i1"}
MAX_SPANS, _MAX_VISITS = 50_000, 1 << 22
SCHEDULERS, _MOST_WARPS = 4, 64


def _names(enum: str) -> dict[str, int]:
    (body,) = re.findall(rf"enum \{{([^}}]*)\}} {enum};", _RECORDS)
    return {name: number for number, name in enumerate(re.findall(r"\w+", body))}


def _record(struct: str) -> np.dtype:
    (body,) = re.findall(rf"struct \{{([^}}]*)\}} {struct};", _RECORDS)
    declarations = [(re.findall(r"\w+", line), "*" in line) for line in body.split(";")[:-1]]
    kinds = [(names, "i8" if pointer else _TYPES[kind]) for (kind, *names), pointer in declarations]
    return np.dtype([(name, kind) for names, kind in kinds for name in names], align=True)


ACTIONS, UNITS, REASONS, USES = map(_names, ("Action", "Unit", "Reason", "Use"))
INSTRUCTION, FATE, VISIT, COSTS, SPAN, _JOB = map(_record, ("Instruction", "Fate", "Visit", "Costs", "Span", "Job"))
_CODE_LINE = 8  # instructions
PERIODS = int(re.findall(r"PERIODS = (\d+)", _RECORDS)[0])
_SIGNALS = "COPY_ARRIVE", "TMA_LOAD", "REMOTE_COPY", "ARRIVE", "BARRIER", "BARRIER_ARRIVE", "CLUSTER_ARRIVE"


@cache
def _library() -> ctypes.CDLL:
    headers = {path.name: path.read_bytes() for path in sorted(_FOLDER.glob("*.h"))}
    source = (_FOLDER / "schedulers.c").read_text(encoding="utf-8")
    built = zig.run_zig(source, ["-O2", *zig.PLAIN_C, *zig.SHARED, "-g0"], "schedulers.c", headers)
    library = zig.load_library(built["output"], "schedulers")
    library.state_bytes.restype = ctypes.c_int64
    return library


@dataclass(frozen=True)
class Outcome:
    """What happened on the SMs of one cluster. Times are in cycles."""

    end: float
    starts: Array  # of each cluster
    busy: Array  # by unit, summed over the SMs and their schedulers
    stalls: Array  # by instruction and reason, summed over the warps
    spans: Array
    visits: Array  # to L2, if they were asked for
    forced: int  # gates that never opened by themselves


def signals(work: Workload, instructions: Array) -> Array:
    """How many signals each gate gets."""
    signalling = np.isin(instructions["action"], [ACTIONS[name] for name in _SIGNALS])[work.code] & (work.slots >= 0)
    places, counts = np.flatnonzero(signalling), np.zeros(work.first_gates[-1], np.int64)
    for cluster, warps in enumerate(work.warps if len(counts) else ()):
        bounds = np.searchsorted(places, [warps["start"].ravel(), (warps["start"] + warps["length"]).ravel()])
        own = [first + work.slots[places[a:b]] for a, b, first in zip(*bounds, warps["events"].ravel(), strict=True)]
        events = work.events[np.concatenate(own)]
        sizes = events["gate_count"]
        rows = np.repeat(events["first_gate"] - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        np.add.at(counts, work.first_gates[cluster] + work.event_gates[rows], 1)
    return counts


def run(
    work: Workload,
    instructions: Array,
    gates: Array,
    costs: Mapping[str, float],
    fates: Array,
    order: Array,
    places: int,
    notes_visits: bool,
) -> Outcome:
    """Run the sampled clusters of `order` in turn, with `places` of them resident at once."""
    warps = -(-int(np.prod(work.shape.block)) // WARP)
    assert COSTS.names
    buffers = {
        **{
            name: getattr(work, name)
            for name in ("code", "slots", "events", "event_gates", "first_gates", "requests", "lines")
        },
        "instructions": instructions,
        "traces": np.ascontiguousarray(work.warps[..., :warps]),
        "signals": gates,
        "order": order.astype(np.int64),
        "repeats": np.zeros(len(work.warps), np.int64),
        "fates": fates,
        "visits": np.empty(_MAX_VISITS * notes_visits, VISIT),
        "costs": np.array([costs[name] for name in COSTS.names], np.float64),
        "busy": np.zeros(UNITS["UNITS"]),
        "stalls": np.zeros((len(instructions), REASONS["REASONS"])),
        "starts": np.zeros(len(order)),
        "spans": np.zeros(MAX_SPANS, SPAN),
    }
    numbers = {
        "code_lines": np.count_nonzero(np.bincount(work.code // _CODE_LINE)),
        "visit_room": len(buffers["visits"]),
        "clusters": len(order),
    }
    most = limits.room(replace(work.shape, block=(WARP, 1, 1)), 90, work.shared).per_sm
    slots = min(limits.warps_with(work.registers), _MOST_WARPS)
    numbers |= {"slots_each": -(-max(slots, places * warps) // SCHEDULERS), "most_places": max(most, places)}
    numbers |= {"places": places, "blocks": work.shape.cluster_size, "warps": warps}
    numbers |= {"most_gates": int(np.diff(work.first_gates).max()), "span_room": MAX_SPANS}
    job = np.zeros((), _JOB)
    for name, value in (numbers | {name: array.ctypes.data for name, array in buffers.items()}).items():
        job[name] = value
    pointer = ctypes.c_void_p(job.ctypes.data)
    memory = np.zeros(_library().state_bytes(pointer) // 8, np.int64)
    job["memory"] = memory.ctypes.data
    _library().run(pointer)
    starts, busy, stalls = buffers["starts"], buffers["busy"], buffers["stalls"]
    spans = buffers["spans"][: job["span_count"]].copy()
    return Outcome(
        float(job["end"]), starts, busy, stalls, spans, buffers["visits"][: job["visit_count"]], int(job["forced"])
    )
