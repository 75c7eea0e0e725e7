"""Chooses the functions of a C source that Python can call, and writes a caller for each."""

import re
from collections.abc import Iterable

from workbench.runtime.arm.listing import CALLER
from workbench.runtime.compile import declarations
from workbench.runtime.errors import CompileError
from workbench.runtime.parameters import Prototype, c_type

MAX_ARGUMENTS = 32

_SHARES = ("__arm_in", "__arm_out", "__arm_preserves")


def find(functions: list[declarations.Function]) -> dict[str, Prototype | str]:
    """Each function that is defined and not static: its prototype, or why Python cannot call it."""
    found: dict[str, Prototype | str] = {}
    hidden = {each.name for each in functions if {"static", "inline", "__inline", "__inline__"} & set(each.qualifiers)}
    for function in functions:
        if function.is_defined and function.name not in hidden:
            try:
                found[function.name] = Prototype.of(function)
            except CompileError as error:
                found[function.name] = str(error)
            if len(function.parameters or ()) > MAX_ARGUMENTS:
                found[function.name] = f"Cannot pass more than {MAX_ARGUMENTS} arguments."
    return found


def callers(prototypes: Iterable[Prototype]) -> str:
    """C that calls each function on 8-byte slots: the result, then the arguments. It turns on ZA if they need that."""
    lines, table = ['#line 1 "/callers"'], ""
    for prototype in prototypes:
        arguments = ", ".join(f"*({each.c_type}*)(wb_slots + {i})" for i, each in enumerate(prototype.parameters, 1))
        keep = "" if prototype.result is None else f"*({c_type(prototype.result)}*)wb_slots = "
        shared = " ".join(qualifier for qualifier in prototype.qualifiers if qualifier.startswith(_SHARES))
        state = "".join(f"__arm_new({name}) " for name in sorted(set(re.findall(r'"\w+"', shared))))
        body = f"[[clang::noinline]] {keep}{prototype.name}({arguments});"
        lines.append(f"{state}void {CALLER}{prototype.name}(long* wb_slots) {{ {body} }}")
        table += f"{CALLER}{prototype.name}, "
    return "\n".join([*lines, f"void (*const wb_calls[])(long*) = {{{table}0}};", ""])
