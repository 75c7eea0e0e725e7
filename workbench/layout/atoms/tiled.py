"""Atoms repeated over more threads and more values: CuTe's TiledMMA and TiledCopy."""

from dataclasses import dataclass
from typing import cast

from ..algebra.casts import upcast
from ..algebra.compose import composition
from ..algebra.inverses import right_inverse
from ..algebra.operands import as_tiler, plain
from ..algebra.reshape import coalesce, make_layout
from ..algebra.signatures import LayoutLike, TilerLike
from ..algebra.tiling import logical_divide, raked_product, tiled_product, zipped_divide
from ..core.elements import TYPE_BITS, Element, element_bits
from ..core.layout import Layout
from ..core.tuples import LayoutError, Tiler
from .copies import CopyAtom, vector_copy
from .lookup import Atom
from .lookup import atom as find_atom
from .mma import Mma, MmaAtom, ThreadValues


@dataclass(frozen=True, slots=True, repr=False)
class TiledMma(Mma):
    """Several warps or warpgroups running one atom. `shape_mnk` is the tile that they cover together.

    `thr_layout_vmnk` maps (thread of the atom, atom's position in M, in N, in K) to a thread of the block.
    """

    atom: MmaAtom
    atom_layout: Layout
    permutation: Tiler
    thr_layout_vmnk: Layout

    @property
    def name(self) -> str:
        return f"{'x'.join(map(str, self.atom_layout.extents))} of {self.atom.name}"


def tiled_mma(atom: Atom | str, atom_layout: LayoutLike = (1, 1, 1), permutation: TilerLike = None) -> TiledMma:
    """Copies of an atom, as `make_tiled_mma` arranges them.

    `atom_layout` maps a position in (M, N, K) to the warp (or warpgroup) that works there. `permutation` has, for each
    of M, N and K, the size of the tile, a layout that also reorders it, or `None` for just what the atoms cover.

    >>> tiled_mma("SM80_16x8x16_F32F16F16F32_TN", (2, 2, 1)).owners("A", 9, 5)
    [(6, 3), (70, 3)]
    """
    atom = find_atom(atom) if isinstance(atom, str) else atom
    if not isinstance(atom, MmaAtom):
        raise LayoutError(f"tiled_mma repeats an MMA atom, not a {type(atom).__name__}")
    arrangement = numbering(atom_layout, "the atom layout")
    given = () if permutation is None else as_tiler(permutation)
    given = given if type(given) is tuple else (given,)
    if arrangement.rank > 3 or len(given) > 3:
        raise LayoutError("the atom layout and the permutation have at most three modes: M, N and K")
    arrangement = make_layout(*arrangement, *[Layout(1)] * (3 - arrangement.rank))
    counts = arrangement.extents

    orders = []
    for axis, entry, extent, count in zip("MNK", (*given, None, None, None), atom.shape_mnk, counts, strict=False):
        order = numbering(extent * count if entry is None else cast(LayoutLike, entry), f"the permutation of {axis}")
        if order.size % (extent * count):
            raise LayoutError(f"the tile's {axis}, {order.size}, is not a multiple of {count} atoms of {extent}")
        orders.append(order)
    vmnk = tiled_product(Layout(atom.threads), arrangement)

    def spread(tv: Layout, axes: tuple[int, int]) -> Layout:
        tile = logical_divide(Layout([orders[i].size for i in axes]), [orders[i] for i in axes])
        one, others = zipped_divide(tile, [atom.shape_mnk[i] for i in axes])
        lanes, values = composition(one, tv)
        warps, repeats = zipped_divide(others, [Layout(counts[i]) for i in axes])
        # The warps along the third axis all hold the same elements.
        by_axis = [warps[axes.index(i)] if i in axes else Layout(counts[i], 0) for i in range(3)]
        threads = composition(make_layout(lanes, *by_axis), right_inverse(vmnk))
        return make_layout(threads, make_layout(values, repeats))

    mk, nk, mn = (0, 2), (1, 2), (0, 1)
    return TiledMma(
        atom.instruction,
        (orders[0].size, orders[1].size, orders[2].size),
        spread(atom.a, mk),
        spread(atom.b, nk),
        spread(atom.c, mn),
        atom.sfa and spread(atom.sfa, mk),
        atom.sfb and spread(atom.sfb, nk),
        atom.e and spread(atom.e, mk),
        atom,
        arrangement,
        Tiler(orders),
        vmnk,
    )


