"""Addresses that a program took with `tensor.data_ptr()`, and passes as numbers: alone, or in a table.

Those are the host's addresses. For the length of a launch they are replaced by the simulator's.
"""

import contextlib
import ctypes
import gc
import mmap
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from workbench import sim
from workbench.runtime import describe

NO_COUNT = 1 << 40  # A number from here on is no size or index. Below it, a heap's addresses and counts can meet.
_FEW = 4096  # To ask the system about this many numbers is quicker than to find the tensors.
_MS_ASYNC = 1
_msync = ctypes.CDLL(None).msync


class _Tensors:
    """The host tensors that are alive, by the storage that they lie in. Finding them takes a scan of all objects."""

    def __init__(self) -> None:
        torch = sys.modules["torch"]
        plain = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
        alive = [t for t in plain if type(t).__torch_dispatch__ is torch.Tensor.__torch_dispatch__]
        alive = [t for t in alive if t.is_cpu and t.layout is torch.strided and t.numel() and torch._C._has_storage(t)]
        self.firsts = [tensor.data_ptr() for tensor in alive]
        largest = {t.untyped_storage().data_ptr(): t for t in sorted(alive, key=lambda tensor: tensor.nbytes)}
        self.starts = np.array(sorted(largest), np.int64)
        self._tensors = [largest[start] for start in self.starts.tolist()]
        self.ends = self.starts + [tensor.untyped_storage().nbytes() for tensor in self._tensors]

    def holders(self, numbers: np.ndarray) -> np.ndarray:
        """For each number, the storage that it points into, or -1."""
        found = np.searchsorted(self.starts, numbers, "right") - 1
        inside = (found >= 0) & (numbers < self.ends[found])
        all_point = bool((inside | (numbers == 0)).all())
        return np.where(inside & (all_point | (numbers >= NO_COUNT) | np.isin(numbers, self.firsts)), found, -1)

    def whole(self, holder: int) -> np.ndarray:
        """A storage, as the tensor that fills it or else as a row of elements."""
        tensor = self._tensors[holder].detach()
        storage = tensor.untyped_storage()
        if tensor.nbytes != storage.nbytes() or not tensor.is_contiguous():
            tensor = tensor.as_strided([storage.nbytes() // tensor.element_size()], [1], 0)
        return describe(tensor).numpy()


def _is_mapped(page: int) -> bool:
    """Whether this process has memory there. The call fails if not, and changes nothing."""
    return not _msync(ctypes.c_void_p(page * mmap.PAGESIZE), ctypes.c_size_t(1), _MS_ASYNC)


def _may_hold_addresses(value: object) -> bool:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype not in (np.int64, np.uint64):
        return False
    return value.size > _FEW or any(map(_is_mapped, np.unique(np.asarray(value) // mmap.PAGESIZE).tolist()))


@contextlib.contextmanager
def translated(args: Sequence[object]) -> Iterator[list[object]]:
    """The arguments, with the simulator's addresses in their 64-bit numbers and tables, and in tables that those name.

    On leaving, each entry that the kernel has not overwritten gets its old value back.
    """
    wide = [position for position, value in enumerate(args) if _may_hold_addresses(value)]
    tensors = _Tensors() if wide and "torch" in sys.modules else None
    if tensors is None or not tensors.firsts:
        yield list(args)
        return
    tables = {position: np.asarray(args[position]) for position in wide}
    pending, seen = list(tables.values()), set()
    changes: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    try:
        while pending:
            table = pending.pop().view(np.int64)
            old, holders = table.copy(), tensors.holders(table)
            for holder in np.unique(holders[holders >= 0]).tolist():
                array = tensors.whole(holder)
                table[holders == holder] = old[holders == holder] + (sim.address(array) - array.ctypes.data)
                if holder not in seen and _may_hold_addresses(array):
                    pending.append(array)
                seen.add(holder)
            changes.append((table, old, table.copy()))
        yield [
            tables[i][()] if isinstance(value, np.generic) and i in tables else value for i, value in enumerate(args)
        ]
    finally:
        for table, old, new in reversed(changes):
            np.copyto(table, old, where=table == new)
