"""The life of a ring of stages: each stage's state, owner and barrier phases, and what each role does.

`traces.py` finds the events in the simulator's trace and in a kernel's clock stamps. Here both are replayed alike.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

STATES = ("empty", "loading", "full", "reading")
ACTIVITIES = ("load", "multiply", "read", "store", "other", "wait for empty", "wait for full", "wait for turn")


class Event(NamedTuple):
    """`action` is one of `ACTIVITIES`, which `role` begins; or "release"; or "filled" or "emptied", the end of a phase
    of a stage's full or empty barrier; or "done", after which the role does nothing."""

    time: int
    action: str
    stage: int = -1
    role: str = ""
    bytes: int = 0


@dataclass(frozen=True)
class Stage:
    state: str = "empty"
    readers: tuple[str, ...] = ()
    load: int | None = None
    """Which of the ring's loads it holds, counted from 0 through all tiles."""
    full_phase: int = 0
    """The phase that its full barrier is in. All earlier ones have ended."""
    empty_phase: int = 0

    @property
    def owner(self) -> str:
        """Who may touch its bytes."""
        if self.state == "reading":
            return _names(self.readers) or "other readers"
        return {"empty": "producer", "loading": "TMA", "full": "consumers"}[self.state]


@dataclass(frozen=True)
class Moment:
    """The ring just after something happened."""

    time: int
    action: str
    sentence: str
    stage: int
    """The stage that it happened to, or -1."""
    stages: tuple[Stage, ...]
    doing: Mapping[str, str]
    """The activity of each role that has begun and is not done."""


@dataclass(frozen=True, repr=False)
class History:
    """What one block's pipeline did. Times are "cycles" of a GPU's clock, or "steps", which give only the order."""

    moments: tuple[Moment, ...]
    roles: tuple[str, ...]
    unit: Literal["steps", "cycles"]
    where: str

    def cycles(self, role: str) -> dict[str, int]:
        """The cycles that a role spent in each activity."""
        if self.unit != "cycles":
            raise ValueError("The simulator knows the order of events, but not how long they take.")
        if role not in self.roles:
            raise ValueError(f"The roles are {', '.join(map(repr, self.roles))}, not {role!r}.")
        spent = dict.fromkeys(ACTIVITIES, 0)
        for moment, following in itertools.pairwise(self.moments):
            if role in moment.doing:
                spent[moment.doing[role]] += following.time - moment.time
        return {activity: cycles for activity, cycles in spent.items() if cycles}

    def __repr__(self) -> str:
        return f"<History of {len(self.moments[0].stages)} stages in {len(self.moments):,} moments; {self.where}>"


def replay(events: Iterable[Event], stage_count: int, roles: Sequence[str]) -> tuple[Moment, ...]:
    """A moment for each event. Neighbours that differ only in their role make one moment."""
    stages, loads = [Stage()] * stage_count, itertools.count()
    doing: dict[str, str] = {}
    moments = [Moment(0, "start", "Every stage is empty, and every barrier is in phase 0.", -1, tuple(stages), {})]
    for (time, action, index), group in itertools.groupby(events, lambda event: event[:3]):
        alike = list(group)
        actors = tuple(dict.fromkeys(event.role for event in alike if event.role))
        own = [actor for actor in actors if actor in roles]
        before = after = stages[index]
        if action == "load" and before.state != "loading":
            after = replace(before, state="loading", readers=(), load=next(loads))
        elif action == "filled":
            after = replace(before, state="full", full_phase=before.full_phase + 1)
        elif action in ("multiply", "read"):
            after = replace(before, state="reading", readers=tuple(sorted({*before.readers, *actors})))
        elif action == "release":
            after = replace(before, readers=tuple(reader for reader in before.readers if reader not in actors))
        elif action == "emptied":
            after = Stage("empty", (), None, before.full_phase, before.empty_phase + 1)
        stages[index] = after

        for role in own:
            if action in ACTIVITIES:
                doing[role] = action
            elif action == "done":
                doing.pop(role, None)
            elif role in doing and not any(role in stage.readers for stage in stages):
                doing[role] = "other"
        sentence = _sentence(alike[0], actors, before, after)
        last = moments[-1]
        if action == "emptied" and (last.time, last.action, last.stage) == (time, "release", index):
            sentence = f"{moments.pop().sentence} {sentence}"  # the last release and the phase's end are one thing
        moments.append(Moment(time, action, sentence, index, tuple(stages), dict(doing)))
    return tuple(moments)


def _names(roles: Sequence[str]) -> str:
    """Such as "consumer 0", or "consumers 0, 1"."""
    kinds = {role.rpartition(" ")[0] for role in roles}
    if len(roles) > 1 and len(kinds) == 1 and (kind := kinds.pop()):
        return f"{kind}s {', '.join(role.rpartition(' ')[2] for role in roles)}"
    return ", ".join(roles)


def _sentence(event: Event, actors: Sequence[str], before: Stage, after: Stage) -> str:
    who, s = _names(actors).capitalize(), "s" * (len(actors) == 1)
    stage, full, empty = f"stage {event.stage}", f"`full[{event.stage}]`", f"`empty[{event.stage}]`"
    match event.action:
        case "load":
            expects = f", and tell{s} {full} to expect {event.bytes:,} bytes" * bool(event.bytes)
            return f"{who} start{s} load {after.load} into {stage}{expects}."
        case "filled":
            landed = f"All {event.bytes:,} bytes" if event.bytes else "The bytes"
            return f"{landed} of {stage} have landed, so {full} has ended phase {before.full_phase}."
        case "multiply" | "read":
            verb = "to multiply" if event.action == "multiply" else "to read"
            parity = (after.full_phase - 1) % 2
            return f"{who} get{s} past {full} with parity {parity}, and start{s} {verb} {stage}."
        case "release":
            return f"{who} release{s} {stage}, by arriving on {empty}."
        case "emptied":
            return f"No reader is left, so {empty} has ended phase {before.empty_phase}."
        case "wait for empty":
            return f"{who} wait{s} on {empty}, until {stage} may be refilled."
        case "wait for full":
            return f"{who} wait{s} on {full}, until the bytes of {stage} are there."
        case "wait for turn":
            return f"{who} wait{s} until the other consumer has started its last step."
        case "store":
            return f"{who} start{s} to store results."
    return f"{who} {'is' if s else 'are'} done with the ring."
