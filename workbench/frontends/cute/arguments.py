"""From the bytes of a launch's parameters, which hold the host's addresses, to arguments for the simulator."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.lib.array_utils import byte_bounds

from workbench import sim
from workbench.frontends import pointers
from workbench.frontends.cute import maps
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


@contextlib.contextmanager
def translated(parameters: Sequence[Variable], raw: Sequence[bytes]) -> Iterator[list[object]]:
    """A value for each parameter. Any 8 aligned bytes of a struct may be an address, and any 128 a tensor map."""
    blobs = [np.frombuffer(each, np.uint8).copy() for each in raw]
    words = [
        blob[: len(blob) // 8 * 8 * (parameter.align >= 8)].view(np.int64)
        for blob, parameter in zip(blobs, parameters, strict=True)
    ]
    tensor_maps = [
        blob[start : start + maps.SIZE]
        for blob, parameter in zip(blobs, parameters, strict=True)
        for start in range(0, len(blob) - maps.SIZE + 1, maps.SIZE)
        if parameter.align >= 64
    ]
    whole: dict[int, np.ndarray] = {}
    reached: list[np.ndarray] = []
    for position, row in enumerate(words):
        for i, word in enumerate(row.tolist()):
            if found := _arrays_at(word, known_pointer=parameters[position].align >= 64 and i % 16 == 0):
                reached += found
                row[i] = [sim.address(array) + word - array.ctypes.data for array in found][0]
                if len(raw[position]) == 8 and len(found) == 1 and found[0].ctypes.data == word:
                    whole[position] = found[0]
    with pointers.translated([*words, *reached]):  # for `make_ptr(dtype, tensor.data_ptr())`, and tables of those
        for tensor_map in tensor_maps:
            maps.for_simulator(tensor_map)
        yield [
            whole[position] if position in whole else blob.view(_dtype(parameter))[0]
            for position, (blob, parameter) in enumerate(zip(blobs, parameters, strict=True))
        ]


def _dtype(parameter: Variable) -> str:
    family = parameter.type[0]
    return f"{'V' if family == 'b' else 'f' if family == 'f' else 'u'}{parameter.size}"
