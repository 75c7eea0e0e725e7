"""Online softmax on a few rows, one step at a time. It follows `OnlineSoftmax` in softmax.cuh, in float64."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel
from workbench.viz.theme import Fill
from workbench.viz.widgets.controls import LiveView, live

KEYS = 4
"""In one step."""
MAX_HEADROOM = 127
"""A float32 holds no larger power of two."""


def softmax_step(scores: ArrayLike, step: int, headroom: int = 0, values: ArrayLike | None = None) -> Grid:
    """The weights 2^(score - row max), and each row's max and sum, after `step`. A row max that moved is outlined.

    A row keeps its old max until a score passes that by more than `headroom`. A score of -inf is masked, and has no
    weight. `values` is one column of V, with a number for each key. With it, the picture follows that column of O too.
    """
    scores = _matrix(scores)
    if not 0 <= step * KEYS < scores.shape[1]:
        raise ValueError(f"With {KEYS} keys a step, the steps are 0 to {(scores.shape[1] - 1) // KEYS}, not {step}.")
    if not 0 <= headroom <= MAX_HEADROOM:
        raise ValueError(f"The headroom is 0 to {MAX_HEADROOM}, not {headroom}.")
    v = np.zeros(scores.shape[1]) if values is None else np.asarray(values, np.float64)
    if v.shape != scores.shape[1:] or not np.isfinite(v).all():
        raise ValueError(f"The values are {scores.shape[1]} finite numbers, one for each key.")
    o = np.zeros((len(scores), 1))
    row_max, row_sum, weights = np.full((len(scores), 1), -np.inf), np.zeros((len(scores), 1)), np.zeros_like(scores)
    for first in range(0, (step + 1) * KEYS, KEYS):
        now = slice(first, first + KEYS)
        top = scores[:, now].max(axis=1, keepdims=True)
        moved = top > row_max + headroom
        old, row_max = row_max, np.where(moved, top, row_max)
        offset = np.where(np.isfinite(row_max), row_max, 0)  # A row that is all masked so far would give -inf + inf.
        rescale = np.where(moved, np.exp2(old - offset), 1)
        weights *= rescale
        weights[:, now] = np.exp2(scores[:, now] - offset)
        row_sum = row_sum * rescale + weights[:, now].sum(axis=1, keepdims=True)
        o = o * rescale + weights[:, now] @ v[now, None]

    steps = np.broadcast_to(np.arange(scores.shape[1]) // KEYS, scores.shape)
    row, element = Field(np.arange(len(scores))[:, None]), Field(np.arange(scores.size).reshape(scores.shape))
    panel = partial(Panel, rows="query", cols="key", label="{_text}", blocks=(0, KEYS), cell=(40, 26))
    so_far = partial(np.ma.array, mask=steps > step)
    scored = {
        "score": Field(np.ma.masked_invalid(scores), "heat"),
        "_text": Field([[f"{score:.4g}" for score in row] for row in scores]),
    }
    weighed = {
        "weight": Field(so_far(weights), limits=(0, max(1, weights.max()))),
        "weight / row sum": Field(so_far(weights / np.where(row_sum > 0, row_sum, 1))),
        "_text": Field(so_far([[_short(weight) for weight in row] for row in weights])),
    }
    state = np.hstack([row_max, rescale, row_sum])
    kept = {"value": Field(state), "_text": Field([[f"{m:.4g}", _short(r), f"{s:.4g}"] for m, r, s in state])}
    lags = f" With this headroom, it may lie up to {headroom} below the largest score so far." * (headroom > 0)
    masked = " A row with only masked scores has no weights, and its output is 0." * bool((row_sum == 0).any())
    results = []
    if values is not None:
        column = {"value": Field([v], "diverging"), "_text": Field([[f"{value:.4g}" for value in v]])}
        results = [panel("One column of V, on its side", column, rows="", faded=steps[:1] != step)]
        results.append(_result(o, row_sum, _exact(scores, v), row))
    return Grid(
        panel("Scores", scored | {"_row": row, "_element": element}, faded=steps != step),
        None,
        panel("Weights so far", weighed | {"_row": row, "_element": element}),
        Panel(
            "Each row keeps",
            {"_moved": Field(moved, colors=(Fill.GREY, Fill.YELLOW)), **kept, "_row": row},
            label="{_text}",
            rows="",
            cols="",
            col_names=["max", "scale", "sum"],
            marked=moved & (np.arange(3) < 2),
            cell=(40, 26),
        ),
        *results,
        columns=2,
        link="_element",
        related="_row",
        caption=f"In step {step}, the row max of {moved.sum()} of {len(scores)} rows moved.{lags}{masked} "
        "The scale is the factor by which this step rescaled the row.",
    )


def _exact(scores: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Softmax over whole rows, times `v`."""
    top = scores.max(axis=1, keepdims=True)
    weights = np.exp2(scores - np.where(np.isfinite(top), top, 0))
    return weights @ v[:, None] / np.maximum(weights.sum(axis=1, keepdims=True), 1)  # The sum is 0, or at least 1.


def _result(o: np.ndarray, row_sum: np.ndarray, exact: np.ndarray, row: Field) -> Panel:
    figures = np.hstack([o, o / np.where(row_sum > 0, row_sum, 1), exact])
    agrees = np.isclose(figures[:, 1:2], exact) & (np.arange(3) > 0)
    fields = {
        "_agrees": Field(agrees, colors=(Fill.GREY, Fill.GREEN)),
        "value": Field(figures),
        "_text": Field([[f"{figure:.4g}" for figure in line] for line in figures]),
        "_row": row,
    }
    names = ["O", "O/sum", "exact"]
    return Panel("That column of O", fields, label="{_text}", rows="", cols="", col_names=names, cell=(40, 26))


def _matrix(scores: ArrayLike) -> np.ndarray:
    if np.ma.is_masked(scores):
        raise ValueError("A masked score is -inf here, and not a masked element: pass `scores.filled(-np.inf)`.")
    matrix = np.atleast_2d(np.asarray(scores, np.float64))
    if matrix.ndim != 2 or not matrix.size or not (matrix < np.inf).all():
        raise ValueError("The scores are a matrix of finite numbers, with -inf for those that are masked.")
    return matrix


def _short(weight: float) -> str:
    """A power of two below 1 reads best as a fraction, or if it is tiny as a power."""
    if not 0 < weight < 1 or np.log2(weight) % 1:
        return f"{weight:.3g}"
    return f"1/{1 / weight:.0f}" if weight > 0.01 else f"2^{np.log2(weight):.0f}"


def explore_softmax(scores: ArrayLike, values: ArrayLike | None = None, *, headroom: bool = True) -> LiveView:
    """`softmax_step`, with a slider for the step, and one for the headroom unless that is False."""
    matrix = _matrix(scores)
    steps = -(-matrix.shape[1] // KEYS)

    def draw(step: int = min(2, steps - 1), headroom: int = 0) -> Grid:
        return softmax_step(matrix, step, headroom, values)

    return live(draw, step=range(steps), headroom=range(11)) if headroom else live(draw, step=range(steps))
