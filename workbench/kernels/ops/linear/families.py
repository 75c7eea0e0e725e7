"""Chooses the kernel of a product, from its formats and its chip."""

from workbench.kernels.common.configs import Config
from workbench.kernels.ops.fp8_fp4 import plan as scaled
from workbench.kernels.ops.gemv import plan as gemv
from workbench.kernels.ops.linear import dense
from workbench.kernels.ops.linear.plan import Family, LinearPlan
from workbench.kernels.ops.sm100 import plan as sm100
from workbench.kernels.ops.sm120 import plan as sm120
from workbench.kernels.ops.sparse import plan as sparse
from workbench.runtime import LaunchError

FAMILIES: list[Family] = [
    gemv.FAMILY,
    scaled.FP8,
    scaled.FP4,
    dense.FAMILY,
    sm120.FAMILY,
    sparse.PLAIN,
    sparse.SCALED,
    sm100.PLAIN,
    sm100.SCALED,
]
"""The first that fits is taken. The simulator runs them all, so its choice is an H100's wherever that has one."""


def choose(plan: LinearPlan, config: Config | None) -> Family:
    x, w, chip = plan.x, plan.w, plan.chip
    asked = [each for each in FAMILIES if (each.by_default if config is None else isinstance(config, each.config_type))]
    if not asked:
        names = ", ".join(dict.fromkeys(family.config_type.__name__ for family in FAMILIES))
        raise TypeError(f"`config` is one of {names}, not {type(config).__name__}.")
    fitting = [family for family in asked if family.sparse == bool(w.metadata) and family.accepts(x, w)]
    if not fitting:
        with_config = "" if config is None else f" with a {type(config).__name__}"
        raise TypeError(f"No kernel multiplies {x} by {w}{with_config}. There are: {_listed(asked)}.")
    types, out = dict.fromkeys(name for family in fitting for name in family.out_types), plan.out.dtype.name
    if out not in types:
        raise TypeError(f"For {x} by {w}, `out_dtype` is one of {', '.join(types)}, not {out}.")
    fitting = [family for family in fitting if out in family.out_types]
    for family in fitting:
        if chip.can_run(getattr(config, "arch", family.arch)):
            return family
    needed = " or ".join(dict.fromkeys(getattr(config, "arch", family.arch) or "sm_80" for family in fitting))
    raise LaunchError(
        f"{x} by {w} to {out} needs {needed}, which {chip.name} ({chip.target}) cannot run. "
        "To simulate it, pass host arrays: `wb.to_host(x, w)`. "
        f"This GPU multiplies: {_listed([family for family in FAMILIES if chip.can_run(family.arch)])}."
    )


def _listed(families: list[Family]) -> str:
    return "; ".join(family.name for family in families)
