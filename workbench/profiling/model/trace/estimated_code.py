"""Where NVIDIA's assembler is missing: machine code as it would probably make it, from the PTX alone.

As the assembler does, this merges neighbouring loads of shared memory, turns short branches into guards, unrolls short
loops that only read, starts loads early, and works out each instruction's stall and scoreboards. It makes no spills.
"""

from __future__ import annotations

import heapq
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from workbench.profiling.model.trace import lowering
from workbench.profiling.model.trace.machine_code import Instruction, MachineCode
from workbench.runtime.compile import registers
from workbench.runtime.compile.registers import Operation
from workbench.sim import ptx

#: The cycles that the assembler allows for a result. These come after no fixed time, so they also get a scoreboard.
_VARIABLE = {r"(LDG|LD|ATOMG?)\.|LD$": 300, r"LD[SL]|ATOMS|SHFL|MUFU|F2[IF]\b|I2F\b|POPC|SYNCS|S2R": 25}
_FIXED = {r"[HID]MMA": 25, r"DFMA": 8, r"": 4}
_GUARD, _JUMP = 13, 5  # from a comparison to an instruction that it guards, and after a branch
_COUNTED, _SCOREBOARDS = 2, 60  # The first two count the groups of cp.async and of TMA.
_ORDERED = re.compile(r"BAR|UCGA|SYNCS|MEMBAR|FENCE|.*DEPBAR|ARRIVES|U[TB]|STAS|.GMMA|WARPGROUP|NOP|ACQ|CALL")
_JUMPS = "BRA", "EXIT", "RET", "CALL.REL"
_TINY_LOOP, _SHORT_LOOP, _GUARDED = 8, 48, 8  # instructions. The first are unrolled 16 times, and the second 4 times.


@dataclass(frozen=True)
class _Node:
    """A machine instruction, or with no opcode a mere change of names. Negative registers live within a block."""

    opcode: str
    line: int
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    guarded: bool = False
    operands: str = ""
    read_only: bool = False  # No store can change what it loads.

    @property
    def latency(self) -> int:
        return _latency(self.opcode)[0]

    @property
    def space(self) -> str:
        return _spaces(self.opcode)


@cache
def _latency(opcode: str) -> tuple[int, bool]:
    """The cycles, and whether they vary."""
    start, cycles = next(item for item in (_VARIABLE | _FIXED).items() if re.match(item[0], opcode))
    return cycles * bool(opcode), start in _VARIABLE


@cache
def _spaces(opcode: str) -> str:
    """G, S or L for an access to memory. A generic one, and an instruction that keeps its place, have all three."""
    found = re.match(r"(?:LD|ST|ATOM)(GS(?=TS)|[GSL]?)", opcode)
    return "GSL" if _ORDERED.match(opcode) else found[1] or "GSL" if found else ""


def estimated(module: ptx.Module, entry: str, text: str) -> MachineCode:
    instructions: list[Instruction] = []
    labels: dict[str, int] = {}
    for function in sorted(module.functions.values(), key=lambda each: not each.is_entry):
        if function.body and (function.name == entry or not function.is_entry):
            blocks = [(label, _scheduled(nodes)) for label, nodes in _Function(module, function, text).blocks()]
            loads: dict[int, int] = defaultdict(int)
            for _ in range(2):  # The second time it is known which loads a loop's turn inherits.
                serials = itertools.count()
                timed = [(label, _timed(nodes, loads, serials)) for label, nodes in blocks]
            for label, block in timed:
                labels[label] = len(instructions)
                instructions += block
    return MachineCode(instructions, labels)


