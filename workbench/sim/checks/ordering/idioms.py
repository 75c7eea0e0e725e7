"""What a program means by a load, as far as its text shows: it watches a flag, or begins `x += ...`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np

from workbench.sim import ptx
from workbench.sim.machine import events
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.threads import WARP, Array
from workbench.sim.ptx.flow import reachable

_COLLECTIVES = ("shfl", "vote", "redux", "match", "bar", "barrier")


class Idioms:
    def __init__(self, program: Program) -> None:
        self._steps = program.steps
        self._users: dict[int, list[Step]] = defaultdict(list)
        for step in program.steps:
            for register in {*step.reads, *step.payload, step.guard} - {None}:
                self._users[register or 0].append(step)
        self.watches, self._reached = cache(self._watches), cache(self._follow)
        self.relies_on, self.spins, self.is_heeded = cache(self._relies_on), cache(self._spins), cache(self._is_heeded)
        #: Loads of the first guess for a compare-and-swap loop. A stale one only costs a turn, so they are strong.
        self.guesses: set[Step] = set()
        if swaps := {step for step in program.steps if ".cas" in step.instruction.opcode}:
            loads = (s for s in program.steps if s.name == "ld" and ".param" not in s.instruction.opcode)
            self.guesses = {load for load in loads if self._begins(load, swaps)}
        #: The volatile stores of something like `x += 1`, each with its load.
        self.updates: dict[Step, Step] = {}
        loads_of: dict[ptx.Operand | None, Step] = {}
        for step in (s for s in program.steps if ".volatile" in s.instruction.opcode):
            if step.name == "ld":
                loads_of[_address(step)] = step
            elif (load := loads_of.get(_address(step))) and self._changes(load, step):
                self.updates[step] = load
        #: Those loads and stores, if the kernel looks at no flag. No lock can then guard them, so they count as weak.
        self.unguarded: set[Step] = set()
        if self.updates and not any(map(self._may_look, program.steps)):
            self.unguarded = {*self.updates, *self.updates.values()}
        #: For a store of what a butterfly of shuffles has summed, the bits of the lane that its rounding follows.
        self.lopsided: dict[Step, int] = defaultdict(int)
        moved = {s.instruction.operands[0]: s.instruction.operands[1] for s in program.steps if s.name == "mov"}
        for shuffle in (step for step in program.steps if step.instruction.opcode.startswith("shfl.sync.bfly")):
            distance = moved.get(shuffle.instruction.operands[2], shuffle.instruction.operands[2])
            bit = int(distance.value) % WARP if isinstance(distance, ptx.Number) else 0
            for fused in self._fused_with(shuffle):
                registers, users = self._reached(fused)
                for store in (step for step in users if registers.intersection(step.payload)):
                    self.lopsided[store] |= bit

    def _fused_with(self, shuffle: Step) -> list[Step]:
        """Each lane then adds its own product unrounded to its partner's rounded one, so their sums may differ."""
        copies = reachable(shuffle.writes, lambda r: (w for s in self._users[r] if s.name == "mov" for w in s.writes))
        return [step for r in copies for step in self._users[r] if step.name == "fma" and step.reads[-1] == r]

    def _changes(self, load: Step, store: Step) -> bool:
        """Whether it stores what it made of the load's value. Many may run `found |= 1`, as they may `found = 1`."""
        registers, steps = self._reached(load)
        makers = [step for step in steps if set(step.writes).intersection(store.payload)]
        sets_bits = all(s.name in ("or", "and") and len(s.reads) == 1 for s in makers)
        return bool(registers.intersection(store.payload)) and not sets_bits

    def _may_look(self, step: Step) -> bool:
        """Whether a thread may learn from it what others have done, other than to update that value."""
        if step in self.updates.values():
            return self.decides(step) or any(not s.pure and s not in self.updates for s in self._reached(step)[1])
        if step.name == "ld":
            return any(order in step.instruction.opcode for order in (".volatile", ".relaxed", ".acquire"))
        return step.name == "call" or (step.name == "atom" and self.is_used(step))

    def _begins(self, load: Step, swaps: set[Step]) -> bool:
        """Whether its value is what one of them expects, and that one's result takes its place for the next turn."""
        registers, steps = self._reached(load)
        return any(swap in self._reached(swap)[1] and registers & self._reached(swap)[0] for swap in swaps & steps)

    def _follow(self, load: Step) -> tuple[set[int], set[Step]]:
        """The registers that are computed from a load's value, and the steps that use them."""
        registers, steps, todo = set(load.writes), set[Step](), list(load.writes)
        while todo:
            for step in self._users[register := todo.pop()]:
                steps.add(step)
                if (step.pure or step.name in _COLLECTIVES) and step.guard != register:
                    todo += set(step.writes) - registers
                    registers.update(step.writes)
        return registers, steps

    def is_used(self, load: Step) -> bool:
        return bool(self._reached(load)[1])

    def _is_heeded(self, step: Step) -> bool:
        """Whether anything but arithmetic depends on its result."""
        return self.decides(step) or not all(user.pure for user in self._reached(step)[1])

    def decides(self, load: Step) -> bool:
        """Whether a branch or a predicate depends on its value."""
        registers, steps = self._reached(load)
        return any(step.guard in registers for step in steps)

    def _watches(self, load: Step) -> bool:
        """Whether it is how a loop waits, or else only decides something or begins a compare-and-swap."""
        registers, steps = self._reached(load)
        if not any(step.name == "st" and registers.intersection(step.payload) for step in steps):
            return self.decides(load) or any(".cas" in step.instruction.opcode for step in steps)
        return self.spins(load)

    def _loops_ended_by(self, read: Step) -> Iterator[list[Step]]:
        """The loops around a read whose ends depend on its value."""
        registers = self._reached(read)[0]
        for end in self._steps[read.index :]:
            for top in (target for target in end.targets if end.name == "bra" and target <= read.index):
                loop = self._steps[top : end.index + 1]
                exits = (s for s in loop if s is end or any(not top <= t <= end.index for t in s.targets))
                if any(s.guard in registers for s in exits):
                    yield loop

    def _spins(self, read: Step) -> bool:
        """Whether a loop that stores nothing goes round until its value is right."""
        return any(not any(s.name == "st" for s in loop) for loop in self._loops_ended_by(read))

    def _polls(self, load: Step) -> bool:
        """Whether the program asks again if it dislikes the value, so that an old one does no harm."""
        if any(self._loops_ended_by(load)) or load in self.guesses:
            return True
        registers, others = self._reached(load)[0], (s for s in self._steps if s.name == "ld" and self._may_look(s))
        return self.decides(load) and any(registers & self._reached(s)[0] and self.spins(s) for s in others)

    def takes_lock(self, read: Step) -> bool:
        """Whether it is a swap that decides something, and no step of an update by compare-and-swap."""
        swaps = any(swap in read.instruction.opcode for swap in (".cas", ".exch"))
        return swaps and self._only_compares(read) and not any(read in self._reached(g)[1] for g in self.guesses)

    def _relies_on(self, load: Step) -> set[Step]:
        """The reads of flags that a load seems to count on for a fresh value: waits, locks and counts of arrivals.

        A counter that is read in one loop with it hands out work, unless it is tested for one value.
        """
        if not self.is_used(load) or self._polls(load):
            return set()
        later = reachable([load], lambda step: (self._steps[i] for i in step.successors))

        def counts(read: Step) -> bool:
            tests = (s.instruction.opcode for s in self._reached(read)[1] if s.name == "setp")
            return self._only_compares(read) and (read not in later or all(".eq" in t or ".ne" in t for t in tests))

        reads = (step for step in self._steps if step.name in ("ld", "atom") and self._may_look(step))
        return {
            read
            for read in reads
            if (self.takes_lock(read) if ".cas" in read.instruction.opcode else self.spins(read) or counts(read))
            if read is not load
        }

    def _only_compares(self, read: Step) -> bool:
        """Whether comparisons are all that becomes of its value. A ticket that picks a task is used as it is."""
        seen, todo = set[Step](), list(read.writes)
        while todo:
            for step in set(self._users[todo.pop()]) - seen:
                seen.add(step)
                todo += step.writes if step.name != "setp" else ()
        return any(s.name == "setp" for s in seen) and all(s.pure or s.name == "shfl" for s in seen)

    def modifies(self, access: Step) -> bool:
        """Whether it is the load or the store of something like `x[i] += 1`."""
        mates = [s for s in self._steps if s.name in ("ld", "st") and _address(s) == _address(access)]
        return any(
            store.name == "st" and self._reached(load)[0].intersection(store.payload) and access in (load, store)
            for load in mates
            if load.name == "ld"
            for store in mates
        )


