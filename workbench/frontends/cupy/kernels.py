"""`RawKernel` and `RawModule`, with CuPy's rules for arguments."""

import functools
import linecache
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import FrameType

import numpy as np

from workbench.frontends import launches
from workbench.frontends.block import current
from workbench.frontends.cupy.arrays import MemoryPointer, ndarray
from workbench.runtime import Kernel, LaunchError
from workbench.runtime.compile.declarations import declared_kernels
from workbench.runtime.compile.sources import read_text
from workbench.runtime.launch.kernel import Dims
from workbench.sim import limits, ptx

_WITHOUT_ASKING = 48 << 10  # bytes of shared memory


def _placed(code: str, caller: FrameType | None) -> tuple[str, str]:
    """The source and its file's name. One that stands in the script as it is gets the script's line numbers."""
    while caller and caller.f_globals["__name__"] == __name__:
        caller = caller.f_back
    file = caller.f_code.co_filename if caller else ""
    before, found, _ = "".join(linecache.getlines(file)).partition(code)
    return (
        ("\n" * before.count("\n") + code, Path(file).name) if found and file.endswith(".py") else (code, "kernel.cu")
    )


def _own_headers() -> list[Path]:
    """Such as cupy/complex.cuh, if CuPy itself is installed."""
    real = PathFinder.find_spec("cupy")
    return [Path(real.origin).parent / "_core" / "include"] if real and real.origin else []


class RawModule:
    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | None = None,
        options: Sequence[str] = (),
        backend: str = "nvrtc",
        name_expressions: Sequence[str] | None = None,
        enable_cooperative_groups: bool = False,
        translate_cucomplex: bool = False,
        jitify: bool | None = False,
    ) -> None:
        if (code is None) == (path is None):
            raise TypeError("A RawModule takes exactly one of `code` and `path`.")
        if path is not None and not str(path).endswith(".ptx"):
            raise LaunchError(f"The simulator runs PTX, and {path} is machine code. Give the source, or a .ptx file.")
        self.code, self.path, self.options, self.backend = code, path, tuple(options), backend
        self.name_expressions, self.enable_cooperative_groups = name_expressions, enable_cooperative_groups
        self._source, self._filename = _placed(code, sys._getframe()) if code else ("", "")
        self._kernels: dict[tuple[str, str], Kernel] = {}

    def kernel(self, name: str) -> Kernel:
        arch = current().arch
        if (name, arch) not in self._kernels:
            if self.path is not None:
                kernel = launches.load(read_text(Path(self.path)), name)
            else:
                kernel = Kernel(
                    self._source,
                    name,
                    arch,
                    options=[*self.options, "-ftz=true"],  # as CuPy adds
                    include_dirs=_own_headers(),
                    filename=self._filename,
                    shares=next((kernel for (_, built), kernel in self._kernels.items() if built == arch), None),
                )
            self._kernels[name, arch] = kernel
        return self._kernels[name, arch]

    def compile(self, log_stream: object = None) -> None:
        self._any_kernel()

    def get_function(self, name: str) -> "RawKernel":
        kernel = RawKernel.__new__(RawKernel)
        kernel.start(self, name)
        kernel.compile()
        return kernel

    def get_global(self, name: str) -> MemoryPointer:
        return MemoryPointer(self._any_kernel().variables.in_place(name))

    def _any_kernel(self) -> Kernel:
        if self.path:
            declared = [name for name, each in ptx.parse(read_text(Path(self.path))).functions.items() if each.is_entry]
        else:
            declared = [each.name for each in declared_kernels(self._source) if not each.is_template]
        names = [*(name for name, _ in self._kernels), *(self.name_expressions or ()), *declared]
        if not names:
            raise LaunchError("This module has no kernel.")
        return self.kernel(names[0])


class RawKernel:
    def __init__(self, code: str, name: str, options: Sequence[str] = (), backend: str = "nvrtc", **more: bool) -> None:
        self.start(RawModule(code=code, options=options, backend=backend, **more), name)  # type: ignore[arg-type]

    def start(self, module: RawModule, name: str) -> None:
        self._module, self.name, self.__name__ = module, name, name
        self.code, self.options, self.backend = module.code, module.options, module.backend
        self.preferred_shared_memory_carveout = -1

    def compile(self, log_stream: object = None) -> None:
        self._module.kernel(self.name)

    @functools.cached_property
    def max_dynamic_shared_size_bytes(self) -> int:
        return _WITHOUT_ASKING - self.shared_size_bytes

    @property
    def shared_size_bytes(self) -> int:
        return self._module.kernel(self.name).binary.resources.static_shared_bytes

    @property
    def local_size_bytes(self) -> int:
        return self._module.kernel(self.name).binary.resources.stack_bytes

    @property
    def num_regs(self) -> int:
        return self._module.kernel(self.name).binary.resources.registers

    @property
    def max_threads_per_block(self) -> int:
        return min(1024, 32 * limits.warps_with(self.num_regs))

    @property
    def attributes(self) -> dict[str, int]:
        names = ("max_threads_per_block", "shared_size_bytes", "local_size_bytes", "num_regs")
        return {name: getattr(self, name) for name in (*names, "max_dynamic_shared_size_bytes")}

    def __call__(
        self, grid: Dims, block: Dims, args: Sequence[object], *, shared_mem: int = 0, stream: object = None
    ) -> None:
        kernel = self._module.kernel(self.name)
        if shared_mem > self.max_dynamic_shared_size_bytes:
            raise LaunchError(
                f"{self.name} asks for {shared_mem:,} bytes of dynamic shared memory, and may have "
                f"{self.max_dynamic_shared_size_bytes:,}. Set `max_dynamic_shared_size_bytes` on the kernel first."
            )
        parameters = kernel.binary.signature.parameters
        values = [self._value(i, *pair) for i, pair in enumerate(zip(parameters, args, strict=False))]
        cooperative = self._module.enable_cooperative_groups
        values += args[len(values) :]
        launches.launch(kernel, grid, block, values, shared_mem, cooperative=cooperative, host_addresses=True)

    def _value(self, position: int, parameter: ptx.Variable, value: object) -> object:
        """CuPy converts nothing. A kernel gets the first bytes of each value, which suits only integers."""
        if isinstance(value, MemoryPointer):
            return value.array
        if isinstance(value, np.ndarray) and not isinstance(value, ndarray):
            if value.size != 1:
                raise TypeError(f"For {self.name}, args[{position}] is a NumPy array. Copy it with `cupy.asarray`.")
            value = value.reshape(-1)[0]
        if isinstance(value, int | np.integer) and parameter.type[0] in "us":
            return np.int64(value) if parameter.size == 8 and int(value) < 1 << 63 else int(value)
        if isinstance(value, int | float | complex) and not isinstance(value, np.generic):
            value, python = np.array(value)[()], type(value).__name__
            if value.itemsize != parameter.size or python == "int":
                raise LaunchError(
                    f"For {self.name}, args[{position}] is a Python {python}, which CuPy passes as {value.dtype}. "
                    "The kernel would misread its bytes: pass a NumPy scalar of the parameter's type."
                )
        return value
