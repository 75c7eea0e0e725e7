"""A notebook cell as a function that can be sent to another process, with the variables that it reads."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.profiling.errors import ProfileError
from workbench.profiling.fingerprints import text_of

_FILENAME = "<profiled cell>"


@dataclass(frozen=True)
class Cell:
    source: str
    variables: dict[str, object]

    @classmethod
    def reading(cls, source: str, namespace: Mapping[str, object]) -> Cell:
        """The cell with those variables of `namespace` that it may read before it has assigned them."""
        try:
            statements = ast.parse(source, _FILENAME).body
        except SyntaxError as error:
            raise ProfileError(
                f"Line {error.lineno} of the cell is not plain Python ({error.msg}). Magics and `!` commands do not "
                "work in a profiled cell."
            ) from None
        if not statements:
            raise ProfileError("The cell is empty: put the code to profile under the magic's line.")
        read = _reads_in_turn(statements)
        return cls(source, {name: namespace[name] for name in sorted(read) if name in namespace})

    @property
    def text(self) -> str:
        """The source without its comments and layout."""
        return text_of(ast.parse(self.source))

    def register(self) -> None:
        """Lets tracebacks, Triton and profiles find the cell's lines."""
        linecache.cache[_FILENAME] = len(self.source), None, self.source.splitlines(keepends=True), _FILENAME

    def __call__(self) -> None:
        self.register()
        exec(compile(self.source, _FILENAME, "exec"), {"__name__": "__main__", **self.variables})


def _reads_in_turn(statements: list[ast.stmt]) -> set[str]:
    read: set[str] = set()
    assigned: set[str] = set()
    for statement in statements:
        read |= _reads(statement) - assigned
        assigned |= _assigns(statement)
    return read


def _reads(node: ast.AST) -> set[str]:
    """The names that `node` may take from outside itself."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    if isinstance(node, ast.With):
        return _reads_in_turn(node.body).union(*map(_reads, node.items))
    if isinstance(node, ast.For):
        inside = {name for statement in node.body for name in _reads(statement)} - _stores(node.target)
        return inside.union(*map(_reads, [node.iter, *node.orelse]))
    names = set[str]().union(*map(_reads, ast.iter_child_nodes(node)))
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        parameters = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
        return names - parameters | _reads(node.args)
    return names | _stores(node.target) if isinstance(node, ast.AugAssign) else names


def _stores(target: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(target) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}


def _assigns(statement: ast.stmt) -> set[str]:
    """The names that `statement` is sure to have set."""
    if isinstance(statement, ast.Assign):
        return set[str]().union(*map(_stores, statement.targets))
    if isinstance(statement, ast.With):
        return set[str]().union(*map(_assigns, statement.body))
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.split(".")[0] for alias in statement.names}
    return {statement.name} if isinstance(statement, ast.FunctionDef | ast.ClassDef) else set()
