"""A kernel's machine code (SASS): its instructions, the waits that the assembler wrote into them, and its flow."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property

END = -1  # the successor of a basic block that exits

_LINE = re.compile(
    r'//## File "[^"]*", line (?P<line>\d+)'
    r"|/\*[0-9a-f]{4,}\*/\s+(?P<guard>@\S+\s+)?(?P<opcode>[A-Z][\w.]*)(?P<operands>[^;]*);.*\n\s*/\* (?P<high>0x\w+)"
    r"|^(?P<label>\S+):$",
    re.MULTILINE,
)
_JUMPS = ("BRA", "BRX", "JMP", "CALL", "RET", "EXIT")
_NO_SCOREBOARD = 7
_FIXED_PLACE = re.compile(r"\[R1\b|c\[0x0\]|\]\[(0x|RZ|UR)")  # of the stack, to which R1 points, or among constants
_WIDE_SOURCES = {r"[HI]MMA": (4, 2, 4), r"D[A-Z]{2}": (2, 2, 2), r"IMAD\.(WIDE|HI)": (1, 1, 2)}  # registers in each

#: The machine instructions whose cost depends on what the PTX instruction of their line did, and those instructions.
_NEEDS_EVENT = {
    ("LDG", "LDS", "LD"): ("ld.", "ldu.", "wmma.load"),
    ("STG", "STS", "ST"): ("st.", "wmma.store"),
    ("LDL",): ("ld.local",),
    ("STL",): ("st.local",),
    ("LDC",): ("ld.const",),
    ("MATCH.ANY",): ("match.any",),
    ("LDSM",): ("ldmatrix", "wmma.load"),
    ("STSM",): ("stmatrix", "wmma.store"),
    ("ATOM", "ATOMG", "ATOMS", "RED", "REDG"): ("atom.", "red."),
    ("LDGSTS",): ("cp.async.c",),
    ("ARRIVES",): ("cp.async.mbarrier",),
    ("UTMALDG", "UTMASTG", "UTMAREDG", "UBLKCP", "UBLKRED"): ("cp.async.bulk", "cp.reduce.async.bulk"),
    ("STAS", "REDAS"): ("st.async", "red.async"),
    ("SYNCS.ARRIVE",): ("mbarrier.arrive",),
    ("SYNCS.PHASECHK",): ("mbarrier.try_wait", "mbarrier.test_wait"),
    ("BAR",): tuple(f"{name}.{form}" for name in ("bar", "barrier") for form in ("sync", "arrive", "red", "cta")),
    ("UCGABAR_ARV",): ("barrier.cluster.arrive",),
    ("UCGABAR_WAIT",): ("barrier.cluster.wait",),
}  # fmt: skip
_STEMS_FROM = {name: prefixes for names, prefixes in _NEEDS_EVENT.items() for name in names}


@dataclass(frozen=True, slots=True)
class Instruction:
    """The hardware tracks no registers. The assembler gives each instruction a stall, and six counters to wait on."""

    opcode: str
    operands: str
    guarded: bool
    ptx_line: int  # 0 in the assembler's own subroutines
    stall: int  # cycles before the warp's next instruction
    sets: int  # the scoreboard that counts it until its result is written, or -1
    frees: int  # the same, until its operands have been read
    waits: int  # a mask of the scoreboards that must be clear first

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def width(self) -> int:
        """The bytes that a lane loads or stores."""
        if self.name in ("LDSM", "STSM"):
            return 4 * int(self.opcode[-1] if self.opcode[-2] == "." else 1)
        bits = re.search(r"\.[US]?(8|16|64|128)\b", self.opcode)
        return int(bits[1]) // 8 if bits else 4

    @property
    def sources(self) -> dict[int, tuple[int, int, bool]]:
        """By their places among the operands: the first register, how many, and whether it is kept for reuse."""
        operands = [each for each in self.operands.split(", ")[1:] if not re.match(r"!?U?P[T\d]", each)]
        counts = next((counts for start, counts in _WIDE_SOURCES.items() if re.match(start, self.opcode)), (1, 1, 1))
        found = (re.match(r"[-|~]*R(\d+)", each) for each in operands)
        places = enumerate(zip(operands, found, counts, strict=False))
        return {place: (int(number[1]), count, "reuse" in text) for place, (text, number, count) in places if number}

    @property
    def calls_subroutine(self) -> bool:
        """One of the assembler's own, such as the slow path of a division."""
        return self.name == "CALL" and "__internal" in self.operands

    @property
    def needs_event(self) -> bool:
        return bool(self._stems_from)

    @property
    def _stems_from(self) -> tuple[str, ...]:
        if self.name in ("LDL", "STL", "LDC") and _FIXED_PLACE.search(self.operands):
            return ()
        return _STEMS_FROM.get(self.name) or _STEMS_FROM.get(".".join(self.opcode.split(".")[:2]), ())

    def stands_for(self, ptx_opcode: str) -> bool:
        """Whether this is the access or the synchronisation that a PTX instruction of its line asks for."""
        return ptx_opcode.startswith(self._stems_from)


