"""From the PTX that a warp ran to the machine instructions that it would run.

The simulator runs PTX, but the assembler unrolls loops, hoists loads, expands divisions and adds spills. So the model
times machine code, and needs each warp's path through it. A *landmark* is a PTX instruction whose copies in the machine
code show where its basic block went. The path is the shortest one that meets the landmarks in the order in which the
warp ran them. That picks the unrolled form of a loop, and the fast path of a division.
"""

from __future__ import annotations

import heapq
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from workbench.profiling.model.trace.machine_code import END, Instruction, MachineCode
from workbench.profiling.model.trace.sites import pieces
from workbench.sim import ptx
from workbench.sim.machine.threads import Array

# A path costs its instructions, and far more for each way in which it disagrees with the PTX.
_UNIT = 1 << 32
_JUMP = 4 * _UNIT  # to a place that no branch leads to, as from one side of a divergent branch to the other
_IDLE = 5 * _UNIT  # a basic block none of whose landmarks were run
_SKIP = 6 * _UNIT  # a landmark that was run, and is not on the path
_START = -2
_STRAY = 16  # lines
# How surely an instruction stays in its block, with one copy for each unrolled turn. Loads of shared memory may merge.
_MOVE, _INTEGER, _BRANCH, _FLOAT, _ACCESS = 0.1, 1, 1.5, 3, 20

Places = tuple[tuple[int, int], ...]  # basic blocks of the machine code, each with a number of copies


@dataclass(frozen=True)
class Path:
    instructions: Array  # in the order in which they issue
    reached: Array  # for each, how many of the warp's landmarks have been met by the end of its basic block
    unmet: int  # landmarks that are not on it


class _Visit(NamedTuple):
    cost: int
    block: int
    met: int
    route: tuple[int, ...]  # the basic blocks since the visit before, this one included
    before: _Visit | None


