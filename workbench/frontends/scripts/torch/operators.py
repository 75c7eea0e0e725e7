"""The parts of torch that choose by device out of the script's sight: custom operators, autocast and the compiler."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch

from workbench.frontends.scripts.patching import patched, shown_to_script
from workbench.frontends.scripts.torch.tensors import as_script, names_gpu, on_gpu, tensors_in
from workbench.runtime.launch.audit import note_gap

Function = Callable[..., object]


class _Operator:
    """An operator's Python kernels for "CUDA" and "CPU". torch sees one kernel, for the CPU, which chooses."""

    def __init__(self, name: str) -> None:
        self.kernels: dict[str, Function] = {}
        self._name = name
        # One of torch's own, such as aten::add, which a library of Triton kernels replaces for the GPU alone.
        defined = torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_computed_kernel_for_dispatch_key
        self._native = torch.library.get_kernel(name, "CPU") if defined and defined(name, "CPU") else None

    def __call__(self, keys: torch.DispatchKeySet, *args: object, **options: object) -> object:
        gpu = any(map(on_gpu, tensors_in([args, *options.values()])))
        if kernel := self.kernels.get("CUDA" if gpu else "CPU"):
            return kernel(keys, *args, **options)
        if self._native:
            # torch hands Python the 2 of `x + 2` as a number, and wants it back as a tensor.
            declared = zip(args, torch._C._get_schema(*self._name.partition(".")[::2]).arguments, strict=False)
            given = [_boxed(value, args) if str(argument.type) == "Tensor" else value for value, argument in declared]
            return self._native.call_boxed(keys, *given, **options)
        return next(iter(self.kernels.values()))(keys, *args, **options)


def _boxed(value: object, beside: object) -> object:
    if not isinstance(value, int | float | complex):
        return value
    return torch.tensor(value, dtype=torch.result_type(next(tensors_in(beside)), value), device="cpu")


def _registering(impl: Function) -> Function:
    """`Library.impl`, through which `custom_op` and `triton_op` go too."""

    @functools.wraps(impl)
    def register(
        library: torch.library.Library, op_name: object, fn: Function, dispatch_key: str = "", **options: bool
    ) -> object:
        key = dispatch_key or library.dispatch_key
        if key not in ("CUDA", "CPU", "CompositeExplicitAutograd") or fn is torch.library.fallthrough_kernel:
            return impl(library, op_name, fn, dispatch_key, **options)
        kernel = as_script(fn)
        if key == "CompositeExplicitAutograd":
            return impl(library, op_name, kernel, dispatch_key, **options)
        name = op_name.name() if isinstance(op_name, torch._ops.OpOverload) else str(op_name)
        name = name if "::" in name else f"{library.ns}::{name}"
        operators: dict[str, _Operator] = vars(library).setdefault("_workbench_operators", {})
        if name not in operators:
            operators[name] = _Operator(name)
            impl(library, op_name, operators[name], "CPU", with_keyset=True, allow_override=True)
        takes_keys = options.get("with_keyset")
        operators[name].kernels[key] = kernel if takes_keys else lambda keys, *args, **given: kernel(*args, **given)
        return None

    return register


def _on_host(function: Function) -> Function:
    """A function of autocast's, for which the GPU's setting is kept as the CPU's."""

    @functools.wraps(function)
    def called(*args: object, device_type: str = "cuda", **options: object) -> object:
        return function(*args, device_type="cpu" if device_type == "cuda" else device_type, **options)

    return called


def _autocasting(start: Function) -> Function:
    def init(self: torch.autocast, device_type: str, dtype: object = None, *args: object, **options: object) -> None:
        if names_gpu(device_type):
            device_type, dtype = "cpu", dtype or torch.float16
        start(self, device_type, dtype, *args, **options)

    return init


def _compile(model: Function | None = None, **options: object) -> Function:
    """`torch.compile`, which would write C++ for host tensors, and not the Triton kernels that a GPU gets."""
    if model is None:
        return _compile
    note_gap("torch.compile", "Kernels that torch.compile would write. Its functions ran as they are written.")
    return model


@contextlib.contextmanager
def installed() -> Iterator[None]:
    enabled, dtype = torch.is_autocast_enabled, torch.get_autocast_dtype
    with (
        patched(torch.library.Library, impl=_registering(torch.library.Library.impl)),
        patched(torch.autocast, __init__=_autocasting(torch.autocast.__init__)),
        patched(torch.amp, custom_fwd=_on_host(torch.amp.custom_fwd), custom_bwd=_on_host(torch.amp.custom_bwd)),
        patched(torch.nn.Module, compile=_compile),
        shown_to_script(
            torch,
            compile=_compile,
            is_autocast_enabled=lambda device_type="cuda": enabled("cpu"),
            get_autocast_dtype=lambda device_type: dtype("cpu"),
            get_autocast_gpu_dtype=lambda: dtype("cpu"),
        ),
    ):
        yield
