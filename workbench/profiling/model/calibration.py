"""A chip's record: its size, and the rates that `workbench calibrate` measured on it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypedDict

import numpy as np

from workbench import recordings
from workbench.profiling.errors import ProfileError


class Card(TypedDict):
    name: str
    target: str
    sm_count: int
    l2_bytes: int
    shared_per_sm: int
    date: str


class Entry(TypedDict):
    value: float
    unit: str
    curve: list[tuple[float | str, float, float]]


@dataclass(frozen=True, eq=False)
class Calibration:
    """`chip["dram.latency"]` is a rate's figure, and `chip.at("l2.latency", 4 << 20)` a point of its curve."""

    card: Card
    rates: dict[str, Entry]

    def __getitem__(self, name: str) -> float:
        return self._entry(name)["value"]

    def curve(self, name: str) -> dict[float | str, float]:
        return {x: value for x, value, _ in self._entry(name)["curve"]}

    def at(self, name: str, x: float | str) -> float:
        """Between measured points the curve is a straight line, and beyond them it is flat."""
        curve = self.curve(name)
        return curve[x] if isinstance(x, str) else float(np.interp(x, list(map(float, curve)), list(curve.values())))

    def _entry(self, name: str) -> Entry:
        if name not in self.rates:
            raise ProfileError(
                f"The record of {self.card['name']} has no rate {name}. `workbench calibrate` measures it."
            )
        return self.rates[name]


@cache
def _shipped(name: str) -> Calibration:
    record = recordings.read(name)
    return Calibration(record["card"], record["rates"])


def calibration(chip: str | os.PathLike[str] = "h100") -> Calibration:
    """The record of a chip that ships with the workbench, by name, or one that `workbench calibrate` wrote, by path."""
    if isinstance(chip, str) and chip.lower() in recordings.names("chips"):
        return _shipped(chip.lower())
    if not Path(chip).is_file():
        raise ProfileError(
            f"{str(chip)!r} has not been calibrated, so it gets no time. "
            f"There is a record of: {', '.join(recordings.names('chips'))}. "
            "On a card of your own, `workbench calibrate FILE` writes a record whose path can stand here."
        )
    try:
        record = json.loads(Path(chip).read_bytes())
        return Calibration(record["card"], record["rates"])
    except (ValueError, KeyError, TypeError):
        raise ProfileError(f"{chip} is not a record that `workbench calibrate` wrote.") from None
