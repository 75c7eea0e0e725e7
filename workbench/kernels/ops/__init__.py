"""The library's kernels: a folder for each family, with its CUDA or C beside the Python that calls it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["sme"])
