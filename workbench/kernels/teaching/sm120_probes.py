"""Single SM120 instructions on chosen registers: on such a card if there is one, and in the simulator if not."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from workbench import formats, layout
from workbench.kernels.build import build
from workbench.kernels.ops.sm120.config import KINDS
from workbench.kernels.teaching.launching import launch
from workbench.runtime import Kernel

SOURCE = Path(__file__).with_name("sm120_probe.cu")
REGISTERS = np.dtype(
    [(name, np.uint32, (4,)) for name in "dab"] + [(name, np.uint32) for name in ("sfa", "sfb", "metadata", "unused")]
)
"""What one lane starts with."""

SCALED_KINDS = {name: kind for name, kind in KINDS.items() if kind.scales}

Selectors = tuple[int, int, int, int]
"""The byte and the thread for A's scales, then for B's."""


def kernel_of(statement: str, arch: str = "sm_120a") -> Kernel:
    """The probe around one C++ statement, which reads the registers `r` and leaves its result in `r.d`."""
    return build(SOURCE, "probe", {}, arch, "probe", {"statement.cuh": statement})


def arguments(registers: np.ndarray, selectors: Selectors = (0, 0, 0, 0)) -> list[np.ndarray]:
    """The probe's arguments, for (experiments, 32) `REGISTERS`. The last will hold four words for each lane."""
    return [registers.view(np.uint32), np.array(selectors, np.int16), np.zeros((*registers.shape, 4), np.uint32)]


def run(
    statement: str, registers: np.ndarray, selectors: Selectors = (0, 0, 0, 0), arch: str = "sm_120a"
) -> tuple[np.ndarray, str]:
    """Each lane's four words after the statement, and where it ran."""
    *inputs, results = arguments(registers, selectors)
    where = launch(kernel_of(statement, arch), len(registers), 32, inputs, [results])
    return results, where


def mma_statement(kind: str, a: str = "e2m1", b: str = "e2m1") -> str:
    scales = "{r.sfa, s.byte_a, s.thread_a}, {r.sfb, s.byte_b, s.thread_b}"
    return f"instructions::mma<{kind}, {a}, {b}>(r.d, r.a, r.b, {scales});"


def ldmatrix_statement(bits: int) -> str:
    return f"instructions::ldmatrix_unpack_x4<{bits}>(r.result, row);"


def atom(kind: str, a: str = "e2m1", b: str = "e2m1") -> layout.MmaAtom:
    """The instruction's entry in the table of atoms."""
    if kind == "f8f6f4":
        return cast(layout.MmaAtom, layout.atom(f"mma.sync.aligned.kind::f8f6f4.m16n8k32.row.col.f32.{a}.{b}.f32"))
    if kind not in SCALED_KINDS:
        raise ValueError(f"A kind is f8f6f4, {', '.join(SCALED_KINDS)}, not {kind!r}.")
    k, count, scale = SCALED_KINDS[kind]
    qualifiers = f"kind::{kind}.block_scale.scale_vec::{count}X.m16n8k{k}"
    return cast(layout.MmaAtom, layout.atom(f"mma.sync.aligned.{qualifiers}.row.col.f32.{a}.{b}.f32.{scale}"))


def check_selectors(kind: str, operand: str, byte: int, thread: int) -> None:
    if kind not in SCALED_KINDS or operand not in ("A", "B"):
        raise ValueError(f"Scales belong to 'A' or 'B' of {', '.join(SCALED_KINDS)}, not to {operand!r} of {kind!r}.")
    count = SCALED_KINDS[kind].scales
    if byte not in range(0, 4, count):
        allowed = " or ".join(map(str, range(0, 4, count)))
        raise ValueError(
            f"{kind} reads {count} of a register's 4 bytes, so its byte selector is {allowed}, not {byte}."
        )
    if thread not in range(2 if operand == "A" else 4):
        needs = (
            "two lanes of each quad, so its thread selector is 0 or 1"
            if operand == "A"
            else "one lane of each quad, 0 to 3"
        )
        raise ValueError(f"{operand} takes {needs}, not {thread}.")


