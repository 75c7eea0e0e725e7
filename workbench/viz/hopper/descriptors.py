"""A matrix descriptor: its bit fields, the operand that it describes, and the bytes of shared memory that it names."""

import numbers
import re
from dataclasses import replace

import numpy as np

from workbench.layout import DESCRIPTOR_FIELDS, Descriptor, Tcgen05Descriptor
from workbench.layout.core.elements import Element
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel, scattered
from workbench.viz.notes import Html, facts
from workbench.viz.theme import Fill
from workbench.viz.widgets.controls import LiveView, live, slider

FIELDS = ("start", "leading offset", "stride offset", "base offset", "swizzle", "tcgen05", "unused")
FIELD_COLORS = (Fill.BLUE, Fill.YELLOW, Fill.GREEN, Fill.PINK, Fill.ORANGE, Fill.PURPLE, Fill.GREY)
CORE_COLORS = ("#9f8cd0", "#d9d0ec", "#66c5ea", "#c4ebfa")
HEIGHT = 448
_NUMBER = re.compile(r"(?:0x([0-9a-f]+)|([0-9a-f]{16})|(-?\d+))(?:u?l{0,2})", re.IGNORECASE)


def read(value: Descriptor | int | str) -> Descriptor:
    """A descriptor from its 64 bits, as a number or as text that a debugger, `printf` or C++ source has."""
    bits = number(value)
    return (Tcgen05Descriptor if bits >> 46 & 7 == 1 else Descriptor).decode(bits)


def number(value: Descriptor | int | str) -> int:
    if isinstance(value, Descriptor):
        return value.encode()
    if isinstance(value, numbers.Integral):
        return int(value)
    if not (match := _NUMBER.fullmatch(re.sub(r"[\s_',;]", "", str(value)))):
        raise ValueError(f"A descriptor is a 32-bit or 64-bit number such as 0x4000004000010040, not {value!r:.60}.")
    return int(match[3]) if match[3] else int(match[1] or match[2], 16)


