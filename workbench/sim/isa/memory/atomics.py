"""atom and red. Threads that meet at one address take their turns in the order of their numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.payload import Loaded, Stored, vector_length
from workbench.sim.machine.events import Access
from workbench.sim.machine.memory import access
from workbench.sim.machine.memory.storage import gather, scatter
from workbench.sim.machine.program import Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group, run_starts
from workbench.sim.ptx.rounding import FORMATS, Format
from workbench.sim.ptx.types import BITS, DTYPES, FLOATS, INTEGERS, Unsupported

_INTEGER: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: old + (old == expected).all(axis=1, keepdims=True) * (new - old),
}
_FLOAT: dict[str, Callable[..., Array]] = {"add": np.add, "min": np.fmin, "max": np.fmax}
_STRIDES = {"inc": 1, "dec": -1}
OPERATIONS = tuple(_INTEGER)


@dataclass(frozen=True)
class Update:
    """A read-modify-write of one type."""

    operation: str
    kind: str

    def __post_init__(self) -> None:
        if self.kind in FLOATS and self.operation not in _FLOAT:
            raise Unsupported(f"there is no .{self.operation} of floats")

    @property
    def width(self) -> int:
        return DTYPES[self.kind].itemsize

    def apply(self, data: Array, offsets: Array, operands: list[Array], flushes: bool = False) -> Array:
        """Update `data` at each offset with (n, bytes) operands, and return the bytes that each found there."""
        number = FORMATS.get(self.kind.removesuffix("x2"))
        dtype, width = number.raw if number else DTYPES[self.kind], operands[0].shape[1]
        order = np.argsort(offsets, kind="stable")
        starts = np.flatnonzero(run_starts(offsets[order]))
        counts, targets = np.diff(starts, append=len(order)), offsets[order[starts]]
        operands = [operand.view(dtype)[order] for operand in operands]
        current, found = gather(data, targets, width).view(dtype), np.empty_like(operands[0])
        combine = _INTEGER[self.operation] if number is None else partial(self._combine_floats, number, flushes)

        def in_turns(rows: Array, old: Array) -> Array:
            return combine(old, *(operand[rows] for operand in operands)).astype(dtype, copy=False)

        if 4 * len(starts) < counts.max():
            for i, (start, count) in enumerate(zip(starts.tolist(), counts.tolist(), strict=True)):
                rows = np.arange(start, start + count)
                running = self._run(current[i], operands[0][rows], rows, in_turns, number)
                found[order[rows]], current[i] = running[:-1], running[-1]
        else:
            for turn in range(counts.max()):
                busy = np.flatnonzero(counts > turn)
                rows, old = starts[busy] + turn, current[busy]
                found[order[rows]], current[busy] = old, in_turns(rows, old)
        scatter(data, targets, current.view(np.uint8))
        return found.view(np.uint8)

    def _combine_floats(self, number: Format, flushes: bool, old: Array, operand: Array) -> Array:
        flush = number.flush if flushes else np.asarray
        values = flush(number.decode(old)), flush(number.decode(operand))
        return number.encode(flush(_FLOAT[self.operation](*values)))

    def _run(
        self, first: Array, values: Array, rows: Array, update: Callable[[Array, Array], Array], number: Format | None
    ) -> Array:
        """What one address holds before each of `rows` updates it, and at the end.

        The whole run is guessed, by NumPy's own arithmetic where it has the operation. `update` then checks every
        turn at once, and the guess starts again after the first that was wrong, as a flushed subnormal would be.
        """
        operation = _FLOAT[self.operation] if number else _INTEGER[self.operation]
        running, done, length = np.vstack([first, values]), 0, len(rows)
        while done < len(rows):
            guess = running[done : done + length + 1]
            guess[1:] = values[done : done + length]
            if isinstance(operation, np.ufunc):
                numbers = guess.view(number.dtype) if number else guess
                operation.accumulate(numbers, dtype=numbers.dtype, out=numbers)
                if number:
                    guess[1:] = number.canonical(guess[1:], np.isnan(numbers[1:]))
            elif self.operation != "exch":
                guess[1:] = guess[0] + np.arange(1, len(guess))[:, None] * _STRIDES.get(self.operation, 0)
            right = update(rows[done : done + length], guess[:-1])
            wrong = np.flatnonzero((right != guess[1:]).any(axis=1))
            count = int(wrong[0]) + 1 if len(wrong) else len(right)
            guess[1 : count + 1] = right[:count]
            done, length = done + count, 2 * count + 16
        return running


@instruction("atom", "red")
def atomic(d: Decoder) -> Step:
    """Integers, floats, vectors and `.b128`. Float sums depend on the order, which the hardware does not fix."""
    space, semantics = d.space("global", "shared", "shared::cluster"), d.semantics("relaxed", "gpu")
    d.flag("noftz")
    kind, count = d.require(*BITS, *INTEGERS, *FLOATS, "b128"), vector_length(d)
    update = Update(d.require("cas", "exch"), "b64") if kind == "b128" else Update(d.require(*OPERATIONS), kind)
    loaded = Loaded(d, kind, d.items(count)) if d.name == "atom" else None
    address = d.address(space)
    operands = [Stored(d, kind, d.items(count)) for _ in range(2 if update.operation == "cas" else 1)]
    d.cache_hints()
    width = operands[0].width

    def run(m: Machine, g: Group) -> None:
        values = [operand.get(m, g)[0] for operand in operands]
        for request in access.resolve(m, g, space, address(m, g), width, "updates"):
            memory, in_shared = request.memory, request.memory is m.shared
            m.emit(Access("update", request, semantics, "st"))
            # A float32 sum in global memory flushes subnormals, and one in shared memory does not.
            flushes = update.kind == "f32" and not in_shared
            found = update.apply(memory.data, request.offsets, [v[request.positions] for v in values], flushes)
            changed = not np.array_equal(found, gather(memory.data, request.offsets, width))
            m.effects += changed
            m.polled |= not changed or update.operation in ("cas", "exch")
            undefined = access.undefined_bits(m, request)
            if undefined is not None and update.operation != "exch" and not in_shared:
                m.undefined.reach(undefined, request.threads, "an atomic operation")
                undefined = None
            if update.operation == "exch" or (memory.undefined is not None and not in_shared):
                memory.store(request.offsets, gather(memory.data, request.offsets, width))
            if loaded:
                loaded.set(m, request.group, found, undefined)

    return d.step(run)