class _Function:
    """One function's basic blocks as machine instructions, still in the order of the PTX."""

    def __init__(self, module: ptx.Module, function: ptx.Function, text: str) -> None:
        self._module, self._function, self._lines = module, function, text.splitlines()
        self._body, _ = registers.operations(function)
        self._uniform = registers.indices(self._body, by_lane=False)
        self._targets = {target for each in self._body for target in each.targets}
        self._uses = Counter(register for each in self._body for register in each.reads)
        self._writers: dict[int, list[Operation]] = defaultdict(list)
        for each in self._body:
            for register in each.writes:
                self._writers[register].append(each)
        self._temporaries = itertools.count(-1, -1)
        self._alignments: dict[int, int] = {}

    def blocks(self) -> Iterator[tuple[str, list[_Node]]]:
        body, starts = self._body, {0, len(self._body)}
        for index, each in enumerate(body):
            if self._skips_little(index):
                body[index] = replace(each, instruction=replace(each.instruction, opcode="mov"), targets=())
                for at, skipped in enumerate(body[index + 1 : each.targets[0]], index + 1):
                    guarded = replace(skipped.instruction, guard=each.instruction.guard)
                    body[at] = replace(skipped, instruction=guarded, reads=skipped.reads + each.reads)
            elif each.instruction.opcode.startswith(("bra", "brx", "ret", "exit", "trap", "call")):
                starts |= {index + 1, *each.targets}
        for start, stop in itertools.pairwise(sorted(starts)):
            label, nodes = self._label(start), self._lowered(body[start:stop])
            if body[stop - 1].targets == (start,) and self._unrolls(body[start:stop], nodes):
                rest = f"{label}.rest"
                yield label, [_Node("BRA", 0, guarded=True, operands=rest)]
                turns = nodes[:-1] * (16 if sum(bool(node.opcode) for node in nodes) <= _TINY_LOOP else 4)
                yield f"{label}.long", self._renamed([*turns, replace(nodes[-1], operands=f"{label}.long")])
                yield f"{label}.done", [_Node("BRA", 0, guarded=True, operands=self._label(stop))]
                label, nodes = rest, [*nodes[:-1], replace(nodes[-1], operands=rest)]
            yield label, self._renamed(nodes)
        yield self._label(len(body)), [_Node(self._return, 0)]

    @property
    def _return(self) -> str:
        return "EXIT" if self._function.is_entry else "RET"

    def _label(self, index: int, function: str = "") -> str:
        return f"${function or self._function.name}.{index}"

    def _skips_little(self, index: int) -> bool:
        """Whether this is a branch that becomes a guard on each of the few instructions that it skips."""
        branch = self._body[index]
        skipped = range(index + 1, branch.targets[0] if len(branch.targets) == 1 and branch.falls_through else 0)
        if not 0 < len(skipped) <= 2 * _GUARDED or not self._targets.isdisjoint(skipped):
            return False
        opcodes = [opcode for at in skipped for opcode in self._opcodes(self._body[at])]
        return len(opcodes) <= _GUARDED and not any(x in _JUMPS or _ORDERED.match(x) for x in opcodes)

    def _unrolls(self, loop: list[Operation], nodes: list[_Node]) -> bool:
        """Only if it counts in fixed steps is the number of its turns known before."""
        compared = {r for guard in loop[-1].reads for each in self._writers[guard] for r in each.reads}
        counters = (
            x.instruction for x in loop if compared.intersection(x.writes) and x.instruction.opcode[:3] == "add"
        )
        counts = any(isinstance(each.operands[-1], ptx.Number) for each in counters)
        before = self._lines[max(loop[0].instruction.ptx_line - 4, 0) : loop[0].instruction.ptx_line]
        accesses = [node.opcode for node in nodes if node.space]
        reads_only = bool(accesses) and all(re.match(r"LD[GS]?\.(?!.*STRONG)", opcode) for opcode in accesses)
        return counts and reads_only and len(nodes) <= _SHORT_LOOP and "nounroll" not in "".join(before)

    def _lowered(self, block: list[Operation]) -> list[_Node]:
        merged, nodes = self._merged(block), []
        makers: dict[int, Operation] = {}
        folded: set[int] = set()
        for each in block:
            for maker in (makers[r] for r in each.reads if r in makers and self._uses[r] == 1):
                if lowering.folds(maker.instruction.opcode, each.instruction.opcode):
                    folded.add(id(maker))
                    break
            else:
                makers |= dict.fromkeys(each.writes, each)
        for index, each in enumerate(block):
            each, opcodes = merged.get(index) or (each, () if id(each) in folded else self._opcodes(each))
            source, reads = each.instruction, each.reads
            for step, opcode in enumerate(opcodes or [""], 1):
                writes = each.writes if step >= len(opcodes) else (next(self._temporaries),)
                operands = self._operands(each, opcode, itertools.islice(block, index + 1, None))
                facts = bool(source.guard), operands, ".nc" in source.opcode
                nodes.append(_Node(opcode, source.ptx_line, reads, writes, *facts))
                reads = reads if source.opcode.startswith("wmma") else writes
        return nodes

    def _opcodes(self, each: Operation) -> tuple[str, ...]:
        opcode, operands = each.instruction.opcode, each.instruction.operands
        if opcode.startswith("mov") and re.search(r"%(tid|ctaid|laneid)", each.instruction.text):
            return ("S2R",)
        if opcode.startswith("ld.const") and not self._uniform.issuperset(each.reads):
            return ("LDC",)
        if opcode.startswith("mov.b32") and isinstance(operands[1], ptx.Vector):
            return ("PRMT",)
        if opcode.startswith("ret"):
            return (self._return,)
        if opcode.startswith("call"):
            return ("CALL.REL" if self._callees(each) else "CALL.ABS",)
        if opcode.startswith(("cp.async.ca", "cp.async.cg")) and isinstance(size := operands[2], ptx.Number):
            return (f"LDGSTS.{8 * size.value}{'.BYPASS' * ('.cg' in opcode)}",)
        if re.match(r"(atom|red)\..*add\.[us]32", opcode):
            address = each.reads[0] if each.reads else None
            if address is None or address in self._uniform:  # The warp adds up first.
                return "VOTEU", *lowering.lowered(opcode)
            if "shared" in opcode and operands[-1] == ptx.Number(1):
                return ("ATOMS.POPC.INC",)
        return lowering.lowered(opcode)

    def _callees(self, call: Operation) -> list[str]:
        functions = self._module.functions
        named = [name for name in ptx.named(call.instruction.operands) if name in functions]
        return [name for name in named or functions if functions[name].body and not functions[name].is_entry]

    def _operands(self, each: Operation, opcode: str, later: Iterator[Operation]) -> str:
        """As much of them as the model reads: where it jumps, what a wait leaves pending, and where A lies."""
        source = each.instruction
        if opcode == "BRA":
            return "`" + " ".join(map(self._label, each.targets))
        if opcode == "CALL.REL":
            return " ".join(self._label(0, name) for name in self._callees(each))
        if re.fullmatch(r"(WARPGROUP\.)?DEPBAR", opcode):
            pending = next((x.value for x in source.operands if isinstance(x, ptx.Number)), 0)
            return f"SB{int('bulk' in source.opcode)}, {pending:#x}"
        if "GMMA" in opcode:
            following = (x.instruction.opcode for x in later if x.instruction.opcode.startswith("wgmma"))
            in_registers = isinstance(source.operands[1], ptx.Vector)
            return f"R0, {'R1, ' * in_registers}gdesc{', gsb0' * ('commit' in next(following, 'commit'))}"
        return ""

    def _merged(self, block: list[Operation]) -> dict[int, tuple[Operation, tuple[str, ...]]]:
        """By their places: the loads of shared memory that become one wider load, and those that it stands for."""
        runs: dict[object, dict[int, int]] = defaultdict(dict)
        stores, versions, found = 0, Counter[int](), dict[int, tuple[Operation, tuple[str, ...]]]()
        for index, each in enumerate(block):
            opcode, address = each.instruction.opcode, each.instruction.operands[-1:]
            stores += opcode.startswith(("st.", "bar", "atom", "red", "mbarrier", "cp."))
            if re.fullmatch(r"ld\.shared\.[bfsu]32", opcode) and not each.instruction.guard:
                assert isinstance(address[0], ptx.Address)
                if isinstance(base := address[0].base, ptx.Name):
                    runs[base.text, stores, *(versions[r] for r in each.reads)][base.offset] = index
            versions.update(each.writes)
        for places in runs.values():
            aligned = min(map(self._alignment, block[next(iter(places.values()))].reads), default=16)
            for size, offset in itertools.product((16, 8), sorted(places)):
                group = [places.get(offset + step, -1) for step in range(0, size, 4)]
                if size <= aligned and offset % size == 0 and min(group) >= 0 and found.keys().isdisjoint(group):
                    results = tuple(register for index in group for register in block[index].writes)
                    found |= {index: (replace(block[index], reads=(), writes=()), ()) for index in group}
                    found[min(group)] = replace(block[group[0]], writes=results), (f"LDS.{8 * size}",)
        return found

    def _alignment(self, register: int, depth: int = 16) -> int:
        """A power of two up to 16 that divides its value. A loop's counter is first taken to have the most."""
        if register not in self._alignments and depth:
            self._alignments[register] = 16
            self._alignments[register] = min((self._result(each, depth) for each in self._writers[register]), default=1)
        return self._alignments.get(register, 1)

    def _result(self, each: Operation, depth: int) -> int:
        reads, name, sources = iter(each.reads), each.instruction.opcode.partition(".")[0], list[int]()
        for operand in each.instruction.operands[1:]:
            if isinstance(operand, ptx.Number) and isinstance(operand.value, int):
                value = 1 << operand.value if name == "shl" else operand.value
                sources.append(value & -value or 16)
            elif isinstance(operand, ptx.Name) and any(
                s.register_type(operand.text) for s in each.instruction.scope.chain()
            ):
                sources.append(self._alignment(next(reads), depth - 1))
            else:  # a variable, which the assembler places, or a special register
                sources.append(16 if isinstance(operand, ptx.Name) and operand.text[0] != "%" else 1)
        if name in ("mul", "mad", "shl"):
            return min(16, sources[0] * sources[1], *sources[2:])
        if name == "and":
            return min(16, max(sources))
        return min(16, *sources) if name in ("mov", "add", "sub", "or", "xor", "cvt", "cvta") else 1

    def _renamed(self, nodes: list[_Node]) -> list[_Node]:
        """All but a register's last value get names of their own, so that they can be under way together."""
        last = {register: index for index, node in enumerate(nodes) for register in node.writes}
        names: dict[int, int] = {}
        renamed = []
        for index, node in enumerate(nodes):
            reads = tuple(names.get(r, r) for r in node.reads + node.writes * node.guarded)
            names |= {r: r if last[r] == index else next(self._temporaries) for r in node.writes}
            renamed.append(replace(node, reads=reads, writes=tuple(names[r] for r in node.writes)))
        needed, kept = set[int](), []
        for node in reversed(renamed):  # Unrolling leaves comparisons that nothing reads.
            if node.space or not node.writes or any(r >= 0 or r in needed for r in node.writes):
                needed.update(node.reads)
                kept.append(node)
        return kept[::-1]


