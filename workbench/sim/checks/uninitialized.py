"""Unwritten bytes, and shuffles from absent lanes, must not reach a result. machine/undefined.py follows them there."""

from workbench.layout import TMEM_COLUMNS
from workbench.sim.machine.events import UndefinedUse
from workbench.sim.machine.memory.addresses import WINDOW_BITS
from workbench.sim.machine.state import Machine

_IF_PADDING = ' If these bytes are padding whose results nobody reads, mask the store, or allow "uninitialized" here.'


def uninitialized(m: Machine) -> None:
    def place(use: UndefinedUse) -> str:
        if use.space == "global":
            return m.launch.memory.regions[use.address >> WINDOW_BITS].place(use.address)
        if use.space == "tensor":
            return "lane {}, column {} of tensor memory".format(*divmod(use.address, TMEM_COLUMNS))
        return f"byte {use.address:,} of its local memory" if use.space == "local" else m.shared_name(use.address)

    def used(use: UndefinedUse) -> None:
        reader, cure = m.threads.name(use.reader), None
        if use.space == "register":
            if use.what == "a decision":  # compilers may test such a value early, where the outcome does not matter
                return
            source = f"{reader} uses a variable that nothing has set, so it holds whatever its register did."
            cure = "Give the variable a first value, as in `float sum[8] = {}`. Or give the first wgmma scale-d 0."
        elif use.load.name == "shfl":
            source = f"{reader} shuffles from lane {use.address}, which is outside the mask or has exited."
            cure = "Keep all 32 lanes running, with a neutral value in the idle ones, or ignore what those lanes give."
        else:
            source = f"{reader} reads {place(use)}, which nothing has written."
            if use.space == "global":
                cure = "Zero or fill the array before the launch, or store into it before reading it."
                cure += _IF_PADDING * (use.what == "a store to global memory")
            elif use.space == "tensor":
                cure = (
                    "Let the first tcgen05.mma of a tile overwrite the accumulator, with `accumulate` "
                    "(enable-input-d) false. Check that the lanes and columns which are read were written, and "
                    "that the reader waits for the product's commit."
                )
        summary, other = f"{source} That reaches {use.what} at {m.line_of(m.step)}.", (m.step, use.thread)
        address = None if use.load.name == "shfl" or use.space == "register" else use.address
        m.report(m.fault("uninitialized", summary, use.reader, address=address, step=use.load, other=other, cure=cure))

    m.subscribe(UndefinedUse, used)
