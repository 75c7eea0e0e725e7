"""From a field's values to cell colours and a legend. Panels coloured by the same field share one scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.viz import theme
from workbench.viz.grid.panel import Field, Numbers, Panel

RAMP_STEPS = 64
MAX_STRIPES = 4
MAX_SWATCHES = 16
FADED_ALPHA = 56


@dataclass(frozen=True)
class Legend:
    """A title, then runs of colours, each with the text that follows it. A ramp starts with a run of no colours."""

    title: str
    entries: list[tuple[list[str], str]]


class Coloring:
    """The colour scale of all the fields that have one name."""

    def __init__(self, name: str, fields: Sequence[Field]) -> None:
        self.name, self.field = name, fields[0]
        values = np.concatenate([field.present for field in fields])
        self.values = values[np.isfinite(values)]
        self.has_not_finite = len(self.values) < len(values)
        self.overflows = any(map(_overflows, fields))
        self.is_ramp = self.field.scale in theme.RAMPS
        if self.is_ramp:
            self.palette = theme.ramp(self.field.scale, RAMP_STEPS)
        elif self.field.scale == "lanes":
            self.palette = theme.lanes()
        else:
            self.palette = theme.rgb(self.field.colors or theme.CATEGORIES)
        self.low: float
        self.high: float
        self.low, self.high = (self.values.min().item(), self.values.max().item()) if self.values.size else (0, 0)
        if self.field.limits:
            self.low, self.high = self.field.limits
        elif self.field.scale == "diverging":
            self.high = max(abs(self.low), abs(self.high))
            self.low = -self.high

    def _colors(self, values: Numbers) -> NDArray[np.uint8]:
        finite = np.isfinite(values)
        values = np.where(finite, values, self.low)
        if not self.is_ramp:
            index = values.astype(np.int64) % len(self.palette)
        elif self.high == self.low:
            index = np.full(values.shape, RAMP_STEPS // 2 if self.field.scale == "diverging" else 0)
        else:
            share = np.clip((values - float(self.low)) / (self.high - self.low), 0, 1)
            index = np.rint(share * (RAMP_STEPS - 1)).astype(np.int64)
        palette = np.concatenate([self.palette, theme.rgb([theme.NOT_FINITE])])
        return palette.take(np.where(finite, index, len(self.palette)), axis=0)

    def pixels(self, panel: Panel) -> NDArray[np.uint8]:
        """RGBA, as (rows, cols, stripes, 4): a cell with several values has a stripe for each."""
        field = panel.fields[self.name]
        values, absent = (array[..., :MAX_STRIPES] for array in _present_first(field))
        pixels = np.empty((*panel.shape, values.shape[2], 4), np.uint8)
        pixels[..., :3] = self._colors(np.where(absent, values[..., :1], values))
        pixels[..., 3] = 255 if panel.faded is None else np.where(panel.faded, FADED_ALPHA, 255)[..., None]
        pixels[np.broadcast_to(absent[..., 0], panel.shape)] = (128, 134, 144, 28)
        return pixels

    def legend(self) -> Legend:
        """It also says where a colour stands for more than it seems to."""
        scale = self._scale()
        entries = scale.entries + [([theme.NOT_FINITE], "NaN or infinite")] * self.has_not_finite
        return Legend(scale.title + f" (a cell's first {MAX_STRIPES})" * self.overflows, entries)

    def _scale(self) -> Legend:
        text, title = self.field.text, self.name.lstrip("_")
        if not self.values.size or len(self.palette) == 1:
            return Legend(title, [])
        if self.is_ramp and self.low != self.high:
            low = text(self.low) + " or less" * bool(self.values.min() < self.low)
            high = text(self.high) + " or more" * bool(self.values.max() > self.high)
            return Legend(title, [([], low), (_hex(self.palette[::4]), high)])
        distinct = np.unique(self.values)
        period = len(self.palette)
        if len(distinct) > (MAX_SWATCHES if self.field.names else min(period, MAX_SWATCHES)):
            if self.field.names:
                return Legend(title, [])
            if self.low < 0 or self.high >= period:
                title, distinct = f"{title} mod {period}", np.unique(distinct % period)
        if len(distinct) > MAX_SWATCHES:
            groups = [distinct[distinct // 4 == group] for group in np.unique(distinct // 4)]
        else:
            groups = list(distinct[:, None])
        spans = ["-".join(dict.fromkeys([text(group[0]), text(group[-1])])) for group in groups]
        return Legend(title, [(_hex(self._colors(group)), span) for group, span in zip(groups, spans, strict=True)])


def _present_first(field: Field) -> tuple[Numbers, NDArray[np.bool_]]:
    """A field's values and where they are absent, with each cell's absent ones last."""
    if not (field.absent[..., :-1] & ~field.absent[..., 1:]).any():
        return field.values, field.absent
    order = np.argsort(field.absent, axis=2, kind="stable")
    return np.take_along_axis(field.values, order, 2), np.take_along_axis(field.absent, order, 2)


def _overflows(field: Field) -> bool:
    """Whether some cell has a value that none of its stripes shows."""
    values, absent = _present_first(field)
    shown = values[..., :MAX_STRIPES]
    rest = range(MAX_STRIPES, values.shape[2])
    return any((~absent[..., i] & (values[..., i, None] != shown).all(axis=2)).any() for i in rest)


def _hex(colors: NDArray[np.uint8]) -> list[str]:
    return ["#" + color.tobytes().hex() for color in colors]
