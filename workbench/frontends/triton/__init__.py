"""Triton and Gluon: a driver for Triton whose device is the simulator. Only `wb.simulate` imports this package."""

from workbench.frontends.triton.driver import installed as installed
