"""What Triton calls to load a compiled kernel, and to launch it."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from triton.compiler import ASTSource
from triton.runtime import _allocation

from workbench.frontends import cubins, launches
from workbench.frontends.triton import arguments, autotune, cures, lines, promotion
from workbench.runtime import Kernel
from workbench.sim import KernelFault, KernelWarning, warn

Hook = Callable[[object], None] | None


class Function:
    """What Triton holds in place of a `CUfunction`. It is given the cubin first, and then its other files."""

    def __init__(self, name: str, cubin: bytes) -> None:
        self.name, self.cubin, self.ptx, self.ir = name, cubin, "", ""
        self.resources = cubins.resources(cubin, name)
        self.kernel = functools.cache(self._kernel)

    @staticmethod
    def read_files(module: object, function: object, name: str, files: Mapping[str, str], key: str) -> None:
        if isinstance(function, Function) and not function.ptx:
            paths = {Path(path).suffix: Path(path) for path in files.values()}
            function.ptx = paths[".ptx"].read_text()
            function.ir = paths[".ttgir"].read_text() if ".ttgir" in paths else ""

    def _kernel(self, fmad: bool) -> Kernel:
        ptx, sources = lines.with_callers(promotion.with_waits(self.ptx), self.ir)
        barriers = 1 + max(map(int, re.findall(r"\bbar(?:rier)?\.(?:sync|arrive)\S*\s+(\d+)", ptx)), default=-1)
        used = replace(self.resources, barriers=barriers)
        return launches.load(ptx, self.name, sources=sources, cubin=self.cubin, resources=used, fmad=fmad)


class Launcher:
    def __init__(self, source: ASTSource, metadata: SimpleNamespace) -> None:
        self._signature, self._metadata = source.signature, metadata
        self._gluon = isinstance(source, ASTSource) and source.fn.is_gluon()

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        function: Function,
        packed_metadata: object,
        launch_metadata: object,
        enter_hook: Hook,
        exit_hook: Hook,
        *args: object,
    ) -> None:
        if enter_hook is not None:
            enter_hook(launch_metadata)
        if x * y * z:
            self._launch(function, (x * self._metadata.num_ctas, y, z), args)
        if exit_hook is not None:
            exit_hook(launch_metadata)

    def _launch(self, function: Function, grid: tuple[int, int, int], args: tuple[object, ...]) -> None:
        meta = self._metadata
        kernel = function.kernel(meta.enable_fp_fusion)
        named = arguments.parameters(self._signature, args, getattr(meta, "tensordesc_meta", None) or ())
        if meta.global_scratch_size and isinstance(_allocation._allocator.get(), _allocation.NullAllocator):
            warn(f"On a GPU, {function.name} would fail for want of `triton.set_allocator`.", KernelWarning)
        for name, size in (("the descriptors", meta.global_scratch_size), ("the profile", meta.profile_scratch_size)):
            named.append((f"Triton's memory for {name}", np.zeros(math.prod(grid) * size, np.uint8) if size else None))
        names, values = zip(*named, strict=True)
        if len(values) != (wanted := len(kernel.binary.signature.parameters)):
            raise TypeError(f"Triton gave {function.name} {wanted} parameters, and its arguments make {len(values)}.")
        trial = autotune.trial.get()

        def reword(fault: KernelFault) -> tuple[str, str]:
            summary, cure = cures.reworded(fault, self._gluon)
            summary = re.sub(r"\bargs\[(\d+)\]", lambda match: names[int(match[1])], summary)
            return summary + f"\nThat is with autotune's configuration {trial}." * (trial is not None), cure

        has_addresses = "tt.int_to_ptr" in function.ir or any(isinstance(value, arguments.Address) for value in values)
        launches.launch(
            kernel,
            grid,
            32 * meta.num_warps,
            values,
            meta.shared,
            cluster=meta.num_ctas if meta.num_ctas > 1 else None,
            cooperative=meta.launch_cooperative_grid,
            overlap=meta.launch_pdl,
            host_addresses=has_addresses,
            reword=reword,
        )
