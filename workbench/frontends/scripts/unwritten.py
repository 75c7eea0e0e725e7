"""A script's `empty` arrays start unwritten, as memory on a GPU does."""

from workbench import sim
from workbench.runtime import arrays
from workbench.runtime.launch.audit import audits, note_warning

_MAX_BYTES = 1 << 26  # A larger array is a workspace, most of whose pages nobody will touch.


def mark(array: object) -> None:
    """From now on, a kernel that computes with what nothing has written in it has a fault."""
    view = arrays.describe(array).numpy()
    if view.nbytes <= _MAX_BYTES:
        sim.host.mark_unwritten(view)


def warn_of(array: object) -> None:
    """The script is about to read an array on the host."""
    view = arrays.describe(array).numpy()
    if message := sim.host.left_unwritten(view, f"an array ({view.dtype}, shape {view.shape}) that the script reads"):
        note_warning(message) if audits else sim.warn(message, sim.KernelWarning)
