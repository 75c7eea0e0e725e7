"""`Kernel`: CUDA source in, and launches out, on a GPU or in the simulator."""

import functools
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.runtime import arrays, chips, driver
from workbench.runtime.arrays import devices
from workbench.runtime.arrays.autograd import TrackedLaunch
from workbench.runtime.chips import H100, Chip
from workbench.runtime.compile import compiler, diagnostics, layouts, listings, symbols, unassembled
from workbench.runtime.compile.compiler import Binary
from workbench.runtime.compile.diagnostics import Resources
from workbench.runtime.compile.pointees import check_elements, points_to_struct
from workbench.runtime.compile.registers import estimated_registers
from workbench.runtime.compile.sources import Sources, gather, name_of
from workbench.runtime.errors import CompileError, LaunchError, PerformanceWarning
from workbench.runtime.launch import arguments, limits, modules, source_log
from workbench.runtime.launch.arguments import Argument, Dims, Shape
from workbench.runtime.launch.gpu_launch import GpuLaunch, Stream
from workbench.runtime.launch.run import Run
from workbench.runtime.launch.sim_launch import SimLaunch
from workbench.runtime.launch.variables import Variables
from workbench.runtime.launch.written import written_parameters
from workbench.sim import refuses_briefly, warn

Launch = Callable[..., Run]

_REMEMBERED_LAUNCHES = 128


