"""Single tcgen05 instructions on chosen data: on an sm_100a card if there is one, and in the simulator if not."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench import formats, layout
from workbench.kernels.build import build
from workbench.layout import TMEM_LANES, TYPE_BITS, InstructionDescriptor, Tcgen05Atom, Tcgen05Descriptor, TmemCopyAtom
from workbench.runtime import Kernel, Run, gpu_for, to_device, to_host
from workbench.sim.ptx.rounding import FORMATS

SOURCE = Path(__file__).with_name("probe.cu")
ARCH = "sm_100a"
_ADDRESSES = ("instruction", "d", "a", "a_scales", "b_scales", "accumulate")
_OPERANDS = np.dtype([("a_tile", np.uint64), ("b_tile", np.uint64), *((name, np.uint32) for name in _ADDRESSES)])
_TILE_BYTES = 8192  # 256 rows of 32 bytes
_SPARE_COLUMNS = {"a": 0, "a_scales": 8, "b_scales": 12}  # after the accumulator's
_ALL_SPARE = 20


class Result(NamedTuple):
    """Tensor memory and each thread's registers after the statement, as uint32."""

    cells: np.ndarray
    registers: np.ndarray
    where: str


@dataclass
class Experiment:
    """What the probe starts with. `statement` is C++, and may use `issues`, `o`, `mine` and `r` of probe.cu."""

    statement: str
    cells: np.ndarray
    """Tensor memory, as uint32: (blocks, 128 lanes, a power of two of columns)."""
    shared: np.ndarray = field(default_factory=lambda: np.zeros((1, 16), np.uint8))
    operands: np.ndarray = field(default_factory=lambda: np.zeros(1, _OPERANDS))
    registers: np.ndarray = field(default_factory=lambda: np.zeros((2 * TMEM_LANES, 1), np.uint32))

    @property
    def kernel(self) -> Kernel:
        blocks, _, columns = self.cells.shape
        sizes = {"SHARED_WORDS": self.shared.shape[1] // 4, "REGISTERS": self.registers.shape[1]}
        constants = {"BLOCKS": blocks, "COLUMNS": columns, **sizes}
        return build(SOURCE, "probe", constants, ARCH, "probe", {"statement.cuh": self.statement})

    @property
    def arguments(self) -> list[np.ndarray]:
        """The last two will hold tensor memory and the registers."""
        return [self.shared, self.operands.view(np.uint32), self.cells.view(np.float32).copy(), self.registers.copy()]

    def launch(self, arguments: list[np.ndarray]) -> Run:
        blocks = len(self.cells)
        return self.kernel(blocks, TMEM_LANES, arguments, shared_mem=self.shared.shape[1], cluster=blocks)

    def run(self) -> Result:
        arguments = [to_device(x, arch=ARCH) for x in self.arguments] if gpu_for(ARCH) else self.arguments
        where = self.launch(arguments).where
        return Result(to_host(arguments[2]).view(np.uint32), to_host(arguments[3]), where)


def labelled_cells(columns: int = 32, blocks: int = 1) -> np.ndarray:
    """Tensor memory in which each cell holds its own address."""
    addresses = np.arange(TMEM_LANES)[:, None] << 16 | np.arange(columns)
    return np.tile(addresses, (blocks, 1, 1)).astype(np.uint32)


def register_copy(atom: TmemCopyAtom, lane: int = 0, column: int = 0, gap: int = 0) -> Experiment:
    """Each warp loads or stores from this lane of its quarter, and this column. `gap` parts the halves of 16x32bx2.

    Each cell starts with its address, and each register with `1 << 31 | thread << 8 | its number`.
    """
    count, (_, width), loads = atom.registers, atom.tile(atom.operands[0]), ".ld." in atom.ptx
    vector = "{" + ", ".join(f"%{i}" for i in range(count)) + "}"
    address = f"[%{count}]" + f", {width // 2 + gap}" * (atom.shape == "16x32bx2")
    operands = f"{vector}, {address}" if loads else f"{address}, {vector}"
    outputs = ", ".join(f'"+r"(r[{i}])' for i in range(count))
    statement = f'asm volatile("{atom.ptx} {operands};" : {outputs} : "r"(mine + o.d - slot) : "memory");'
    registers = (1 << 31 | np.arange(TMEM_LANES)[:, None] << 8 | np.arange(count)).astype(np.uint32)
    experiment = Experiment(statement, labelled_cells(_columns_for(column + width + gap)), registers=registers)
    experiment.operands["d"] = lane << 16 | column
    return experiment


def tile_copy(form: str, tiles: np.ndarray) -> Experiment:
    """`tcgen05.cp` in a form such as "32x128b.warpx4", from each block's (rows, 16 or 32) bytes, to column 0."""
    blocks, rows, width = tiles.shape
    descriptor = Tcgen05Descriptor(0, 16 * rows, 128)
    shared = np.zeros((blocks, _TILE_BYTES), np.uint8)
    shared[:, descriptor.addresses(rows, 8, "K", width)] = tiles
    text = f'"tcgen05.cp.cta_group::{blocks}.{form} [%0], %1;" :: "r"(o.d), "l"(o.a_tile) : "memory"'
    experiment = Experiment(f"if (issues) asm volatile({text});", labelled_cells(32, blocks), shared)
    experiment.operands["a_tile"] = descriptor.encode()
    return experiment


def product(
    atom: Tcgen05Atom,
    a: np.ndarray,
    b: np.ndarray,
    d: np.ndarray | None = None,
    scales: tuple[np.ndarray, np.ndarray] | None = None,
    descriptor: InstructionDescriptor | None = None,
    lane: int = 0,
    tail: str = "add",
) -> Experiment:
    """One `tcgen05.mma` of `a` (M x K) and `b` (N x K), added to `d` if that is given. All are arrays of raw bits.

    `scales` has those of A and of B, a row for each row. `descriptor` may change the major orders, the signs and the
    scales' bytes. `tail` is the instruction's last operands, where `add` is the predicate that keeps D.
    """
    op, form = atom.instruction, descriptor or atom.descriptor
    blocks, width = op.cta_group, int((atom.tmem("D").offsets() & 0xFFFF).max()) + 1
    cells = np.zeros((blocks, TMEM_LANES, _columns_for(width + _ALL_SPARE)), np.uint32)
    shared, given = np.zeros((blocks, 2 * _TILE_BYTES), np.uint8), np.zeros(1, _OPERANDS)
    given["instruction"], given["d"], given["accumulate"] = form.encode(), lane << 16, d is not None
    for name, spare in _SPARE_COLUMNS.items():
        given[name] = lane << 16 | width + spare

    def place(operand: str, values: np.ndarray, address: int, first: int = 0) -> None:
        """Put each block's (rows, k) values where the atom says, with 4-bit ones already packed."""
        offsets = atom.tmem(operand).offsets()[: values.shape[1]]
        offsets = offsets[:, ::2] // 2 if (operand, op.container_bits) == ("A", 4) else offsets
        per_cell = 4 // values.itemsize
        lanes, columns = np.divmod(offsets.reshape(*values.shape[1:], -1) + address * per_cell + first, per_cell << 16)
        cells.view(values.dtype)[:, lanes, columns] = values[..., None]

    if d is not None:
        place("D", d.astype(np.uint32).reshape(blocks, -1, op.n), lane << 16)
    if scales:
        place("SFA", scales[0].reshape(blocks, -1, op.scales), width + _SPARE_COLUMNS["a_scales"], form.sfa_id)
        place("SFB", np.stack([scales[1]] * blocks), width + _SPARE_COLUMNS["b_scales"], form.sfb_id)
    for i, (codes, kind, major) in enumerate(((a, op.a_type, form.a_major), (b, op.b_type, form.b_major))):
        bits, codes = TYPE_BITS[kind], codes.reshape(blocks, -1, op.k)
        if i == 0 and op.a_in_tmem:
            in_bytes = formats.pack(codes, 4) if op.container_bits == 4 else codes << 2 * (bits == 4)
            place("A", in_bytes, int(given["a"][0]))
            continue
        if bits < 8:  # In a byte's room, each 16 are packed at the start of 16 bytes.
            packed = formats.pack(codes, bits).reshape(*codes.shape[:2], 2, -1)
            codes = np.pad(packed, [(0, 0)] * 3 + [(0, 16 - packed.shape[3])]).reshape(*codes.shape[:2], 32)
        rows, size = codes.shape[1], codes.itemsize
        tile = _tile(i * _TILE_BYTES, rows, size, major)
        shared.view(codes.dtype)[:, tile.addresses(rows, 8 * size, major) // size] = codes
        given["ab"[i] + "_tile"] = tile.encode()

    text = f"{op.ptx} [%0], {'[%1]' if op.a_in_tmem else '%2'}, %3, %4, {'[%5], [%6], ' * bool(scales)}{tail};"
    statement = (
        f'if (issues) asm volatile("{{ .reg .pred add; setp.ne.u32 add, %7, 0; {text} }}" :: "r"(o.d), "r"(o.a), '
        '"l"(o.a_tile), "l"(o.b_tile), "r"(o.instruction), "r"(o.a_scales), "r"(o.b_scales), '
        '"r"(o.accumulate) : "memory");'
    )
    return Experiment(statement, cells, shared, given)


def encoded(values: np.ndarray, kind: str) -> np.ndarray:
    """The raw bits of some numbers in a PTX type."""
    if kind in ("s8", "u8", "s32"):
        return np.asarray(values).astype(np.int64).astype(f"u{TYPE_BITS[kind] // 8}")
    return FORMATS[kind].encode(np.asarray(values, np.float64))


def random_operands(
    atom: Tcgen05Atom, rounding: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray] | None]:
    """A, B, D and the scales for `product`, always the same. Without `rounding`, every sum is exact."""
    op, rng = atom.instruction, np.random.default_rng(0)

    def drawn(rows: int, columns: int, kind: str) -> np.ndarray:
        values = rng.integers(-4, 5, (rows, columns)).astype(float)
        if rounding:
            values = rng.uniform(-6, 6, values.shape) / np.exp2(rng.integers(0, TYPE_BITS[kind] - 3, values.shape) % 13)
        return encoded(abs(values) if kind == "u8" else values, kind)

    def scales(rows: int) -> np.ndarray:
        powers = np.exp2(rng.integers(-2 - 4 * rounding, 3 + 4 * rounding, (rows, op.scales)))
        fractions = rng.uniform(1, 2, powers.shape) if rounding and op.scale_type == "ue4m3" else 1
        return encoded(powers * fractions, op.scale_type)

    a, b, d = drawn(op.m, op.k, op.a_type), drawn(op.n, op.k, op.b_type), drawn(op.m, op.n, op.d_type)
    return a, b, d, (scales(op.m), scales(op.n)) if op.scales else None


def accumulator(atom: Tcgen05Atom, cells: np.ndarray, lane: int = 0) -> np.ndarray:
    """The bits of D, as (M, N), taken from where the atom says that they lie."""
    lanes, columns = np.divmod(atom.tmem("D").offsets(), 1 << 16)
    return np.concatenate(cells[:, lanes + lane, columns]).astype(f"u{TYPE_BITS[atom.instruction.d_type] // 8}")


def _tile(start: int, rows: int, size: int, major: str) -> Tcgen05Descriptor:
    """With no swizzle, but for the one that an MN-major tf32 operand must have."""
    if major == "K":
        return Tcgen05Descriptor(start, 16 * rows, 128)
    if size == 4:
        return Tcgen05Descriptor(start, 1024, 512, 128, unit=32)
    return Tcgen05Descriptor(start, 128, 256 * 2 // size)


def _columns_for(count: int) -> int:
    columns = max(32, 1 << (count - 1).bit_length())
    if columns > layout.TMEM_COLUMNS:
        raise ValueError(f"That takes {count} columns of tensor memory, and there are {layout.TMEM_COLUMNS}.")
    return columns
