"""Launches in the simulator."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench import sim
from workbench.runtime import arrays
from workbench.runtime.arrays import ArrayInfo
from workbench.runtime.chips import H100
from workbench.runtime.compile.compiler import Binary
from workbench.runtime.errors import LaunchError
from workbench.runtime.launch import emulation
from workbench.runtime.launch.arguments import Argument, Shape, array_of
from workbench.runtime.launch.audit import audits
from workbench.runtime.launch.progress import Progress
from workbench.runtime.launch.run import Run, watchers
from workbench.runtime.launch.tensormap import TensorMap
from workbench.sim.machine.memory.arguments import Argument as SimArgument


@dataclass(frozen=True)
class _HostMap:
    array: np.ndarray
    box: tuple[int, ...]
    swizzle: int
    packed: int
    traversal: sim.tensormaps.Traversal


@dataclass(frozen=True)
class _Slot:
    """An array or tensor map argument, without its array."""

    geometry: ArrayInfo
    box: tuple[int, ...] | None = None
    swizzle: int = 0
    packed: int = 0
    traversal: sim.tensormaps.Traversal = sim.tensormaps.PLAIN

    def fill(self, array: object) -> np.ndarray | _HostMap:
        """The prepared geometry, at this array's address."""
        info, wanted = arrays.describe(array), self.geometry
        view = info.numpy()
        if (info.shape, info.strides, info.dtype) != (wanted.shape, wanted.strides, wanted.dtype):
            moved = info.view(wanted.shape, wanted.strides, wanted.dtype).numpy()
            (low, high), (start, end) = map(np.lib.array_utils.byte_bounds, (view, moved))
            if start < low or end > high:
                raise LaunchError(f"An array of shape {info.shape} cannot stand for the prepared {wanted.shape}.")
            view = moved
        return view if self.box is None else _HostMap(view, self.box, self.swizzle, self.packed, self.traversal)


@dataclass(frozen=True)
class Request:
    """A launch on its way to the simulator. `wb.watch(intercept=f)` shows it to `f`, which takes it by giving True."""

    binary: Binary
    label: str
    shape: Shape
    args: Sequence[SimArgument]
    options: Mapping[str, Any]


class SimLaunch:
    """One kernel, shape and set of scalars, for the simulator. It holds no array."""

    def __init__(
        self, binary: Binary, label: str, shape: Shape, arguments: Sequence[Argument], options: Mapping[str, object]
    ) -> None:
        self._binary, self._label, self._shape, self._options = binary, label, shape, options
        self._arguments: list[Argument | _Slot] = list(arguments)
        for position, argument in enumerate(arguments):
            if info := array_of(argument):
                slot = _Slot(replace(info, source=None, capsule=None))
                if isinstance(argument, TensorMap):
                    slot = _Slot(slot.geometry, argument.box, argument.swizzle, argument.packed, argument.traversal)
                self._arguments[position] = slot

    def __call__(self, *given: object) -> Run:
        count = sum(isinstance(argument, _Slot) for argument in self._arguments)
        if len(given) != count:
            raise LaunchError(f"This launch of {self._label} takes {count} arrays, not {len(given)}.")
        remaining = iter(given)
        args: list[Any] = [slot.fill(next(remaining)) if isinstance(slot, _Slot) else slot for slot in self._arguments]
        binary, shape = self._binary, self._shape
        watching = watchers.get()
        options: dict[str, Any] = {"shared_mem": shape.shared_mem, "cluster": shape.cluster, "sources": binary.sources}
        options |= {"cooperative": shape.cooperative, "registers": binary.resources.registers, "fmad": binary.fmad}
        options |= self._options
        for watcher in watching:
            options |= watcher.simulator_options
        intercept = options.pop("intercept", None)
        request = Request(binary, self._label, shape, args, options)
        if intercept and intercept(request):
            return Run(self._label, H100, None, binary.sources)
        for audit in audits:
            audit.predict(request)
            options |= audit.options(options)
        options["unset"] = options["unset"]() if "unset" in options else None
        flops, reword = options.pop("flops", 0), options.pop("reword", None)
        for position, member_bits in options.pop("structs", {}).items():
            if isinstance(args[position], np.ndarray):
                args[position] = sim.Structs(args[position], member_bits)
        progress = Progress(self._label, 0 if "progress" in options else flops)
        options.setdefault("progress", progress)
        emulation.note("the simulator")
        try:
            simulate = functools.partial(sim.run, binary.ptx, binary.entry, shape.grid, shape.block, args, **options)
            for audit in audits:
                simulate = functools.partial(audit.run, request, simulate)
            report = simulate()
        except sim.KernelFault as found:
            fault = found.reworded(reword) if reword else found
            for audit in audits:
                audit.note(self._label, fault.report, fault)
            # Code that turns the checks on for itself, as `viz.diagnose` does, is waiting for the fault.
            awaited = any(watcher.simulator_options.get("checks") for watcher in watching)
            if awaited or fault.report is None or not (audits and audits[-1].goes_on_after(fault.report)):
                raise fault from None
            report = fault.report
        finally:
            progress.close()
        run = Run(self._label, H100, report, binary.sources)
        for watcher in watching:
            watcher.runs.append(run)
        return run
