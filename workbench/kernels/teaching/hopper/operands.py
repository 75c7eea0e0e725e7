"""Probes of wgmma: the bytes that a descriptor names, the descriptor iterator, and one product in registers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench import layout, runtime
from workbench.kernels.build import C_TYPES, round_up
from workbench.kernels.teaching import launching
from workbench.kernels.teaching.launching import Finding
from workbench.layout import Descriptor

READ_SOURCE = Path(__file__).with_name("descriptors.cu")
WALK_SOURCE = Path(__file__).with_name("iterator.cu")
TILE_SOURCE = Path(__file__).with_name("one_tile.cu")
FIRST_ADDRESS, PROBED_BYTES = 1024, 48 * 1024
MOVES = ("reset", "advance", "step")  # `Move` in iterator.cu
_FIRST_LABEL = 0x1000  # Elements are labelled by their bits. As bf16, all labels from here on are normal numbers.


@dataclass(frozen=True)
class Read(Finding[np.ndarray]):
    """The shared address of each element (row, k) of an operand."""

    bits: int
    """The descriptor as the kernel's `make_descriptor` built it."""


def _check_width(n: int) -> None:
    if n % 8 or not 8 <= n <= 256:
        raise ValueError(f"wgmma's N is a multiple of 8 from 8 to 256, not {n}.")


def read_operand(descriptor: Descriptor, rows: int = 64, major: str = "K", *, simulate: bool = False) -> Read:
    """Find out which addresses wgmma reads for a 16-bit B of `rows` x 16. It reads an A of 64 rows in the same way."""
    _check_width(rows)
    predicted = descriptor.addresses(rows, 16, major)
    low, high = predicted.min(), predicted.max()
    if low < FIRST_ADDRESS or high >= FIRST_ADDRESS + PROBED_BYTES:
        raise ValueError(
            f"The probe owns the shared addresses from {FIRST_ADDRESS:,} to {FIRST_ADDRESS + PROBED_BYTES - 1:,}, "
            f"and this operand reaches from {low:,} to {high + 1:,}."
        )
    size = round_up(int(high) + 2 - FIRST_ADDRESS, 1024) // 2
    labels = _FIRST_LABEL + np.arange(size, dtype=np.uint16)
    arrays = labels, np.zeros(1, np.int64), np.zeros((16, rows), np.float32)
    memory, bits, out = launching.placed(*arrays, simulate=simulate)
    kernel = launching.kernel(READ_SOURCE, "read_operand", {"N": rows, "K_MAJOR": major == "K"})
    fields = descriptor.start, descriptor.leading, descriptor.stride, descriptor.swizzle
    run = kernel(1, 128, (memory, size, *fields, bits, out), 2 * size)
    elements = (runtime.to_host(out).view(np.int32).T >> 16) - _FIRST_LABEL
    return Read(predicted, FIRST_ADDRESS + 2 * elements, run, runtime.to_host(bits).view(np.uint64).item())


def walk(
    first: Descriptor, stages: int, stage_bytes: int, moves: Sequence[tuple[str, int]], *, simulate: bool = False
) -> Finding[list[Descriptor]]:
    """A `DescriptorIterator` after each move from `first`: ("reset", stage), ("advance", stage) or ("step", bytes)."""
    if not moves or any(move not in MOVES for move, _ in moves):
        raise ValueError(f"Give one or more moves, each of them {', '.join(map(repr, MOVES))} and a number.")
    predicted, at = [], first
    for move, argument in moves:
        if move == "step":
            at = at.advance(argument)
        elif not 0 <= argument < stages:
            raise ValueError(f"The stages are 0 to {stages - 1}, so there is no {move}({argument}).")
        elif move == "reset":
            at = first.advance(argument * stage_bytes)
        else:
            at = first if argument == stages - 1 else at.advance(stage_bytes)
        predicted.append(at)
    codes = np.array([(MOVES.index(move), argument) for move, argument in moves], np.int32)
    script, out = launching.placed(codes, np.zeros(len(moves), np.int64), simulate=simulate)
    kernel = launching.kernel(WALK_SOURCE, "walk", {"STAGES": stages, "STAGE_BYTES": stage_bytes})
    run = kernel(1, 1, (np.uint64(first.encode()), script, len(moves), out))
    return Finding(predicted, [Descriptor.decode(bits) for bits in runtime.to_host(out).tolist()], run)


@dataclass(frozen=True)
class Product:
    """A warpgroup's accumulators after its wgmmas."""

    atom: layout.MmaAtom
    registers: np.ndarray
    """A row for each thread."""
    run: runtime.Run

    @property
    def matrix(self) -> np.ndarray:
        """The registers, put where the atom's fragment map says that they belong."""
        matrix = np.empty(self.atom.shape_mnk[:2], np.float32)
        matrix[self.atom.coords("C")] = self.registers
        return matrix


def one_tile(
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray | float = np.nan,
    accumulate: bool = False,
    *,
    simulate: bool = False,
    source: str | None = None,
) -> Product:
    """`a` (64 x 64) times `b` (64 x N), both f16 or bf16, by four wgmmas into accumulators that start as `c`.

    The first wgmma overwrites them, unless `accumulate`. `source` is an edited text of the kernel, always simulated.
    """
    if a.shape != (64, 64) or b.ndim != 2 or len(b) != 64:
        raise ValueError(f"`a` is 64 x 64 and `b` is 64 x N, not {a.shape} and {b.shape}.")
    if a.dtype != b.dtype or a.dtype.name not in ("float16", "bfloat16"):
        raise ValueError(f"`a` and `b` are both float16 or both bfloat16, not {a.dtype} and {b.dtype}.")
    n, element = b.shape[1], C_TYPES[a.dtype.name]
    _check_width(n)
    atom = layout.atom(f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{element}.{element}", a_in_registers=False)
    assert isinstance(atom, layout.MmaAtom)
    before = np.broadcast_to(np.asarray(c, np.float32), (64, n))[atom.coords("C")]
    arrays = map(np.ascontiguousarray, (a, b.T, before))
    left, right, registers = launching.placed(*arrays, simulate=simulate or source is not None)
    maps = runtime.TensorMap(left, (64, 64), 128), runtime.TensorMap(right, (n, 64), 128)
    kernel = launching.kernel(TILE_SOURCE, "one_tile", {"N": n, "In": element}, source)
    run = kernel(1, 128, (*maps, registers, int(accumulate)), (64 + n) * 128 + 8)
    return Product(atom, runtime.to_host(registers), run)
