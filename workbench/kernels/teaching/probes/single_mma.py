"""Works out an `mma` instruction's fragment maps from its results alone."""

from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

from workbench import layout
from workbench.kernels.build import build
from workbench.kernels.teaching.launching import launch
from workbench.layout import Instruction

#: How each type is stored. A 4-bit value takes a byte here, until two are packed into one.
DTYPES: dict[str, type] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "s4": np.int8,
    "u4": np.uint8,
    "s32": np.int32,
}


@dataclass(frozen=True)
class Fragments:
    """What the threads hold. `held["A"][thread, value]` is `row + rows * column`, as in a thread-value layout."""

    held: dict[str, np.ndarray]
    where: str

    def agrees_with(self, mma: layout.Mma) -> bool:
        return all(np.array_equal(held, mma.tv(operand).offsets()) for operand, held in self.held.items())


def run_mma(
    op: Instruction, a: np.ndarray, b: np.ndarray, metadata: np.ndarray | None = None, selector: int = 0
) -> tuple[np.ndarray, str]:
    """D = A B for each experiment, and where it ran. A, B and D are (experiments, 32 lanes, values)."""
    _check(op)
    a, b = _pack(a, op.a_type), _pack(b, op.b_type)
    d = np.zeros((len(a), 32, op.m * op.n // 32), DTYPES[op.d_type]).view(a.dtype)
    counts = {"A_REGISTERS": a.shape[2], "B_REGISTERS": b.shape[2], "D_REGISTERS": d.shape[2]}
    header = _instruction_header(op, d.shape[2], a.shape[2], b.shape[2], selector)
    constants = {"Register": f"u{8 * a.itemsize}", **counts}
    kernel = build(
        Path(__file__).with_name("one_mma.cu"), "one_mma", constants, op.arch, op.ptx, {"instruction.cuh": header}
    )
    metadata = np.zeros((len(a), 32), np.uint32) if metadata is None else metadata.astype(np.uint32)
    where = launch(kernel, len(a), 32, [a, b, metadata], [d])
    return d.view(DTYPES[op.d_type]), where


def mma(name: str) -> Fragments:
    """Measures the fragment maps of a dense `mma.sync`. It takes only the shape and the types from the atom table.

    A slot is one value of one lane. An experiment puts a 1 in one slot of A, and zeros elsewhere. The slots of D that
    light up are its row, and each shows the slot of B that was multiplied: the one with A's k and D's column. B spells
    its slots' numbers in ones and zeros, a bit an experiment, so that every type can hold them.

    No experiment can tell which row is "row 0". Rows are numbered as they first appear in A, and columns and k as they
    do in B, going register by register, then lane by lane.
    """
    op = getattr(layout.atom(name), "instruction", None)
    if op is None or op.sparse:
        raise ValueError(f"This probe measures dense mma.sync instructions, and {name} is not one.")
    _check(op)
    a_slots, b_slots = op.m * op.k, op.n * op.k
    bits = np.arange(b_slots.bit_length())
    a = np.eye(a_slots, dtype=np.int8).repeat(len(bits), axis=0)
    b = np.tile((np.arange(1, b_slots + 1) >> bits[:, None] & 1).astype(np.int8), (a_slots, 1))
    d, where = run_mma(op, a.reshape(len(a), 32, -1), b.reshape(len(b), 32, -1))

    # partner[A slot, D slot] is the slot of B that the two meet through, or -1 if they are in different rows.
    partner = ((d.reshape(a_slots, len(bits), -1) != 0) << bits[:, None]).sum(axis=1) - 1
    a_slot, d_slot = np.nonzero(partner >= 0)
    b_slot = partner[a_slot, d_slot]

    a_m = _classes(a_slot, d_slot, a_slots, op.per_register)
    b_n, b_k = (_classes(b_slot, met, b_slots, op.per_register) for met in (d_slot, a_slot))
    held_a, held_d = np.full(a_slots, -1), np.full(op.m * op.n, -1)
    held_a[a_slot] = a_m[a_slot] + op.m * b_k[b_slot]
    held_d[d_slot] = a_m[a_slot] + op.m * b_n[b_slot]
    held = {"A": held_a, "B": b_n + op.n * b_k, "C": held_d}
    return Fragments({operand: slots.reshape(32, -1) for operand, slots in held.items()}, where)


def _classes(slot: np.ndarray, met: np.ndarray, slots: int, per_register: int) -> np.ndarray:
    """Gives one number to the slots that met the same others, counting in the order of (register, lane, value)."""
    lowest_met = np.full(slots, met.max() + 1)
    np.minimum.at(lowest_met, slot, met)
    in_order = lowest_met.reshape(32, -1, per_register).swapaxes(0, 1).ravel().tolist()
    numbers = {key: number for number, key in enumerate(dict.fromkeys(in_order))}
    return np.array([numbers[key] for key in lowest_met.tolist()])


def _check(op: Instruction) -> None:
    if op.family != "mma" or op.kind or op.a_type not in DTYPES:
        raise ValueError(f"This probe runs the mma.sync of sm_80 to sm_90 on 4 bits or more, not {op.ptx}.")


def _pack(values: np.ndarray, type_name: str) -> np.ndarray:
    """Each lane's values as its registers, the first value in the lowest bits."""
    stored: np.ndarray = np.ascontiguousarray(values.astype(DTYPES[type_name]))
    if type_name in ("s4", "u4"):
        nibbles = stored.view(np.uint8) & 15
        stored = nibbles[..., 0::2] | nibbles[..., 1::2] << 4
    return stored.view(np.uint64 if type_name == "f64" else np.uint32)


def _instruction_header(op: Instruction, d: int, a: int, b: int, selector: int) -> str:
    """A device function around the one instruction, for operands of so many registers."""
    letter = "l" if op.d_type == "f64" else "r"
    numbers = iter(range(d + a + b))
    lists = ["{" + ", ".join(f"%{next(numbers)}" for _ in range(count)) + "}" for count in (d, a, b)]
    operands = ", ".join([*lists, lists[0], *([f"%{d + a + b}", str(int(selector))] if op.sparse else [])])
    outputs = ", ".join(f'"+{letter}"(d[{i}])' for i in range(d))
    inputs = ", ".join(f'"{letter}"({name}[{i}])' for name, count in (("a", a), ("b", b)) for i in range(count))
    return (
        "__device__ void mma(Register* d, const Register* a, const Register* b, u32 metadata) {\n"
        f'    asm volatile("{op.ptx} {operands};"\n'
        f'                 : {outputs} : {inputs}, "r"(metadata));\n'
        "}\n"
    )
