"""Timing, sweeps and rooflines; and nsys, ncu, perf and torch traces as one kind of table.

`__init__.pyi` lists the names, and `__all__` those of the API. Each loads its module on first use.
"""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

# fmt: off
__all__ = [
    "Contender", "EventCounts", "KernelReport", "Prediction", "ProfileError", "Roofline", "Samples", "SimulatedTime",
    "Sweep", "Timing", "Timings", "Trace", "WrongResult", "annotate", "bench", "ceilings", "compare", "forget_tuning",
    "load", "measure", "ncu", "nsys", "perf", "predict", "to_perfetto", "torch_trace", "tune",
]
