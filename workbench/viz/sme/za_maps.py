"""ZA, and the tiles of each element size that lie over its bytes."""

import ipywidgets
import numpy as np

from workbench.runtime import ToolMissing, arm
from workbench.runtime.arm.steps import ELEMENT_BYTES, tile_rows
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel
from workbench.viz.widgets.controls import LiveView, live, slider

ELEMENTS = [name.upper() for name in ELEMENT_BYTES]
SIDE = 320  # pixels, of ZA and of a tile


def _checked_element(svl: int, element: str, tile: int) -> str:
    if svl not in arm.LENGTHS:
        raise ValueError(f"SVL is one of {', '.join(map(str, arm.LENGTHS))} bits, not {svl!r}.")
    if (element := str(element).upper()) not in ELEMENTS:
        raise ValueError(f"An element is one of {', '.join(ELEMENTS)}, not {element!r}.")
    if tile not in range(size := ELEMENT_BYTES[element.lower()]):
        have = f"{size} tiles, 0 to {size - 1}" if size > 1 else "one tile, 0"
        raise ValueError(f"{element} elements have {have}, so there is no ZA{tile}.{element}.")
    return element


def za(svl: int = 256, element: str = "S", tile: int = 0) -> Grid:
    """ZA's bytes, coloured by the tile of `element` ("B", "H", "S", "D" or "Q") that each is in, beside one tile."""
    element = _checked_element(svl, element, tile)
    size, side = ELEMENT_BYTES[element.lower()], svl // 8

    def tiles(numbers: np.ndarray) -> Field:
        return Field(numbers, "categories")

    row, byte = np.indices((side, side), sparse=True)
    height, across = SIDE / side, side // size
    owners = Panel(
        "Each row's tile",
        {"tile": tiles(row % np.array(list(ELEMENT_BYTES.values()))), "ZA row": row},
        rows="ZA row",
        cols="element size",
        col_names=ELEMENTS,
        faded=np.array(ELEMENTS) != element,
        cell=(22, height),
    )
    where = {"ZA row": row, "tile row": row // size, "tile column": byte // size, "_element": row * side + byte // size}
    whole = Panel(
        f"ZA: {side} \N{MULTIPLICATION SIGN} {side} bytes",
        {"tile": tiles(row % size), **where},
        label="",
        rows="ZA row",
        cols="byte",
        blocks=(side, size) if size > 1 else None,
        cell=(height, height),
    )
    rows = tile_rows(svl, element, tile)[:, None]
    column = np.arange(across)
    one = Panel(
        f"ZA{tile}.{element}: {across} \N{MULTIPLICATION SIGN} {across} elements",
        {"tile": tiles(rows % size), "ZA row": rows, "first byte": column * size, "_element": rows * side + column},
        label="{ZA row}",
        rows="horizontal slice",
        cols="vertical slice",
        cell=(min(SIDE * 0.9 / across, 40),) * 2,
    )
    rule = f"Row r of ZA{tile}.{element} is row {f'{size}r + {tile}' if size > 1 else 'r'} of ZA"
    caption = f"At SVL {svl}, ZA has {side**2:,} bytes. {rule}, and its cells show that number."
    return Grid(owners, whole, one, link="_element", related="ZA row", caption=caption)


def length_slider(svl: int) -> ipywidgets.SelectionSlider:
    control = slider(arm.LENGTHS)
    control.description, control.value = "SVL", svl
    return control


def check_length(svl: int) -> None:
    """A Mac has one length and no QEMU. In a live view the others are a sentence, not a traceback."""
    try:
        arm.machine(svl)
    except ToolMissing as error:
        raise ValueError(f"SVL {svl} needs an emulator here. {error}") from None


def explore_za(svl: int = 256, element: str = "S", tile: int = 0) -> LiveView:
    """`za`, with the vector length on a slider. The tiles' slider ends at the element size's last tile."""
    element, tiles = _checked_element(svl, element, tile), ipywidgets.IntSlider(tile, max=15)

    def draw(svl: int = svl, element: str = element, tile: int = tile) -> Grid:
        tiles.max = ELEMENT_BYTES[element.lower()] - 1
        return za(svl, element, tiles.value)

    return live(draw, svl=length_slider(svl), element=ELEMENTS, tile=tiles)