def _dependences(nodes: list[_Node]) -> list[dict[int, int]]:
    """For each, the earlier ones that it must follow, and by how many cycles."""
    writer: dict[int | str, int] = {}
    readers: dict[int | str, list[int]] = defaultdict(list)
    found = []
    for index, node in enumerate(nodes):
        spaces = "" if node.read_only else node.space
        only_reads = re.match(r"LD(?!GSTS|GDEPBAR)", node.opcode)
        before = {other: 0 for place in (*node.writes, *spaces * (not only_reads)) for other in readers.pop(place, ())}
        before |= {writer[space]: 0 for space in spaces if space in writer}
        before |= {writer[r]: nodes[writer[r]].latency for r in node.reads if r in writer}
        for place in *node.reads, *spaces * bool(only_reads):
            readers[place].append(index)
        writer |= dict.fromkeys((*node.writes, *spaces * (not only_reads)), index)
        found.append(before)
    return found


def _scheduled(nodes: list[_Node]) -> list[_Node]:
    """Of those whose operands are ready, what leads to a load of global memory goes first, and else the earliest."""
    jumps = bool(nodes) and nodes[-1].opcode in _JUMPS
    nodes, end = nodes[: len(nodes) - jumps], nodes[len(nodes) - jumps :]
    before, after = _dependences(nodes), defaultdict[int, list[int]](list)
    urgent = [node.latency == max(_VARIABLE.values()) for node in nodes]
    for index in reversed(range(len(nodes))):
        for other in before[index]:
            after[other].append(index)
            urgent[other] |= urgent[index]
    missing, issued, now = list(map(len, before)), dict[int, int](), 0
    waiting, ready = [(0, index) for index in range(len(nodes)) if not missing[index]], list[tuple[bool, int]]()
    while waiting or ready:
        now = now if ready else max(now, waiting[0][0])
        while waiting and waiting[0][0] <= now:
            index = heapq.heappop(waiting)[1]
            heapq.heappush(ready, (not urgent[index], index))
        index = heapq.heappop(ready)[1]
        issued[index], now = now, now + bool(nodes[index].opcode)
        for other in after[index]:
            missing[other] -= 1
            if not missing[other]:
                heapq.heappush(waiting, (max(issued[x] + cycles for x, cycles in before[other].items()), other))
    return [nodes[index] for index in issued] + end


