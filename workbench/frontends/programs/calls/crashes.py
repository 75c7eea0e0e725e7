"""What a signal in the program means: a race with pending work, a pointer that the host may not follow, or a crash."""

import signal

from workbench.frontends.programs.calls.table import Int, call
from workbench.frontends.programs.errors import ProgramError
from workbench.frontends.programs.session import Session

# On x86-64 a device pointer is not even an address. The signal then has this cause, and only a register has it.
_SI_KERNEL, _REGISTERS = 0x80, "40x16Q"


@call()
def signalled(cuda: Session, number: Int, address: int, context: int, cause: Int) -> None:
    """If this returns, the instruction is tried again."""
    if number == signal.SIGSEGV and (race := cuda.pending.trespass(address)):
        cure = "Call cudaDeviceSynchronize() first, or synchronize with the stream or an event."
        cuda.report_race("Host code", cuda.call.frames, race, "too, and the host has not waited for it", cure)
        return
    if number in (signal.SIGSEGV, signal.SIGBUS):
        block = cuda.heap.near(address)
        if cause == _SI_KERNEL:
            near = filter(None, map(cuda.heap.near, cuda.take(context, _REGISTERS)))
            block = next((each for each in near if each.kind == "device"), None)
        if block and block.kind == "device":
            cure = "Copy the bytes with cudaMemcpy, or allocate them with cudaMallocManaged."
            cuda.report("out-of-bounds", f"Host code follows a pointer to device memory, such as {block.name}.", cure)
        elif block and block.freed:
            text = f"Host code uses {block.name}, which was freed {block.freed}."
            cuda.report("out-of-bounds", text, "Free the memory only after its last use.")
        elif block:
            text = f"Host code uses byte {address - block.pointer:,} of {block.name}, which has {block.size:,}."
            cuda.report("out-of-bounds", text, None)
    raise ProgramError(f"{describe(number)} at {(place := cuda.place())}:\n    {cuda.lines.texts.line(place)}".rstrip())


def describe(number: int) -> str:
    return f"The program was ended by a signal ({signal.strsignal(number) or number})"
