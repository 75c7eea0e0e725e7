"""The functions that the driver supplies to kernels: printf and assert."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

import numpy as np

from workbench.sim.machine.memory import access
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group, alone
from workbench.sim.printf import LONGEST, MAX_PRINTS, Scalar, formatted


def _bytes(m: Machine, thread: int, address: int, count: int) -> bytes:
    """Up to `count` bytes at a generic address, as far as its memory goes."""
    (request,) = access.resolve(m, alone(thread), None, np.array([address]), 1, "reads")
    memory, start = request.memory, int(request.offsets[0])
    left = memory.end - address if isinstance(memory, Region) else memory.stride - start % memory.stride
    return memory.data[start : start + min(count, left)].tobytes()


def _string(m: Machine, thread: int, address: int) -> str:
    return _bytes(m, thread, address, LONGEST).partition(b"\0")[0].decode(errors="replace") if address else "(null)"


def _argument(m: Machine, thread: int, offset: int) -> int:
    start = thread * m.local.stride + offset
    return int.from_bytes(m.local.data[start : start + 8].tobytes(), "little")


def _format(m: Machine, thread: int, template: str, values: int) -> tuple[str, int]:
    """The text, and the number of arguments in it. They lie at `values`, each on a multiple of its size."""
    position = count = 0

    def take(kind: type[Scalar]) -> Scalar:
        nonlocal position, count
        size = ctypes.sizeof(kind)
        position, count = position + -position % size + size, count + 1
        return kind.from_buffer_copy(_bytes(m, thread, values + position - size, size).ljust(size, b"\0"))

    return formatted(template, take, lambda: _string(m, thread, take(ctypes.c_int64).value)), count


def _printf(m: Machine, g: Group, template: int, values: int, *result: int) -> None:
    printed = m.launch.printed
    for thread in g.ids.tolist():
        if len(printed) >= MAX_PRINTS:
            m.warn(f"only the first {MAX_PRINTS:,} calls of printf are shown.")
            return
        text, count = _format(
            m, thread, _string(m, thread, _argument(m, thread, template)), _argument(m, thread, values)
        )
        printed.append(text)
        for offset in result:
            m.local.store(np.array([thread * m.local.stride + offset]), np.array([[count]], np.int32).view(np.uint8))


def _assert_failed(m: Machine, g: Group, message: int, *_: int) -> None:
    thread = int(g.ids[0])
    condition = _string(m, thread, _argument(m, thread, message))
    raise m.fault("trap", f"{m.threads.name(thread)} fails the assertion `{condition}`.", thread)


SYSTEM_CALLS: dict[str, Callable[..., None]] = {"vprintf": _printf, "__assertfail": _assert_failed}
