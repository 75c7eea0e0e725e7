"""Which matrix instructions exist, and what PTX and CuTe call them."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..core.elements import TYPE_BITS
from ..core.tuples import LayoutError

FP8 = ("e4m3", "e5m2")
NARROW = (*FP8, "e3m2", "e2m3", "e2m1")
WGMMA_N = tuple(range(8, 257, 8))
WGMMA_INTEGER_N = (8, 16, 24, *range(32, 257, 16))
#: The words of CuTe's names for `tcgen05.mma`.
CUTE_KINDS = {"F16BF16": "f16", "TF32": "tf32", "S8": "i8", "F8F6F4": "f8f6f4", "MXF8F6F4": "mxf8f6f4", "MXF4": "mxf4"}
CUTE_TYPES = {
    **{"f16": "half_t", "bf16": "bfloat16_t", "tf32": "tfloat32_t", "f32": "float"},
    **{"s32": "int32_t", "s8": "int8_t", "u8": "uint8_t"},
    **{name: f"float_{name}_t" for name in (*NARROW, "ue8m0", "ue4m3")},
}


class Instruction(NamedTuple):
    """One `mma`, `wgmma` or `tcgen05.mma`. C has D's type. For a sparse one, `k` counts the zeros too."""

    family: str
    m: int
    n: int
    k: int
    d_type: str
    a_type: str
    b_type: str
    sparse: bool = False
    kind: str = ""
    scale_type: str = ""
    scales: int = 0  # along K, for each row: PTX's `scale_vec`
    a_in_registers: bool = True
    cta_group: int = 1  # the blocks that run a `tcgen05.mma` together
    a_in_tmem: bool = False

    @property
    def container_bits(self) -> int:
        """The bits that an element of A or B takes in a register: FP6 and FP4 take 8 in the `f8f6f4` kinds."""
        return 8 if self.kind.endswith("f8f6f4") else TYPE_BITS[self.a_type]

    @property
    def per_register(self) -> int:
        """How many stored elements of A or B share a register (a 64-bit one for f64)."""
        return max(32 // self.container_bits, 1)

    @property
    def ptx(self) -> str:
        if self.family == "tcgen05":
            scaling = f".block_scale.scale_vec::{self.scales}X" if self.scales else ""
            return f"tcgen05.mma.cta_group::{self.cta_group}.kind::{self.kind}{scaling}"
        shape = f"m{self.m}n{self.n}k{self.k}"
        types = f"{self.d_type}.{self.a_type}.{self.b_type}"
        popcount = ".and.popc" if self.a_type == "b1" else ""
        if self.family == "wgmma":
            return f"wgmma.mma_async{'.sp' if self.sparse else ''}.sync.aligned.{shape}.{types}{popcount}"
        sparse = ".sp::ordered_metadata" if self.sparse else ""
        head = f"mma.sync.aligned.kind::{self.kind}{sparse}" if self.kind else f"mma{sparse}.sync.aligned"
        tail = f"{shape}.row.col.{types}.{self.d_type}{popcount}"
        if self.scales:
            return f"{head}.block_scale.scale_vec::{self.scales}X.{tail}.{self.scale_type}"
        return f"{head}.{tail}"

    @property
    def arch(self) -> str:
        """The first target that has the instruction."""
        if self.family != "mma":
            return "sm_90a" if self.family == "wgmma" else "sm_100a"
        if self.kind:
            return "sm_120a"
        if self.a_type in FP8:
            return "sm_89"
        return "sm_90" if self.a_type == "f64" and self.m == 16 else "sm_80"

    @property
    def name(self) -> str:
        """CuTe's name, or one formed by the same pattern where CuTe has none."""
        shape = f"{self.m}x{self.n}x{self.k}"
        sparse = "SPARSE_" if self.sparse else ""
        if self.family == "tcgen05":
            kind = next(name for name, kind in CUTE_KINDS.items() if kind == self.kind.removesuffix("nvf4"))
            types = [CUTE_TYPES[name] for name in (self.a_type, self.b_type, self.d_type, self.scale_type) if name]
            sizes = [self.m, self.n, *([self.k // self.scales] if kind == "MXF4" else [])]
            form = "2x1SM_" * (self.cta_group == 2) + ("TS" if self.a_in_tmem else "SS")
            return f"SM100_MMA_{kind}_{form}<{','.join(map(str, [*types, *sizes]))}>"
        if self.kind:
            types = [f"float_{self.a_type}_t", f"float_{self.b_type}_t", "float" if self.d_type == "f32" else "half_t"]
            types += [f"float_{self.scale_type}_t", str(self.k // self.scales)] if self.scales else []
            scope = ("BLOCKSCALED::" if self.scales else "") + ("SPARSE::" if self.sparse else "")
            stem = f"SM120_{sparse}{shape}_TN{'_VS' if self.scales else ''}<{','.join(types)}>"
            return f"SM120::{scope}{stem}" if scope else stem
        letters = f"{self.d_type}{self.a_type}{self.b_type}".upper().replace("B1", "U1")
        if self.family == "wgmma":
            stem = f"{shape}_{letters}_{'RS' if self.a_in_registers else 'SS'}"
            prefix = "SM90::GMMA::SPARSE::GMMA_" if self.sparse else "SM90_"
            return prefix + stem + ("" if self.container_bits == 16 else "_TN")
        suffix = "_ANDPOPC" if self.a_type == "b1" else ""
        return f"SM{self.arch[3:]}_{sparse}{shape}_{letters}{self.d_type.upper()}_TN{suffix}"


# Input types that mix, their accumulators, and the (M, K) of the dense and of the sparse `mma`. N is 8.
_MMA_RULES: list[tuple[tuple[str, ...], tuple[str, ...], list[tuple[int, int]], list[int]]] = [
    (("f16",), ("f32", "f16"), [(16, 8), (16, 16)], [16, 32]),
    (("bf16",), ("f32",), [(16, 8), (16, 16)], [16, 32]),
    (("tf32",), ("f32",), [(16, 4), (16, 8)], [8, 16]),
    (("f64",), ("f64",), [(8, 4), (16, 4), (16, 8), (16, 16)], []),
    (FP8, ("f32", "f16"), [(16, 16), (16, 32)], [64]),
    (("s8", "u8"), ("s32",), [(8, 16), (16, 16), (16, 32)], [32, 64]),
    (("s4", "u4"), ("s32",), [(8, 32), (16, 32), (16, 64)], [64, 128]),
    (("b1",), ("s32",), [(8, 128), (16, 128), (16, 256)], []),
]
# Kind, input types, dense K, accumulators, scale type, scales along K.
_KIND_RULES = [
    ("f8f6f4", NARROW, 32, ("f32", "f16"), "", 0),
    ("mxf8f6f4", NARROW, 32, ("f32",), "ue8m0", 1),
    ("mxf4", ("e2m1",), 64, ("f32",), "ue8m0", 2),
    ("mxf4nvf4", ("e2m1",), 64, ("f32",), "ue8m0", 2),
    ("mxf4nvf4", ("e2m1",), 64, ("f32",), "ue8m0", 4),
    ("mxf4nvf4", ("e2m1",), 64, ("f32",), "ue4m3", 4),
]


def _generate() -> Iterator[Instruction]:
    for inputs, accumulators, dense, sparse_ks in _MMA_RULES:
        for d, a, b in itertools.product(accumulators, inputs, inputs):
            yield from (Instruction("mma", m, 8, k, d, a, b) for m, k in dense)
            if not (a in FP8 and d == "f16"):
                yield from (Instruction("mma", 16, 8, k, d, a, b, sparse=True) for k in sparse_ks)
            if a in ("f64", "s4", "u4"):
                continue
            # A dense wgmma always reads 256 bits of K from each row.
            for n, sparse, in_registers in itertools.product(
                WGMMA_INTEGER_N if d == "s32" else WGMMA_N, (False,) if a == "b1" else (False, True), (True, False)
            ):
                k = (512 if sparse else 256) // TYPE_BITS[a]
                yield Instruction("wgmma", 64, n, k, d, a, b, sparse, a_in_registers=in_registers)
    for kind, inputs, k, accumulators, scale_type, scales in _KIND_RULES:
        for d, a, b, sparse in itertools.product(accumulators, inputs, inputs, (False, True)):
            yield Instruction("mma", 16, 8, 2 * k if sparse else k, d, a, b, sparse, kind, scale_type, scales)


@functools.cache
def instructions() -> dict[Instruction, None]:
    """Every instruction, as an ordered set."""
    return dict.fromkeys(_generate())


_IGNORED = {"sync", "aligned", "mma_async", "satfinite", "block_scale", "and", "xor", "popc", "rn", "rz", "rm", "rp"}


def read_ptx(opcode: str) -> Instruction:
    """The instruction that an opcode spells, with its qualifiers in any order. It may be one that does not exist."""
    family, *qualifiers = opcode.split(".")
    shape, types, orders, sparse, kind, scales = None, [], [], False, "", 0
    for qualifier in qualifiers:
        if found := re.fullmatch(r"m([0-9]{1,4})n([0-9]{1,4})k([0-9]{1,4})", qualifier):
            shape = tuple(map(int, found.groups()))
        elif found := re.fullmatch(r"scale_vec::([124])x", qualifier, re.IGNORECASE):
            scales = int(found[1])
        elif qualifier in TYPE_BITS:
            types.append(qualifier)
        elif qualifier in ("row", "col"):
            orders.append(qualifier)
        elif qualifier in ("sp", "sp::ordered_metadata"):
            sparse = True
        elif qualifier.startswith("kind::"):
            kind = qualifier.removeprefix("kind::")
        elif qualifier not in _IGNORED:
            raise LayoutError(f"{opcode!r} has the unknown qualifier .{qualifier}")
    scale_type = types.pop() if types and types[-1] in ("ue8m0", "ue4m3") else ""
    if shape is None or len(types) != (3 if family == "wgmma" else 4):
        wanted = "D, A and B" if family == "wgmma" else "D, A, B and C"
        raise LayoutError(f"{opcode!r} must name a shape such as m16n8k16 and the types of {wanted}")
    if shape == (8, 8, 4) and types[1] == "f16":
        raise LayoutError("Volta's mma.m8n8k4 on f16, which four groups of eight lanes run apart, has no atom here")
    if orders not in ([], ["row", "col"]) or types[3:] not in ([], types[:1]):
        raise LayoutError(f"{opcode!r}: mma takes .row.col only, and C has the type of D")
    scales = scales or {"mxf8f6f4": 1, "mxf4": 2}.get(kind, 0)
    m, n, k = shape
    return Instruction(family, m, n, k, types[0], types[1], types[2], sparse, kind, scale_type, scales)
