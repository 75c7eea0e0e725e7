"""Follows the bits of memory and registers that nothing wrote, and says when they reach a result.

They are part of the machine's state, like the values that they shadow: only an instruction knows where it moves a byte.
Whether a use is a fault is for a subscriber to `UndefinedUse` to say.

A register that holds such bits has a mask. To carry masks through an instruction, it is run again with other values
in those bits: whatever changes in its results is undefined. So `x & 0`, an unselected operand and an unused row of an
`mma` all come out clean, with no rule for each instruction.

On their way to and from memory, bytes travel with their *undefined bits*: an int64 for each, 0 if it is defined.
Otherwise its low byte marks the undefined bits, and the rest names their origin, the load that first read them.

Global memory keeps only a mark on each unwritten byte. A kernel may move such bytes, as when it copies a buffer that is
half full, and the marks go with them. Any other undefined bits that get there are a result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from workbench.sim import ptx
from workbench.sim.faults import KernelFault
from workbench.sim.machine.events import UndefinedUse
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.memory.storage import BlockMemory, gather
from workbench.sim.machine.program import Frame, Jumps, Step
from workbench.sim.machine.pure_branches import PureBranch, pure_branch
from workbench.sim.machine.threads import Array, Group

if TYPE_CHECKING:
    from workbench.sim.machine.state import Machine

# Zero, NaN, and in every float format a huge value of each sign.
_PATTERNS = np.array([0, 2**64 - 1, 0x7B7B7B7B7B7B7B7B, 0xF5F5F5F5F5F5F5F5], np.uint64)
# An origin is: (step + 1) << 42 | thread << 27 | the address inverted << 8, so that the greatest is the first byte's.
_STEP, _THREAD, _ADDRESS = 42, 27, (1 << 19) - 1
_IN_A_REGISTER = _ADDRESS - 1  # as an origin's address
_TENSOR = 1 << 18  # in an origin's address, where no shared one reaches: the rest is a cell of tensor memory
_MOVED = 1 << 41  # in an origin: the bits come from global memory, and only these instructions have handled them
_MOVES = ("mov", "cvt", "prmt", "selp", "shfl", "movmatrix", "and", "or", "lop3", "shl", "shr", "shf", "bfe", "bfi")
_USES = {"atom": "an atomic operation", "red": "an atomic operation", "multimem": "a multimem instruction"}


def with_origins(origins: Array, bits: Array | int = 255) -> Array:
    """Undefined bits in their travelling form: these `bits` of each byte that has an origin."""
    return np.where((origins != 0) & (bits != 0), origins & ~255 | bits, 0)


def of_each(undefined: Array, size: int) -> Array:
    """The greatest of every `size` bytes' undefined bits. NumPy's own `max` is slow along so short an axis."""
    return reduce(np.maximum, undefined.reshape(-1, size).T)


def computed(undefined: Array) -> Array:
    """The same undefined bits or origins, for a result of arithmetic."""
    return undefined & ~_MOVED


class Undefined:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.masks: dict[int, Array] = {}
        self._origins: dict[int, Array] = {}
        #: By the step where they end: the pure branches being taken on undefined bits, with each thread's origin.
        self.branches: dict[int, dict[PureBranch, Array]] = {}
        self._made: list[tuple[int, Group, Array]] | None = None  # what `make` must hold back during the trials
        self._in_branch = np.zeros(machine.threads.count, bool)
        # What an origin has no room for: the steps that found such bits in local memory, and for those that did so in
        # global memory, each thread's latest address.
        self._local_loads: set[Step] = set()
        self._global_loads: dict[Step, Array] = {}

    def mask(self, register: int | None, group: Group) -> Array | None:
        mask = self.masks[register][group.index] if register in self.masks else None
        return mask if mask is not None and mask.any() else None

    def load(self, memory: BlockMemory | Region, offsets: Array, width: int, threads: Array) -> Array | None:
        """The undefined bits of `width` bytes at each offset, as the present step reads them, if there are any."""
        if memory.undefined is None:
            return None
        undefined = gather(memory.undefined, offsets, width)
        if not undefined.view(f"u{min(width, 8)}").any():
            return None
        if isinstance(memory, Region):
            return self.from_global(undefined, threads, memory.origin + offsets)
        if memory is self.machine.local:
            self._local_loads.add(self.machine.step)
        where = offsets[:, None] + np.arange(width)
        reader = (self.machine.step.index + 1) << _STEP | threads[:, None] << _THREAD
        address = where % memory.stride
        fresh = reader | (_ADDRESS - (_TENSOR | address >> 2 if memory.space == "tensor" else address)) << 8
        inherited = 0 if memory.origins is None else memory.origins[where]
        return with_origins(np.where(inherited, inherited, fresh), undefined)

    def from_global(self, marks: Array, threads: Array, places: Array) -> Array:
        """The undefined bits for rows of marks, which `threads` read in the present step from `places` on."""
        m, rows = self.machine, np.flatnonzero(marks.any(axis=1))[::-1]
        if m.step not in self._global_loads:
            self._global_loads[m.step] = np.zeros(m.threads.count, np.int64)
        self._global_loads[m.step][threads[rows]] = places[rows] + marks[rows].argmax(axis=1)
        return with_origins((m.step.index + 1) << _STEP | _MOVED | threads[:, None] << _THREAD, marks)

    def store(self, undefined: Array, threads: Array, region: Region, starts: Array) -> Callable[[], None]:
        """These bytes, a row for each of `threads`, are going to global memory. Call the result once they are there."""
        places = starts.reshape(*undefined.shape[:-1], 1) + np.arange(undefined.shape[-1])
        moved = (undefined & _MOVED != 0) & region.may_be_unwritten
        results = self.machine.launch.memory.without_padding(np.where(moved, 0, undefined), places)
        self.reach(results, threads, "a store to global memory")
        offsets = places[moved & (undefined & 255 == 255)] - region.origin
        return lambda: region.spoil(offsets) if len(offsets) else None

    def reach(self, undefined: Array | None, threads: Array, what: str) -> None:
        """These bytes, a row for each of `threads`, are used for `what`."""
        if undefined is not None and len(found := np.flatnonzero(undefined)):
            self._reach(int(undefined.flat[found[0]]), int(threads[found[0] * len(threads) // undefined.size]), what)

    def make(self, register: int, group: Group, lanes: Array) -> None:
        """The present step, a shuffle, gives these threads the values of `lanes` that take no part in it."""
        origins = (self.machine.step.index + 1) << _STEP | group.ids << _THREAD | (_ADDRESS - lanes) << 8
        if self._made is None:
            self._spoil(register, group, origins)
        else:
            self._made = [(register, group, origins)]

    def enter(self, frame: Frame, group: Group) -> None:
        """A function starts, and its local arrays hold whatever was there."""
        m = self.machine
        for variable, start in frame.locals.items():
            for shadow, value in ((m.local.undefined, 255), (m.local.origins, 0)):
                if shadow is not None and variable.space == "local":
                    shadow.reshape(m.threads.count, -1)[group.index, start : start + variable.size] = value

    def unset(self, here: Step, group: Group) -> None:
        for register, step in here.unsets if self.machine.checked else ():
            origins = (step.index + 1) << _STEP | group.ids << _THREAD | (_ADDRESS - _IN_A_REGISTER) << 8
            self._spoil(register, group, origins)

    def origin_of(self, registers: tuple[int, ...], group: Group) -> Array:
        origins = np.zeros(group.size, np.int64)
        for register in registers:
            if (mask := self.mask(register, group)) is not None:
                origins = np.where(mask != 0, self._origins[register][group.index], origins)
        return np.where(origins == 0, origins.max(), origins)  # shuffles and mma take bits from other lanes

    def set(self, register: int, group: Group, mask: Array | None, origin: Array | int = 0) -> None:
        if mask is not None and mask.any():
            if register not in self.masks:
                self.masks[register] = np.zeros_like(self.machine.registers[register])
                self._origins[register] = np.zeros(self.machine.threads.count, np.int64)
            self.masks[register][group.index], self._origins[register][group.index] = mask, origin
        elif register in self.masks:
            self.masks[register][group.index] = 0
            if not self.masks[register].any():
                del self.masks[register], self._origins[register]

    def run(self, step: Step, group: Group) -> Jumps | None:
        """Run a step that touches a register with a mask."""
        tainted = {r: mask for r in step.reads if r != step.guard and (mask := self.mask(r, group)) is not None}
        if step.name == "mov" and tainted and self._is_copy(step):
            step.run(self.machine, group)
            self.set(step.writes[0], group, tainted[step.reads[0]], self._origins[step.reads[0]][group.index])
            return None
        if step.pure and tainted:
            self._propagate(step, group, tainted)
            return None
        if step.name == "ld" and tainted:
            self._load_from_anywhere(step, group, tainted)
            return None
        for register in tainted.keys() - step.payload:
            self.use(register, group, _USES.get(step.name, "an address or a decision"))
        for register in set(step.writes).difference(step.payload):
            self.set(register, group, None)
        return step.run(self.machine, group)

    def use(self, register: int, group: Group, what: str) -> None:
        for thread in self._holders(register, group)[:1].tolist():
            self._reach(int(self._origins[register][thread]), thread, what)

    def decide(self, step: Step, guard: int, group: Group) -> None:
        """A step's guard has undefined bits. If it chooses only between computations, their results are undefined."""
        m, ids = self.machine, self._holders(guard, group)
        way = None
        if step.name == "bra":
            way = pure_branch(m.program, step)
        elif step.pure and not step.gate:
            way = PureBranch(step.index + 1, frozenset(step.writes))
        if way is None:
            self.use(guard, group, "a decision")
        elif len(ids):
            origins = self.branches.setdefault(way.join, {}).setdefault(way, np.zeros(m.threads.count, np.int64))
            origins[ids], self._in_branch[ids] = self._origins[guard][ids], True

    def rejoin(self, step: Step, group: Group) -> None:
        ways = self.branches[step.index]
        for way, origins in list(ways.items()):
            if back := group.where(origins[group.index] != 0):
                for register in way.writes:
                    self._spoil(register, back, origins[back.index])
                origins[back.index], self._in_branch[back.index] = 0, False
            if not origins.any():
                del ways[way]
        if not ways:
            del self.branches[step.index]

    def _is_copy(self, move: Step) -> bool:
        operands = move.instruction.operands
        return len(move.reads) == 1 and all(isinstance(x, ptx.Name) and not x.negated for x in operands)

    def _holders(self, register: int, group: Group) -> Array:
        """The threads in which a register has undefined bits. Those in a pure branch have been dealt with."""
        mask = self.mask(register, group)
        return group.ids[:0] if mask is None else group.ids[(mask != 0) & ~self._in_branch[group.index]]

    def _reach(self, origin: int, user: int, what: str) -> None:
        m = self.machine
        load, thread = m.program.steps[(origin >> _STEP) - 1], (origin & _MOVED - 1) >> _THREAD
        space, address = "local" if load in self._local_loads else "shared", ~origin >> 8 & _ADDRESS
        if address == _ADDRESS and load in self._global_loads:
            space, address = "global", int(self._global_loads[load][thread])
        elif address == _IN_A_REGISTER:
            space = "register"
        elif space == "shared" and address & _TENSOR:
            space, address = "tensor", address ^ _TENSOR
        m.emit(UndefinedUse(user, what, load, thread, space, address))

    def _load_from_anywhere(self, step: Step, group: Group, tainted: dict[int, Array]) -> None:
        """A look-up in a table by an undefined index gives an undefined value."""
        origins, lost = self.origin_of(step.reads, group), np.any([mask != 0 for mask in tainted.values()], axis=0)
        first = int(np.argmax(lost))
        for register in step.writes:
            self.set(register, group, None)
        try:
            step.run(self.machine, group)
        except KernelFault:
            self._reach(int(origins[first]), int(group.ids[first]), "an address")
            raise
        for register in step.writes:
            self._spoil(register, Group(group.ids[lost]), origins[lost])

    def _spoil(self, register: int, group: Group, origins: Array) -> None:
        ones = ~np.zeros(group.size, self.machine.program.registers[register].dtype)
        self.set(register, group, ones, computed(origins))

    def _propagate(self, step: Step, group: Group, tainted: dict[int, Array]) -> None:
        m, index = self.machine, group.index
        origin = self.origin_of(step.reads, group)
        origin = origin if step.name in _MOVES else computed(origin)
        before = {r: m.registers[r][index].copy() for r in step.touches}
        outcomes, handlers, self._made = [], m.handlers, []
        for pattern in (*_PATTERNS, None):  # last of all, the real values
            for register, values in before.items():
                mask = tainted.get(register)
                if mask is not None and pattern is not None:
                    values = values & ~mask | pattern.astype(values.dtype) & mask
                m.registers[register][index] = values
            m.handlers = handlers if pattern is None else defaultdict(list)  # a trial emits no event
            step.run(m, group)
            outcomes.append([m.registers[r][index].copy() for r in step.writes])

        # A comparison can give one answer for every pattern and another for some value that was not tried.
        compared = np.any([mask != 0 for mask in tainted.values()], axis=0) if step.name in ("setp", "set") else None
        for register, results in zip(step.writes, zip(*outcomes, strict=True), strict=True):
            changed = np.bitwise_or.reduce([result ^ results[-1] for result in results[:-1]])
            self.set(register, group, changed if compared is None else changed | compared, origin)
        for made in self._made:
            self._spoil(*made)
        self._made = None