class MachineCode:
    """One kernel. Its `labels` give the numbers of instructions."""

    def __init__(self, instructions: list[Instruction], labels: dict[str, int]) -> None:
        self.instructions, self._labels = instructions, labels

    @staticmethod
    def read(listing: str, entry: str) -> MachineCode:
        """From the output of `nvdisasm -gp -hex`."""
        instructions: list[Instruction] = []
        labels: dict[str, int] = {}
        line, internal = 0, False
        for found in _LINE.finditer(listing.partition(f"\n.text.{entry}:\n")[2].partition("\n//-----")[0]):
            if found["line"]:
                line = int(found["line"])
            elif label := found["label"]:
                labels[label] = len(instructions)
                internal = internal if label.startswith(".") else "__internal" in label
            else:
                control = int(found["high"], 16) >> 41
                sets, frees = (-1 if n == _NO_SCOREBOARD else n for n in (control >> 5 & 7, control >> 8 & 7))
                text = found["opcode"], found["operands"].strip(), bool(found["guard"])
                waits = control & 15, sets, frees, control >> 11 & 63
                instructions.append(Instruction(*text, 0 if internal else line, *waits))
        return MachineCode(instructions, labels)

    @cached_property
    def blocks(self) -> list[range]:
        """The basic blocks: runs of instructions with one way in and one way out."""
        starts = {0, len(self.instructions)}
        for index, instruction in enumerate(self.instructions):
            if instruction.name in _JUMPS:
                starts |= {index + 1, *self._targets(instruction)}
        ordered = sorted(starts)
        return list(map(range, ordered, ordered[1:]))

    @cached_property
    def lasts(self) -> list[Instruction]:
        return [self.instructions[block[-1]] for block in self.blocks]

    @cached_property
    def spans(self) -> list[list[int]]:
        """What issues in each basic block. One that calls the assembler's subroutine has a way through that too."""
        number = {block.start: index for index, block in enumerate(self.blocks)}

        @cache
        def through(start: int) -> list[int]:
            """A slow path tests for NaN first and zero last. So it is the longest way without MUFU, or the shortest."""

            def order(way: list[int]) -> tuple[bool, int]:
                computes = any(self.instructions[index].name == "MUFU" for index in way)
                return computes, len(way) if computes else -len(way)

            ways = {start: list(self.blocks[start])}
            for block in (block for block in range(start, len(self.blocks)) if block in ways):
                if self.lasts[block].name == "RET":
                    return ways[block]
                for onward in (each for each in self.successors[block] if each > block):
                    way = ways[block] + list(self.blocks[onward])
                    ways[onward] = min(way, ways.get(onward, way), key=order)
            return []

        called = [through(number[self._targets(last)[0]]) if last.calls_subroutine else [] for last in self.lasts]
        return [[*block, *more] for block, more in zip(self.blocks, called, strict=True)]

    @cached_property
    def successors(self) -> list[list[int]]:
        """For each basic block, those that may follow it. A function may return to any of its callers."""
        number = {block.start: index for index, block in enumerate(self.blocks)}
        callers: dict[int, list[int]] = defaultdict(list)
        for index, instruction in enumerate(self.instructions):
            for target in self._targets(instruction) if instruction.opcode.startswith("CALL.REL") else ():
                callers[target].append(index + 1)
        found = []
        for block, last in zip(self.blocks, self.lasts, strict=True):
            places = self._targets(last) if last.name in _JUMPS and not last.calls_subroutine else []
            if last.name == "RET":
                places = callers[max((start for start in callers if start <= block.start), default=0)]
            conditional = last.guarded or (last.name == "BRA" and not last.operands.startswith("`"))
            if conditional or not (places or last.name == "EXIT"):
                places = [*places, block.stop]
            found.append([number[place] for place in places if place in number] + [END] * (last.name == "EXIT"))
        return found

    def _targets(self, instruction: Instruction) -> list[int]:
        names = re.findall(r"[.$][\w$.]+", instruction.operands) if instruction.name != "RET" else []
        return [self._labels[name] for name in names if name in self._labels]
