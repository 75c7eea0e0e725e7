"""`wb.simulate`: the block inside which other libraries' launches go to the simulator."""

import contextlib
import importlib
import importlib.abc
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Protocol

from workbench.runtime import Run, chips, watch


@dataclass(frozen=True)
class FrontEnd:
    library: str
    """The module whose import calls for this front end."""
    module: str
    """It has `installed()`: a context manager that changes the library, and on leaving puts it back."""
    stands_in_for_cuda: bool = False
    """Whether it is only for blocks in which the device "cuda" means the host."""


FRONT_ENDS = [
    FrontEnd("triton", "workbench.frontends.triton"),
    FrontEnd("triton", "workbench.frontends.scripts.triton_timing", stands_in_for_cuda=True),
    FrontEnd("triton", "workbench.frontends.triton.cublas", stands_in_for_cuda=True),
    FrontEnd("triton.profiler", "workbench.frontends.triton.proton", stands_in_for_cuda=True),
    FrontEnd("torch", "workbench.frontends.scripts.torch", stands_in_for_cuda=True),
    FrontEnd("workbench", "workbench.frontends.cupy", stands_in_for_cuda=True),  # It needs no CuPy to be installed.
    FrontEnd("cutlass", "workbench.frontends.cute"),
    FrontEnd("cutlass.cutlass_dsl.tvm_ffi_provider", "workbench.frontends.cute.tvm"),
]


class Predicted(Protocol):
    @property
    def seconds(self) -> float: ...


Predictor = Callable[[Callable[[], object]], Predicted]


@dataclass(frozen=True, eq=False)
class Simulation:
    """One open block."""

    arch: str
    cuda: bool
    tune_by: Predictor | None = None
    checks: bool = True

    @property
    def capability(self) -> int:
        return chips.parse_arch(self.arch)[0]


_open: list[Simulation] = []
_installed: dict[FrontEnd, contextlib.ExitStack] = {}
_lock = threading.RLock()


def current() -> Simulation:
    """The block that was opened last. A front end asks at each use, since blocks for other targets can nest."""
    return _open[-1]


@contextlib.contextmanager
def simulate(
    arch: str = "sm_90a", *, cuda: bool = False, tune_by: Predictor | None = None, **simulator_options: object
) -> Iterator[list[Run]]:
    """Inside the block, Triton compiles for `arch`, and its launches on CPU tensors run in the simulator.

    with wb.simulate("sm_90a") as runs:
        kernel[grid](x, y, BLOCK=128)

    A fault raises `KernelFault`. `runs` and the simulator's options are as for `wb.watch`. With `cuda`, the device
    "cuda" gives host arrays, as under `workbench check`. The block holds for every thread of the process.
    `triton.autotune` runs every configuration, and takes the first. With `tune_by=profiling.predict` it takes the one
    that is predicted to be fastest, and then with `checks=False` it runs no other.
    """
    if chips.parse_arch(arch)[0] < 80:
        raise ValueError(f"The target must be sm_80 or later, not {arch}.")
    simulation = Simulation(arch, cuda, tune_by, bool(simulator_options.get("checks", True)))
    try:
        with _lock:
            _open.append(simulation)
            _settle()
        with watch(**simulator_options) as runs:
            yield runs
    finally:
        with _lock:
            _open.remove(simulation)
            _settle()


def _wanted() -> list[FrontEnd]:
    return [each for each in FRONT_ENDS if any(block.cuda or not each.stands_in_for_cuda for block in _open)]


def _settle() -> None:
    """Install the front ends that the open blocks call for, and remove the rest."""
    wanted = _wanted()
    with contextlib.suppress(ValueError):
        sys.meta_path.remove(_imports)
    for front_end in [each for each in reversed(_installed) if each not in wanted]:
        _installed.pop(front_end).close()
    if wanted:
        sys.meta_path.insert(0, _imports)
    for front_end in wanted:
        if (
            front_end not in _installed
            and sys.modules.get(front_end.library)
            and front_end.library not in _imports.busy
        ):
            stack = _installed[front_end] = contextlib.ExitStack()
            try:
                stack.enter_context(importlib.import_module(front_end.module).installed())
            except BaseException:
                del _installed[front_end]
                raise


class _Imports(importlib.abc.MetaPathFinder):
    """Installs a front end as soon as the user's own import of its library has ended."""

    def __init__(self) -> None:
        self.busy: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not any(each.library == name for each in FRONT_ENDS):
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self.busy)
        return spec


class _Loader(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader, busy: set[str]) -> None:
        self._loader, self._busy = loader, busy

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._busy.add(module.__name__)
        try:
            self._loader.exec_module(module)
        finally:
            self._busy.discard(module.__name__)
        package, _, name = module.__name__.rpartition(".")
        if package:  # Python would do so a moment too late for the front end.
            setattr(sys.modules[package], name, module)
        with _lock:
            _settle()


_imports = _Imports()
