"""The states of a pipeline: each stage's owner and barrier phases, and what each role does or waits for.

`traces.py` finds the events in the simulator's trace, and `stamped.py` in a kernel's clock stamps. Here both are
replayed alike.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

STATES = ("empty", "loading", "full", "reading")
ACCUMULATOR_STATES = ("empty", "summing", "full", "reading")
TENSOR_CORE = "tensor core"
"""With tcgen05 it is a role of its own, since it arrives on barriers."""
BARRIERS = ("full", "empty")
WORK = ("load", "issue", "multiply", "read", "store", "other")
WAITS = ("wait for empty", "wait for full", "wait for turn", "wait for barrier", "drain")
ACTIVITIES = (*WORK, *WAITS, "ready")
"""A role is "ready" from the end of the phase that it waits for until it runs again."""


class Event(NamedTuple):
    """Something that `role` does. Another block of the cluster counts as a role, such as "block 1".

    | `action` | Meaning |
    |---|---|
    | One of `WORK` or `WAITS` | The role begins it |
    | "multicast" | Another block starts to load its share of a stage |
    | "load own" | The other block of a pair starts to load its own stage, and counts on this block's barrier |
    | "release" | The role's last arrival in this phase of a stage's empty barrier |
    | "give turn" | The role arrives on a named barrier, and does not wait there |
    | "filled", "emptied", "opened" | A phase ends: of a stage's full barrier, of its empty one, or of any other |
    | "pass" | The role goes on from a barrier other than a full one. This alone makes no new state |
    | "landed" | In a ring of `cp.async`, a wait for the stage's groups returns |
    | "finish" | In a ring without empty barriers, a wait for the last wgmma that reads the stage returns |
    | "done" | The role has ended |
    """

    time: int
    action: str
    stage: int = -1
    role: str = ""
    bytes: int = 0
    barrier: str = ""
    """The name of a barrier that is not a stage's."""
    parity: int | None = None
    warp: int = 0
    place: tuple[str, int] | None = None
    """The file and the line at which the role does it."""
    accumulators: tuple[str, ...] = ()
    """If it concerns an accumulator in tensor memory, the state of each after it."""
    said: str = ""
    """The sentence for such an event."""


@dataclass(frozen=True)
class Wait:
    """What a warp is blocked on. `stage` is -1 for a barrier that is not a stage's, and a named one has no `parity`."""

    activity: str
    barrier: str
    stage: int
    parity: int | None
    over: bool = False

    def __str__(self) -> str:
        return f"`{self.barrier}`" + f" with parity {self.parity}" * (self.parity is not None)


@dataclass(frozen=True)
class Stage:
    state: str = "empty"
    readers: tuple[str, ...] = ()
    load: int | None = None
    """Which of the ring's loads it holds, counted from 0 through all tiles."""
    full_phase: int = 0
    """The phase that its full barrier is in. All earlier ones have ended."""
    empty_phase: int = 0
    unreleased: tuple[str, ...] = ()
    """The roles and blocks whose releases will end that phase of its empty barrier, and have yet to come."""

    @property
    def owner(self) -> str:
        """Who may touch its bytes, or else who keeps it from being refilled."""
        if self.state == "reading":
            return listed(self.readers or self.unreleased) or "other readers"
        return {"empty": "producer", "loading": "TMA", "full": "consumers"}[self.state]


@dataclass(frozen=True)
class PipelineState:
    """The pipeline just after something happened."""

    time: int
    action: str
    sentence: str
    stage: int
    """The stage that it happened to, or -1."""
    stages: tuple[Stage, ...]
    actors: tuple[str, ...] = ()
    """The roles and the other blocks that did it."""
    doing: Mapping[str, str] = field(default_factory=dict)
    """The activity of each role that has begun and is not done."""
    waits: Mapping[str, tuple[Wait, ...]] = field(default_factory=dict)
    """For each role that is at a barrier, the different waits of its warps. Those that are over come last."""
    loads: Mapping[str, int] = field(default_factory=dict)
    """The last load that each role in `doing` has started or read."""
    place: tuple[str, int] | None = None
    accumulators: tuple[str, ...] = ()
    """For each accumulator in tensor memory, one of `ACCUMULATOR_STATES`."""


