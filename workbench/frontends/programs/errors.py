"""How a program's calls fail, and how a program does."""

from enum import IntEnum

from workbench import sim


class ProgramError(RuntimeError):
    """A program crashed, exited with a status other than 0, or made a call that the stand-in runtime lacks."""

    _render_traceback_ = sim.short_traceback


class Code(IntEnum):
    """Some of `cudaError_t`. The driver's `CUresult` has the same numbers."""

    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    INVALID_CONFIGURATION = 9
    INVALID_PITCH_VALUE = 12
    INVALID_SYMBOL = 13
    INVALID_MEMCPY_DIRECTION = 21
    INVALID_DEVICE_FUNCTION = 98
    INVALID_DEVICE = 101
    INVALID_RESOURCE_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_FOUND = 500
    LAUNCH_OUT_OF_RESOURCES = 701
    ASSERT = 710
    HOST_MEMORY_ALREADY_REGISTERED = 712
    HOST_MEMORY_NOT_REGISTERED = 713
    LAUNCH_FAILURE = 719
    COOPERATIVE_LAUNCH_TOO_LARGE = 720
    STREAM_CAPTURE_UNSUPPORTED = 900
    STREAM_CAPTURE_INVALIDATED = 901
    STREAM_CAPTURE_UNJOINED = 904
    STREAM_CAPTURE_IMPLICIT = 906
    INVALID_CLUSTER_SIZE = 912


class Refused(Exception):
    """A call returns this code. With a `summary`, which follows the call's name, that is a finding too."""

    def __init__(self, code: int, summary: str = "", kind: str = "out-of-bounds", cure: str | None = None) -> None:
        self.code, self.summary, self.kind, self.cure = code, summary, kind, cure


class Lacking(Exception):
    """The stand-in has the call, but not this use of it. The text follows the call's name."""
