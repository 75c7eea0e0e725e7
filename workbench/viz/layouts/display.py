"""Chooses the picture for each kind of object in `workbench.layout`."""

import re
from dataclasses import replace

import numpy as np

from workbench import layout
from workbench.layout import AnyLayout, Element, Layout, Swizzle, ThreadValues
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel
from workbench.viz.layouts.fragment_maps import fragments
from workbench.viz.layouts.layout_maps import as_matrix, buffer_panel, corner, gather, layout_panel, swizzle_panel
from workbench.viz.layouts.linear_maps import linear_layouts

_NAMES_AN_ATOM = re.compile(r"mma\.|matrix\.|tcgen05\.|\bSM\d+(_|::)|UniversalCopy", re.IGNORECASE)
_BY_WIDTH = (
    "CuTe DSL prints this layout without its element type, and a tensor swizzles its bytes, so there is a picture for "
    "each width. The 8-bit one is also the layout as it stands. For one picture, use "
    'layout.parse(text, pointer_to="bf16").'
)
# Prints that leave out something on which the offsets depend.
_REMARKS = {
    r"(?<!o )Sw<[1-3],4,3> o _0 o": "Here the swizzle acts on element offsets, as cute::print means it. std::cout "
    "prints a swizzle of bytes the same way: for that, put smem_ptr[16b](unset), with your elements' bits, for the _0.",
    r"raw_ptr\(\w+: \w+, smem(, align<\d+>)?\)": "CuTe DSL leaves a pointer's swizzle out of this print. If the "
    "tensor has one, paste what Python's print shows for it.",
}


def show(*things: object, buffer: bool = False, caption: str = "", **named: object) -> Grid:
    """Layouts or tensors side by side, linked by offset; or one swizzle, atom or tiled atom. Text is parsed first.

    A keyword titles its layout: `show(before=a, after=b)`. `buffer` adds the memory that the layouts point into.
    Layouts of Triton and Gluon are linked by element. A compiled kernel, or its TTGIR, stands for all that it has.
    """
    titled: list[tuple[str, object]] = []
    notes = [caption]
    for title, thing in [*(("", thing) for thing in things), *named.items()]:
        if isinstance(thing := layout.from_dsl(thing), str) and (several := layout.labelled_layouts(thing)):
            titled += [(f"{title} {label}".strip(), read(text)) for label, text in several.items()]
        elif layout.needs_element(thing):
            titled += [(f"{title or 'A tensor'} of {bits}-bit elements", read(thing, bits)) for bits in (8, 16, 32)]
            notes.append(_BY_WIDTH)
        else:
            titled.append((title, read(thing)))
            notes.append(remark(thing))
    caption = "\n".join(filter(None, dict.fromkeys(notes)))
    if not titled:
        raise ValueError("There is nothing to show.")
    if linear := [each for title, thing in titled for each in _linear_layouts(title, thing)]:
        if not all(_linear_layouts(title, thing) for title, thing in titled):
            raise ValueError("Triton's layouts map places to coordinates, and CuTe's the other way: show them apart.")
        return linear_layouts(linear, caption)
    only = titled[0][1] if len(titled) == 1 else None
    if isinstance(only, ThreadValues):
        return fragments(only)
    if isinstance(only, layout.Explanation):
        return _explanation(only)
    if isinstance(only, Swizzle):
        return Grid(swizzle_panel(only), related="new row" if only.shift < 0 else "new place", caption=caption)
    panels = [_panel(thing, title) for title, thing in titled]
    if buffer:
        panels.append(buffer_panel([_layout_of(thing) for _, thing in titled]))
    return Grid(*panels, link=_by_offset(panels), caption=caption)