@dataclass(frozen=True, repr=False)
class History:
    """What one block's pipeline did. Times are "cycles" of a GPU's clock, or "steps", which give only the order."""

    moments: tuple[PipelineState, ...]
    """The pipeline's state at each point in time at which it changed."""
    roles: tuple[str, ...]
    unit: Literal["steps", "cycles"]
    where: str
    tiles: tuple[tuple[int, int], ...] = ()
    """Each load's tile, counted from the block's first, and its step in that tile. Empty where those are not known."""
    barriers: tuple[str, ...] = BARRIERS
    """Those that each stage has."""
    sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def other_blocks(self) -> list[str]:
        """The blocks that load into this block's stages, or release them."""
        return sorted({actor for state in self.moments for actor in state.actors} - {*self.roles})

    def cycles(self, role: str) -> dict[str, int]:
        """The cycles that a role spent in each activity. A wait lasts until the role goes on. A drain has no stamps."""
        if self.unit != "cycles":
            raise ValueError("The simulator knows the order of events, but not how long they take.")
        if role not in self.roles:
            raise ValueError(f"The roles are {', '.join(map(repr, self.roles))}, not {role!r}.")
        spent = dict.fromkeys(ACTIVITIES, 0)
        for state, following in itertools.pairwise(self.moments):
            if role in state.doing:
                activity = state.waits[role][0].activity if role in state.waits else state.doing[role]
                spent[activity] += following.time - state.time
        return {activity: cycles for activity, cycles in spent.items() if cycles and activity != "drain"}

    def __repr__(self) -> str:
        return f"<History of {len(self.moments[0].stages)} stages in {len(self.moments):,} states; {self.where}>"


class Ring(NamedTuple):
    """What a trace or a set of stamps holds. `tiles` and `barriers` are as in `History`."""

    events: list[Event]
    stage_count: int
    roles: tuple[str, ...]
    tiles: tuple[tuple[int, int], ...]
    barriers: tuple[str, ...] = BARRIERS
    accumulators: int = 0


def replay(ring: Ring) -> tuple[PipelineState, ...]:
    """A state for each event. Neighbours that differ only in who acts make one state."""
    pipeline = _Pipeline(ring)
    start = f"Every stage is empty{', and every barrier is in phase 0' * bool(ring.barriers)}."
    states = [PipelineState(0, "start", start, -1, tuple(pipeline.stages), accumulators=pipeline.accumulators)]
    for _, alike in itertools.groupby(ring.events, lambda event: event._replace(role="", warp=0)):
        state, last = pipeline.apply(list(alike)), states[-1]
        if (last.time, last.action, state.action) in (
            (state.time, "release", "emptied"),
            (state.time, "give turn", "opened"),
        ) and last.stage == state.stage:  # The last arrival and the phase's end are one thing.
            state = replace(state, sentence=f"{states.pop().sentence} {state.sentence}", actors=last.actors)
        if state.action != "pass":
            states.append(state)
    return tuple(states)


