"""A script's `empty` arrays start unwritten, as memory on a GPU does."""

import numpy as np

from workbench import sim
from workbench.runtime import arrays
from workbench.runtime.launch.audit import audits

_MAX_BYTES = 1 << 26  # A larger array is a workspace, most of whose pages nobody will touch.


def _view(array: object) -> np.ndarray | None:
    try:
        return arrays.describe(array).numpy()
    except TypeError:  # No kernel can be given it either, as with a sparse tensor.
        return None


def mark(array: object) -> None:
    """From now on, a kernel that computes with what nothing has written in it has a fault."""
    if (view := _view(array)) is not None and view.nbytes <= _MAX_BYTES:
        sim.host.mark_unwritten(view)


def warn_of(array: object) -> None:
    """The script is about to read an array on the host."""
    if (view := _view(array)) is None:
        return
    if message := sim.host.left_unwritten(view, f"an array ({view.dtype}, shape {view.shape}) that the script reads"):
        for audit in audits:
            audit.note_call("", None, message)
        sim.warn(message, sim.KernelWarning)
