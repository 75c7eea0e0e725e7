"""PTX as a language: its text, its syntax tree and its number types. Nothing here runs a kernel."""

from workbench.sim.ptx.operands import Address, Name, Number, Operand, Vector, named
from workbench.sim.ptx.parser import (
    MAX_VARIABLE,
    Function,
    Instruction,
    Module,
    Scope,
    Variable,
    files_named,
    parse,
    signature,
    type_bytes,
    unescaped,
)

__all__ = [
    "MAX_VARIABLE",
    "Address",
    "Function",
    "Instruction",
    "Module",
    "Name",
    "Number",
    "Operand",
    "Scope",
    "Variable",
    "Vector",
    "files_named",
    "named",
    "parse",
    "signature",
    "type_bytes",
    "unescaped",
]
