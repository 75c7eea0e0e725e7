"""The CuTe DSL's own objects, and its prints of several lines, as text that the parser reads."""

import re
import sys

from ..core.tuples import LayoutError

_LABELLED = re.compile(r"^[^\S\n]*+(TV Layout \w++|Thr Layout VMNK):\s*+(\S++)[^\S\n]*+$", re.MULTILINE)


def from_dsl(value: object) -> object:
    """The text of a layout, swizzle or tensor of the CuTe DSL. Anything else comes back as it is."""
    module = type(value).__module__
    if not module.startswith("cutlass.cute."):
        return value
    # All but a tensor from `from_dlpack` live in the compiler, and to print one after it has finished crashes Python.
    if module != "cutlass.cute.runtime" and not _is_compiling():
        raise LayoutError(
            "the CuTe DSL's layouts last only while a @cute.jit or @cute.kernel function compiles: call this inside "
            "the function, or keep str(layout) from there"
        )
    return str(value)


def _is_compiling() -> bool:
    try:
        return sys.modules["cutlass._mlir.ir"].Context.current is not None
    except ValueError:
        return False


def labelled_layouts(text: str) -> dict[str, str]:
    """The layouts in the print of an atom, a tiled copy or a tiled MMA, by their labels. Empty for other text."""
    found = dict(_LABELLED.findall(text))
    return found if len(found) > 1 else {}
