"""What a program means by a load, as far as its text shows: it watches a flag, or begins `x += ...`."""

from __future__ import annotations

from collections import defaultdict
from functools import cache, lru_cache

from workbench.sim import ptx
from workbench.sim.machine import events
from workbench.sim.machine.program import Program, Step

_COLLECTIVES = ("shfl", "vote", "redux", "match", "bar", "barrier")


class Idioms:
    def __init__(self, program: Program) -> None:
        self._steps = program.steps
        self._users: dict[int, list[Step]] = defaultdict(list)
        for step in program.steps:
            for register in {*step.reads, *step.payload, step.guard} - {None}:
                self._users[register or 0].append(step)
        self.watches, self._reached = cache(self._watches), cache(self._follow)
        self.relies_on = cache(self._relies_on)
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

    def decides(self, load: Step) -> bool:
        """Whether a branch or a predicate depends on its value."""
        registers, steps = self._reached(load)
        return any(step.guard in registers for step in steps)

    def _watches(self, load: Step) -> bool:
        """Whether it is how a loop waits, or else only decides something or begins a compare-and-swap."""
        registers, steps = self._reached(load)
        if not any(step.name == "st" and registers.intersection(step.payload) for step in steps):
            return self.decides(load) or any(".cas" in step.instruction.opcode for step in steps)
        for end in self._steps[load.index :]:
            for top in (target for target in end.targets if end.name == "bra" and target <= load.index):
                loop = self._steps[top : end.index + 1]
                exits = (s for s in loop if s is end or any(not top <= t <= end.index for t in s.targets))
                if not any(s.name == "st" for s in loop) and any(s.guard in registers for s in exits):
                    return True
        return False

    def _relies_on(self, load: Step) -> set[Step]:
        """The earlier reads of flags that a load seems to count on for a fresh value.

        There are none if it tests its value, as a poll does, or begins an update. A read in one loop with it hands out
        work, and a swap takes a lock.
        """
        users = self._reached(load)[1]
        if not users or load in self.updates.values() or any(s.name in ("setp", "set", "atom") for s in users):
            return set()
        later, todo = set[int](), [load.index]
        while todo:
            if (index := todo.pop()) not in later and index < len(self._steps):
                later.add(index)
                step = self._steps[index]
                leaves = step.guard is None and step.name in ("bra", "ret", "exit")
                todo += [*step.targets, *[index + 1] * (not leaves)]
        return {
            step
            for step in self._steps
            if step.index not in later
            if step.name in ("ld", "atom") and self._may_look(step) and self._only_compares(step)
            if not any(swap in step.instruction.opcode for swap in (".cas", ".exch"))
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


def is_strong(program: Program, step: Step, access: events.Access) -> bool:
    """As PTX has it, but a volatile load of shared memory counts as weak unless it watches a flag.

    Lanes once ran in step, and code from then passes data through volatile shared memory with no barrier.
    """
    if (access.semantics.order, access.kind, access.request.space) == ("volatile", "read", "shared"):
        return of(program).watches(step)
    return access.semantics.order != "weak" or step in of(program).guesses