def descriptor(value: Descriptor | int | str, rows: int = 64, element: Element = "bf16", major: str = "K") -> Grid:
    """What one wgmma or `tcgen05.mma` reads through a descriptor: `rows` (M for A, N for B) by 32 bytes of K.

    Pointing at a field of bits lights the bytes whose address it decides. Pointing at an element frames its 16 bytes.
    """
    found, bits = read(value), number(value) % (1 << 64)
    if rows % 8 or not 8 <= rows <= 256:
        raise ValueError(f"An operand has 8 to 256 rows, in whole groups of 8, not {rows}.")
    address = found.addresses(rows, element, major)
    row, k = np.mgrid[:rows, : address.shape[1]]

    def moved_by(**change: int) -> np.ndarray:
        return replace(found, **change).addresses(rows, element, major) != address

    plain = found.start + found.byte_layout(rows, element, major).offsets()[:rows, : address.shape[1]]
    decides = {
        "start": plain // 16 == found.start // 16,
        "leading offset": moved_by(leading=found.leading ^ 1024),
        "stride offset": moved_by(stride=found.stride ^ 1024),
        "swizzle": plain != address,
    }
    used = np.ma.stack([np.ma.array(np.full(row.shape, FIELDS.index(n)), mask=~on) for n, on in decides.items()], -1)
    # A core matrix is 8 pieces of 16 bytes: 8 rows by 8 of K, for 16-bit elements.
    core = row // 8 * 2 + k // (address.shape[1] // 2)
    fields = {"core matrix": Field(core, colors=CORE_COLORS), "address": address, "before the swizzle": plain}
    links = {"_chunk": address // 16, "_field": Field(used, passive=True)}
    cell = 256 / address.shape[1], min(18, HEIGHT / rows)
    operand = Panel("The operand", fields | links, label="", rows="row", cols="k", blocks=(8, 0), cell=cell)
    memory = _memory(address, row, k, core, used)
    unused = "" if decides["leading offset"].any() else " The leading offset is not used here."
    stray = " The outlined bits are set, but belong to no field." * (bits != found.encode())
    overlap = " The outlined chunks are read more than once." * bool(memory["also read as"].count())
    return Grid(
        _bits(found, bits),
        None,
        operand,
        memory,
        link="_chunk",
        related="_field",
        caption="Point at a field to light the bytes that it places: start the first 16, each offset those that it is "
        f"added to, and the swizzle those that it moves.{unused} Memory is labelled with each chunk's first row and k."
        f"{stray}{overlap}",
    )


def _meanings(found: Descriptor) -> list[str]:
    offsets = [f"{value // 16} x 16 = {value:,} bytes" for value in (found.start, found.leading, found.stride)]
    return [*offsets, str(found.base_offset), f"{found.swizzle} bytes" if found.swizzle else "none"]


def _bits(found: Descriptor, bits: int) -> Panel:
    bit = np.arange(63, -1, -1).reshape(2, 32)
    field = np.full(bit.shape, FIELDS.index("unused"))
    more = {"mode": (61, 3), "tcgen05": (46, 3)} if isinstance(found, Tcgen05Descriptor) else {}
    for index, (low, width) in enumerate((DESCRIPTOR_FIELDS | more).values()):
        field[(bit >= low) & (bit < low + width)] = index
    digits = np.array([[bits >> int(i) & 1 for i in word] for word in bit])
    fields: Fields = {
        "field": Field(field, names=FIELDS, colors=FIELD_COLORS),
        "value": np.ma.array(
            np.array([*_meanings(found), "always 1", ""])[field], mask=field == FIELDS.index("unused")
        ),
        "bit": bit,
        "_digit": digits,
        "_field": field,
    }
    return Panel(
        f"{bits:#018x}",
        fields,
        label="{_digit}",
        rows="",
        cols="",
        row_names=["bits 63-32", "bits 31-0"],
        col_names=[""] * 32,
        marked=(field == FIELDS.index("unused")) & (digits == 1),
        cell=(22, 22),
    )


def _memory(address: np.ndarray, row: np.ndarray, k: np.ndarray, core: np.ndarray, used: np.ma.MaskedArray) -> Panel:
    """A row for each line of 128 bytes that is read, and a cell for each 16 bytes."""
    first = address % 16 == 0
    chunks, earliest, chunk = np.unique(address[first] // 16, return_index=True, return_inverse=True)
    lines, line = np.unique(chunks // 8, return_inverse=True)
    again = np.full((len(lines), 8), "", object)
    for later in np.setdiff1d(np.arange(len(chunk)), earliest):
        again[line[chunk[later]], chunks[chunk[later]] % 8] += f"({row[first][later]},{k[first][later]}) "

    def placed(values: np.ndarray) -> np.ma.MaskedArray:
        return scattered((len(lines), 8, *values.shape[2:]), (line, chunks % 8), values[first][earliest])

    fields: Fields = {
        "core matrix": Field(placed(core), colors=CORE_COLORS),
        "first row": placed(row),
        "first k": placed(k),
        "also read as": np.ma.array(np.char.strip(again.astype(str)), mask=again == ""),
        "_chunk": placed(address // 16),
        "_field": Field(placed(used), passive=True),
    }
    return Panel(
        "Shared memory",
        fields,
        label="{first row},{first k}",
        rows="line at",
        cols="byte",
        row_names=128 * lines,
        col_names=range(0, 128, 16),
        marked=again != "",
        cell=(52, min(18, HEIGHT / len(lines))),
    )


def summary(found: Descriptor) -> dict[str, str]:
    """Each field's meaning, for `viz.facts`."""
    return dict(zip(FIELDS, _meanings(found), strict=False))


def explore_descriptor(text: Descriptor | int | str = "0x4000004000010040") -> LiveView:
    """Decode any descriptor, typed or pasted, for an operand of any width, type and order."""

    def draw(bits: str, rows: int = 32, element: str = "bf16", major: str = "K") -> list[Html | Grid]:
        return [facts(summary(read(bits))), descriptor(bits, rows, element, major)]

    typed = text if isinstance(text, str) else f"{number(text):#018x}" if number(text) >= 0 else str(text)
    return live(draw, bits=typed, rows=slider(range(8, 257, 8)), element=["e4m3", "bf16", "tf32"], major=["K", "MN"])
