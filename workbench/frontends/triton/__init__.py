"""Triton and Gluon: a driver for Triton whose device is the simulator.

It leans on Triton's inner interfaces, which change between releases. Only this file is sure to import with any.
"""

import contextlib
from collections.abc import Iterator

from workbench.frontends.scripts.patching import patched
from workbench.runtime import LaunchError, ToolMissing

TESTED = ("3.6",)


@contextlib.contextmanager
def blaming_the_release() -> Iterator[None]:
    """With a release that is not tested, an error of the kind that a changed interface gives says so."""
    import triton

    try:
        yield
    except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
        if ".".join(triton.__version__.split(".")[:2]) in TESTED or isinstance(error, LaunchError):
            raise
        raise ToolMissing(
            f"This failed with Triton {triton.__version__}, and the workbench is tested with {', '.join(TESTED)}. "
            f"If the code runs on a GPU, try `pip install 'triton=={TESTED[-1]}.*'`.\n{type(error).__name__}: {error}"
        ) from error


@contextlib.contextmanager
def installed() -> Iterator[None]:
    with contextlib.ExitStack() as changes:
        with blaming_the_release():
            from triton import JITFunction

            from workbench.frontends.triton import driver

            changes.enter_context(driver.installed())
            changes.enter_context(patched(JITFunction, run=blaming_the_release()(JITFunction.run)))
        yield
