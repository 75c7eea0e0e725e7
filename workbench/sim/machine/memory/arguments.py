"""Puts a launch's arguments and the module's variables into the simulator's memory."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence

import numpy as np

from workbench.sim import ptx
from workbench.sim.faults import ArgumentError, PTXError
from workbench.sim.machine.memory import addresses, tensormaps
from workbench.sim.machine.memory.device import GlobalMemory, overlapping
from workbench.sim.machine.memory.multicast import Multicast, Replicas
from workbench.sim.machine.program import Program
from workbench.sim.machine.threads import Array
from workbench.sim.ptx.names import readable
from workbench.sim.ptx.types import DTYPES, Unsupported, literal_bits

Argument = Array | np.generic | Multicast | tensormaps.HostMap | None


def load(program: Program, args: Sequence[Argument], variables: MutableMapping[str, Array]) -> GlobalMemory:
    entry = program.entry
    if len(args) != len(entry.parameters):
        raise ArgumentError(f"{entry.name} takes {len(entry.parameters)} arguments, but was given {len(args)}.")
    memory = GlobalMemory()
    for window, variable in enumerate(program.globals, addresses.FIRST_VARIABLE):
        if variable.name not in variables:
            try:
                variables[variable.name] = _initial_bytes(program, variable)
            except (Unsupported, OverflowError) as reason:
                raise PTXError(f"The simulator cannot initialise {readable(variable.name)}: {reason}.") from None
        memory.map(window, readable(variable.name), [variables[variable.name]], constant=variable.space == "const")
    pointers = _map_arrays(memory, args, addresses.FIRST_VARIABLE + len(program.globals))

    packed = np.zeros(program.parameter_size, np.uint8)
    for position, (parameter, argument) in enumerate(zip(entry.parameters, args, strict=True)):
        if isinstance(argument, np.generic):
            raw = argument.tobytes()
        elif isinstance(argument, Multicast):
            window = max([*memory.regions, *memory.multicast]) + 1
            memory.multicast[window] = Replicas(pointers[position], len(argument.array), argument.array[0].nbytes)
            raw = addresses.start(window).to_bytes(8, "little")
        elif isinstance(argument, tensormaps.HostMap):
            raw = tensormaps.encode(argument, pointers[position])
        elif argument is None or isinstance(argument, np.ndarray):
            raw = pointers.get(position, 0).to_bytes(8, "little")
        else:
            raise ArgumentError(f"args[{position}] is a {type(argument).__name__}, not a NumPy array or scalar.")
        if len(raw) != parameter.size:
            raise ArgumentError(f"args[{position}] has {len(raw)} bytes, but its parameter has {parameter.size}.")
        packed[program.parameters[parameter] :][: len(raw)] = np.frombuffer(raw, np.uint8)
    memory.map(addresses.PARAMETERS, "the kernel's parameters", [packed], constant=True)
    return memory


def _map_arrays(memory: GlobalMemory, args: Sequence[Argument], first_window: int) -> dict[int, int]:
    """Give each array an address. Arrays that overlap share a window, so their pointers compare as they should."""
    arrays = {i: a for i, a in enumerate(getattr(a, "array", a) for a in args) if isinstance(a, np.ndarray)}
    pointers: dict[int, int] = {}
    for window, family in enumerate(sorted(map(sorted, overlapping(arrays))), first_window):
        first = arrays[family[0]]
        name = f"args[{family[0]}] ({first.dtype}, shape {first.shape})"
        pointers.update(zip(family, memory.map(window, name, [arrays[i] for i in family]), strict=True))
    return pointers


def _initial_bytes(program: Program, variable: ptx.Variable) -> Array:
    values = np.zeros(variable.size // ptx.type_bytes(variable.type), DTYPES[variable.type])
    for i, item in enumerate(variable.initial):
        if isinstance(item, ptx.Number):
            values[i] = literal_bits(item, variable.type)[0]
        elif isinstance(item, ptx.Name):
            address = program.symbol_address(item.text) + item.offset
            values[i] = address if item.byte is None else address >> 8 * item.byte & 255
    return values.view(np.uint8)
