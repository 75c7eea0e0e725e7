"""Two plain 16-bit operands go to the GEMM."""

from workbench.kernels.build import C_TYPES
from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.kernels.ops.gemm.epilogues import Epilogue
from workbench.kernels.ops.gemm.plan import GemmPlan
from workbench.kernels.ops.linear.plan import Family, LinearPlan, Operand
from workbench.runtime import ArrayInfo


def accepts(x: Operand, w: Operand) -> bool:
    return x.format is None and x.name == w.name


def add(plan: LinearPlan, config: GemmConfig | None) -> None:
    delegate(plan, GemmPlan(gemm_arrays(plan), Epilogue.of(), None, config))


def gemm_arrays(plan: LinearPlan) -> list[ArrayInfo | None]:
    return [plan.x.data, plan.w.data.T, None, None, plan.out]


def delegate(plan: LinearPlan, gemm: GemmPlan) -> None:
    plan.config, plan.kernel = gemm.config, gemm.kernel
    x, w, out = (info.source.index for info in (plan.x.data, plan.w.data, plan.out))
    plan.delegate = lambda arrays: gemm.run([arrays[x], arrays[w], None, None, arrays[out]])


FAMILY = Family("bf16 by bf16, or f16 by f16", None, accepts, add, GemmConfig, tuple(C_TYPES))
