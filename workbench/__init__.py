"""A workbench for learning and profiling matrix-unit kernels.

`__init__.pyi` lists the public names. Each loads its room on first use, so `import workbench` costs next to nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
