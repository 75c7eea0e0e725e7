"""Probes of swizzled shared memory: they write a tile, and hand back what memory and registers really hold."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench import layout, runtime
from workbench.kernels.build import round_up
from workbench.kernels.teaching import launching
from workbench.layout import ComposedLayout, Layout, Swizzle

SOURCE = Path(__file__).with_name("round_trip.cu")
TMA_SOURCE = Path(__file__).with_name("tma_tile.cu")
UNWRITTEN = 0xFFFF
MAX_BYTES = 48 * 1024  # what any card gives a block


@dataclass(frozen=True)
class Dump:
    """What a probe found. The tile's elements are their own numbers, `row * columns + column`."""

    layout: ComposedLayout
    """Where each element should be."""
    shared: np.ndarray
    """Shared memory, in 16-bit elements. Places that the tile does not fill are `UNWRITTEN`."""
    tile: np.ndarray | None
    """The tile as `ldmatrix` read it back."""
    run: runtime.Run

    @property
    def predicted(self) -> np.ndarray:
        """What `shared` should be, from the layout alone."""
        memory = np.full(len(self.shared), UNWRITTEN)
        memory[self.layout.offsets()] = numbered(*self.layout.extents)
        return memory

    def wavefronts(self, text: str) -> int:
        """The wavefronts that the simulator counted on the kernel's source lines that contain `text`."""
        if self.run.report is None:
            raise ValueError("Only the simulator counts wavefronts: pass simulate=True.")
        counters = self.run.report.lines()
        wide = counters.wide()
        by_line = zip(wide.index, wide["shared_wavefronts"], strict=True)
        found = [n for (file, line), n in by_line if text in counters.sources[file].splitlines()[line - 1]]
        if not found:
            raise ValueError(f"No line that ran contains {text!r}.")
        return int(sum(found))


def numbered(rows: int, columns: int) -> np.ndarray:
    return np.arange(rows * columns, dtype=np.uint16).reshape(rows, columns)


def round_trip(
    rows: int,
    columns: int,
    swizzle: Swizzle | None = None,
    padding: int = 0,
    *,
    simulate: bool = False,
    source: str | Path = SOURCE,
) -> Dump:
    """One warp stores a 16-bit tile under `swizzle` and `padding`, both in elements, and reads it with `ldmatrix`.

    It runs on a GPU if there is one, unless `simulate`. `source` may be an edited text of the kernel.
    """
    if min(rows, columns) < 16 or rows % 16 or columns % 16 or padding < 0:
        raise ValueError(f"The tile is whole blocks of 16 x 16, with no negative padding: not {rows} x {columns}.")
    swizzle = swizzle or Swizzle(0, 0, 0)
    if swizzle.shift < 0:
        raise ValueError(f"This kernel XORs high bits into low ones, so S may not be negative as in {swizzle}.")
    shared = ComposedLayout(Layout((rows, columns), (columns + padding, 1)), swizzle)
    size = round_up(shared.cosize, 64)
    if 2 * size > MAX_BYTES:
        raise ValueError(f"This tile takes {2 * size:,} bytes of shared memory, and the probe has {MAX_BYTES:,}.")
    if (shared.offsets()[:, ::8] % 8).any() or (np.diff(shared.offsets().reshape(-1, 8)) != 1).any():
        # A GPU would fault, and take the notebook's CUDA context with it.
        raise ValueError("ldmatrix needs each 8 elements of a row together, on a multiple of 16 bytes: "
                         "M must be at least 3, and the padding a multiple of 8.")  # fmt: skip
    constants = {"ROWS": rows, "COLUMNS": columns, "PITCH": columns + padding, "SIZE": size}
    constants |= {"B": swizzle.bits, "M": swizzle.base, "S": swizzle.shift}
    arrays = numbered(rows, columns), np.zeros(size, np.uint16), np.zeros((rows, columns), np.uint16)
    # An edited kernel may fault, so it runs only where a fault is harmless.
    given, memory, tile = launching.placed(*arrays, simulate=simulate or source != SOURCE, arch=None)
    file, edited = (SOURCE, source) if isinstance(source, str) else (source, None)
    run = launching.kernel(file, "round_trip", constants, edited, arch=None)(1, 32, (given, memory, tile), 2 * size)
    return Dump(shared, runtime.to_host(memory), runtime.to_host(tile), run)


def tma_tile(rows: int, width: int, *, simulate: bool = False) -> Dump:
    """TMA loads `rows` rows of `width` bytes of 16-bit elements, with its swizzle of that width."""
    swizzle, columns = layout.tma_swizzle(width, 16), max(width, 16) // 2
    arrays = numbered(rows, columns), np.zeros(rows * columns, np.uint16)
    tile, memory = launching.placed(*arrays, simulate=simulate)
    tensor_map = runtime.TensorMap(tile, box=(rows, columns), swizzle=width)
    kernel = launching.kernel(TMA_SOURCE, "tma_tile", {"SIZE": rows * columns})
    run = kernel((1,), (32,), (tensor_map, memory), shared_mem=2 * rows * columns + 8)
    return Dump(ComposedLayout(Layout((rows, columns), (columns, 1)), swizzle), runtime.to_host(memory), None, run)
