"""What the threads of several warps hold while they multiply one tile, by hand and through CuTe."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import workbench as wb
from workbench import layout
from workbench.kernels.build import build
from workbench.kernels.teaching.launching import PORTABLE, launch
from workbench.kernels.teaching.probes.single_mma import Fragments

#: float16 holds every whole number up to here, so an element can hold its own index.
MAX_LABEL = 2048


@dataclass(frozen=True)
class TileRun(Fragments):
    """The fragments, and the product `d` of the random float16 matrices `a` (M, K) and `b` (N, K)."""

    a: np.ndarray
    b: np.ndarray
    d: np.ndarray

    @property
    def error(self) -> float:
        """The largest difference from the product in float64."""
        return float(np.abs(self.d - self.a.astype(np.float64) @ self.b.astype(np.float64).T).max())


def warp_tile(warps_m: int = 2, warps_n: int = 2) -> TileRun:
    """Runs the `ldmatrix` and `mma` kernel of `warp_tile.cu` on a tile of 16 * warps_m by 16 * warps_n by 16."""
    if not (1 <= warps_m <= 8 and 1 <= warps_n <= 8 and warps_m * warps_n <= 32):
        raise ValueError(f"The probe takes 1 to 8 warps each way and 32 in all, not {warps_m} by {warps_n}.")
    constants = {"WARPS_M": int(warps_m), "WARPS_N": int(warps_n)}
    kernel = build(
        Path(__file__).with_name("warp_tile.cu"), "warp_tile", constants, PORTABLE, f"warp_tile[{warps_m}x{warps_n}]"
    )
    return _run(kernel, (16 * warps_m, 16 * warps_n, 16), 32 * warps_m * warps_n, (8, 8, 8))


def cute_tile(mma: layout.TiledMma) -> TileRun:
    """Compiles `cute_tile.cu` with CuTe's own `TiledMMA` of the same atom, atom layout and permutation, and runs it."""
    op, (m, n, k) = mma.instruction, mma.shape_mnk
    if (op.family, op.d_type, op.a_type, op.sparse) != ("mma", "f32", "f16", False):
        raise ValueError(f"The CuTe probe takes a dense mma.sync from f16 to f32, not {op.ptx}.")
    if mma.atom_layout.extents[2] > 1:
        raise ValueError("Warps along K would each hold a part of every sum, which this kernel does not add up.")
    if max(m, n) * k > MAX_LABEL or m * n > 1 << 15:
        raise ValueError(f"The probe labels at most {MAX_LABEL} elements of A and of B, and 32,768 of C.")
    kernel = _cute_kernel(op.name, layout.to_cpp(mma.atom_layout), layout.to_cpp(mma.permutation))
    values = mma.a.extents[1], mma.b.extents[1], mma.c.extents[1]
    return _run(kernel, (m, n, k), mma.threads, values)


@functools.cache
def _cute_kernel(operation: str, atom_layout: str, permutation: str) -> wb.Kernel:
    defines = {"OPERATION": operation, "ATOM_LAYOUT": atom_layout, "PERMUTATION": permutation}
    return wb.Kernel(Path(__file__).with_name("cute_tile.cu"), "cute_tile", PORTABLE, defines, label="cute_tile")


def _run(kernel: wb.Kernel, shape: tuple[int, int, int], threads: int, values: tuple[int, int, int]) -> TileRun:
    """Three products. In the first, each element of A and B is its own index; in the second, each of A B^T is."""
    m, n, k = shape
    a, b = np.zeros((3, m, k), np.float16), np.zeros((3, n, k), np.float16)
    a[0], b[0] = layout.Layout((m, k)).offsets(), layout.Layout((n, k)).offsets()
    a[1, :, 0], a[1, :, 1] = np.arange(m), m  # row * 1 + m * column
    b[1, :, 0], b[1, :, 1] = 1, np.arange(n)
    random = np.random.default_rng(0)
    a[2], b[2] = random.standard_normal((m, k)), random.standard_normal((n, k))

    d = np.zeros((3, m, n), np.float32)
    held_a, held_b = (np.zeros((3, threads, count), np.float16) for count in values[:2])
    held_d = np.zeros((3, threads, values[2]), np.float32)
    where = launch(kernel, 3, threads, [a, b], [d, held_a, held_b, held_d])
    held = {"A": held_a[0], "B": held_b[0], "C": held_d[1]}
    return TileRun({name: labels.astype(np.int64) for name, labels in held.items()}, where, a[2], b[2], d[2])
