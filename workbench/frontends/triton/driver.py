"""The driver that Triton finds active inside `wb.simulate`."""

import contextlib
from collections.abc import Iterator

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.backends.nvidia.driver import ty_to_cpp

from workbench.frontends.block import current
from workbench.frontends.triton.launcher import Function, Launcher
from workbench.runtime import H100, shared_limit
from workbench.sim import limits


class _Utils:
    def get_device_properties(self, device: int | None) -> dict[str, int]:
        return {
            "max_shared_mem": shared_limit(current().arch),
            "max_num_regs": 65536,
            "multiprocessor_count": H100.sm_count,
            "warpSize": 32,
        }

    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[object, Function, int, int, int]:
        function = Function(name, cubin)
        used = function.resources
        return (
            function,
            function,
            used.registers,
            used.stack_bytes // 4,
            min(1024, 32 * limits.warps_with(used.registers)),
        )

    def set_printf_fifo_size(self, size: int) -> None:
        """The simulator keeps all that is printed."""


class Driver(DriverBase):
    launcher_cls = Launcher
    utils = _Utils()

    @classmethod
    def is_active(cls) -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", current().capability, 32)

    def get_current_device(self) -> int:
        """Triton keeps its compiled kernels by this number, so each target has one that no GPU has."""
        return 1000 + current().capability

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> object:
        import torch

        return torch.device("cuda:0" if current().cuda else "cpu")

    def map_python_to_cpp_type(self, ty: str) -> str:
        return ty_to_cpp(ty)

    def get_benchmarker(self) -> object:
        return lambda call, quantiles: (call(), [0.0] * len(quantiles))[1]


@contextlib.contextmanager
def installed() -> Iterator[None]:
    config, loaded = triton.runtime.driver, triton.knobs.runtime.kernel_load_end_hook
    before = config._active  # `active` would start the GPU's driver, or fail for want of one.
    config.set_active(Driver())
    loaded.add(Function.note_files)
    try:
        yield
    finally:
        loaded.remove(Function.note_files)
        config.set_active(before)
