"""Arrays that are awkward to come by."""

import numpy as np


class Exported:
    """Hides all of an array but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def allocated_at(start, size):
    """Zero bytes that are no slice of another array, and begin `start` past a multiple of 256."""
    room = np.zeros(size + 256, np.uint8)
    return np.frombuffer(memoryview(room), np.uint8, size, (start - room.ctypes.data) % 256)
