"""Tells whether a function would still do what it did: digests of its code, and of all that it reads.

A pickle would not serve: it holds line numbers and addresses, which change when nothing else has.
"""

import ast
import dis
import functools
import hashlib
import importlib.util
import inspect
import linecache
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from workbench.profiling.timing.operands import Array, members
from workbench.runtime.arrays import kind_of
from workbench.runtime.arrays.autograd import is_tensor

Fingerprint = dict[str, str]
"""A digest for each part, such as `time_one`, `SIZE` or `config.tile`."""

_Parts = Iterator[tuple[str, object]]
_MAX_VALUES, _MAX_NAMED_ITEMS, _MAX_NAME = 1_000_000, 64, 120
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
_SHARED = (tuple, frozenset, np.dtype, np.generic, ModuleType)  # Whether two of these are one object is chance.
_SOURCES = (".cu", ".cuh", ".ptx", ".c", ".cpp", ".h", ".hpp", ".py")
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]) + "/",
    "<frozen",
)


def changes(before: Fingerprint, after: Fingerprint) -> list[str]:
    """The parts that differ. One that only one side has does not count: what reads or holds it differs too."""
    return [part for part, digest in before.items() if after.get(part, digest) != digest]


def of(values: Mapping[str, object], portable: bool = False) -> Fingerprint:
    """Follows defaults, closures, globals, partials, methods and attributes. A library's code counts by its name.

    A `portable` fingerprint is the same on every machine and Python. It has the source text for the bytecode, and it
    leaves out the elements of arrays and the insides of libraries' objects.
    """
    digests: dict[str, hashlib.blake2b] = {}
    seen: dict[int, tuple[str, object]] = {}  # holds each value, so that no other takes its id
    waiting = deque(values.items())
    while waiting and len(seen) < _MAX_VALUES:
        part, value = waiting.popleft()
        digest = digests.setdefault(part[:_MAX_NAME], hashlib.blake2b(digest_size=8))
        if isinstance(value, memoryview):
            digest.update(value)
        elif type(value) in _PLAIN:
            digest.update(repr(hex(value) if type(value) is int else value).encode())
            digest.update(b"" if portable or not isinstance(value, str) else _source_file(value))
        elif id(value) not in seen or isinstance(value, _SHARED):
            seen[id(value)] = part, value
            waiting.extend(_inside(value, part, portable))
        else:
            digest.update(seen[id(value)][0].encode())
    return {part: digest.hexdigest() for part, digest in digests.items()}


def _source_file(path: str) -> bytes:
    """The text of a kernel, or other code, that a function names by its path."""
    try:
        return Path(path).read_bytes() if path.endswith(_SOURCES) and Path(path).is_file() else b""
    except (OSError, ValueError):
        return b""


def _inside(value: object, part: str, portable: bool) -> _Parts:
    if portable and callable(value) and (name := _library_name(inspect.unwrap(value))):
        yield part, name
    elif isinstance(value, FunctionType):
        yield from _function(value, part, portable)
    elif isinstance(value, MethodType):
        yield from ((part, value.__func__), (f"{part}.__self__", value.__self__))
    elif isinstance(value, functools.partial):
        yield from ((part, value.func), (f"{part}.args", value.args), (f"{part}.keywords", value.keywords))
    elif isinstance(value, CodeType):
        yield part, (value.co_code, value.co_names, value.co_varnames, value.co_consts, value.co_exceptiontable)
    elif isinstance(value, ModuleType | type | np.ufunc):
        yield part, value.__name__.rpartition(".")[2]  # A library may move a module within itself.
        if isinstance(value, type) and _is_users(sys.modules.get(value.__module__)):
            yield part, value.__bases__
            own = {k: v for k, v in vars(value).items() if not k.startswith(("__", "_abc")) or type(v) is FunctionType}
            yield from _items(own, part + ".{}")
    elif isinstance(value, property | staticmethod | classmethod | functools.cached_property):
        yield part, tuple(getattr(value, name, None) for name in ("fget", "__func__", "func"))
    elif kind_of(value) in ("numpy", "torch", "cupy"):
        yield from _array(value, part, portable)  # type: ignore[arg-type]
    elif isinstance(value, PurePath | np.dtype | np.generic):
        yield part, str(value)
    elif isinstance(value, set | frozenset):
        yield part, sorted(str(of({"": item}, portable)) for item in value)
    elif isinstance(value, Mapping):
        yield from _items(value, part + "[{}]")
    elif isinstance(value, tuple | list):
        yield part, f"{len(value)} items"
        # An item that can change gets a part of its own, so that it does not take its neighbours with it.
        named = len(value) <= _MAX_NAMED_ITEMS
        for at, item in enumerate(value):
            yield f"{part}[{at}]" if named and not isinstance(item, (*_PLAIN, tuple, CodeType)) else part, item
    else:
        yield from _object(value, part, portable)


def _library_name(value: object) -> str:
    library = isinstance(value, FunctionType) and value.__code__.co_filename.startswith(_LIBRARIES)
    return getattr(value, "__name__", "") * library


