"""The order of a program's work, and the races that it leaves.

Work is done at once, in the order in which the host issues it. That is one of the orders that a GPU may choose. So
each piece stays *pending* until the host has waited for it, and is compared with the later ones that nothing orders
after it. The host itself is kept out of the pages that pending work has touched.
"""

import mmap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from workbench.frontends.programs.heap import PAGE, Block
from workbench.sim import Touched

MAX_PENDING = 256  # Older work is no longer compared.
_COMPARED_BYTES = 1 << 24  # of one write, kept to tell whether another wrote the same values

Accesses = list[tuple[Block, Touched]]


@dataclass(eq=False)
class Work:
    """A launch, a copy or the like, as a stream or a graph holds it."""

    name: str
    frames: tuple[int, ...]
    do: Callable[[], Accesses]
    is_launch: bool = False


@dataclass(eq=False)
class Graph:
    nodes: dict[Work, set[Work]] = field(default_factory=dict)
    """Each with those that it depends on."""
    is_spoilt: bool = False


@dataclass(eq=False)
class Done:
    work: Work
    accesses: Accesses
    values: dict[Block, np.ndarray]


@dataclass(frozen=True)
class Point:
    """A place in a stream, as an event records it: the pending work before it, or in a capture the last nodes."""

    after: frozenset[Done] = frozenset()
    graph: Graph | None = None
    nodes: frozenset[Work] = frozenset()


@dataclass(eq=False)
class Stream:
    flags: int = 0
    priority: int = 0
    end: Point = Point()

    @property
    def is_blocking(self) -> bool:
        """Whether it takes turns with the legacy default stream."""
        return not self.flags & 1


@dataclass(frozen=True)
class Race:
    earlier: Work
    block: Block
    byte: int
    past: str  # "reads" or "writes"
    now: str


class Pending:
    def __init__(self, protect: Callable[[int, int, int], object]) -> None:
        self._work: dict[Done, None] = {}
        self._protect = protect
        self._guards: dict[Done, list[tuple[Block, int, int, str]]] = {}

    def __iter__(self) -> Iterator[Done]:
        return iter(self._work)

    def among(self, done: Iterable[Done]) -> frozenset[Done]:
        return frozenset(self._work.keys() & done)

    def add(self, work: Work, accesses: Accesses, after: frozenset[Done], alone: bool) -> tuple[Done, Race | None]:
        """Work that has just been done, and its latest race. `alone` says that the program has no other stream."""
        unordered = (past for past in reversed(self._work) if past not in after)
        race = next((race for past in unordered for race in _races(past, accesses)), None)
        written = (block for block, touched in accesses if not alone and touched.verb == "writes")
        done = Done(work, accesses, {block: block.data.copy() for block in written if block.size <= _COMPARED_BYTES})
        self._work[done] = None
        if sum(block.size for past in self._work for block in past.values) > 16 * _COMPARED_BYTES:
            next(past for past in self._work if past.values).values.clear()
        if any(
            block.kind != "device" and touched.is_strong and touched.verb == "writes" for block, touched in accesses
        ):
            self._release([*after])  # The host may be polling a flag, which is a way to wait.
        elif guards := [guard for block, touched in accesses if block.is_shared for guard in _pages(block, touched)]:
            self._guards[done] = guards
            self._apply({block for block, *_ in guards})
        if len(self._work) > MAX_PENDING:
            self.forget([next(iter(self._work))])
        return done, race

    def forget(self, done: Iterable[Done]) -> None:
        """The host has waited for these."""
        self._release(done := [*done])
        for each in done:
            self._work.pop(each, None)
            each.accesses, each.values = [], {}

    def trespass(self, pointer: int) -> Race | None:
        """The race that a host access to a guarded page is. The allocation is then left unguarded."""
        found = None
        for done, guards in self._guards.items():
            for block, start, end, verb in guards:
                if start <= pointer - block.pointer < end and not (found and found.past == "writes"):
                    now = "writes" if verb == "reads" else "uses"
                    found = Race(done.work, block, pointer - block.pointer, verb, now)
        if found:
            self._guards = {
                done: [g for g in guards if g[0] is not found.block] for done, guards in self._guards.items()
            }
            self._apply({found.block})
        return found

    def _release(self, done: list[Done]) -> None:
        self._apply({block for each in done for block, *_ in self._guards.pop(each, ())})

    def _apply(self, blocks: set[Block]) -> None:
        for block in (block for block in blocks if not block.freed):
            guards = {guard[1:] for guards in self._guards.values() for guard in guards if guard[0] is block}
            self._protect(block.pointer, block.size, mmap.PROT_READ | mmap.PROT_WRITE)
            for start, end, verb in sorted(guards, key=lambda guard: guard[2]):
                self._protect(block.pointer + start, end - start, mmap.PROT_READ if verb == "reads" else 0)


def _pages(block: Block, touched: Touched) -> Iterator[tuple[Block, int, int, str]]:
    """The pages of which every byte was touched, so that any access of the host's is a race. Only the longest runs."""
    starts, ends = touched.starts - block.address, touched.ends - block.address
    starts += -starts % PAGE
    ends = np.where(ends >= block.size, ends + -ends % PAGE, ends - ends % PAGE)
    for i in np.argsort(starts - ends)[:8].tolist() if not touched.is_strong else ():
        if starts[i] < ends[i]:
            yield block, int(starts[i]), int(ends[i]), touched.verb


def _races(past: Done, accesses: Accesses) -> Iterator[Race]:
    for block, now in accesses:
        for then in (then for other, then in past.accesses if other is block):
            if "writes" not in (then.verb, now.verb) or (then.is_strong and now.is_strong):
                continue
            starts, ends = then.common(now)
            if then.verb == now.verb and len(starts) and not block.freed and block in past.values:
                # As within a launch, writes of one value are harmless.
                changed = np.flatnonzero(past.values[block] != block.data) + block.address
                starts = changed[np.searchsorted(starts, changed, "right") > np.searchsorted(ends, changed, "right")]
            if len(starts):
                yield Race(past.work, block, int(starts[0]) - block.address, then.verb, now.verb)
