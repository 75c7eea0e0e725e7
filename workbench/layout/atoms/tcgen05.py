"""`tcgen05.mma`: its shapes, where its operands lie in tensor memory, and the descriptor that names it.

Each quarter of the 128 lanes holds a part of the accumulator. All else that this part needs from tensor memory, which
is A and the scales, lies in the same quarter. So what several quarters need is there several times.
"""

import re
from dataclasses import dataclass
from typing import Self

from ..core.elements import TYPE_BITS
from ..core.layout import Layout
from ..core.swizzle import check_major
from ..core.tuples import LayoutError, integer
from .instructions import CUTE_KINDS, CUTE_TYPES, Instruction
from .mma import MmaAtom
from .tensor_memory import LANE_STRIDE

_NARROW_CODES = {"e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5}
#: For each kind: K, the code of each type of A and B, the accumulator's types, and each (scale type, scales along K).
KINDS: dict[str, tuple[int, dict[str, int], tuple[str, ...], tuple[tuple[str, int], ...]]] = {
    "f16": (16, {"f16": 0, "bf16": 1}, ("f32", "f16"), ()),
    "tf32": (8, {"tf32": 2}, ("f32",), ()),
    "i8": (32, {"u8": 0, "s8": 1}, ("s32",), ()),
    "f8f6f4": (32, _NARROW_CODES, ("f32", "f16"), ()),
    "mxf4": (64, {"e2m1": 1}, ("f32",), (("ue8m0", 2),)),
    "mxf4nvf4": (64, {"e2m1": 1}, ("f32",), (("ue4m3", 4), ("ue8m0", 2), ("ue8m0", 4))),
    "mxf8f6f4": (32, _NARROW_CODES, ("f32",), (("ue8m0", 1),)),
}
_D_CODES, _SCALE_CODES = {"f16": 0, "f32": 1, "s32": 2}, {"ue4m3": 0, "ue8m0": 1}
_COMMON_FIELDS = {
    "sparse": (2, 1),
    "a_type": (7, 3),
    "b_type": (10, 3),
    "negate_a": (13, 1),
    "negate_b": (14, 1),
    "transpose_a": (15, 1),
    "transpose_b": (16, 1),
    "n": (17, 6),
    "m": (24, 5),
}
_PLAIN_FIELDS = {"saturate": (3, 1), "d_type": (4, 2)}
_SCALED_FIELDS = {"sfb_id": (4, 2), "scale_type": (23, 1), "sfa_id": (29, 2)}


@dataclass(frozen=True, slots=True)
class InstructionDescriptor:
    """The 32 bits that give a dense `tcgen05.mma` of some `kind` its shape and types.

    `sfa_id` and `sfb_id` are the bytes of a tensor-memory cell at which the scales of A and B start.

    >>> hex(InstructionDescriptor("f16", 128, 256, "bf16", "bf16").encode())
    '0x8400490'
    """

    kind: str
    m: int
    n: int
    a_type: str
    b_type: str
    d_type: str = "f32"
    scale_type: str = ""
    a_major: str = "K"
    b_major: str = "K"
    negate_a: bool = False
    negate_b: bool = False
    saturate: bool = False
    sfa_id: int = 0
    sfb_id: int = 0

    def __post_init__(self) -> None:
        _, inputs, accumulators, scalings = _kind(self.kind)
        scale_types = [name for name, _ in scalings] or [""]
        for name, legal in ("a", inputs), ("b", inputs), ("d", accumulators), ("scale", scale_types):
            if (given := getattr(self, f"{name}_type")) not in legal:
                raise LayoutError(f"kind::{self.kind} takes a {name}_type of {_either(*legal)}, not {given or 'none'}")
        if self.kind == "f16" and (self.a_type != self.b_type or (self.a_type, self.d_type) == ("bf16", "f16")):
            raise LayoutError("kind::f16 takes A and B of one type, and sums bf16 in f32 only")
        if integer(self.m, "M") not in (64, 128, 256) or integer(self.n, "N") not in range(8, 257, 8):
            raise LayoutError(f"M is 64, 128 or 256, and N a multiple of 8 up to 256, not {self.m} and {self.n}")
        for major, kind in (self.a_major, self.a_type), (self.b_major, self.b_type):
            check_major(major)
            if major == "MN" and TYPE_BITS[kind] < 8:
                raise LayoutError(f"an operand of {kind} must be K-major")
        if (self.negate_a or self.negate_b) if self.kind == "i8" else self.saturate:
            raise LayoutError("only floats can be negated, and only integers saturate")
        if not {self.sfa_id, self.sfb_id} <= set(range(4 if scalings else 1)):
            raise LayoutError(f"kind::{self.kind} has no scales at bytes {self.sfa_id} and {self.sfb_id} of a cell")

    @property
    def fields(self) -> dict[str, tuple[int, int]]:
        """The lowest bit and the width of each field, from bit 0 up."""
        return _fields(self.kind)

    def encode(self) -> int:
        codes = KINDS[self.kind][1]
        values = {
            "sparse": 0,
            "a_type": codes[self.a_type],
            "b_type": codes[self.b_type],
            "d_type": _D_CODES[self.d_type],
            "scale_type": _SCALE_CODES.get(self.scale_type, 0),
            "transpose_a": self.a_major == "MN",
            "transpose_b": self.b_major == "MN",
            "n": self.n >> 3,
            "m": self.m >> 4,
        }
        return sum(int(values.get(name, getattr(self, name, 0))) << low for name, (low, _) in self.fields.items())

    @classmethod
    def decode(cls, bits: int, kind: str) -> Self:
        """The descriptor in these bits. The `kind` is in the opcode, and says how to read them."""
        bits, fields = integer(bits, "a descriptor"), _fields(kind)
        if kind.startswith("mxf4"):  # PTX reserves this bit, which the CuTe DSL sets.
            bits &= ~(1 << 12)
        found = {name: bits >> low & (1 << width) - 1 for name, (low, width) in fields.items()}
        if spare := bits - sum(found[name] << low for name, (low, _) in fields.items()):
            raise LayoutError(f"bit {spare.bit_length() - 1} is in no field of a dense kind::{kind} with this K")
        if found["sparse"]:
            raise LayoutError("bit 2 asks for a sparse A, which only tcgen05.mma.sp takes")

        def named(field: str, codes: dict[str, int], absent: str = "") -> str:
            names = {code: name for name, code in codes.items()}
            return names.get(found[field], f"code {found[field]}") if field in found else absent

        return cls(
            kind,
            found["m"] << 4,
            found["n"] << 3,
            named("a_type", KINDS[kind][1]),
            named("b_type", KINDS[kind][1]),
            named("d_type", _D_CODES, "f32"),
            named("scale_type", _SCALE_CODES),
            ("K", "MN")[found["transpose_a"]],
            ("K", "MN")[found["transpose_b"]],
            bool(found["negate_a"]),
            bool(found["negate_b"]),
            bool(found.get("saturate")),
            found.get("sfa_id", 0),
            found.get("sfb_id", 0),
        )

    def atom(self, cta_group: int = 1, block: int | None = None, a_in_tmem: bool = False) -> "Tcgen05Atom":
        """The instruction, with what its opcode and operands add: its blocks, and the elements that share a scale."""
        m, n, (k, _, _, scalings) = self.m, self.n, KINDS[self.kind]
        counts = [count for name, count in scalings if name == self.scale_type]
        if block and block not in [k // count for count in counts]:
            raise LayoutError(f"kind::{self.kind} has no {self.scale_type or 'such'} scale for each {block} elements")
        scales = k // block if block else counts[0] if counts else 0
        who = {1: "one block", 2: "a pair of blocks"}.get(cta_group)
        if who is None:
            raise LayoutError(f"cta_group is 1 or 2, not {cta_group}")
        if m not in (legal := (128, 256) if cta_group == 2 else (128,) if scales else (64, 128)):
            raise LayoutError(f"for {who}, kind::{self.kind} has an M of {_either(*legal)}, not {m}")
        coarse = (self.b_major == "MN" and k == 32) or (self.kind == "i8" and (cta_group == 2 or n > 32))
        if n % (step := 8 * cta_group << coarse):
            raise LayoutError(f"for {who}, this kind::{self.kind} has an N that is a multiple of {step}, not {n}")
        if scales and (self.sfa_id % scales or self.sfb_id % scales):
            raise LayoutError(f"{scales} scales start at a byte that is a multiple of {scales}")
        if a_in_tmem and self.a_major == "MN":
            raise LayoutError("in tensor memory, A is K-major")
        types = self.d_type, self.a_type, self.b_type
        op = Instruction(
            "tcgen05", m, n, k, *types, False, self.kind, self.scale_type, scales, False, cta_group, a_in_tmem
        )
        a, b, c = (_halved(rows, columns, cta_group) for rows, columns in ((m, k), (n, k), (m, n)))
        return Tcgen05Atom(op, (m, n, k), a, b, c, None, None, None)


@dataclass(frozen=True, slots=True, repr=False)
class Tcgen05Atom(MmaAtom):
    """One `tcgen05.mma`. As in CuTe, its "threads" are its one or two blocks, each with its rows of A, B and C."""

    def tmem(self, operand: str) -> Layout:
        """Where a block's part of "D", "A", "SFA" or "SFB" lies in tensor memory, from its address on.

        D's layout takes (row, column) to `lane << 16 | column`. The others take (row, k, copy), where k counts A's
        elements or the scales. They count in those, as CuTe does: for bytes, `lane << 18 | byte`.
        """
        op, name = self.instruction, str(operand).upper()
        rows, folded = op.m // op.cta_group, op.cta_group == 2 and op.m == 128
        bits = {"C": 32, "D": 32, "A": op.container_bits, **dict.fromkeys(("SFA", "SFB") * bool(op.scales), 8)}.get(
            name
        )
        if bits is None:
            raise LayoutError(f"{operand!r} is not an operand that this instruction can have in tensor memory")
        lane = LANE_STRIDE * 32 // bits
        if name in ("SFA", "SFB"):  # 32 rows go down a quarter, and the next 32 are in the next column
            if name == "SFB" and folded:
                if op.n % 64:
                    raise LayoutError(
                        f"CuTe places B's scales for a pair with M = 128 only if 64 divides N, not {op.n}"
                    )
                return Layout(((32, op.n // 64, 2), op.scales, 2), ((lane, 4, 64 * lane), 1, 32 * lane))
            groups = -(-(rows if name == "SFA" else op.n) // 32)
            return Layout(((32, groups), op.scales, 4), ((lane, 4), 1, 32 * lane))
        down = Layout(rows, lane) if rows == 128 or folded else Layout((16, 4), (lane, 32 * lane))
        if name == "A":
            return Layout((down.shape, op.k, 1 + folded), (down.stride, 1, 64 * lane * folded))
        across = Layout((op.n // 2, 2), (1, 64 * lane)) if folded else Layout(op.n, 1)
        return Layout((down.shape, across.shape), (down.stride, across.stride))

    @property
    def descriptor(self) -> InstructionDescriptor:
        """For K-major operands. `dataclasses.replace` gives any other."""
        op = self.instruction
        return InstructionDescriptor(op.kind, op.m, op.n, op.a_type, op.b_type, op.d_type, op.scale_type)

    def __repr__(self) -> str:
        op = self.instruction
        names = ["D", *["A"] * op.a_in_tmem, *["SFA", "SFB"] * bool(op.scales)]
        lines = [f"  {name:<3} in tensor memory  {self.tmem(name)}" for name in names]
        return "\n".join([f"{op.ptx}, {op.m}x{op.n}x{op.k}, with descriptor {self.descriptor.encode():#010x}", *lines])


def tcgen05_mma(
    m: int,
    n: int,
    a_type: str = "bf16",
    b_type: str | None = None,
    d_type: str | None = None,
    *,
    pair: bool = False,
    scale_type: str = "",
    block: int | None = None,
    a_in_tmem: bool = False,
) -> Tcgen05Atom:
    """The `tcgen05.mma` of this shape and these PTX types. With a `scale_type`, each `block` elements share a scale.

    >>> tcgen05_mma(64, 32).tmem("D")
    ((16,4),32):((65536,2097152),1)
    """
    b_type = b_type or a_type
    for kind, (k, inputs, accumulators, scalings) in KINDS.items():
        scaled = any(name == scale_type and block in (None, k // count) for name, count in scalings)
        if {a_type, b_type} <= inputs.keys() and (scaled if scale_type or block else not scalings):
            descriptor = InstructionDescriptor(kind, m, n, a_type, b_type, d_type or accumulators[0], scale_type)
            return descriptor.atom(1 + pair, block, a_in_tmem)
    scales = f" with {scale_type or 'no'} scales" * bool(scale_type or block) + f" for each {block}" * bool(block)
    raise LayoutError(f"no kind of tcgen05.mma multiplies {a_type} by {b_type}{scales}")


def read_cute_name(name: str) -> Tcgen05Atom:
    found = re.search(rf"SM100_MMA_({'|'.join(CUTE_KINDS)})_(2x1SM_)?([ST])S\b(.*)", name, re.DOTALL)
    words = re.findall(r"\w+", found[4]) if found else []
    types = [kind for word in words for kind, spelt in CUTE_TYPES.items() if word == spelt]
    sizes = [int(word.lstrip("_")) for word in words if re.fullmatch(r"_?[0-9]{1,4}", word)]
    if not found or len(types) not in (3, 4) or len(sizes) < 2:
        raise LayoutError(
            "a dense tcgen05.mma is named with the types of A, B and D, then M and N, as in "
            "SM100_MMA_F16BF16_SS<half_t,half_t,float,128,256>. layout.tcgen05_mma(128, 256, 'f16') gives the same"
        )
    kind, block = CUTE_KINDS[found[1]], None
    if kind == "mxf4" and sizes[2:]:
        kind, block = "mxf4nvf4" if sizes[2] == 16 else kind, sizes[2]
    descriptor = InstructionDescriptor(kind, sizes[0], sizes[1], types[0], types[1], types[2], "".join(types[3:]))
    return descriptor.atom(2 if found[2] else 1, block, found[3] == "T")


def _kind(kind: str) -> tuple[int, dict[str, int], tuple[str, ...], tuple[tuple[str, int], ...]]:
    if kind not in KINDS:
        raise LayoutError(f"a kind is {_either(*KINDS)}, not {kind!r}")
    return KINDS[kind]


def _fields(kind: str) -> dict[str, tuple[int, int]]:
    fields = _COMMON_FIELDS | (_SCALED_FIELDS if _kind(kind)[3] else _PLAIN_FIELDS)
    return dict(sorted(fields.items(), key=lambda field: field[1]))


def _halved(rows: int, columns: int, blocks: int) -> Layout:
    return Layout((blocks, (rows // blocks, columns)), (rows // 2 * (blocks - 1), (1, rows)))


def _either(*choices: object) -> str:
    *others, last = dict.fromkeys(str(choice) or "none" for choice in choices)
    return f"{', '.join(others)} or {last}" if others else last
