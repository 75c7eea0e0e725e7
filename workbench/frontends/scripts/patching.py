"""Changes another library's attributes for a while."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType

_ABSENT = object()


@contextlib.contextmanager
def patched(owner: object, **values: object) -> Iterator[None]:
    """Set attributes of a module or class, and put back what was there."""
    before = {name: vars(owner).get(name, _ABSENT) for name in values}
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_script(frame: FrameType) -> bool:
    """Whether this code is told that there is a GPU. torch and the workbench are not: they must act on the host."""
    return package_of(frame) not in ("torch", "workbench")


@contextlib.contextmanager
def shown_to_script(module: ModuleType, **stand_ins: object) -> Iterator[None]:
    """The script finds these attributes in the module, while torch and the workbench still find the module's own."""
    cls, held = type(module), vars(module)

    def attribute(name: str) -> property:
        own, stand_in = held[name], stand_ins[name]

        def get(_: ModuleType) -> object:
            return stand_in if held[name] is own and is_script(sys._getframe(1)) else held[name]

        def put(_: ModuleType, value: object = own) -> None:  # as a test's `monkeypatch` does, there and back
            held[name] = own if value is stand_in else value

        return property(get, put, put)

    module.__class__ = type(cls.__name__, (cls,), {name: attribute(name) for name in stand_ins if name in held})
    try:
        yield
    finally:
        module.__class__ = cls
