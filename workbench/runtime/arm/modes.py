"""Follows streaming mode through the assembly, without running it."""

import re

from workbench.runtime.arm.listing import CALLER, Instruction, Listing

_NEVER_RETURNS = re.compile(r"bl _*(?:assert_fail|assert_rtn|abort|exit)")


def modes(listing: Listing, function: str) -> dict[int, set[bool]]:
    """For each instruction that a call of `function` can reach: the values that PSTATE.SM can have before it.

    A callee returns in the mode in which it was called, as the ABI demands. Calls through pointers are not followed.
    """
    code = listing.instructions
    seen: set[tuple[int, bool, bool]] = set()  # The instruction, the mode, and the mode on entry to its function.
    pending = [(listing.entry(CALLER + function), False, False)]
    compatible = {i.function for i in code if i.text.endswith(("SVCR", "__arm_sme_state"))}
    while pending:
        state = number, streaming, on_entry = pending.pop()
        if state in seen or number >= len(code):
            continue
        seen.add(state)
        instruction = code[number]
        if instruction.switches_streaming:
            streaming = instruction.opcode == "smstart"
        goes_on = instruction.opcode not in ("b", "br", "ret", "brk") and not _NEVER_RETURNS.fullmatch(instruction.text)
        target = listing.labels.get(instruction.target) if instruction.is_branch else None
        if target is not None and instruction.function in compatible and _guards_switch(code, number, target):
            goes_on = on_entry == (instruction.opcode == "tbz")
            target = None if goes_on else target
        if target is not None and target < len(code):
            is_call = instruction.opcode == "bl" or code[target].function != instruction.function
            pending.append((target, streaming, streaming if is_call else on_entry))
        if goes_on and code[number + 1 : number + 2] and code[number + 1].function == instruction.function:
            pending.append((number + 1, streaming, on_entry))

    found: dict[int, set[bool]] = {}
    for number, streaming, _ in seen:
        found.setdefault(number, set()).add(streaming)
    return found


def _guards_switch(code: list[Instruction], number: int, target: int) -> bool:
    """A function that runs in either mode tests bit 0 of the SVCR that it found, to see whether it must switch."""
    tests_bit = re.match(r"tbn?z \w+, #0,", code[number].text)
    return bool(tests_bit) and any(i.switches_streaming for i in (*code[number + 1 : number + 2], code[target]))


def sve_outside_streaming(listing: Listing, function: str) -> list[Instruction]:
    """The SVE instructions that a call of `function` can reach outside streaming mode.

    They would fault on an Apple M4, which has SME and no ordinary SVE. QEMU cannot emulate such a processor.
    """
    outside = sorted(number for number, found in modes(listing, function).items() if False in found)
    return [listing.instructions[number] for number in outside if listing.instructions[number].unit == "SVE"]