@dataclass(frozen=True, slots=True, repr=False)
class TiledCopy(ThreadValues):
    """A copy atom repeated over a tile. Each layout maps (thread, value) to `row + rows * column`.

    `src` is what each thread points the instruction at, and `dst` what it receives. They differ for `ldmatrix` and
    `stmatrix`, where `ref` is the side in registers. The operands are "SRC" and "DST".
    """

    atom: CopyAtom
    element_bits: int
    shape: tuple[int, int]
    src: Layout
    dst: Layout
    ref: Layout

    @property
    def name(self) -> str:
        return f"{self.atom.name} over {self.shape[0]}x{self.shape[1]}"

    @property
    def threads(self) -> int:
        return self.ref.extents[0]

    def _operands(self) -> dict[str, tuple[Layout, tuple[int, int]]]:
        return {"SRC": (self.src, self.shape), "DST": (self.dst, self.shape)}

    def __repr__(self) -> str:
        return f"{self.name}, {self.threads} threads\n  SRC {self.src}\n  DST {self.dst}"


def tiled_copy(atom: Atom | str | int, threads: LayoutLike, values: LayoutLike = 1, element: Element = 16) -> TiledCopy:
    """As `make_tiled_copy`: `threads` arranges the threads over the tile, and `values` is the patch that each takes.

    `atom` is a copy atom, its name, or the bits that a thread moves at once.

    >>> tiled_copy(128, "(16,8):(8,1)", (1, 8)).owners("SRC", 1, 10)
    [(9, 2)]
    """
    threads, values = numbering(threads, "the thread layout"), numbering(values, "the value layout")
    tile = raked_product(threads, values)
    if tile.rank > 2:
        raise LayoutError(f"a tiled copy covers rows and columns, but these layouts have {tile.rank} modes")
    tv = composition(right_inverse(tile), Layout((threads.size, values.size)))
    rows, columns = (*tile.extents, 1)[:2]
    return _tile_copy(atom, tv, (rows, columns), element_bits(element))


def tiled_copy_for(atom: Atom | str | int, mma: Mma, operand: str, element: Element | None = None) -> TiledCopy:
    """As `make_tiled_copy_A`, `_B` and `_C`: the copy whose registers are that operand's fragments."""
    if element is None:
        op = mma.instruction
        element = TYPE_BITS[op.d_type] if operand.upper() in ("C", "D") else op.container_bits
    return _tile_copy(atom, mma.tv(operand), mma.tile(operand), element_bits(element))


def _tile_copy(atom: Atom | str | int, tv: Layout, shape: tuple[int, int], bits: int) -> TiledCopy:
    atom = find_atom(atom) if isinstance(atom, str) else vector_copy(atom) if isinstance(atom, int) else atom
    if not isinstance(atom, CopyAtom):
        raise LayoutError(f"a tiled copy repeats a copy atom, not a {type(atom).__name__}")
    piece = 16 if atom.trans else 32 if atom.matrices else atom.ref.size
    if piece % bits:
        raise LayoutError(
            f"{atom.name} moves pieces of {piece} bits, which hold no whole number of {bits}-bit elements"
        )
    src, dst, ref = (upcast(layout, bits) for layout in (atom.src, atom.dst, atom.ref))
    for what, have, need in zip(("threads", "values a thread"), tv.extents, ref.extents, strict=True):
        if have % need:
            raise LayoutError(f"{atom.name} takes {need} {what}, which does not divide the {have} of this tile")
    one, (more_threads, more_values) = zipped_divide(tv, ref.extents)

    def side(layout: Layout) -> Layout:
        lanes, values = composition(one, composition(right_inverse(ref), layout))
        joined = make_layout(make_layout(lanes, more_threads), make_layout(values, more_values))
        return composition(Layout(shape), coalesce(joined, (1, (1, 1))))

    return TiledCopy(atom, bits, shape, side(src), side(dst), tv)


def numbering(value: LayoutLike, role: str) -> Layout:
    """A layout that numbers its coordinates 0, 1, 2, ... with none twice and none left out."""
    layout = plain(value, role)
    reached = right_inverse(layout).size
    if reached != layout.size:
        raise LayoutError(f"{role}, {layout}, must give each of 0 to {layout.size - 1} once")
    return layout
