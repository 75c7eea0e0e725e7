"""`triton.autotune` in the simulator: every configuration runs once, with all checks, and none is timed."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

from triton import Config
from triton.runtime import Autotuner

from workbench.frontends.block import Simulation, current
from workbench.frontends.scripts.patching import patched

trial: ContextVar[str | None] = ContextVar("trial", default=None)
"""The configuration that is being tried, in words."""
_winners: weakref.WeakKeyDictionary[Simulation, dict[Autotuner, dict[object, Config]]] = weakref.WeakKeyDictionary()


def benchmark(call: Callable[[], object], quantiles: Sequence[float] = (0.5,)) -> list[float]:
    """Try one configuration. The one with the fewest predicted milliseconds wins, or among equals the first."""
    block = current()
    if block.checks or not block.tune_by:
        call()
    return [1e3 * block.tune_by(call).seconds if block.tune_by else 0.0] * len(quantiles)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    run, bench = Autotuner.run, Autotuner._bench

    def run_apart(tuner: Autotuner, *args: object, **options: object) -> object:
        """A winner here says nothing of a GPU, so it stays out of the tuner's own cache, and off the disk."""
        winners = _winners.setdefault(current(), {}).setdefault(tuner, {})
        with patched(tuner, cache=winners, cache_results=False, do_bench=benchmark, configs_timings={}):
            return run(tuner, *args, **options)

    def bench_by_name(tuner: Autotuner, *args: object, config: Config, **options: object) -> object:
        settings = {name: value for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)}
        token = trial.set(", ".join(f"{name}={value}" for name, value in settings.items()))
        try:
            return bench(tuner, *args, config=config, **options)
        finally:
            trial.reset(token)

    with patched(Autotuner, run=run_apart, _bench=bench_by_name):
        yield
