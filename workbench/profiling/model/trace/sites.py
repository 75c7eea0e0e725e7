"""The steps that make requests of memory, and the addresses that their lanes give."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.layout import TYPE_BITS
from workbench.profiling.model.trace.machine_code import Instruction
from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder
from workbench.sim.machine.memory import addresses
from workbench.sim.machine.program import Frame, Reader, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group

_SPACES = ("global", "shared", "local", "const", "param")
_LOADS = ("ld.", "ldu.", "ldmatrix", "wmma.load")
_STORES = ("st.", "stmatrix", "wmma.store")
_STACK_MASK = (1 << 24) - 1
_COPIES = ("cp.async.ca", "cp.async.cg")


def loads(step: Step) -> bool:
    return step.instruction.opcode.startswith(_LOADS)


def stores(step: Step) -> bool:
    return step.instruction.opcode.startswith(_STORES) and not _is_asynchronous(step)


def updates(step: Step) -> bool:
    return step.name in ("atom", "red") and not _is_asynchronous(step)


def copies(step: Step) -> bool:
    """With cp.async, as opposed to TMA."""
    return step.instruction.opcode.startswith(_COPIES)


def _is_asynchronous(step: Step) -> bool:
    return step.instruction.opcode.startswith(("st.async", "red.async"))


def space_of(step: Step) -> str | None:
    """None for a generic address. For cp.async it is that of the source."""
    parts = step.instruction.opcode.replace("::", ".").split(".")
    return "global" if copies(step) else next((part for part in parts if part in _SPACES), None)


@dataclass(frozen=True)
class Tile:
    """What a wmma instruction loads or stores, as it lies in memory."""

    rows: int
    row_bytes: int
    bits: int
    stride: Reader | None  # in elements

    def pieces(self, matrices: bool, width: int) -> Iterator[tuple[Array, Array]]:
        """For each of its machine instructions, each lane's row and its byte in that row.

        With ldmatrix a lane names one row of 16 bytes. Otherwise four lanes lie side by side, as in an mma's fragment.
        """
        lanes = np.arange(WARP)
        high = min(self.rows, 16) if matrices else 8
        row, byte = (lanes % high, lanes // high * width) if matrices else (lanes // 4, lanes % 4 * width)
        for left in range(0, self.row_bytes, WARP // high * width):
            for top in range(0, self.rows, high):
                yield top + row, (left + byte) % self.row_bytes


@dataclass(frozen=True)
class Site:
    space: str | None
    address: Reader
    registers: tuple[int, ...]  # that its addresses depend on
    #: As `Requests.of_warps` takes them. They are the machine instruction's, which may stand for several of the PTX.
    op: str
    width: int
    one_lane: bool  # the assembler has a warp add up first, and then make one atomic
    reads: Reader | None = None  # for cp.async, whether each lane reads at all
    tile: Tile | None = None
    destination: Reader | None = None  # of cp.async

    def addresses(self, m: Machine, active: Group) -> Iterator[tuple[Group, Array, int]]:
        """For each machine instruction: the lanes that take part, their addresses, and these addresses' window."""
        group = active.where(self.reads(m, active)) if self.reads else active
        if group is None:
            return
        group = Group(group.ids[group.warp_starts]) if self.one_lane else group
        places = self.address(m, group)
        if self.space == "local":  # The lanes' stacks are interleaved, so that a word of each makes one line.
            yield group, (places & _STACK_MASK) // 4 * 4 * WARP + 4 * group.lanes, addresses.LOCAL
            return
        window = addresses.SHARED if self.space in ("shared", "const") else int(places[0]) >> addresses.WINDOW_BITS
        if not (tile := self.tile):
            yield group, places, window
            return
        pitch = tile.stride(m, group).astype(np.int64) * tile.bits // 8 if tile.stride else tile.row_bytes
        for rows, offsets in tile.pieces("matrix" in self.op, self.width):
            yield group, places + rows[group.lanes] * pitch + offsets[group.lanes], window


def site(frame: Frame, step: Step, made: Sequence[Instruction]) -> Site | None:
    """`made` has the machine instructions of the step's line, of which one at least carries it out."""
    instruction, space = step.instruction, space_of(step)
    machine = next((each for each in reversed(made) if each.stands_for(instruction.opcode)), None)
    d = Decoder(frame, instruction, step.name)
    if machine and step.name == "match":  # Its unit serves constant memory too, and takes values as it takes addresses.
        value = d.source(f"s{instruction.opcode[-2:]}", d.operands[1])
        return Site("const", lambda m, g: g.spread(value(m, g)).astype(np.int64), tuple(d.reads), "const", 4, False)
    if not (machine and (loads(step) or stores(step) or updates(step) or copies(step))) or space == "param":
        return None
    one_lane = updates(step) and any(each.name in ("VOTEU", "REDUX") for each in made)
    address = d.address(space, [operand for operand in instruction.operands if isinstance(operand, ptx.Address)][-1])
    op, width = (
        "st" if stores(step) else "atom" if updates(step) and "POPC" not in machine.opcode else "ld",
        machine.width,
    )
    if machine.name in ("LDSM", "STSM"):
        op, width = f"{machine.name[:2].lower()}matrix.x{width // 4}", 16
    elif "shared::cluster" in instruction.opcode:
        op = "remote"
    elif instruction.opcode.startswith("cp.async.cg"):
        op = "past L1"
    elif space in ("local", "const"):
        op, width = "const" if space == "const" else op, 4
    reads, destination = (_reads(d), d.address("shared", d.operands[0])) if copies(step) else (None, None)
    tile = None
    if step.name == "wmma":
        tile = _tile(instruction.opcode, d.source("s32", d.operands[2]) if len(d.operands) > 2 else None)
    return Site(space, address, tuple(d.reads), op, width, one_lane, reads, tile, destination)


def _reads(d: Decoder) -> Reader | None:
    if len(d.operands) <= 3 + ("cache_hint" in d.instruction.opcode):
        return None
    register = d.register(size := d.operands[3])
    skips = register is not None and d.program.registers[register].type == "pred"
    amount = d.source("pred" if skips else "u32", size)
    return lambda m, g: g.spread(np.equal(amount(m, g), 0) == skips)


def pieces(opcode: str, machine: Instruction) -> int:
    """How many such machine instructions carry out one access of the PTX."""
    if not opcode.startswith("wmma"):
        return 1
    tile = _tile(opcode)
    return max(tile.rows * tile.row_bytes // (WARP * machine.width), 1)


def _tile(opcode: str, stride: Reader | None = None) -> Tile:
    _, _, operand, *qualifiers = opcode.split(".")
    m, n, k = map(int, re.findall(r"m(\d+)n(\d+)k(\d+)", opcode)[0])
    rows, columns = {"a": (m, k), "b": (k, n)}.get(operand, (m, n))[:: 1 if "row" in qualifiers else -1]
    bits = next(TYPE_BITS[each] for each in qualifiers if each in TYPE_BITS)
    return Tile(rows, columns * bits // 8, bits, stride)
