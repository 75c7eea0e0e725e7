"""One description for every kind of array: NumPy, torch, CuPy, and anything with DLPack.

torch and CuPy are never imported to recognise an array: whoever holds one has imported them already.
"""

import functools
import importlib
import importlib.util
import math
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from workbench import sim
from workbench.runtime.arrays import dlpack
from workbench.runtime.arrays.autograd import refuse_gradients
from workbench.runtime.arrays.types import Array, DTypeLike
from workbench.runtime.errors import LaunchError, OpaqueTensorError, ToolMissing

if TYPE_CHECKING:
    import torch

DType = np.dtype[np.generic]


@dataclass(slots=True)
class ArrayInfo:
    """Where an array's elements lie."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: DType
    device: int | None
    """The GPU's number, or None for host memory."""
    kind: str
    """`"numpy"`, `"torch"`, `"cupy"` or `"dlpack"`."""
    source: Any
    """The array itself."""
    capsule: object = None
    """Keeps a DLPack export alive."""
    allocation: int = 0
    """The address of the host array that this one is a slice of, and 0 on a GPU."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def stream(self) -> int:
        """The handle of the caller's current stream on the array's GPU; 0 is the default stream."""
        return 0 if self.device is None else stream_getter(self.kind, self.device)()

    @property
    def skew(self) -> int:
        """How many bytes past a multiple of 256 a kernel finds the first element, on a GPU or in the simulator."""
        return sim.skew(self.address, self.allocation)

    @property
    def reach(self) -> tuple[int, int]:
        """Its first byte and the one past its last, counted from `address`."""
        moves = [(side - 1) * step * self.itemsize for side, step in zip(self.shape, self.strides, strict=True)]
        return sum(min(move, 0) for move in moves), sum(max(move, 0) for move in moves) + self.itemsize

    def view(self, shape: Sequence[int], strides: Sequence[int], dtype: DTypeLike | None = None) -> "ArrayInfo":
        """The same address under another shape, strides (in elements) or type. Launches and tensor maps take it."""
        dtype = self.dtype if dtype is None else as_dtype(dtype)
        return replace(self, shape=tuple(shape), strides=tuple(strides), dtype=dtype)

    @property
    def T(self) -> "ArrayInfo":
        return self.view(self.shape[::-1], self.strides[::-1])

    @property
    def mT(self) -> "ArrayInfo":
        """Each matrix of a stack transposed: the last two axes change places."""
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.shape, self.strides))
        return self.view(shape, strides)

    def numpy(self) -> np.ndarray:
        """A NumPy view of a host array's memory."""
        if self.device is not None:
            raise LaunchError("This array is on a GPU: `wb.to_host(array)` copies it to the host.")
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        read_only = self.kind == "numpy" and not self.source.flags.writeable
        interface = {
            "version": 3,
            "data": (self.address, read_only),
            "shape": self.shape,
            "strides": tuple(stride * self.itemsize for stride in self.strides),
            "typestr": f"|V{self.itemsize}",
        }
        # The simulator keeps a slice's distance from its allocation, on which the sectors that it touches depend.
        owner = SimpleNamespace(__array_interface__=interface, allocation=self.allocation, base=self.source, info=self)
        return np.asarray(owner).view(self.dtype)

    def empty(self, shape: Sequence[int], dtype: DTypeLike | None = None) -> Any:
        """A new row-major array of this one's kind, on its device. `dtype` is a NumPy or torch type."""
        return self.allocator(shape, dtype)()

    def allocator(self, shape: Sequence[int], dtype: DTypeLike | None = None) -> Callable[[], Any]:
        """`empty`, with all decisions taken now, for code that allocates the same result again and again."""
        dtype = self.dtype if dtype is None else as_dtype(dtype)
        kind = self.kind
        if kind == "dlpack":
            kind = "numpy" if self.device is None else gpu_library()
        return allocator(kind, self.device, tuple(shape), dtype)


