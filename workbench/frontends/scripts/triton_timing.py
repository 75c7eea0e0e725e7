"""Triton's benchmarking helpers, which would take hours in the simulator and measure nothing."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence

import triton.testing

from workbench.frontends.scripts.patching import patched
from workbench.frontends.scripts.timers import no_time
from workbench.runtime.launch.audit import note_gap


def _once(bench: Callable[..., object]) -> Callable[..., object]:
    """`do_bench` or its like, which calls the function once, so that its launches are checked."""
    signature = inspect.signature(bench)

    def once(*args: object, **options: object) -> float | Sequence[float]:
        given = signature.bind(*args, **options).arguments
        given["fn"]()
        if len(quantiles := given.get("quantiles") or ()) > 1:
            return [no_time() for _ in quantiles]
        return [no_time()] if given.get("return_mode") == "all" and not quantiles else no_time()

    return once


def _skip(mark: triton.testing.Mark, bench: triton.testing.Benchmark, *args: object, **options: object) -> object:
    """In place of one table of `perf_report`."""
    import pandas

    print(f"{bench.plot_name or mark.fn.__name__}: skipped, since there is no GPU to time.")
    note_gap("benchmark", f"The sizes in `{mark.fn.__name__}`, a benchmark, which was skipped.")
    return pandas.DataFrame(columns=[*bench.x_names, *bench.line_names])


@contextlib.contextmanager
def installed() -> Iterator[None]:
    benches = {name: _once(bench) for name, bench in vars(triton.testing).items() if name.startswith("do_bench")}
    with patched(triton.testing, **benches), patched(triton.testing.Mark, _run=_skip):
        yield
