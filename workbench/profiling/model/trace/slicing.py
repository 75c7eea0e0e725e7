"""A kernel cut down to what decides its addresses, branches and synchronisation. The rest is never computed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from workbench.profiling.model.trace.sites import Site, copies, loads, space_of, stores, updates
from workbench.sim.machine.program import Frame, Run, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group
from workbench.sim.ptx import flow

_STRONG = {"volatile", "relaxed", "acquire", "release", "mmio"}
_WORTH_A_JUMP = 4  # skipped steps in a row


class Slice:
    """Which steps of one function must run. So must its stores to the arguments at the positions of `keeps`."""

    def __init__(self, frame: Frame, steps: Sequence[Step], sites: Mapping[Step, Site], keeps: frozenset[int]) -> None:
        self._writers: dict[int, list[Step]] = defaultdict(list)
        for step in steps:
            for register in step.writes:
                self._writers[register].append(step)
        writing = [step for step in steps if stores(step) or updates(step)]
        self._stores = writing + [step for step in steps if step.family == "copies.cp_async"]
        provenance = frame.program.provenance
        provenance.read(list(steps))

        def arguments(accesses: Iterable[Step]) -> set[int]:
            found = (root for step in accesses if step in sites for root in provenance.roots(step))
            return {root for root in found if isinstance(root, int)}

        roots = [step for step in steps if _has_effects(step)] + [s for s in writing if arguments([s]) & keeps]
        if len(frame.program.callees) > 1:  # another function may load what this one stores
            roots += [step for step in self._stores if _may_feed(step, "shared") or _may_feed(step, "local")]
        addresses = [register for site in sites.values() for register in site.registers]
        guards = [step.guard for step in sites if step.guard is not None]
        branches = [step.guard for step in steps if step.guard is not None and step.name in ("bra", "ret", "exit")]
        self.needed = self.behind(roots, addresses + guards)
        #: The arguments whose values it needs, and those that the whole function writes.
        self.reads, self.writes = arguments(step for step in self.needed if step.writes), arguments(writing)
        self.reads_shared = any(_memory_of(s) in ("shared", None) for s in self.needed if loads(s) or updates(s))
        #: The loads and tensor-core products whose values decide a branch, and those that decide an address.
        self.decide_branches = _data(self.behind([], branches + guards))
        self.decide_addresses = _data(self.behind([], addresses))
        #: The accesses that go to such an address.
        self.indexed = self._ahead(self.decide_addresses, steps, sites)
        #: Atomic additions whose results matter, on one address for the whole grid, such as the head of a work queue.
        self.counters = [
            step
            for step in self.needed & sites.keys()
            if re.match(r"atom\..*add\.[us]", step.instruction.opcode) and space_of(step) != "shared"
            if not self._varies(sites[step].registers, "%c|%tid")
        ]

    @staticmethod
    def _ahead(sources: Sequence[Step], steps: Sequence[Step], sites: Mapping[Step, Site]) -> list[Step]:
        """The accesses whose addresses depend on the results of `sources`."""
        results: dict[int, list[int]] = defaultdict(list)
        for step in steps if sources else ():
            for register in step.reads:
                results[register] += step.writes
        reached = flow.reachable((register for step in sources for register in step.writes), results.__getitem__)
        return [step for step, site in sites.items() if not reached.isdisjoint(site.registers)]

    def _varies(self, registers: Iterable[int], specials: str) -> bool:
        behind = self.behind([], registers)
        return bool(_data(behind)) or any(re.search(specials, step.instruction.text) for step in behind)

    def behind(self, roots: Iterable[Step], registers: Iterable[int]) -> set[Step]:
        """`roots`, and all the steps that they or `registers` depend on. That stops at a tensor-core product."""
        pending, found, spaces = [*roots, *(step for r in set(registers) for step in self._writers[r])], set(), set()
        while pending:
            if (step := pending.pop()) in found:
                continue
            found.add(step)
            if is_product(step):
                continue
            pending += [writer for register in step.reads for writer in self._writers[register]]
            if (loads(step) or updates(step)) and (space := _memory_of(step)) not in spaces:
                spaces.add(space)
                pending += [store for store in self._stores if _may_feed(store, space)]
        return found


def is_product(step: Step) -> bool:
    return step.instruction.opcode.startswith(("mma.", "wgmma.mma", "wmma.mma"))


def _has_effects(step: Step) -> bool:
    """Whether it must run even if no register of it is needed: it jumps, synchronises, or signals to other blocks."""
    opcode = step.instruction.opcode
    if loads(step) or stores(step) or updates(step) or copies(step):
        is_flag = not _STRONG.isdisjoint(opcode.split(".")) and space_of(step) != "shared"
        return stores(step) and (is_flag or space_of(step) == "param")
    if step.family.startswith(("matrix", "arithmetic")) or step.pure or step.name in ("fence", "membar"):
        return False
    if step.family == "copies.cp_async":
        return "mbarrier" in opcode
    return not (step.family == "execution.warp" and step.writes) and "vprintf" not in step.instruction.text


def _data(steps: set[Step]) -> list[Step]:
    reading = (s for s in steps if (loads(s) or updates(s)) and _memory_of(s) in ("global", "shared", None))
    return sorted([*reading, *filter(is_product, steps)], key=lambda step: step.index)


def _memory_of(step: Step) -> str | None:
    return "shared" if step.family == "copies.cp_async" or step.name.endswith("matrix") else space_of(step)


def _may_feed(store: Step, space: str | None) -> bool:
    """Global memory mostly holds inputs or results, so only its atomics count as feeding loads."""
    own = _memory_of(store)
    if own == "global" or space == "global":
        return updates(store) and {own, space} <= {"global", None}
    return space not in ("const", "param") and (own == space or None in (own, space))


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
