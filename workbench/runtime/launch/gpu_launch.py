"""Launches on a GPU. All that does not depend on the arrays' addresses is done once, ahead of the calls."""

import ctypes
import functools
import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from workbench.runtime import arrays, driver
from workbench.runtime.chips import Chip
from workbench.runtime.errors import LaunchError
from workbench.runtime.launch.arguments import Argument, Shape, array_of
from workbench.runtime.launch.audit import audits
from workbench.runtime.launch.run import Run, watchers
from workbench.runtime.launch.tensormap import TensorMap
from workbench.sim import tensormaps

if TYPE_CHECKING:
    from cuda.bindings.driver import CUlaunchConfig
from workbench.sim.ptx import Variable

_REMEMBERED_MAPS = 256
Encode = Callable[[int], bytes]
"""From an array's address to the parameter of its tensor map."""


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


Stream = _TorchStream | _CupyStream | int


@dataclass(slots=True)
class _Slot:
    """The part of the parameter buffer that depends on one array's address."""

    memory: memoryview
    address_of: Callable[[object], int]
    encode: Encode | None
    encoded: dict[int, bytes]
    address: int = -1


def launch_config(shape: Shape, overlap: bool = False) -> "CUlaunchConfig":
    cuda = driver.api()
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = shape.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = shape.block
    config.sharedMemBytes = shape.shared_mem
    attributes = []
    if shape.cluster:
        attributes.append(cuda.CUlaunchAttribute())
        attributes[-1].id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        sides = attributes[-1].value.clusterDim
        sides.x, sides.y, sides.z = shape.cluster
    if overlap:
        attributes.append(cuda.CUlaunchAttribute())
        attributes[-1].id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attributes[-1].value.programmaticStreamSerializationAllowed = 1
    if shape.cooperative:
        attributes.append(cuda.CUlaunchAttribute())
        attributes[-1].id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        attributes[-1].value.cooperative = 1
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config


class GpuLaunch:
    """One kernel, shape and set of scalars, packed for the driver. It holds no array."""

    def __init__(
        self,
        function: driver.Handle,
        gpu: Chip,
        label: str,
        shape: Shape,
        parameters: Sequence[Variable],
        arguments: Sequence[Argument],
        overlap: bool,
        stream: Stream | None,
    ) -> None:
        import nvtx  # It exists only where GPUs do.

        assert gpu.device is not None
        self._cuda, self._function, self._device, self._label = driver.api(), function, gpu.device, label
        self._context = int(driver.primary_context(gpu.device))
        self._config = launch_config(shape, overlap)
        self._run = Run(label, gpu)
        self._range = nvtx.get_domain("workbench")
        self._range_name = self._range.get_event_attributes(message=label)
        self._lock = threading.Lock()
        self._pack(parameters, arguments)

        # Run on the stream of the first torch or CuPy array. Another library's stream is ordered around the launch.
        kinds = dict.fromkeys(info.kind for info in map(array_of, arguments) if info) or {"dlpack": None}
        getters = [arrays.stream_getter(kind, gpu.device) for kind in sorted(kinds, key=lambda kind: kind == "dlpack")]
        if stream is not None:
            handle = operator.index(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
            getters = [lambda: handle, *getters[-1:] * ("dlpack" in kinds)]  # DLPack's producers know only that one.
        self._current_stream, *self._other_streams = getters
        self._stream = 0

    def _pack(self, parameters: Sequence[Variable], arguments: Sequence[Argument]) -> None:
        """The driver takes a pointer to each value, and copies the values during the launch call."""
        self._values: list[ctypes.Array[ctypes.c_char]] = []
        self._slots: list[_Slot] = []
        for parameter, argument in zip(parameters, arguments, strict=True):
            if isinstance(argument, np.generic):
                self._values.append(ctypes.create_string_buffer(argument.tobytes()))
                continue
            encode: Encode | None = driver.Encoder(argument) if isinstance(argument, TensorMap) else None
            if encode and parameter.size != tensormaps.SIZE:
                encode = functools.partial(_pointer_to_map, encode, self._device)
            self._values.append(ctypes.create_string_buffer(parameter.size))
            if info := array_of(argument):
                memory = memoryview(self._values[-1]).cast("B")
                address_of = arrays.address_getter(info.kind)
                self._slots.append(_Slot(memory if encode else memory.cast("Q"), address_of, encode, {}))
        self._pointers = (ctypes.c_void_p * len(self._values))(*map(ctypes.addressof, self._values))
        self._parameters = ctypes.addressof(self._pointers)

    def __call__(self, *given: object) -> Run:
        if len(given) != len(self._slots):
            raise LaunchError(f"This launch of {self._label} takes {len(self._slots)} arrays, not {len(given)}.")
        cuda = self._cuda
        if int(cuda.cuCtxGetCurrent()[1]) != self._context:
            with driver.on_device(self._device):
                return self(*given)
        stream = self._current_stream()
        others = {current() for current in self._other_streams} - {stream} if self._other_streams else ()
        with self._lock:
            for slot, array in zip(self._slots, given):  # noqa: B905  The lengths were compared above.
                address = slot.address_of(array)
                if address != slot.address:
                    if slot.encode is None:
                        slot.memory[0] = address
                    else:
                        slot.memory[:] = slot.encoded.get(address) or _encode(slot, slot.encode, address)
                    slot.address = address
            if stream != self._stream:
                self._config.hStream = self._stream = stream
            for other in others:
                driver.order(other, stream)
            self._range.push_range(self._range_name)
            result = cuda.cuLaunchKernelEx(self._config, self._function, self._parameters, 0)
            self._range.pop_range()
        if result[0]:
            driver.check(result, f"launching {self._label}")
        for other in others:
            driver.order(stream, other)
        for watcher in watchers.get():
            watcher.runs.append(self._run)
        for audit in audits:
            audit.note(self._label, None)
        return self._run


def _pointer_to_map(encode: Encode, device: int, address: int) -> bytes:
    return driver.constant(encode(address), device).to_bytes(8, "little")


def _encode(slot: _Slot, encode: Encode, address: int) -> bytes:
    if len(slot.encoded) >= _REMEMBERED_MAPS:
        slot.encoded.clear()
    slot.encoded[address] = encode(address)
    return slot.encoded[address]
