"""Infers what happened to the GEMM's ring of stages from its clock stamps, which say only what each role begins.

A phase is taken to end at the first stamp which proves that it has.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.kernels.teaching.hopper.states import Event, Ring

OTHER_BLOCKS = "other blocks"


class Stamp(NamedTuple):
    name: str
    start: int
    duration: int
    block: int
    role: str
    stage: int


def ring(stamps: Sequence[Stamp], block: int, in_cluster: bool) -> Ring:
    tracks = defaultdict(list)
    for stamp in stamps:
        if stamp.block == block:
            tracks[stamp.role].append(stamp)
    if not tracks:
        raise ValueError(f"There are no stamps of block {block}. `stamp_gemm(..., blocks=)` says how many are kept.")
    stages = 1 + max(stamp.stage for track in tracks.values() for stamp in track)

    # Cooperative consumers all read each load. In ping-pong one does, and they take the tiles in turn.
    consumers = [role for role in tracks if role != "producer"]
    steps = [_steps_of_tiles(tracks[role]) for role in consumers]
    pingpong = sum(map(sum, steps)) == sum(stamp.name == "load" for stamp in tracks["producer"])
    teams = len(consumers) if pingpong else 1
    lengths = itertools.chain.from_iterable(itertools.zip_longest(*steps[:teams], fillvalue=0))
    tiles = tuple((tile, step) for tile, length in enumerate(lengths) for step in range(length))

    # The producer waits for the end of the lap before.
    seen = list(_of_role(tracks["producer"], (load // stages % 2 ^ 1 for load in itertools.count())))
    for number, role in enumerate(consumers):
        parities = (load // stages % 2 for load, (tile, _) in enumerate(tiles) if tile % teams == number % teams)
        seen += _of_role(tracks[role], parities)
    if in_cluster:  # The producer's last stamp comes before its drain, which outlasts every release.
        done = next(event for event in seen if event.action == "done")
        seen[seen.index(done)] = done._replace(action="drain", barrier="empty")
        seen.append(done._replace(time=max(event.time for event in seen if event.action == "release")))
    seen.sort(key=lambda event: event.time)
    events = _with_phases(_with_turns(seen, consumers), stages, len(consumers) // teams, in_cluster)
    return Ring(list(events), stages, tuple(tracks), tiles)


def _steps_of_tiles(track: Sequence[Stamp]) -> list[int]:
    names = (stamp.name for stamp in track if stamp.name in ("multiply", "store"))
    return [len(list(steps)) for name, steps in itertools.groupby(names) if name == "multiply"]


def _of_role(track: Sequence[Stamp], parities: Iterator[int]) -> Iterator[Event]:
    """A consumer releases a stage once the next step's wgmmas have started, and the last one before its store."""
    held: list[int] = []
    parity = None
    for stamp in track:
        while len(held) > (stamp.name in ("wait for full", "multiply")):
            yield Event(stamp.start, "release", held.pop(0), stamp.role)
        held += [stamp.stage] * (stamp.name == "multiply")
        if stamp.name != "multiply":
            parity = next(parities) if stamp.name in ("wait for full", "wait for empty") else None
        yield Event(stamp.start, stamp.name, stamp.stage, stamp.role, parity=parity)
    yield Event(track[-1].start + track[-1].duration, "done", -1, track[-1].role)


def _with_turns(seen: Sequence[Event], consumers: Sequence[str]) -> Iterator[Event]:
    """Consumer i waits on the named barrier 1 + i. The other arrives there before it stores the tile before."""
    stored, waiting = dict.fromkeys(consumers, 0), dict[str, Event]()
    for event in seen:
        waiting.pop(event.role, None)
        if event.action == "wait for turn":
            event = waiting[event.role] = event._replace(barrier=f"named barrier {1 + consumers.index(event.role)}")
        elif event.action == "store":
            stored[event.role] += 1
        yield event
        for role, wait in list(waiting.items()):
            number = consumers.index(role)
            if stored[consumers[1 - number]] >= stored[role] + number:
                yield Event(event.time, "opened", barrier=wait.barrier)
                del waiting[role]


def _with_phases(seen: Iterator[Event], stages: int, readers: int, in_cluster: bool) -> Iterator[Event]:
    """Other blocks' releases have no stamps. In a cluster, only the producer's going on proves that they have come."""
    landed, holders, unreleased = [False] * stages, [set[str]() for _ in range(stages)], [0] * stages

    def emptied(time: int, stage: int) -> Iterator[Event]:
        if unreleased[stage]:  # The producer got through, so the releases came before their consumers' stamps.
            for role in [*sorted(holders[stage]), *[OTHER_BLOCKS] * in_cluster]:
                yield Event(time, "release", stage, role)
            yield Event(time, "emptied", stage)
        holders[stage], unreleased[stage] = set(), 0

    for event in seen:
        time, action, stage, role, *_ = event
        if action == "load":
            yield from emptied(time, stage)
            landed[stage], unreleased[stage] = False, readers + in_cluster
        elif action == "multiply":
            yield from [Event(time, "filled", stage)] * (not landed[stage])
            landed[stage] = True
            holders[stage].add(role)
        elif action == "release":
            if role in holders[stage]:
                holders[stage].remove(role)
                unreleased[stage] -= 1
                yield from [event, *[Event(time, "emptied", stage)] * (not unreleased[stage])]
            continue
        elif (action, role) == ("done", "producer") and in_cluster:
            for each in range(stages):
                yield from emptied(time, each)
        yield event
