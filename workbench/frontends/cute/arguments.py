"""From the bytes of a launch's parameters, which hold the host's addresses, to arguments for the simulator."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Protocol, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from workbench import sim
from workbench.frontends import pointers
from workbench.frontends.cute import hardware_maps
from workbench.sim import tensormaps
from workbench.sim.ptx import Variable


class Holder(Protocol):
    array: np.ndarray


arrays_in_use: weakref.WeakSet[Holder] = weakref.WeakSet()
"""The arrays behind the DSL's tensors."""


def _arrays_at(address: int, known_pointer: bool) -> list[np.ndarray]:
    """Those that start at an address, or failing that those that reach it. A small number may be just a number."""
    every = [holder.array for holder in arrays_in_use]
    if found := [array for array in every if array.ctypes.data == address]:
        return found
    may_point = known_pointer or address >= pointers.NO_COUNT
    return [array for array in every if may_point and address in range(*byte_bounds(array))]


def in_simulator(address: int) -> int:
    """Where a kernel finds what the host has at this address."""
    if shifts := [sim.address(array) - array.ctypes.data for array in _arrays_at(address, known_pointer=True)]:
        return address + shifts[0]
    with pointers.translated([np.int64(address)]) as (moved,):
        return int(cast(np.int64, moved))


def _words(blob: np.ndarray) -> np.ndarray:
    return blob[: len(blob) // 8 * 8].view(np.int64)


@contextlib.contextmanager
def translated(parameters: Sequence[Variable], raw: Sequence[bytes]) -> Iterator[list[object]]:
    """A value for each parameter. Any 8 aligned bytes of a struct may be an address, and any 128 a tensor map."""
    blobs = [np.frombuffer(each, np.uint8).copy() for each in raw]
    aligned = [(i, blob) for i, blob in enumerate(blobs) if parameters[i].align >= 8]
    maps = [
        blob[start : start + tensormaps.SIZE]
        for i, blob in aligned
        for start in range(0, len(blob) - tensormaps.SIZE + 1, tensormaps.SIZE)
        if parameters[i].align >= 64
    ]
    whole: dict[int, np.ndarray] = {}
    reached: list[np.ndarray] = []
    for i, blob in aligned:
        for position, word in enumerate(_words(blob).tolist()):
            if found := _arrays_at(word, known_pointer=parameters[i].align >= 64 and position % 16 == 0):
                reached += found
                shifts = [sim.address(array) - array.ctypes.data for array in found]  # This lets the kernel reach each.
                _words(blob)[position] += shifts[0]
                if len(blob) == 8 and len(found) == 1 and found[0].ctypes.data == word:
                    whole[i] = found[0]
    # What is left is for `make_ptr(dtype, tensor.data_ptr())`, and for tables of such addresses.
    with pointers.translated([*(_words(blob) for _, blob in aligned), *reached]):
        for tensor_map in maps:
            if not tensormaps.decode(tensor_map.tobytes()):  # The stand-in for the driver makes ours.
                hardware_maps.for_simulator(tensor_map)
        yield [whole[i] if i in whole else blob.view(_dtype(parameters[i]))[0] for i, blob in enumerate(blobs)]


def _dtype(parameter: Variable) -> str:
    return {"b": "V", "f": "f"}.get(parameter.type[0], "u") + str(parameter.size)
