"""Numbers as people read them: three digits and a unit. A missing number is blank, never zero."""

import math


def roughly(value: float) -> str:
    """A predicted figure: two digits, behind a tilde."""
    return f"~{float(f'{value:.2g}'):,.12g}"


def digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def seconds(value: float) -> str:
    if math.isnan(value):
        return ""
    scale, unit = time_unit(value)
    return f"{digits(value / scale)} {unit}"


def time_unit(value: float) -> tuple[float, str]:
    """The length in seconds, and the name, of the unit in which `value` seconds is between 1 and 1,000."""
    return next(((s, unit) for s, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if value >= s), (1e-9, "ns"))


def prefix(value: float) -> tuple[float, str]:
    return next(((s, p) for s, p in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")) if abs(value) >= s), (1, ""))


def scaled(value: float, unit: str) -> str:
    if math.isnan(value):
        return ""
    scale, letter = prefix(value)
    return f"{digits(value / scale)} {letter}{unit}"
