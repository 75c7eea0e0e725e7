"""Variables' names as their authors wrote them."""

import re

_LENGTH = re.compile(r"(?:_ZN?)?L?([1-9]\d{0,3})")


def readable(symbol: str) -> str:
    """The last identifier of a mangled C++ name: `_ZZ6kernelPfE4tile` gives `tile`."""
    # Each identifier follows its length. A function's own variable comes last, after an E, and may be numbered.
    if symbol.startswith("_ZZ"):
        for length in re.finditer(r"(?<=E)[1-9]\d{0,3}", symbol):
            end = length.end() + int(length[0])
            if end <= len(symbol) and re.fullmatch(r"|_\d|__\d+_", symbol[end:]):
                return symbol[length.end() : end]
    name, end = symbol, 0
    while part := _LENGTH.match(symbol, end) if symbol.startswith("_Z") else None:
        end = part.end() + int(part[1])
        name = symbol[part.end() : end]
    return name
