"""Ready-made live views of layouts, the algebra, swizzles and fragments. Each is one line in any notebook."""

import inspect
from collections.abc import Sequence
from typing import TypeVar, cast

import numpy as np

from workbench import layout
from workbench.layout import AnyLayout, ComposedLayout, Element, Layout, Swizzle
from workbench.viz.excerpts import code
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel, PanelOptions
from workbench.viz.layouts.bank_maps import SMALL_CELL, SWIZZLE_CHOICES, banks, named_access
from workbench.viz.layouts.display import in_words, read, remark, show
from workbench.viz.layouts.fragment_maps import fragments
from workbench.viz.layouts.layout_maps import as_matrix, corner, layout_panel, summary
from workbench.viz.notes import facts, note
from workbench.viz.widgets.controls import LiveView, live, slider

ELEMENTS = ("fp8", "f16", "bf16", "f32", "f64")
SIDES = (8, 16, 32, 64, 128, 256)
ACCESSES = (
    *("ldmatrix.x4", "ldmatrix.x2", "ldmatrix.x1"),
    *(
        f"{op}.b{bits} {way}"
        for way in ("along rows", "down columns")
        for op in ("ld", "st")
        for bits in (16, 32, 64, 128)
    ),
)
MAX_BUFFER = 1 << 15
LOW_CELL = 11  # pixels: the lowest that has room for a label
_DIVIDE, _PRODUCT = ("(8,8):(8,1)", "<2:1,4:1>"), ("(2,2):(2,1)", "(2,3):(1,2)")
#: A and B for each operation that `explore_algebra` offers.
EXAMPLES = {
    "coalesce": ("((2,4),(1,3)):((1,2),(5,16))", ""),
    "filter": ("(4,(2,3)):(1,(0,4))", ""),
    "flatten": ("((2,2),4):((1,8),2)", ""),
    "composition": ("(8,8):(8,1)", "<4:2,4:1>"),
    "complement": ("(2,2):(1,6)", "24"),
    "right_inverse": ("(4,8):(8,1)", ""),
    "left_inverse": ("(2,4):(1,4)", ""),
    **{f"{grouping}_divide": _DIVIDE for grouping in ("logical", "zipped", "tiled", "flat")},
    **{f"{kind}_product": _PRODUCT for kind in ("logical", "zipped", "tiled", "flat", "blocked", "raked")},
    "tile_to_shape": ("(2,4):(4,1)", "(4,8)"),
    "upcast": ("(4,16):(16,1)", "4"),
    "downcast": ("(4,4):(4,1)", "4"),
}
_T = TypeVar("_T")


def _including(choices: Sequence[_T], start: _T) -> list[_T]:
    """The usual choices, and the caller's own if it is not among them."""
    if start in choices:
        return list(choices)
    both = [*choices, start]
    return sorted(both) if isinstance(start, int) and isinstance(choices[0], int) else both  # type: ignore[type-var]


def explore_layout(
    text: object = "((2,2),(4,2)):((1,8),(2,16))", *, buffer: bool = True, element: Element | None = None
) -> LiveView:
    """Type or paste a layout, a swizzle, an atom's name, or an expression such as `coalesce((2,4):(1,2))`.

    `element` is the type for a print of CuTe DSL that leaves it out. The explorer asks when it needs one.
    """

    def draw(layout_text: str, show_the_buffer: bool, as_code: bool, element: Element | None = element) -> list[object]:
        thing = layout_text if layout.labelled_layouts(layout_text) else read(layout_text, element)
        if not isinstance(thing, AnyLayout):
            return [None, show(thing)]
        wanted = show_the_buffer and not thing.gives_coordinates
        too_long = wanted and thing.cosize > MAX_BUFFER
        caption = f"The buffer is left out: it is longer than {MAX_BUFFER:,}. " * too_long + remark(layout_text)
        source = f"// CuTe C++\n{layout.to_cpp(thing)}\n// CuTe DSL\n{layout.to_dsl(thing)}" if as_code else ""
        grid = show(thing, buffer=wanted and not too_long, caption=caption.strip())
        return [facts(summary(thing)), grid, code(source) if source else None]

    elements = {
        "not given" if each is None else str(each): each for each in _including((None, "fp4", *ELEMENTS), element)
    }
    return live(draw, layout_text=str(layout.from_dsl(text)), element=elements, show_the_buffer=buffer, as_code=False)


