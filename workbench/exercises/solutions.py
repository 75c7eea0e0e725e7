"""An exercise's solution as a notebook cell, which passes when it is pasted."""

import ast
import inspect
import json
import re
import sys
import textwrap
from itertools import groupby
from types import FunctionType

from workbench.viz.excerpts import code
from workbench.viz.notes import Html


def as_cell(exercise: str, solution: object, language: str, function_name: str = "") -> Html:
    """A kernel comes under its magic, and any other answer with its check. A function gets `function_name`, if any."""
    if isinstance(solution, str) and (language == "c" or "__global__" in solution):
        magic = "%%sme" if language == "c" else "%%cuda"
        title = f"Paste this over the {magic} cell. Run it, and then the check."
        return code(f"{magic}\n{solution.strip()}", language, title=title, numbered=False)
    if isinstance(solution, FunctionType):
        answer = function_name or solution.__name__.lstrip("_")
        before = definition(solution, answer)
    elif isinstance(solution, str) and language == "python":  # It ends with the function that is the answer.
        before, answer = f"{solution.strip()}\n\n\n", re.findall(r"(?m)^def (\w+)", solution)[-1]
    else:
        before, answer = _literal(solution)
    check = f"exercises.check({json.dumps(exercise)}, {answer})"
    return code(before + check, "python", title="Paste this over the cell, and run it.", numbered=False)


def definition(function: FunctionType, name: str) -> str:
    """Its source, with its comments and the imports that it needs. Annotations go, as they would need more."""
    source = textwrap.dedent(inspect.getsource(function))
    tree, lines = ast.parse(source), source.splitlines()
    definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    for node in sorted(definitions, key=lambda node: -node.lineno):
        last = node.returns.end_lineno if node.returns else node.lineno
        node.returns = None
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        called = name if node is tree.body[0] else node.name
        lines[node.lineno - 1 : last] = [f"{' ' * node.col_offset}def {called}({ast.unparse(node.args)}):"]

    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)} | {node.name for node in definitions}
    own |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    imports = [_import(used, function) for used in sorted({node.id for node in names} - own & {*function.__globals__})]
    sections = ("\n".join(section) for _, section in groupby(sorted(imports, key=_section), _section))
    return "".join(part + "\n\n\n" for part in ("\n\n".join(sections), "\n".join(lines)) if part)


def _section(statement: str) -> tuple[bool, bool]:
    """Imports stand in the usual order: the standard library, other packages, the workbench."""
    package = statement.split()[1].partition(".")[0]
    return package not in sys.stdlib_module_names, package == "workbench"


def _import(name: str, user: FunctionType) -> str:
    value = user.__globals__[name]
    if not inspect.ismodule(value):
        return f"from {user.__module__} import {name}"
    return f"import {name}" if value.__name__ == name else f"import {value.__name__} as {name}"


def _literal(value: object) -> tuple[str, str]:
    """What must come before a value, and the expression that gives it."""
    if isinstance(value, str):
        return (f'source = """\n{value.strip()}\n"""\n', "source") if "\n" in value else ("", json.dumps(value))
    if isinstance(value, dict):
        entries = "".join(f"    {key!r}: {entry!r},\n" for key, entry in value.items())
        return f"answer = {{\n{entries}}}\n", "answer"
    package = ".".join(type(value).__module__.split(".")[:2])
    return f"from {package} import {type(value).__name__}\n\n" * (package != "builtins"), repr(value)
