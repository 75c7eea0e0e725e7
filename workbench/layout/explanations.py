"""An operation of the algebra, step by step."""

import difflib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, cast

from .algebra import OPERATIONS
from .algebra.compose import composition, radix
from .algebra.inverses import stepped_modes, weighted_modes
from .algebra.operands import as_layout, as_tiler, plain
from .algebra.reshape import coalesce, filter, filter_zeros, flatten, make_layout
from .algebra.signatures import LayoutLike, LayoutOrTensor, PlainTiler, TilerLike
from .algebra.tiling import copies_to_fill, copy_starts, logical_divide, logical_product, tile_starts, zipped_divide
from .core.layout import Displayed, Layout, from_modes
from .core.swizzle import AnyLayout, Swizzle
from .core.tuples import Coord, IntTupleLike, LayoutError, text
from .parsing.parser import parse


class Step(NamedTuple):
    """One sentence, and the layout that it arrives at, if any."""

    text: str
    layout: AnyLayout | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Explanation(Displayed):
    """The steps of an operation, and its `result`; or the steps up to the `error` that ends it."""

    title: str
    steps: list[Step]
    result: LayoutOrTensor | None
    error: str | None

    def __repr__(self) -> str:
        lines = [self.title]
        for number, (sentence, layout) in enumerate(self.steps, 1):
            lines.append(f"{number:>3}. {sentence}" + ("" if layout is None else f"\n       {layout}"))
        return "\n".join([*lines, f"  No result: {self.error}" if self.error else f"  = {self.result}"])


Steps = Iterator[Step]


def explain(operation: str | Callable[..., object], *arguments: object) -> Explanation:
    """The steps by which an operation, given as a function or by name, reaches its result or finds that it has none.

    >>> explain("logical_divide", "24:1", "4:2").steps[0].layout
    (2,3):(1,8)
    """
    name = operation if isinstance(operation, str) else getattr(operation, "__name__", str(operation))
    if name not in OPERATIONS:
        close = difflib.get_close_matches(name, OPERATIONS, n=1)
        hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(OPERATIONS)}"
        raise LayoutError(f"there is no operation {name!r}; {hint}")
    arguments = tuple(parse(argument) if isinstance(argument, str) else argument for argument in arguments)
    try:
        inspect.signature(OPERATIONS[name]).bind(*arguments)
    except TypeError as problem:
        raise LayoutError(f"{name}: {problem}") from None

    result, error, steps = None, None, []
    try:
        result = OPERATIONS[name](*arguments)
    except LayoutError as problem:
        error = str(problem)
    try:
        for step in _steps(name, *arguments):
            steps.append(step)
    except LayoutError:
        if error is None:  # the steps stop where the operation does, and nowhere else
            raise
    return Explanation(f"{name}({', '.join(map(text, arguments))})", steps, result, error)


def _steps(name: str, first: object, *rest: object) -> Steps:
    if isinstance(first, Swizzle) and name == "composition":
        low, high = first.base, first.base + abs(first.shift)
        source, target = (high, low) if first.shift > 0 else (low, high)
        yield Step(f"In each offset, XOR the {first.bits} bits from bit {source} up into those from bit {target} up.")
        return
    layout = as_layout(cast(LayoutLike, first))
    if not isinstance(layout, Layout):
        while not isinstance(layout, Layout):
            layout = layout.layout
        yield Step("Work on the shape and stride. What stands in front of them stays there.", layout)
    yield from _EXPLAINERS[name](layout, *rest)


def _each_mode(steps: Callable[[Layout, PlainTiler], Steps], layout: Layout, tiler: tuple[PlainTiler, ...]) -> Steps:
    for position, (mode, entry) in enumerate(zip(layout, tiler, strict=False)):
        if entry is None:
            yield Step(f"Mode {position} stays as it is.", mode)
        else:
            yield from (Step(f"Mode {position}, {mode}. {step.text}", step.layout) for step in steps(mode, entry))


def _coalesce(layout: Layout, profile: TilerLike = None) -> Steps:
    if profile is not None and isinstance(entries := as_tiler(profile), tuple):
        yield from _each_mode(_coalesce, layout, entries)
        return
    yield Step("Remove the nesting.", flatten(layout))
    modes = [mode for mode in layout.flat_modes if mode[0] != 1]
    if len(modes) < len(layout.flat_modes):
        yield Step("Drop the modes of extent 1: they are never stepped.", from_modes(modes))
    position = 0
    while position + 1 < len(modes):
        (extent, step), (following, next_step) = modes[position : position + 2]
        if extent * step == next_step:
            modes[position : position + 2] = [(extent * following, step)]
            yield Step(f"{following}:{next_step} starts where {extent}:{step} ends, so they join.", from_modes(modes))
        else:
            yield Step(f"{extent}:{step} ends at {extent * step}, not at {next_step}, so the next mode stays apart.")
            position += 1