def _address(step: Step) -> ptx.Operand | None:
    return next((operand for operand in step.instruction.operands if isinstance(operand, ptx.Address)), None)


def of(program: Program) -> Idioms:
    return _of(program, len(program.steps))  # a function is decoded at its first call


@lru_cache(maxsize=32)
def _of(program: Program, steps: int) -> Idioms:
    return Idioms(program)


def values_meant(program: Program, step: Step, access: events.Access) -> Array | None:
    """What a write stores, but where two lanes store their roundings of one sum to one place, both have the last's."""
    request, values = access.request, access.values
    if values is None or access.op != "st" or not (bits := of(program).lopsided.get(step)):
        return values
    partners = np.minimum(np.searchsorted(request.threads, request.threads | bits), len(values) - 1)
    same = (request.threads[partners] == request.threads | bits) & (request.offsets[partners] == request.offsets)
    return np.where(same[:, None], values[partners], values)


def is_strong(program: Program, step: Step, access: events.Access) -> bool:
    """As PTX has it, but a volatile load of shared memory counts as weak unless it watches a flag.

    Lanes once ran in step, and code from then passes data through volatile shared memory with no barrier.
    """
    if (access.semantics.order, access.kind, access.request.space) == ("volatile", "read", "shared"):
        return of(program).watches(step)
    return access.semantics.order != "weak" or step in of(program).guesses
