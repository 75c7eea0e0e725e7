"""C functions for Arm, called on NumPy arrays."""

import contextlib
import ctypes
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from workbench.runtime.arm import counts, crashes, debugger, machines, process, prototypes, steps, toolchain
from workbench.runtime.arm.listing import CALLER, Listing
from workbench.runtime.compile import sources
from workbench.runtime.errors import CompileError
from workbench.runtime.launch import emulation
from workbench.runtime.launch.progress import FLOPS_A_SECOND, Progress
from workbench.runtime.launch.run import watchers
from workbench.runtime.parameters import Argument, Prototype
from workbench.sim import KernelFault, overlapping
from workbench.toolchain import zig

QEMU_FLOPS_A_SECOND = 1e8
"""Roughly, for saying beforehand that a call will be long."""

_PROBES = {"count": counts.probed, "step": steps.probed}


class Options(TypedDict, total=False):
    """Where and for how long a call runs. `flops` lets it say beforehand that it will be long."""

    svl: int | None
    cpu: str | None
    vl: int | None
    timeout: float | None
    flops: float


@dataclass(frozen=True, repr=False)
class Run:
    """A call that has finished. `value` is what the function returned."""

    name: str
    machine: machines.Machine
    value: float | None = None

    @property
    def where(self) -> str:
        return self.machine.where

    @property
    def simulated(self) -> bool:
        return bool(self.machine.emulator)

    def __repr__(self) -> str:
        return f"{self.name} {'ran' if self.value is None else f'returned {self.value}'} on {self.where}"


class Library:
    """A C source with the ACLE's intrinsics, compiled once for every vector length. `library["name"]` is a `Function`.

    A path also brings the headers beside it. `options` go to clang, after -O2 and the -mcpu of an Apple M4's SME.
    """

    def __init__(self, source: str | Path, options: Sequence[str] = (), filename: str = "source.c") -> None:
        self._unit = sources.gather(source, sources.name_of(source, filename), options, flat=True)
        self.sources: Mapping[str, str] = self._unit.written
        self._listings: dict[str, Listing] = {}
        self._binaries: dict[tuple[str, str], bytes] = {}
        self.warnings: list[str] = []
        self.system = "macos" if sys.platform == "darwin" else "linux"
        self._found = prototypes.find(toolchain.functions(self._unit, self.system))
        self.binary(self.system)

    @property
    def names(self) -> list[str]:
        """The functions that Python can call."""
        return [name for name, found in self._found.items() if not isinstance(found, str)]

    @property
    def refused(self) -> dict[str, str]:
        """Why it cannot call the others that are not static."""
        return {name: found for name, found in self._found.items() if isinstance(found, str)}

    def __getitem__(self, name: str) -> "Function":
        found = self._found.get(name, f"Leaving out static ones, the source has: {', '.join(self.names) or 'none'}.")
        if isinstance(found, str):
            raise CompileError(f"Python cannot call `{name}`. {found}")
        return Function(self, found)

    def listing(self, system: str | None = None) -> Listing:
        """The assembly, for "linux" or "macos"."""
        system = system or self.system
        if system not in self._listings:
            callers = prototypes.callers(found for found in self._found.values() if not isinstance(found, str))
            try:
                assembly, self.warnings = toolchain.assemble(self._unit, callers, system)
            except CompileError:
                toolchain.assemble(self._unit, "", system)  # Alone, the source gives errors in its own terms.
                raise
            self._listings[system] = Listing(assembly, system)
        return self._listings[system]

    def binary(self, system: str, kind: str = "none") -> bytes:
        """The program with no probes ("none"), with those to "count" or to "step"; or the shared "library"."""
        if (system, kind) not in self._binaries:
            listing, is_library = self.listing(system), kind == "library"
            if kind in _PROBES:
                assembly = _PROBES[kind](listing)
            else:
                assembly = listing.rewritten(lambda _: ("", ""), for_qemu=not is_library)
            self._binaries[system, kind] = toolchain.link(assembly, system, library=is_library)
        return self._binaries[system, kind]


