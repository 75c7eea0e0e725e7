"""Modules: the variables that a source's kernels share, in the simulator and on GPUs.

A variable has one value, which moves to wherever a kernel of its module is launched.
"""

import contextlib
import re
import threading
import weakref
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from workbench import sim
from workbench.runtime import driver
from workbench.runtime.compile.compiler import Binary
from workbench.runtime.errors import GpuError
from workbench.sim import ptx

_STARTS_AS_ADDRESS = re.compile(r"\s([\w$]++)(?:\[\d*\])* = (?=[^;]*(?:\(|[ {][A-Za-z_]))")


@dataclass(frozen=True, eq=False)
class Load:
    """One copy of a source's code and variables on a GPU."""

    binary: Binary
    device: int
    handle: driver.Handle
    symbols: tuple[str, ...]


class Module:
    def __init__(self) -> None:
        #: Each variable's bytes, by symbol. The simulator works on these, and they are stale while `_home` is a GPU's.
        self.arrays: dict[str, np.ndarray] = {}
        #: The symbols that Python has set, or that a launched kernel's code can write.
        self.written: set[str] = set()
        self.kernels: set[str] = set()
        self._home: Load | None = None
        self._loads: list[Load] = []
        self._own_addresses: set[str] = set()
        self._lock = threading.RLock()

    def __getstate__(self) -> tuple[dict[str, np.ndarray], set[str]]:
        self.move_to(None)
        return {s: data for s, data in self.arrays.items() if s not in self._own_addresses}, self.written

    def __setstate__(self, state: tuple[dict[str, np.ndarray], set[str]]) -> None:
        Module.__init__(self)
        self.arrays, self.written = state

    def load(self, binary: Binary, device: int, symbols: Mapping[str, str]) -> Load:
        """A load that has this kernel. Each instance of a template is compiled alone, and so needs one of its own."""
        entry = re.compile(rf"\.entry\s+{re.escape(binary.entry)}\s*\(")
        with self._lock:
            found = next(
                (load for load in self._loads if load.device == device and entry.search(load.binary.ptx)), None
            )
            if found is None:
                self._loads.append(
                    found := Load(binary, device, driver.load(binary.image, device), (*symbols.values(),))
                )
        return found

    def note(self, binary: Binary, symbols: Mapping[str, str]) -> None:
        """A variable that starts as another's address keeps, in each place, the address that is right there."""
        if unwritten := set(symbols.values()) - self.written:
            self._own_addresses |= unwritten.intersection(_STARTS_AS_ADDRESS.findall(binary.ptx))

    def bytes_of(self, binary: Binary, symbol: str) -> np.ndarray:
        """The host's copy of a variable. Call `move_to(None)` before using it."""
        module = ptx.parse(binary.ptx)
        return sim.variables.storage(module.scope.variables[symbol], module, self.arrays)

    def move_to(self, home: Load | None) -> None:
        """Bring the values to a GPU, or with None to the host."""
        if home is self._home:
            return
        with self._lock:
            if old := self._home:
                # After a fault nothing can be read from a GPU, and the simulator is needed most.
                with contextlib.suppress(GpuError):
                    for symbol in self._movable(old):
                        self._copy(old, symbol, self.bytes_of(old.binary, symbol), to_host=True)
            self._home = None
            for symbol in self._movable(home) & self.arrays.keys() if home else ():
                assert home
                self._copy(home, symbol, self.arrays[symbol], to_host=False)
            self._home = home

    def _movable(self, load: Load) -> set[str]:
        return set(load.symbols) - self._own_addresses

    def set_from_python(self, symbol: str) -> None:
        self.written.add(symbol)
        self._own_addresses.discard(symbol)

    @staticmethod
    def _copy(load: Load, symbol: str, data: np.ndarray, to_host: bool) -> None:
        if found := driver.variable(load.handle, symbol, load.device):
            ends = (data.ctypes.data, found[0]) if to_host else (found[0], data.ctypes.data)
            driver.copy(*ends, min(found[1], data.nbytes), load.device, to_host)


_latest: weakref.WeakValueDictionary[Hashable, Module] = weakref.WeakValueDictionary()


def join(build: Hashable, name: str) -> Module:
    """The module for a new kernel: the newest of its source and options, unless that has had a kernel of this name."""
    module = _latest.get(build)
    if module is None or name in module.kernels:
        module = _latest[build] = Module()
    module.kernels.add(name)
    return module
