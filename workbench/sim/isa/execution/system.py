"""The functions that the driver supplies to kernels: printf and assert."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from workbench.sim.machine.memory import access
from workbench.sim.machine.memory.device import Region
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group, alone

MAX_PRINTS = 10_000
_Scalar = TypeVar("_Scalar", bound="ctypes._SimpleCData")
_LONGEST = 1 << 16  # bytes in one string
_WIDEST = 9999  # the most that a width or precision may be
_CONVERSION = re.compile(r"%([-+ #0]*(?:\*|\d{0,4})(?:\.(?:\*|\d{0,4}))?)(hh|h|ll|l|z|j|t)?([diuoxXcpsfFeEgGaA%])")
# The driver leaves the formatting to the host's C library too.
_snprintf = ctypes.pythonapi["PyOS_snprintf"]
_snprintf.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p


def _bytes(m: Machine, thread: int, address: int, count: int) -> bytes:
    """Up to `count` bytes at a generic address, as far as its memory goes."""
    (request,) = access.resolve(m, alone(thread), None, np.array([address]), 1, "reads")
    memory, start = request.memory, int(request.offsets[0])
    left = memory.end - address if isinstance(memory, Region) else memory.stride - start % memory.stride
    return memory.data[start : start + min(count, left)].tobytes()


def _string(m: Machine, thread: int, address: int) -> str:
    return _bytes(m, thread, address, _LONGEST).partition(b"\0")[0].decode(errors="replace") if address else "(null)"


def _argument(m: Machine, thread: int, offset: int) -> int:
    start = thread * m.local.stride + offset
    return int.from_bytes(m.local.data[start : start + 8].tobytes(), "little")


def _format(m: Machine, thread: int, template: str, values: int) -> tuple[str, int]:
    """The text, and the number of arguments in it. They lie at `values`, each on a multiple of its size."""
    position = count = 0

    def take(kind: type[_Scalar]) -> _Scalar:
        nonlocal position, count
        size = ctypes.sizeof(kind)
        position, count = position + -position % size + size, count + 1
        return kind.from_buffer_copy(_bytes(m, thread, values + position - size, size).ljust(size, b"\0"))

    def convert(match: re.Match[str]) -> str:
        flags, length, letter = match.groups("")
        if letter == "%":
            return "%"
        stars = [min(max(take(ctypes.c_int).value, -_WIDEST), _WIDEST) for _ in range(flags.count("*"))]
        value: bytes | ctypes._CData
        if letter == "s":
            length, value = "", _string(m, thread, take(ctypes.c_int64).value).encode()
        elif letter in "cpfFeEgGaA":
            length = ""
            value = take(ctypes.c_int if letter == "c" else ctypes.c_void_p if letter == "p" else ctypes.c_double)
        elif length in ("", "h", "hh"):
            value = take(ctypes.c_int)
        else:
            length, value = "ll", take(ctypes.c_longlong)
        text = ctypes.create_string_buffer(_LONGEST + 1)
        _snprintf(text, len(text), f"%{flags}{length}{letter}".encode(), *stars, value)
        return text.value.decode(errors="replace")

    return _CONVERSION.sub(convert, template), count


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
