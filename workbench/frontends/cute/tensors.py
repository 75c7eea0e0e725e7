"""Host arrays as the DSL's tensors. It is told that they are on a GPU, so it compiles the kernel that a GPU gets."""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np
from cutlass import AddressSpace
from cutlass.cute import runtime

from workbench.frontends.block import current
from workbench.frontends.cute.arguments import arrays_in_use
from workbench.frontends.scripts.device import GpuArray
from workbench.frontends.scripts.patching import patched
from workbench.runtime import LaunchError, arrays
from workbench.runtime.arrays import dlpack
from workbench.runtime.arrays.autograd import is_tensor
from workbench.runtime.errors import OpaqueTensorError

Function = Callable[..., object]
_HOST_ALIGNMENT = 16  # An array that starts on a multiple of this starts, in the simulator, on one of 256.


def _is_meant_for_kernels(array: object) -> bool:
    """Every array is, unless the script has a device "cuda" to tell the two kinds apart."""
    if not current().cuda:
        return True
    if is_tensor(array):
        from workbench.frontends.scripts.torch.tensors import on_gpu

        return on_gpu(array)
    return isinstance(array, GpuArray)


class OnGpu:
    """A host array, which DLPack describes as being on the first GPU if it is meant for kernels."""

    def __init__(self, array: object) -> None:
        self._source = array.detach() if is_tensor(array) else array
        self._place = dlpack.CUDA if _is_meant_for_kernels(array) else dlpack.CPU
        try:
            info = arrays.describe(array)
        except OpaqueTensorError:  # A fake tensor has no memory, and serves only to compile.
            info = arrays.describe(np.empty(0))
        if info.device is not None:
            raise LaunchError(
                f"Inside `wb.simulate` the CuTe DSL takes host arrays, but this one is on GPU {info.device}. "
                "Copy it to the host, as with `tensor.cpu()`."
            )
        self.array: np.ndarray = info.numpy()
        arrays_in_use.add(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._place, 0

    def __dlpack__(self, **options: object) -> object:
        capsule = self._source.__dlpack__()  # type: ignore[attr-defined]
        dlpack.tensor(capsule).device_type = self._place
        return capsule


def _on_gpu(start: Function) -> Function:
    def init(self: runtime._Tensor, tensor: object, *args: object, **options: object) -> None:
        vars(self)["on_gpu"] = moved = OnGpu(tensor) if arrays.kind_of(tensor) else None
        start(self, moved or tensor, *args, **options)

    return init


def _as_aligned_as_on_gpu(pointers: Function) -> Function:
    def c_pointers(self: runtime._Tensor) -> object:
        if not hasattr(self, "on_gpu"):
            raise LaunchError("This tensor was made outside `wb.simulate`. Call `from_dlpack` inside the block.")
        assumed = self._assumed_align
        if not (assumed and self.on_gpu) or arrays.describe(self.on_gpu.array).skew % assumed:
            return pointers(self)
        with patched(self, _assumed_align=math.gcd(assumed, _HOST_ALIGNMENT)):
            return pointers(self)

    return c_pointers


def _leaving_alignment_to_the_simulator(start: Function) -> Function:
    def init(
        self: runtime._Pointer,
        pointer: int,
        dtype: object,
        mem_space: object = AddressSpace.generic,
        assumed_align: int | None = None,
    ) -> None:
        start(self, pointer, dtype, mem_space, assumed_align and math.gcd(assumed_align, _HOST_ALIGNMENT))
        self._assumed_align = assumed_align or self._assumed_align

    return init


@contextlib.contextmanager
def installed() -> Iterator[None]:
    tensor, pointer = runtime._Tensor, runtime._Pointer
    with (
        patched(tensor, __init__=_on_gpu(tensor.__init__), __c_pointers__=_as_aligned_as_on_gpu(tensor.__c_pointers__)),
        patched(pointer, __init__=_leaving_alignment_to_the_simulator(pointer.__init__)),
    ):
        yield
