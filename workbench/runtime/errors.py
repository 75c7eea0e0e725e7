"""What the runtime raises."""

from workbench.sim import KernelFault, short_traceback
from workbench.toolchain.errors import CompileError as CompileError
from workbench.toolchain.errors import ToolMissing as ToolMissing


class LaunchError(ValueError):
    """A launch was refused before anything ran."""

    _render_traceback_ = short_traceback


class LimitError(KernelFault, LaunchError):
    """The launch does not fit its kernel or its chip. That is a fault too, found before anything runs."""

    kind = "limit"

    def __init__(self, message: str) -> None:
        super().__init__(self.kind, message)
        self.args, self.cure = (message,), ""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self.args


class TensorMapError(LimitError):
    """The array, box and swizzle break a rule of TMA."""

    kind = "tensor-map"


class GradientError(RuntimeError):
    """A tensor needs a gradient that the call cannot give."""

    _render_traceback_ = short_traceback


class OpaqueTensorError(TypeError):
    """A tensor's memory does not hold its values: it is of a class, such as `FakeTensor`, that computes its own way."""

    _render_traceback_ = short_traceback


class GpuError(RuntimeError):
    """The CUDA driver reported a failure."""

    _render_traceback_ = short_traceback


class PerformanceWarning(UserWarning):
    """The kernel compiled, but the assembler gave up something that its author asked for."""
