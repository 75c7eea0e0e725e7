"""Timing, sweeps and rooflines; and nsys, ncu, perf and torch traces as one kind of table.

`__init__.pyi` lists the names. Each loads its module on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
