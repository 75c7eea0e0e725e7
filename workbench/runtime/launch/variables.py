"""`kernel.variables`: a source's `__device__` and `__constant__` variables, as Python reads and sets them."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from workbench.runtime import arrays
from workbench.runtime.arrays import devices
from workbench.runtime.arrays.types import Array
from workbench.runtime.compile import pointees, symbols
from workbench.runtime.compile.compiler import Binary
from workbench.runtime.compile.sources import Unit
from workbench.runtime.errors import LaunchError
from workbench.runtime.launch.modules import Load, Module
from workbench.runtime.launch.written import written_variables
from workbench.sim import ptx

Result = TypeVar("Result")


class Variables(Mapping[str, np.ndarray]):
    """Reading one gives a NumPy copy that cannot be written. Assigning sets it, as `cudaMemcpyToSymbol` does."""

    def __init__(self, module: Module, binary: Binary, unit: Unit | None, defines: Mapping[str, str]) -> None:
        self._module, self._binary, self._unit, self._defines = module, binary, unit, defines
        self.symbols = symbols.declared(binary.ptx, [*unit.written.values(), *defines.values()] if unit else None)
        self._types: dict[str, tuple[np.dtype, tuple[int, ...]] | None] = {}
        self._const: set[str] = set()
        self._left_to_host: dict[str, dict[str, tuple[str, str]]] = {}
        module.note(binary, self.symbols)

    def __iter__(self) -> Iterator[str]:
        return iter(self.symbols)

    def __len__(self) -> int:
        return len(self.symbols)

    def __contains__(self, name: object) -> bool:
        return name in self.symbols

    def __repr__(self) -> str:
        return f"<Variables: {', '.join(self) or 'none'}>"

    def __getitem__(self, name: str) -> np.ndarray:
        values = self._typed(name).copy()
        values.flags.writeable = False  # or `variables["x"][0] = 1` would do nothing, and say nothing
        return values

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        """A number fills the variable. An array sets its first elements, or of a struct its first bytes."""
        target = self._typed(name)
        if name in self._const:
            raise LaunchError(f"{name} is const, so its value may be compiled in. Declare it `__constant__` instead.")
        given = devices.to_host(cast(Array, values)) if arrays.kind_of(values) else np.asarray(values)
        if self._types[name] is None or given.dtype == np.uint8 != target.dtype or given.dtype.names:
            if not (arrays.kind_of(values) or isinstance(values, np.generic)):
                raise LaunchError(f"The type of {name} is not NumPy's: give its bytes as a NumPy array or scalar.")
            target, given = target.reshape(-1).view(np.uint8), np.frombuffer(given.tobytes(), np.uint8)
        with np.errstate(invalid="ignore"):
            converted = given.astype(target.dtype) if given.dtype.kind in "biufV" else None
        if converted is None or (target.dtype.kind in "biu" and not np.array_equal(converted, given)):
            raise LaunchError(f"{name} holds {target.dtype}, which cannot hold these values of {given.dtype}.")
        if given.size > target.size or (given.ndim > 1 and target.ndim > 1 and given.shape[1:] != target.shape[1:]):
            raise LaunchError(
                f"{name} has shape {target.shape} of {target.dtype}, so shape {given.shape} does not fit."
            )
        target.reshape(-1)[: given.size if given.ndim else None] = converted.reshape(-1)
        self._module.set_from_python(self.symbols[name])

    def in_place(self, name: str) -> np.ndarray:
        """The simulator's own copy of a variable, for a library that hands out pointers to it. It counts as set."""
        values = self._typed(name)
        self._module.set_from_python(self.symbols[name])
        return values

    def _typed(self, name: str) -> np.ndarray:
        """The variable itself, brought to the host."""
        if name not in self.symbols:
            raise KeyError(f"The source has no variable {name}. It has: {', '.join(self) or 'none'}.")
        self._module.move_to(None)
        data = self._module.bytes_of(self._binary, self.symbols[name])
        if name not in self._types:
            pointer = symbols.pointer_type(self._unit, name, self._binary.arch, self._defines) if self._unit else ""
            if pointees.points_to_const(pointer):
                self._const.add(name)
            found = pointees.array_type(pointer)
            self._types[name] = found if found and found[0].itemsize * math.prod(found[1]) == data.size else None
        dtype, shape = self._types[name] or (np.dtype(np.uint8), data.shape)
        return data.view(dtype).reshape(shape)

    def around(self, launch: Callable[..., Result], binary: Binary, home: Load | None) -> Callable[..., Result]:
        """The same launch, with the values brought to where it runs. A GPU cannot fault on `unset`, so it refuses."""

        def launch_with_variables(*given: object) -> Result:
            if home and (unset := self.unset(binary)):
                raise LaunchError(" ".join(next(iter(unset.values()))))
            self._module.move_to(home)
            return launch(*given)

        return launch_with_variables

    def unset(self, binary: Binary) -> dict[str, tuple[str, str]]:
        """For each variable that the kernel names, and that only host code would have set: the fault, and its cure."""
        if binary.arch not in self._left_to_host:
            self._left_to_host[binary.arch] = self._find_unset(binary)
        return {s: reason for s, reason in self._left_to_host[binary.arch].items() if s not in self._module.written}

    def _find_unset(self, binary: Binary) -> dict[str, tuple[str, str]]:
        places = {name: place for name in self if self._unit and (place := symbols.set_by_host(self._unit, name))}
        if not places:
            return {}
        module = ptx.parse(binary.ptx)
        self._module.written |= written_variables(module)
        functions = (f for f in module.functions.values() if f.name == binary.entry or not f.is_entry)
        named = {name for f in functions for instruction in f.body or () for name in ptx.named(instruction.operands)}
        return {
            symbol: (
                f"Only host code sets {name}, at {place}, and host code is not run.",
                f'Set it from Python before the launch: `kernel.variables["{name}"] = values`.',
            )
            for name, place in places.items()
            if (symbol := self.symbols[name]) in named and not module.scope.variables[symbol].initial
        }