def _timed(nodes: list[_Node], inherited: dict[int, int], serials: Iterator[int]) -> list[Instruction]:
    """Adds stalls and scoreboards. `inherited` has those on which each register may wait beyond its basic block."""
    boards: dict[int, int] = {}
    ready: dict[int, int] = defaultdict(int)
    found: list[Instruction] = []
    used_before: set[int] = set()  # Registers that a loop's next turn reads: a copy into one must wait for its source.
    now, open_, copied = 0, 0, 0
    for node in nodes:
        waits, start = 0, max((ready[r] for r in node.reads), default=0)
        for register in node.reads:
            waits |= boards.get(register, inherited[register])
        used_before.update(register for register in node.reads if register not in boards)
        if not node.opcode:
            boards |= dict.fromkeys(node.writes, waits)
            ready |= dict.fromkeys(node.writes, start)
            copied |= waits * (not used_before.isdisjoint(node.writes))
            continue
        waits |= copied * (node.opcode == "BRA")
        if node.guarded and node.opcode in ("BRA", "EXIT") and start:
            start += _GUARD - _FIXED[""]
        if found:
            found[-1] = replace(found[-1], stall=max(start - now, found[-1].stall))
            now += found[-1].stall
        variable = bool(node.writes) and _latency(node.opcode)[1]
        sets = (
            _COUNTED + next(serials) % _SCOREBOARDS
            if variable
            else {"LDGDEPBAR": 0, "UTMACMDFLUSH": 1}.get(node.opcode, -1)
        )
        open_ = open_ & ~waits | variable << max(sets, 0)
        boards |= dict.fromkeys(node.writes, variable << max(sets, 0))
        ready |= dict.fromkeys(node.writes, 0 if variable else now + node.latency)
        stall = _JUMP if node.opcode in ("BRA", "EXIT", "BAR.SYNC") else 1
        found.append(Instruction(node.opcode, node.operands, node.guarded, node.line, stall, sets, -1, waits))
    for register, mask in boards.items():
        inherited[register] |= mask & open_
    return found
