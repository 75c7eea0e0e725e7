"""The CuTe DSL. Its compiled host code runs as it is, and calls stand-ins in place of the CUDA runtime."""

import contextlib
from collections.abc import Iterator

import cutlass

from workbench.runtime import ToolMissing

TESTED = "4.9"


@contextlib.contextmanager
def installed() -> Iterator[None]:
    if not hasattr(cutlass, "cutlass_dsl"):  # CUTLASS's older Python interface had this name, as a checkout has.
        yield
        return
    with contextlib.ExitStack() as stack:
        try:
            from workbench.frontends.cute import compiler, helpers, tensors

            for part in (compiler, tensors, helpers):
                stack.enter_context(part.installed())
        except (ImportError, AttributeError) as error:
            raise ToolMissing(
                f"The simulator cannot stand in for a GPU under this release of the CuTe DSL, {cutlass.__version__}: "
                f'{error}. It was tested with {TESTED}: pip install "nvidia-cutlass-dsl=={TESTED}.*"'
            ) from error
        yield
