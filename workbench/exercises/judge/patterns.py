"""Says how a result is wrong, in the name of a known mistake where one would give just that result, and draws it."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.exercises.checker import WrongAnswer
from workbench.exercises.judge.trials import Trial, unwritten
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel
from workbench.viz.theme import Fill

_WHOLE_WIDTH, _WHOLE_HEIGHT = 640, 256
"""The pixels for a whole result, which leave room in a window for the verdict and the close-ups."""
_CLOSE_UP = 8, 8


@dataclass(frozen=True)
class Result:
    """One array that a kernel has written. All that is worked out from it is a matrix."""

    trial: Trial
    name: str
    array: np.ndarray

    @cached_property
    def got(self) -> np.ndarray:
        return np.atleast_2d(self.array).astype(np.float64)

    @cached_property
    def right(self) -> np.ndarray:
        return np.atleast_2d(self.trial.right[self.name]).astype(np.float64)

    @cached_property
    def wrong(self) -> np.ndarray:
        return ~self.trial.agrees(self.got, self.right)

    @cached_property
    def unwritten(self) -> np.ndarray:
        """Its bits are those from before the launch. A NaN that a kernel computes has others."""
        before = self.trial.inputs.get(self.name, unwritten(self.array))
        bits = f"u{self.array.itemsize}"
        return self.wrong & (self.array.view(bits) == np.asarray(before).view(bits))

    @cached_property
    def first(self) -> tuple[int, int]:
        row, column = np.argwhere(self.wrong)[0].tolist()
        return row, column

    @property
    def is_bytes(self) -> bool:
        return self.array.dtype == np.uint8

    @property
    def operands(self) -> dict[str, np.ndarray]:
        return {name: x for name, x in self.trial.inputs.items() if isinstance(x, np.ndarray)}

    def given(self, **inputs: object) -> np.ndarray:
        """The right result for some other inputs."""
        return np.atleast_2d(self.trial.reference(**{**self.trial.inputs, **inputs})[self.name])

    def equals(self, other: np.ndarray) -> bool:
        other = np.atleast_2d(other).astype(self.array.dtype)
        return other.shape == self.got.shape and bool(self.trial.agrees(self.got, other).all())


Pattern = Callable[[Result], str | None]


def like(mistake: Callable[[Result], np.ndarray], message: str, of: str = "") -> Pattern:
    """The pattern of a result that is just what `mistake` computes. `of` names the result, if there are several."""
    return lambda result: message if of in ("", result.name) and result.equals(mistake(result)) else None


def _span(numbers: np.ndarray, what: str) -> str:
    low, high = numbers.min(), numbers.max()
    return f"{what} {low}" if low == high else f"{what}s {low} to {high}"


def _never_written(result: Result) -> str | None:
    missing = result.unwritten
    if missing.all():
        return f"Nothing was written to `{result.name}`."
    if not missing.any():
        return None
    rows, columns = (np.asarray(missing.all(axis)) for axis in (1, 0))
    lines = {what: np.flatnonzero(whole) for what, whole in (("row", rows), ("column", columns)) if whole.any()}
    at_the_end = all(whole[whole.argmax() :].all() for whole in (rows, columns) if whole.any())
    if at_the_end and (missing == rows[:, None] | columns).all():
        where = " and ".join(_span(numbers, what) for what, numbers in lines.items())
        return f"A missing edge: nothing was written to {where}. Do the grid and the loops round up?"
    if missing.sum() == result.wrong.sum():
        return f"None of those {missing.sum():,} was written. Does every element have a thread?"
    return f"Nothing was written to {missing.sum():,} of them."


def _not_a_number(result: Result) -> str | None:
    count = np.count_nonzero(~np.isfinite(result.got))
    return f"{count:,} of them are NaN or infinite." if count else None


def _transposed(result: Result) -> str | None:
    rows, columns = result.right.shape
    if result.equals(result.right.T.reshape(rows, columns)):
        return "It is transposed: rows and columns have changed places."
    for side in (side for side in (64, 32, 16, 8) if rows % side == columns % side == 0):
        tiles = result.right.reshape(rows // side, side, columns // side, side)
        if result.equals(tiles.swapaxes(1, 3).reshape(rows, columns)):
            return f"Each {side} x {side} tile is in its place, but transposed."
        if result.equals(tiles.swapaxes(0, 2).reshape(rows, columns)):
            return f"Each {side} x {side} tile is right, but tile (i, j) is where tile (j, i) belongs."
    return None


def _swizzled(x: np.ndarray) -> np.ndarray:
    """What lies at each element's plain address, in tiles that have the 128-byte swizzle."""
    row, column = np.indices(x.shape)
    return x[row, column ^ row % 8 * (16 // x.itemsize)]


def _unswizzled(result: Result) -> str | None:
    arrays = {**result.operands, result.name: result.array}
    names = [name for name, x in arrays.items() if x.ndim == 2 and x.shape[1] * x.itemsize % 128 == 0]
    for chosen in itertools.chain(*(itertools.combinations(names, count) for count in (1, 2))):
        candidate = result.given(**{name: _swizzled(arrays[name]) for name in chosen if name != result.name})
        if result.equals(_swizzled(candidate) if result.name in chosen else candidate):
            tiles = " and ".join(f"`{name}`" for name in chosen)
            return (
                f"Unswizzled: the writer and the reader of the tile of {tiles} do not both apply the swizzle. "
                "So the 16-byte chunks of seven rows in eight are out of order."
            )
    return None


def _scaled(result: Result) -> str | None:
    if not result.got.any():
        return "Every element is zero."
    factor = np.vdot(result.got, result.right) / (np.vdot(result.right, result.right) or 1)
    factor = float(f"{factor:.3g}")
    return f"Each is {factor:g} times what it should be." if result.equals(factor * result.right) else None


def _misplaced(result: Result) -> str | None:
    value = result.got[result.first]
    for name, x in result.operands.items():
        if len(np.unique(x.astype(np.float64))) == x.size and len(places := np.argwhere(x == value)):
            return f"That value is `{name}{''.join(f'[{i}]' for i in places[0])}`."
    if np.array_equal(np.sort(result.got, axis=None), np.sort(result.right, axis=None)):
        return "The values are all there, but in the wrong places."
    return None


def _where(result: Result) -> str | None:
    for what, axis in (("row", 1), ("column", 0)):
        wrong = np.asarray(result.wrong.any(axis))
        first = int(wrong.argmax())
        if first and first % 8 == 0 and wrong[first:].all():
            return f"The first {first} {what}s are right, and no {what} after them."
    return None


def steps_of_k(width: int, axis: int = 1, per_element: int = 1) -> Pattern:
    """For a product: how often each `width` of K went into it. An element of `a` holds `per_element` values of k."""

    def pattern(result: Result) -> str | None:
        a = result.operands["a"]
        piece = np.indices(a.shape)[axis] * per_element // width
        parts = np.stack([result.given(a=np.where(piece == i, a, 0).astype(a.dtype)) for i in range(piece.max() + 1)])
        # Other tiles may have gone wrong in other ways, so only the neighbours of the first wrong element count.
        near = tuple(slice(at // 16 * 16, at // 16 * 16 + 16) for at in result.first)
        got, terms = result.got[near].ravel(), parts[:, *near].reshape(len(parts), -1).astype(np.float64).T
        if len(got) < 2 * len(parts) or not np.isfinite(got).all():
            return None
        times = np.linalg.lstsq(terms, got)[0].round()
        if not times.any() or (times == 1).all() or not np.allclose(terms @ times, got, rtol=2**-7, atol=0):
            return None
        depth = a.shape[axis] * per_element

        def named(mask: np.ndarray) -> str:
            edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2) * width
            spans = [f"{low}" + f" to {min(high, depth) - 1}" * (high > low + 1) for low, high in edges.tolist()]
            return "k = " + ", ".join(spans[:3]) + " and more" * (len(spans) > 3)

        if times.max() > 1 and times.min() == 0:
            twice, never = named(times > 1), named(times == 0)
            return f"A stale stage or slice: the products of {twice} were added again, in place of those of {never}."
        if times.max() > 1:
            return f"The products of {named(times > 1)} were added more than once."
        if times.mean() <= 0.5 and (np.diff(times) >= 0).all():
            return f"Only the products of {named(times == 1)} are left. Do later steps overwrite the accumulators?"
        return f"The products of {named(times == 0)} are missing."

    return pattern


def carried_over(result: Result) -> str | None:
    """For a persistent kernel: a tile that is the sum of its own result and another tile's."""
    row, column = (at // 16 * 16 for at in result.first)
    extra = (result.got - result.right)[row : row + 8, column : column + 8]
    for top, left in itertools.product(*(range(0, size - 7, 16) for size in result.got.shape)):
        earlier = result.got[top : top + 8, left : left + 8]
        if (top, left) != (row, column) and earlier.shape == extra.shape and np.allclose(extra, earlier, atol=4):
            return f"The results at ({top}, {left}) have been added to these. Clear the accumulators for each tile."
    return None


_FIRST: Sequence[Pattern] = _never_written, _not_a_number
_LAST: Sequence[Pattern] = _transposed, _unswizzled, _scaled, _misplaced, _where


def picture(result: Result) -> Grid:
    """Where the result is wrong, and a close-up of the first such place."""
    state = result.wrong.astype(int) + result.unwritten
    names, colors = ("right", "wrong", "as before the launch"), (Fill.GREEN, Fill.ORANGE, Fill.GREY)
    near = tuple(
        slice(at // side * side, (at // side + 1) * side) for at, side in zip(result.first, _CLOSE_UP, strict=True)
    )
    rows, columns = (range(size)[part] for size, part in zip(state.shape, near, strict=True))

    def close_up(title: str, values: np.ndarray, marked: np.ndarray | None) -> Panel:
        value = Field(values[near].astype(int), hex=True) if result.is_bytes else Field(values[near])
        fields: Fields = {"value": value, "_element": np.arange(len(rows) * len(columns)).reshape(len(rows), -1)}
        return Panel(title, fields, row_names=rows, col_names=columns, marked=marked)

    whole: Fields = {"element": Field(state, names=names, colors=colors)}
    side = max(min(_WHOLE_WIDTH // state.shape[1], _WHOLE_HEIGHT // state.shape[0], 20), 1)
    return Grid(
        Panel(f"All of {result.name}", whole, label="", cell=(side, side)),
        None,
        close_up(
            "Yours, at the first wrong element", np.ma.array(result.got, mask=result.unwritten), result.wrong[near]
        ),
        close_up("What it should be", result.right, None),
        link="_element",
    )


def compare(
    trial: Trial, name: str, array: np.ndarray, known: Iterable[Pattern], remark: str, passed: Trial | None = None
) -> None:
    """Raise `WrongAnswer` unless the array is right. The exercise's `known` patterns come before the general ones.

    If none fits, the clue that is left is the case that `passed` before this one.
    """
    result = Result(trial, name, array)
    if not result.wrong.any():
        return
    with np.errstate(all="ignore"):
        named = next(filter(None, (pattern(result) for pattern in (*known, *_FIRST, *_LAST))), "")
    if not named and passed and passed.case != trial.case:
        named = f"With {passed} it was right. Does an index or a bound hold only for those sizes?"
    at = "".join(f"[{i}]" for i in result.first[-array.ndim :])
    value, right = (
        f"{int(x[result.first]):#04x}" if result.is_bytes else f"{x[result.first]:g}"
        for x in (result.got, result.right)
    )
    got = f"is {value}"
    if result.unwritten[result.first]:  # A kernel may well compute the one byte that its result was filled with.
        got = f"{got}, as it was before the launch," if result.is_bytes else "was never written"
    lines = [
        f"With {trial}:" * bool(trial.case),
        f"`{name}` is wrong in {result.wrong.sum():,} of its {result.wrong.size:,} elements.",
        f"The first is `{name}{at}`, which {got} and should be {right}.",
    ]
    raise WrongAnswer("\n".join(filter(None, [" ".join(lines).strip(), named, remark])), picture(result))
