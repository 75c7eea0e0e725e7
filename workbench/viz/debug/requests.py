"""Pictures of one warp's request to memory, as the simulator recorded it."""

import numpy as np
from numpy.typing import ArrayLike

from workbench import sim
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel
from workbench.viz.layouts.bank_maps import LINE, SMALL_CELL, WORD, wavefronts
from workbench.viz.layouts.layout_maps import gather, owners
from workbench.viz.theme import Fill

SECTOR = 32


def request(pattern: sim.Pattern) -> Grid:
    """The banks of a request to shared memory, or the sectors of one to global memory."""
    title = f"{pattern.instruction.partition(' %')[0].partition(' [')[0].partition(' {')[0]} at {pattern.location}"
    title += f", in warp {pattern.warp} of block {pattern.block}"
    if pattern.space == "shared":
        return wavefronts(pattern.op, pattern.addresses, pattern.active, title)
    return _sectors(pattern, title)


def _sectors(pattern: sim.Pattern, title: str) -> Grid:
    """A row for each 128 bytes that the warp touches, and a cell for each word, or each element if that is smaller."""
    unit, lanes = min(pattern.width, WORD), np.flatnonzero(pattern.active)
    wanted = pattern.addresses[lanes, None].astype(np.int64) + np.arange(0, pattern.width, unit)
    lines = np.unique(wanted // LINE)
    address = lines[:, None] * LINE + np.arange(0, LINE, unit)
    asker = owners(np.searchsorted(address.ravel(), wanted), address.size)
    lane = gather(np.repeat(lanes, wanted.shape[1]), asker).reshape(*address.shape, -1)
    untouched = ~np.isin(address // SECTOR, wanted // SECTOR)
    use = np.ma.array(~np.isin(address, wanted), mask=untouched)
    fields: dict[str, Field | ArrayLike] = {
        "bytes": Field(use, names=["asked for", "moved for nothing"], colors=[Fill.BLUE, Fill.ORANGE]),
        "lane": lane,
        "byte offset": np.ma.array(address, mask=untouched),
        "sector": np.ma.array(address // SECTOR, mask=untouched),
    }
    panel = Panel(
        "Global memory, in sectors of 32 bytes",
        fields,
        label="{lane}",
        rows="line at byte",
        cols="word" if unit == WORD else "element",
        row_names=lines * LINE,
        blocks=(0, SECTOR // unit),
        cell=(20, SMALL_CELL[1] if len(lines) > 8 else 20),
    )
    count = f"This request touches {pattern.cost} sector{'s' * (pattern.cost != 1)}"
    verdict = "the fewest that hold its bytes" if pattern.cost <= pattern.ideal else f"where {pattern.ideal} would do"
    return Grid(panel, link="sector", title=title, caption=f"{count}, {verdict}.")
