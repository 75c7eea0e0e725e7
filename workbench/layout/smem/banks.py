"""What a warp's request costs in shared memory's 32 banks.

A request is served in phases of at most 128 bytes: 32 lanes of up to 4 bytes, 16 lanes of 8, 8 lanes of 16, or the 8
rows of one `ldmatrix` matrix. A phase costs one wavefront for each distinct 4-byte word that it takes from its
busiest bank. A load of 8 or 16 bytes takes twice as many lanes a phase if every lane has the address of lane ^ 1, or
every lane that of lane ^ 2. A phase whose lanes are all idle costs nothing.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from ..core.elements import TYPE_BITS
from ..core.swizzle import Offsets
from ..core.tuples import LayoutError

BANKS = 32
LANES = 32
_PARTNERS = (np.arange(LANES) ^ 1, np.arange(LANES) ^ 2)


class Request(NamedTuple):
    """A kind of request: the bytes at each lane's address, the lanes that give one, and whether lanes may pair up."""

    width: int
    lanes: int
    pairs: bool

    @property
    def phase_lanes(self) -> int:
        return min(LANES, 128 // self.width)


class BankCosts(NamedTuple):
    """Wavefronts of each request: what it takes, and what it would take without conflicts."""

    actual: np.ndarray
    ideal: np.ndarray


@functools.lru_cache(maxsize=256)
def request(op: str) -> Request:
    """Reads "ld.b8" to "st.b128", "ldmatrix.x4.trans" and the like, or a whole opcode such as "ld.shared.v4.f32"."""
    family, *qualifiers = str(op).strip().split(".")
    if family in ("ldmatrix", "stmatrix"):
        counts = [int(word[1]) for word in qualifiers if word in ("x1", "x2", "x4")]
        rows = 16 if family == "ldmatrix" and "m16n16" in qualifiers else 8
        if len(counts) == 1 and rows * counts[0] <= LANES:
            return Request(16, rows * counts[0], False)
    elif family in ("ld", "st"):
        vector = next((int(word[1]) for word in qualifiers if word in ("v2", "v4", "v8")), 1)
        bits = vector * TYPE_BITS.get(qualifiers[-1] if qualifiers else "", 0)
        if bits in (8, 16, 32, 64, 128):
            return Request(bits // 8, LANES, family == "ld" and bits > 32)
    raise LayoutError(
        f"{op!r} is no shared-memory request. There are ld and st with .b8, .b16, .b32, .b64 or .b128, "
        "and ldmatrix and stmatrix with .x1, .x2 or .x4"
    )


def bank(address: Offsets) -> Offsets:
    """The bank of a byte address, or of an array of them."""
    return (address >> 2) % BANKS


@overload
def wavefronts(op: str, addresses: Sequence[int], active: ArrayLike | None = None) -> int: ...
@overload
def wavefronts(op: str, addresses: ArrayLike, active: ArrayLike | None = None) -> int | np.ndarray: ...
def wavefronts(op: str, addresses: ArrayLike, active: ArrayLike | None = None) -> int | np.ndarray:
    """The wavefronts that a request takes, from its lanes' byte addresses. Rows of requests give an array.

    With fewer than 32 addresses, the remaining lanes are idle.

    >>> wavefronts("ldmatrix.x4", [128 * lane for lane in range(32)])
    32
    """
    lanes, mask = _checked(op, addresses, active)
    actual = bank_costs(op, lanes.reshape(-1, LANES), mask.reshape(-1, LANES)).actual
    return int(actual[0]) if lanes.ndim == 1 else actual.reshape(lanes.shape[:-1])


def phases(op: str, addresses: ArrayLike, active: ArrayLike | None = None) -> np.ndarray:
    """The phase that serves each of the 32 lanes, or -1 for a lane that takes no part."""
    kind = request(op)
    lanes, mask = _checked(op, addresses, active)
    doubled = _paired(np.where(mask, lanes, -1)) if kind.pairs else np.zeros(lanes.shape[:-1], bool)
    return np.where(mask, np.arange(LANES) // (kind.phase_lanes << doubled[..., None].astype(int)), -1)


def bank_costs(op: str, addresses: np.ndarray, active: np.ndarray | None = None) -> BankCosts:
    """The costs of many requests at once. `addresses` and the mask `active` are (requests, 32).

    The addresses of active lanes are taken to be aligned and below 2**31; `wavefronts` is the form that checks.
    """
    kind = request(op)
    # An aligned access covers one whole group of banks, so count in such groups. Idle lanes become -1.
    units = (addresses[:, : kind.lanes] >> (max(kind.width, 4).bit_length() - 1)).astype(np.int32)
    if active is not None:
        units = np.where(active[:, : kind.lanes], units, np.int32(-1))
    groups = kind.phase_lanes
    actual, ideal = _costs(units, groups, groups)
    if kind.pairs and (paired := _paired(units)).any():
        actual[paired], ideal[paired] = _costs(units[paired], 2 * groups, groups)
    return BankCosts(actual, ideal)


def _costs(units: np.ndarray, phase_lanes: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
    per_request = units.shape[1] // phase_lanes
    ordered = np.sort(units.reshape(-1, phase_lanes), axis=1)
    distinct = ordered >= 0
    distinct[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    # One counter for each group and phase, with the group outermost so that the maximum runs over long rows.
    count = len(ordered)
    slots = (ordered & (groups - 1)) * np.intp(count) + np.arange(count)[:, None]
    busiest = np.bincount(slots[distinct], minlength=groups * count).reshape(groups, count).max(axis=0)
    busiest = busiest.reshape(-1, per_request)
    return busiest.sum(axis=1), (busiest > 0).sum(axis=1)


def _paired(units: np.ndarray) -> np.ndarray:
    """For each request, whether all lanes agree with lane ^ 1, or all with lane ^ 2. An idle lane agrees with any."""
    idle = units < 0
    first, second = (((units == units[..., other]) | idle | idle[..., other]).all(axis=-1) for other in _PARTNERS)
    return np.asarray(first | second)


def _checked(op: str, addresses: ArrayLike, active: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """Addresses and a mask for all 32 lanes, from what a user gave."""
    kind = request(op)
    given = np.asarray(addresses)
    if given.ndim == 0 or not 0 < given.shape[-1] <= LANES or given.dtype.kind not in "iu":
        raise LayoutError(f"a request is up to 32 integer byte addresses, not {given.dtype} of shape {given.shape}")
    count = given.shape[-1]
    if "matrix" in op and count < kind.lanes:
        raise LayoutError(f"{op} takes a row address from each of {kind.lanes} lanes, but {count} were given")
    if active is not None and np.shape(active) not in (given.shape, (count,)):
        raise LayoutError(f"the mask has shape {np.shape(active)}, but the addresses have {given.shape}")
    lanes = np.zeros((*given.shape[:-1], LANES), np.int64)
    mask = np.zeros(lanes.shape, bool)
    lanes[..., :count], mask[..., :count] = given, True if active is None else active
    mask[..., kind.lanes :] = False
    for bad, reason in ((lanes < 0, "negative"), (lanes % kind.width != 0, f"not a multiple of {kind.width} bytes")):
        if (bad := bad & mask).any():
            where = tuple(np.argwhere(bad)[0])
            raise LayoutError(f"{op}: the address {lanes[where]} of lane {where[-1]} is {reason}")
    # A generic address names the same word as its low bits.
    return lanes & 0x7FFF_FFFF, mask
