"""The driver that Triton finds active inside `wb.simulate`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import NoReturn

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.backends.nvidia.driver import ty_to_cpp
from triton.compiler import ASTSource
from triton.runtime.interpreter import InterpretedFunction

from workbench.frontends.block import current
from workbench.frontends.scripts.patching import patched
from workbench.frontends.triton import autotune
from workbench.frontends.triton.launcher import Function, Launcher
from workbench.runtime import H100, LaunchError, shared_limit
from workbench.sim import limits

_function = functools.lru_cache(maxsize=512)(Function)


class _Utils:
    def get_device_properties(self, device: int | None) -> dict[str, int]:
        """The target's limits. It has as many SMs as an H100."""
        return {
            "max_shared_mem": shared_limit(current().arch),
            "max_num_regs": 65536,
            "multiprocessor_count": H100.sm_count,
            "warpSize": 32,
        }

    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[None, Function, int, int, int]:
        """The module, the function, its registers, its spills in words, and the most threads that a block may have.

        With no module, Triton loads again at each launch. So a kernel that outlives the block can go on to a GPU.
        """
        function = _function(name, cubin)
        used = function.resources
        return None, function, used.registers, used.stack_bytes // 4, min(1024, 32 * limits.warps_with(used.registers))

    def unload_module(self, module: object) -> None:
        """For a GPU's kernel that is dropped inside the block."""

    def set_printf_fifo_size(self, size: int) -> None:
        """The simulator's prints pass through no buffer."""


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

        return torch.device("cuda", 0) if current().cuda else torch.device("cpu")

    def get_device_interface(self) -> NoReturn:
        """`triton.testing.do_bench` asks for this first."""
        raise LaunchError(
            "Inside `wb.simulate` there is no GPU to time, and the time that a simulation takes is no speed. "
            "`profiling.predict` models a kernel's time."
        )

    def map_python_to_cpp_type(self, ty: str) -> str:
        return ty_to_cpp(ty)

    def get_benchmarker(self) -> object:
        return autotune.benchmark


def _refuse_interpreter(function: InterpretedFunction, *args: object, **options: object) -> NoReturn:
    raise LaunchError(
        f"{function.fn.__name__} was defined under TRITON_INTERPRET=1, so Triton compiles nothing for the simulator to "
        "check. Unset that variable, and start Python again."
    )


@contextlib.contextmanager
def installed() -> Iterator[None]:
    key, loaded = ASTSource.hash, triton.knobs.runtime.kernel_load_end_hook

    def key_with_file(source: ASTSource) -> str:
        """Triton's own key has a kernel's text but not its file, so the PTX could name another that had this text."""
        return f"{key(source)}-{source.fn.fn.__code__.co_filename}"

    with (
        patched(triton.runtime.driver, _active=Driver()),  # To read `active` would start a GPU's driver.
        patched(ASTSource, hash=key_with_file),
        patched(InterpretedFunction, run=_refuse_interpreter),
        autotune.installed(),
    ):
        loaded.add(Function.read_files)
        try:
            yield
        finally:
            loaded.remove(Function.read_files)
