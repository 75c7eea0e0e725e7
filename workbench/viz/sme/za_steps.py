"""One outer product as the machine saw it, and a view that steps through all those of a call."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import ipywidgets
import numpy as np

from workbench.kernels.ops import sme
from workbench.runtime import arm
from workbench.runtime.arrays.types import Array
from workbench.runtime.parameters import Argument
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel
from workbench.viz.notes import facts
from workbench.viz.sme.za_maps import check_length, length_slider
from workbench.viz.theme import Fill
from workbench.viz.widgets.controls import LiveView, live
from workbench.viz.widgets.stepper import Stepper

WINDOW = 128  # outer products that one run of the kernel keeps
MOST_DRAWN = 48  # rows or columns of an operand that is drawn beside ZA


def _values(numbers: np.ndarray, *scaled_with: np.ndarray) -> Field:
    """Zero is the middle of the scale."""
    sizes = np.abs(np.concatenate([np.ravel(part).astype(np.float64) for part in (numbers, *scaled_with)]))
    limit = float(sizes[np.isfinite(sizes)].max(initial=0)) or 1.0
    return Field(numbers, "diverging", limits=(-limit, limit))


def _rounded(numbers: np.ndarray) -> Field:
    """Labels that fit a cell: the largest keeps two digits, or all before its point. The tooltip has more."""
    if numbers.dtype.kind in "iu":
        return Field(numbers)
    numbers = numbers.astype(np.float64)
    largest = np.abs(numbers[np.isfinite(numbers)]).max(initial=0) or 1
    return Field(numbers.round(max(0, 1 - int(np.floor(np.log10(largest))))) + 0.0)


def outer_product(step: arm.Step) -> Grid:
    """The two vectors and their predicates, along the edges of what the tile gained, and the tile afterwards."""
    name, pn, pm, zn, zm = (
        operand.removesuffix("/m") for operand in step.instruction.text.split(maxsplit=1)[1].split(", ")
    )
    n = len(step.after)
    row, column = np.indices((n, n), sparse=True)
    cell = (min(32, 352 / n), min(19, 224 / n)) if n <= 16 else None  # low, so that the stepper fits a window
    touched = step.pn.astype(int) @ step.pm.astype(int) > 0

    def edge(title: str, values: np.ndarray, active: np.ndarray, **index: np.ndarray) -> Panel:
        fields: Fields = {
            "operand": _values(values, step.zn, step.zm),
            "active": active,
            "_label": _rounded(values),
            **index,
        }
        return Panel(title, fields, label="{_label}", rows="", cols="", faded=~active, cell=cell)

    def predicate(title: str, active: np.ndarray, **index: np.ndarray) -> Panel:
        bits = Field(active, names=["0", "1"], colors=[Fill.GREY, Fill.GREEN])
        return Panel(title, {"predicate": bits, **index}, rows="", cols="", cell=cell)

    if step.dtype.kind in "iu":  # Integers wrap round, and float64 would round those of 64 bits.
        added = (step.after - step.before).view(f"i{step.dtype.itemsize}")
    else:
        with np.errstate(invalid="ignore"):  # An infinity that stays has gained nothing, not NaN.
            kept = (step.after == step.before) | ~touched
            added = np.where(kept, 0, step.after.astype(np.float64) - step.before.astype(np.float64))
    sums = {"before": step.before, "added": added, "after": step.after, "_row": row, "_column": column}

    def tile(title: str, values: np.ndarray) -> Panel:
        fields: Fields = {"value": _values(values, added, step.after), "_label": _rounded(values), **sums}
        return Panel(title, fields, label="{_label}", rows="", cols="", faded=~touched, cell=cell)

    return Grid(
        *(None, None, edge(zm, step.zm, step.pm, _column=column), predicate(pm, step.pm, _column=column)),
        *(predicate(pn, step.pn, _row=row), edge(zn, step.zn, step.pn, _row=row)),
        *(tile(f"What {name} gained", added), tile(f"{name} afterwards", step.after)),
        columns=4,
        related=["_row", "_column"],
    )


class _Place(NamedTuple):
    """The part of a matrix product that one outer product does. A range may be empty, past an edge."""

    a: np.ndarray
    b: np.ndarray
    rows: range
    ks: range
    columns: range

    @classmethod
    def of(cls, a: np.ndarray, b: np.ndarray, step: arm.Step, number: int, across: int) -> "_Place":
        """The kernels take blocks of `across` x `across` tiles row by row, in a block each k, and for a k each tile."""
        (side, ways), (m, k), n = step.zn.shape, a.shape, b.shape[1]
        block, word = divmod(number // across**2, -(-k // ways))
        corner, within = divmod(block, -(-n // (across * side))), divmod(step.tile, across)
        top, left = ((across * outer + inner) * side for outer, inner in zip(corner, within, strict=True))
        return cls(a, b, range(m)[top : top + side], range(k)[word * ways :][:ways], range(n)[left : left + side])

    def figures(self) -> dict[str, str]:
        def span(part: range) -> str:
            return f"{part[0]} to {part[-1]}" if len(part) > 1 else str(part[0]) if part else "none: past the edge"

        return {"k": span(self.ks), "rows of C": span(self.rows), "columns of C": span(self.columns)}

    def panels(self, side: float) -> Iterator[Panel]:
        for name, matrix, *used in (("A", self.a, self.rows, self.ks), ("B", self.b, self.ks, self.columns)):
            marked = np.zeros(matrix.shape, bool)
            marked[np.ix_(*used)] = True
            fields = {"element": _values(matrix.astype(np.float64), self.a, self.b)}
            yield Panel(name, fields, rows="", cols="", marked=marked, faded=~marked, cell=(side, side))


def _all_tiles(step: arm.Step, place: _Place | None) -> Grid:
    side, operands = min(176 / len(step.after), 28), []
    if place and (longest := max(*place.a.shape, *place.b.shape)) <= MOST_DRAWN:
        side = 72 / max(longest, len(step.after))
        operands = list(place.panels(side))
    panels = [
        Panel(
            f"za{number}.{step.element}" + " (now)" * (number == step.tile),
            {"sum": _values(tile, *step.tiles)},
            rows="",
            cols="",
            cell=(side, side),
        )
        for number, tile in enumerate(step.tiles)
    ]
    return Grid(*panels, *operands, columns=6) if operands else Grid(*panels, title="All of ZA after this step")


def _stepper(
    source: Callable[..., arm.Steps],
    step: int,
    operands: tuple[np.ndarray, np.ndarray] | None = None,
    **controls: ipywidgets.ValueWidget,
) -> LiveView:
    """A view whose `step` slider is as long as the call that the other controls choose.

    `source` takes the number of the first step that is wanted, and the controls' values. `operands` are A and B, if
    the call is one of our GEMMs.
    """
    position, window = Stepper(step), functools.lru_cache(maxsize=8)(source)

    def draw(step: int, svl: int, **settings: str) -> list[object]:
        check_length(svl)
        total = window(0, svl, **settings).total
        if not total:
            raise ValueError("The call ran no outer product.")
        step = position.among(total)
        steps = window(step - step % WINDOW, svl, **settings)
        now = steps[step % WINDOW]
        shown = {f"step {step:,}": now.instruction.text, "outer products in the call": total}
        place = _Place.of(*operands, now, step, 1 if settings["kernel"] == "one-tile" else 2) if operands else None
        figures = facts(shown | (place.figures() if place else {}), steps.where)
        return [figures, outer_product(now), _all_tiles(now, place)]

    view = live(draw, **controls, step=position)
    if position.value != step:
        raise ValueError(f"There is no step {step:,}. They run from 0{f' to {position.last:,}' * (step > 0)}.")
    return view


def step_through(function: arm.Function, *args: Argument, svl: int | None = None, step: int = 0) -> LiveView:
    """Steps a function of `%%sme`, one outer product at a time. It runs on copies of the arrays as they are now."""
    kept = function.copies(*args)

    def source(first: int, svl: int) -> arm.Steps:
        return function.steps(*function.copies(*kept), first=first, limit=WINDOW, svl=svl)

    return _stepper(source, step, svl=length_slider(arm.machine(svl).svl))


def explore_outer_products(a: Array, b: Array, svl: int | None = None, kernel: str = "2x2", step: int = 0) -> LiveView:
    """Steps `kernels.sme_gemm(a, b)`, with the kernel and the vector length on controls. Neither recompiles."""
    left, right = map(np.array, sme.plan_gemm(a, b, svl, kernel).args[:2])  # Copies, as they are now.
    is_float32 = left.dtype == np.float32
    on_za = [name for name, needs in sme.KERNELS.items() if needs.startswith("sme")] if is_float32 else [kernel]
    if kernel not in on_za:
        raise ValueError(f"The {kernel} kernel has no outer products to step through. Choose from {', '.join(on_za)}.")

    def source(first: int, svl: int, kernel: str) -> arm.Steps:
        return sme.plan_gemm(left, right, svl, kernel).steps(first, WINDOW)

    return _stepper(
        source,
        step,
        (left, right),
        kernel=ipywidgets.ToggleButtons(options=on_za, value=kernel),
        svl=length_slider(arm.machine(svl).svl),
    )
