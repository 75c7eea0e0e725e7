"""Other compilers' kernels, run as they are written. Each front end turns its library's launches into the runtime's."""

from workbench.frontends.block import current as current
from workbench.frontends.block import simulate
from workbench.frontends.launches import launch as launch
from workbench.frontends.launches import load as load

__all__ = ["simulate"]
