"""Functions compiled with `--enable-tvm-ffi`, which take a library's own arrays and check that they are on a GPU."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import tvm_ffi
from cutlass.cutlass_dsl.tvm_ffi_provider import TVMFFIJitCompiledFunction, TVMFFIJitCompiledFunctionWithKwargs

from workbench.frontends.cute import stand_ins
from workbench.frontends.cute.tensors import OnGpu
from workbench.frontends.scripts.patching import patched
from workbench.runtime import arrays


def _on_host_arrays(call: Callable[..., object]) -> Callable[..., object]:
    def called(self: TVMFFIJitCompiledFunction, *args: object, **options: object) -> object:
        stand_ins.refuse_gpus(self.engine)
        held: list[OnGpu] = []

        def moved(value: object) -> object:
            if isinstance(value, tuple | list):
                return getattr(value, "_make", type(value))(map(moved, value))
            if dataclasses.is_dataclass(value) and not isinstance(value, type):
                names = (field.name for field in dataclasses.fields(value) if field.init)
                return dataclasses.replace(value, **{name: moved(getattr(value, name)) for name in names})
            if arrays.kind_of(value) not in ("numpy", "torch"):
                return value
            held.append(OnGpu(value))
            return tvm_ffi.from_dlpack(held[-1])

        with stand_ins.raising():
            return call(self, *map(moved, args), **{name: moved(value) for name, value in options.items()})

    return called


@contextlib.contextmanager
def installed() -> Iterator[None]:
    plain, with_names = TVMFFIJitCompiledFunction, TVMFFIJitCompiledFunctionWithKwargs
    with (
        patched(plain, __call__=_on_host_arrays(plain.__call__)),
        patched(with_names, __call__=_on_host_arrays(with_names.__call__)),
    ):
        yield
