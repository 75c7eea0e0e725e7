"""Composition, exactly: the layout R with R(c) = A(B(c)) at every coordinate of B, or a c at which none can be.

Write an index of A in the mixed radix of A's extents. A is linear in those digits, so it is additive as long as
adding indices never carries from one digit into the next. Each mode of B is cut where its own steps would carry, and
the modes together must not carry either. CuTe does not check the second condition, and gives up early on the first.
When a carry does occur, the offsets themselves decide, since carries can cancel.
"""

from typing import cast, overload

import numpy as np

from ..core.layout import Layout, Mode, coord_text, from_modes, unchecked
from ..core.swizzle import AnyLayout, ComposedLayout, Swizzle
from ..core.tuples import MAX_INTEGER, IntTuple, IntTupleLike, LayoutError, nest
from ..parsing.parser import parse
from .operands import as_layout, as_tiler, by_mode, inside, plain
from .reshape import merged
from .signatures import LayoutLike, LayoutOrTensor, PlainTiler, Same, TilerLike

#: A composition with carries is decided by listing its offsets, up to this many.
MAX_LISTED = 1 << 20


class _Carry(Exception):
    """The digit rule does not settle this composition."""


@overload
def composition(a: Swizzle, b: TilerLike) -> ComposedLayout: ...
@overload
def composition(a: Same, b: TilerLike) -> Same: ...
@overload
def composition(a: str | IntTupleLike, b: TilerLike) -> AnyLayout: ...
def composition(a: LayoutLike | Swizzle, b: TilerLike) -> LayoutOrTensor:
    """`a` read through `b`: the layout that maps each coordinate c of `b` to `a(b(c))`.

    `b` may be a layout, an integer n (meaning `n:1`), or a tiler with one of these for each mode of `a`; modes past
    the tiler's end are dropped. Where `b` reaches past the size of `a`, the last mode of `a` goes on. `a` may also
    be a swizzle.

    >>> composition("(6,2):(8,2)", "(4,3):(3,1)")
    ((2,2),3):((24,2),8)
    """
    if type(a) is not Layout:
        read = parse(a) if isinstance(a, str) else a
        return _swizzled(read, b) if isinstance(read, Swizzle) else inside(composition, read, b)
    return _composition(a, b if type(b) is Layout else as_tiler(b))


def _composition(a: Layout, b: PlainTiler) -> Layout:
    if type(b) is Layout:
        try:
            return unchecked(*compose(a.flat_modes, b.shape, b.stride, a))
        except LayoutError as error:
            raise LayoutError(f"{error}{_other_shape(a, b)}") from None
    if isinstance(b, int):
        return unchecked(*compose(a.flat_modes, b, 1, a))
    return by_mode(_composition, a, b)[: len(b)] if isinstance(b, tuple) else a


def _other_shape(a: Layout, b: Layout) -> str:
    """A remark for when the offsets are a layout's, but not one that B's coordinates fit."""
    flat = from_modes(merged(b.flat_modes))
    try:
        result = unchecked(*compose(a.flat_modes, flat.shape, flat.stride))
    except LayoutError:
        return ""
    return f". Index by index it equals {result}, the composition with coalesce({b})"


def _swizzled(swizzle: Swizzle, inner: TilerLike) -> ComposedLayout:
    layout = as_layout(cast(LayoutLike, inner))
    if isinstance(layout, ComposedLayout) and not (layout.swizzle or layout.gives_coordinates):
        return ComposedLayout(layout.layout, swizzle, layout.offset, layout.pointer)
    return ComposedLayout(plain(layout, "what a swizzle is composed with"), swizzle)


def compose(modes: list[Mode], shape: IntTuple, stride: IntTuple, a: Layout | None = None) -> tuple[IntTuple, IntTuple]:
    """The shape and stride of A o B, from A's flat modes. `a` is A as messages should show it."""
    bounded, last = radix(modes)
    try:
        if not bounded:
            return shape, _scaled(stride, last)
        return _through(bounded, last, [0] * len(bounded), shape, stride)  # type: ignore[arg-type]
    except (_Carry, TypeError):  # a TypeError means that B's strides are not integers, which `plain` reports
        b = plain(unchecked(shape, stride), "the second layout of a composition")
        return _from_offsets(from_modes(modes) if a is None else a, b)


def radix(modes: list[Mode]) -> tuple[list[Mode], int]:
    """A's coalesced modes but the last, and the stride of the last, which has no end even if its extent is 1."""
    extent, step = modes[-1]
    if len(modes) == 1:
        return [], step
    bounded = merged(modes if extent != 1 else [*modes, (2, step)])
    return bounded, bounded.pop()[1]


