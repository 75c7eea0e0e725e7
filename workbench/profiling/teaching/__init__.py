"""Measurements that exist for a lesson: made on the reader's machine, or else shown as an H100 recorded them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["gemm_configs", "levels", "sme", "stamps"])
