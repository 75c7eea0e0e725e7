"""`%%sme`: Arm functions from a notebook's cell."""

import keyword

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from workbench import magics
from workbench.magics import cells
from workbench.runtime import arm
from workbench.runtime.arm import prototypes
from workbench.runtime.compile import declarations


def sme(shell: InteractiveShell, line: str, cell: str) -> None:
    """Compile the cell as C for Arm, with SME's intrinsics. Each function that is not static becomes a variable.

    %%sme [CLANG_OPTION ...]

    Call it on NumPy arrays and numbers: `f(a, b, 5, svl=256)`. It runs on this processor if that has SME, and
    otherwise in QEMU. It also has `f.count(...)`, `f.steps(...)`, `f.gdb(...)` and `f.assembly`.
    Options go to clang, as in `%%sme -O3 -DUNROLL=4 -mcpu=generic+sve+sme`. `{expression}` takes its value from Python.
    The cell may include files beside the notebook.
    """
    with cells.defining(shell, line, cell, arm.Function) as made:
        options = magics.Parser("sme").words(line)
        if options and not options[0].startswith("-"):
            raise UsageError(f"%%sme takes clang's options, such as -O3, and `{options[0]}` is none.")
        source = cells.as_in_editor(shell, cell)
        cells.forget(shell, map(_variable, prototypes.find(declarations.functions(source))), arm.Function)

        library = arm.Library(source, [*options, "-I."], "cell.c")
        skipped = [f"Python cannot call {name}. {reason}" for name, reason in library.refused.items()]
        if not library.names:
            raise UsageError(f"%%sme: {' '.join(skipped) or 'the cell defines no function that is not static.'}")
        for name in library.names:
            made[_variable(name)] = library[name]
    print(f"Compiled {', '.join(map(_variable, library.names))}.", *skipped, *library.warnings, sep="\n")
    for name in library.names:
        if outside := arm.sve_outside_streaming(library.listing(), name):
            print(f"{name} has SVE outside streaming mode, which would fault on an Apple M4: `{outside[0].text}`.")


def _variable(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name
