"""The simulator's 64-bit address space: one window of 2^40 bytes for each allocation and state space."""

WINDOW_BITS = 40
WINDOWS = 1 << 63 - WINDOW_BITS
PARAMETERS, SHARED, LOCAL, FUNCTIONS, FIRST_MULTICAST = range(1, 6)  # window 0 holds the null pointer
FIRST_ALLOCATION = 1 << 12  # after a multicast window for each of a launch's arguments
RANK_SHIFT = 24  # a shared address carries its block's rank in the cluster above this bit, as on an H100
SHARED_MASK = (1 << RANK_SHIFT) - 1


def start(window: int) -> int:
    """Where a window's contents begin: in its middle, so that a negative index still names the right array."""
    return (2 * window + 1) << (WINDOW_BITS - 1)
