"""`kernels.attention`."""

from collections.abc import Sequence

import numpy as np

from workbench.kernels.build import C_TYPES, build
from workbench.kernels.common.configs import ConfigError
from workbench.kernels.common.schedule import Schedule, divisor
from workbench.kernels.common.stores import store_map
from workbench.kernels.common.tiles import SharedTile
from workbench.kernels.ops.attention import choice, few_queries
from workbench.kernels.ops.attention.config import ARCH, DIMS, SOFTMAX, STRIP, AttentionConfig
from workbench.kernels.ops.attention.operands import check_arrays, exponent_scale, rows_map
from workbench.kernels.ops.attention.shares import Lengths, check_inside, check_lengths, lengths_beside
from workbench.kernels.plans import Plan, PlanCache, described
from workbench.runtime import ArrayInfo, geometry
from workbench.runtime.arrays.types import Array, ArrayT

MAX_DIM = max(DIMS)
_AXES = ("batch", "heads", "length", "dim")

# `Problem` in attention_loads.cuh.
_PROBLEM = np.dtype(
    [("divisors", np.uint32, (2, 3)), ("lengths", np.int32, 2), ("scale", np.float32), ("deal", np.int32, 2)]
)

_plans: "PlanCache[AttentionPlan]" = PlanCache()


def attention(
    q: ArrayT,
    k: Array,
    v: Array,
    causal: bool = False,
    *,
    lengths: Lengths | None = None,
    scale: float | None = None,
    config: AttentionConfig | None = None,
) -> ArrayT:
    """`softmax(q @ k.T * scale) @ v` for each head, as torch's `scaled_dot_product_attention`.

    The arrays are (batch, heads, length, dim), all bf16 or all f16, with any strides. `dim` is a multiple of 8 up to
    256, and `scale` is 1 / sqrt(dim) by default. `k` and `v` may have another length than `q`, and fewer heads: each
    then serves a group of neighbouring heads of `q`. With `causal`, query i sees keys 0 to i, whatever the lengths.

    With `lengths`, `k` and `v` are caches: sequence i has only its first `lengths[i]` keys, and what lies past them
    does not matter. The queries are then its last tokens, so with `causal` the last query sees all of those keys.
    `lengths` is given as to `mla_decode`.

    GPU arrays run on their GPU, which must be a Hopper, and host arrays in the simulator. The result is a new
    row-major array of their kind, with the shape and type of `q`. The same call gives the same bits every time.
    """
    arrays = [q, k, v] if lengths is None else [q, k, v, lengths_beside(q, lengths)]
    key = *map(geometry, arrays), causal, scale, config
    try:
        plan = _plans.get(key)
    except TypeError:  # An argument has no hash. `plan_attention` says which.
        plan = None
    if plan is None:
        plan = _plans.keep(key, plan_attention(q, k, v, causal, lengths=lengths, scale=scale, config=config))
    if lengths is not None:
        check_inside(plan, lengths, plan.input(1).shape[2])
    return plan.run(arrays)


def plan_attention(
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    *,
    lengths: Lengths | None = None,
    scale: float | None = None,
    config: AttentionConfig | None = None,
) -> "AttentionPlan":
    """What `attention` would do with these arguments, compiled but not run: its `.config`, `.kernel` and `.steps`."""
    if not isinstance(causal, int | np.bool_):
        raise TypeError(f"`causal` is True or False, not a {type(causal).__name__}. There is no other mask.")
    if config is not None and not isinstance(config, AttentionConfig):
        raise TypeError(f"`config` is a kernels.AttentionConfig, not {type(config).__name__}.")
    if lengths is not None and config is not None:
        raise ConfigError("With `lengths`, the kernel for few queries runs, which takes no `config`.")
    arrays = (q, k, v) if lengths is None else (q, k, v, lengths_beside(q, lengths))
    return AttentionPlan(arrays, bool(causal), scale, config)


