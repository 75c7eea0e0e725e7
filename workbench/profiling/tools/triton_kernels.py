"""Sends Triton kernels to a profiled process. Pickle cannot: they hold locks, and Triton reads their source again."""

import importlib
import linecache
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from triton.runtime.jit import JITFunction

_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline", "launch_metadata")


def reduced(value: object) -> tuple[Callable[..., object], tuple[object, ...]] | None:
    """What pickle needs to make `value` again, or None if it is no function of Triton's."""
    if not isinstance(value, getattr(sys.modules.get("triton.runtime.jit"), "JITCallable", ())):
        return None
    kernel = cast("JITFunction", value)
    module, name, file = kernel.fn.__module__, kernel.fn.__name__, kernel.fn.__code__.co_filename
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is kernel:
        return _imported, (module, name)
    options = {option: getattr(kernel, option) for option in _OPTIONS if hasattr(kernel, option)}
    options |= {"repr": kernel._repr} if hasattr(kernel, "_repr") else {}
    return _rebuilt, (type(kernel), kernel.fn, options, file, linecache.getlines(file))


def _imported(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def _rebuilt(kind: type, function: object, options: dict[str, object], file: str, lines: list[str]) -> object:
    linecache.cache[file] = sum(map(len, lines)), None, lines, file  # A notebook's cell is in no file.
    return kind(function, **options)
