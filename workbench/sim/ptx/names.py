"""Variables' names as their authors wrote them."""

import re

_LENGTH = re.compile(r"(?:_ZZ?N?)?L?([1-9]\d{0,3})")


def readable(symbol: str) -> str:
    """The last identifier of a mangled C++ name: `_ZZ6kernelPfE4tile` gives `tile`."""
    # Each identifier follows its length. A function's own variable comes last, after an E, and may be numbered.
    if symbol.startswith("_ZZ"):
        for length in re.finditer(r"(?<=E)[1-9]\d{0,3}", symbol):
            end = length.end() + int(length[0])
            if end <= len(symbol) and re.fullmatch(r"|_\d|__\d+_", symbol[end:]):
                return symbol[length.end() : end]
        return symbol
    return qualified(symbol).rpartition("::")[2]


def qualified(symbol: str) -> str:
    """With its namespaces, or for a function's own variable with that function: `_ZN2ns5countE` gives `ns::count`."""
    parts, end = [], 0
    while part := _LENGTH.match(symbol, end) if symbol.startswith("_Z") else None:
        end = part.end() + int(part[1])
        parts.append(symbol[part.end() : end])
    if symbol.startswith("_ZZ"):
        parts.append(readable(symbol))
    return "::".join(part for part in parts if not part.startswith(("_INTERNAL", "_GLOBAL__N"))) or symbol