class Alignment:
    """Landmarks go by their lines in the PTX."""

    def __init__(self, code: MachineCode, bodies: Sequence[Sequence[ptx.Instruction]]) -> None:
        self.code = code
        self._jumps = {
            each.ptx_line: [body[at].ptx_line for at in each.targets() if at < len(body)]
            for body in bodies
            for each in body
        }
        self._block_of = np.repeat(np.arange(len(code.blocks)), [len(block) for block in code.blocks]).tolist()
        self.made_from: dict[int, list[int]] = defaultdict(list)
        ptx_blocks = [block for body in bodies for block in _basic_blocks(body)]
        self._opcodes = {each.ptx_line: each.opcode for block in ptx_blocks for each in block}
        for index, instruction in enumerate(code.instructions):
            self.made_from[_own_line(instruction, self._opcodes)].append(index)
        #: For the line of each access or synchronisation, the machine instructions that carry it out.
        self.copies: dict[int, list[int]] = {}
        #: Those that count only when their guard holds. The assembler has put a branch round them.
        self.conditional: set[int] = set()
        #: The landmarks that stand before each line in its basic block.
        self.follows_landmark: set[int] = set()
        self.landmarks: dict[int, Places] = {}
        self._choose_landmarks(ptx_blocks)
        #: For each machine instruction, the line that it is such a copy of, or 0.
        self.carries = np.zeros(len(code.instructions), np.int64)
        for line, copies in self.copies.items():
            self.carries[copies] = line
        self._holds: dict[int, dict[int, int]] = defaultdict(dict)
        for line, places in self.landmarks.items():
            for block, count in places:
                self._holds[block][line] = count
        self._optional = {line for line in self.landmarks if self._guarded(line)}
        self._required = {
            block: sum(count for line, count in holds.items() if line not in self._optional)
            for block, holds in self._holds.items()
        }
        self._routes, self._way_down = cache(self._find_routes), cache(self._find_way_down)
        #: The basic blocks that call one of the assembler's subroutines, each with its line.
        self.calls = {block: last.ptx_line for block, last in enumerate(code.lasts) if last.calls_subroutine}
        self._spans = [np.array(span, np.int32) for span in code.spans]

    def _guarded(self, line: int) -> bool:
        return all(self.code.instructions[i].guarded for i in self.copies.get(line) or self.made_from[line])

    def _places(self, indices: Iterable[int]) -> Places:
        return tuple(sorted(Counter(self._block_of[index] for index in indices).items()))

    def _turns(self, opcode: str, copies: list[int]) -> Places:
        """The places of an access, where several copies together may carry it out once."""
        each = pieces(opcode, self.code.instructions[copies[0]])
        return tuple((block, -(-count // each)) for block, count in self._places(copies))

    def _choose_landmarks(self, ptx_blocks: list[Sequence[ptx.Instruction]]) -> None:
        for each in (each for block in ptx_blocks for each in block):
            made = self.made_from.get(each.ptx_line, ())
            if copies := [index for index in made if self.code.instructions[index].stands_for(each.opcode)]:
                self.copies[each.ptx_line] = copies
        # Arithmetic may have been hoisted into another block's place, so those with surer signs choose first.
        marked: set[int] = set()
        for sureness, line, places, block in sorted(self._candidates(ptx_blocks), key=lambda found: -found[0]):
            if sureness == _ACCESS or not marked.issuperset(dict(places)):
                self.landmarks[line] = places
                self.follows_landmark |= {each.ptx_line for each in block if each.ptx_line >= line}
                marked.update(dict(places))
        for line, copies in self.copies.items():
            if line not in self.landmarks and any(self._block_of[index] not in marked for index in copies):
                self.landmarks[line] = self._turns(self._opcodes[line], copies)
                self.conditional.add(line)
                self.follows_landmark.add(line)

    def _candidates(
        self, ptx_blocks: list[Sequence[ptx.Instruction]]
    ) -> Iterator[tuple[float, int, Places, Sequence[ptx.Instruction]]]:
        """A block's instructions vote on where it went. Its landmark is the surest of those that agree."""
        taken: set[Places] = set()
        ptx_loops = _loops(self._jumps.items())
        depths = np.zeros(len(self.code.blocks), int)
        for first, last in _loops(enumerate(self.code.successors)):
            depths[first : last + 1] += 1
        for block in ptx_blocks:
            votes: dict[Places, list[tuple[float, int]]] = defaultdict(list)
            depth = sum(first <= block[0].ptx_line <= last for first, last in ptx_loops)
            for each in block:
                for places, weight in self._votes(each):
                    hoisted = weight <= _INTEGER and _count(places) == 1 and depths[places[0][0]] < depth
                    votes[places] += [(weight, -each.ptx_line)] * (not hoisted)
            votes = {places: cast for places, cast in votes.items() if cast}
            if votes:
                places = max(votes, key=lambda places: sum(weight for weight, _ in votes[places]))
                # Loads and arithmetic may have been hoisted into another block's place. Then its branch knows better.
                if (places in taken or max(votes[places])[0] < _BRANCH) and block[-1].opcode.startswith("bra"):
                    branch = next((at for at, _ in self._votes(block[-1])), places)
                    places = branch if _count(branch) == _count(places) else places
                sureness, line = max(votes[places])
                taken.update([places] * (sureness == _ACCESS))
                yield sureness, -line, places, block

    def _votes(self, instruction: ptx.Instruction) -> list[tuple[Places, float]]:
        """Where an instruction says that its basic block went, and how far it can be trusted."""
        line, opcode = instruction.ptx_line, instruction.opcode
        if copies := self.copies.get(line):
            if instruction.guard and not self._guarded(line):
                return []
            merges = opcode.startswith(("ld.", "st.")) and "global" not in opcode
            return [(self._turns(opcode, copies), _BRANCH if merges else _ACCESS)]
        by_name: dict[str, list[int]] = defaultdict(list)
        for index in self.made_from.get(line, ()):
            by_name[self.code.instructions[index].name].append(index)
        if opcode.startswith(("ret", "exit")) and not instruction.guard:  # The assembler exits wherever it can.
            return []
        if opcode.startswith(("bra", "ret", "exit", "call")):
            jumps = by_name["CALL"] or by_name["BRA"] + by_name["EXIT"] + by_name["RET"]
            return [(self._places(jumps), _BRANCH)] if jumps else []
        weight = (
            _MOVE if opcode.startswith(("mov", "ld.param")) else _FLOAT if re.search(r"\.b?f\d", opcode) else _INTEGER
        )
        return [(self._places(indices), weight / len(by_name)) for indices in by_name.values()]

    def _find_routes(self, start: int) -> list[tuple[int, tuple[int, ...], int]]:
        """The blocks with landmarks that can come next, and the end. Each has its shortest route, and that's length."""
        blocks, found, seen = self.code.spans, [], set()
        frontier: list[tuple[int, int, tuple[int, ...]]] = [
            (0, block, ()) for block in sorted([0] if start == _START else self.code.successors[start])
        ]
        while frontier:
            length, block, route = heapq.heappop(frontier)
            if block in seen:
                continue
            seen.add(block)
            if block == END:
                found.append((END, route, length))
                continue
            length, route = length + len(blocks[block]), (*route, block)
            if block in self._holds:
                found.append((block, route, length))
            else:
                for successor in self.code.successors[block]:
                    heapq.heappush(frontier, (length, successor, route))
        return found

    def _find_way_down(self, start: int, target: int) -> tuple[int, ...]:
        """The shortest route that never goes back, whatever landmarks lie on it. If there is none, only the target.

        The assembler may have turned a branch into a choice between two results, so that both its sides always run.
        """
        ways: dict[int, tuple[int, tuple[int, ...]]] = {start: (0, ())}
        for block in range(start, target) if start >= 0 else ():
            for onward in self.code.successors[block] if block in ways else ():
                way = ways[block][0] + len(self.code.spans[onward]), (*ways[block][1], onward)
                if block < onward <= target:
                    ways[onward] = min(way, ways.get(onward, way))
        return ways[target][1] if target != start and target in ways else (target,)

    def _meet(self, block: int, run: list[int], at: int) -> tuple[int, int]:
        """How far along `run` a visit to a basic block gets, and the cost of its landmarks that were not run."""
        holds, missed, start = self._holds[block], self._required[block], at
        if at == len(run) or run[at] not in holds:
            return at, _IDLE * bool(missed)
        left = holds.copy()
        while at < len(run) and left.get(line := run[at]):
            left[line] -= 1
            at, missed = at + 1, missed - (line not in self._optional)
        return at, _IDLE * missed // (missed + at - start) if missed else 0

    def path(self, run: list[int], slow: Mapping[int, float]) -> Path:
        """The path of a warp that ran these landmarks. The lines of `slow` take their slow path that often."""
        waiting: dict[int, dict[int, _Visit]] = {0: {_START: _Visit(0, _START, 0, (), None)}}
        ends: list[_Visit] = []
        while waiting:
            at = min(waiting)
            here = waiting.pop(at)
            best = min(here.values(), key=lambda visit: visit.cost)
            pending = [visit for visit in here.values() if visit.cost <= best.cost + _SKIP]
            for visit in pending:
                for block, route, length in self._routes(visit.block):
                    if block == END:
                        ends += [_Visit(visit.cost + length, END, at, route, visit)] * (at == len(run))
                        continue
                    met, penalty = self._meet(block, run, at)
                    onward = _Visit(visit.cost + length + penalty, block, met, route, visit)
                    if met > at:
                        _keep(waiting.setdefault(met, {}), onward)
                    elif onward.cost <= best.cost + 2 * _IDLE and _keep(here, onward):
                        pending.append(onward)
            if at == len(run):
                ends.append(_Visit(best.cost + _JUMP, END, at, (), best))
            elif all(visit.cost >= best.cost + _JUMP for later in waiting.values() for visit in later.values()):
                _keep(waiting.setdefault(at + 1, {}), _Visit(best.cost + _SKIP, best.block, at + 1, (), best))
                for block, _ in self.landmarks[run[at]]:
                    met, penalty = self._meet(block, run, at)
                    route = self._way_down(best.block, block)
                    _keep(waiting.setdefault(met, {}), _Visit(best.cost + _JUMP + penalty, block, met, route, best))
        return self._unwind(min(ends, key=lambda visit: visit.cost), slow)

    def _unwind(self, last: _Visit, slow: Mapping[int, float]) -> Path:
        blocks: list[int] = []
        reached: list[int] = []
        unmet, visit = 0, last
        while visit.before:
            blocks += visit.route[::-1]
            reached += [visit.met] * len(visit.route)
            unmet += not visit.route and visit.block != END
            visit = visit.before
        spans = [self._spans[block] for block in reversed(blocks)] or [self._spans[0]]
        # A slow path is a call in the basic block after a branch that jumps over it.
        calls = {block - 1: slow[line] for block, line in self.calls.items() if line in slow}
        owed = 0.5
        for place, block in enumerate(reversed(blocks) if calls else ()):
            if (owed := owed + calls.get(block, 0)) >= 1:
                spans[place], owed = np.append(spans[place], self._spans[block + 1]), owed - 1
        return Path(np.concatenate(spans), np.repeat(reached[::-1] or [0], list(map(len, spans))), unmet)


def _basic_blocks(body: Sequence[ptx.Instruction]) -> Iterator[Sequence[ptx.Instruction]]:
    starts = {0, len(body)}
    for index, instruction in enumerate(body):
        if instruction.opcode.startswith(("bra", "brx", "ret", "exit", "call")):
            starts |= {index + 1, *instruction.targets()}
    return (body[start:stop] for start, stop in itertools.pairwise(sorted(starts)))


def _own_line(instruction: Instruction, opcodes: Mapping[int, str]) -> int:
    """The assembler now and then leaves an access or a wait with the line of an instruction just before it."""
    line = instruction.ptx_line
    nearby = range(line, line + _STRAY) if line and instruction.needs_event else ()
    return next((other for other in nearby if instruction.stands_for(opcodes.get(other, ""))), line)


def _loops(jumps: Iterable[tuple[int, Iterable[int]]]) -> Iterable[tuple[int, int]]:
    """The first and last place of each, from places in order and where they may go on."""
    return {target: place for place, targets in jumps for target in targets if 0 <= target <= place}.items()


def _count(places: Places) -> int:
    return sum(count for _, count in places)


def _keep(visits: dict[int, _Visit], visit: _Visit) -> bool:
    """Keep the cheapest way to each basic block."""
    better = visit.block not in visits or visit.cost < visits[visit.block].cost
    if better:
        visits[visit.block] = visit
    return better


def pair(events: Array, copies: Array) -> tuple[Array, Array]:
    """Which executions of a PTX instruction go with which of its copies on a path. Both are given by their landmarks.

    Mostly there are as many of each. There are more copies where a branch became a guard, and fewer where loads merged.
    """
    if len(events) == len(copies):
        return np.arange(len(events)), np.arange(len(events))
    if len(events) > len(copies):
        before = np.concatenate([[0], copies[:-1]])
        return _ascending(np.searchsorted(events, np.minimum(before, copies - 1)), len(events)), np.arange(len(copies))
    return np.arange(len(events)), _ascending(np.searchsorted(copies, events, side="right"), len(copies))


def _ascending(wanted: Array, count: int) -> Array:
    """Distinct positions below `count`, each as near to the wanted one as the others allow."""
    steps = np.arange(len(wanted))
    return np.minimum(np.maximum.accumulate(wanted - steps), count - len(wanted)) + steps
