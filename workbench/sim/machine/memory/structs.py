"""Arrays of structs, whose padding may take bytes that nothing wrote."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from workbench.sim.machine.threads import Array


@dataclass(frozen=True, eq=False)
class Structs:
    """An argument for a pointer to a struct."""

    array: Array
    #: For each byte of the struct, the bits that its members have, if that is known. It may take a compilation.
    member_bits: Callable[[], Array | None]
