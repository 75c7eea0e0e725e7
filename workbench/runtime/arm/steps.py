"""The registers and ZA around each outer product of a call, which the running program itself stores."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

import ml_dtypes
import numpy as np

from workbench.runtime.arm.listing import Instruction, Listing

MAX_BYTES = 1 << 28
ELEMENT_BYTES = {"b": 1, "h": 2, "s": 4, "d": 8, "q": 16}
_HEADER = 32  # As wb_snapshot in support/probes.S reads it.
_OPERANDS = re.compile(r"(\w+)mop[as] za(\d+)\.(\w), p(\d+)/m, p(\d+)/m, z(\d+)\.(\w), z(\d+)\.\w")


def tile_rows(svl: int, element: str, tile: int) -> np.ndarray:
    """The rows of ZA that make up a tile. Elements of n bytes give n tiles, which take the rows in turn."""
    return np.arange(tile, svl // 8, ELEMENT_BYTES[element.lower()])


def probed(listing: Listing) -> str:
    return listing.rewritten(lambda i: (listing.probe("wb_snapshot", i) if i.is_outer_product else "",) * 2)


def _record_bytes(svl_bytes: int) -> int:
    return 16 + (34 + svl_bytes) * svl_bytes


def area_header(svl: int, first: int, limit: int) -> np.ndarray:
    """How the probes' area starts. Its last number is the area's size."""
    most = MAX_BYTES // (2 * _record_bytes(svl // 8))
    if first < 0 or not 0 < limit <= most:
        raise ValueError(f"`first` is at least 0, and at SVL {svl} `limit` is 1 to {most:,}; not {first} and {limit}.")
    return np.array([0, 2 * first, _HEADER, _HEADER + 2 * limit * _record_bytes(svl // 8)], "<i8")


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One outer product. `zn` is (rows, ways) and `zm` is (ways, columns): with all lanes active, it adds `zn @ zm`.

    `pn` and `pm` say which of their elements are active. `za_before` and `za` are all of ZA, as bytes.
    """

    number: int
    instruction: Instruction
    element: str
    tile: int
    dtype: np.dtype
    zn: np.ndarray
    zm: np.ndarray
    pn: np.ndarray
    pm: np.ndarray
    za_before: np.ndarray
    za: np.ndarray

    @property
    def svl(self) -> int:
        return 8 * len(self.za)

    @property
    def before(self) -> np.ndarray:
        return self.za_before[tile_rows(self.svl, self.element, self.tile)].view(self.dtype)

    @property
    def after(self) -> np.ndarray:
        return self.tiles[self.tile]

    @property
    def tiles(self) -> list[np.ndarray]:
        """Every tile of this element size, afterwards."""
        return [self.za[tile_rows(self.svl, self.element, t)].view(self.dtype) for t in range(self.dtype.itemsize)]

    def __repr__(self) -> str:
        return f"<Step {self.number}: {self.instruction.text}>"


class Steps(Sequence[Step]):
    """Some consecutive outer products of a call, which had `total` in all."""

    def __init__(self, listing: Listing, area: np.ndarray, where: str) -> None:
        seen, skipped, used, _ = area[:_HEADER].view("<i8").tolist()
        self.total, self.where = seen // 2, where
        records = list(_records(np.array(area[_HEADER:used])))
        self._steps = [
            _step(skipped // 2 + i, listing.instructions[number], before, after)
            for i, ((number, before), (_, after)) in enumerate(zip(records[::2], records[1::2], strict=False))
        ]

    def __len__(self) -> int:
        return len(self._steps)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return self._steps[index]

    def __repr__(self) -> str:
        return f"<{len(self):,} of {self.total:,} outer products, read from {self.where}>"


def _records(data: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """An instruction's number, and the registers as rows of one vector each: 32 of Z, 2 for the 16 of P, then ZA."""
    while data.size:
        number, svl_bytes = data[:16].view("<i8").tolist()
        yield number, data[16 : _record_bytes(svl_bytes)].reshape(-1, svl_bytes)
        data = data[_record_bytes(svl_bytes) :]


def _step(number: int, instruction: Instruction, before: np.ndarray, after: np.ndarray) -> Step:
    match = _OPERANDS.fullmatch(instruction.text)
    if not match:
        raise ValueError(f"Cannot read the operands of `{instruction.text}`.")
    family, tile, wide, pn, pm, zn, narrow, zm = match.groups()
    size, ways = ELEMENT_BYTES[narrow], ELEMENT_BYTES[wide] // ELEMENT_BYTES[narrow]
    kinds = {"f": "ff", "s": "ii", "u": "uu", "su": "iu", "us": "ui", "b": "uu"}
    types = [ml_dtypes.bfloat16] * 2 if family == "bf" else [f"{kind}{size}" for kind in kinds[family]]
    sums = types[0] if ways == 1 else f"{'f' if 'f' in family else 'u' if family == 'u' else 'i'}{ELEMENT_BYTES[wide]}"
    # A predicate has a bit for each byte, and an element goes by the bit of its first.
    active = np.unpackbits(before[32:34].reshape(16, -1), axis=1, bitorder="little")[:, ::size].astype(bool)
    left, right = (before[int(z)].view(dtype).reshape(-1, ways) for z, dtype in zip((zn, zm), types, strict=True))
    rows, columns = (active[int(p)].reshape(-1, ways) for p in (pn, pm))
    return Step(
        number, instruction, wide, int(tile), np.dtype(sums), left, right.T, rows, columns.T, before[34:], after[34:]
    )
