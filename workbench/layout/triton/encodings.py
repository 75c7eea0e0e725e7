"""What each of Triton's layouts for NVIDIA's chips means, as a linear layout.

An encoding is a layout's fields under their names in TTGIR, with its `kind`. It describes one *tile*. A larger tensor
repeats the tile in further registers or offsets, and a smaller one is held several times over.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.tuples import LayoutError
from .linear import Coordinate, LinearLayout

_IN_REGISTERS, _IN_SHARED = ("register", "lane", "warp", "block"), ("offset", "block")
_MAX_BOX = 256
_MAX_AXES = 16
_MAX_NUMBER = 1 << 31


@dataclass(frozen=True)
class Encoding:
    kind: str
    fields: dict[str, object]

    def _get(self, name: str, default: object) -> object:
        if (value := self.fields.get(name, default)) is None:
            raise LayoutError(f"This {self.kind} layout lacks `{name}`.")
        return value

    def number(self, name: str, default: int | None = None) -> int:
        if not isinstance(value := self._get(name, default), int) or not 0 <= value < _MAX_NUMBER:
            raise LayoutError(f"`{name}` of a {self.kind} layout is a whole number below 2^31, not {value!r:.80}.")
        return value

    def array(self, name: str, axes: int, default: Sequence[int] | None = None) -> list:
        given = self._get(name, default)
        try:
            values = np.array(given)
        except ValueError:
            values = np.array(None)
        is_whole = values.dtype.kind == "i" and ((values >= 0) & (values < _MAX_NUMBER)).all()
        if values.shape != (0,) and not (values.ndim == axes and is_whole):
            wanted = "a list of " + "lists of " * (axes - 1) + "whole numbers below 2^31"
            raise LayoutError(f"`{name}` of a {self.kind} layout is {wanted}, not {given!r:.80}.")
        return values.tolist()

    def order(self, name: str = "order") -> list[int]:
        if not (order := self.array(name, 1)) or sorted(order) != list(range(len(order))):
            raise LayoutError(f"`{name}` lists each axis once, the fastest first, but it is {order}.")
        return order

    def counts(self, name: str, rank: int) -> list[int]:
        if len(counts := self.array(name, 1)) != rank:
            raise LayoutError(f"`{name}` needs a number for each of the {rank} axes, but it is {counts}.")
        return counts

    @property
    def parent(self) -> "Encoding":
        if not isinstance(parent := self._get("parent", None), Encoding):
            raise LayoutError(f"The parent of a {self.kind} layout is a layout, not {parent!r}.")
        return parent


def _bits(count: int) -> int:
    if count < 1 or count.bit_count() != 1:
        raise LayoutError(f"The sizes in a Triton layout and the sides of its tensor are powers of two, not {count}.")
    if count >= _MAX_NUMBER:
        raise LayoutError(f"A size in a Triton layout, or a side of its tensor, is at most 2^30, not {count}.")
    return count.bit_length() - 1


class _Tile:
    """Bases in the making. `order` has the axes, first the one along which the tile repeats first."""

    def __init__(self, inputs: Sequence[str], order: Iterable[int]) -> None:
        self.order = list(order)
        self.bases: dict[str, list[Coordinate]] = {name: [] for name in inputs}
        self.sides = [1] * len(self.order)

    def along(self, axis: int, step: int) -> Coordinate:
        return tuple(step * (each == axis) for each in range(len(self.sides)))

    def grow(self, name: str, axis: int, count: int, copies: bool = False) -> None:
        """Lay `count` of what there is side by side along an axis, or with `copies` on top of each other."""
        for _ in range(_bits(count)):
            self.bases[name].append(self.along(axis, 0 if copies else self.sides[axis]))
            self.sides[axis] *= 2 - copies

    def add(self, name: str, bases: Iterable[Sequence[int]]) -> None:
        for basis in bases:
            if len(basis) != len(self.sides):
                raise LayoutError(f"Each basis needs a number for each of the {len(self.sides)} axes, unlike {basis}.")
            self.bases[name].append(tuple(basis))
            self.sides = [max(side, 1 << step.bit_length()) for side, step in zip(self.sides, basis, strict=True)]

    def fit(self, shape: Sequence[int]) -> None:
        for axis in self.order:
            self.grow(next(iter(self.bases)), axis, max(shape[axis] // self.sides[axis], 1))
        self.bases = {name: [tuple((np.array(b) % shape).tolist()) for b in each] for name, each in self.bases.items()}
        self.sides = list(shape)


def _blocks(encoding: Encoding, rank: int) -> list[Coordinate]:
    """Which part of the tensor each bit of a block's rank in its cluster leads to, counted in blocks' shares."""
    if encoding.kind == "dot_op":
        depth = rank - 1 - encoding.number("opIdx")
        return [tuple(step * (axis != depth) for axis, step in enumerate(b)) for b in _blocks(encoding.parent, rank)]
    parts = _Tile(["block"], range(rank))
    parts.add("block", encoding.array("CGALayout", 2, []))
    if "CTAsPerCGA" in encoding.fields:  # as Triton printed it before 3.6
        blocks, splits = (encoding.counts(name, rank) for name in ("CTAsPerCGA", "CTASplitNum"))
        for axis in encoding.order("CTAOrder"):
            parts.grow("block", axis, splits[axis])
            parts.grow("block", axis, blocks[axis] // splits[axis], copies=True)
    return parts.bases["block"]


def _blocked(encoding: Encoding, share: Sequence[int] | None, depth: int | None = None) -> _Tile:
    """As an operand of a product by plain arithmetic, each thread has the whole of the axis `depth`."""
    tile = _Tile(_IN_REGISTERS, encoding.order())
    for name, field in zip(_IN_REGISTERS, ("sizePerThread", "threadsPerWarp", "warpsPerCTA"), strict=False):
        counts = encoding.counts(field, len(tile.order))
        for axis in tile.order:
            whole = share[axis] if share and (name, axis) == ("register", depth) else counts[axis]
            tile.grow(name, axis, whole, copies=axis == depth and name != "register")
    return tile


def _fragment(mma: Encoding, inner: int, outer: int, width: int, sides: tuple[int, int], depth: int | None) -> _Tile:
    """A lane has `width` neighbours on the inner axis. Four lanes make a row, and a warp eight rows."""
    rank = _rank(mma)
    tile, warps = _Tile(_IN_REGISTERS, [inner, outer, *range(rank - 3, -1, -1)]), mma.counts("warpsPerCTA", rank)
    tile.grow("register", inner, width)
    tile.grow("lane", inner, 4)
    tile.grow("lane", outer, 8)
    tile.grow("register", outer, sides[0] // 8)
    tile.grow("register", inner, sides[1] // (4 * width))
    # A warpgroup's warps lie one below the other.
    axes = [*range(rank - 1, -1, -1)] if _version(mma) == 2 else [rank - 2, rank - 1, *range(rank - 3, -1, -1)]
    for axis in axes:
        tile.grow("warp", axis, warps[axis], copies=axis == depth)
    return tile


def _version(mma: Encoding) -> int:
    version = mma.array("version", 1)[0] if mma.fields.get("version") else mma.number("versionMajor")
    if version not in (2, 3) or _rank(mma) < 2:
        raise LayoutError("An MMA layout has two or more axes, and the version 2 (mma.sync) or 3 (wgmma).")
    return version


def _mma(encoding: Encoding, share: Sequence[int] | None) -> _Tile:
    rank, by_warpgroup = _rank(encoding), _version(encoding) == 3
    sides = encoding.counts("instrShape", 3 if by_warpgroup else rank)
    rows, columns = sides[:2] if by_warpgroup else sides[-2:]
    return _fragment(encoding, rank - 1, rank - 2, 2, (rows, columns), None)


def _operand(encoding: Encoding, share: Sequence[int] | None) -> _Tile:
    parent, index = encoding.parent, encoding.number("opIdx")
    rank = _rank(parent)
    if index > 1 or rank < 2 or parent.kind not in ("blocked", "nvidia_mma"):
        raise LayoutError("A dot operand has the index 0 or 1, and a blocked or NVIDIA MMA parent of two or more axes.")
    depth, other = rank - 1 - index, rank - 2 + index
    if parent.kind == "blocked":
        return _blocked(parent, share, depth)
    if index and _version(parent) == 3:
        raise LayoutError("wgmma reads B from shared memory, so that operand has no layout in registers.")
    width = encoding.number("kWidth")
    return _fragment(parent, depth, other, width, (8 if index else 16, 8 * width), depth)


def _swizzled(encoding: Encoding, share: Sequence[int] | None) -> _Tile:
    """Row r has its runs of `vec` elements permuted by an XOR with r // perPhase % maxPhase."""
    tile = _Tile(_IN_SHARED, encoding.order())
    run, per_phase, phases = (1 << _bits(encoding.number(name)) for name in ("vec", "perPhase", "maxPhase"))
    column, *others = tile.order
    tile.grow("offset", column, share[column] if share else max(run * phases, 32))
    for row in others[:1]:
        for step in (1 << bit for bit in range(_bits(share[row] if share else max(per_phase * phases, 8)))):
            shift = tile.along(column, run * (step // per_phase % phases) % tile.sides[column])
            tile.add("offset", [np.add(tile.along(row, step), shift).tolist()])
    return tile


def _for_tma(encoding: Encoding, share: Sequence[int] | None) -> _Tile:
    """Boxes as TMA writes them, one after the other. A box's row is as wide as the swizzle."""
    width, bits = encoding.number("swizzlingByteWidth"), encoding.number("elementBitWidth")
    if width not in (0, 32, 64, 128) or bits not in (8, 16, 32, 64):
        raise LayoutError(f"A swizzle has 0, 32, 64 or 128 bytes and an element 8 to 64 bits, not {width} and {bits}.")
    turned, padded = (bool(encoding.number(name, 0)) for name in ("transposed", "fp4Padded"))
    rank = len(share) if share else encoding.number("rank", 2)
    row = 8 * (width or 128) // bits
    inner = 0 if turned else rank - 1
    box = [min(side, _MAX_BOX) for side in share] if share else [row if axis == inner else 8 for axis in range(rank)]
    if not width:
        tile = _Tile(_IN_SHARED, range(rank - 1, -1, -1))
        for axis in tile.order:
            tile.grow("offset", axis, box[axis])
        return tile
    rows = math.prod(box) // box[inner]
    if rank < 2 or (turned and rank > 2) or box[inner] < row >> padded or rows < 8:
        raise LayoutError(
            f"A {width}-byte swizzle needs 8 or more rows of {row >> padded} or more elements, and if it is transposed "
            f"two axes. The tensor has {' x '.join(map(str, box))}."
        )
    tile = _Tile(_IN_SHARED, range(rank))
    outer = [axis for axis in range(rank - 1, -1, -1) if axis != inner]

    def column(at: int) -> int:  # Padded FP4 has 8 unused bytes in each 16.
        return at // 16 * 8 + at % 8 if padded else at

    tile.add("offset", [tile.along(inner, column(1 << bit)) for bit in range(_bits(row))])
    steps = [tile.along(axis, 1 << bit) for axis in outer for bit in range(_bits(box[axis]))]
    for bit, step in enumerate(steps):
        chunk = (1 << bit) // (128 // width) % (width // 16)
        tile.add("offset", [np.add(step, tile.along(inner, column(chunk * 128 // bits))).tolist()])
    return tile


def _spelt_out(encoding: Encoding, share: Sequence[int] | None) -> _Tile:
    inputs = _IN_REGISTERS if encoding.kind == "linear" else _IN_SHARED
    if "order" in encoding.fields:  # a padded layout's short form
        tile = _Tile(inputs, encoding.order())
        for axis in tile.order:
            tile.grow("offset", axis, encoding.counts("shape", len(tile.order))[axis])
        return tile
    firsts = [int(np.argmax(np.array(basis) > 0)) for basis in encoding.array(inputs[0], 2, []) if any(basis)]
    tile = _Tile(inputs, dict.fromkeys([*firsts, *range(_rank(encoding) - 1, -1, -1)]))
    for name in inputs:
        tile.add(name, encoding.array(name, 2, []))
    return tile


_TILES: dict[str, Callable[[Encoding, Sequence[int] | None], _Tile]] = {
    "blocked": _blocked,
    "nvidia_mma": _mma,
    "dot_op": _operand,
    "linear": _spelt_out,
    "swizzled_shared": _swizzled,
    "nvmma_shared": _for_tma,
    "shared_linear": _spelt_out,
    "padded_shared": _spelt_out,
}
KINDS = (*_TILES, "slice")


def _rank(encoding: Encoding) -> int:
    if encoding.kind in ("slice", "dot_op"):
        return _rank(encoding.parent) - (encoding.kind == "slice")
    if encoding.kind == "nvmma_shared":
        blocks = encoding.array("CGALayout", 2, [])
        return len(blocks[0]) if blocks else len(encoding.array("CTAOrder", 1, [])) or encoding.number("rank", 2)
    lists = [basis for name in (*_IN_REGISTERS, "offset") for basis in encoding.array(name, 2, [])]
    lists += [encoding.array(name, 1, []) for name in ("order", "warpsPerCTA", "shape")]
    if not any(lists):
        raise LayoutError(f"This {encoding.kind} layout has no field that shows its axes, such as `order`.")
    return len(next(filter(None, lists)))


def to_linear(encoding: Encoding, shape: Sequence[int] | None, buffers: bool = False) -> LinearLayout:
    """Without a shape, that of one tile. With `buffers`, the shape may have a first axis that counts them."""
    if encoding.kind not in KINDS:
        raise LayoutError(f"There is no picture of a {encoding.kind} layout, only of: {', '.join(KINDS)}.")
    rank = _rank(encoding)
    if rank < 1 or max(rank, len(shape or ())) > _MAX_AXES:
        raise LayoutError(f"A Triton layout and its tensor have 1 to {_MAX_AXES} axes here.")
    if shape is not None:
        shape = shape[buffers and len(shape) == rank + 1 :]
        rank = len(shape) if encoding.kind == "nvmma_shared" else rank
        if len(shape) != rank or not shape:
            raise LayoutError(f"This {encoding.kind} layout has {rank} axes, but the shape is {tuple(shape)}.")
        shape = [1 << _bits(side) for side in shape]
    if encoding.kind == "slice":
        return _sliced(encoding, shape)
    blocks = _blocks(encoding, rank)
    splits = np.array([1 << max([0, *(basis[axis] for basis in blocks)]).bit_length() for axis in range(rank)])
    share = None if shape is None else np.maximum(shape // splits, 1).tolist()
    tile = _TILES[encoding.kind](encoding, share)
    given = list(tile.bases[first := next(iter(tile.bases))])
    tile.fit(share or tile.sides)
    if encoding.kind == "linear":  # Only this kind gives up the registers that a smaller tensor does not need.
        kept = [basis for i, basis in enumerate(tile.bases[first]) if any(basis) or not any(given[i])]
        tile.bases[first] = kept
    tile.add("block", [np.multiply(basis, tile.sides).tolist() for basis in blocks])
    tile.fit(shape or tile.sides)
    if any(len(pair) != 2 for pair in encoding.array("padding", 2, [])):
        raise LayoutError("Padding is a list of pairs: an interval, and the unused elements after it.")
    padding = tuple((1 << _bits(interval), unused) for interval, unused in encoding.array("padding", 2, []))
    bits = encoding.number("elementBitWidth", 0) or None
    return LinearLayout(tuple(tile.sides), {name: tuple(each) for name, each in tile.bases.items()}, padding, bits)


def _sliced(encoding: Encoding, shape: Sequence[int] | None) -> LinearLayout:
    """The parent's layout with one axis squeezed out, as a reduction along that axis leaves it."""
    axis = encoding.number("dim")
    if not axis < _rank(encoding.parent) > 1 or to_linear(encoding.parent, None).is_shared:
        raise LayoutError(f"A slice's parent is a layout in registers with two or more axes, and an axis {axis}.")
    whole = to_linear(encoding.parent, shape and [*shape[:axis], 1, *shape[axis:]])
    bases = {name: tuple(b[:axis] + b[axis + 1 :] for b in each) for name, each in whole.bases.items()}
    bases["register"] = tuple(filter(any, bases["register"]))
    return LinearLayout(whole.shape[:axis] + whole.shape[axis + 1 :], bases)