def explore_algebra(operation: str = "zipped_divide", a: object = None, b: object = None) -> LiveView:
    """An operation of the algebra on layouts A and B, with its steps. An operation of one layout leaves B aside.

    Each operation brings its own example, until you type over one.
    """
    drawn = operation

    def draw(operation: str = operation, A: str = "", B: str = "") -> object:
        nonlocal drawn
        example, changed, drawn = EXAMPLES[operation], operation != drawn, operation
        if changed and example != (A, B) and (A, B) in EXAMPLES.values():
            return view.set(A=example[0], B=example[1])
        binary = _required(operation) == 2 or (operation == "complement" and bool(B.strip()))
        try:
            texts = (A, B)[: 1 + binary]
            operands = [layout.as_tile(text) if layout.needs_element(text) else layout.parse(text) for text in texts]
            explained = layout.explain(operation, *operands)
            if explained.result is None:
                raise layout.LayoutError(explained.error)
        except layout.LayoutError as error:
            works = " and ".join(f"{name} = {text}" for name, text in zip("AB", example, strict=True) if text)
            raise ValueError(f"{error}\nAn example of {operation}: {works}") from None
        return [_operation_grid(operation, operands, cast(AnyLayout, explained.result)), note(in_words(explained))]

    example = EXAMPLES.get(operation, _DIVIDE)
    texts = {
        name: own if given is None else str(layout.from_dsl(given))
        for name, given, own in zip("AB", (a, b), example, strict=True)
    }
    view = live(draw, operation=list(EXAMPLES), **texts)
    return view


def _required(operation: str) -> int:
    return sum(p.default is p.empty for p in inspect.signature(layout.OPERATIONS[operation]).parameters.values())


def _operation_grid(operation: str, operands: Sequence[object], result: AnyLayout) -> Grid:
    """The operands and the result, linked by offset, and coloured by tile or by copy where the operation has those."""
    swizzled = isinstance(operands[0], Swizzle)
    given = cast(Sequence[Layout], operands)
    a = layout.as_layout(given[swizzled])
    named = {"AB"[swizzled]: a, "result": result}
    groups = None
    if corner(a) is a and corner(result) is result and not a.gives_coordinates:
        if operation.endswith("divide"):
            groups = "tile", layout.zipped_divide(*given).offsets()
        elif operation in ("blocked_product", "raked_product"):
            groups = "copy", layout.logical_product(a, layout.as_layout(given[1])).offsets()
        elif operation.endswith("product"):
            groups = "copy", layout.zipped_product(*given).offsets()
    panels: list[Panel] = []
    for name, each in named.items():
        fields: Fields = {}
        options: PanelOptions = {}
        if groups and (numbers := _group_of(as_matrix(each.offsets()), groups[1])) is not None:
            fields, options = {groups[0]: Field(numbers, "categories")}, {"color": groups[0], "label": "{offset}"}
        elif operation == "composition" and name == "A" and not a.gives_coordinates and corner(result) is result:
            options = {"faded": ~np.isin(as_matrix(corner(a).offsets()).data, result.offsets())}
        panels.append(layout_panel(each, f"{name} = {each}", fields, **options))
    related = [name for name in ("tile", "copy") if name in panels[0].fields]
    return Grid(*panels, link=[] if a.gives_coordinates else "offset", related=related)


def _group_of(offsets: np.ma.MaskedArray, groups: np.ndarray) -> np.ma.MaskedArray | None:
    """The column of `groups` that holds each offset. None if offsets repeat there, so that the answer is not one."""
    distinct, first = np.unique(groups, return_index=True)
    if len(distinct) < groups.size or not np.isin(offsets.compressed(), distinct).all():
        return None
    columns = first[np.searchsorted(distinct, offsets.filled(distinct[0]))] % groups.shape[1]
    return np.ma.array(columns, mask=np.ma.getmaskarray(offsets))