def _filter(layout: Layout, profile: TilerLike = None) -> Steps:
    yield Step("A mode of stride 0 only repeats offsets: cut it to extent 1.", filter_zeros(layout))
    yield from _coalesce(filter_zeros(layout), profile)


def _composition(a: Layout, given: TilerLike) -> Steps:
    if isinstance(b := as_tiler(given), tuple):
        yield from _each_mode(_composition, a, b)
        if len(b) < a.rank:
            yield Step("The modes past the tiler's end are dropped.")
        return
    if b is None:
        return
    b = b if isinstance(b, Layout) else Layout(b, 1)
    yield Step(f"The offsets of {b} are indices of the first layout, so only its flat form matters.", coalesce(a))
    for extent, step in b.flat_modes:
        if extent > 1 and isinstance(step, int):
            indices = ", ".join(str(i * step) for i in range(min(extent, 4))) + (", ..." if extent > 4 else "")
            part = composition(a, Layout(extent, step))
            offsets = ", ".join(text(part(i)) for i in range(min(extent, 4))) + (", ..." if extent > 4 else "")
            yield Step(f"{extent}:{step} picks the indices {indices}, whose offsets are {offsets}", part)
    if len(b.flat_modes) > 1 and radix(a.flat_modes)[0]:
        yield Step("A layout adds up its modes, so check that each sum of these indices has the sum of their offsets.")
    if b.cosize > a.size:
        yield Step(f"Indices reach {b.cosize - 1}, past the size {a.size}: the last mode is taken to go on.")


