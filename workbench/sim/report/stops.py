"""Stopping at a source line, to look at a warp's registers and its block's shared memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

import numpy as np
from numpy.typing import DTypeLike

from workbench.sim.faults import refuses_briefly
from workbench.sim.machine.events import Issue
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Shape
from workbench.sim.ptx.names import readable
from workbench.sim.ptx.rounding import FORMATS
from workbench.sim.ptx.types import DTYPES
from workbench.sim.source import Location


@dataclass(frozen=True)
class Stop:
    """Stop just before a warp runs a line for the `visit`th time. `block` is a linear index in the grid.

    `file` names a header; without it, the line is in the kernel's own file.
    """

    line: int
    block: int = 0
    warp: int = 0
    visit: int = 1
    file: str | None = None


@dataclass(frozen=True, eq=False)
class RegisterValue:
    """A register in the 32 lanes, typed as the instruction that last wrote it suggests."""

    name: str
    values: Array
    location: Location
    instruction: str


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A warp's registers and its block's shared memory, at a `Stop`."""

    stop: Stop
    location: Location
    active: Array  # the lanes that are about to run the line
    registers: list[RegisterValue]  # in the order in which they were last written
    shared: Array  # the block's bytes, indexed by shared address
    written: Array  # which of those bytes hold a defined value
    variables: dict[str, tuple[int, int]] = field(default_factory=dict)  # name -> address, size

    @refuses_briefly
    def array(self, name: str, dtype: DTypeLike) -> Array:
        """A __shared__ variable's contents."""
        if name not in self.variables:
            raise KeyError(
                f"The kernel has no shared variable {name!r}. It has: {', '.join(self.variables) or 'none'}."
            )
        start, size = self.variables[name]
        return self.shared[start : start + size - size % np.dtype(dtype).itemsize].view(dtype)


class Stopped(Exception):
    """Ends the launch."""


class Stopper:
    def __init__(self, stop: Stop, program: Program, shape: Shape) -> None:
        self.stop = stop
        self.snapshot: Snapshot | None = None
        numbers = stop.line, stop.block, stop.warp, stop.visit
        if not all(isinstance(number, int | np.integer) for number in numbers):
            raise ValueError(f"`stop` is a line's number, or a sim.Stop of whole numbers, not {stop}.")
        blocks, warps = int(np.prod(shape.grid)), -(-int(np.prod(shape.block)) // WARP)
        if not (0 <= stop.block < blocks and 0 <= stop.warp < warps and stop.visit >= 1):
            raise ValueError(
                f"{stop} is outside the launch: it has {blocks} blocks of {warps} warps, and visits count from 1."
            )
        locations = [i.location for function in program.functions for i in function.body or ()]
        self._file = PurePath(stop.file or locations[0].outermost.file).name
        lines = {f.line for location in locations for f in location.frames if PurePath(f.file).name == self._file}
        if not lines:
            files = sorted({PurePath(f.file).name for location in locations for f in location.frames})
            raise ValueError(f"No instruction comes from {self._file}. They come from: {', '.join(files)}.")
        if stop.line not in lines:
            nearest = sorted(sorted(lines, key=lambda line: abs(line - stop.line))[:3])
            raise ValueError(
                f"Line {stop.line} of {self._file} compiled to no instruction. The nearest that did: {nearest}."
            )
        # A compiler moves parts of a loop's line in front of the loop. Later visits are those of what it left inside.
        loops = program.loops() if stop.visit > 1 else []
        self._looping = {s for s in program.steps if loops and self._is_at(s) and any(s.rank in loop for loop in loops)}
        self._first: Step | None = None
        self.visits = 0
        self._writers: dict[int, Step] = {}

    def _is_at(self, step: Step) -> bool:
        frames = step.instruction.location.frames
        return any(frame.line == self.stop.line and PurePath(frame.file).name == self._file for frame in frames)

    def subscribe(self, m: Machine) -> None:
        m.subscribe(Issue, partial(self._visit, m))

    def _visit(self, m: Machine, event: Issue) -> None:
        threads, stop, step, group = m.threads, self.stop, event.step, event.group
        mine = (threads.block_number[group.index] == stop.block) & (threads.in_block[group.index] // WARP == stop.warp)
        if not mine.any():
            return
        if self._first is None and (step in self._looping if self._looping else self._is_at(step)):
            self._first = step
        self.visits += step is self._first
        if self.visits == stop.visit:
            self.snapshot = self._take(m, step, group.ids[mine])
            raise Stopped
        for register in step.writes:
            self._writers.pop(register, None)
            self._writers[register] = step

    def _take(self, m: Machine, step: Step, ids: Array) -> Snapshot:
        lanes = np.arange(WARP) + ids[0] // WARP * WARP
        registers = [
            RegisterValue(
                m.program.registers[number].name,
                _typed(m.registers[number][lanes], writer),
                writer.instruction.location,
                writer.instruction.text,
            )
            for number, writer in self._writers.items()
        ]
        start = int(m.threads.block[ids[0]]) * m.shared.stride
        block = slice(start, start + m.shared.size)
        written = np.ones(m.shared.size, bool) if m.shared.undefined is None else m.shared.undefined[block] == 0
        variables = {readable(v.name): (at, v.size or m.launch.shared_mem) for v, at in m.program.shared.items()}
        shared = m.shared.data[block].copy()
        return Snapshot(
            self.stop, step.instruction.location, np.isin(lanes, ids), registers, shared, written, variables
        )


def _typed(bits: Array, writer: Step) -> Array:
    kind = next((q for q in writer.instruction.opcode.split(".") if q in DTYPES), "pred")
    if bits.dtype == bool or DTYPES[kind].itemsize != bits.itemsize:
        return bits
    if kind == "b32":  # clang loads and moves floats as plain bits. An index seldom looks like a float of a usual size.
        sizes = np.abs(bits.view(np.float32)[bits != 0])
        kind = "f32" if sizes.size and ((sizes > 1e-12) & (sizes < 1e12)).all() else kind
    return bits.view(FORMATS[kind].dtype if kind in FORMATS else DTYPES[kind])
