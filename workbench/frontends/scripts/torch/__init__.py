"""torch, with the device "cuda" on the host. It works alike for a CPU build and for a CUDA build."""

import contextlib
from collections.abc import Iterator

from workbench.frontends.scripts.torch import cuda, operators, products, tensors


@contextlib.contextmanager
def installed() -> Iterator[None]:
    with tensors.installed(), cuda.installed(), products.installed(), operators.installed():
        yield
