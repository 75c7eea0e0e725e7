"""Keeps launches honest with torch's autograd, which cannot see what a kernel reads and writes."""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

from workbench.runtime.errors import GradientError

if TYPE_CHECKING:
    from torch import Tensor
    from typing_extensions import TypeIs

Result = TypeVar("Result")


def torch_is_tracing() -> bool:
    """Whether torch follows the calls: to compile, export or count them, or for forward-mode derivatives."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


def is_tensor(array: object) -> "TypeIs[Tensor]":
    """It never imports torch: whoever holds a tensor has done so."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def needs_gradient(array: object) -> bool:
    """Whether autograd would record an operation on `array` now, in reverse or in forward mode."""
    return is_tensor(array) and ((array.requires_grad and sys.modules["torch"].is_grad_enabled()) or is_dual(array))


def is_dual(tensor: object) -> bool:
    forward_ad = sys.modules["torch"].autograd.forward_ad
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def refuse_gradients(call: str, *arrays: object) -> None:
    """For a call that has no backward."""
    if any(needs_gradient(array) for array in arrays):
        raise GradientError(
            f"{call} has no backward, but was given a tensor that needs a gradient. Pass `tensor.detach()` or call it "
            "under `torch.no_grad()`. To train through it, call it inside a `torch.autograd.Function` of your own."
        )


def mark_written(array: object) -> None:
    """Raise a tensor's version, so that a backward which saved its old values stops with torch's own error."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        torch._C._increment_version((array,))


class TrackedLaunch(Generic[Result]):
    """A launch that refuses tensors which need a gradient, and marks those that it may write.

    `find_written` gives a flag for each array of a call. It reads the kernel's code, so it waits for a first tensor.
    """

    def __init__(self, launch: Callable[..., Result], label: str, find_written: Callable[[], Sequence[bool]]) -> None:
        self._launch, self._label, self._find_written = launch, label, find_written

    @cached_property
    def _written(self) -> Sequence[bool]:
        return self._find_written()

    def __call__(self, *given: object) -> Result:
        if torch := sys.modules.get("torch"):
            dual = torch.autograd.forward_ad._current_level >= 0
            for position, array in enumerate(given):
                if isinstance(array, torch.Tensor):
                    if dual or array.requires_grad:
                        refuse_gradients(f"The kernel {self._label}", array)
                    if position < len(self._written) and self._written[position]:
                        torch._C._increment_version((array,))
        return self._launch(*given)
