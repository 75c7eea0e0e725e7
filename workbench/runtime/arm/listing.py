"""Reads the compiler's assembly: each instruction, what it is, and the line of C that it came from."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from workbench.sim import Location

CALLER = "wb_call_"
"""Starts the name of the generated function that calls one of the source's."""

_LABEL = re.compile(r"([\w.$]+):")
_PLACE = re.compile(r"([^\s\[]+?):(\d+)(?::\d+)?(?=\s|$)")
_BRANCH = re.compile(r"b|bl|br|blr|ret|b\.\w+|[ct]bn?z")
_VERTICAL_LOAD = re.compile(r"ld1\w \{ ?za\d+v\.[^}]*\}, (p\d+)/z.*")
_SME = re.compile(r"\b(?:za(?:\d+[hv]?)?|zt0|SVCR\w*|TPIDR2_EL0)\b|^(?:smstart|smstop|rdsvl|adds[vp]l)\b")
_SVE = re.compile(r"\b(?:z|p|pn)\d+\b|^(?:(?:cnt|(?:[su]q)?(?:inc|dec))[bhwd]|add[vp]l|rdvl|setffr|cterm\w+)\b")


@dataclass(frozen=True)
class Instruction:
    number: int
    text: str
    function: str
    location: Location | None
    starts_block: bool
    """Control can arrive here other than from the instruction before."""

    @cached_property
    def opcode(self) -> str:
        return self.text.split()[0]

    @cached_property
    def is_branch(self) -> bool:
        return bool(_BRANCH.fullmatch(self.opcode))

    @property
    def target(self) -> str:
        """The label that a branch names."""
        return self.text.split()[-1]

    @cached_property
    def unit(self) -> str:
        """The extension that it belongs to: "SME", "SVE", "NEON" or "scalar"."""
        code = "" if self.is_branch or self.opcode in ("adr", "adrp") else re.sub(r":\w+:\S+", "", self.text)
        if _SME.search(code):
            return "SME"
        return "SVE" if _SVE.search(code) else "NEON" if re.search(r"\bv\d+\b", code) else "scalar"

    @property
    def is_outer_product(self) -> bool:
        return self.opcode.endswith(("mopa", "mops"))

    @property
    def switches_streaming(self) -> bool:
        """SMSTART or SMSTOP, unless it is for ZA alone."""
        return self.opcode in ("smstart", "smstop") and not self.text.endswith("za")


class Listing:
    """The instructions of one assembly file, in order. `system` is "linux" or "macos"."""

    def __init__(self, assembly: str, system: str) -> None:
        self.system, self._lines = system, assembly.split("\n")
        self._local, self._global, comment = ("L", "_", ";") if system == "macos" else (".L", "", "//")
        self._data = ".section __DATA,__const" if system == "macos" else '.section .data.rel.ro,"aw"'
        self._rows: list[int] = []
        self.instructions: list[Instruction] = []
        self.labels: dict[str, int] = {}
        """The number of the instruction that follows each label."""

        targets = set(re.findall(rf"^\t[a-z].*?({re.escape(self._local)}\w+)", assembly, re.MULTILINE))
        function, location, starts = "", None, True
        for row, line in enumerate(self._lines):
            code, _, remark = line.partition(comment)
            if label := _LABEL.match(code):
                self.labels[label[1]] = len(self.instructions)
                if not label[1].startswith(self._local):
                    function, location, starts = label[1].removeprefix(self._global), None, True
                starts |= label[1] in targets or label[1].startswith(f"{self._local}BB")
            elif code.startswith("\t.loc\t"):
                location = _location(remark) or location
            elif re.match(r"\t(?:[a-z]|\.inst\b)", code):
                text = " ".join(code.split())
                self.instructions.append(Instruction(len(self._rows), text, function, location, starts))
                self._rows.append(row)
                starts = self.instructions[-1].is_branch or text.startswith("svc")

    def entry(self, function: str) -> int:
        """The number of a function's first instruction."""
        return self.labels[self._global + function]

    def reached_from(self, function: str) -> list[str]:
        """`function`, and those of the file that it calls, at any depth."""
        found = [function]
        for name in found:
            jumps = (i.target for i in self.instructions if i.function == name and i.is_branch)
            callees = (self.instructions[self.labels[label]].function for label in jumps if label in self.labels)
            found += [callee for callee in dict.fromkeys(callees) if callee not in found]
        return found

    def text(self, functions: Iterable[str]) -> str:
        """The code of some functions, with the labels that branches name and no directives."""
        chosen = [i for name in functions for i in self.instructions if i.function == name]
        named = {i.target for i in chosen if i.is_branch} | {self._global + i.function for i in chosen}
        labels = {self.labels[label]: label for label in named if label in self.labels}
        lines = []
        for instruction in chosen:
            lines += [f"{labels[instruction.number]}:"] if instruction.number in labels else []
            opcode, _, operands = instruction.text.partition(" ")
            lines.append(f"    {opcode:<8} {operands}".rstrip())
        return "\n".join(lines)

    def probe(self, routine: str, instruction: Instruction) -> str:
        """Assembly that calls a routine of support/probes.S, and leaves all as it was. It stays clear of a red zone."""
        number = f"movz x0, #{instruction.number & 0xFFFF}\nmovk x0, #{instruction.number >> 16}, lsl #16"
        return f"stp x0, x30, [sp, #-144]!\n{number}\nbl {self._global}{routine}\nldp x0, x30, [sp], #144"

    def rewritten(self, around: Callable[[Instruction], tuple[str, str]], *, for_qemu: bool = True) -> str:
        """The file with text before and after each instruction, and a table `wb_places` of their addresses."""
        lines, places = list(self._lines), []
        for row, instruction in zip(self._rows, self.instructions, strict=True):
            before, after = around(instruction)
            mend = _mended_for_qemu(instruction) if for_qemu and self.system == "linux" else ""
            places.append(f"{self._local}place{instruction.number}")
            lines[row] = "\n".join(filter(None, [before, f"{places[-1]}:", lines[row], mend, after]))
        name = f"{self._global}wb_places"
        table = [self._data, ".p2align 3", f".globl {name}", f"{name}:", *(f".quad {p}" for p in [*places, "0"])]
        return "\n".join([*lines, *table, ""])


def _mended_for_qemu(instruction: Instruction) -> str:
    """A load zeroes its inactive lanes. In a vertical slice, QEMU 10.2 leaves those past the last active one alone.

    With no lane active it clears them all. So the load runs again that way, and then once more as it was.
    """
    if not (load := _VERTICAL_LOAD.fullmatch(instruction.text)):
        return ""
    p = load[1]
    return f"sub sp, sp, #32\nstr {p}, [sp]\npfalse {p}.b\n{load[0]}\nldr {p}, [sp]\nadd sp, sp, #32\n{load[0]}"


def _location(remark: str) -> Location | None:
    """From clang's remark on a `.loc`, such as `a.h:5:9 @[ b.c:6:7 ]`. Line 0 is code that belongs to no one line."""
    location = None
    for file, line in reversed(_PLACE.findall(remark)):
        if int(line) and "/" not in file.removeprefix("./"):  # The compiler's own headers have a folder.
            location = Location(file.removeprefix("./"), int(line), location)
    return location
