"""The CUDA driver: devices, contexts, modules and errors."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, SupportsInt

from workbench.runtime.chips import Chip
from workbench.runtime.errors import GpuError, ToolMissing
from workbench.sim import tensormaps

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionResult

    from workbench.runtime.launch.tensormap import TensorMap

Handle = SupportsInt
"""Of a context, a module or a function."""

L2_PROMOTIONS = (0, 64, 128, 256)

# After one of these the context is lost, and every later call returns the same error.
_STICKY = {
    "CUDA_ERROR_ASSERT",
    "CUDA_ERROR_HARDWARE_STACK_ERROR",
    "CUDA_ERROR_ILLEGAL_ADDRESS",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION",
    "CUDA_ERROR_INVALID_ADDRESS_SPACE",
    "CUDA_ERROR_INVALID_PC",
    "CUDA_ERROR_LAUNCH_FAILED",
    "CUDA_ERROR_LAUNCH_TIMEOUT",
    "CUDA_ERROR_MISALIGNED_ADDRESS",
}
_ADVICE = {
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "The PTX is newer than the driver: update the driver.",
    "CUDA_ERROR_INVALID_IMAGE": "The compiler may be newer than the driver: `workbench doctor` compares them.",
}


@functools.cache
def api() -> ModuleType:
    """The module `cuda.bindings.driver`, initialised."""
    try:
        from cuda.bindings import driver

        (status,) = driver.cuInit(0)
    except (ImportError, RuntimeError) as error:
        raise ToolMissing("No NVIDIA driver is installed.") from error
    if status:
        raise ToolMissing(f"The NVIDIA driver offers no GPU ({status.name}).")
    return driver


def check(result: tuple[Any, ...], doing: str) -> Any:
    """The value of a driver call, or its failure as a `GpuError`."""
    status = result[0]
    if not status:
        return result[1] if len(result) > 1 else None
    reason = f"{api().cuGetErrorString(status)[1].decode()} ({status.name})"
    if status.name in _STICKY:
        raise GpuError(
            f"A kernel faulted on the GPU, at or before {doing}: {reason}. This process cannot use the GPU again: "
            "restart the notebook's kernel, or Python. To find the faulty line, run the same launch on host arrays "
            "(`wb.to_host`), which checks it in the simulator."
        )
    raise GpuError(f"The driver failed while {doing}: {reason}. {_ADVICE.get(status.name, '')}".strip())


def version() -> tuple[int, int]:
    """The newest CUDA version that the driver supports.

    This bypasses cuda.bindings, because the answer decides which release of that to install.
    """
    number = ctypes.c_int()
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    if not number.value:
        raise ToolMissing("No NVIDIA driver is installed.")
    return number.value // 1000, number.value % 1000 // 10


@functools.cache
def gpus() -> tuple[Chip, ...]:
    """The GPUs of this machine; none without a driver."""
    try:
        cuda = api()
    except ToolMissing:
        return ()
    return tuple(_chip(cuda, number) for number in range(check(cuda.cuDeviceGetCount(), "counting GPUs")))


def _chip(cuda: ModuleType, number: int) -> Chip:
    doing = f"describing GPU {number}"
    device = check(cuda.cuDeviceGet(number), doing)

    def attribute(name: str) -> int:
        which = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return check(cuda.cuDeviceGetAttribute(which, device), doing)

    return Chip(
        name=check(cuda.cuDeviceGetName(256, device), doing).split(b"\0")[0].decode(),
        capability=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        shared_per_block=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        shared_per_sm=attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        device=number,
    )


@functools.cache
def primary_context(device: int) -> Handle:
    """The context that torch and CuPy use on this GPU."""
    cuda, doing = api(), f"opening GPU {device}"
    context = check(cuda.cuDevicePrimaryCtxRetain(check(cuda.cuDeviceGet(device), doing)), doing)
    if shell := "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
        shell.events.register("post_run_cell", functools.partial(_explain_failed_cell, device))
    return context


def _explain_failed_cell(device: int, result: "ExecutionResult | None") -> None:
    """Launches are asynchronous, so torch or CuPy is often the first to meet a fault, and neither says to restart."""
    if result is None or result.error_in_exec is None or isinstance(result.error_in_exec, GpuError):
        return
    try:
        with on_device(device) as cuda:
            if (answer := cuda.cuStreamQuery(0))[0].name in _STICKY:
                check(answer, "this cell")
    except GpuError as error:
        print(error, file=sys.stderr)


@contextlib.contextmanager
def on_device(device: int) -> Iterator[ModuleType]:
    """Make this GPU current for the calling thread, and put the previous one back afterwards."""
    cuda = api()
    check(cuda.cuCtxPushCurrent(primary_context(device)), f"selecting GPU {device}")
    try:
        yield cuda
    finally:
        cuda.cuCtxPopCurrent()


def load(image: bytes, device: int) -> Handle:
    """Load machine code or PTX. It stays loaded, since a CUDA graph may outlive the `Kernel` that it captured."""
    with on_device(device) as cuda:
        return check(cuda.cuModuleLoadData(image + b"\0"), "loading a kernel")


@functools.cache
def function(image: bytes, entry: str, device: int) -> Handle:
    """A kernel from a load that all callers share. One whose variables matter needs a load of its own."""
    return function_in(load(image, device), entry, device)


def function_in(module: Handle, entry: str, device: int) -> Handle:
    doing = f"loading {entry}"
    with on_device(device) as cuda:
        handle = check(cuda.cuModuleGetFunction(module, entry.encode()), doing)
        # Opt in to all the shared memory that there is. Occupancy follows what each launch really asks for.
        names = cuda.CUfunction_attribute
        room = gpus()[device].shared_per_block - function_attribute(handle, "SHARED_SIZE_BYTES")
        check(cuda.cuFuncSetAttribute(handle, names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, room), doing)
        if gpus()[device].capability >= 90:
            check(cuda.cuFuncSetAttribute(handle, names.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1), doing)
    return handle


def function_attribute(handle: Handle, name: str) -> int:
    cuda = api()
    which = getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    return check(cuda.cuFuncGetAttribute(which, handle), "describing a kernel")


def copy(to: int, source: int, size: int, device: int, to_host: bool = False) -> None:
    """Copy bytes to a GPU or from it, once all its streams are idle, and wait for them to arrive."""
    doing = "copying from the GPU" if to_host else "copying to the GPU"
    with on_device(device) as cuda:
        check(cuda.cuCtxSynchronize(), doing)
        check((cuda.cuMemcpyDtoHAsync if to_host else cuda.cuMemcpyHtoDAsync)(to, source, size, 0), doing)
        check(cuda.cuStreamSynchronize(0), doing)


def variable(module: Handle, symbol: str, device: int) -> tuple[int, int] | None:
    """A variable's address and size, or None if the assembler has left it out."""
    with on_device(device) as cuda:
        result = cuda.cuModuleGetGlobal(module, symbol.encode())
    if result[0].name == "CUDA_ERROR_NOT_FOUND":
        return None
    return int(check(result, f"looking for {symbol}")), result[2]


