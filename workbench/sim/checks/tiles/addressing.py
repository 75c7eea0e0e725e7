"""Which of a program's own accesses to shared memory apply a swizzle, as far as its text shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from workbench.sim import ptx
from workbench.sim.machine.program import Program, Step
from workbench.sim.ptx.flow import reachable


class Addressing:
    def __init__(self, program: Program) -> None:
        self._results: dict[int, list[int]] = defaultdict(list)
        sources: dict[int, list[int]] = defaultdict(list)
        for step in (step for step in program.steps if step.pure):
            for register in step.reads:
                self._results[register] += step.writes
            for register in step.writes:
                sources[register] += step.reads
        steps, xors = program.steps, [step for step in program.steps if step.name in ("xor", "lop3")]

        #: The registers that are computed from an XOR, which in turn is computed from a shared variable's address.
        addresses = self._from(step for step in steps if step.pure and _names(step, program.shared))
        self.swizzled = self._from(step for step in xors if not addresses.isdisjoint(step.reads))

        # An address that was loaded, or passed to a function, may have had its XOR before. A choice may be one.
        loads = [step for step in steps if step.name == "ld" and not _names(step, program.entry.parameters)]
        permuted = self._from([*xors, *loads, *(step for step in steps if step.name == "selp")])
        accesses = {step for step in steps if step.name in ("ld", "st", "stmatrix", "cp") and not _is(step, ".bulk")}
        plain = {step for step in accesses if permuted.isdisjoint(_address(step))}
        # Compilers fold an XOR with zero, so one access with an XOR speaks for all of its kind. One of global memory
        # may be the other side of a copy. Triton lays out its own tiles, and often needs none.
        kinds = {step.name == "ld" for step in accesses - plain}
        plain = {step for step in plain if (step.name == "ld") not in kinds}
        by_triton = any(variable.name == "global_smem" for variable in program.shared)
        elsewhere = by_triton or any(_is(step, ".global") and permuted & _address(step) for step in accesses)

        # The order does not matter to a store of one value, or to values that only go from one tile to another.
        data = self._from(step for step in steps if step.name in ("wgmma", "mma") or _is(step, ".global"))
        inputs = {register for step in loads if _is(step, ".global") for register in step.writes}
        outputs = {r for step in steps if step.name == "st" and not _is(step, ".shared") for r in step.payload}
        worked_on = reachable((source for r in outputs for source in sources[r]), sources.__getitem__)
        #: The stores, and the loads of more than a look at the raw bytes, that have no XOR where the order matters.
        self.plain = {
            step
            for step in (() if elsewhere else plain)
            if _is(step, ".shared")
            if step.name == "cp" or data & set(step.payload) or worked_on & set(step.writes)
        }
        #: Of those stores, the ones that only copy from global memory.
        self.copies = {step for step in self.plain if step.name == "cp" or inputs & set(step.payload)}

    def _from(self, steps: Iterable[Step]) -> set[int]:
        """The registers that are computed from these steps' results."""
        return reachable((register for step in steps for register in step.writes), self._results.__getitem__)


def _address(step: Step) -> set[int]:
    return set(step.reads).difference(step.payload)


def _is(step: Step, qualifier: str) -> bool:
    return qualifier in step.instruction.opcode


def _names(step: Step, variables: Iterable[ptx.Variable]) -> bool:
    return not {variable.name for variable in variables}.isdisjoint(ptx.named(step.instruction.operands))


@lru_cache(maxsize=32)
def of(program: Program) -> Addressing:
    return Addressing(program)
