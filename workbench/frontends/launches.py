"""From a compiler's PTX and a library's arrays to a launch of the runtime. Every front end comes through here."""

import contextlib
import copy
import linecache
from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.frontends import pointers
from workbench.runtime import Kernel, LaunchError, Resources, Run, TensorMap, arrays
from workbench.runtime.launch.kernel import Dims
from workbench.sim.ptx import files_named


def load(
    ptx: str,
    name: str,
    *,
    sources: Mapping[str, str] | None = None,
    label: str | None = None,
    cubin: bytes = b"",
    resources: Resources | None = None,
    fmad: bool = True,
) -> Kernel:
    """The entry `name` of a PTX module, to keep for as long as the library keeps its own kernel.

    The files that the PTX names are read now, from the disk or from a notebook's cells, unless `sources` has them.
    `cubin` and `resources` are what the library's own assembler made of it. `fmad` says whether that fused products.
    """
    texts = dict(sources or {})
    for file in files_named(ptx).values():
        if file not in texts and (lines := linecache.getlines(file)):
            texts[file] = "".join(lines)
    kernel = Kernel.from_ptx(ptx, name, sources=texts, label=label)
    kernel.binary = replace(kernel.binary, cubin=cubin, reported=resources, fmad=fmad)
    return kernel


def launch(
    kernel: Kernel,
    grid: Dims,
    block: Dims,
    args: Sequence[object],
    shared_mem: int = 0,
    *,
    host_addresses: bool = False,
    **options: object,
) -> Run:
    """Simulate a launch. `args` has a value for each parameter of the PTX, and the options are `Kernel.prepare`'s.

    As on a GPU, autograd hears nothing of it: a tensor may need a gradient, and its version stays.
    With `host_addresses`, 64-bit numbers and arrays may hold what `tensor.data_ptr()` gave.
    `reword` is a function that gives a fault's summary and cure in the words of the kernel's language.
    """
    values = [_host_view(kernel, value) for value in args]
    with pointers.translated(values) if host_addresses else contextlib.nullcontext(values) as values:
        return kernel(grid, block, values, shared_mem, **options)


def _host_view(kernel: Kernel, value: object) -> object:
    if not (arrays.kind_of(value) or isinstance(value, TensorMap)):
        return value
    info = value.info if isinstance(value, TensorMap) else arrays.describe(value)
    if info.device is not None:
        raise LaunchError(
            f"{kernel.label} was compiled for the simulator, but was given an array on GPU {info.device}. "
            "Copy the array to the host, as with `tensor.cpu()`, or launch outside `wb.simulate`."
        )
    if not isinstance(value, TensorMap):
        return info.numpy()
    on_host = copy.copy(value)
    on_host.info = arrays.describe(info.numpy())
    return on_host
