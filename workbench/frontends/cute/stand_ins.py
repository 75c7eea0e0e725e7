"""The functions of CUDA's that the DSL's host code calls. Each takes C's arguments, as numbers."""

import contextlib
import ctypes
import linecache
import re
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int32, c_uint32, c_uint64

from cuda.bindings.runtime import cudaDeviceAttr as Device
from cuda.bindings.runtime import cudaError_t
from cuda.bindings.runtime import cudaLaunchAttributeID as Launch

from workbench.frontends import cubins, launches
from workbench.frontends.cute import arguments, cures
from workbench.frontends.scripts.device import properties
from workbench.runtime import H100, Kernel, LaunchError, TensorMapError
from workbench.sim.ptx import files_named

IDLE = re.compile(
    r"_cuda(SetDevice|\w+SetAttribute\w*|LibraryUnload|\w+Synchronize|EventRecord|StreamWaitEvent)|.*unload.*"
)
"""These have nothing to do, and succeed."""
_PROPERTIES = {
    Device.cudaDevAttrMultiProcessorCount: "multi_processor_count",
    Device.cudaDevAttrComputeCapabilityMajor: "major",
    Device.cudaDevAttrComputeCapabilityMinor: "minor",
    Device.cudaDevAttrMaxSharedMemoryPerBlock: "shared_memory_per_block",
    Device.cudaDevAttrMaxSharedMemoryPerBlockOptin: "shared_memory_per_block_optin",
    Device.cudaDevAttrMaxSharedMemoryPerMultiprocessor: "shared_memory_per_multiprocessor",
    Device.cudaDevAttrL2CacheSize: "L2_cache_size",
}
_STATIC_SHARED, _REGISTERS = 1, 4  # in CUfunction_attribute


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_int32), ("padding", c_int32), ("value", c_uint32 * 16))


class _Config(ctypes.Structure):
    """cudaLaunchConfig_t"""

    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_mem", c_uint64),
        ("stream", c_uint64),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("count", c_uint32),
    )


class _Failure(threading.local):
    error: BaseException | None = None
    awaited = False


_failure = _Failure()
_runtimes: dict[int, "Runtime"] = {}  # by the id of their engines


@contextlib.contextmanager
def raising() -> Iterator[None]:
    """Around a call of host code. An exception cannot pass through it, so a stand-in leaves it here."""
    outer, _failure.awaited = _failure.awaited, True
    try:
        yield
    finally:
        error, _failure.error, _failure.awaited = _failure.error, None, outer
        if error:
            raise error from None


def keep(runtime: "Runtime", engine: object) -> None:
    """The stand-ins live as long as the machine code that calls them."""
    _runtimes[id(engine)] = runtime
    with contextlib.suppress(TypeError):  # TVM FFI's engine takes no weak reference, so its stand-ins stay.
        weakref.finalize(engine, _runtimes.pop, id(engine))


def refuse_gpus(engine: object) -> None:
    if id(engine) not in _runtimes:
        raise LaunchError("This function was compiled for a GPU. Call `cute.compile` inside `wb.simulate`.")