class _Pipeline:
    """The state that the events change."""

    def __init__(self, ring: Ring) -> None:
        self.ring, self.next_load = ring, itertools.count()
        self.releasers: dict[tuple[int, int], set[str]] = defaultdict(set)  # by stage and phase
        phases = [0] * ring.stage_count
        for event in ring.events:
            if event.action == "release":
                self.releasers[event.stage, phases[event.stage]].add(event.role)
            elif event.action == "emptied":
                phases[event.stage] += 1
        self.stages = [Stage(unreleased=tuple(sorted(self.releasers[i, 0]))) for i in range(ring.stage_count)]
        self.accumulators = ("empty",) * ring.accumulators
        self.work: dict[str, str] = {}
        self.loads: dict[str, int] = {}
        self.waits: dict[tuple[str, int], Wait] = {}  # by role and warp

    def apply(self, alike: list[Event]) -> PipelineState:
        event, actors = alike[0], tuple(dict.fromkeys(event.role for event in alike if event.role))
        self.work = {role: "other" if work == "issue" else work for role, work in self.work.items()}  # it takes no time
        stage = Stage()
        if event.stage >= 0:
            stage = self.stages[event.stage] = self._changed(self.stages[event.stage], event, actors)
        woken = []
        if event.action in ("filled", "emptied", "opened"):
            for (role, warp), wait in self.waits.items():
                if wait.barrier == _barrier(event) and not wait.over:
                    self.waits[role, warp] = replace(wait, over=True)
                    woken.append(role)
        for own in (event for event in alike if event.role in self.ring.roles):
            self._act(own, stage)

        waits: dict[str, tuple[Wait, ...]] = {}
        for (role, _), wait in sorted(self.waits.items(), key=lambda item: (item[1].over, item[0])):
            waits[role] = tuple(dict.fromkeys([*waits.get(role, ()), wait]))
        doing = self.work | {role: "ready" if first.over else first.activity for role, (first, *_) in waits.items()}
        self.accumulators = event.accumulators or self.accumulators
        sentence = event.said or _sentence(event, actors, stage, self.ring.tiles)
        sentence += f" {listed(woken).capitalize()} may go on." * bool(woken)
        stages, loads = tuple(self.stages), dict(self.loads)
        time, action, place = event.time, event.action, event.place
        return PipelineState(
            time, action, sentence, event.stage, stages, actors, doing, waits, loads, place, self.accumulators
        )

    def _changed(self, stage: Stage, event: Event, actors: Sequence[str]) -> Stage:
        match event.action:
            case "load" | "multicast" | "load own" if stage.state != "loading":
                return replace(stage, state="loading", readers=(), load=next(self.next_load))
            case "filled":
                return replace(stage, state="full", full_phase=stage.full_phase + 1)
            case "landed":
                return replace(stage, state="full")
            case "finish" if stage.state == "reading":
                return replace(stage, state="empty", readers=(), load=None)
            case "multiply" | "read" if stage.state in ("full", "reading"):
                return replace(stage, state="reading", readers=tuple(sorted({*stage.readers, *actors})))
            case "issue":
                return replace(stage, state="reading", readers=(TENSOR_CORE,))
            case "release":
                readers, unreleased = (tuple(sorted({*who} - {*actors})) for who in (stage.readers, stage.unreleased))
                return replace(stage, readers=readers, unreleased=unreleased)
            case "emptied":
                phase = stage.empty_phase + 1
                stage = replace(stage, empty_phase=phase, unreleased=tuple(sorted(self.releasers[event.stage, phase])))
                # Another block may have heard of its own readers' releases sooner, and sent its next share already.
                return stage if stage.state == "loading" else replace(stage, state="empty", readers=(), load=None)
        return stage

    def _act(self, event: Event, stage: Stage) -> None:
        role, action = event.role, event.action
        if action in WAITS:
            # A clock stamp is taken before every wait, also before one that need not block.
            over = event.stage >= 0 and event.parity is not None and _phase(event, stage) % 2 != event.parity
            self.waits[role, event.warp] = Wait(action, _barrier(event), event.stage, event.parity, over)
        elif action == "done":
            self.waits = {key: wait for key, wait in self.waits.items() if key[0] != role}
            self.work.pop(role, None)
            self.loads.pop(role, None)
        elif action in WORK:
            self.waits.pop((role, event.warp), None)
            self.work[role] = action
            if action == "issue":
                self.work[TENSOR_CORE] = "multiply"
            if stage.load is not None:
                self.loads[role] = stage.load
        elif action in ("pass", "release"):
            left = self.waits.pop((role, event.warp), None) if action == "pass" else None
            moves_on = action == "release" or (left and left.activity != "wait for barrier")
            if moves_on and not any(role in each.readers for each in self.stages):
                self.work[role] = "other"


