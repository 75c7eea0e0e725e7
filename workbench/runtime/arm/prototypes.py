"""Finds the functions of a C source that Python can call, and writes a caller for each."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from workbench.runtime import parameters
from workbench.runtime.arm.listing import CALLER
from workbench.runtime.errors import CompileError
from workbench.runtime.parameters import Parameter

MAX_ARGUMENTS = 32

_NOT_CODE = re.compile(r"""//.*|/\*[\s\S]*?\*/|^[ \t]*#(?:.*\\\n)*.*|"(?!za"|zt0")(?:\\.|[^"\\\n])*"|'\\?.'""", re.M)
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|__arm_\w+(?:\s*\([^()]*\))?|\[\[.*?\]\]")


@dataclass(frozen=True)
class Prototype:
    name: str
    result: np.dtype | None
    parameters: list[Parameter]
    shared_state: list[str]
    """Which of "za" and "zt0" it expects its caller to have turned on."""


def find(source: str) -> dict[str, Prototype | str]:
    """Each function that is defined and not static: its prototype, or why Python cannot call it."""
    found: dict[str, Prototype | str] = {}
    for head in _heads(source):
        match = re.fullmatch(r"([\w\s*]*?)\b(\w+)\s*\((.*)\)\s*", _ATTRIBUTE.sub(" ", head), re.DOTALL)
        if match and match[1].strip() and not {"static", "inline"} & set(match[1].split()):
            state = re.findall(r'"(za|zt0)"', " ".join(re.findall(r"__arm_(?:in|out|inout|preserves)\b[^)]*", head)))
            try:
                found[match[2]] = Prototype(match[2], _result(match[1]), _parameters(match[3]), sorted(set(state)))
            except CompileError as error:
                found[match[2]] = str(error)
    return found


def _heads(source: str) -> Iterable[str]:
    """The text before each outermost opening brace."""
    depth, before = 0, ""
    for piece in re.split(r"([{};])", _NOT_CODE.sub(" ", source)):
        if piece == "{" and depth == 0:
            yield re.sub(r"^\s*(?:[A-Z_0-9]+\([^()]*\)\s*\n\s*)*", "", before)  # Less any macros that stand alone.
        depth += (piece == "{") - (piece == "}")
        before = piece


def _result(text: str) -> np.dtype | None:
    """Words in capitals are taken for macros that stand for attributes."""
    name = " ".join(word for word in text.split() if word not in ("extern", "const") and not word.isupper())
    if name == "void":
        return None
    if name not in parameters.TYPES:
        raise CompileError(f"Cannot return `{name}`. Return a number, or write to an array.")
    return parameters.TYPES[name]


def _parameters(text: str) -> list[Parameter]:
    found = parameters.parse(text)
    if len(found) > MAX_ARGUMENTS:
        raise CompileError(f"Cannot pass more than {MAX_ARGUMENTS} arguments.")
    return found


def callers(prototypes: list[Prototype]) -> str:
    """C that calls each function on 8-byte slots: the result, then the arguments. It turns on ZA if they need that."""
    lines = ['#line 1 "/callers"']
    for prototype in prototypes:
        types = ["void*" if each.is_pointer else _c_type(each.dtype) for each in prototype.parameters]
        arguments = ", ".join(f"*({name}*)(wb_slots + {i})" for i, name in enumerate(types, 1))
        keep = "" if prototype.result is None else f"*({_c_type(prototype.result)}*)wb_slots = "
        state = "".join(f'__arm_new("{name}") ' for name in prototype.shared_state)
        body = f"[[clang::noinline]] {keep}{prototype.name}({arguments});"
        lines.append(f"{state}void {CALLER}{prototype.name}(long* wb_slots) {{ {body} }}")
    table = "".join(f"{CALLER}{prototype.name}, " for prototype in prototypes)
    return "\n".join([*lines, f"void (*const wb_calls[])(long*) = {{{table}0}};", ""])


def _c_type(dtype: np.dtype) -> str:
    floats = {"float16": "_Float16", "bfloat16": "__bf16", "float32": "float", "float64": "double", "bool": "_Bool"}
    return floats.get(dtype.name) or f"__{dtype.name.upper()}_TYPE__"
