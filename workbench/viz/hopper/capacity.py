"""A resource, such as registers or shared memory, as one bar that its parts fill."""

from collections.abc import Mapping

import numpy as np

from workbench.viz.grid.panel import Field, Panel
from workbench.viz.theme import Fill

WIDTH = 800
SHARED_COLORS = {"A": Fill.BLUE, "B": Fill.SKY, "staging": Fill.PURPLE, "barriers": Fill.ORANGE}


def bar(title: str, unit: str, parts: list[tuple[str, int]], colors: Mapping[str, str], room: int, size: int) -> Panel:
    """A cell for every `size` of `room`, coloured by the part that it starts in. The excess is outlined.

    A cell's tip also names each part that starts later in it, so that none is too small to be found.
    """
    names, ends = [*colors, "free"], np.cumsum([amount for _, amount in parts])
    starts = np.arange(0, max(room, ends[-1]), size)
    part = np.searchsorted(ends, starts, "right")
    codes = np.array([*(names.index(name) for name, _ in parts), len(colors)])[part]
    amounts = np.array([*(amount for _, amount in parts), max(room - ends[-1], 0)])[part]
    later = [""] * len(starts)
    for (name, amount), end in zip(parts, ends, strict=True):
        cell, within = divmod(end - amount, size)
        if amount and within:
            later[cell] += f"{', ' * bool(later[cell])}{name} ({amount:,})"
    fields = {
        f"{unit} for": Field(codes, names=names, colors=[*colors.values(), Fill.GREY]),
        unit: Field(amounts),
        "then": Field(np.ma.array(later, mask=[not text for text in later])),
    }
    return Panel(
        title,
        fields,
        label="",
        rows="",
        cols="",
        row_names=["   "],
        col_names=[f"{start / 1024:g}K" if room > 1024 else start for start in starts],
        marked=starts >= room,
        cell=(WIDTH / len(starts), 30),
    )


def shared_memory(parts: list[tuple[str, int]], colors: Mapping[str, str], room: int, size: int = 1024) -> Panel:
    used = sum(amount for _, amount in parts)
    return bar(f"Shared memory: {used:,} of {room:,} bytes", "bytes", parts, colors, room, size)
