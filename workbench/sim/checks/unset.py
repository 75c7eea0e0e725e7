"""A variable that only host code would have set must not be read. The runtime knows which those are."""

from collections.abc import Mapping

from workbench.sim.machine.events import Access
from workbench.sim.machine.memory.addresses import WINDOW_BITS
from workbench.sim.machine.state import Machine


def unset_variables(reasons: Mapping[str, tuple[str, str]], m: Machine) -> None:
    """`reasons` has a sentence and a cure for each of them, by its name in the PTX."""
    windows = {at >> WINDOW_BITS: reasons[name] for name, at in m.launch.memory.variables.items() if name in reasons}

    def access(event: Access) -> None:
        address, thread = int(event.request.addresses[0]), int(event.request.threads[0])
        if event.kind == "read" and address >> WINDOW_BITS in windows:
            reason, cure = windows[address >> WINDOW_BITS]
            summary = f"{m.threads.name(thread)} reads a variable that was never set. {reason}"
            m.report(m.fault("uninitialized", summary, thread, address=address, cure=cure))

    if windows:
        m.subscribe(Access, access)
