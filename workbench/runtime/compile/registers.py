"""A kernel's registers from its PTX alone: what each instruction reads and writes, and how many are live at once."""

import itertools
import math
import operator
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from workbench.sim import ptx

_NO_RESULT = re.compile(r"(bra|brx|call|nanosleep|stackrestore)\b|(bar|barrier)\.(?!.*red)")
_BY_LANE = re.compile(r"%(tid|lane|warpid|clock|globaltimer)")
_INDEXING = re.compile(r"ld\.param|(mov|cvta|add|sub|mul|mad|shl|shr|and|or|xor|cvt|selp|setp|bfe)\.(?!.*f(16|32|64))")
_BESIDES = 8  # the stack pointer, addresses under way, and gaps that keep vectors aligned
_KEPT_INDICES = 20  # More than these the assembler would rather compute again.
_MOST = 255


@dataclass(frozen=True)
class Operation:
    """An instruction, with its registers by number, and the instructions of its function that may follow it."""

    instruction: ptx.Instruction
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    targets: tuple[int, ...]
    falls_through: bool


def _names(operands: tuple[ptx.Operand, ...]) -> Iterator[str]:
    yield from ptx.named(operands)
    for each in operands:
        if isinstance(each, ptx.Vector | ptx.Address):
            yield from _names(each.items if isinstance(each, ptx.Vector) else each.coordinates)


def operations(function: ptx.Function) -> tuple[list[Operation], list[str]]:
    """A function's body, and the type of each of its registers."""
    numbers: dict[tuple[ptx.Scope, str], int] = {}
    types: list[str] = []

    def registers(operands: tuple[ptx.Operand, ...], scopes: list[ptx.Scope]) -> tuple[int, ...]:
        found = []
        for name in _names(operands):
            if scope := next((scope for scope in scopes if scope.register_type(name)), None):
                if (scope, name) not in numbers:
                    numbers[scope, name] = len(types)
                    types.append(str(scope.register_type(name)))
                found.append(numbers[scope, name])
        return tuple(found)

    body = []
    for each in function.body or ():
        scopes, name = each.scope.chain(), each.opcode.partition(".")[0]
        results = int(
            any(not isinstance(x, ptx.Address) for x in each.operands[:1]) and not _NO_RESULT.match(each.opcode)
        )
        writes = registers(each.operands[:results], scopes)
        reads = registers((*each.operands[results:], *filter(None, [each.guard])), scopes) + writes * (name == "wgmma")
        goes_on = bool(each.guard) or name not in ("bra", "brx", "ret", "exit", "trap")
        body.append(Operation(each, reads, writes, each.targets(), goes_on))
    return body, types


def indices(body: list[Operation], by_lane: bool) -> set[int]:
    """The registers that follow from parameters and the block's index alone, or `by_lane` from the thread's too."""
    readers: dict[int, list[Operation]] = defaultdict(list)
    for each in body:
        for register in each.reads:
            readers[register].append(each)
    found = {register for each in body for register in each.writes}
    pending = [each for each in body if not _INDEXING.match(each.instruction.opcode)]
    pending += [each for each in body if not by_lane and _BY_LANE.search(each.instruction.text)]
    while pending:
        for register in found.intersection(pending.pop().writes):
            found.remove(register)
            pending += readers[register]
    return found


def _pressure(function: ptx.Function) -> int:
    """The most 32-bit registers that are live at once. A set of them is a mask, with a bit for each 16 bits."""
    body, types = operations(function)
    uniform = indices(body, by_lane=False)  # A warp keeps these once, in registers of another kind.
    sizes = [0 if kind == "pred" or r in uniform else -(-ptx.type_bytes(kind) // 2) for r, kind in enumerate(types)]
    masks = [(1 << size) - 1 << end - size for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]
    reads = [sum(masks[r] for r in set(each.reads)) for each in body]
    kills = [0 if each.instruction.guard else sum(masks[r] for r in set(each.writes)) for each in body]
    live, changed = [0] * (len(body) + 1), True
    while changed:
        changed = False
        for index in reversed(range(len(body))):
            after = live[index + 1] if body[index].falls_through else 0
            for target in body[index].targets:
                after |= live[target]
            if (before := after & ~kills[index] | reads[index]) != live[index]:
                live[index], changed = before, True
    written = itertools.accumulate((sum(masks[r] for r in set(each.writes)) for each in body), operator.or_)
    cheap, held = sum(masks[r] for r in indices(body, by_lane=True)), map(operator.and_, live[1:], written)
    halves = ((mask & ~cheap).bit_count() + min((mask & cheap).bit_count(), 2 * _KEPT_INDICES) for mask in held)
    return max(halves, default=0) // 2


def _limit(entry: ptx.Function) -> int:
    """The most that a thread may have under the kernel's launch bounds."""
    bounds = entry.directives
    warps = -(-math.prod(bounds.get("maxntid") or bounds.get("reqntid") or (1,)) // 32)
    each_scheduler = -(-warps * bounds.get("minnctapersm", (1,))[0] // 4)
    return min(_MOST, 512 // each_scheduler // 8 * 8, *bounds.get("maxnreg", ()))


def _wanted(text: str, entry: str) -> int:
    module = ptx.parse(text)
    callees = (_pressure(function) for function in module.functions.values() if not function.is_entry)
    return _pressure(module.entry(entry)) + max(callees, default=0) + _BESIDES


@lru_cache(maxsize=64)
def estimated_registers(text: str, entry: str) -> int:
    """About how many registers the assembler would give a thread of this kernel, where there is no assembler."""
    limit = _limit(ptx.signature(text, entry))
    return limit if "setmaxnreg" in text else min(_wanted(text, entry), limit)  # Warps that trade them start with all.
