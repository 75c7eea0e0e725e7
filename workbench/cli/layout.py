"""`workbench layout`: the notebook's pictures of layouts, swizzles and atoms, in a terminal."""

import argparse
import os
import shutil
import sys

from workbench import layout
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.terminal import as_text
from workbench.viz.layouts.bank_maps import banks, named_access
from workbench.viz.layouts.display import read, remark, show
from workbench.viz.layouts.fragment_maps import fragments
from workbench.viz.layouts.layout_maps import summary

EXAMPLES = """examples:
  workbench layout "(4,8):(8,1)"
  workbench layout "logical_divide((8,8):(8,1), <2:1,4:1>)"
  workbench layout --explain composition "(6,2):(8,2)" "(4,3):(3,1)"
  workbench layout "Sw<3,3,3> o (16,64):(64,1)" --element bf16 --access ldmatrix.x4
  workbench layout SM80_16x8x16_F32F16F16F32_TN --operand A --save a.svg"""
_NO_ELEMENT = (
    "give the element type, such as --element bf16: CuTe DSL prints this layout without it, and a tensor swizzles its "
    "bytes. To swizzle the offsets themselves, write Sw for S."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", nargs="+", help="a layout, swizzle, expression or atom; - reads standard input")
    parser.add_argument("--explain", metavar="OPERATION", help="apply an operation to the layouts, step by step")
    parser.add_argument("--element", metavar="TYPE", help="the element type, such as bf16: show the tile's banks")
    parser.add_argument("--access", help="show what an access costs: ldmatrix.x4, 'ld.b32 down columns' and the like")
    parser.add_argument("--operand", help="show one operand of an atom, with its registers")
    parser.add_argument("--buffer", action="store_true", help="show the buffer under the layouts too")
    parser.add_argument("--code", action="store_true", help="print the layout as CuTe C++ and CuTe DSL too")
    parser.add_argument("--save", metavar="FILE", help="write the picture to an .svg or .png file")
    parser.add_argument("--all", action="store_true", help="print and save every label, however large that is")
    parser.add_argument("--color", choices=["auto", "always", "never"], default="auto")
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, EXAMPLES


def run(arguments: argparse.Namespace) -> int:
    try:
        texts = [sys.stdin.read() if text == "-" else text for text in arguments.text]
        if not arguments.element and any(map(layout.needs_element, texts)):
            raise ValueError(_NO_ELEMENT)
        things = [read(text, arguments.element) for text in texts]
        grid, lines = _picture(things, arguments)
        lines += filter(None, dict.fromkeys(map(remark, texts)))
        if arguments.save:
            grid.save(arguments.save, full=arguments.all)
    except ValueError as error:
        print(f"workbench layout: {error}", file=sys.stderr)
        return 1
    automatic = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    color = {"auto": automatic, "always": True, "never": False}[arguments.color]
    width, height = (sys.maxsize, sys.maxsize) if arguments.all else (shutil.get_terminal_size((200, 0)).columns, 64)
    print("\n\n".join([as_text(grid, color=color, width=width, height=height), *lines]))
    return 0


def _picture(things: list[object], arguments: argparse.Namespace) -> tuple[Grid, list[str]]:
    """The grid that the arguments ask for, and the lines that follow it."""
    if arguments.explain:
        explained = layout.explain(arguments.explain, *things)
        if explained.error:
            raise ValueError(str(explained))
        return show(explained), []
    first = things[0]
    if arguments.operand:
        if len(things) > 1 or not isinstance(first, layout.ThreadValues):
            raise ValueError("--operand goes with one atom.")
        return fragments(first, arguments.operand), []
    layouts = [thing for thing in things if isinstance(thing, layout.AnyLayout)]
    lines = [", ".join(f"{name} {value:,}" for name, value in summary(each).items()) for each in layouts]
    if arguments.code:
        lines += [f"C++: {layout.to_cpp(each)}\nDSL: {layout.to_dsl(each)}" for each in layouts]
    if not (arguments.element or arguments.access):
        return show(*things, buffer=arguments.buffer), lines
    if len(things) > 1 or not layouts:
        raise ValueError("--element and --access go with one layout.")
    tile = layouts[0]
    element = arguments.element or getattr(tile, "element_bits", None)
    if not (arguments.access and element):
        return banks(tile, element), lines
    access = named_access(arguments.access, tile.extents, element)
    actual, ideal = access.cost(tile, element)
    return banks(tile, element, access), [*lines, f"The whole tile takes {actual:,} wavefronts; {ideal:,} is ideal."]