class AttentionPlan(Plan):
    """The launches of one call: copies of the inputs that TMA cannot read, and the kernel."""

    config: AttentionConfig | None = None
    """The one that was given, or the default for this shape. The kernel for few queries has none."""
    schedule: Schedule | None = None
    """The order of the tiles: a row for each head of `k`, and a column for each tile of queries. It runs backwards."""

    def __init__(self, qkv: Sequence[Array], causal: bool, scale: float | None, config: AttentionConfig | None) -> None:
        super().__init__(*described(qkv))
        self.require(ARCH, "Attention")
        q, k, v = map(self.input, range(3))
        _check(q, k, v)
        exponent = exponent_scale(scale, q.shape[3])
        out = self.allocate(q.shape, q.dtype)
        self.returns(out)
        lengths = self.input(3) if len(qkv) > 3 else None
        if lengths:
            check_lengths(lengths, q.shape[0])
        if lengths or (q.shape[2] <= few_queries.MAX_QUERIES and not causal and not config):
            self.kernel = few_queries.add_launches(self, out, lengths, causal, exponent) if q.size else None
            return

        (batch, heads, queries, dim), (_, kv_heads, keys, _) = q.shape, k.shape
        task = choice.Task(batch * kv_heads, heads // max(kv_heads, 1), queries, keys, dim, causal)
        self.config = config = config or choice.choose(task, self.chip)
        if dim > config.dim:
            raise ConfigError(f"This configuration is for dimensions up to {config.dim}, but the arrays have {dim}.")
        if not q.size:
            return
        constants = config.constants(C_TYPES[q.dtype.name], causal)
        headers = {SOFTMAX.name: config.softmax} if config.softmax else None
        self.kernel = build(config.source, "attention", constants, self.chip.target, f"attention[{config}]", headers)

        steps = task.tile_costs(config)
        blocks = min(self.chip.sm_count, int(config.max_blocks or self.chip.sm_count), task.layers * len(steps))
        deal = choice.deal(task, steps, blocks, self.chip.l2_bytes)
        self.schedule = deal.schedule
        boxes = SharedTile.for_wgmma(STRIP, config.dim, "K", 128), config.tiles["K"], config.tiles["V"]
        divisors = divisor(kv_heads), divisor(task.group)
        args = [
            *(rows_map(self, stack, box) for stack, box in zip((q, k, v), boxes, strict=True)),
            store_map(out.view((batch * heads, queries, dim), (queries * dim, dim, 1)), 64),
            np.array((divisors, (queries, keys), exponent, (deal.zigzag, task.padding(config))), _PROBLEM)[()],
            self.schedule.argument(),
        ]
        flops = round(4 * task.layers * steps.sum() * config.queries * config.keys * config.dim)
        self.add(self.kernel, blocks, config.threads, args, config.shared_bytes, flops=flops)


def _check(q: ArrayInfo, k: ArrayInfo, v: ArrayInfo) -> None:
    check_arrays({"q": (q, _AXES), "k": (k, _AXES), "v": (v, _AXES)})
    if k.shape != v.shape:
        raise ValueError(f"`k` and `v` must have one shape, but they have {k.shape} and {v.shape}.")
    (batch, heads, _, dim), (kv_batch, kv_heads, keys, kv_dim) = q.shape, k.shape
    if (batch, dim) != (kv_batch, kv_dim):
        raise ValueError(f"`q` and `k` must agree in batch and dim, but their shapes are {q.shape} and {k.shape}.")
    if heads and (not kv_heads or heads % kv_heads):
        raise ValueError(
            f"The {heads} heads of `q` must be a multiple of the {kv_heads} of `k` and `v`. The axes are "
            f"({', '.join(_AXES)}): if length comes before heads, swap those two axes, which copies nothing."
        )
    if dim % 8 or dim > MAX_DIM:
        raise ValueError(f"The head dimension is a multiple of 8 up to {MAX_DIM}, not {dim}.")
    if q.size and not keys:
        raise ValueError(f"Softmax needs at least one key, but `k` has the shape {k.shape}.")
    if batch * heads >= 1 << 30:
        raise ValueError(f"There must be fewer than 2^30 heads in all, not {batch * heads:,}.")
