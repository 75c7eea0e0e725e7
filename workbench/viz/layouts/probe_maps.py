"""What the probes of `kernels.probes` saw, beside what the layouts predict."""

import numpy as np

from workbench.kernels.teaching.probes import Fragments, Gathered, Partition
from workbench.layout import AnyLayout, Mma
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel
from workbench.viz.layouts.bank_maps import SMALL_CELL
from workbench.viz.layouts.comparison import compare
from workbench.viz.layouts.fragment_maps import WARP, drawn_indices, operand_panel
from workbench.viz.layouts.layout_maps import as_matrix, axes_of


def gathered(run: Gathered, view: AnyLayout) -> Grid:
    """The offsets that a layout gives, and those that the kernel read."""
    predicted = as_matrix(view.offsets())
    return compare(predicted, as_matrix(run.offsets), name="offset", where=run.where, **axes_of(view, len(predicted)))


def movers(run: Partition, color: str = "block") -> Grid:
    """The block and thread that should move each element of a matrix, and those that did. `color` names either."""
    wrong = (run.block != run.predicted[0]) | (run.thread != run.predicted[1]) | (run.visits != 1)
    element = np.arange(wrong.size).reshape(wrong.shape)

    def panel(title: str, block: np.ndarray, thread: np.ndarray, **more: np.ndarray) -> Panel:
        fields: Fields = {
            "block": Field(block, "categories"),
            "thread": Field(thread, "lanes"),
            "_element": element,
        }
        return Panel(title, {**fields, **more}, color=color, label="B{block}\nT{thread}", marked=wrong)

    caption = f"{int(wrong.sum())} of {wrong.size} elements differ, or were moved more than once."
    caption = caption if wrong.any() else f"All {wrong.size} elements agree, and each was moved once."
    caption += f" {run.outside} accesses fell outside the matrix." if run.outside else ""
    block, thread = (np.ma.array(mover, mask=run.visits == 0) for mover in (run.block, run.thread))
    panels = panel("Predicted", *run.predicted), panel("From the kernel", block, thread, visits=run.visits)
    return Grid(*panels, link="_element", related=color, caption=f"{caption} Ran on: {run.where}.")


def holders(run: Fragments, mma: Mma, operand: str, color: str = "thread") -> Grid:
    """The threads that should hold each element of an operand, and those that did. `color` is "thread" or "warp"."""
    held, expected = run.held[operand], mma.tv(operand).offsets()
    if held.shape != expected.shape:
        raise ValueError(
            f"The kernel's {operand} is {held.shape} (threads, values), and {mma.name}'s {expected.shape}."
        )
    index, differs = drawn_indices(mma, operand), held != expected
    wrong = np.isin(index, [held[differs], expected[differs]])
    wide = index.shape[1] > 16  # Two such panels stand side by side only with short labels.
    label = "" if mma.threads != WARP else "{thread}" if wide else "T{thread}\nV{value}"
    panels = (
        operand_panel(mma, operand, color, title=f"{operand}, predicted", marked=wrong, label=label),
        operand_panel(mma, operand, color, held=held, title=f"{operand}, from the kernel", marked=wrong, label=label),
    )
    if wide and label:
        for panel in panels:
            panel.cell = SMALL_CELL[0], 20
    caption = (
        f"{int(differs.sum())} of {held.size} values differ." if differs.any() else f"All {held.size} values agree."
    )
    if strays := int(((held < 0) | (held >= index.size)).sum()):
        caption += f" {strays} of the kernel's are no element of {operand}, and have no cell."
    return Grid(*panels, link="_element", related="thread", caption=f"{caption} Ran on: {run.where}.")
