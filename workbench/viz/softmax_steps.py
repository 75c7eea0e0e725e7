"""Online softmax on a few rows, one step at a time. It follows `OnlineSoftmax` in softmax.cuh, in float64."""

from typing import Any

import numpy as np

from workbench.viz.controls import LiveView, live
from workbench.viz.grid import Grid
from workbench.viz.panel import Field, Panel
from workbench.viz.theme import Fill

KEYS = 4
"""In one step."""


def softmax_step(scores: Any, step: int, headroom: int = 0) -> Grid:
    """The weights 2^(score - base), each row's base and their total, after `step`. Rows that moved are outlined."""
    scores = np.atleast_2d(np.asarray(scores, np.float64))
    if scores.ndim != 2 or not np.isfinite(scores).all() or not 0 <= step * KEYS < scores.shape[1]:
        raise ValueError(f"The scores are a matrix of finite numbers, with {KEYS} columns for each step up to {step}.")
    base, total, weights = np.full((len(scores), 1), -np.inf), np.zeros((len(scores), 1)), np.zeros_like(scores)
    for first in range(0, (step + 1) * KEYS, KEYS):
        now = slice(first, first + KEYS)
        top = scores[:, now].max(axis=1, keepdims=True)
        moved = top > base + headroom
        shrink = np.where(moved, np.exp2(base - np.maximum(top, base)), 1)
        base = np.where(moved, top, base)
        weights *= shrink
        weights[:, now] = np.exp2(scores[:, now] - base)
        total = total * shrink + weights[:, now].sum(axis=1, keepdims=True)

    steps = np.broadcast_to(np.arange(scores.shape[1]) // KEYS, scores.shape)
    places = {"_row": np.arange(len(scores))[:, None], "_element": np.arange(scores.size).reshape(scores.shape)}
    shape: dict[str, Any] = {"rows": "query", "cols": "key", "blocks": (0, KEYS), "cell": (40, 26)}
    weight = Field(np.ma.array(weights, mask=steps > step), limits=(0, 1))
    texts = np.ma.array([[_short(x) for x in row] for row in weights], mask=steps > step)
    state = np.hstack([base, shrink, total])
    kept: dict[str, Any] = {"value": state, "_text": [[f"{b:.4g}", _short(s), f"{t:.4g}"] for b, s, t in state]}
    return Grid(
        Panel("Scores", {"score": Field(scores, "heat"), **places}, faded=steps != step, **shape),
        None,
        Panel("Weights so far", {"weight": weight, "_text": texts, **places}, label="{_text}", **shape),
        Panel(
            "Each row keeps",
            {"_moved": Field(moved, colors=(Fill.GREY, Fill.YELLOW)), **kept, "_row": places["_row"]},
            label="{_text}",
            rows="",
            cols="",
            col_names=["base", "shrink", "total"],
            marked=moved & (np.arange(3) < 2),
            cell=(52, 26),
        ),
        link="_element",
        related="_row",
        caption=f"In step {step}, the base of {moved.sum()} of {len(scores)} rows moved. "
        "The kernel keeps no earlier weights: it shrinks their products with V.",
    )


def _short(weight: float) -> str:
    """A power of two below 1 reads best as a fraction, or if it is tiny as a power."""
    if not 0 < weight < 1 or np.log2(weight) % 1:
        return f"{weight:.3g}"
    return f"1/{1 / weight:.0f}" if weight > 0.01 else f"2^{np.log2(weight):.0f}"


def explore_softmax(scores: Any) -> LiveView:
    """`softmax_step`, with sliders for the step and the headroom."""
    steps = -(-np.shape(scores)[-1] // KEYS)

    def draw(step: int = min(2, steps - 1), headroom: int = 0) -> Grid:
        return softmax_step(scores, step, headroom)

    return live(draw, step=range(steps), headroom=range(11))