def explore_swizzle(
    tile: tuple[int, int] = (16, 64),
    element: Element = "bf16",
    swizzle: tuple[int, int, int] = (0, 3, 3),
    access: str = "ldmatrix.x4",
    padding: int = 0,
    speed: bool = False,
) -> LiveView:
    """A row-major tile under `Swizzle(B, M, S)` and row padding, both in elements, and what an access to it costs.

    `speed` adds the TFLOP/s of our `mma.sync` GEMM, at the settings that its tiles can have. They are measured on a
    GPU, and otherwise predicted, beside the recording.
    """
    gemm = None
    if speed:
        from workbench.viz.hopper.gemm_speeds import BySwizzle  # It needs the compiler, and the rest does not.

        gemm = BySwizzle()

    def draw(
        rows: int = tile[0],
        columns: int = tile[1],
        element: Element = element,
        access: str = access,
        B: int = swizzle[0],
        M: int = swizzle[1],
        S: int = swizzle[2],
        padding: int = padding,
    ) -> list[object]:
        chosen = Swizzle(B, M, S)
        padded = Layout((rows, columns), (columns + padding, 1))
        shared = ComposedLayout(padded, chosen) if B else padded
        pattern = named_access(access, (rows, columns), element)
        actual, ideal = pattern.cost(shared, element)
        bits = layout.element_bits(element)
        mode = chosen.tma_mode(element) if B else 0
        tma = "no such mode" if mode is None or padding else f"{mode} bytes" if mode else "none"
        if mode and not padding and columns * bits != 8 * mode:
            tma += ", for rows that wide"
        figures = {
            "bank conflicts": "none" if actual == ideal else f"{actual / ideal:.3g}x the wavefronts",
            "wavefronts, whole tile": actual,
            "without conflicts": ideal,
            "bytes": max(shared.cosize, rows * (columns + padding)) * bits // 8,
            "TMA's swizzle": tma,
        }
        is_gemms = (bits, columns, padding, access) == (16, 64, 0, "ldmatrix.x4")
        worth = gemm and gemm.of(mode if is_gemms else None)
        return [facts(figures), *[worth] * speed, _low(banks(shared, element, pattern), 8 if speed else 16)]

    return live(
        draw,
        rows=slider(_including(SIDES, tile[0])),
        columns=slider(_including(SIDES, tile[1])),
        element=_including(ELEMENTS, element),
        access=_including(ACCESSES, access),
        B=slider(_including(range(6), swizzle[0])),
        M=slider(_including(range(6), swizzle[1])),
        S=slider(_including(range(8), swizzle[2])),
        padding=slider(_including((0, 1, 2, 4, 8, 16), padding)),
    )


def _low(grid: Grid, rows: int) -> Grid:
    """The same panels with lower cells, so that they fit in one window with the controls.

    Those after the tile get the height of so many `rows`.
    """
    tile, *others = grid.panels
    tile.title = f"{grid.title}: each element's bank"
    if tile.shape[0] <= 32 and tile.shape[1] <= 64:
        tile.cell = SMALL_CELL[0], LOW_CELL
    for panel in others:
        if panel.cell:
            panel.cell = SMALL_CELL[0], min(LOW_CELL, rows * LOW_CELL / panel.shape[0])
    return Grid(tile, *others, link=grid.link, related=grid.related, caption=grid.caption)


def explore_mma(name: str = "SM80_16x8x16_F32F16F16F32_TN", warps: tuple[int, int, int] = (1, 1, 1)) -> LiveView:
    """The fragments of an MMA, named as in CuTe or PTX, alone or repeated along M, N and K over more threads."""

    def draw(
        instruction: str, operand: str, along_M: int = warps[0], along_N: int = warps[1], along_K: int = warps[2]
    ) -> Grid:
        mma = layout.atom(instruction)
        if not isinstance(mma, layout.MmaAtom):
            raise ValueError(f"{mma.name} is a copy, not an MMA: see viz.explore_ldmatrix().")
        repeats = along_M, along_N, along_K
        shown = mma if repeats == (1, 1, 1) else layout.tiled_mma(mma, repeats)
        if operand == "others":
            if not (others := mma.operands[3:]):
                raise ValueError(f"{mma.ptx} has no scales and no sparsity metadata.")
            return fragments(shown, *others)
        return fragments(shown, *operand)

    operands = {"all": "", "A": "A", "B": "B", "C": "C", "scales, metadata": "others"}
    counts = {f"along_{axis}": _including((1, 2, 4), count) for axis, count in zip("MNK", warps, strict=True)}
    return live(draw, instruction=name, operand=operands, **counts)


def explore_ldmatrix(matrices: int = 4, trans: bool = False, swizzle: int = 128) -> LiveView:
    """`ldmatrix` on a 16 x 64 tile of 16-bit elements: addresses, banks, and the registers where elements arrive."""

    def draw(matrices: int = matrices, transposed: bool = False, swizzle: int = swizzle, request: int = 0) -> Grid:
        op = f"ldmatrix.x{matrices}{'.trans' * transposed}"
        plain = Layout((16, 64), (64, 1))
        tile = ComposedLayout(plain, layout.tma_swizzle(swizzle, 16)) if swizzle else plain
        return banks(tile, 16, named_access(op, (16, 64), 16), request, registers=True, title=f"{op} from {tile}")

    return live(draw, matrices={"x1": 1, "x2": 2, "x4": 4}, transposed=trans, swizzle=SWIZZLE_CHOICES, request=range(4))
