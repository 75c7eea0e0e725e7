"""The search that lets a card overrule the cost model."""

import functools
import shutil
from collections.abc import Callable, Sequence

from workbench import files
from workbench.kernels.common import choices
from workbench.kernels.plans import PlanCache
from workbench.profiling.errors import ProfileError
from workbench.profiling.timing import operands
from workbench.profiling.timing.measuring import measure
from workbench.profiling.timing.timings import Timings

LEAST_GAIN = 1.01
"""A candidate replaces the cost model's choice only if it is at least so many times as fast."""


def tune(
    function: Callable[..., object],
    args: Sequence[object] = (),
    *,
    count: int = 8,
    tolerance: float | None = None,
    check: bool = True,
) -> dict[str, Timings]:
    """Finds the fastest configuration on this GPU for each library call in `function(*args)`, and remembers it.

        profiling.tune(kernels.gemm, (a, b))

    For each call that has no `config`, it times the whole function with each of the cost model's best `count`
    candidates. From then on, such a call on such a card takes the winner by default, in any process. `forget_tuning`
    undoes that. Results must match those of the model's own choice: `tolerance` and `check` are as in `measure`.

    Returns the timings of each call's candidates, with the model's choice last.
    """
    if isinstance(count, bool) or not isinstance(count, int) or not 2 <= count <= choices.MOST_CANDIDATES:
        raise ValueError(f"count is an integer from 2 to {choices.MOST_CANDIDATES}, not {count!r}.")
    if not callable(function):
        raise TypeError(f"`function` is a {type(function).__name__}. Pass the function, not its result.")
    given = tuple(args) if isinstance(args, tuple | list) else (args,)
    found = choices.Trial(count)
    found.call(function, *operands.map_arrays(operands.clone, given))
    if not found.seen:
        raise ProfileError("There is nothing to tune: the function made no call whose configuration the model chooses.")

    results = {}
    for file, (task, names) in found.seen.items():
        if len(names) < 2:
            continue
        trials = {name: choices.Trial(count, {file: rank}) for rank, name in reversed(list(enumerate(names)))}
        contenders = {name: functools.partial(trial.call, function) for name, trial in trials.items()}
        results[task] = timings = measure(contenders, given, tolerance=tolerance, check=check)
        winner = max(names, key=lambda name: timings.speedup(name, names[0]))
        if timings.speedup(winner, names[0]) < LEAST_GAIN:
            winner = names[0]
        file.parent.mkdir(parents=True, exist_ok=True)
        files.replace(file, winner.encode())
        PlanCache.clear_all()
    return results


def forget_tuning() -> None:
    """Deletes all that `tune` has remembered, so that the cost model chooses again."""
    if choices.winners_folder().exists():
        shutil.rmtree(choices.winners_folder())
    PlanCache.clear_all()
