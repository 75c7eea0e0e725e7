"""A module's `__device__` and `__constant__` variables. Each is an array of bytes, and so an allocation."""

from __future__ import annotations

import zlib
from collections.abc import MutableMapping

import numpy as np

from workbench.sim import ptx
from workbench.sim.faults import PTXError
from workbench.sim.machine.memory import addresses
from workbench.sim.machine.memory.allocations import DEVICE
from workbench.sim.machine.threads import Array
from workbench.sim.ptx.names import readable
from workbench.sim.ptx.types import DTYPES, Unsupported, literal_bits

Variables = MutableMapping[str, Array]


def function_address(name: str) -> int:
    """It follows from the name alone, so that one kernel of a source can call through a pointer that another stored."""
    return addresses.start(addresses.FUNCTIONS) + zlib.crc32(name.encode())


def storage(variable: ptx.Variable, module: ptx.Module, variables: Variables) -> Array:
    """A variable's bytes, which get their initial value on first use."""
    if variable.name not in variables:
        values = np.zeros(variable.size // ptx.type_bytes(variable.type), DTYPES[variable.type])
        variables[variable.name] = values.view(np.uint8)  # first, since it may point to itself
        try:
            for i, item in enumerate(variable.initial):
                if isinstance(item, ptx.Number):
                    values[i] = literal_bits(item, variable.type)[0]
                elif isinstance(item, ptx.Name):
                    target = module.scope.variables.get(item.text)
                    if not target and item.text not in module.functions:
                        raise Unsupported(f"it does not know the name {item.text}")
                    to = (address(target, module, variables) if target else function_address(item.text)) + item.offset
                    values[i] = to if item.byte is None else to >> 8 * item.byte & 255
        except (Unsupported, OverflowError) as reason:
            del variables[variable.name]
            raise PTXError(f"The simulator cannot initialise {readable(variable.name)}: {reason}.") from None
    return variables[variable.name]


def address(variable: ptx.Variable, module: ptx.Module, variables: Variables) -> int:
    return DEVICE.expose(storage(variable, module, variables), readable(variable.name), variable.space == "const")[0]
