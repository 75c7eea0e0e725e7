"""Small programs about memory order, written thread by thread, and the race verdict that PTX's definitions give."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tests.sim.silicon.case import entry
from workbench import sim
from workbench.sim.machine import events

THREADS = 64
SCOPES = {"cta": 0, "cluster": 1, "gpu": 2, "sys": 2, None: -1}


def program(statements):
    """Each statement is (block, threads, text), where the threads are one number or a range.

    In the text `ld.acquire.gpu f == 1` spins until it reads 1, `st x 5` and `atom.add f 1` take a literal, `ld x` drops
    its value, and others are PTX. A letter is a word of its own in global memory, or after `@` in shared memory.
    """
    lines = [".reg .b32 %b, %x, %v; .reg .pred %p; .shared .b32 near[26]; mov.u32 %b, %ctaid.x;"]
    if any("@" in text for _, _, text in statements):
        lines += ["setp.lt.u32 %p, %t, 26; mov.u32 %x, near; mad.lo.u32 %x, %t, 4, %x;"]
        lines += ["@%p st.shared.b32 [%x], 0; bar.sync 0;"]
    for block, threads, text in statements:
        threads = range(threads, threads + 1) if isinstance(threads, int) else threads
        first = block * THREADS + threads.start
        lines.append(f"{{ mad.lo.u32 %x, %b, {THREADS}, %t; sub.u32 %x, %x, {first};")
        lines[-1] += f"setp.lt.u32 %p, %x, {len(threads)}; @!%p bra skip; {_instruction(text)} skip: }}"
    return entry("\n".join(lines))


def _instruction(text):
    if not (access := re.fullmatch(r"((?:ld|st|atom|red)\S*) (@?)([a-z])(?: (==|>=)? ?(\d+))?", text)):
        return f"{text};"
    opcode, shared, letter, test, value = access.groups()
    address = f"[{'near' if shared else '%out'}+{4 * (ord(letter) - ord('a'))}]"
    opcode += ".shared.u32" if shared else ".global.u32"
    if test:
        return (
            f"again: {opcode} %v, {address}; setp.{'ne' if test == '==' else 'lt'}.u32 %p, %v, {value}; @%p bra again;"
        )
    if opcode.startswith("atom"):  # whose result is used
        return f"{opcode} %v, {address}, {value}; setp.eq.u32 %p, %v, 99999; @%p trap;"
    return f"{opcode} %v, {address};" if value is None else f"{opcode} {address}, {value};"


def run(statements, blocks=4, cluster=2, **options):
    """The race that the simulator finds, or None."""
    arguments = [np.zeros(26, np.uint32), None]
    try:
        sim.run(program(statements), "probe", (blocks,), (THREADS,), arguments, cluster=(cluster,), **options)
    except sim.KernelFault as fault:
        assert all(finding.kind == "race" for finding in fault.findings), fault
        return fault
    return None


@dataclass(eq=False)
class Operation:
    thread: int
    name: str  # ld, st, atom, red or fence
    order: str
    scope: int
    address: int | None
    before: set  # all that precedes it in causality order
    barriers: set  # the part of that which program order and barriers give


class Oracle:
    """Follows a run, and applies the manual's definitions to sets of operations, with no regard for speed."""

    def __init__(self, cluster):
        self.cluster, self.operations, self.races = cluster, [], False
        self.before, self.barriers, self.sequences = defaultdict(set), defaultdict(set), defaultdict(list)
        self.observed = {}  # for each read, the writes that precede it in observation order

    def __call__(self, m):
        first, turns = m.threads.first_cluster * self.cluster * THREADS, set()

        def access(event):
            for thread, address in zip(event.request.threads, event.request.addresses, strict=True):
                turn = thread, m.step, *self.sequences[address][-1:]
                if turn not in turns:  # another turn of a spin changes nothing
                    turns.add(turn)
                    self.add(first + int(thread), m.step.name, event.semantics, int(address))

        def fence(event):
            for thread in event.group.ids.tolist():
                self.add(first + thread, "fence", event.semantics, None)

        m.subscribe(events.Access, access)
        m.subscribe(events.Fence, fence)
        m.subscribe(events.BarrierComplete, lambda event: self.meet(first + event.threads, THREADS))
        m.subscribe(events.WarpSync, lambda event: self.meet(first + event.group.ids, 32))

    def meet(self, threads, size):
        for team in set((threads // size).tolist()):
            for known in (self.before, self.barriers):
                total = set().union(*(known[t] for t in range(team * size, (team + 1) * size)))
                known.update({t: set(total) for t in range(team * size, (team + 1) * size)})

    def morally_strong(self, a, b):
        x, y = a.thread // THREADS, b.thread // THREADS
        return min(a.scope, b.scope) >= (x != y) + (x // self.cluster != y // self.cluster)

    def add(self, thread, name, semantics, address):
        before, barriers = self.before[thread], self.barriers[thread]
        new = Operation(thread, name, semantics.order, SCOPES[semantics.scope], address, set(), set(barriers))
        seen = {write for read in before for write in self.observed.get(read, ())}
        for old in self.operations if address else ():
            if old.address == address and (old.name, name) != ("ld", "ld"):
                self.races |= not (old in before or old in seen or self.morally_strong(old, new))
        if name in ("ld", "atom") and new.scope >= 0:
            self.observed[new] = list(self.sequences[address])
        if new.order in ("acquire", "acq_rel", "sc"):
            for read in filter(self.observed.__contains__, [*barriers, new]):
                if self.in_pattern(new, read):
                    for write in self.observed[read]:
                        for head in [write, *write.barriers]:
                            releases = head.order in ("release", "acq_rel", "sc") and self.in_pattern(head, write)
                            if releases and head not in before and self.morally_strong(head, new):
                                before |= head.before | {head}
        if name in ("st", "atom", "red"):
            self.sequences[address] = [*self.sequences[address] * (name != "st"), new]
        new.before = set(before)
        before.add(new), barriers.add(new), self.operations.append(new)

    @staticmethod
    def in_pattern(end, access):
        """An operation on the same flag or a fence, in the same thread. A fence.sc may be beyond a barrier."""
        return end.order == "sc" or (end.thread == access.thread and end.address in (None, access.address))
