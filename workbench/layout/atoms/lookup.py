"""Finds an atom by its CuTe name or its PTX text."""

import difflib
import functools
import re
from collections.abc import Iterable

from ..core.tuples import LayoutError
from .copies import CopyAtom, copy_atoms, read_copy_ptx
from .instructions import WGMMA_INTEGER_N, WGMMA_N, Instruction, instructions, read_ptx
from .mma import MmaAtom, mma_atom
from .tcgen05 import read_cute_name
from .tensor_memory import read_tmem_copy_ptx, tmem_copy_atoms

Atom = MmaAtom | CopyAtom
MAX_NAME = 10_000


def atom(name: str, *, a_in_registers: bool | None = None) -> Atom:
    """The `MmaAtom` or `CopyAtom` with this CuTe name or PTX text.

    A wgmma opcode does not say where A is. It is taken to be in registers, unless the text goes on to operands that
    show a descriptor, or `a_in_registers` is False.

    >>> atom("SM80_16x8x16_F32F16F16F32_TN").owners("A", 9, 5)
    [(6, 3)]
    >>> atom("ldmatrix.x4.trans").name
    'SM75_U16x8_LDSM_T'
    """
    if not isinstance(name, str) or len(name) > MAX_NAME:
        raise LayoutError(f"an atom is named by text of at most {MAX_NAME:,} characters")
    if "SM100_MMA_" in name or "tcgen05.mma" in name:
        return read_cute_name(name)
    if tcgen05 := re.search(r"\btcgen05\.[\w.:]*\w", name):
        return read_tmem_copy_ptx(tcgen05[0])
    ptx = re.search(r"\b((?:wgmma|mma|ldmatrix|stmatrix)\.[\w.:]*\w)(.*)", name, re.DOTALL)
    if ptx is None:
        found = _by_name(name)
    elif "matrix." in ptx[1]:
        found = read_copy_ptx(ptx[1])
    else:
        found = _by_opcode(ptx[1])
        if a_in_registers is None and found.family == "wgmma" and re.search(r'}[\s"]*,[\s"]*[%\w]', ptx[2][:4000]):
            a_in_registers = re.search(r'}[\s"]*,[\s"]*{', ptx[2]) is not None
    if isinstance(found, CopyAtom):
        return found
    if a_in_registers is False and found.family != "wgmma":
        raise LayoutError("only wgmma reads A from shared memory")
    return mma_atom(found if a_in_registers is None else found._replace(a_in_registers=a_in_registers))


def atom_names(containing: str = "") -> list[str]:
    """The names of all atoms whose name or PTX text has each of the words in `containing`, in any case.

    `tcgen05.mma` is not listed: `tcgen05_mma` makes its atoms.
    """
    words = containing.lower().split()
    named = {op.name: op.ptx for op in instructions()} | {op.name: op.ptx for op in (*copy_atoms(), *tmem_copy_atoms())}
    return [name for name, ptx in named.items() if all(word in f"{name} {ptx}".lower() for word in words)]


def _by_opcode(opcode: str) -> Instruction:
    op = read_ptx(opcode)
    if op in instructions():
        return op
    if op.family == "wgmma" and op._replace(n=8) in instructions():
        legal = WGMMA_INTEGER_N if op.d_type == "s32" else WGMMA_N
        rule = "8, 16, 24 or a multiple of 16" if op.d_type == "s32" else "a multiple of 8"
        nearest = op._replace(n=min(legal, key=lambda n: abs(n - op.n)))
        raise LayoutError(f"this wgmma's N is {rule} up to 256, not {op.n}. Did you mean {nearest.ptx}?")
    candidates = (other for other in instructions() if other.family == op.family and other.a_in_registers)
    closest = sorted(candidates, key=lambda other: _distance(op, other))[:3]
    raise LayoutError(f"there is no instruction {opcode}.{_suggest(other.ptx for other in closest)}")


def _distance(op: Instruction, other: Instruction) -> int:
    """How many fields differ. The input types count double: they are what the caller most surely meant."""
    inputs = (op.a_type != other.a_type) + (op.b_type != other.b_type)
    return inputs + sum(mine != theirs for mine, theirs in zip(op, other, strict=True))


def _by_name(name: str) -> Instruction | CopyAtom:
    key, names = _key(name), _names()
    if key not in names:
        close = difflib.get_close_matches(key[:100], names, n=3, cutoff=0.5)
        meant = [names[match].name for match in close] or (atom_names(name)[:3] if key else [])
        hint = _suggest(meant) or " layout.atom_names() lists them."
        raise LayoutError(f"there is no atom {name.strip()[:200]!r}.{hint}")
    found = names[key]
    if isinstance(found, Instruction) and "Major::MN" in name and found.container_bits != 16:
        raise LayoutError(f"wgmma can transpose only 16-bit operands, so {found.a_type} ones must be K-major")
    return found


def _key(name: str) -> str:
    """A name less what does not change the fragments: case, namespaces, wrappers, and wgmma's template arguments."""
    key = re.sub(r"[\s;]|\{\}|\(\)", "", name).upper()
    key = re.sub(r"SM90::GMMA::SPARSE::GMMA_", "SM90_SPARSE_", key).replace("SM90::GMMA::MMA_", "SM90_")
    key = re.sub(r"\b\w+::", "", key)
    key = re.sub(r"^(?:MMA|COPY)_(?:ATOM|TRAITS)<(\w+(?:<[^<>]*>)?)(?:,\w+)?>$", r"\1", key)
    key = re.sub(r"^(SM90_\w+)<.*>$", r"\1", key)
    key = re.sub(r"^SM80_CP_ASYNC_CACHE(?:ALWAYS|GLOBAL)(?:_ZFILL)?<", "UNIVERSALCOPY<", key)
    return re.sub(r"_SATURATE|_(?:AND|XOR)POPC", "", key)


@functools.cache
def _names() -> dict[str, Instruction | CopyAtom]:
    ops: list[Instruction | CopyAtom] = [*instructions(), *copy_atoms(), *tmem_copy_atoms()]
    names = {_key(op.name): op for op in ops}
    # Turing had these two first, and CuTe names them twice.
    for shared in ("16X8X8_F32F16F16F32_TN", "8X8X16_S32S8S8S32_TN"):
        names[f"SM75_{shared}"] = names[f"SM80_{shared}"]
    return names


def _suggest(names: Iterable[str]) -> str:
    listed = " or ".join(names)
    return f" Did you mean {listed}?" if listed else ""
