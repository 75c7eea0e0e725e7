"""The kernels. `ops/` has the library's, `teaching/` the lessons' probes, and `include/` the shared device headers.

`__init__.pyi` lists the names. Each loads its module on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
