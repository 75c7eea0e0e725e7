"""Named ranges, which Nsight Systems, Nsight Compute and torch's profiler all show."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self, TypeVar, cast

F = TypeVar("F", bound=Callable[..., object])

# The range, in the domain "workbench", around the part of a process that a tool should record.
CAPTURE = "profiled"


class annotate:
    """An NVTX range, as a context manager or a decorator.

        with annotate("attention"): ...

        @annotate()          # named after the function
        def step(x): ...

    `nvtx.annotate` decides when it is made whether a profiler is listening, so a function that it decorates in a
    notebook has no range in the process that `%%nsys` starts. This one decides at each call.
    """

    def __new__(cls, name: object = None, color: str | int | None = None, domain: str | None = None) -> Self:
        return cast(Self, cls()(name)) if callable(name) else super().__new__(cls)  # `@annotate`, without parentheses

    def __init__(self, name: str | None = None, color: str | int | None = None, domain: str | None = None) -> None:
        self.name, self.color, self.domain = name, color, domain
        self._open: list[ExitStack] = []

    def __enter__(self) -> annotate:
        name = str(self.name or "range")
        with ExitStack() as stack:
            if sys.platform == "linux":
                import nvtx

                stack.enter_context(nvtx.annotate(name, self.color, self.domain))
            if (torch := sys.modules.get("torch")) and torch.autograd._profiler_enabled():
                stack.enter_context(torch.profiler.record_function(name))
            self._open.append(stack.pop_all())
        return self

    def __exit__(self, *error: object) -> None:
        self._open.pop().close()

    def __call__(self, function: F) -> F:
        settings = self.name or function.__name__, self.color, self.domain

        @functools.wraps(function)
        def annotated(*args: object, **keywords: object) -> object:
            with annotate(*settings):
                return function(*args, **keywords)

        return cast(F, annotated)