def allocator(kind: str, device: int | None, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
    library = importlib.import_module(kind)
    if kind == "torch" and device is not None and library.cuda.device_count() == 1:
        # Inductor allocates so, past the dispatcher. It takes the current GPU, which here is the only one.
        library.cuda.init()
        empty, meta = library._C._dynamo.guards._empty_strided_cuda, library.empty(shape, device="meta")
        return functools.partial(empty, tuple(meta.shape), meta.stride(), torch_dtype(dtype))
    if kind == "torch":
        place = library.device("cpu") if device is None else library.device("cuda", device)
        # Of torch's ways to allocate, this has few arguments to parse, so it is quick. The pattern holds one element.
        pattern = library.empty((), dtype=torch_dtype(dtype), device=place).expand(shape)
        return functools.partial(library.empty_like, pattern, memory_format=library.contiguous_format)
    if kind == "numpy":
        return functools.partial(np.empty, shape, dtype)
    if dtype.name.startswith(("float8_", "float6_", "float4_")):
        raise TypeError(f"CuPy has no type {dtype.name}: use torch tensors, or hold the bytes as uint8.")

    def allocate() -> Array:
        with library.cuda.Device(device):
            return library.empty(shape, dtype)

    return allocate


def gpu_library() -> str:
    """The library that holds the GPU arrays which the workbench makes: torch if it has CUDA, or else CuPy."""
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        return "torch"
    if importlib.util.find_spec("cupy"):
        return "cupy"
    raise ToolMissing(
        "Arrays on a GPU need CuPy or a CUDA build of torch. `workbench doctor` names the extra that installs both."
    )


@functools.cache
def as_dtype(dtype: DTypeLike) -> DType:
    """NumPy's type for a NumPy, ml_dtypes or torch type, or for its name."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.").replace("float4_e2m1fn_x2", "uint8")
    return np.dtype(getattr(ml_dtypes, dtype, dtype) if isinstance(dtype, str) else dtype)  # type: ignore[arg-type]


def torch_dtype(dtype: DType) -> "torch.dtype":
    found = getattr(sys.modules["torch"], dtype.name, None)
    if found is None or found.itemsize != dtype.itemsize:
        raise TypeError(f"torch has no type {dtype.name}.")
    return found


def kind_of(value: object) -> str | None:
    """The kind of an array, and None for anything else."""
    return _kind_of_type(type(value))


def _find_kind(cls: type) -> str | None:
    for kind, name in (("numpy", "ndarray"), ("torch", "Tensor"), ("cupy", "ndarray")):
        if issubclass(cls, getattr(sys.modules.get(kind), name, ())):
            return kind
    # Recent NumPy scalars speak DLPack too.
    return "dlpack" if hasattr(cls, "__dlpack__") and not issubclass(cls, np.generic) else None


_kind_of_type: Callable[[type], str | None] = functools.lru_cache(maxsize=256)(_find_kind)
_plain_tensors: set[type] = set()
"""The classes of tensor that `describe` has accepted."""


def describe(array: Any) -> ArrayInfo:
    """Describe an array without copying it."""
    kind = _kind_of_type(type(array))
    if kind == "torch":
        return _describe_torch(array)
    if kind == "dlpack":
        return _describe_dlpack(array)
    if kind is None:
        if isinstance(array, ArrayInfo):
            return array
        raise TypeError(f"Expected an array (NumPy, torch, CuPy or DLPack), not {type(array).__name__}.")
    if type(array).__name__ != "ndarray" and np.ma.isMaskedArray(array):  # NumPy loads `ma` only when it is named.
        raise TypeError("A kernel cannot see a masked array's mask: pass `array.filled(value)`.")
    dtype = array.dtype
    if dtype.hasobject or not dtype.isnative or not dtype.itemsize:
        raise TypeError(f"A kernel cannot read elements of type {dtype}: convert the array with `astype`.")
    if any(stride % dtype.itemsize for stride, side in zip(array.strides, array.shape, strict=True) if side > 1):
        raise TypeError(f"The strides {array.strides} are not whole elements of {dtype}: copy the array.")
    strides = tuple(stride // dtype.itemsize for stride in array.strides)
    if kind == "numpy":
        allocation = sim.allocation(array)
        return ArrayInfo(array.ctypes.data, array.shape, strides, dtype, None, kind, array, allocation=allocation)
    return ArrayInfo(array.data.ptr, array.shape, strides, dtype, array.device.id, kind, array)


def _describe_torch(tensor: "torch.Tensor") -> ArrayInfo:
    if type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
        raise OpaqueTensorError(f"A kernel cannot read a {type(tensor).__name__}: make a plain tensor of it.")
    if not (tensor.is_cuda or tensor.is_cpu):
        raise TypeError(f"A kernel cannot read a tensor on the device '{tensor.device}': move it to 'cpu' or 'cuda'.")
    if tensor.layout is not sys.modules["torch"].strided:
        raise TypeError(f"A kernel cannot read a tensor of layout {tensor.layout}: call `to_dense()`.")
    if tensor.is_neg() or tensor.is_conj():
        raise TypeError("This tensor's memory does not hold its values: call `resolve_conj().resolve_neg()`.")
    address, shape, dtype = tensor.data_ptr(), tuple(tensor.shape), as_dtype(tensor.dtype)
    if tensor.is_cuda:
        return ArrayInfo(address, shape, tensor.stride(), dtype, tensor.get_device(), "torch", tensor)
    allocation = address - int(tensor.storage_offset()) * tensor.element_size()
    return ArrayInfo(address, shape, tensor.stride(), dtype, None, "torch", tensor, allocation=allocation)


def _describe_dlpack(array: Any) -> ArrayInfo:
    place, number = array.__dlpack_device__()
    on_gpu = place in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    if not on_gpu and place not in (dlpack.CPU, dlpack.CUDA_HOST):
        raise TypeError(f"A kernel cannot read an array on DLPack's device type {int(place)}.")
    # The producer makes the stream that we name wait for its pending work. DLPack calls the default stream 1.
    capsule = array.__dlpack__(stream=_ambient_stream(number) or 1) if on_gpu else array.__dlpack__()
    tensor = dlpack.tensor(capsule)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    dense = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense
    address = tensor.data + tensor.byte_offset
    device, allocation = (tensor.device_id, 0) if on_gpu else (None, address)
    return ArrayInfo(address, shape, strides, tensor.dtype, device, "dlpack", array, capsule, allocation)


def address(array: Array) -> int:
    """Where a kernel finds an array's first element: on its GPU, or for a host array in the simulator.

    It is the pointer to put in a table or a struct. It holds for as long as the array's memory lives, which is the
    caller's to see to.
    """
    refuse_gradients("wb.address", array)
    info = describe(array)
    return sim.address(info.numpy()) if info.device is None else info.address


def geometry(array: Any) -> Hashable:
    """A cheap key that two arrays share if one can stand for the other in a prepared launch.

    It holds their kind, device, shape, strides and type, and their skew modulo 32, the most that TMA asks.
    A tensor that needs a gradient is refused, since no launch would record one.
    """
    if (cls := type(array)) in _plain_tensors:
        if array.requires_grad:
            refuse_gradients("A kernel's launch", array)
        dtype = array.dtype
        if array.is_cuda and not (array.is_neg() or (dtype.is_complex and array.is_conj())):
            return array.get_device(), array.shape, array.stride(), dtype, array.data_ptr() & 31
    kind = _kind_of_type(cls)
    if kind == "cupy":
        return kind, array.device.id, array.shape, array.strides, array.dtype, array.data.ptr & 31
    info = describe(array)
    if kind == "torch" and cls not in _plain_tensors:
        _plain_tensors.add(cls)
        return geometry(array)
    return kind, info.device, info.shape, info.strides, info.dtype, info.skew & 31


def pointer_key(array: Any) -> Hashable:
    """For an array that a kernel takes as a bare pointer, where only its place and type count. None for no array."""
    if (cls := type(array)) in _plain_tensors:
        dtype = array.dtype
        if array.is_cuda and not (array.is_neg() or (dtype.is_complex and array.is_conj())):
            return array.get_device(), dtype
    return geometry(array) if _kind_of_type(cls) in ("torch", "cupy", "dlpack") else None


def address_getter(kind: str) -> Callable[[object], int]:
    """The quickest way to the address of an array of this kind."""
    if kind == "torch":
        return sys.modules["torch"].Tensor.data_ptr
    if kind == "cupy":
        return operator.attrgetter("data.ptr")
    return lambda array: describe(array).address


def stream_getter(kind: str, device: int) -> Callable[[], int]:
    """The quickest way to the current stream of this kind's library."""
    if kind == "torch":
        # torch.cuda.current_stream builds an object, at ten times the cost. Triton and Inductor call this too.
        return functools.partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, device)
    if kind == "cupy":
        current = sys.modules["cupy"].cuda.get_current_stream
        return lambda: current(device).ptr
    return functools.partial(_ambient_stream, device)


def _ambient_stream(device: int) -> int:
    """DLPack has no current stream, so take the one that the caller has chosen in torch or CuPy, if any."""
    torch = sys.modules.get("torch")
    in_use = {"torch": torch and torch.cuda.is_initialized(), "cupy": "cupy" in sys.modules}
    return next(filter(None, (stream_getter(kind, device)() for kind, used in in_use.items() if used)), 0)


def common_device(arrays: Sequence[ArrayInfo]) -> int | None:
    """The device that all the arrays are on; None for the host."""
    devices = list(dict.fromkeys(info.device for info in arrays))
    if len(devices) > 1:
        places = ", ".join("the host" if info.device is None else f"GPU {info.device}" for info in arrays)
        raise LaunchError(
            f"The arrays must be in one place, but they are on {places}. "
            "`wb.to_device` and `wb.to_host` move them: GPU arrays run on their GPU, host arrays in the simulator."
        )
    return devices[0] if devices else None
