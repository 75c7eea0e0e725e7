"""Kernels for Arm's Scalable Matrix Extension: one binary for all five vector lengths, with SVE and NEON beside it."""

from workbench.kernels.ops.sme.binary import SOURCES, library
from workbench.kernels.ops.sme.gemm import KERNELS, GemmPlan, plan_gemm, sme_gemm
from workbench.kernels.ops.sme.m4 import modelled_m4_rate
from workbench.kernels.ops.sme.tiles import outer_product, read_tiles, transpose

__all__ = [
    "KERNELS",
    "SOURCES",
    "GemmPlan",
    "library",
    "modelled_m4_rate",
    "outer_product",
    "plan_gemm",
    "read_tiles",
    "sme_gemm",
    "transpose",
]
