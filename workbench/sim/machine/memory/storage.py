"""Bytes: moving them by offset, and each batch's shared and local memory."""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np

from workbench.sim.machine.threads import Array

WIDEST = 32  # bytes in the widest access
_ELEMENTS = {width: np.dtype(f"u{width}" if width <= 8 else f"V{width}") for width in (1, 2, 4, 8, 16, 32, 64)}


def gather(data: Array, offsets: Array, width: int) -> Array:
    """`width` bytes from each offset, as (n, width). The offsets are multiples of `width`."""
    return _elements(data, width).take(offsets >> width.bit_length() - 1).view(np.uint8).reshape(-1, width)


def scatter(data: Array, offsets: Array, values: Array) -> None:
    width = values.shape[1]
    _elements(data, width)[offsets >> width.bit_length() - 1] = _elements(np.ravel(values), width)


def _elements(data: Array, width: int) -> Array:
    return data.view(_ELEMENTS[width])


def host_bytes(address: int, length: int) -> Array:
    """The host's own memory. The caller keeps it alive."""
    interface = {"data": (address, False), "shape": (length,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface)) if length else np.empty(0, np.uint8)


class BlockMemory:
    """Equal pieces of memory side by side: one for each block (shared) or each thread (local)."""

    space = ""  # set where a subclass is neither

    def __init__(self, pieces: int, size: int, unit: int, track_undefined: bool) -> None:
        self.pieces, self.size = pieces, size
        self.stride = -(-size // unit) * unit
        self.data = np.full(pieces * self.stride, 0xFF, np.uint8)  # a NaN in every float format
        #: Marks each bit that nothing wrote, or that was computed from such a bit.
        self.undefined = self.data.copy() if track_undefined else None
        #: For the second kind, the load that it stems from.
        self.origins: Array | None = None

    def store(self, offsets: Array, values: Array, undefined: Array | None = None) -> None:
        """Put (n, width) bytes at the offsets, with their undefined bits. Nothing is checked."""
        scatter(self.data, offsets, values)
        if undefined is not None:
            self.undefined = np.zeros_like(self.data) if self.undefined is None else self.undefined
            self.origins = np.zeros(len(self.data), np.int64) if self.origins is None else self.origins
            self.origins[offsets[:, None] + np.arange(values.shape[1])] = undefined
            scatter(self.undefined, offsets, undefined.astype(np.uint8))
        elif self.undefined is not None:
            scatter(self.undefined, offsets, np.zeros_like(values))

    def fill(self, offset: int, values: Array) -> None:
        """Put a run of defined bytes."""
        self.data[offset : offset + len(values)] = values
        if self.undefined is not None:
            self.undefined[offset : offset + len(values)] = 0

    def grow(self, size: int) -> None:
        old, self.size = self.stride, size
        self.stride = -(-size // WIDEST) * WIDEST

        def widened(data: Array, fill: int = 0xFF) -> Array:
            return np.pad(
                data.reshape(self.pieces, old), [(0, 0), (0, self.stride - old)], constant_values=fill
            ).ravel()

        self.data = widened(self.data)
        self.undefined = None if self.undefined is None else widened(self.undefined)
        self.origins = None if self.origins is None else widened(self.origins, 0)
