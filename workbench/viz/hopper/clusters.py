"""A cluster: its blocks, the shares of A and B that each one fetches, and the masks that say who gets them."""

from functools import partial

import numpy as np

from workbench.kernels.teaching import hopper
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel
from workbench.viz.notes import Html, probed
from workbench.viz.widgets.controls import LiveView, live


def cluster(m: int, n: int, order: str = "row-major") -> Grid:
    """The blocks of a cluster, their multicast masks, and what each one fetches.

    `m` x `n` blocks. Pointing at one lights its masks' blocks and all that it gets, and frames what it sends.
    """
    shape = hopper.Cluster(m, n, order)
    ranks, (row, column) = shape.ranks, np.indices((m, n))
    masks = np.array([[f"0b{mask:0{shape.size}b}" for mask in shape.masks(rank)] for rank in range(shape.size)])[ranks]
    block: Fields = {"block": Field(ranks, "categories")}
    cell = max(88, 7 * shape.size + 40), 52
    shares = partial(Panel, label="from {block}", cell=(56, 52))
    return Grid(
        Panel(
            "The blocks",
            block | {"mask for A": masks[..., 0], "mask for B": masks[..., 1], "_m": row, "_n": column},
            label="block {block}\nA {mask for A}\nB {mask for B}",
            rows="m",
            cols="n",
            cell=cell,
        ),
        shares(
            "A: a tile in each row", block | {"mask": masks[..., 0], "_m": row}, rows="m", cols="share", blocks=(1, 0)
        ),
        shares(
            "B: a tile in each column",
            block | {"mask": masks[..., 1], "_n": column},
            rows="share",
            cols="n",
            blocks=(0, 1),
        ),
        link="block",
        related=["_m", "_n"],
        caption="Bit i of a mask, from the right, is block i. Point at a block: its masks and all that it gets stay "
        "lit, and what it sends is framed.",
    )


def explore_cluster(tile: tuple[int, int, int] = (128, 256, 64)) -> LiveView:
    """A cluster in either order, with the bytes of one stage of a 16-bit `tile`. Each setting runs the probe."""

    def draw(m: int = 2, n: int = 2, order: str = "row-major") -> list[Html | Grid]:
        shape = hopper.Cluster(m, n, order)
        found, ranks = hopper.multicast(shape), range(shape.size)
        agrees = found.masks == list(map(shape.masks, ranks)) and found.senders == list(map(shape.sharers, ranks))
        a, b = (2 * side * tile[2] for side in tile[:2])
        figures = {
            "bytes that a block fetches": a / n + b / m,
            "bytes that its barrier expects": a + b,
            "blocks that must release a stage": m + n - 1,
        }
        return [probed(figures, agrees, found.run.where), cluster(m, n, order)]

    return live(draw, m=[1, 2, 4], n=[1, 2, 4], order=["row-major", "column-major"])
