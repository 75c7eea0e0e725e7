"""How threads walk over a tile in shared memory, and what the walk costs under a given layout."""

from typing import Self

import numpy as np

from ..algebra.operands import as_layout, as_tile
from ..algebra.signatures import LayoutLike, LayoutOrTensor
from ..atoms.tiled import TiledCopy
from ..core.elements import Element, element_bits
from ..core.swizzle import ComposedLayout
from ..core.tuples import LayoutError, idx2crd, text
from .banks import LANES, bank_costs, request

#: Four times the largest shared memory, in one-byte elements.
MAX_TILE = 1 << 20


class Access:
    """An instruction, and the elements of a tile that each thread points it at.

    `tv` maps (thread, value) to `row + rows * column`: a layout, or a (threads, values) array with -1 for idle. Threads
    form warps of 32, and each run of values that fills the instruction's width is one request.

    >>> Access.matrices("ldmatrix.x4", (16, 64)).cost("(16,64):(64,1)", "bf16")
    (128, 16)
    """

    def __init__(self, op: str, tv: LayoutLike | np.ndarray, name: str = "") -> None:
        self.op, self.width, self.name = op, request(op).width, name or op
        self.indices: np.ndarray = tv if isinstance(tv, np.ndarray) else _listed(as_layout(tv))
        if self.indices.ndim == 1:
            self.indices = self.indices[:, None]
        if self.indices.ndim != 2 or self.indices.dtype.kind not in "iu" or not self.indices.size:
            raise LayoutError("an access maps (thread, value) to an index in the tile: it has two modes of integers")

    @classmethod
    def rows(cls, op: str, tile: LayoutLike, element: Element) -> Self:
        """Neighbouring lanes take neighbouring vectors of a row, and go on to the next row: a coalesced copy."""
        return cls._from_vectors(op, _vectors(op, tile, element), f"{op} along rows")

    @classmethod
    def columns(cls, op: str, tile: LayoutLike, element: Element) -> Self:
        """Neighbouring lanes take one vector from each of neighbouring rows, and go on to the next column."""
        return cls._from_vectors(op, _vectors(op, tile, element).swapaxes(0, 1), f"{op} down columns")

    @classmethod
    def matrices(cls, op: str, tile: LayoutLike, element: Element = 16) -> Self:
        """Matrices of 8 rows by 16 bytes in the order of `mma`'s A operand: two down, then along the rows."""
        vectors = _vectors(op, tile, element)
        rows = len(vectors)
        if rows % 8:
            raise LayoutError(f"{op} takes 8 rows at a time, which does not divide {rows}")
        bands = vectors.reshape(-1, 16 if rows % 16 == 0 else 8, *vectors.shape[1:])
        return cls._from_vectors(op, bands.swapaxes(1, 2), op)

    @classmethod
    def of(cls, copy: TiledCopy, operand: str) -> Self:
        """A tiled copy's side in shared memory: "SRC" if it reads there, "DST" if it writes."""
        tv, atom = copy.tv(operand), copy.atom
        family = "ld" if operand.upper() == "SRC" else "st"
        if atom.matrices and not atom.ptx.startswith(family):
            raise LayoutError(f"the {operand} of {atom.name} is in registers")
        return cls(atom.ptx if atom.matrices else f"{family}.b{atom.ref.size}", tv, copy.name)

    @classmethod
    def _from_vectors(cls, op: str, vectors: np.ndarray, name: str) -> Self:
        """Deals vectors out, in order, to the lanes of one warp."""
        lanes, length = request(op).lanes, vectors.shape[-1]
        vectors = vectors.reshape(-1, length)
        padded = np.pad(vectors, ((0, -len(vectors) % lanes), (0, 0)), constant_values=-1)
        return cls(op, padded.reshape(-1, lanes, length).swapaxes(0, 1).reshape(lanes, -1), name)

    def elements(self, element: Element) -> np.ndarray:
        """Indices in the tile, as (requests, 32 lanes, elements of a vector), with -1 for idle lanes."""
        length = _vector_length(self.op, element)
        threads, values = self.indices.shape
        if values % length:
            raise LayoutError(f"{self.op} moves {length} elements at a time, but each thread has {values}")
        padded = np.pad(self.indices.astype(np.int64), ((0, -threads % LANES), (0, 0)), constant_values=-1)
        requests = padded.reshape(-1, LANES, values // length, length).swapaxes(1, 2).reshape(-1, LANES, length)
        requests[:, request(self.op).lanes :] = -1
        return requests

    def addresses(self, layout: LayoutLike, element: Element | None = None) -> np.ndarray:
        """The byte address of each lane in each request, as (requests, 32), with -1 for idle lanes."""
        layout = as_tile(layout, element)
        bits = bits_of(layout, element)
        indices, listed = self.elements(bits), _listed(layout).ravel(order="F")
        if indices.max() >= len(listed):
            raise LayoutError(f"{self.name} reaches element {indices.max()} of a tile that has only {len(listed)}")
        if listed.min() < 0:
            raise LayoutError(f"{layout} has negative offsets: add the offset at which it starts")
        pointer = layout.pointer if isinstance(layout, ComposedLayout) else None
        offsets = listed[indices] + (pointer.past_boundary if pointer else 0)
        active = indices[..., 0] >= 0
        if (broken := active & ~whole_vectors(offsets)).any():
            first = indices[broken][0, 0]
            raise LayoutError(
                f"{self.op} cannot move the {indices.shape[-1]} elements from {text(idx2crd(first, layout.extents))} "
                f"at once: they must be neighbours in order, aligned to {self.width} bytes, but their offsets are "
                f"{offsets[broken][0].tolist()}"
            )
        return np.where(active, offsets[..., 0] * bits // 8, -1)

    def cost(self, layout: LayoutLike, element: Element | None = None) -> tuple[int, int]:
        """The wavefronts of the whole walk, and what they would be without conflicts."""
        addresses = self.addresses(layout, element)
        actual, ideal = bank_costs(self.op, addresses, addresses >= 0)
        return int(actual.sum()), int(ideal.sum())

    def __repr__(self) -> str:
        return f"<Access {self.name}>"


def whole_vectors(offsets: np.ndarray) -> np.ndarray:
    """Whether the offsets along the last axis are one aligned, contiguous vector."""
    length = offsets.shape[-1]
    return np.asarray((offsets == (offsets[..., :1] & -length) + np.arange(length)).all(axis=-1))


def bits_of(layout: LayoutOrTensor, element: Element | None) -> int:
    """The width of an element: as given, or as the layout's pointer says."""
    own = getattr(layout, "element_bits", None)
    if (element := own if element is None else element) is None:
        raise LayoutError(f"{layout} does not say how wide its elements are: give the element type")
    bits = element_bits(element)
    if own not in (None, bits):
        raise LayoutError(f"{layout} has {own}-bit elements, not {bits}-bit ones")
    return bits


def _listed(layout: LayoutOrTensor) -> np.ndarray:
    if layout.size > MAX_TILE:
        raise LayoutError(f"{layout} has {layout.size:,} elements; a tile in shared memory has at most {MAX_TILE:,}")
    return np.asarray(layout.offsets())


def _vector_length(op: str, element: Element) -> int:
    length, rest = divmod(8 * request(op).width, element_bits(element))
    if rest or not length:
        raise LayoutError(f"{op} does not move a whole number of {element_bits(element)}-bit elements")
    return length


def _vectors(op: str, tile: LayoutLike, element: Element) -> np.ndarray:
    """The indices of a tile, as (rows, vectors in a row, elements of a vector)."""
    extents, length = as_layout(tile).extents, _vector_length(op, element)
    if len(extents) != 2:
        raise LayoutError(f"a tile has rows and columns, not the shape {text(extents)}")
    if extents[1] % length:
        raise LayoutError(f"{op} moves {length} elements at a time, which does not divide a row of {extents[1]}")
    return _listed(as_layout(extents)).reshape(extents[0], -1, length)