class Kernel:
    """A compiled CUDA kernel. Its arrays decide where it runs: GPU arrays on their GPU, host arrays in the simulator.

    `source` is CUDA C++ text, or the `Path` of a file. `name` is as C++ writes it: `"scale"`, `"ns::gemm<128, 64>"`.
    With `arch=None` the kernel is portable: it is built for whichever chip it is launched on. `defines` become
    macros, `headers` maps a name in `#include` to its text, and `options` are NVRTC's. `label` names the
    launches in profiles; by default it is the name and the defines. `shares` is a kernel of the same source whose
    `variables` this one gets. Kernels of one source that give the same names as `among` are compiled together, once.
    """

    @refuses_briefly
    def __init__(
        self,
        source: str | Path,
        name: str,
        arch: str | None = None,
        defines: Mapping[str, object] | None = None,
        *,
        include_dirs: Sequence[str | Path] = (),
        headers: Mapping[str, str] | None = None,
        options: Sequence[str] = (),
        filename: str | None = None,
        label: str | None = None,
        shares: "Kernel | None" = None,
        among: Sequence[str] = (),
    ) -> None:
        if arch is not None and chips.parse_arch(arch)[0] < 80:
            raise ValueError(f"The target must be sm_80 or later, not {arch}.")
        self._defines = {
            macro: str(int(value) if isinstance(value, bool | np.bool_) else value).replace("\n", "\\\n")
            for macro, value in (defines or {}).items()
        }
        self._unit = gather(source, filename or name_of(source, "kernel.cu"), options, include_dirs, headers)
        folders = [source.parent, *include_dirs] if isinstance(source, Path) else include_dirs
        self._from_text = functools.partial(
            Kernel, include_dirs=folders, headers=headers, options=options, filename=self._unit.main, label=label
        )
        self._among = tuple(among)
        self._binaries: dict[str, Binary] = {}
        self._launches: dict[Hashable, Launch] = {}
        self._constants: dict[tuple[str, ...], tuple[int, ...]] = {}
        settings = ", ".join(f"{macro}={value}" for macro, value in self._defines.items())
        self.name, self.arch, self.label = name, arch, label or (f"{name}[{settings}]" if settings else name)
        self.binary = self._build(arch or devices.chip().target)
        """The build that `ptx`, `sass` and `resources` show: for `arch`, or else for this machine's chip."""
        self._made_from: Hashable = (arch, *self._defines.items(), *self._unit.linked.items(), *self._unit.options)
        if shares and shares._made_from != self._made_from:
            raise ValueError(f"{name} cannot share the variables of {shares.name}, whose source or options differ.")
        self._module: modules.Module = shares._module if shares else modules.join(self._made_from, name)
        self._module.kernels.add(name)

    @functools.cached_property
    def variables(self) -> Variables:
        """The source's `__device__` and `__constant__` variables, by name: `kernel.variables["scale"] = 2`.

        Kernels of one source and options share them while they exist together. A second `Kernel` of the same name
        starts with fresh ones, which the kernels made after it share.
        """
        return Variables(self._module, self.binary, getattr(self, "_unit", None), self._defines)

    @refuses_briefly
    def constants(self, *names: str) -> tuple[int, ...]:
        """The values of the source's integer constants or macros, so that a launch need not repeat them.

        threads, shared = kernel.constants("THREADS", "SHARED_BYTES")
        """
        if not hasattr(self, "_unit"):
            raise CompileError(f"{self.name} came as PTX, which keeps no constants.")
        if names not in self._constants:
            self._constants[names] = symbols.constants(self._unit, names, self.binary.arch, self._defines)
        return self._constants[names]

    @refuses_briefly
    def edited(self, old: str, new: str) -> "Kernel":
        """A new kernel, of this one's source with each `old` replaced by `new`. Headers stay as they are.

        viz.diagnose(kernel.edited("__syncthreads();", ""), grid, block, args)
        """
        if not hasattr(self, "_unit"):
            raise CompileError(f"{self.name} came as PTX, and has no source to edit.")
        text = self._unit.written[self._unit.main]
        if old not in text:
            raise ValueError(f"The source of {self.name} has no `{old}` to replace.")
        return self._from_text(text.replace(old, new), self.name, self.arch, self._defines)

    @staticmethod
    def from_ptx(
        ptx: str, name: str, *, sources: Mapping[str, str] | None = None, label: str | None = None
    ) -> "Kernel":
        """A kernel from PTX text, such as Triton's. `sources` has the text of the files that its `.file` lines name."""
        return _PtxKernel(ptx, name, sources or {}, label)

    def _build(self, target: str) -> Binary:
        if target not in self._binaries:
            binary = compiler.compile_unit(self._unit, self.name, target, self._defines, self._among)
            self._binaries[target] = binary = binary if binary.cubin else unassembled.vetted(binary, self._unit)
            for note in diagnostics.notes(binary.log, binary.entry):
                warn(f"{self.label}: {note}", PerformanceWarning)
        return self._binaries[target]

    def _structs(self, binary: Binary) -> dict[int, Callable[[], np.ndarray | None]]:
        """For each pointer to a struct, what finds its padding. Few launches need to know."""
        return {
            position: functools.cache(
                functools.partial(layouts.member_bits, self._unit, self.name, binary.arch, self._defines, position)
            )
            for position, declared in enumerate(binary.parameter_types)
            if points_to_struct(declared)
        }

    def _padded(self, binary: Binary) -> Callable[[], list[np.ndarray]] | None:
        """What finds the kernel's variables that are structs with padding."""
        if not binary.parameter_types:  # it came as PTX
            return None
        return functools.cache(functools.partial(layouts.padded, self._unit, self.name, binary.arch, self._defines))

    def binary_for(self, chip: Chip) -> Binary:
        """The build that runs on this chip."""
        if not chip.can_run(self.arch):
            raise LaunchError(
                f"{self.name} is written for {self.arch or 'sm_80 and later'}, which {chip.name} ({chip.target}) "
                "cannot run. To simulate it, pass host arrays: `wb.to_host(array)`."
            )
        if self.arch and (chip.simulated or chips.parse_arch(self.arch)[0] == chip.capability):
            return self.binary
        return self._build(chip.target)

    @property
    def assembled(self) -> Binary:
        """`binary`, with its machine code. PTX that came as text is assembled only when that is asked for."""
        return self.binary if self.binary.cubin else compiler.assemble(self.binary)

    @property
    def filename(self) -> str:
        return next(iter(self.binary.sources), "")

    @property
    def source(self) -> str:
        return self.binary.sources.get(self.filename, "")

    @property
    def ptx(self) -> str:
        return self.binary.ptx

    @property
    def sass(self) -> str:
        """The machine code, one instruction or label a line."""
        return "\n".join(line.text for line in listings.sass_body(self.assembled.listing, self.binary.entry))

    @property
    def resources(self) -> Resources:
        """Registers, spills and static shared memory. Under clang, the registers are an estimate."""
        if self._assembles:
            return self.assembled.resources
        registers = estimated_registers(self.binary.ptx, self.binary.entry)
        return replace(self.binary.resources, registers=registers, estimated=True)

    @property
    def _assembles(self) -> bool:
        return bool(self.binary.cubin) or not self.binary.reported

    @property
    def notes(self) -> list[str]:
        """What the assembler gave up, such as the overlap of wgmma instructions. Empty under clang."""
        return diagnostics.notes(self.assembled.log, self.binary.entry) if self._assembles else []

    def __repr__(self) -> str:
        return f"<Kernel {self.label} for {self.binary.arch}{f': {self.resources}' if self.binary.cubin else ''}>"

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_launches": {}}

    def __call__(self, grid: Dims, block: Dims, args: Sequence[object], shared_mem: int = 0, **options: Any) -> Run:
        """Launch the kernel, which writes its arrays in place. `prepare` lists the options."""
        key: Hashable
        try:
            keys, given = arguments.fingerprint(args)
            key = (grid, block, shared_mem, keys, *options.items())
            launch: Launch | None = self._launches.get(key)
        except TypeError:  # A list where a tuple would do, or an argument for `prepare` to refuse.
            key = launch = None
        if launch is None:
            bound = arguments.bind(self.name, self.binary.signature.parameters, args)
            infos = [info for info in map(arguments.array_of, bound) if info]
            given = [info.source for info in infos]
            launch = self.prepare(grid, block, bound, shared_mem, **options)
            if key and arrays.common_device(infos) is not None:
                if len(self._launches) >= _REMEMBERED_LAUNCHES:
                    self._launches.clear()
                self._launches[key] = launch
        return launch(*given)

    @refuses_briefly
    def prepare(
        self,
        grid: Dims,
        block: Dims,
        args: Sequence[object],
        shared_mem: int = 0,
        *,
        cluster: Dims | None = None,
        cooperative: bool = False,
        overlap: bool = False,
        chip: Chip | None = None,
        stream: Stream | None = None,
        **simulator_options: object,
    ) -> Launch:
        """Check and pack a launch once, to repeat it at little cost on other arrays.

        The result takes one array for each array or tensor map in `args`, in order, and uses only their addresses.
        On a GPU it checks nothing about them: `runtime.geometry` gives the key under which to keep it.

        `cluster` is the cluster's shape in blocks. `overlap` lets the kernel start before the previous one in its
        stream ends (programmatic dependent launch), so it must run `griddepcontrol.wait` before it touches memory.
        A `cooperative` launch may use `grid.sync()`, and is refused unless all its blocks fit on the chip at once.
        `chip` says where to run when no argument is an array, as with a struct of addresses.
        `stream` is a torch or CuPy stream, or a handle, in place of the current one.
        `flops`, the launch's tensor-core work, lets a long simulation say so before it starts.
        Other options go to `sim.run`.
        """
        shape = arguments.shape(grid, block, shared_mem, cluster, cooperative)
        bound = arguments.bind(self.name, self.binary.signature.parameters, args)
        infos = [info for info in map(arguments.array_of, bound) if info]
        device = arrays.common_device(infos) if infos or chip is None else chip.device
        if chip and chip.device != device:
            raise LaunchError(f"`chip` says {chip.where}, but the arrays of {self.name} are elsewhere.")
        chip = H100 if device is None else driver.gpus()[device]
        binary = self.binary_for(chip)
        if binary is not self.binary:  # `__CUDA_ARCH__` can change a parameter's type.
            bound = arguments.bind(self.name, binary.signature.parameters, bound)
        shape = limits.fitted(self.name, binary, chip, shape)
        # A plan's arguments are descriptions with no array behind them. Its function has checked the arrays itself.
        kinds = {arrays.kind_of(info.source) for info in infos} - {None}
        if kinds:
            check_elements(self.name, binary.parameter_types, bound)
        overlap = overlap and chips.parse_arch(binary.arch)[0] >= 90  # Older cards run launches one by one.
        if device is None:
            launch = self._in_simulator(binary, shape, bound, {"overlap": overlap} | simulator_options)
        elif refused := sorted(simulator_options.keys() - {"progress", "flops"}):
            raise LaunchError(f"A GPU launch has no option {', '.join(refused)}. The simulator's need host arrays.")
        else:
            launch = self._on_gpu(binary, chip, shape, bound, overlap, stream)
        if "torch" in kinds or (kinds and device is None):
            positions = [position for position, argument in enumerate(bound) if arguments.array_of(argument)]
            return TrackedLaunch(launch, self.label, functools.partial(_written, binary, positions))
        return launch

    def _in_simulator(self, binary: Binary, shape: Shape, bound: list[Argument], options: dict[str, object]) -> Launch:
        unset = functools.partial(self.variables.unset, binary)
        state: dict[str, object] = {"variables": self._module.arrays, "unset": unset, "structs": self._structs(binary)}
        state["frames"] = diagnostics.unbounded_frames(binary.log, binary.entry)
        state["padded"] = self._padded(binary)
        launch = SimLaunch(binary, self.label, shape, bound, state | options)
        return self.variables.around(launch, binary, None) if self.variables else launch

    def _on_gpu(
        self, binary: Binary, chip: Chip, shape: Shape, bound: list[Argument], overlap: bool, stream: Stream | None
    ) -> Launch:
        assert chip.device is not None
        source_log.note(binary)
        if any(isinstance(argument, arguments.Multicast) for argument in bound):
            raise LaunchError("A multicast address exists only in the simulator. Pass host arrays with it.")
        home = None
        if symbols.any_used(binary.ptx, self.variables.symbols.values()):
            home = self._module.load(binary, chip.device, self.variables.symbols)
            function = driver.function_in(home.handle, binary.entry, chip.device)
        else:
            function = driver.function(binary.image, binary.entry, chip.device)
        launch = GpuLaunch(function, chip, self.label, shape, binary.signature.parameters, bound, overlap, stream)
        return self.variables.around(launch, binary, home) if home else launch

    def resident_blocks(self, chip: Chip, block: Dims, shared_mem: int = 0, cluster: Dims | None = None) -> int:
        """How many blocks a chip holds at once: the grid of a persistent kernel. Clusters can leave SMs unused."""
        shape = arguments.shape(1, block, shared_mem, cluster)
        return limits.resident_blocks(self.name, self.binary_for(chip), chip, shape)


def _written(binary: Binary, positions: Sequence[int]) -> list[bool]:
    written = written_parameters(binary.ptx, binary.entry)
    return [written[position] for position in positions]


class _PtxKernel(Kernel):
    def __init__(self, ptx: str, name: str, texts: Mapping[str, str], label: str | None) -> None:
        target = re.search(r"^[ \t]*\.target\s+(sm_\d{2,3}[af]?)\b", ptx, re.MULTILINE)
        if not target:
            raise CompileError("This is not PTX: it has no line such as `.target sm_90a`.")
        self.name, self.arch, self.label = name, target[1], label or name
        self.binary = Binary(name, target[1], ptx.removeprefix("\ufeff").rstrip("\0"), b"", "", Sources(texts))
        self._launches, self._defines, self._made_from, self._module = {}, {}, ptx, modules.join(ptx, name)
        _ = self.binary.signature  # Refuses a wrong name now.

    def _build(self, target: str) -> Binary:
        return self.binary  # The driver assembles PTX for the GPU at hand.
