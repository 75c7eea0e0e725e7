"""What the cost models of the dense, scaled and sparse products share."""

import numpy as np
from numpy.typing import ArrayLike

from workbench.kernels.build import ceil_div


def slowest(*times: ArrayLike) -> np.ndarray:
    """The time of things that overlap. They never do so perfectly, so it is a little more than the largest."""
    return np.asarray(sum(np.square(np.square(np.square(time))) for time in times)) ** (1 / 8)


def even_band(rows: int, wanted: float) -> int:
    """The height of the equal bands, of about `wanted` rows of tiles each, that cover `rows`."""
    return ceil_div(rows, max(round(rows / wanted), 1))


def resident_clusters(size: int | np.ndarray, sm_count: int) -> np.ndarray:
    """A cluster lies within one group of 16 or 18 SMs (some have fewer), so those of over two leave a tenth unused."""
    return np.where(size > 2, sm_count * 10 // 11, sm_count) // size