class Function:
    """One function of a `Library`, to call, count, step or debug.

    Takes C-contiguous NumPy arrays for pointers, which it writes in place, and numbers.

    A call, `count` and `steps` take `svl`, `cpu` and `vl`, as `arm.machine` does, and `timeout` in seconds. They run in
    a process of their own: a crash raises `KernelFault`, and leaves the arrays as they were.
    """

    def __init__(self, library: Library, prototype: Prototype) -> None:
        self.library, self.name, self._prototype = library, prototype.name, prototype

    def __repr__(self) -> str:
        return f"<Arm function {self._prototype}>"

    @property
    def assembly(self) -> str:
        """Its code, and that of the source's functions that it calls."""
        listing = self.library.listing()
        return listing.text(listing.reached_from(self.name))

    def __call__(self, *args: Argument, **options: Unpack[Options]) -> Run:
        with self._finished("none", args, **options) as (run, _):
            return run

    def count(self, *args: Argument, **options: Unpack[Options]) -> counts.Counts:
        """Calls it, and counts every instruction that it executes."""
        with self._finished("count", args, **options) as (run, area):
            listing = self.library.listing(run.machine.system)
            return counts.Counts(listing, area.view("<i8"), self.name, run.machine, self.library.sources)

    def steps(self, *args: Argument, first: int = 0, limit: int = 256, **options: Unpack[Options]) -> steps.Steps:
        """Calls it, and keeps the machine's state around `limit` of its outer products, from number `first` on."""
        with self._finished("step", args, window=(first, limit), **options) as (run, area):
            return steps.Steps(self.library.listing(run.machine.system), area, run.where)

    def copies(self, *args: Argument) -> tuple[Argument, ...]:
        """The checked arguments of a call, with each array copied. Copies overlap as their originals do."""
        self._prototype.values(args)
        arrays, copies = {i: arg for i, arg in enumerate(args) if isinstance(arg, np.ndarray)}, list(args)
        for group in overlapping(arrays):
            starts = {i: arrays[i].ctypes.data - arrays[group[0]].ctypes.data for i in group}
            memory = np.empty(max(start + arrays[i].nbytes for i, start in starts.items()), np.uint8)
            for i, start in starts.items():
                copies[i] = copy = np.ndarray(arrays[i].shape, arrays[i].dtype, memory, start)
                copy[...] = arrays[i]
        return tuple(copies)

    def in_process(self, *args: Argument) -> Run:
        """Calls it directly on this processor, with no copies. This is the call to time; a crash would end Python."""
        machine = machines.machine(cpu="native")
        slots = (ctypes.c_char * 8 * (1 + len(args)))()
        for slot, value in zip(slots[1:], self._prototype.values(args), strict=True):
            slot.raw = bytes(value)
        getattr(zig.load_library(self.library.binary(machine.system, "library"), "sme"), CALLER + self.name)(slots)
        return self._announced(machine, slots[0].raw)

    def gdb(self, *args: Argument, commands: Sequence[str], svl: int | None = None) -> str:
        """Runs to the function's start in QEMU, gives GDB the `commands`, and returns what it printed."""
        with self._paused(args, svl) as command:
            return debugger.transcript(command, commands)

    @contextlib.contextmanager
    def debug(self, *args: Argument, svl: int | None = None) -> Iterator[str]:
        """Inside the block QEMU waits, on copies of the arrays. Yields the GDB command to paste into a terminal."""
        with self._paused(args, svl) as command:
            yield shlex.join(command)

    @contextlib.contextmanager
    def _paused(self, args: Sequence[Argument], svl: int | None) -> Iterator[list[str]]:
        machine, program = machines.machine(svl, "sme"), self.library.binary("linux")
        with (
            process.prepared(self.library.names.index(self.name), self._arguments(args)) as call,
            debugger.paused(call, program, machine, self.name, self.library.sources) as command,
        ):
            yield command

    def _arguments(self, args: Sequence[Argument]) -> list[process.Placed | bytes]:
        values = zip(self._prototype.values(args), args, self._prototype.parameters, strict=True)
        return [
            process.Placed(each.name, np.asarray(arg), not each.is_const) if each.is_pointer else bytes(value)
            for value, arg, each in values
        ]

    @contextlib.contextmanager
    def _finished(
        self,
        probes: str,
        args: Sequence[Argument],
        *,
        svl: int | None = None,
        cpu: str | None = None,
        vl: int | None = None,
        timeout: float | None = None,
        flops: float = 0,
        window: tuple[int, int] = (0, 0),
    ) -> Iterator[tuple[Run, np.ndarray]]:
        """Makes the call, and yields what its probes left."""
        arguments, machine = self._arguments(args), machines.machine(svl, cpu, vl)
        program, listing = self.library.binary(machine.system, probes), self.library.listing(machine.system)
        header = steps.area_header(machine.svl, *window) if probes == "step" else None
        size = 8 * len(listing.instructions) * (probes == "count") if header is None else int(header[-1])
        progress = Progress(self.name, flops * FLOPS_A_SECOND / QEMU_FLOPS_A_SECOND) if machine.emulator else None
        with process.prepared(self.library.names.index(self.name), arguments, size) as call:
            if header is not None:
                call.probe_area[: header.nbytes] = header.view(np.uint8)
            try:
                status = call.run(program, machine, timeout, lambda: progress(0, 1) if progress else None)
            finally:
                if progress:
                    progress.close()
            print(call.output, end="")
            if fault := crashes.explain(call, status, listing, self.name, machine, self.library.sources):
                located = call.reply["finished"] and call.written_before() and self._underrun(args, machine, timeout)
                raise located or fault
            call.copy_back()
            yield self._announced(machine, call.reply["values"][:1].tobytes()), call.probe_area

    def _underrun(
        self, args: Sequence[Argument], machine: machines.Machine, timeout: float | None
    ) -> KernelFault | None:
        """A write before an array raised no signal. Call again with the guards there, to learn its instruction."""
        library = self.library
        with process.prepared(library.names.index(self.name), self._arguments(args), guard_starts=True) as call:
            status = call.run(library.binary(machine.system), machine, timeout, lambda: None)
            fault = crashes.explain(call, status, library.listing(machine.system), self.name, machine, library.sources)
        return fault if fault and fault.kind == "out-of-bounds" else None

    def _announced(self, machine: machines.Machine, result: bytes) -> Run:
        dtype = self._prototype.result
        run = Run(self.name, machine, None if dtype is None else np.frombuffer(result, dtype, 1)[0].item())
        if run.simulated:
            emulation.note("QEMU")
        for watcher in watchers.get():
            watcher.runs.append(run)  # type: ignore[arg-type]
        return run
