"""Puts a launch's arguments and the module's variables into the simulator's memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.sim.faults import ArgumentError
from workbench.sim.machine.memory import addresses, tensormaps, variables
from workbench.sim.machine.memory.allocations import DEVICE
from workbench.sim.machine.memory.device import GlobalMemory
from workbench.sim.machine.memory.multicast import Multicast, Replicas
from workbench.sim.machine.memory.structs import Structs
from workbench.sim.machine.memory.views import overlapping
from workbench.sim.machine.program import Program
from workbench.sim.machine.threads import Array
from workbench.sim.ptx.names import readable

Argument = Array | np.generic | Multicast | Structs | tensormaps.HostMap | None


def load(program: Program, args: Sequence[Argument], values: variables.Variables, checked: bool) -> GlobalMemory:
    entry = program.entry
    if len(args) != len(entry.parameters):
        raise ArgumentError(f"{entry.name} takes {len(entry.parameters)} arguments, but was given {len(args)}.")
    memory = GlobalMemory(readable(entry.name), checked)
    memory.variables = {v.name: variables.address(v, program.module, values) for v in program.globals}
    pointers = _map_arrays(memory, args)

    packed = np.zeros(program.parameter_size, np.uint8)
    for position, (parameter, argument) in enumerate(zip(entry.parameters, args, strict=True)):
        if isinstance(argument, np.generic):
            raw = argument.tobytes()
            if DEVICE.was_given(int.from_bytes(raw, "little") >> addresses.WINDOW_BITS):
                memory.arguments[position] = None
        elif isinstance(argument, Multicast):
            window = addresses.FIRST_MULTICAST + len(memory.multicast)
            memory.multicast[window] = Replicas(pointers[position], len(argument.array), argument.array[0].nbytes)
            raw = addresses.start(window).to_bytes(8, "little")
        elif isinstance(argument, tensormaps.HostMap):
            raw = tensormaps.encode(argument, pointers[position])
            if parameter.size == 8:  # by pointer, to a copy that lasts as long as the launch
                copy = np.frombuffer(raw, np.uint8).copy()
                copy.flags.writeable = False
                address, view = memory.expose(copy, f"args[{position}] (a tensor map)")
                raw, memory.arguments[position] = address.to_bytes(8, "little"), [view]
        elif isinstance(argument, Structs):
            raw = pointers[position].to_bytes(8, "little")
            memory.structs.append((pointers[position], argument.array.nbytes, argument.member_bits))
        elif argument is None or isinstance(argument, np.ndarray):
            raw = pointers.get(position, 0).to_bytes(8, "little")
        else:
            raise ArgumentError(f"args[{position}] is a {type(argument).__name__}, not a NumPy array or scalar.")
        if len(raw) != parameter.size:
            raise ArgumentError(f"args[{position}] has {len(raw)} bytes, but its parameter has {parameter.size}.")
        packed[program.parameters[parameter] :][: len(raw)] = np.frombuffer(raw, np.uint8)
    memory.set_parameters(packed)
    return memory


def _map_arrays(memory: GlobalMemory, args: Sequence[Argument]) -> dict[int, int]:
    """Give each array its address, and say what its pointer may reach.

    It may read as far as the arguments that overlap it do. It may write those with which it has bytes in common.
    """
    arrays = {i: a for i, a in enumerate(getattr(a, "array", a) for a in args) if isinstance(a, np.ndarray)}
    pointers, views = {}, {}
    for i in sorted(arrays, key=lambda i: -arrays[i].nbytes):  # a whole before its parts, which then join it
        pointers[i], views[i] = memory.expose(arrays[i], f"args[{i}] ({arrays[i].dtype}, shape {arrays[i].shape})")
    for family in overlapping(arrays):
        for i in family:
            others = ((views[j], _share_bytes(arrays[i], arrays[j])) for j in family if j != i)
            memory.arguments[i] = [views[i], *(v if shares else replace(v, writable=False) for v, shares in others)]
    return pointers


def _share_bytes(a: Array, b: Array) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
