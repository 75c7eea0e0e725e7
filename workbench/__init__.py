"""A workbench for learning and profiling matrix-unit kernels.

Each public name loads its room on first use, so `import workbench` costs next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from workbench.kernels import Quantized as Quantized
    from workbench.kernels import Sparse as Sparse
    from workbench.kernels import compress as compress
    from workbench.kernels import open_checkpoint as open_checkpoint
    from workbench.kernels import prune as prune
    from workbench.kernels import quantize as quantize
    from workbench.runtime import CompileError as CompileError
    from workbench.runtime import GpuError as GpuError
    from workbench.runtime import GradientError as GradientError
    from workbench.runtime import Kernel as Kernel
    from workbench.runtime import LaunchError as LaunchError
    from workbench.runtime import TensorMap as TensorMap
    from workbench.runtime import chip as chip
    from workbench.runtime import to_device as to_device
    from workbench.runtime import to_host as to_host
    from workbench.runtime import watch as watch
    from workbench.sim import KernelFault as KernelFault
    from workbench.sim import Multicast as Multicast

_ROOM_OF = {
    "CompileError": "runtime",
    "GpuError": "runtime",
    "GradientError": "runtime",
    "Kernel": "runtime",
    "KernelFault": "sim",
    "LaunchError": "runtime",
    "Multicast": "sim",
    "Quantized": "kernels",
    "Sparse": "kernels",
    "TensorMap": "runtime",
    "chip": "runtime",
    "compress": "kernels",
    "open_checkpoint": "kernels",
    "prune": "kernels",
    "quantize": "kernels",
    "to_device": "runtime",
    "to_host": "runtime",
    "watch": "runtime",
}
_ROOMS = ("exercises", "formats", "kernels", "layout", "profiling", "runtime", "sim", "viz")

__all__ = list(_ROOM_OF)


def __getattr__(name: str) -> Any:
    if name in _ROOMS:
        return importlib.import_module(f"workbench.{name}")
    if name not in _ROOM_OF:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"workbench.{_ROOM_OF[name]}"), name)
    return value


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """`%load_ext workbench` adds `%%cuda` and the profilers' cell magics."""
    importlib.import_module("workbench.magics").register(shell)


def __dir__() -> list[str]:
    return sorted({*globals(), *_ROOM_OF, *_ROOMS})
