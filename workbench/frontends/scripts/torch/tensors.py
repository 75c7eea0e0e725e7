"""Host tensors that tell the script they are on a GPU.

Each storage carries a mark that says which side the script believes it is on. So `x.cuda()` copies, `x.cpu()` copies
back, a result is where its operands are, and code that chooses a path by `x.is_cuda` chooses as it would on a GPU.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import ParamSpec, TypeVar, cast

import torch
import torch.utils._device as default_device
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, _pop_mode, _push_mode

from workbench import sim
from workbench.frontends.scripts import unwritten
from workbench.frontends.scripts.device import GpuArray
from workbench.frontends.scripts.patching import is_script, package_of, patched
from workbench.runtime import describe
from workbench.runtime.launch.audit import note_gap

GPU, HOST = torch.device("cuda", 0), torch.device("cpu")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Storage = TypeVar("Storage")

_MARK = "_workbench_on_gpu"
_ANSWERS: dict[object, object] = {
    Tensor.device.__get__: GPU,
    Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.get_device: 0,
}
_EMPTY = {torch.empty, torch.empty_like, torch.empty_strided, Tensor.new_empty, Tensor.new_empty_strided}
_READS = {Tensor.cpu, Tensor.item, Tensor.tolist, Tensor.__repr__, torch.allclose, torch.isclose, torch.equal}
_TO: object = Tensor.to
_PASSED_ON = {torch._C._nn._parse_to, torch.device}  # These only name a device.


class _Call(threading.local):
    on_gpu = False


this_call = _Call()
"""Whether the call of torch's that this thread is in has its operands on the GPU."""


def names_gpu(device: object) -> bool:
    """Whether an argument such as `"cuda:0"` or `0` means the GPU, of which there is one."""
    if isinstance(device, str) and device.startswith("cuda"):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "cuda":
            return False
        device = device.index or 0
    if type(device) is int and device > 0:
        raise RuntimeError(f"There is no device cuda:{device}: the simulator stands for one GPU.")
    return type(device) is int


def _storage(tensor: Tensor) -> object:
    """None for a tensor without host memory of its own, such as a sparse one or one on the device "meta"."""
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.is_cpu and torch._C._has_storage(tensor) else None


def on_gpu(tensor: Tensor, if_new: bool | None = None) -> bool:
    """Whether the script takes a tensor to be on the GPU. A storage that has no mark yet gets `if_new`.

    By default it is on the host, as one from NumPy is, unless torch made it during a call for the GPU, like a gradient.
    """
    if (storage := _storage(tensor)) is None:
        return False
    if if_new is None:
        if_new = this_call.on_gpu
    return vars(storage).setdefault(_MARK, if_new)


def tensors_in(values: object) -> Iterator[Tensor]:
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, tuple | list):
        for value in values:
            if isinstance(value, Tensor | tuple | list):
                yield from tensors_in(value)


class Devices(TorchFunctionMode):
    """Sees every call of a torch function. It changes "cuda" to "cpu" on the way in, and marks what comes out."""

    gpu_in_use = False

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        options = dict(kwargs or {})
        if func is torch.device and len(args) == 1 and type(args[0]) is int:
            args = "cuda", *args
        if torch.compiler.is_dynamo_compiling() or func in _PASSED_ON:
            return func(*args, **options)
        caller, first = sys._getframe(1), cast(Tensor, args[0] if args else None)
        while caller.f_back and caller.f_code.co_name == "__torch_function__":  # another mode's
            caller = caller.f_back
        if func in _ANSWERS:
            return _ANSWERS[func] if is_script(caller) and on_gpu(first) else func(*args)
        if func is Tensor.data_ptr and _wants_gpus_address(caller) and on_gpu(first):
            return first.data_ptr() and first.data_ptr() + _shift(first.untyped_storage())
        if func is Tensor.record_stream:
            return None
        if func is Tensor.pin_memory:
            return first.clone()
        options.pop("pin_memory", None)

        for tensor in tensors_in(args) if func in _READS else ():
            if on_gpu(tensor):
                unwritten.warn_of(tensor)

        func, args, wanted = _for_host(func, args, options)
        operands = [on_gpu(tensor) for tensor in tensors_in([args, *options.values()])]
        if package_of(caller) == "workbench" and func in _EMPTY:  # the result of one of our library's kernels
            wanted = Devices.gpu_in_use
        to_gpu = any(operands) or isinstance(first, GpuArray) if wanted is None else wanted
        if wanted and not Devices.gpu_in_use:
            _first_use()
        if func is _TO and to_gpu != operands[0]:
            options["copy"] = True
        if generator := options.get("generator"):
            options["generator"] = getattr(generator, "host", generator)
        outer, this_call.on_gpu = this_call.on_gpu, to_gpu
        try:
            result = func(*args, **options)
        finally:
            this_call.on_gpu = outer
        if func in (torch.as_tensor, torch.asarray) and isinstance(result, Tensor):  # It may share its source's memory.
            result = result.clone() if to_gpu != on_gpu(result, isinstance(first, GpuArray)) else result
        for tensor in tensors_in(result):
            on_gpu(tensor, to_gpu)
        if to_gpu and func in _EMPTY and is_script(caller) and on_gpu(cast(Tensor, result)):
            unwritten.mark(result)
        return result