def _on_full(event: Event) -> bool:
    return event.action in ("filled", "wait for full", "issue", "multiply", "read", "load", "load own")


def _barrier(event: Event) -> str:
    return event.barrier or f"{'full' if _on_full(event) else 'empty'}[{event.stage}]"


def _phase(event: Event, stage: Stage) -> int:
    return stage.full_phase if _on_full(event) else stage.empty_phase


def listed(roles: Iterable[str]) -> str:
    """Such as "consumer 0", or "consumers 0, 1 and block 1"."""
    numbers = defaultdict(list)
    for kind, _, number in (role.partition(" ") for role in sorted({*roles})):
        numbers[kind].append(number)
    kinds = sorted(numbers, key=lambda kind: kind == "block")
    return " and ".join(f"{kind}{'s' * (len(numbers[kind]) > 1)} {', '.join(numbers[kind])}".strip() for kind in kinds)


def _sentence(event: Event, actors: Sequence[str], after: Stage, tiles: Sequence[tuple[int, int]]) -> str:
    who, s = listed(actors).capitalize(), "s" * (len(actors) == 1)
    stage, barrier, load = f"stage {event.stage}", f"`{_barrier(event)}`", f"load {after.load}"
    if after.load is not None and tiles:
        load += " (tile {}, step {})".format(*tiles[after.load])
    with_parity = barrier + f" with parity {event.parity}" * (event.parity is not None)
    waits, ended = f"{who} wait{s} on {with_parity}", f"{barrier} has ended phase {_phase(event, after) - 1}"
    match event.action:
        case "load":
            expects = f", and tell{s} {barrier} to expect {event.bytes:,} bytes" * bool(event.bytes)
            return f"{who} start{s} {load} into {stage}{expects}."
        case "multicast":
            return f"{who} multicast{s} a share of {load} into this block's {stage}: {event.bytes:,} bytes."
        case "load own":
            return f"{who} start{s} {load} into its own {stage}. Those {event.bytes:,} bytes count on {barrier} here."
        case "issue":
            return (
                f"{who} get{s} past {with_parity}, and ha{'s' if s else 've'} the tensor core multiply {stage}: {load}."
            )
        case "filled":
            return f"{f'All {event.bytes:,} bytes' if event.bytes else 'The bytes'} of {stage} have landed, so {ended}."
        case "multiply" if event.barrier:
            return f"{who} start{s} to multiply {stage}: {load}."
        case "multiply" | "read":
            return f"{who} get{s} past {with_parity}, and start{s} to {event.action} {stage}: {load}."
        case "landed":
            return f"{who} get{s} past {barrier}, so {load} has landed in {stage}."
        case "finish":
            return f"{who} {'has' if s else 'have'} waited for the last wgmma that reads {stage}, which is free again."
        case "release":
            return f"{who} release{s} {stage}, by arriving on {barrier}."
        case "emptied":
            return f"No reader is left, so {ended}."
        case "wait for empty":
            return f"{waits}, until {stage} may be refilled."
        case "drain" if event.stage < 0:
            return f"{who} has no more loads, and drains the ring. Those waits have no stamps."
        case "drain":
            return f"{waits}, to drain the ring: no load is left, but the last releases of {stage} are still to come."
        case "wait for full":
            return f"{waits}, until the bytes of {stage} are there."
        case "wait for turn":
            return f"{waits}, until another warpgroup passes the turn."
        case "wait for barrier":
            return f"{waits}."
        case "give turn":
            return f"{who} pass{'es' * len(s)} the turn, by arriving on {barrier}."
        case "opened":
            return f"{barrier} has all its arrivals."
        case "store":
            return f"{who} start{s} to store results."
    return f"{who} {'is' if s else 'are'} done."
