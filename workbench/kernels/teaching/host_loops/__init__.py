"""Loops for the host's own processor, small enough to see through with perf."""

import functools
from pathlib import Path

import numpy as np

from workbench.runtime.host import HostFunction

SOURCE = Path(__file__).with_name("transpose.c")


@functools.cache
def _compiled(name: str) -> HostFunction:
    return HostFunction(SOURCE, name)


def transpose(a: np.ndarray, out: np.ndarray, tile: int | None = None) -> np.ndarray:
    """Writes the transpose of `a` to `out`, row after row or in square tiles, and returns that part of `out`.

    Both are float32 of shape (n, pitch). Columns from n on are padding.
    """
    if a.ndim != 2 or a.shape != out.shape or a.shape[1] < a.shape[0]:
        raise ValueError(f"Both arrays must have one shape, (n, at least n), not {a.shape} and {out.shape}.")
    if np.may_share_memory(a, out):
        raise ValueError("The transpose is not in place: `out` must not overlap `a`.")
    if tile is not None and tile < 1:
        raise ValueError(f"A tile's side is at least 1, not {tile}.")
    n, pitch = a.shape
    if tile is None:
        _compiled("transpose_plain")(a, out, n, pitch)
    else:
        _compiled("transpose_tiled")(a, out, n, pitch, tile)
    return out[:, :n]
