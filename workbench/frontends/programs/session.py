"""The state of the stand-in runtime while one program runs, and what its calls have in common."""

import functools
import itertools
import struct
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from workbench import sim
from workbench.frontends.programs.build import Build
from workbench.frontends.programs.errors import Code, Refused
from workbench.frontends.programs.heap import Heap
from workbench.frontends.programs.lines import Lines
from workbench.frontends.programs.options import Command
from workbench.frontends.programs.process import Call, Process
from workbench.frontends.programs.streams import Done, Graph, Pending, Point, Race, Stream, Work
from workbench.runtime import chips
from workbench.runtime.launch import audit

Kept = TypeVar("Kept")
LEGACY, PER_THREAD = 1, 2  # cudaStreamLegacy and cudaStreamPerThread


@dataclass
class Thread:
    """What the runtime keeps for each of the host's threads."""

    error: int = 0
    stream: Stream = field(default_factory=Stream)


class Session:
    process: Process
    call: Call
    """The one that is being answered."""

    def __init__(self, command: Command, build: Build, lines: Lines, heap: Heap) -> None:
        self.command, self.build, self.lines, self.heap = command, build, lines, heap
        self.capability = chips.parse_arch(command.arch)[0]
        self.threads: dict[int, Thread] = defaultdict(Thread)
        self.streams = [Stream()]  # the legacy one first
        self.pending = Pending(lambda *words: self.process.call("mprotect", *words))
        self.latest: Done | None = None
        self.before: frozenset[Done] = frozenset()
        """What the work in hand comes after."""
        self.trap = 0
        """The code of a kernel that has stopped itself. It becomes `failure` when the host next waits."""
        self.failure = 0
        """What every call returns from then on, as on a GPU."""
        self._handles: dict[int, object] = {}
        self._numbers = itertools.count(0x1000, 0x10)
        self._parts: dict[type, object] = {}
        self._said: set[object] = set()

    def part(self, kind: type[Kept]) -> Kept:
        """The one object of a class in which a group of calls keeps its own state."""
        return self._parts.get(kind) or self._parts.setdefault(kind, kind())  # type: ignore[return-value]

    # The program's memory and handles

    def take(self, pointer: int, form: str) -> tuple[int, ...]:
        """Values that the program passes by pointer. `form` is for `struct`."""
        return struct.unpack(form, self.process.read(pointer, struct.calcsize(form)))

    def give(self, pointer: int, form: str, *values: object) -> None:
        data, block = np.frombuffer(struct.pack(form, *values), np.uint8), self.heap.near(pointer)
        if not pointer:
            raise Refused(Code.INVALID_VALUE)
        if block and block.is_shared and (found := self.heap.bytes_at(pointer, data.size, "writes")):
            sim.host.copy(found[1], data)
        else:
            self.process.write(pointer, data)

    def keep(self, thing: object) -> int:
        self._handles[handle := next(self._numbers)] = thing
        return handle

    def get(self, handle: int, kind: type[Kept], destroy: bool = False) -> Kept:
        if not isinstance(thing := self._handles.get(handle), kind):
            text = f"is given a {kind.__name__.lower()} that was never created, or has been destroyed."
            raise Refused(Code.INVALID_RESOURCE_HANDLE, text, cure="Create it before this call, and destroy it after.")
        if destroy:
            del self._handles[handle]
        return thing

    # Streams

    def stream(self, handle: int) -> Stream:
        if handle == PER_THREAD or (not handle and self.call.name.endswith(("_ptsz", "_ptds"))):
            own = self.threads[self.call.thread].stream
            self.streams += [own] * (own not in self.streams)
            return own
        return self.get(handle, Stream) if handle > LEGACY else self.streams[0]

    @functools.cached_property
    def _makes_streams(self) -> bool:
        return any(word in name for name in self.build.imports for word in ("StreamCreate", "GraphLaunch", "_ptsz"))

    @property
    def has_streams(self) -> bool:
        """Whether any two pieces of the program's work may be in no order."""
        return self._makes_streams or len(self.streams) > 1

    def end_of(self, stream: Stream) -> Point:
        """What the stream's next work comes after. The legacy stream and the blocking ones wait for each other."""
        if stream.end.graph:
            return stream.end
        legacy = self.streams[0]
        others = (
            [each for each in self.streams if each.is_blocking] if stream is legacy else [legacy] * stream.is_blocking
        )
        if captured := next((each.end.graph for each in others if each.end.graph), None):
            captured.is_spoilt = True
            raise Refused(Code.STREAM_CAPTURE_IMPLICIT)
        return Point(self.pending.among(done for each in (stream, *others) for done in each.end.after))

    def submit(self, stream: Stream, work: Work) -> None:
        end = self.end_of(stream)
        if end.graph:
            end.graph.nodes[work] = set(end.nodes)
            stream.end = Point(end.after, end.graph, frozenset([work]))
        else:
            stream.end = Point(self.do(work, end.after))

    def do(self, work: Work, after: frozenset[Done]) -> frozenset[Done]:
        """Gives `after` and this work."""
        if self.trap:
            return after
        self.before = after
        token = audit.called_from.set(self._stack(work.frames))
        try:
            self.latest, race = self.pending.add(work, work.do(), after, not self.has_streams)
            if race:
                cure = "Order the two streams with cudaEventRecord and cudaStreamWaitEvent, or use one stream."
                self.report_race(work.name, work.frames, race, "in another stream, and nothing orders the two", cure)
        finally:
            audit.called_from.reset(token)
        return after | {self.latest}

    def wait(self, done: Iterable[Done]) -> None:
        self.pending.forget(done)
        self.failure = self.trap
        if self.failure:
            raise Refused(self.failure)

    def wait_for(self, stream: Stream) -> None:
        self.refuse_in_capture(stream.end.graph)
        self.wait(self.end_of(stream).after)

    def refuse_in_capture(self, graph: Graph | None) -> None:
        if graph:
            graph.is_spoilt = True
            raise Refused(Code.STREAM_CAPTURE_UNSUPPORTED)

    # What the user is told

    def place(self, frames: tuple[int, ...] | None = None) -> sim.Location:
        return self.lines.place(self.call.frames if frames is None else frames)

    def report(
        self,
        kind: str,
        summary: str,
        cure: str | None,
        frames: tuple[int, ...] | None = None,
        other: Work | None = None,
    ) -> None:
        """A finding in host code. `workbench check` notes it, and lets the program go on. Elsewhere it is raised."""
        sites = [sim.Site(self.place(each), "") for each in (frames, *([other.frames] if other else ()))]
        texts = sim.Sources("", {site.location.file: self.lines.texts[site.location.file] for site in sites})
        fault = sim.KernelFault(kind, summary, sites[0], sites[1] if other else None, cure=cure).quoting(texts)
        token = audit.called_from.set([])
        for each in audit.audits:
            each.note_call("", fault)
        audit.called_from.reset(token)
        if not any(sim.Allow.parse(rule).covers(fault) for each in audit.audits for rule in each.allow):
            for each in audit.audits:
                each.faulty += 1
            if not any(each.carry_on and each.faulty <= audit.MAX_FAULTY_LAUNCHES for each in audit.audits):
                raise fault

    def report_race(self, who: str, frames: tuple[int, ...], race: Race, why: str, cure: str) -> None:
        earlier = f"{race.earlier.name} at {self.place(race.earlier.frames)}"
        text = f"{who} {race.now} byte {race.byte:,} of {race.block.name}. {earlier} {race.past} that byte {why}."
        self.report("race", text, cure, frames, race.earlier)

    def warn(self, text: str, frames: tuple[int, ...]) -> None:
        """Once for each line."""
        if self._is_new(place := self.place(frames)):
            for each in audit.audits:
                each.note_call("", None, f"{place}: {text}")
            sim.warn(f"{place}: {text}", sim.KernelWarning)

    def remark(self, text: str, gap: str = "") -> None:
        """Once, in the verdict or else at once. `gap` is a word for what was not checked."""
        if self._is_new(text):
            audit.note_gap(gap, text)
            if not audit.audits:
                print(text, file=sys.stderr)

    def _is_new(self, what: object) -> bool:
        new = what not in self._said
        self._said.add(what)
        return new

    def _stack(self, frames: tuple[int, ...]) -> list[audit.Line]:
        """The line that issued some work, and its callers, innermost last."""
        callers, place = self.lines.callers(frames), self.place(frames)
        shown = callers[callers.index(place) :][:3] if place in callers else []
        return [audit.Line(file=each.file, line=each.line, text=self.lines.texts.line(each)) for each in shown[::-1]]
