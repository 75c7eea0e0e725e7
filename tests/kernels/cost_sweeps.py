"""Times of many configurations on an H100, which the cost model is tested against. `tests/data/cost/` holds them.

A line of a file is one task: `{"task": ..., "times": [[fields of a configuration, microseconds], ...]}`.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "data" / "cost"


@dataclass
class Score:
    """Each array has an element for each task."""

    losses: np.ndarray
    """The time of the configuration with the least estimate, over the least time."""
    errors: np.ndarray
    """That configuration's estimate over its time, or the reverse if that is larger."""

    def __str__(self):
        loss, error = geometric_mean(self.losses) - 1, np.median(self.errors) - 1
        return (
            f"{len(self.losses)} tasks: the choice loses {loss:.1%}, at worst {self.losses.max() - 1:.0%}; "
            f"its estimate is off by a median of {error:.0%}, at worst {self.errors.max() - 1:.0%}"
        )


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean())


def read(family, config_class):
    """Each task as JSON gives it, its configurations, and their seconds."""
    for line in (FOLDER / f"{family}.jsonl").read_text().splitlines():
        record = json.loads(line)
        fields, microseconds = zip(*record["times"], strict=True)
        yield record["task"], [config_class(**given) for given in fields], np.array(microseconds) / 1e6


def score(family, config_class, estimate):
    """`estimate(task, configs)` gives the model's seconds for each configuration."""
    rows = []
    for task, configs, seconds in read(family, config_class):
        estimates = np.asarray(estimate(task, configs))
        chosen = estimates.argmin()
        ratio = estimates[chosen] / seconds[chosen]
        rows.append((seconds[chosen] / seconds.min(), max(ratio, 1 / ratio)))
    return Score(*np.array(rows).T)
