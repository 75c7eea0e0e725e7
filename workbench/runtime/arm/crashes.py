"""Turns a crash into a fault that names the instruction, its line and the cause."""

import re
import signal
from collections.abc import Mapping

from workbench.runtime.arm.listing import Instruction, Listing
from workbench.runtime.arm.machines import Machine
from workbench.runtime.arm.modes import modes
from workbench.runtime.arm.process import GUARD, PAGE, Process
from workbench.runtime.host import failed_assertion
from workbench.sim import KernelFault, Site, Sources

Cause = tuple[str, str, str]  # The kind, what happened, and the usual cure.

_ILLEGAL = "illegal-instruction"
_BOUNDS = (
    "Make the predicate with svwhilelt from the array's size, and check the index arithmetic at this length. "
    "A predicate cuts a row short, but only a test of its number leaves out a whole row."
)
_ZA_IN_EITHER_MODE = re.compile(r"(?:ldr|str|zero) \{? ?(?:za(?!\.\w\[)|zt0)")


def explain(
    process: Process, status: int, listing: Listing, function: str, machine: Machine, sources: Mapping[str, str]
) -> KernelFault | None:
    """What went wrong in a process that has ended; None if nothing did."""
    reply = process.reply
    if reply["line"]:
        condition, file = (reply[name].decode(errors="replace") for name in ("condition", "file"))
        aftermath = f"It ran on {machine.where}. The arrays are unchanged."
        return failed_assertion(function, condition, file, int(reply["line"]), sources, aftermath)
    if reply["finished"]:
        if not (underrun := process.written_before()):
            return None
        summary = f"{function} wrote {underrun[1]:,} bytes before the start of `{underrun[0].name}`."
        return KernelFault("out-of-bounds", summary, cure=_BOUNDS)
    if not reply["signal"]:
        how = f"signal {-status}" if status < 0 else f"status {status}"
        cure = "Return from the function, and leave the crash signals their handlers."
        return KernelFault("exit", f"{function} never returned: the process ended with {how}.", cure=cure)

    number = signal.Signals(int(reply["signal"]))
    instruction = listing.instructions[reply["place"]] if reply["place"] >= 0 else None
    if number == signal.SIGILL and instruction and not reply["in_callee"]:
        if reply["svcr"] >= 0:
            streaming, za = bool(reply["svcr"] & 1), bool(reply["svcr"] & 2)
        else:  # The frame of macOS is not read. The assembly tells the mode, and ZA is taken to be on.
            streaming, za = modes(listing, function).get(instruction.number) == {True}, True
        kind, what, cure = _illegal(instruction, streaming, za, machine)
    elif number == signal.SIGILL:
        kind, what, cure = _ILLEGAL, "ran an illegal instruction", "Call it from outside streaming mode."
    elif number in (signal.SIGSEGV, signal.SIGBUS):
        kind, what, cure = _bad_address(process)
    elif number == signal.SIGTERM:
        kind, what, cure = "timeout", "was still running when time ran out", "Check that the loop advances and ends."
    else:
        kind, what, cure = "trap", "stopped the program", "Look at the condition that leads here."

    who = f"`{instruction.text}`" if instruction else "Code outside the source"
    who = f"The routine that {who} called" if instruction and reply["in_callee"] else who
    summary = f"{who} {what}.\n{number.name} in {function}, on {machine.where}. The arrays are unchanged."
    site = Site(instruction.location, instruction.text) if instruction and instruction.location else None
    return KernelFault(kind, summary, site, cure=cure).quoting(Sources("", sources))


def _illegal(instruction: Instruction, streaming: bool, za: bool, machine: Machine) -> Cause:
    unit, text = instruction.unit, instruction.text
    enter = (
        "Mark the function __arm_locally_streaming. A system call leaves streaming mode, so enter it again after one."
    )
    if unit == "SME" and "sme" not in machine.features:
        return _ILLEGAL, "is SME, which this processor lacks", "Test HWCAP2_SME first, and fall back to SVE or NEON."
    if unit == "SME" and re.search(r"\bz(?:a|t0)", text):
        if not streaming and not _ZA_IN_EITHER_MODE.match(text):
            return _ILLEGAL, "needs streaming mode, which is off", enter
        if not za:
            return _ILLEGAL, "needs ZA, which is off", 'Mark the function __arm_new("za"), or __arm_inout("za").'
    if unit == "NEON" and streaming:
        cure = "Use SVE's form of it, or move it to a function that is not streaming."
        return _ILLEGAL, "is NEON, which is illegal in streaming mode unless the processor has FA64", cure
    if unit == "SVE" and streaming:
        if re.search(r"\[[^\]]*\bz\d", text):
            cure = "Pack the data first, or turn it through a tile's vertical slices."
            return _ILLEGAL, "is a gather or scatter, which is illegal in streaming mode without FA64", cure
        cure = "Move it to a function that is not streaming, or use another instruction."
        return _ILLEGAL, "is one of the SVE instructions that this processor does not run in streaming mode", cure
    if unit == "SVE":
        lacks = "this processor has no ordinary SVE" if "sve" not in machine.features else "it runs only there"
        return _ILLEGAL, f"ran outside streaming mode, and {lacks}", enter
    where = f"{'in' if streaming else 'outside'} streaming mode"
    return _ILLEGAL, f"is not an instruction that this processor runs {where}", "Check the -mcpu option and the mode."


def _bad_address(process: Process) -> Cause:
    address = int(process.reply["address"])
    offset = address - int(process.reply["base"])
    near = [p for p in process.arrays if -GUARD // 2 <= offset - p.offset < p.array.nbytes + GUARD // 2]
    if near:
        placed = min(near, key=lambda p: max(p.offset - offset, offset - p.offset - p.array.nbytes + 1))
        index = (offset - placed.offset) // placed.array.itemsize
        if 0 <= index < placed.array.size:
            what = f"wrote element {index:,} of `{placed.name}`, which is const"
            return "read-only", what, "Take const off the parameter."
        return (
            "out-of-bounds",
            f"reached element {index:,} of `{placed.name}`, which has {placed.array.size:,}",
            _BOUNDS,
        )
    if abs(address - int(process.reply["sp"])) < GUARD:
        return "stack-overflow", "ran off the stack", "Pass large buffers as arrays, and check that recursion ends."
    if 0 <= address < PAGE:
        return "out-of-bounds", "followed a null pointer", "Set the pointer before it is used."
    return "out-of-bounds", f"reached address {address % 2**64:#x}, which is in none of the arrays", _BOUNDS