def _scaled(stride: IntTuple, factor: int) -> IntTuple:
    if isinstance(stride, int):
        return stride * factor if stride else 0
    return tuple([_scaled(item, factor) for item in stride])


def _through(bounded: list[Mode], last: int, used: list[int], shape: IntTuple, step: int) -> tuple[IntTuple, IntTuple]:
    """One part of B through A. `used` sums the largest value that B's modes give each digit."""
    if isinstance(shape, tuple):
        shapes, strides = [], []
        for part, part_step in zip(shape, step, strict=False):  # type: ignore[call-overload]
            part, part_step = _through(bounded, last, used, part, part_step)
            shapes.append(part)
            strides.append(part_step)
        return tuple(shapes), tuple(strides)
    if step == 0:
        return shape, 0
    if shape == 1:  # never stepped, so any stride is right: this is CuTe's
        reach = abs(step)
        for extent, _ in bounded:
            reach = -(-reach // extent)
        return 1, (reach if step > 0 else -reach) * last
    if step < 0:
        raise _Carry
    shapes, strides = [], []
    while shape > 1:
        # The longest run of this step that carries in no digit, and what a step adds to the offset.
        run, offset, rest, digits = shape, 0, step, []
        for position, (extent, stride) in enumerate(bounded):
            digit = rest % extent
            rest //= extent
            if digit:
                offset += digit * stride
                digits.append((position, digit, extent))
                if run * digit > extent:
                    run = min(run, -(-extent // digit))
                if not rest:
                    break
        if shape % run:
            raise _Carry
        for position, digit, extent in digits:
            used[position] += (run - 1) * digit
            if used[position] >= extent:
                raise _Carry
        if rest:
            offset += rest * last
        if run == shape and not shapes:
            return shape, offset
        shapes.append(run)
        strides.append(offset)
        shape //= run
        step *= run
    return tuple(shapes), tuple(strides)


def _evaluate(modes: list[Mode], index: np.ndarray) -> np.ndarray:
    """A at many indices. As in CuTe, the last mode has no end, and A(-i) is -A(i)."""
    rest, total = abs(index), index * 0
    for extent, step in modes[:-1]:
        total, rest = total + rest % extent * step, rest // extent
    total = total + rest * modes[-1][1]
    return np.where(index < 0, -total, total)


def _from_offsets(a: Layout, b: Layout) -> tuple[IntTuple, IntTuple]:
    """Fits the only possible layout to each mode of B alone, then compares their sum with A(B(c))."""
    refusal = f"no layout equals {a} composed with {b}"
    if a.gives_coordinates:
        raise LayoutError(f"{a} cannot be composed with {b}: its steps do not divide the shape")
    largest = b.cosize * max(1, *(abs(step) for _, step in a.flat_modes)) * len(b.flat_modes)
    if max(largest, a.size, b.size) > MAX_INTEGER:
        raise LayoutError(f"{a} composed with {b} needs offsets of more than 64 bits")

    parts, weight = [], 1
    for extent, step in b.flat_modes:
        modes: list[Mode] = []
        while extent > 1:
            counts = np.arange(min(extent, MAX_LISTED))
            offsets = _evaluate(a.flat_modes, counts * step)
            stride = int(offsets[1])
            run = int(np.argmax(offsets != counts * stride)) or extent
            if extent % run:
                raise LayoutError(
                    f"{refusal}: the offsets step by {stride} until coordinate {coord_text(b, run * weight)}, which "
                    f"has {offsets[run]} and not {run * stride}; a run of {run} does not divide {extent}"
                )
            modes.append((run, stride))
            extent, step, weight = extent // run, step * run, weight * run
        parts.append(from_modes(modes))
    result = unchecked(nest((p.shape for p in parts), b.shape), nest((p.stride for p in parts), b.shape))

    if b.size <= MAX_LISTED:
        index = np.arange(b.size)
    else:  # carries are likeliest at the far corner
        index = np.append(np.sort(np.random.default_rng(0).integers(0, b.size, 1 << 16)), b.size - 1)
    wanted = _evaluate(a.flat_modes, _evaluate(b.flat_modes, index))
    given = _evaluate(result.flat_modes, index)
    if (wrong := np.flatnonzero(wanted != given)).size:
        first = wrong[0]
        raise LayoutError(
            f"{refusal}: coordinate {coord_text(b, int(index[first]))} must have offset {wanted[first]}, "
            f"but the strides that the other coordinates force, {result}, give {given[first]}"
        )
    if b.size > MAX_LISTED:
        raise LayoutError(f"{b} does not divide {a} evenly; that is decided only up to {MAX_LISTED:,} elements")
    return result.shape, result.stride
