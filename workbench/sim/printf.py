"""The text of a call of C's printf, made on the host, for code that runs elsewhere."""

import ctypes
import re
from collections.abc import Callable
from typing import Protocol, TypeVar

MAX_PRINTS = 10_000
Scalar = TypeVar("Scalar", bound="ctypes._SimpleCData")
LONGEST = 1 << 16  # bytes in one string
_WIDEST = 9999  # the most that a width or precision may be
_CONVERSION = re.compile(r"%([-+ #0]*(?:\*|\d{0,4})(?:\.(?:\*|\d{0,4}))?)(hh|h|ll|l|z|j|t)?([diuoxXcpsfFeEgGaA%])")
# CUDA's driver leaves the formatting to the host's C library too.
_snprintf = ctypes.pythonapi["PyOS_snprintf"]
_snprintf.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p


class Take(Protocol):
    def __call__(self, kind: type[Scalar], /) -> Scalar: ...


def formatted(template: str, take: Take, take_string: Callable[[], str]) -> str:
    """`take` and `take_string` give the call's next argument."""

    def convert(match: re.Match[str]) -> str:
        flags, length, letter = match.groups("")
        if letter == "%":
            return "%"
        stars = [min(max(take(ctypes.c_int).value, -_WIDEST), _WIDEST) for _ in range(flags.count("*"))]
        value: bytes | ctypes._CData
        if letter == "s":
            length, value = "", take_string().encode()
        elif letter in "cpfFeEgGaA":
            length = ""
            value = take(ctypes.c_int if letter == "c" else ctypes.c_void_p if letter == "p" else ctypes.c_double)
        elif length in ("", "h", "hh"):
            value = take(ctypes.c_int)
        else:
            length, value = "ll", take(ctypes.c_longlong)
        text = ctypes.create_string_buffer(LONGEST + 1)
        _snprintf(text, len(text), f"%{flags}{length}{letter}".encode(), *stars, value)
        return text.value.decode(errors="replace")

    return _CONVERSION.sub(convert, template)
