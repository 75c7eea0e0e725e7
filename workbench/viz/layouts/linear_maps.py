"""Pictures of Triton's and Gluon's layouts: who holds each element of a tensor, or where in shared memory it lies."""

import math
from collections.abc import Sequence

import numpy as np

from workbench import layout
from workbench.layout import LinearLayout
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel
from workbench.viz.grid.sizes import label_font, own_cell
from workbench.viz.layouts.layout_maps import MAX_OWNERS, as_matrix, owners

MOST = 128, 256  # rows and columns
CORNER = 16, 16


def linear_layouts(layouts: Sequence[LinearLayout], caption: str = "") -> Grid:
    """Side by side. The layouts of one shape are linked by element. A single one comes with its corner enlarged."""
    shapes = list(dict.fromkeys(each.shape for each in layouts))
    panels = [_panel(each, shapes.index(each.shape), MOST) for each in layouts]
    if len(layouts) == 1 and not label_font(panels[0], own_cell(panels[0])):
        panels[0].color = "warp" if "warp" in panels[0].fields else panels[0].color
        panels.append(_panel(layouts[0], 0, CORNER, "Its corner"))
    notes = [caption]
    if in_registers := [each for each in layouts if not each.is_shared]:
        notes.append("T is a thread of the block, and V numbers its values, which Triton calls registers.")
        most = max(math.prod(each.sizes.values()) // math.prod(each.shape) for each in in_registers)
        notes.append("An element that is held more than once has a stripe for each place." * (most > 1))
        notes.append(f"It lists the first {MAX_OWNERS} of its {most}." * (most > MAX_OWNERS))
    if len(in_registers) < len(layouts):
        notes.append("In shared memory, a cell has its element's offset, counted in elements.")
    related = ["thread"] * bool(in_registers)
    return Grid(*panels, link="_element", related=related, caption=" ".join(filter(None, notes)))


def _panel(linear: LinearLayout, tensor: int, most: tuple[int, int], title: str = "") -> Panel:
    count, rank = math.prod(linear.shape), len(linear.shape)
    whole = as_matrix(np.arange(count)).data if rank == 1 else np.arange(count).reshape(-1, linear.shape[-1])
    index = whole[: most[0], : most[1]]
    places = owners(linear.elements(), count)[index]
    where = {}
    for name, size in linear.sizes.items():
        places, where[name] = places // size, places % size
    fields = _in_shared(linear, where["offset"][..., 0]) if linear.is_shared else _in_registers(where, linear.sizes)
    if linear.sizes["block"] > 1:
        fields["block"] = Field(where["block"], "categories")
    if rank != 2:
        fields |= {f"axis {axis}": at for axis, at in enumerate(np.unravel_index(index, linear.shape))}
    cut = f", the first {index.shape[0]} x {index.shape[1]}" * (index.shape != whole.shape)
    rows, columns = ("line", "plus") if rank == 1 else ("axis 0" if rank == 2 else "outer axes", f"axis {rank - 1}")
    return Panel(
        title or f"{linear.name} over {' x '.join(map(str, linear.shape))}{cut}".strip(),
        fields | {"_element": index * 64 + tensor % 64},
        label="{offset}" if linear.is_shared else "T{thread}\nV{value}",
        rows=rows,
        cols=columns,
        row_names=index[:, 0].tolist() if rank == 1 else None,
    )


def _in_registers(where: dict[str, np.ma.MaskedArray], sizes: dict[str, int]) -> Fields:
    thread = Field(where["warp"] * sizes["lane"] + where["lane"], "lanes")
    warp: Fields = {"warp": Field(where["warp"], "categories")} if sizes["warp"] > 1 else {}
    return {"thread": thread} | warp | {"lane": where["lane"], "value": where["register"]}


def _in_shared(linear: LinearLayout, offsets: np.ma.MaskedArray) -> Fields:
    offsets = np.ma.array(linear.padded(offsets.filled(0)), mask=offsets.mask)
    if not linear.element_bits:
        return {"offset": offsets}
    address = offsets * linear.element_bits // 8
    bank = np.ma.array(layout.bank(address.filled(0)), mask=offsets.mask)
    return {"bank": Field(bank, "lanes"), "offset": offsets, "byte address": address}