def _for_host(
    func: Callable[..., object], args: Sequence[object], options: dict[str, object]
) -> tuple[Callable[..., object], Sequence[object], bool | None]:
    """The same call for the host, and whether its result was asked to be on the GPU: None if that was left open."""
    if func in (Tensor.cuda, Tensor.cpu):
        names_gpu(options.pop("device", args[1] if len(args) > 1 else None))
        return Tensor.to, (args[0], HOST), func is Tensor.cuda
    if func is Tensor.type and len(args) > 1 and getattr(args[1], "is_cuda", False):  # such as torch.cuda.FloatTensor
        return Tensor.to, (args[0], HOST, cast(Tensor, args[1]).dtype), True
    if func is Tensor.type_as:
        func, args = Tensor.to, (args[0], options.pop("other") if options else args[1])
    if func is Tensor.to and len(args) > 1 and not isinstance(args[1], torch.dtype):
        if isinstance(args[1], Tensor):
            return func, args, on_gpu(args[1])
        if names_gpu(args[1]):
            return func, (args[0], HOST, *args[2:]), True
        return func, args, None if args[1] is None else False
    device = options.get("device")
    if device is None and func in default_device._device_constructors():
        device = default_device.CURRENT_DEVICE
    if names_gpu(device):
        options["device"] = HOST
        return func, args, True
    return func, args, None if device is None else False


def _wants_gpus_address(caller: FrameType) -> bool:
    """Triton asks at each launch, only for the alignment. The answer would open the whole storage to every kernel."""
    return is_script(caller) and package_of(caller) != "triton"


def _shift(storage: torch.UntypedStorage) -> int:
    """From the host's addresses to the simulator's, which are aligned as a GPU's are. Kernels may then use them."""
    whole = describe(torch.empty(0, dtype=torch.uint8).set_(storage)).numpy()
    return sim.address(whole, f"a tensor of {whole.size:,} bytes") - whole.ctypes.data if whole.size else 0


def _storage_address(storage: torch.UntypedStorage) -> int:
    address = torch._C.StorageBase.data_ptr(storage)  # type: ignore[attr-defined]
    return address + _shift(storage) if vars(storage).get(_MARK) and _wants_gpus_address(sys._getframe(1)) else address


def _first_use() -> None:
    Devices.gpu_in_use = True
    note_gap("torch", "torch's own operators ran on the CPU, whose rounding and random numbers are not a GPU's.")


def _load(storage: Storage, location: str) -> Storage | None:
    """How `torch.load` restores a storage to the GPU."""
    if not location.startswith("cuda"):
        return None
    _first_use()
    vars(storage)[_MARK] = True
    return storage


@contextlib.contextmanager
def _active() -> Iterator[None]:
    """The mode is on in this thread. Other modes may come and go meanwhile, as with `torch.set_default_device`."""
    if any(isinstance(mode, Devices) for mode in _get_current_function_mode_stack()):
        yield
        return
    _push_mode(mine := Devices())
    try:
        yield
    finally:
        for mode in reversed([_pop_mode() for _ in _get_current_function_mode_stack()]):
            if mode is not mine:
                _push_mode(mode)


def as_script(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For code that calls the script back where torch has no mode on: in a new thread, or inside one of its calls."""

    @functools.wraps(function)
    def called(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        with _active():
            return function(*args, **options)

    return called


@contextlib.contextmanager
def installed() -> Iterator[None]:
    start = threading.Thread.start

    def start_with_mode(thread: threading.Thread) -> None:
        thread.run = as_script(thread.run)  # type: ignore[method-assign]
        start(thread)

    with (
        patched(Devices, gpu_in_use=False),
        patched(torch.UntypedStorage, data_ptr=_storage_address),
        patched(threading.Thread, start=start_with_mode),
        patched(torch.autograd, _engine_run_backward=as_script(torch.autograd._engine_run_backward)),
        patched(
            torch.serialization, _package_registry=[(0, lambda _: None, _load), *torch.serialization._package_registry]
        ),
        _active(),
    ):
        yield