@functools.cache
def constant(data: bytes, device: int) -> int:
    """The address of a copy of some bytes on a GPU. It is never changed or freed: a CUDA graph may point to it."""
    with on_device(device) as cuda:
        address = int(check(cuda.cuMemAlloc(len(data)), "allocating room for a tensor map"))
    source = ctypes.create_string_buffer(data)
    copy(address, ctypes.addressof(source), len(data), device)
    return address


def order(first: int, then: int) -> None:
    """Make the stream `then` wait for all that is in the stream `first` now."""
    cuda, doing = api(), "ordering two streams"
    event = check(cuda.cuEventCreate(int(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)), doing)
    try:
        check(cuda.cuEventRecord(event, first), doing)
        check(cuda.cuStreamWaitEvent(then, event, 0), doing)
    finally:
        cuda.cuEventDestroy(event)


class Encoder:
    """Encodes one tensor map's geometry, at any address."""

    _TYPES = {  # noqa: RUF012  The type matters to reducing stores alone; all others move as unsigned integers.
        "float16": "FLOAT16",
        "bfloat16": "BFLOAT16",
        "float32": "FLOAT32",
        "float64": "FLOAT64",
        "int32": "INT32",
        "int64": "INT64",
    }

    def __init__(self, tensor_map: "TensorMap") -> None:
        cuda, info = api(), tensor_map.info
        element = self._TYPES.get(info.dtype.name, f"UINT{8 * info.itemsize}")
        shape, box = info.shape, tensor_map.box
        if bits := tensor_map.packed:  # The driver counts such a row in elements.
            element = f"16U{bits}_ALIGN16B"
            shape, box = ((*sides[:-1], sides[-1] * 8 // bits) for sides in (shape, box))
        self._head = getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"), info.ndim
        walk, self._encode = tensor_map.traversal, cuda.cuTensorMapEncodeTiled
        extent: list[object] = [[cuda.cuuint32_t(side) for side in reversed(box)]]
        if walk.corners:
            self._encode = cuda.cuTensorMapEncodeIm2col
            extent = [*(list(reversed(corner)) for corner in walk.corners), *reversed(box)]
        self._tail = (
            [cuda.cuuint64_t(side) for side in reversed(shape)],
            [cuda.cuuint64_t(pitch) for pitch in reversed(tensor_map.pitches or (16,))],  # It refuses an empty list.
            *extent,
            [cuda.cuuint32_t(step) for step in reversed(walk.steps or (1,) * info.ndim)],
            cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cuda.CUtensorMapSwizzle(tensormaps.SWIZZLES.index(tensor_map.swizzle)),
            cuda.CUtensorMapL2promotion(L2_PROMOTIONS.index(tensor_map.l2_promotion)),
            cuda.CUtensorMapFloatOOBfill(int(walk.nan_fill)),
        )

    def __call__(self, address: int) -> bytes:
        encoded = check(self._encode(*self._head, address, *self._tail), "encoding a tensor map")
        return ctypes.string_at(encoded.getPtr(), tensormaps.SIZE)
