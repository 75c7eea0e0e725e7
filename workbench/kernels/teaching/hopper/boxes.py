"""What one TMA load or store does to memory: predicted, and as a kernel finds it.

The matrix has 16-bit elements, numbered from 1 along its rows, so that each says where it came from.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench import layout, runtime, sim
from workbench.kernels.build import round_up
from workbench.kernels.teaching import launching
from workbench.kernels.teaching.launching import Finding

SOURCE = Path(__file__).with_name("box.cu")
UNTOUCHED = 0xFFFF
MAX_ELEMENTS = 16_384


@dataclass(frozen=True)
class Box:
    """A box of `shape` whose corner is `at` a (row, column) of a `matrix`, copied with `swizzle` (in bytes)."""

    matrix: tuple[int, int]
    shape: tuple[int, int]
    at: tuple[int, int] = (0, 0)
    swizzle: int = 0

    def __post_init__(self) -> None:
        for name, (rows, columns) in (("matrix", self.matrix), ("box", self.shape)):
            if min(rows, columns) < 1 or rows * columns > MAX_ELEMENTS:
                raise ValueError(f"This probe's {name} has 1 to {MAX_ELEMENTS:,} elements, not {rows} x {columns}.")
        self.tensor_map(self.memory())

    def memory(self) -> np.ndarray:
        """The numbered matrix, in rows that `UNTOUCHED` pads to a multiple of 16 bytes and then by 16 more."""
        rows, columns = self.matrix
        memory = np.full((rows, round_up(columns, 8) + 8), UNTOUCHED, np.uint16)
        memory[:, :columns] = 1 + np.arange(rows * columns).reshape(rows, columns)
        return memory

    def tensor_map(self, memory: np.ndarray) -> runtime.TensorMap:
        return runtime.TensorMap(memory[:, : self.matrix[1]], self.shape, self.swizzle)

    @property
    def bytes(self) -> int:
        """What a load counts on its barrier."""
        return 2 * self.shape[0] * self.shape[1]

    @property
    def pitch(self) -> int:
        """The elements from one row to the next in shared memory. A row narrower than the swizzle is padded to it."""
        return max(self.shape[1], self.swizzle // 2)

    def offsets(self) -> np.ndarray:
        """Where each element of the box lies in shared memory, in elements from a multiple of 1,024 bytes."""
        row, column = np.indices(self.shape)
        return layout.swizzle_address(2 * (row * self.pitch + column), self.swizzle) // 2

    def coordinates(self) -> np.ndarray:
        """The matrix's row, and its column, of each element of the box."""
        return np.indices(self.shape) + np.reshape(self.at, (2, 1, 1))

    def loaded(self) -> np.ndarray:
        """Shared memory after a load, a row of the box in each row. What lies outside the matrix is 0."""
        (row, column), (rows, columns) = self.coordinates(), self.matrix
        inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        shared = np.full(self.shape[0] * self.pitch, UNTOUCHED, np.uint16)
        shared[self.offsets()] = np.where(inside, 1 + row * columns + column, 0)
        return shared.reshape(-1, self.pitch)

    def stored(self) -> np.ndarray:
        """The padded matrix, `UNTOUCHED` at first, after a store of shared memory that holds its own offsets."""
        (row, column), (rows, columns) = self.coordinates(), self.matrix
        written = (row < rows) & (column < round_up(columns, 8))  # a row is clipped in units of 16 bytes
        memory = np.full_like(self.memory(), UNTOUCHED)
        memory[row[written], column[written]] = self.offsets()[written]
        return memory

    def check_corner(self, store: bool = False) -> None:
        """Refuse the coordinates that are an illegal instruction on an H100, which would end the CUDA context."""
        if self.at[1] % 8:
            raise ValueError(
                f"A box must start on a multiple of 16 bytes along a row, which is 8 elements: not at {self.at[1]}."
            )
        if store and min(self.at) < 0:
            raise ValueError(f"A load may start at a negative coordinate, but a store may not: {self.at}.")


def load_box(box: Box, *, simulate: bool = False, source: str | None = None) -> Finding[np.ndarray]:
    """TMA loads `box` into shared memory. `source` is an edited text of the kernel, which is always simulated."""
    box.check_corner()
    predicted = box.loaded()
    arrays = box.memory(), np.full_like(predicted, UNTOUCHED)
    memory, shared = launching.placed(*arrays, simulate=simulate or source is not None)
    args = box.tensor_map(memory), *box.at, box.bytes, shared, predicted.size
    run = launching.kernel(SOURCE, "load_box", edited=source)(1, 128, args, predicted.nbytes + 8)
    return Finding(predicted, runtime.to_host(shared), run)


def store_box(box: Box, *, simulate: bool = False, source: str | None = None) -> Finding[np.ndarray]:
    """TMA stores `box` from shared memory whose elements hold their own offsets. The rest is as in `load_box`."""
    box.check_corner(store=True)
    predicted, size = box.stored(), box.shape[0] * box.pitch
    arrays = np.full_like(predicted, UNTOUCHED), np.arange(size, dtype=np.uint16)
    memory, shared = launching.placed(*arrays, simulate=simulate or source is not None)
    kernel = launching.kernel(SOURCE, "store_box", edited=source)
    # The simulator warns of a store past a row's end. Here that is the point, and the report keeps the warning.
    with warnings.catch_warnings(action="ignore", category=sim.KernelWarning):
        run = kernel(1, 128, (box.tensor_map(memory), *box.at, shared, size, memory), 2 * size)
    return Finding(predicted, runtime.to_host(memory), run)
