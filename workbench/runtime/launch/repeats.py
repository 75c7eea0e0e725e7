"""A benchmark's loop makes one launch again and again. Under `workbench check`, exact repeats are not simulated.

The simulator is deterministic. So a launch with the same code, shape, numbers and bytes has the same results and the
same findings, as long as it can reach no memory but its arguments'.
"""

import hashlib
import itertools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench import sim
from workbench.sim.machine.memory.addresses import FIRST_ALLOCATION, WINDOW_BITS, WINDOWS
from workbench.sim.machine.memory.allocations import DEVICE

_MAX_BYTES = 1 << 28  # of remembered results
_MAX_KINDS, _MAX_OUTCOMES = 4096, 64
_NO_PART_OF_THE_RESULT = ("sources", "progress", "padded")  # The last follows from the code.


@dataclass(frozen=True)
class _Outcome:
    report: sim.Report
    written: dict[int, np.ndarray]  # by the arrays' order


def _arrays_of(args: Sequence[object]) -> list[np.ndarray]:
    return [array for array in (getattr(arg, "array", arg) for arg in args) if isinstance(array, np.ndarray)]


def outline(args: Sequence[object], addresses: bool = True) -> str:
    """All of a launch's arguments but where its arrays are and what they hold, and maybe but other `addresses`."""

    def of(arg: object) -> object:
        if isinstance(arg, np.ndarray):
            return (
                arg.shape,
                arg.strides,
                arg.dtype,
                arg.flags.writeable,
                sim.skew(arg.ctypes.data, sim.allocation(arg)),
            )
        if hasattr(arg, "array"):
            return (
                type(arg),
                of(arg.array),
                [getattr(arg, name, 0) for name in ("box", "swizzle", "packed", "traversal")],
            )
        if not isinstance(arg, np.generic):
            return arg
        return arg.tobytes() if addresses else _without_addresses(arg.tobytes())

    return repr([of(arg) for arg in args])


def _may_hold_addresses(raw: bytes) -> bool:
    windows = np.frombuffer(raw, np.int64, len(raw) // 8) >> WINDOW_BITS
    return bool(DEVICE.was_given(int(windows[windows >= FIRST_ALLOCATION].min(initial=WINDOWS))))


def _without_addresses(raw: bytes) -> list[bytes]:
    return [b"" if _may_hold_addresses(word := raw[i : i + 8]) else word for i in range(0, len(raw), 8)]


def _digest(array: np.ndarray) -> bytes | None:
    """Of its values, and of which are unwritten. None if a kernel could go on from one of them to other memory."""
    data, unwritten = np.array(array, order="K"), sim.host.unwritten(array)
    data[unwritten] = np.zeros((), data.dtype)
    raw = data.ravel("K").tobytes()
    return None if _may_hold_addresses(raw) else hashlib.sha256(raw + np.packbits(unwritten).tobytes()).digest()


class Repeats:
    def __init__(self) -> None:
        self._kinds: set[Hashable] = set()
        self._outcomes: dict[Hashable, _Outcome] = {}
        self._overlapped = False
        self._lock = threading.Lock()

    def run(
        self,
        launch: Hashable,
        args: Sequence[object],
        options: Mapping[str, object],
        simulate: Callable[[], sim.Report],
    ) -> tuple[sim.Report, bool]:
        """The report, and whether it is an earlier launch's. `launch` is the code and the shape."""
        self._overlapped |= bool(options.get("overlap"))  # Such a launch is checked against the one before it.
        own = {name: value for name, value in options.items() if name not in _NO_PART_OF_THE_RESULT}
        if self._overlapped or any(own.get(name) for name in ("variables", "mirrors", "trace", "stop", "subscribers")):
            return simulate(), False
        kind, arrays = (launch, outline(args), repr(own)), _arrays_of(args)
        if kind not in self._kinds:  # Most launches come once, and should not pay for a look at their bytes.
            self._kinds = {kind, *self._kinds} if len(self._kinds) < _MAX_KINDS else {kind}
            return simulate(), False
        before = [_digest(array) for array in arrays]
        numbers = (arg.tobytes() for arg in args if isinstance(arg, np.generic))
        if None in before or any(map(_may_hold_addresses, numbers)):
            return simulate(), False
        pairs = itertools.combinations(arrays, 2)
        key = kind, *before, *(a.ctypes.data - b.ctypes.data if np.may_share_memory(a, b) else None for a, b in pairs)
        if known := self._outcomes.get(key):
            for position, values in known.written.items():
                arrays[position][...] = values
                sim.host.mark_written(arrays[position])
            return known.report, True
        report = simulate()
        after = [_digest(array) for array in arrays]
        written = {i: np.array(array) for i, array in enumerate(arrays) if after[i] != before[i]}
        whole = not any(sim.host.unwritten(arrays[i]).any() for i in written)
        if whole and None not in after and not (report.printed or options.get("variables")):
            self._remember(key, _Outcome(report, written))
        return report, False

    def _remember(self, key: Hashable, outcome: _Outcome) -> None:
        with self._lock:
            self._outcomes[key] = outcome
            while (
                len(self._outcomes) > _MAX_OUTCOMES
                or sum(array.nbytes for each in self._outcomes.values() for array in each.written.values()) > _MAX_BYTES
            ):
                del self._outcomes[next(iter(self._outcomes))]
