"""Unwritten bytes, and shuffles from absent lanes, must not reach a result. machine/undefined.py follows them there."""

from workbench.sim.machine.events import UndefinedUse
from workbench.sim.machine.state import Machine


def uninitialized(m: Machine) -> None:
    def used(use: UndefinedUse) -> None:
        reader, cure = m.threads.name(use.reader), None
        if use.load.name == "shfl":
            source = f"{reader} shuffles from lane {use.address}, which is outside the mask or has exited."
            cure = "Keep all 32 lanes running, with a neutral value in the idle ones, or ignore what those lanes give."
        else:
            local = use.load in m.undefined.local_loads
            place = f"byte {use.address:,} of its local memory" if local else m.shared_name(use.address)
            source = f"{reader} reads {place}, which nothing has written."
        summary, other = f"{source} That reaches {use.what} at {m.line_of(m.step)}.", (m.step, use.thread)
        address = None if cure else use.address
        m.report(m.fault("uninitialized", summary, use.reader, address=address, step=use.load, other=other, cure=cure))

    m.subscribe(UndefinedUse, used)
