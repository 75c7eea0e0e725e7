"""A cluster's blocks and their multicast masks: the twin of `Cluster` in `include/cluster.cuh`, and its probe."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench import runtime
from workbench.kernels.teaching import launching

SOURCE = Path(__file__).with_name("multicast.cu")
ORDERS = ("row-major", "column-major")
MAX_BLOCKS = 16


@dataclass(frozen=True)
class Cluster:
    """`m` x `n` blocks, each of which makes one tile of the result. Ranks count along n first if "row-major"."""

    m: int
    n: int
    order: str = "row-major"

    def __post_init__(self) -> None:
        if self.order not in ORDERS:
            raise ValueError(f"A cluster's order is {' or '.join(map(repr, ORDERS))}, not {self.order!r}.")
        if min(self.m, self.n) < 1 or self.size > MAX_BLOCKS:
            raise ValueError(f"A cluster has 1 to {MAX_BLOCKS} blocks (8 if portable), not {self.m} x {self.n}.")

    @property
    def size(self) -> int:
        return self.m * self.n

    @property
    def ranks(self) -> np.ndarray:
        """The rank of the block at each (m, n)."""
        return np.arange(self.size).reshape((self.m, self.n), order="C" if self.order == "row-major" else "F")

    def coord(self, rank: int) -> tuple[int, int]:
        if rank not in range(self.size):
            raise ValueError(f"The ranks of this cluster are 0 to {self.size - 1}, not {rank}.")
        m, n = np.argwhere(self.ranks == rank)[0].tolist()
        return m, n

    def sharers(self, rank: int) -> tuple[list[int], list[int]]:
        """The ranks that need the same tile of A as this block, and those that need the same tile of B."""
        m, n = self.coord(rank)
        return self.ranks[m].tolist(), self.ranks[:, n].tolist()

    def masks(self, rank: int) -> tuple[int, int]:
        """The block's masks for A and for B: a bit for each of `sharers`."""
        a, b = (sum(1 << other for other in ranks) for ranks in self.sharers(rank))
        return a, b


@dataclass(frozen=True)
class Multicast:
    """What each block reported, in the order of their ranks."""

    coords: list[tuple[int, int]]
    masks: list[tuple[int, int]]
    senders: list[tuple[list[int], list[int]]]
    """Whose data it found in each share of its tile of A, and of B."""
    run: runtime.Run


def multicast(cluster: Cluster, *, simulate: bool = False, source: str | None = None) -> Multicast:
    """Launch one cluster, whose blocks multicast their ranks. An edited `source` is always simulated."""
    m, n, size = cluster.m, cluster.n, cluster.size
    arrays = np.arange(size, dtype=np.int32)[:, None].repeat(32, axis=1), np.zeros((size, 4 + n + m), np.int32)
    ranks, out = launching.placed(*arrays, simulate=simulate or source is not None)
    constants = {"M": m, "N": n, "ROW_MAJOR": cluster.order == "row-major"}
    kernel = launching.kernel(SOURCE, "multicast", constants, source)
    run = kernel(size, 32, (runtime.TensorMap(ranks, (1, 32)), out), 128 * (m + n) + 8, cluster=size)
    reports = runtime.to_host(out).tolist()
    coords, masks = ([(report[i], report[i + 1]) for report in reports] for i in (0, 2))
    return Multicast(coords, masks, [(report[4 : 4 + n], report[4 + n :]) for report in reports], run)