def _complement(layout: Layout, target: LayoutLike | None = None) -> Steps:
    layout = plain(layout, "the layout to complement")
    modes = sorted(filter(layout).flat_modes, key=lambda mode: mode[1])
    yield Step("Sort the modes by stride, less those that are never stepped.", from_modes(modes))
    span = 1
    for extent, step in (mode for mode in modes if mode[0] > 1):
        if step < span:
            return
        if step >= 2 * span:
            yield Step(
                f"Before {extent}:{step} lies room for {step // span} spans of {span}.", Layout(step // span, span)
            )
        if step % span:
            yield Step(f"{step} is no multiple of {span}: {step % span} of every {step} offsets stay empty.")
        span = extent * step
    size = layout.cosize if target is None else as_layout(target).size
    again = f"it takes {-(-size // span)} such spans to cover {size}" if size > span else f"that covers {size}"
    yield Step(f"With its gaps filled, the layout spans {span} offsets, and {again}.")


def _right_inverse(layout: Layout) -> Steps:
    reached = 1
    for step, weight, extent in sorted(weighted_modes(plain(layout, "the layout to invert").flat_modes)):
        if step == reached:
            reached *= extent
            sentence = (
                f"{extent}:{step} carries the offsets on to {reached - 1}; a step of it adds {weight} to the index."
            )
            yield Step(sentence, Layout(extent, weight))
    yield Step(f"No mode has stride {reached}, so the inverse ends there. Join the parts in this order.")


def _left_inverse(layout: Layout) -> Steps:
    modes = stepped_modes(plain(layout, "the layout to invert"))
    yield Step("Sort the modes by stride.", from_modes([(extent, step) for step, _, extent in modes]))
    if any(high[0] % low[0] for low, high in pairwise(modes)):
        yield Step("The strides do not divide each other, so try other shapes, and solve for their strides.")
        return
    for step, weight, extent in modes:
        yield Step(f"The digit of an offset that counts {step}s is the coordinate of {extent}:{step}, worth {weight}.")


def _divide(layout: Layout, given: TilerLike) -> Steps:
    if isinstance(tiler := as_tiler(given), tuple):
        yield from _each_mode(_divide, layout, tiler)
    elif tiler is not None:
        tile = as_layout(tiler)
        starts = from_modes(tile_starts(layout, tile))
        yield Step(f"The complement of {tile} in {layout.size} lists the index at which each tile starts.", starts)
        both = make_layout(tile, starts)
        yield Step("Side by side, they map (position in a tile, which tile) to an index.", both)
        if both.cosize > layout.size:
            yield Step(f"That reaches index {both.cosize - 1} of {layout.size}: the last tile hangs over the end.")
        yield Step("Compose, to turn those indices into offsets.", composition(layout, both))


def _product(block: Layout, given: TilerLike) -> Steps:
    if isinstance(tiler := as_tiler(given), tuple):
        yield from _each_mode(_product, block, tiler)
    elif tiler is not None:
        order = as_layout(tiler)
        starts = from_modes(copy_starts(block, order))
        yield Step("The block's complement lists the offsets at which a copy of it can start.", starts)
        yield Step(f"Compose it with {order}, which says which start each copy takes.", composition(starts, order))
        yield Step("Side by side: (position in the block, which copy).", logical_product(block, order))


def _then(
    first: Callable[..., Steps], sentence: str, whole: Callable[[Layout, TilerLike], Layout]
) -> Callable[..., Steps]:
    """The steps of a logical divide or product, and then a regrouping of its modes."""

    def steps(layout: Layout, tiler: TilerLike) -> Steps:
        yield from first(layout, tiler)
        if type(as_tiler(tiler)) is tuple:
            yield Step("Together, mode by mode:", whole(layout, tiler))
        yield Step(sentence)

    return steps


def _ranked(order: str) -> Callable[..., Steps]:
    def steps(block: Layout, tiler: LayoutLike) -> Steps:
        yield from _product(block, plain(tiler, "the arrangement of the copies"))
        yield Step(f"Pair each mode of the block with the same mode of the copies, as {order}.")

    return steps


def _tile_to_shape(block: Layout, shape: LayoutLike, order: IntTupleLike | None = None) -> Steps:
    copies = copies_to_fill(block, shape, order)
    yield Step(f"Divide {text(shape)} by the block's shape, mode by mode, to arrange the copies.", copies)
    yield from _EXPLAINERS["blocked_product"](block, copies)


def _local_tile(layout: Layout, tiler: TilerLike, coord: Coord, proj: Coord = None) -> Steps:
    if proj is None:
        yield Step("Divide into ((position in a tile), (which tile)).", zipped_divide(layout, tiler))
    else:
        yield Step(f"Keep the modes of the tiler and the coordinate that {text(proj)} marks, and divide by them.")
    yield Step(f"Fix the second mode at {text(coord)}, which gives the starting offset, and keep the first.")


def _local_partition(layout: Layout, threads: LayoutLike, index: int, proj: Coord = None) -> Steps:
    threads = plain(threads, "the thread layout")
    for coord in threads[:].coords_of(index)[:1]:
        yield Step(f"Thread {index} stands at {text(coord)} of {threads}.")
    if proj is None:
        yield Step("Divide into ((which thread), (which repeat)).", zipped_divide(layout, threads.extents))
    yield Step("Fix the first mode at the thread's coordinate, which gives the starting offset, and keep the second.")


def _saying(sentence: str) -> Callable[..., Steps]:
    return lambda layout, *arguments: iter([Step(sentence.format(*arguments))])


_EXPLAINERS: dict[str, Callable[..., Steps]] = {
    "coalesce": _coalesce,
    "filter": _filter,
    "flatten": _saying("Remove the inner parentheses. Every index keeps its offset."),
    "composition": _composition,
    "complement": _complement,
    "right_inverse": _right_inverse,
    "left_inverse": _left_inverse,
    "logical_divide": _divide,
    "zipped_divide": _then(_divide, "Gather the modes as ((tile modes), (rest modes)).", logical_divide),
    "tiled_divide": _then(_divide, "Gather the modes as ((tile modes), rest modes...).", logical_divide),
    "flat_divide": _then(_divide, "List the modes as (tile modes..., rest modes...).", logical_divide),
    "logical_product": _product,
    "zipped_product": _then(_product, "Gather the modes as ((block modes), (copy modes)).", logical_product),
    "tiled_product": _then(_product, "Gather the modes as ((block modes), copy modes...).", logical_product),
    "flat_product": _then(_product, "List the modes as (block modes..., copy modes...).", logical_product),
    "blocked_product": _ranked("(position in the block, which copy)"),
    "raked_product": _ranked("(which copy, position in the block)"),
    "tile_to_shape": _tile_to_shape,
    "local_tile": _local_tile,
    "local_partition": _local_partition,
    "upcast": _saying(
        "Count in groups of {0}: modes that step inside a group shrink, and other strides divide by {0}."
    ),
    "downcast": _saying("Split each element into {0}: the mode of stride 1 grows, and other strides multiply by {0}."),
}
