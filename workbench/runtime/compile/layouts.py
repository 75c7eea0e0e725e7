"""Where a kernel's structs have padding, from the DWARF 2 that `-G` puts in PTX."""

import contextlib
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from workbench.runtime.compile import compiler
from workbench.runtime.compile.sources import Unit
from workbench.runtime.errors import CompileError

# DWARF's numbers for tags, attributes and forms.
_ARRAY, _PARAMETER, _MEMBER, _POINTER, _BASE, _SUBPROGRAM = 0x01, 0x05, 0x0D, 0x0F, 0x1C, 0x2E
_REFERENCE, _DECLARED = 0x10, 0x34
_RECORDS, _ALIASES = (0x02, 0x13, 0x17), (0x16, 0x26, 0x35, 0x37)
_SIZE, _BIT_OFFSET, _BITS, _UPPER, _COUNT, _OFFSET, _TYPE, _LINKAGE = 0x0B, 0x0C, 0x0D, 0x2F, 0x37, 0x38, 0x49, 0x2007
_WIDTHS = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x10: 8, 0x13: 4, 0x19: 0}
_BLOCKS, _STRING, _VARIABLE = {0x0A: 1, 0x03: 2, 0x04: 4}, 0x08, (0x0D, 0x0F)
_HEADER = 11  # bytes before a unit's first entry


@dataclass
class _Entry:
    tag: int
    numbers: dict[int, int] = field(default_factory=dict)
    strings: dict[int, bytes] = field(default_factory=dict)
    children: list["_Entry"] = field(default_factory=list)


def member_bits(
    unit: Unit, name: str, arch: str, defines: Mapping[str, str], position: int
) -> NDArray[np.uint8] | None:
    """For each byte of what a parameter points to, the bits that its members have. None if the compiler won't say."""
    try:
        entry, entries = _described(unit, name, arch, defines)
        functions = (e for e in entries.values() if e.tag == _SUBPROGRAM)
        kernel = next(e for e in functions if e.strings.get(_LINKAGE) == entry.encode())
        pointer = _type_of([e for e in kernel.children if e.tag == _PARAMETER][position], entries)
        size, bits = _layout(_type_of(pointer, entries), entries)
    except (CompileError, LookupError, StopIteration):  # such as a type that is only declared
        return None
    return _as_bytes(size, bits) if bits else None


def padded(unit: Unit, name: str, arch: str, defines: Mapping[str, str]) -> list[NDArray[np.uint8]]:
    """The same for each struct with padding that some variable is, holds or points to."""
    try:
        entries = _described(unit, name, arch, defines)[1]
    except (CompileError, LookupError):
        return []
    found = set()
    for entry in (e for e in entries.values() if e.tag == _DECLARED):
        with contextlib.suppress(LookupError):
            while entry.tag in (_DECLARED, _ARRAY, _POINTER, _REFERENCE):
                entry = _type_of(entry, entries)
            found.add(_layout(entry, entries))
    return [_as_bytes(size, bits) for size, bits in sorted(found) if 0 < bits.bit_count() < 8 * size]


def _described(unit: Unit, name: str, arch: str, defines: Mapping[str, str]) -> tuple[str, dict[int, _Entry]]:
    binary = compiler.compile_unit(replace(unit, options=[*unit.options, "-G"]), name, arch, defines)
    return binary.entry, _entries(binary.ptx)


def _as_bytes(size: int, bits: int) -> NDArray[np.uint8]:
    return np.frombuffer(bits.to_bytes(size, "little"), np.uint8)


def _type_of(entry: _Entry, entries: Mapping[int, _Entry]) -> _Entry:
    found = entries[entry.numbers[_TYPE]]
    return _type_of(found, entries) if found.tag in _ALIASES else found


def _layout(entry: _Entry, entries: Mapping[int, _Entry]) -> tuple[int, int]:
    """A type's size, and a mask of its bits that are not padding."""
    if entry.tag == _ARRAY:
        size, bits = _layout(_type_of(entry, entries), entries)
        for axis in entry.children:
            count = axis.numbers[_COUNT] if _COUNT in axis.numbers else axis.numbers[_UPPER] + 1
            size, bits = size * count, int.from_bytes(bits.to_bytes(size, "little") * count, "little")
        return size, bits
    size, bits = 8 if entry.tag in (_POINTER, _REFERENCE) else entry.numbers[_SIZE], 0
    if not size:
        raise LookupError("The compiler describes only the types that the kernel uses.")
    members = [e for e in entry.children if e.tag in (_MEMBER, _BASE) and _OFFSET in e.strings]
    if entry.tag not in _RECORDS or (size > 1 and not members):  # an empty struct has one byte
        return size, (1 << 8 * size) - 1
    for member in members:
        start = 8 * _leb128(io.BytesIO(member.strings[_OFFSET][1:]))  # after DW_OP_plus_uconst
        width, own = _layout(_type_of(member, entries), entries)
        if length := member.numbers.get(_BITS):  # a bit field's offset counts from its word's highest bit
            own = (1 << length) - 1 << max(0, 8 * width - member.numbers[_BIT_OFFSET] - length)
        bits |= own << start
    return size, bits & (1 << 8 * size) - 1


def _entries(ptx: str) -> dict[int, _Entry]:
    """By their offsets, which is how they refer to each other."""
    table, info = io.BytesIO(_section(ptx, "abbrev")), io.BytesIO(data := _section(ptx, "info"))
    kinds = {}
    while code := _leb128(table):
        kinds[code] = _leb128(table), _leb128(table), list(iter(lambda: (_leb128(table), _leb128(table)), (0, 0)))
    entries, parents = dict[int, _Entry](), [_Entry(0)]
    info.seek(_HEADER)
    while parents and (offset := info.tell()) < len(data):
        if not (code := _leb128(info)):
            parents.pop()
            continue
        tag, has_children, attributes = kinds[code]
        entry = entries[offset] = _Entry(tag)
        for attribute, form in attributes:
            if form == _STRING:
                entry.strings[attribute] = info.read(data.index(0, info.tell()) + 1 - info.tell())[:-1]
            elif form in _BLOCKS:
                entry.strings[attribute] = info.read(int.from_bytes(info.read(_BLOCKS[form]), "little"))
            elif form in _VARIABLE:
                entry.numbers[attribute] = _leb128(info)
            else:
                entry.numbers[attribute] = int.from_bytes(info.read(_WIDTHS[form]), "little")
        parents[-1].children.append(entry)
        parents += [entry] * has_children
    return entries


def _section(ptx: str, name: str) -> bytes:
    """Its bytes. A label counts as zero."""
    text = "".join(re.findall(rf"\.section\s+\.debug_{name}\s*\{{([^}}]*)", ptx))
    return b"".join(
        sum(int(term) for term in item.split("+") if term.strip().isdigit()).to_bytes(int(bits) // 8, "little")
        for bits, items in re.findall(r"\.b(\d+)\s+([^\n/]+)", text)
        for item in items.split(",")
    )


def _leb128(stream: io.BytesIO) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 | _leb128(stream) << 7
