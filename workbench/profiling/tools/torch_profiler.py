"""A timeline from torch's profiler, which needs no other program."""

import warnings
from collections.abc import Callable

from workbench.profiling.errors import Unavailable
from workbench.profiling.readers import chrome
from workbench.profiling.results import stored
from workbench.profiling.results.trace import Trace
from workbench.profiling.timing import clocks
from workbench.profiling.tools import runs


def torch_trace(function: Callable[..., object], *args: object, output: stored.PathLike | None = None) -> Trace:
    """Calls `function(*args)` once, in this process, under torch's profiler.

    It sees the kernels of every library, and the ranges of `annotate`; other NVTX ranges it does not. torch's own
    file is kept as `output` (by default profiles/torch).
    """
    try:
        import torch
    except ImportError:
        raise Unavailable("torch is not installed: `pip install torch`. Or install Nsight Systems for nsys.") from None
    with runs.workspace("torch", output) as (folder, stem), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        with torch.profiler.profile() as profiler:
            function(*args)
            clocks.wait_for_gpu()
        report = folder / "report.json"
        profiler.export_chrome_trace(str(report))
        trace = chrome.read(chrome.parse(report.read_text("utf-8", errors="replace")))
        assert isinstance(trace, Trace)
        return runs.measured(trace, runs.keep([report], stem))
