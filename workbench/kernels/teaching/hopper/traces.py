"""Finds a ring of stages, and what happened to it, in the simulator's trace."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from workbench import runtime
from workbench.kernels.common.configs import ConfigError
from workbench.kernels.ops.gemm.call import gemm
from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.kernels.teaching.hopper import accumulators, stamped
from workbench.kernels.teaching.hopper.compilers_rings import Row, ends_of_reads, ring_of_copies
from workbench.kernels.teaching.hopper.states import Event, History, Ring, Stage, replay
from workbench.sim import KernelFault, refuses_briefly

if TYPE_CHECKING:
    from workbench.tables import Timeline

MAX_LOADS = 256


_Record = TypeVar("_Record", Row, stamped.Stamp)


@refuses_briefly
def history(source: "runtime.Run | KernelFault | Timeline", block: int = 0, steps: int | None = None) -> History:
    """The pipeline of one block, from a launch simulated with `trace=True`, its events, or `kernels.stamp_gemm`.

    A trace knows nothing of tiles. To have them marked, give the `steps` of each.
    """
    if isinstance(source, runtime.Run | KernelFault):
        if source.report is None:
            raise ValueError("Only the simulator traces a launch: use host arrays, or `kernels.stamp_gemm` on a GPU.")
        timeline, sources = source.report.events(), source.report.sources
    else:
        timeline, sources = source, {}
    if not hasattr(timeline, "events"):
        raise TypeError(f"A pipeline is read from a traced run or from clock stamps, not from {type(source).__name__}.")
    if len(timeline.events) and "block" not in timeline.events:
        raise ValueError("This timeline is neither a simulator's trace nor clock stamps, so it has no stages.")
    if steps is not None and (steps < 1 or "role" in timeline.events):
        raise ValueError("`steps` is the number of a tile's steps, 1 or more, in a trace. Stamps have their own.")
    if "role" in timeline.events:  # Stamps are those of the GEMM, and start their `where` with its configuration.
        ring = stamped.ring(_records(timeline, stamped.Stamp), block, ", cluster " in timeline.where)
    else:
        ring = _ring([row for row in _records(timeline, Row) if row.target == block], block, steps)
    unit: Literal["steps", "cycles"] = "cycles" if timeline.unit == "cycles" else "steps"
    return History(replay(ring), ring.roles, unit, timeline.where, ring.tiles, ring.barriers, sources)


def trace_gemm(config: GemmConfig, steps: int = 4, tiles: int = 2, block: int = 0) -> History:
    """Simulate one block or cluster of the GEMM over `steps` steps of K, and, if it is persistent, `tiles` tiles."""
    if not config.uses_wgmma:
        raise ConfigError(f"The form {config.form!r} waits for groups of cp.async, and has no mbarriers to follow.")
    if min(steps, tiles) < 1 or steps * tiles * config.split_k > MAX_LOADS:
        raise ValueError(f"Steps times tiles is 1 to {MAX_LOADS} here, not {steps} x {tiles * config.split_k}.")
    if block not in range(config.cluster_size):
        raise ValueError(f"A cluster of {config.cluster_size} has no block {block}.")
    tiles = tiles if config.persistent else 1
    (tile_m, tile_n, tile_k), (cluster_m, cluster_n) = config.tile, config.cluster
    a = np.ones((tile_m * cluster_m * tiles, tile_k * steps * config.split_k), np.float16)
    b = np.ones((tile_n * cluster_n, a.shape[1]), np.float16)
    with runtime.watch(trace=True) as runs:
        one_cluster = config.but(max_blocks=config.cluster_size) if config.persistent else config
        gemm(*((b, a.T) if config.transposed else (a, b.T)), config=one_cluster)
    found = history(runs[0], block, steps)
    unused = (Stage(),) * (config.stages - len(found.moments[0].stages))  # A trace shows only stages that get a load.
    states = tuple(replace(state, stages=state.stages + unused) for state in found.moments)
    split = " Each part of K counts as a tile." * (config.split_k > 1)
    return replace(found, moments=states, where=f"Block {block} of {config}.{split} {found.where}")


def _records(timeline: "Timeline", kind: type[_Record]) -> list[_Record]:
    columns = timeline.events.reindex(columns=list(kind._fields)).fillna(-1)
    numbers = {name: int for name, of in kind.__annotations__.items() if of is int}
    return [kind(*row) for row in columns.astype(numbers).itertuples(index=False)]


def _ring(rows: list[Row], block: int, steps: int | None) -> Ring:
    """A stage is a barrier that TMA loads count on. Its empty barrier is what its loader passed just before."""
    loads = [row for row in rows if (row.kind, row.name) == ("tma", "load")]
    if not loads:
        if ring := ring_of_copies(rows, steps):
            return ring
        if leaders := {row.block for row in rows if (row.kind, row.name) == ("tcgen05", "mma")} - {block}:
            raise ValueError(f"A pair's loads all count on its leader's barriers. Give `block={leaders.pop()}`.")
        raise ValueError(
            f"The trace has no TMA load into block {block} of the first cluster and no group of cp.async that it waits "
            "for, and so no pipeline."
        )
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

    count = len({(row.barrier, row.phase) for row in rows if row.name in ("expect", "load") and row.barrier in full})
    tiles = tuple(divmod(load, steps) for load in range(count)) if steps else ()
    if any((row.kind, row.name) == ("tcgen05", "mma") for row in rows):
        roles, order = accumulators.roles(rows, block)
        sums, special = accumulators.events(list(zip(rows, roles, strict=True)), {*full, *empty})
        events = list(_events(list(zip(rows, roles, strict=True)), full, empty, special))
        return Ring(events, len(full), order, tiles, accumulators=sums)

    loaders = {row.warp // 4 for row in loads if row.block == block}
    if len(loaders) == 1 and not loaders & readers:
        names = {loaders.pop(): "producer"} | {group: f"consumer {i}" for i, group in enumerate(sorted(readers))}
    else:
        names = {group: f"warpgroup {group}" for group in sorted(loaders | readers)}
    # Any other warpgroup that uses a stage's barrier has a part in the pipeline too.
    users = (row for row in rows if row.kind == "mbarrier" and row.name in ("arrive", "block") and row.block == block)
    for group in sorted({row.warp // 4 for row in users if row.barrier in full or row.barrier in empty} - {*names}):
        names[group] = f"warpgroup {group}"
    roles = [names.get(row.warp // 4, "") if row.block == block else f"block {row.block}" for row in rows]
    events = list(_events(list(zip(rows, roles, strict=True)), full, empty, {}))
    if empty or not loaders & readers:
        return Ring(events, len(full), tuple(names.values()), tiles)
    events = ends_of_reads(rows, {row.address: full[row.barrier] for row in loads}, events)
    return Ring(events, len(full), tuple(names.values()), tiles, barriers=("full",))


def _events(
    rows: Sequence[tuple[Row, str]], full: dict[int, int], empty: dict[int, int], special: Mapping[int, Event]
) -> Iterator[Event]:
    """Of rows with the role of each. `full` and `empty` give the stage of a barrier's address.

    `special` has the events of tensor memory's accumulators, by the number of their row.
    """
    reading = "issue" if special else "multiply" if any(row.kind == "wgmma" for row, _ in rows) else "read"
    turns = {row.barrier for row, _ in rows if (row.kind, row.name) == ("barrier", "arrive")}
    first_load = next(row.start for row, _ in rows if (row.kind, row.name) == ("tma", "load"))
    last: dict[tuple[object, ...], int] = {}  # the last row in which a role does each thing
    shares: Counter[tuple[str, int, int]] = Counter()
    places: dict[tuple[str, int, int], tuple[str, int]] = {}  # of each load's first copy
    for i, (row, role) in enumerate(rows):
        last[role, row.name] = last[role, row.kind, row.name, row.barrier, row.phase] = i
        if row.name == "complete" and row.start < first_load:  # Such a barrier is part of setting up.
            last["set-up", row.kind, row.barrier] = i
        if (row.kind, row.name) == ("tma", "load"):
            shares[role, row.barrier, row.phase] += row.bytes
            places.setdefault((role, row.barrier, row.phase), (row.file, row.line))

    expected, storing, awaited = set(), set(), set()
    for i, (row, role) in enumerate(rows):
        event, remote = row.event("", -1, role), role.startswith("block ")
        if not role and row.name != "complete":
            continue
        if i in special:
            yield special[i]
            storing.add(role)
            continue
        on_full, on_empty = (stages.get(row.barrier) if row.kind != "barrier" else None for stages in (full, empty))
        # A warp blocks on the parity of the phase under way, and passes with the other.
        parity = None if row.kind == "barrier" else (row.phase + (row.name == "pass")) % 2
        other = f"named barrier {row.barrier}" if row.kind == "barrier" else f"mbarrier at {row.barrier}"
        match row.kind, row.name, on_full, on_empty:
            case "mbarrier", "expect", int(stage), _ if row.bytes > 0:
                place = places.get((role, row.barrier, row.phase), event.place)
                yield event._replace(action="load", stage=stage, bytes=row.bytes, place=place)
                expected.add((stage, row.phase))
            case "tma", "load", int(stage), _ if remote:
                if size := shares.pop((role, row.barrier, row.phase), 0):
                    yield event._replace(action="multicast" if row.into < 0 else "load own", stage=stage, bytes=size)
            case "tma", "load", int(stage), _ if (stage, row.phase) not in expected:
                yield event._replace(action="load", stage=stage)
                expected.add((stage, row.phase))
            case "mbarrier", "complete", int(stage), _:
                yield Event(row.start, "filled", stage, "", row.bytes)
            case "mbarrier", "pass", int(stage), _ if not special or (role, "mma") in last:
                yield event._replace(action=reading, stage=stage, parity=parity)
                storing.discard(role)
            case "mbarrier", "block", int(stage), _:
                yield event._replace(action="wait for full", stage=stage, parity=parity)
            case "mbarrier", "block", _, int(stage):
                drains = last.get((role, "load"), len(rows)) < i and (role, "exit") in last
                yield event._replace(action="drain" if drains else "wait for empty", stage=stage, parity=parity)
            case "mbarrier", "arrive", _, int(stage) if last[role, row.kind, row.name, row.barrier, row.phase] == i:
                yield event._replace(action="release", stage=stage)
            case "mbarrier", "complete", _, int(stage):
                yield Event(row.start, "emptied", stage)
            case _, "block", _, _ if i > last.get(("set-up", row.kind, row.barrier), -1):
                action = "wait for turn" if row.kind == "barrier" and row.barrier in turns else "wait for barrier"
                yield event._replace(action=action, barrier=other, parity=parity)
                awaited.add(other)
            case "barrier", "arrive", _, _:
                yield event._replace(action="give turn", barrier=other)
            case _, "complete", _, _ if other in awaited:
                yield Event(row.start, "opened", barrier=other)
                awaited.remove(other)
            case _, "pass", _, _:
                yield event._replace(action="pass")
            case "tma", "store", _, _ if role not in storing:
                yield event._replace(action="store")
                storing.add(role)
            case _, "exit", _, _ if last[role, "exit"] == i:
                yield event._replace(action="done")