def divided(matrix: Layout | str, tiler: layout.Tiler | tuple[int, ...] | str) -> Grid:
    """A layout with a colour for each tile, beside its `zipped_divide`, in which each tile is a column."""
    try:
        whole = layout.as_tile(matrix)
    except ValueError as error:
        raise ValueError(f"The matrix is a layout, such as (4,6):(6,1). This is none: {error}") from None
    try:
        result = layout.zipped_divide(whole, tiler)
    except ValueError as error:
        raise ValueError(
            f"That tiler cannot divide {whole}. A tiler is like (2,3) or <2:2,3:1>. Here {error}"
        ) from None
    if result.size != whole.size:
        raise ValueError(
            f"The tiles hang over the edge, or repeat elements: they have {result.size:,} cells, and the matrix "
            f"{whole.size:,}. Choose a tile that divides each side of {whole}."
        )
    if corner(whole) is not whole:
        raise ValueError(f"A matrix of {whole.size:,} cells is too large to draw whole.")
    indices = layout.zipped_divide(Layout(whole.extents), tiler).offsets()
    tiles, tile_of = np.arange(indices.shape[1])[None], np.empty(whole.size, int)
    tile_of[indices] = tiles

    def panel(name: str, shown: AnyLayout, tile: np.ndarray, rows: str, cols: str) -> Panel:
        fields: Fields = {"tile": Field(tile, "categories")}
        return layout_panel(shown, f"{name} = {shown}", fields, color="tile", label="{offset}", rows=rows, cols=cols)

    before = panel("matrix", whole, as_matrix(tile_of.reshape(whole.extents, order="F")), "row", "column")
    return Grid(
        before, panel("divided", result, tiles, "place in the tile", "which tile"), link="offset", related="tile"
    )


def read(thing: object, element: Element | None = None) -> object:
    """Text as the layout, swizzle or atom that it names, and a bare shape as its column-major layout.

    `element` is needed for the text whose offsets depend on it, as in `layout.as_tile`.
    """
    if layout.is_triton(thing):
        found = layout.triton_layouts(thing)
        return layout.from_triton(thing, element=element) if len(found) == 1 else found
    if isinstance(thing := layout.from_dsl(thing), str):
        if _NAMES_AN_ATOM.search(thing):  # or has it in a label or a namespace
            try:
                return layout.atom(thing)
            except layout.LayoutError:
                if not re.search(r"[0-9)]\s*:\s*[(_0-9]|Layout", thing):
                    raise
        thing = layout.as_tile(thing, element) if layout.needs_element(thing) else layout.parse(thing)
    return Layout(thing) if isinstance(thing, int | tuple) and not isinstance(thing, layout.Tiler) else thing


def _linear_layouts(title: str, thing: object) -> list[layout.LinearLayout]:
    found = thing.values() if isinstance(thing, dict) else [thing]
    linear = (each for each in found if isinstance(each, layout.LinearLayout))
    return [replace(each, name=title if title and not isinstance(thing, dict) else each.name) for each in linear]


def remark(thing: object) -> str:
    """What a reader must know about how pasted text was read."""
    return " ".join(said for form, said in _REMARKS.items() if isinstance(thing, str) and re.search(form, thing))


def _layout_of(thing: object) -> AnyLayout:
    if isinstance(thing, layout.Tensor):
        return thing.layout
    if not isinstance(thing, AnyLayout):
        raise ValueError(
            f"{thing!r:.80} is no layout or tensor. A swizzle or an atom is shown alone; a tiler, not at all."
        )
    return thing


def _panel(thing: object, title: str) -> Panel:
    shown = _layout_of(thing)
    title = f"{title} = {shown}" if title else ""
    if isinstance(thing, layout.Tensor):
        part = thing.with_layout(corner(shown))
        offsets = np.ma.array(part.layout.offsets(), mask=~part.in_bounds())  # a ragged tile reaches past its buffer
        return layout_panel(shown, title, {"value": gather(thing.buffer, as_matrix(offsets))}, label="{value}")
    return layout_panel(shown, title)


def _explanation(explanation: layout.Explanation) -> Grid:
    """The layouts that the steps arrive at, numbered as in the caption."""
    steps = list(enumerate(explanation.steps, 1))
    panels = [layout_panel(step.layout, f"{number}. {step.layout}") for number, step in steps if step.layout]
    if explanation.result is not None:
        panels.append(_panel(explanation.result, "result"))
    return Grid(*panels, link=_by_offset(panels), title=explanation.title, caption=in_words(explanation))


def in_words(explanation: layout.Explanation) -> str:
    """A line for each step."""
    lines = [
        f"{number}. {step.text}" + (f"  →  {step.layout}" if step.layout else "")
        for number, step in enumerate(explanation.steps, 1)
    ]
    return "\n".join([*lines, f"No result: {explanation.error}"] if explanation.error else lines)


def _by_offset(panels: list[Panel]) -> list[str]:
    return ["offset"] if any("offset" in panel.fields for panel in panels) else []


def mimebundle(thing: object) -> dict[str, object]:
    """How an object displays itself in a notebook. One that cannot be drawn shows its text, and why."""
    try:
        grid = show(thing)
        return grid._repr_mimebundle_() | {"text/plain": repr(thing)}
    except ValueError as error:
        return {"text/plain": f"{thing!r}\n(No picture. {error})"}
