"""A kernel cut down to what decides its addresses, branches and synchronisation. The rest is never computed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder
from workbench.sim.machine.program import Frame, Reader, Run, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group

_LOADS, _STORES, _ATOMICS = ("ld", "ldu", "ldmatrix"), ("st", "stmatrix"), ("atom", "red")
_SPACES = ("global", "shared", "local", "const", "param")
_STRONG = {"volatile", "relaxed", "acquire", "release", "mmio"}
_WORTH_A_JUMP = 4  # skipped steps in a row


@dataclass(frozen=True)
class Operand:
    """The memory that a load, store, atomic or cp.async names. `space` is None for a generic address."""

    space: str | None
    address: Reader
    registers: tuple[int, ...]
    #: For cp.async: whether each lane reads at all.
    reads: Reader | None = None


def space_of(step: Step) -> str | None:
    parts = step.instruction.opcode.replace("::", ".").split(".")
    return "shared" if step.name.endswith("matrix") else next((part for part in parts if part in _SPACES), None)


def is_plain_copy(step: Step) -> bool:
    return step.instruction.opcode.startswith(("cp.async.ca", "cp.async.cg"))


def memory_operand(frame: Frame, step: Step) -> Operand | None:
    """None if the step makes no request of shared or global memory."""
    instruction, copies = step.instruction, is_plain_copy(step)
    plain = step.name in _LOADS + _STORES + _ATOMICS and not instruction.opcode.startswith(
        ("st.bulk", "st.async", "red.async")
    )
    space = "global" if copies else space_of(step)
    if not (plain or copies) or space not in ("global", "shared", None):
        return None
    d = Decoder(frame, instruction, step.name)
    places = [operand for operand in instruction.operands if isinstance(operand, ptx.Address)]
    generic = step.name.endswith("matrix") and "shared" not in instruction.opcode
    address, reads = d.address(None if generic else space, places[-1]), None
    if copies and len(instruction.operands) > 3 + ("cache_hint" in instruction.opcode):
        register = d.register(size := instruction.operands[3])
        skips = register is not None and frame.program.registers[register].type == "pred"
        amount = d.source("pred" if skips else "u32", size)

        def reads(m: Machine, g: Group) -> Array:
            return g.spread(np.equal(amount(m, g), 0) == skips)

    return Operand(None if generic else space, address, tuple(d.reads), reads)


class Slice:
    """Which steps of one function must run. So must its stores to the arguments at the positions of `keeps`."""

    def __init__(self, frame: Frame, steps: Sequence[Step], operands: Mapping[Step, Operand], keeps: frozenset[int]):
        self._steps, self._operands = steps, operands
        self._writers: dict[int, list[Step]] = defaultdict(list)
        for step in steps:
            for register in step.writes:
                self._writers[register].append(step)
        self._stores = [step for step in steps if step.name in _STORES + _ATOMICS or step.family == "copies.cp_async"]
        roots = [step for step in steps if self._has_effects(step)]
        if len(frame.program.callees) > 1:  # another function may load what this one stores
            roots += [step for step in self._stores if space_of(step) != "global"]
        frame.program.provenance.read(list(steps))

        def arguments(accesses: Iterable[Step]) -> set[int]:
            found = (root for step in accesses if step in operands for root in frame.program.provenance.roots(step))
            return {root for root in found if isinstance(root, int)}

        stores = [step for step in self._stores if step.family != "copies.cp_async"]
        roots += [step for step in stores if arguments([step]) & keeps]
        addresses = [register for operand in operands.values() for register in operand.registers]
        guards = [step.guard for step in operands if step.guard is not None]
        self.needed = self._behind(roots, addresses + guards)
        #: The arguments whose values it needs, and those that the whole kernel writes.
        self.reads, self.writes = arguments(step for step in self.needed if step.writes), arguments(stores)
        branches = [step.guard for step in steps if step.guard is not None and step.name in ("bra", "ret", "exit")]
        #: The loads and tensor-core products whose values decide a branch, and those that decide an address.
        self.decide_branches = self._data(self._behind([], branches + guards))
        self.decide_addresses = self._data(self._behind([], addresses))

    def _has_effects(self, step: Step) -> bool:
        opcode = step.instruction.opcode
        if step in self._operands or step.name in _LOADS + _STORES:
            is_argument = step.name == "st" and space_of(step) == "param"
            signals = step.name not in _LOADS and not _STRONG.isdisjoint(opcode.split(".")) and "shared" not in opcode
            return is_argument or signals or opcode.startswith(("st.async", "red.async"))
        if step.family.startswith(("matrix", "arithmetic")) or step.pure or step.name in ("fence", "membar"):
            return False
        if step.family == "copies.cp_async":
            return "mbarrier" in opcode
        return not (step.family == "execution.warp" and step.writes)

    def _behind(self, roots: Iterable[Step], registers: Iterable[int]) -> set[Step]:
        """`roots`, and all the steps that they or `registers` depend on. That stops at a tensor-core product."""
        pending, found, spaces = [*roots, *(step for r in set(registers) for step in self._writers[r])], set(), set()
        while pending:
            if (step := pending.pop()) in found:
                continue
            found.add(step)
            if is_product(step):
                continue
            pending += [writer for register in step.reads for writer in self._writers[register]]
            if step.name in _LOADS + _ATOMICS and (space := space_of(step)) not in spaces:
                spaces.add(space)
                pending += [store for store in self._stores if _may_feed(store, space)]
        return found

    def _data(self, steps: set[Step]) -> list[Step]:
        loads = (step for step in steps if step.name in _LOADS + _ATOMICS and step in self._operands)
        return sorted([*loads, *filter(is_product, steps)], key=lambda step: step.index)


def is_product(step: Step) -> bool:
    return step.instruction.opcode.startswith(("mma.", "wgmma.mma", "wmma.mma"))


def _may_feed(store: Step, space: str | None) -> bool:
    """Global memory mostly holds inputs or results, so only its atomics count as feeding loads."""
    own = "shared" if store.family == "copies.cp_async" else space_of(store)
    if own == "global":
        return store.name in _ATOMICS and space in ("global", None)
    return space not in ("const", "param", "global") and (own == space or None in (own, space))


def skip_the_rest(steps: Sequence[Step], runs: Collection[Step], seen: Collection[Step]) -> None:
    """Make the steps outside `runs` do nothing, and jump over them where none of them must be `seen` to issue."""
    landing = steps[-1].index
    for step in reversed(steps):
        if step not in runs:
            step.gate = step.meet = None
            jumps = landing - step.index > _WORTH_A_JUMP and not (step in seen and step.guard is not None)
            step.run = _jump_to(landing) if jumps else _nothing
        if step in runs or step in seen:
            landing = step.index
        else:
            step.guard = None


def _nothing(m: Machine, g: Group) -> None:
    return None


def _jump_to(index: int) -> Run:
    return lambda m, g: [(index, g)]
