"""Turns a compiled Triton kernel and its Python arguments into a launch."""

import math
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import ml_dtypes
import numpy as np
import triton

from workbench.frontends import launches
from workbench.runtime import Kernel, Resources, TensorMap, describe

_SCALARS = {"i1": np.int8, "u1": np.uint8, "bf16": ml_dtypes.bfloat16}


class Function:
    """What Triton holds in place of a `CUfunction`."""

    def __init__(self, name: str, cubin: bytes) -> None:
        self.name, self.cubin, self.ptx = name, cubin, ""
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            Path(file.name).write_bytes(cubin)
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
        found = dict(re.findall(r"(\w+):(\d+)", usage.partition(f"Function {name}:")[2].split("\n")[1]))
        stack = int(found["STACK"])
        self.resources = Resources(int(found["REG"]), stack, stack, stack, 0, 0)

    @staticmethod
    def note_files(module: object, function: object, name: str, files: Mapping[str, str], key: str) -> None:
        if isinstance(function, Function):
            function.ptx = next(Path(path).read_text() for file, path in files.items() if file.endswith(".ptx"))


class Launcher:
    def __init__(self, source, metadata) -> None:
        self._signature, self._metadata = source.signature, metadata
        self._kernel: Kernel | None = None

    def __call__(self, x, y, z, stream, function, packed, launch_metadata, enter_hook, exit_hook, *args) -> None:
        meta = self._metadata
        if self._kernel is None:
            self._kernel = launches.load(
                function.ptx,
                function.name,
                cubin=function.cubin,
                resources=function.resources,
                fmad=meta.enable_fp_fusion,
            )
        maps = iter(getattr(meta, "tensordesc_meta", None) or ())
        values = list(_flatten(tuple(self._signature.values()), args, maps))
        grid = (x * meta.num_ctas, y, z)
        scratch = np.empty(math.prod(grid) * meta.global_scratch_size, np.uint8) if meta.global_scratch_size else None
        if math.prod(grid) > 0:
            launches.launch(
                self._kernel,
                grid,
                32 * meta.num_warps,
                [*values, scratch, None],
                meta.shared,
                cluster=meta.num_ctas if meta.num_ctas > 1 else None,
                cooperative=meta.launch_cooperative_grid,
                overlap=meta.launch_pdl,
            )


def _flatten(kind, value, maps) -> Iterator[object]:
    if isinstance(kind, tuple):
        for pair in zip(kind, value, strict=True):
            yield from _flatten(*pair, maps)
    elif kind.startswith("*"):
        yield getattr(value, "base", value)
    elif kind.startswith("tensordesc"):
        if chosen := next(maps, None):
            view = describe(value.base).view(value.shape, value.strides).numpy()
            yield TensorMap(
                view, chosen["block_size"], (0, 32, 64, 128)[chosen["swizzle"]], nan_fill=value.padding == "nan"
            )
        else:
            yield from (value.base, *map(np.int64, (*value.shape, *value.strides)), np.int8(value.padding == "nan"))
        yield from (*map(np.int32, value.shape), *map(np.int64, value.strides))
    elif kind != "constexpr":
        yield np.dtype(_SCALARS.get(kind) or f"{kind[0]}{int(kind.lstrip('fpiu')) // 8}").type(value)
