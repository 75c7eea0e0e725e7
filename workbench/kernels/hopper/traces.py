"""Finds a ring of stages, and what happened to it, in the simulator's trace or in a kernel's clock stamps."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench import runtime
from workbench.kernels.configs import ConfigError
from workbench.kernels.hopper.moments import Event, History, Stage, replay
from workbench.kernels.matmul.call import gemm
from workbench.kernels.matmul.config import GemmConfig

if TYPE_CHECKING:
    from workbench.tables import Timeline

MAX_LOADS = 256


def history(source: "runtime.Run | Timeline", block: int = 0) -> History:
    """The pipeline of one block, from a launch simulated with `trace=True`, its events, or `kernels.stamp_gemm`."""
    if isinstance(source, runtime.Run):
        if source.report is None:
            raise ValueError("Only the simulator traces a launch: use host arrays, or `kernels.stamp_gemm` on a GPU.")
        timeline = source.report.events()
    else:
        timeline = source
    if not hasattr(timeline, "events"):
        raise TypeError(f"A pipeline is read from a traced run or from clock stamps, not from {type(source).__name__}.")
    if len(timeline.events) and "block" not in timeline.events:
        raise ValueError("This timeline is neither a simulator's trace nor clock stamps, so it has no stages.")
    rows = list(timeline.events.itertuples(index=False))
    events, stages, roles = (_stamped if "role" in timeline.events else _traced)(rows, block)
    unit = "cycles" if timeline.unit == "cycles" else "steps"
    return History(replay(events, stages, roles), tuple(roles), unit, timeline.where)  # type: ignore[arg-type]


def trace_gemm(config: GemmConfig, steps: int = 4, tiles: int = 2) -> History:
    """Simulate one block or cluster of the GEMM over `steps` steps of K, and, if it is persistent, `tiles` tiles."""
    if not config.uses_wgmma:
        raise ConfigError(f"The form {config.form!r} waits for groups of cp.async, and has no mbarriers to follow.")
    if min(steps, tiles) < 1 or steps * tiles > MAX_LOADS:
        raise ValueError(f"Steps times tiles is 1 to {MAX_LOADS} here, not {steps} x {tiles}.")
    config = config.but(split_k=1, transposed=False)
    if config.persistent:
        config = config.but(max_blocks=config.cluster_size)
    (tile_m, tile_n, tile_k), (cluster_m, cluster_n) = config.tile, config.cluster
    a = np.ones((tile_m * cluster_m * (tiles if config.persistent else 1), tile_k * steps), np.float16)
    b = np.ones((tile_n * cluster_n, tile_k * steps), np.float16).T
    with runtime.watch(trace=True) as runs:
        gemm(a, b, config=config)
    found = history(runs[-1])
    unused = (Stage(),) * (config.stages - len(found.moments[0].stages))  # A trace shows only stages that get a load.
    moments = tuple(replace(moment, stages=moment.stages + unused) for moment in found.moments)
    return replace(found, moments=moments, where=f"{config}. {found.where}")


def _traced(rows: list[Any], block: int) -> tuple[list[Event], int, list[str]]:
    """A stage is a barrier that TMA loads count on. Its empty barrier is what its loader passed just before."""
    rows = [row for row in rows if row.target == block]
    loads = [row for row in rows if (row.kind, row.name) == ("tma", "load")]
    if not loads:
        raise ValueError(f"The trace has no TMA load into block {block} of the first cluster, and so no pipeline.")
    full = {barrier: stage for stage, barrier in enumerate(sorted({row.barrier for row in loads}))}
    empty: dict[int, int] = {}
    passed: dict[int, int] = {}
    readers = set()
    for row in rows:
        if row.kind == "mbarrier" and row.name == "pass":
            if row.barrier in full:
                readers.add(row.warp // 4)
            else:
                passed[row.warp] = row.barrier
        elif row.kind == "tma" and row.name == "load" and row.block == block and row.warp in passed:
            empty.setdefault(passed.pop(row.warp), full[row.barrier])

    loaders = {row.warp // 4 for row in loads if row.block == block}
    if len(loaders) == 1 and not loaders & readers:
        names = {loaders.pop(): "producer"} | {group: f"consumer {i}" for i, group in enumerate(sorted(readers))}
    else:
        names = {group: f"warpgroup {group}" for group in sorted(loaders | readers)}
    reading = "multiply" if any(row.kind == "wgmma" for row in rows) else "read"

    events, loading, storing = [], set(), set()
    for row in rows:
        role = names.get(row.warp // 4, "") if row.block == block else f"block {row.block}"
        match row.kind, row.name, full.get(row.barrier), empty.get(row.barrier):
            case "mbarrier", "expect", int(stage), _:
                events.append(Event(row.start, "load", stage, role, int(row.bytes)))
                loading.add(stage)
            case "tma", "load", int(stage), _ if stage not in loading:
                events.append(Event(row.start, "load", stage, role))
                loading.add(stage)
            case "mbarrier", "complete", int(stage), _:
                events.append(Event(row.start, "filled", stage, "", int(row.bytes)))
                loading.discard(stage)
            case "mbarrier", "pass" | "block", int(stage), _:
                events.append(Event(row.start, reading if row.name == "pass" else "wait for full", stage, role))
                storing.discard(role)
            case "mbarrier", "arrive" | "block", _, int(stage):
                events.append(Event(row.start, "release" if row.name == "arrive" else "wait for empty", stage, role))
            case "mbarrier", "complete", _, int(stage):
                events.append(Event(row.start, "emptied", stage))
            case "tma", "store", _, _ if role and role not in storing:
                events.append(Event(row.start, "store", -1, role))
                storing.add(role)
    return _with_ends(events, list(names.values())), len(full), list(names.values())


def _with_ends(events: list[Event], roles: list[str]) -> list[Event]:
    """Each role is done once the step of its last event is over."""
    last = {event.role: event.time for event in events if event.role in roles}
    return sorted([*events, *(Event(time, "done", -1, role) for role, time in last.items())], key=lambda e: e.time)


def _stamped(rows: list[Any], block: int) -> tuple[list[Event], int, list[str]]:
    """Stamps say only what each role begins. A barrier's phase has ended by the time that somebody is seen past it."""
    tracks = defaultdict(list)
    for row in rows:
        if row.block == block:
            tracks[row.role].append(row)
    if not tracks:
        raise ValueError(f"There are no stamps of block {block}. `stamp_gemm(..., blocks=)` says how many are kept.")
    stages = 1 + max(row.stage for track in tracks.values() for row in track)
    seen = sorted((event for role, track in tracks.items() for event in _of_role(role, track)), key=lambda e: e.time)

    # In ping-pong one consumer reads each load, and otherwise all do.
    loads, reads = (sum(event.action == action for event in seen) for action in ("load", "multiply"))
    events: list[Event] = []
    landed, holders, unreleased = [False] * stages, [set[str]() for _ in range(stages)], [0] * stages
    for event in seen:
        time, action, stage, role, _ = event
        if action == "load":
            if unreleased[stage]:  # The producer got through, so the releases came before their consumers' stamps.
                events += [Event(time, "release", stage, holder) for holder in sorted(holders[stage])]
                events.append(Event(time, "emptied", stage))
            landed[stage], holders[stage], unreleased[stage] = False, set(), reads // loads
        elif action == "multiply":
            events += [Event(time, "filled", stage)] * (not landed[stage])
            landed[stage] = True
            holders[stage].add(role)
        elif action == "release":
            if role in holders[stage]:
                holders[stage].remove(role)
                unreleased[stage] -= 1
                events += [event, *[Event(time, "emptied", stage)] * (not unreleased[stage])]
            continue
        events.append(event)
    return events, stages, list(tracks)


def _of_role(role: str, track: list[Any]) -> Iterator[Event]:
    """A consumer releases a stage once the next step's wgmmas have started, and the last one before its store."""
    held: list[int] = []
    for row in track:
        while len(held) > (row.name in ("wait for full", "multiply")):
            yield Event(row.start, "release", held.pop(0), role)
        held += [row.stage] * (row.name == "multiply")
        yield Event(row.start, row.name, row.stage, role)
    yield Event(track[-1].start + track[-1].duration, "done", -1, role)
