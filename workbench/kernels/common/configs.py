"""What every kernel's configuration does alike: check its fields, copy itself, and print."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

POSITIVE = range(1, 1 << 30)
FLAG = (True, False)
STAGE_COUNTS = range(2, 33)
"""The stages that a ring with a producer may have."""


class ConfigError(ValueError):
    """A configuration that no kernel can have. The message names the limit."""


@dataclass(frozen=True)
class Config:
    """Its fields are stored as plain tuples, integers and flags, so that equal configurations share one kernel."""

    def but(self, **changes: object) -> Self:
        """A copy with these fields changed."""
        return replace(self, **changes)

    def _settle(self, **choices: Sequence[object]) -> None:
        """Each named field is one of its choices, or None if that is its default."""
        for name, allowed in choices.items():
            value = getattr(self, name)
            if value is not None or getattr(type(self), name) is not None:
                object.__setattr__(self, name, _one_of(f"`{name}`", value, allowed))

    def _settle_sides(self, name: str, axes: Sequence[str], choices: Sequence[Sequence[int]]) -> None:
        """The field has an integer for each of `axes`, which is one of that axis's choices."""
        value = getattr(self, name)
        if not isinstance(value, tuple | list) or len(value) != len(axes):
            raise ConfigError(f"`{name}` is {len(axes)} integers, ({', '.join(axes)}), not {value!r}.")
        sides = zip(axes, value, choices, strict=True)
        object.__setattr__(self, name, tuple(_one_of(f"Along {axis}, `{name}`", *side) for axis, *side in sides))

    def _options(self, *shown: str) -> list[str]:
        """Words for the fields that differ from their defaults, apart from those that are `shown` another way."""
        changed = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        return [
            name if value is True else f"{name} {crossed(value) if isinstance(value, tuple) else value}"
            for name, value in changed.items()
            if name not in shown
        ]


def crossed(sides: Sequence[int]) -> str:
    """128x256x64."""
    return "x".join(map(str, sides))


def check_accumulators(tile: Sequence[int], needed: int, limit: int, how: str = "") -> None:
    if needed > limit:
        raise ConfigError(
            f"A {crossed(tile[:2])} tile{how} needs {needed} accumulator registers a thread, "
            f"but there is room for {limit}."
        )


def _one_of(what: str, value: object, choices: Sequence[object]) -> object:
    """The choice that equals `value`."""
    if not isinstance(choices, range):
        plain = tuple(value) if isinstance(value, list) else value
        if not getattr(plain, "ndim", 0) and plain in choices:
            return choices[choices.index(plain)]
        allowed = " or ".join(map(repr, choices)) if len(choices) < 3 else "one of " + ", ".join(map(repr, choices))
    else:
        if hasattr(value, "__index__") and not getattr(value, "ndim", 0) and operator.index(value) in choices:
            return operator.index(value)
        kind = f"a multiple of {choices.step}" if choices.step > 1 else "an integer"
        allowed = (
            "a positive integer below 2^30" if choices == POSITIVE else f"{kind} from {choices[0]} to {choices[-1]:,}"
        )
    raise ConfigError(f"{what} is {allowed}, not {value!r}.")
