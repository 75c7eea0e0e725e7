"""Proton, Triton's profiler. Where "cuda" is the host it has no GPU to listen to, so it records and shows nothing."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType

import triton.profiler

from workbench.frontends.scripts.patching import patched
from workbench.runtime.launch.audit import note_remark

_NOTHING = "Proton recorded nothing, since there is no GPU to time."


def _start(*args: object, **options: object) -> int:
    note_remark(_NOTHING)
    return 0


def _ignore(*args: object, **options: object) -> None:
    pass


@contextlib.contextmanager
def installed() -> Iterator[None]:
    viewer = ModuleType("triton.profiler.viewer")
    vars(viewer).update(parse=lambda metrics, *_, **__: (None, metrics), print_tree=lambda *_, **__: print(_NOTHING))
    calls = dict.fromkeys(("activate", "deactivate", "finalize"), _ignore)
    real = sys.modules.pop(viewer.__name__, None)
    sys.modules[viewer.__name__] = viewer
    try:
        with patched(triton.profiler, start=_start, viewer=viewer, **calls):
            yield
    finally:
        del sys.modules[viewer.__name__]
        sys.modules.update({viewer.__name__: real} if real else {})