def scale_sources(kind: str, operand: str, byte: int = 0, thread: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The lane and its register's byte that give each scale, by the PTX ISA: (rows of A or columns of B, blocks)."""
    check_selectors(kind, operand, byte, thread)
    row, block = np.indices((16 if operand == "A" else 8, SCALED_KINDS[kind].scales))
    return 4 * (row % 8) + (2 * thread + row // 8 if operand == "A" else thread), byte + block


@dataclass(frozen=True)
class Product:
    d: np.ndarray
    """(experiments, 16, 8)."""
    where: str


def multiply(
    kind: str,
    a: ArrayLike,
    b: ArrayLike,
    sfa: ArrayLike = 0,
    sfb: ArrayLike = 0,
    selectors: Selectors = (0, 0, 0, 0),
    types: tuple[str, str] = ("e2m1", "e2m1"),
) -> Product:
    """One mma for each experiment. `a` (16 x K) and `b` (8 x K) hold containers: bytes, or nibbles if K is 64.

    `sfa` and `sfb` have the four bytes of each lane's register, as (32, 4). Each may start with an axis of experiments.
    """
    mma = atom(kind, *types)
    a, b, sfa, sfb = (np.asarray(part, np.uint8) for part in (a, b, sfa, sfb))
    registers = np.zeros((*np.broadcast_shapes((1,), *(part.shape[:-2] for part in (a, b, sfa, sfb))), 32), REGISTERS)
    for name, matrix in (("a", a), ("b", b)):
        rows, ks = mma.coords(name.upper())
        words = formats.pack(matrix[..., rows, ks], mma.instruction.container_bits).view(np.uint32)
        registers[name][..., : words.shape[-1]] = words
    for name, scales in (("sfa", sfa), ("sfb", sfb)):
        registers[name] = np.broadcast_to(scales, (*registers.shape, 4)).copy().view(np.uint32)[..., 0]
    results, where = run(mma_statement(kind, *types), registers, selectors)
    d = np.empty((len(registers), 16, 8), np.float32)
    d[:, *mma.coords("C")] = results.view(np.float32)
    return Product(d, where)


def find_scale_sources(kind: str, operand: str, byte: int = 0, thread: int = 0) -> tuple[np.ndarray, np.ndarray, str]:
    """`scale_sources` as the instruction itself tells them, and where it ran.

    Experiment i makes byte i of the warp's 128 a scale of 2, and all others 1. A block of K is then the only one with
    elements that are not zero, so a result doubles if that byte is its scale.
    """
    check_selectors(kind, operand, byte, thread)
    k, count, scale_type = SCALED_KINDS[kind]
    one, two = formats.ELEMENTS[scale_type].encode([1, 2])
    marked = np.tile(np.where(np.eye(128), int(two), int(one)).reshape(128, 32, 4), (count, 1, 1))
    ones = (np.arange(k) == np.arange(0, k, k // count).repeat(128)[:, None, None]) * (2 if k == 64 else 2 << 2)
    a, b = ones.repeat(16, axis=1), ones.repeat(8, axis=1)
    if operand == "A":
        product = multiply(kind, a, b, marked, one, (byte, thread, 0, 0))
    else:
        product = multiply(kind, a, b, one, marked, (0, 0, byte, thread))
    results = product.d[:, :, 0] if operand == "A" else product.d[:, 0, :]
    lanes, bytes_ = np.divmod(results.reshape(count, 128, -1).argmax(axis=1).T, 4)
    return lanes, bytes_, product.where


def unpack_rows(rows: ArrayLike, bits: int) -> tuple[np.ndarray, str]:
    """What the unpacking ldmatrix makes of 32 rows of 16 bytes: (lane, register, byte), and where it ran."""
    registers = np.zeros((1, 32), REGISTERS)
    registers["a"] = np.ascontiguousarray(rows, np.uint8).view(np.uint32)
    results, where = run(ldmatrix_statement(bits), registers)
    return results.view(np.uint8).reshape(32, 4, 4), where
