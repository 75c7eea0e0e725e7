"""What a family of kernels says about its rows of the speed table."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

from workbench.profiling.timing.timings import Timings

if TYPE_CHECKING:
    from torch import Tensor

OURS = "ours"
"""The name of our contender in a row. All that follow it are peers."""

Rows = Iterator[tuple[str, Timings]]
Shape = tuple[int, int, int]


def normal(*shape: int) -> Tensor:
    """Normal bf16 data on the GPU."""
    import torch

    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


@dataclass(frozen=True)
class Peer:
    """A library that the workbench does not depend on. Rows race it where it is installed."""

    name: str
    module: str
    """What `import` calls it, without a dot."""

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None

    def load(self) -> ModuleType:
        return importlib.import_module(self.module)


@dataclass(frozen=True)
class Group:
    """Rows of one kind of work. `rows` measures them in turn, each with `flops` and `nbytes` where it has them."""

    name: str
    title: str
    rows: Callable[[], Rows]
    arch: str | None = None
    """What the kernels need; None for any card."""
    dtype: str = "bfloat16"
    """The roofline's ceiling for their arithmetic."""
    peers: tuple[Peer, ...] = ()
    """The optional ones. The result names those that are missing."""
