"""The contents of `cupy` and of its submodules."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace

import numpy as np

from workbench.frontends.cupy import arrays, cuda, kernels
from workbench.frontends.scripts.timers import no_time, nothing, synchronize
from workbench.runtime import LaunchError
from workbench.runtime.launch.audit import note_gap

Function = Callable[..., object]
_FROM_NUMPY = ("cupy", "cupy.linalg", "cupy.fft", "cupy.random", "cupy.testing", "cupy.lib", "cupy.lib.stride_tricks")


def _generated(kind: str) -> Function:
    """A kind of kernel whose source CuPy writes. Making one does no harm, and calling it is refused."""

    def refuse(*args: object, **options: object) -> None:
        note_gap("library", f"CuPy's {kind}, whose source only CuPy can write.")
        raise LaunchError(f"CuPy's {kind} needs a GPU. Only RawKernel and RawModule run in the simulator.")

    return lambda *args, **options: refuse


def _benchmark(
    func: Function,
    args: tuple[object, ...] = (),
    kwargs: dict[str, object] | None = None,
    *rest: object,
    **options: object,
) -> object:
    """One call, so that its launches are checked."""
    func(*args, **(kwargs or {}))
    return SimpleNamespace(cpu_times=np.full(1, no_time()), gpu_times=np.full((1, 1), no_time()))


class _Random:
    """A generator of NumPy's, whose numbers come as CuPy's arrays."""

    def __init__(self, generator: object) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Function:
        return arrays.like_cupys(getattr(self._generator, name), casts=True)


def _comparing(check: Function) -> Function:
    def compare(*args: object, **options: object) -> object:
        return check(*(arrays.asnumpy(each) if isinstance(each, arrays.ndarray) else each for each in args), **options)

    return compare


@contextlib.contextmanager
def _range(*args: object, **options: object) -> Iterator[None]:
    yield


_CONTENTS: dict[str, dict[str, object]] = {
    "cupy": {
        "__version__": "14.0.0",
        "ndarray": arrays.ndarray,
        "asnumpy": arrays.asnumpy,
        "RawKernel": kernels.RawKernel,
        "RawModule": kernels.RawModule,
        **{name: _generated(name) for name in ("ElementwiseKernel", "ReductionKernel")},
        **{name: arrays.uninitialized(getattr(np, name)) for name in ("empty", "empty_like")},
        **{
            name: arrays.converter(getattr(np, name))
            for name in ("array", "asarray", "ascontiguousarray", "asfortranarray")
        },
        **dict.fromkeys(("asanyarray", "from_dlpack"), arrays.converter(np.asarray)),
        **dict.fromkeys(("get_default_memory_pool", "get_default_pinned_memory_pool"), cuda.memory_pool),
        **dict.fromkeys(("fuse", "memoize"), lambda function=None, **options: function or (lambda function: function)),
        "get_array_module": lambda *args: (
            sys.modules["cupy"] if any(isinstance(a, arrays.ndarray) for a in args) else np
        ),
        "is_available": lambda: True,
    },
    "cupy.random": {
        "default_rng": lambda seed=None: _Random(np.random.default_rng(seed)),
        "RandomState": lambda seed=None: _Random(np.random.RandomState(seed)),
    },
    "cupy.cuda": {
        "Device": cuda.Device,
        "Event": cuda.Event,
        "Stream": cuda.Stream,
        "ExternalStream": lambda ptr, device_id=0: cuda.Stream(ptr=ptr),
        "MemoryPointer": arrays.MemoryPointer,
        "MemoryPool": lambda *args: cuda.memory_pool(),
        "set_allocator": nothing,
        "get_current_stream": cuda.current_stream,
        "get_device_id": int,
        "get_elapsed_time": lambda start_event, end_event: no_time(),
        "is_available": lambda: True,
    },
    "cupy.cuda.device": {"Device": cuda.Device, "get_device_id": int},
    "cupy.cuda.stream": {"Stream": cuda.Stream, "Event": cuda.Event, "get_current_stream": cuda.current_stream},
    "cupy.cuda.runtime": {
        "is_hip": False,
        "getDevice": int,
        "getDeviceCount": lambda: 1,
        "getDeviceProperties": cuda.device_properties,
        "memGetInfo": lambda: cuda.Device.mem_info,
        "setDevice": nothing,
        "deviceSynchronize": synchronize,
        **dict.fromkeys(("runtimeGetVersion", "driverGetVersion"), lambda: 13000),
    },
    "cupy.cuda.nvtx": dict.fromkeys(("RangePush", "RangePop", "Mark"), nothing),
    "cupy.cuda.profiler": dict.fromkeys(("start", "stop"), nothing),
    "cupyx": {},
    "cupyx.jit": {"rawkernel": lambda **options: _generated("jit.rawkernel")},
    "cupyx.profiler": {"benchmark": _benchmark, "time_range": _range, "profile": _range},
}


def fill(module: ModuleType) -> None:
    name = module.__name__
    lacking = "Without a GPU, CuPy's arrays are NumPy's, and only RawKernel, RawModule and what NumPy has can run."
    if name not in _CONTENTS and name not in _FROM_NUMPY:
        raise ModuleNotFoundError(f"There is no stand-in for {name}. {lacking}", name=name)

    def look_up(attribute: str) -> object:
        if f"{name}.{attribute}" in (*_CONTENTS, *_FROM_NUMPY):
            return importlib.import_module(f"{name}.{attribute}")
        numpys = importlib.import_module(name.replace("cupy", "numpy")) if name in _FROM_NUMPY else None
        if attribute.startswith("_") or not hasattr(numpys, attribute):
            raise AttributeError(f"There is no stand-in for {name}.{attribute}. {lacking}")
        found = getattr(numpys, attribute)
        if isinstance(found, type | np.ufunc) or not callable(found):  # A ufunc keeps its operands' class.
            return found
        return _comparing(found) if name == "cupy.testing" else arrays.like_cupys(found, casts=name == "cupy.random")

    vars(module).update(_CONTENTS.get(name, {}), __getattr__=look_up)
    note_gap("cupy", "CuPy's own functions ran in NumPy. They round as it does, and draw its random numbers.")
