"""Small kernels that put a layout to the test: each runs on labelled data and reports what really happened.

They take host arrays and settings, run on a GPU if there is one that can and in the simulator if not, and say where.
"""

from pathlib import Path

from workbench.kernels.teaching.probes.copying import Gathered, Partition, copy, divide_work, partition, read_through
from workbench.kernels.teaching.probes.matrix_copies import Loaded, Stored, ldmatrix, stmatrix
from workbench.kernels.teaching.probes.single_mma import Fragments, mma, run_mma
from workbench.kernels.teaching.probes.warp_tiles import TileRun, cute_tile, warp_tile

FOLDER = Path(__file__).parent

__all__ = [
    "FOLDER",
    "Fragments",
    "Gathered",
    "Loaded",
    "Partition",
    "Stored",
    "TileRun",
    "copy",
    "cute_tile",
    "divide_work",
    "ldmatrix",
    "mma",
    "partition",
    "read_through",
    "run_mma",
    "stmatrix",
    "warp_tile",
]
