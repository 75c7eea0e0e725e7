"""`volatile` global data behind a flag, a lock or a counter, with no release between the data's write and the flag's.

PTX calls no pair of strong accesses a race, but it lets such a load give the old value. Some programs can bear that, so
this check asks only about loads that rely on a flag, as `Idioms.relies_on` has it. It does not ask for the acquire,
which NVIDIA's own last-block sum leaves out.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from workbench.sim.checks import advice
from workbench.sim.checks.ordering import idioms
from workbench.sim.checks.ordering.flags import Flags
from workbench.sim.checks.ordering.signals import distance
from workbench.sim.checks.ordering.synchronization import Synchronization
from workbench.sim.machine.grid import Launch
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine

_LOOKS = 32  # for each load instruction of a launch


def _looks(launch: Launch) -> Counter[Step]:
    return Counter()


def is_suspect(m: Machine) -> bool:
    """Whether the present step, a volatile load, is worth a look."""
    return m.launch.part(_looks)[m.step] < _LOOKS and bool(idioms.of(m.program).relies_on(m.step))


def unreleased_flag(m: Machine, store: advice.Party, load: advice.Party, address: int) -> tuple[Step, Step] | None:
    """The write and the read of a flag that lead from the store's block to the load, if nothing released the store."""
    assert store.thread is not None and load.thread is not None
    m.launch.part(_looks)[load.step] += 1
    flags, clocks, shape = m.launch.part(Flags), m.part(Synchronization).clocks, m.threads.shape
    reads, apart = idioms.of(m.program).relies_on(load.step), distance(shape, store.thread, load.thread)
    access = np.array([store.thread]), np.array([store.time])
    raised: dict[int, tuple[Step, int, int]] = {}  # by flag: the first write, its signal's number and its position
    found = None
    for number, signal in enumerate(flags.recent.values()):
        if signal.kind != "read" and signal.time > store.time:
            near = np.flatnonzero(signal.threads // clocks.per_cluster == store.thread // clocks.per_cluster)
            snapshot = signal.snapshot
            if len(near) and snapshot and flags.covers(flags.released(signal, near, apart), snapshot, *access)[0]:
                return None
            for i in () if idioms.of(m.program).takes_lock(signal.step) else near.tolist():
                if signal.threads[i] // shape.slots == store.thread // shape.slots and signal.locations[i] != address:
                    raised.setdefault(int(signal.locations[i]), (signal.step, number, i))
        if raised and not found and signal.step in reads:
            for i in np.flatnonzero(signal.threads // shape.slots == load.thread // shape.slots).tolist():
                first = raised.get(int(signal.locations[i]))
                if (
                    first
                    and first[1:] < (number, i)
                    and advice.is_after(m, load.thread, signal.threads[i], signal.time)
                ):
                    found = first[0], signal.step
                    break
    return found