class Runtime:
    """CUDA's runtime, for one compiled module."""

    def __init__(self, ptx: str) -> None:
        self._ptx, self._cubin = ptx, b""
        self._kernels: list[Kernel] = []
        self._callbacks: list[object] = []

    def address_of(self, name: str, types: Sequence[str]) -> int:
        """A C function that stands for `name`, whose parameters have these types in LLVM."""

        def missing(*args: int) -> None:
            raise LaunchError(f"This function's host code calls {name[1:]}, which the simulator has no stand-in for.")

        function: Callable[..., None] = getattr(self, name.removeprefix("_"), missing)

        def call(*args: int) -> int:
            if not _failure.awaited:
                print("This function was compiled for the simulator. Call it inside `wb.simulate`.", file=sys.stderr)
                return int(cudaError_t.cudaErrorNoDevice)
            try:
                if not _failure.error:
                    function(*args)
            except BaseException as error:  # Ctrl-C too
                _failure.error = error
            return int(cudaError_t.cudaErrorLaunchFailure) if _failure.error else 0

        prototype = ctypes.CFUNCTYPE(c_int32, *(c_int32 if kind == "i32" else c_uint64 for kind in types))
        self._callbacks.append(callback := prototype(call))
        return ctypes.cast(callback, ctypes.c_void_p).value or 0

    def cuda_dialect_init_library_once(self, library: int, load: int, load_to_device: int, set_error: int) -> None:
        """How a function for TVM FFI loads its kernels, at each call."""
        if not c_uint64.from_address(library).value:
            ctypes.CFUNCTYPE(c_int32, c_uint64)(load)(ctypes.addressof(place := c_uint64(library)))
            ctypes.CFUNCTYPE(c_int32, c_uint64, c_int32)(load_to_device)(ctypes.addressof(place), 0)

    def cudaGetDevice(self, result: int) -> None:
        c_int32.from_address(result).value = 0

    def cudaDeviceGetAttribute(self, result: int, attribute: int, device: int) -> None:
        if attribute not in _PROPERTIES:
            raise LaunchError(f"The simulator has no value for {Device(attribute).name}.")
        target = re.search(r"\.target\s+(\w+)", self._ptx)
        c_int32.from_address(result).value = getattr(
            properties(target[1] if target else "sm_90a"), _PROPERTIES[attribute]
        )

    def cudaLibraryLoadData(self, result: int, fatbin: int, *options: int) -> None:
        image = ctypes.string_at(fatbin, sum(struct.unpack("<6xHQ", ctypes.string_at(fatbin, 16))))
        self._cubin = image[image.index(b"\x7fELF") :]
        c_uint64.from_address(result).value = 1

    def cudaLibraryGetKernel(self, result: int, library: int, name: int) -> None:
        entry = ctypes.string_at(name).decode()
        used, label = cubins.resources(self._cubin, entry), _function_of(self._ptx, entry)
        self._kernels.append(launches.load(self._ptx, entry, label=label, cubin=self._cubin, resources=used))
        c_uint64.from_address(result).value = len(self._kernels)

    def cuKernelGetAttribute(self, result: int, attribute: int, handle: int, device: int) -> None:
        used = self._kernels[handle - 1].resources
        values = {_STATIC_SHARED: used.static_shared_bytes, _REGISTERS: used.registers}
        c_int32.from_address(result).value = values[attribute]

    def cudaOccupancyMaxActiveBlocksPerMultiprocessor(self, result: int, handle: int, block: int, shared: int) -> None:
        c_int32.from_address(result).value = (
            self._kernels[handle - 1].resident_blocks(H100, block, shared) // H100.sm_count
        )

    def cuTensorMapEncodeTiled(self, *args: int) -> None:
        _encode("cuTensorMapEncodeTiled", *args)

    def cuTensorMapEncodeIm2col(self, *args: int) -> None:
        _encode("cuTensorMapEncodeIm2col", *args)

    def cudaLaunchKernelEx(self, configuration: int, handle: int, parameters: int) -> None:
        kernel, config = self._kernels[handle - 1], _Config.from_address(configuration)
        given = {each.id: each.value for each in config.attributes[: config.count]}
        sides = tuple(given.get(Launch.cudaLaunchAttributeClusterDimension, (1, 1, 1))[:3])
        declared = kernel.binary.signature.parameters
        places = (c_uint64 * len(declared)).from_address(parameters) if declared else ()
        raw = [ctypes.string_at(place, parameter.size) for place, parameter in zip(places, declared, strict=True)]
        with arguments.translated(declared, raw) as values:
            launches.launch(
                kernel,
                tuple(config.grid),
                tuple(config.block),
                values,
                config.shared_mem,
                reword=cures.reworded,
                cluster=sides if Launch.cudaLaunchAttributeClusterDimension in given else None,
                cooperative=bool(given.get(Launch.cudaLaunchAttributeCooperative, [0])[0]),
                overlap=bool(given.get(Launch.cudaLaunchAttributeProgrammaticStreamSerialization, [0])[0]),
            )


class _OwnMemory:
    """This process's memory, in the way that the stand-ins for whole programs reach a program's."""

    def take(self, pointer: int, form: str) -> tuple[int, ...]:
        return struct.unpack(form, ctypes.string_at(pointer, struct.calcsize(form)))

    def give(self, pointer: int, form: str, *values: object) -> None:
        ctypes.memmove(pointer, struct.pack(form, *values), struct.calcsize(form))


def _encode(call: str, result: int, kind: int, rank: int, address: int, *rest: int) -> None:
    from workbench.frontends.programs.calls import tensor_maps
    from workbench.frontends.programs.errors import Lacking, Refused

    try:
        getattr(tensor_maps, call)(_OwnMemory(), result, kind, rank, arguments.in_simulator(address), *rest)
    except Refused as refusal:
        raise TensorMapError(f"{call} {refusal.summary}") from None
    except Lacking as use:
        raise TensorMapError(f"The simulator has no {call}{use}.") from None


def _function_of(ptx: str, entry: str) -> str:
    """A kernel's name in Python, with its class. The entry's own name spells out every argument."""
    if not (place := re.search(r"\.loc\s+(\d+) ([1-9]\d*)", ptx.partition(f".entry {entry}(")[2])):
        return entry
    lines = linecache.getlines(files_named(ptx)[int(place[1])])
    above = "".join(lines[: int(place[2]) + 1])  # The first line may be the decorator's.
    functions = [each for each in re.finditer(r"^([ \t]*)def (\w+)", above, re.M) if f"_{each[2]}_" in entry]
    if not functions:
        return entry
    indented, name = functions[-1].groups()
    classes = re.findall(r"^class (\w+)", above[: functions[-1].start()], re.M)
    return f"{classes[-1]}.{name}" if indented and classes and classes[-1] in entry else name