def _items(items: Mapping[object, object] | Mapping[str, object], pattern: str) -> _Parts:
    pairs = list(items.items())
    named = len(pairs) <= _MAX_NAMED_ITEMS and all(isinstance(key, str) and key.isidentifier() for key, _ in pairs)
    whole = pattern.removesuffix("[{}]").removesuffix(".{}")
    yield whole, f"{len(pairs)} keys"
    for key, item in pairs:
        yield from ((whole, key), (pattern.replace("{}", str(key)) if named else whole, item))


def _function(function: FunctionType, part: str, portable: bool) -> _Parts:
    code = function.__code__
    library = code.co_filename.startswith(_LIBRARIES)
    for name, cell in () if library and portable else zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f"{name} in {part}", cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    if library:
        yield part, (function.__module__, function.__qualname__) * (not portable)
        yield part, getattr(function, "__wrapped__", None)
        return
    yield part, (tuple(_source(code)) if portable else code, function.__defaults__, function.__kwdefaults__)
    yield from ((f"{part}.{name}", item) for name, item in vars(function).items())
    steps = [step for inner in _nested(code) for step in dis.get_instructions(inner)]
    attributes = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    home = function.__globals__.get("__name__", "__main__")
    names = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    reads = [(name if home == "__main__" else f"{home}.{name}", item) for name, item in found.items()]
    modules = set()
    for name, item in reads:  # The list grows by what is read from the user's own modules.
        yield name, item
        if isinstance(item, ModuleType) and _is_users(item) and item not in modules:
            modules.add(item)
            reads += [(f"{item.__name__}.{key}", vars(item)[key]) for key in attributes if key in vars(item)]
    for module in (step.argval for step in steps if step.opname == "IMPORT_NAME" and not portable):
        yield f"the module {module}", _imported_file(module)


def _imported_file(module: str) -> str:
    """The path of a user's module that a function imports when it runs. Looking for it imports nothing."""
    top, *inner = module.split(".")
    spec = importlib.util.find_spec(top) if top not in ("", "__main__") else None
    if not spec or not spec.origin or spec.origin.startswith(_LIBRARIES):
        return ""
    return f"{Path(spec.origin).parent.joinpath(*inner)}.py" if inner else spec.origin


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _source(code: CodeType) -> list[str]:
    """The function's text, without its comments and layout."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
    except SyntaxError:
        return []
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda))
    return [
        text_of(node)
        for node in functions
        if min(first.lineno for first in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
    ]


def text_of(tree: ast.AST) -> str:
    """Code as every Python spells it."""
    return ast.unparse(tree).replace('"', "'").replace("lambda :", "lambda:")


def _is_users(module: ModuleType | None) -> bool:
    """Whether it is a notebook, a script or a module beside them, as opposed to an installed library."""
    file = getattr(module, "__file__", None)
    if module is sys.modules["__main__"]:
        return True
    return not file.startswith(_LIBRARIES) if file else getattr(module, "__spec__", None) is None


def _array(array: Array, part: str, portable: bool) -> _Parts:
    yield part, (tuple(array.shape), str(array.dtype))
    if portable:
        return
    if is_tensor(array):
        dense = array.detach().to_dense().resolve_conj()
        yield part, (dense.stride(), str(dense.device))
        host = np.zeros(0) if dense.is_meta else dense.flatten().contiguous().view(sys.modules["torch"].uint8).cpu()
    else:
        yield part, (array.strides, kind_of(array))
        host = sys.modules["cupy"].asnumpy(array) if kind_of(array) == "cupy" else array
    flat = np.ascontiguousarray(host).reshape(-1)
    yield f"the elements of {part}", flat.tolist() if flat.dtype.hasobject else flat.view(np.uint8).data


def _object(value: object, part: str, portable: bool) -> _Parts:
    yield part, type(value)
    state, users = getattr(value, "__dict__", {}), _is_users(sys.modules.get(type(value).__module__))
    # What wraps a function, as a cache, Triton's JIT or a sweep does, holds much that depends on what it has run.
    if not users and any(callable(state.get(name)) for name in ("__wrapped__", "fn", "function")):
        kept = ("__wrapped__", "fn", "function", "configs", "points")
        yield from ((f"{part}.{name}", state[name]) for name in kept if name in state)
    elif (fields := members(value)) is not None or portable:
        yield from ((f"{part}.{name}", item) for name, item in (fields or (state if users else {})).items())
    elif isinstance(value, BuiltinFunctionType):
        yield part, (value.__qualname__, value.__self__)
    else:
        pickled: str | tuple
        try:
            pickled = value.__reduce_ex__(4)
        except Exception:  # a lock, an open file, a handle
            pickled = (None, (), state if users else None)
        if isinstance(pickled, str):
            yield part, pickled
            return
        _, arguments, state, items, pairs = (*pickled, None, None, None)[:5]
        yield part, (arguments, tuple(items or ()), tuple(pairs or ()))
        if isinstance(state, dict):
            yield from ((f"{part}.{name}", item) for name, item in list(state.items()))
        else:
            yield part, state
