"""Shared and local bytes that nothing wrote must not reach a result. machine/undefined.py follows them there."""

from workbench.sim.machine.events import UndefinedUse
from workbench.sim.machine.state import Machine


def uninitialized(m: Machine) -> None:
    def used(use: UndefinedUse) -> None:
        local = use.load in m.undefined.local_loads
        place = f"byte {use.address:,} of its local memory" if local else m.shared_name(use.address)
        summary = (
            f"{m.threads.name(use.reader)} reads {place}, which nothing has written. "
            f"That reaches {use.what} at {m.line_of(m.step)}."
        )
        m.report(
            m.fault(
                "uninitialized", summary, use.reader, address=use.address, step=use.load, other=(m.step, use.thread)
            )
        )

    m.subscribe(UndefinedUse, used)
