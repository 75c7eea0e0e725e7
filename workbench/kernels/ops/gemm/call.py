"""`kernels.gemm`."""

from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.kernels.ops.gemm.epilogues import Epilogue
from workbench.kernels.ops.gemm.operands import Hazards
from workbench.kernels.ops.gemm.plan import GemmPlan
from workbench.kernels.ops.sm100.config import Sm100Config
from workbench.kernels.ops.sm100.plan import Sm100GemmPlan
from workbench.kernels.plans import Arrays, PlanCache
from workbench.runtime import geometry
from workbench.runtime.arrays.autograd import mark_written
from workbench.runtime.arrays.types import Array, ArrayT, DTypeLike

_plans: PlanCache[GemmPlan] = PlanCache()


def gemm(
    a: ArrayT,
    b: Array,
    bias: Array | None = None,
    activation: str | None = None,
    out_dtype: DTypeLike | None = None,
    out_scale: float | None = None,
    config: GemmConfig | Sm100Config | None = None,
    *,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Array | None = None,
    epilogue: str | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """`activation(alpha * a @ b + beta * c + bias) * out_scale`, summed in float32 and rounded once.

    `a` (M x K) and `b` (K x N) are both bf16 or both f16, with any strides; either may be a vector. Axes in front of
    those two make a batch of products, and broadcast as in `matmul`.

    GPU arrays run on their GPU and host arrays in the simulator. The result is a new row-major array of their kind, or
    `out`, which may have any strides and may overlap the inputs. The same call gives the same bits every time.

    `bias` has N elements, and `c` broadcasts to the result; each is bf16, f16 or float32. With a `c`, `beta` is 1 by
    default. `activation` is "relu", "gelu" (the exact one) or "silu". `out_dtype` is the inputs' type by default, or
    bf16, f16, float32, int8, float8_e4m3fn or float8_e5m2; the last three saturate.

    `epilogue` takes the activation's place. It is CUDA source that defines
    `__device__ float epilogue(float x, float c, int row, int column)`, and with it `beta` is 0 by default.

    Without a `config`, a cost model picks one for the shape and the card. An `Sm100Config` asks for the B200's kernel.

    Gradients flow to `a`, `b`, `bias` and `c`. With `epilogue`, `out` or an 8-bit result, needing one is an error.
    """
    key: tuple = geometry(a), geometry(b), activation, out_dtype, out_scale, config, alpha, beta, epilogue
    arrays: Arrays = [a, b, c, bias, out]
    if bias is not None or c is not None:
        key += bias is None or geometry(bias), c is None or geometry(c)
    try:
        if out is not None:
            key += (geometry(out),)
        plan = _plans.get(key)
    except TypeError:  # An argument has no hash, or is no array. `plan_gemm` says which.
        plan = None
    if plan and plan.hazards and (overwritten := plan.hazards(arrays)) != plan.overwritten:
        key += (overwritten, "overwritten")  # `out` overlaps other inputs than in the first call of this geometry.
        plan = _plans.get(key)
    if plan is None:
        options: dict = {"alpha": alpha, "beta": beta, "c": c, "epilogue": epilogue, "out": out}
        plan = _plans.keep(key, plan_gemm(a, b, bias, activation, out_dtype, out_scale, config, **options))
    if out is not None:
        mark_written(out)
    return plan.run(arrays)


def plan_gemm(
    a: Array,
    b: Array,
    bias: Array | None = None,
    activation: str | None = None,
    out_dtype: DTypeLike | None = None,
    out_scale: float | None = None,
    config: GemmConfig | Sm100Config | None = None,
    *,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Array | None = None,
    epilogue: str | None = None,
    out: Array | None = None,
) -> GemmPlan:
    """What `gemm` would do with these arguments, compiled but not run: its `.config`, `.kernel` and `.steps`."""
    finish = Epilogue.of(activation, epilogue, alpha, beta, out_scale, has_c=c is not None)
    arrays = [a, b, c, bias, out]
    hazards = None if out is None else Hazards(arrays)
    if isinstance(config, Sm100Config):
        return Sm100GemmPlan(arrays, finish, out_dtype, config, hazards)
    return GemmPlan(arrays, finish, out_dtype, config, hazards)
