"""`kernels.mla_decode`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np

from workbench import runtime
from workbench.kernels.build import Constants, build, ceil_div, round_up
from workbench.kernels.common.stores import store_map
from workbench.kernels.common.tiles import SharedTile
from workbench.kernels.ops.attention import shares as sharing
from workbench.kernels.ops.attention.config import ARCH
from workbench.kernels.ops.attention.operands import check_arrays, exponent_scale, rows_map
from workbench.kernels.ops.attention.share_choice import Task
from workbench.kernels.ops.attention.shares import Lengths, Shares, check_inside, check_lengths, lengths_beside
from workbench.kernels.plans import Plan, PlanCache, described
from workbench.runtime import ArrayInfo, geometry
from workbench.runtime.arrays.types import Array, ArrayT

SOURCE = Path(__file__).with_name("mla.cu")

LATENT, ROTARY = 512, 64
DIM = LATENT + ROTARY
KEYS = 64
"""The keys of one step."""
HEADS = 64
"""The heads of one block: the rows of a wgmma."""
STAGES = 3
THREADS = 384

TILE_K = SharedTile.for_wgmma(KEYS, DIM, "K", 128)
TILE_V = SharedTile.for_wgmma(LATENT, KEYS, "MN", 128)  # K's first eight panels
SHARED_BYTES = STAGES * TILE_K.bytes + 2 * HEADS * ROTARY

# `PageTable` in mla.cu.
_TABLE = np.dtype([("strides", np.int64, 2), ("pages", np.int32)], align=True)

_plans: "PlanCache[MlaPlan]" = PlanCache()


def mla_decode(
    q: ArrayT,
    cache: Array,
    lengths: Lengths,
    *,
    page_table: Array | None = None,
    scale: float | None = None,
    shares: int | None = None,
) -> ArrayT:
    """One step of decoding with multi-head latent attention: (batch, heads, 512) from one query a head.

    `q` is (batch, heads, 576) and `cache` is (batch, capacity, 576), both bf16 or both f16, with any strides. With
    `keys = cache[i, :lengths[i]]`, row i of the result is `softmax(q[i] @ keys.T * scale) @ keys[:, :512]`. What the
    cache holds past a length does not matter, and a length of 0 gives zeros. `scale` is 1 / sqrt(576) by default.

    With a `page_table`, `cache` is (pages, page size, 576), and the page size is a multiple of 64. Row i of the table,
    an int32 array, lists the pages of sequence i.

    `lengths` is a list, or an int32 or int64 array beside the others. A GPU's array is read by the kernel alone, so a
    call never waits and can be captured in a CUDA graph; there a length or a page outside the cache gives a row of NaN.
    Any other `lengths` or table is checked first.

    All sequences' keys together are cut into `shares` of equal size: by default, the cost model's choice.
    """
    arrays = _arrays(q, cache, lengths, page_table)
    key = *map(geometry, arrays), scale, shares
    try:
        plan = _plans.get(key)
    except TypeError:  # An argument has no hash. The plan says which.
        plan = None
    if plan is None:
        plan = _plans.keep(key, MlaPlan(arrays, scale, shares))
    values = check_inside(plan, lengths, plan.capacity)
    if values is not None and page_table is not None and plan.chip.simulated:
        _check_pages(runtime.describe(page_table).numpy(), values, plan.input(1))
    return plan.run(arrays)


def plan_mla_decode(
    q: Array,
    cache: Array,
    lengths: Lengths,
    *,
    page_table: Array | None = None,
    scale: float | None = None,
    shares: int | None = None,
) -> "MlaPlan":
    """What `mla_decode` would do with these arguments, compiled but not run: its `.kernel`, `.shares` and `.steps`."""
    return MlaPlan(_arrays(q, cache, lengths, page_table), scale, shares)


def _arrays(q: Array, cache: Array, lengths: Lengths, page_table: Array | None) -> list[Array]:
    arrays = [q, cache, lengths_beside(q, lengths)]
    return arrays if page_table is None else [*arrays, page_table]


def pieces(lengths: Iterable[int], shares: int) -> list[tuple[int, int, int, int]]:
    """The share, sequence, first step and end of each piece of work."""
    return sharing.pieces([ceil_div(int(length), KEYS) for length in lengths], shares)


class MlaPlan(Plan):
    """The launches of one call: copies of the inputs that TMA cannot read, the decode, and the merge of its parts."""

    shares: int = 0

    def __init__(self, arrays: Sequence[Array], scale: float | None, shares: int | None) -> None:
        super().__init__(*described(arrays))
        self.require(ARCH, "Attention")
        q, cache, lengths = map(self.input, range(3))
        table = self.input(3) if len(arrays) > 3 else None
        _check(q, cache, lengths, table)
        if shares is not None and not (isinstance(shares, Integral) and 1 <= shares <= 4096):
            raise ValueError(f"`shares` is an integer from 1 to 4096, not {shares!r}.")
        self.capacity = cache.shape[1] * (table.shape[1] if table else 1)
        """The most keys that a sequence can have."""
        exponent = exponent_scale(scale, DIM)
        batch, heads, _ = q.shape
        out = self.allocate((batch, heads, LATENT), q.dtype)
        self.returns(out)
        if not q.size:
            return

        groups = ceil_div(heads, HEADS)
        cluster = 1 if groups % 2 else 2
        task = Task(
            batch=batch, capacity=self.capacity, heads=1, rows=heads, groups=groups, cluster=cluster, key_dim=DIM,
            value_dim=LATENT, step_keys=KEYS, stage_bytes=TILE_K.bytes, stages=STAGES,
        )  # fmt: skip
        split = Shares(self, task, out, lengths, exponent, shares)
        self.shares = split.count
        q_rows = min(HEADS, round_up(heads, 8))
        page_steps = cache.shape[1] // KEYS if table else 1
        constants: Constants = {
            **split.constants,
            **{"TileK": TILE_K.c_type("In"), "TileV": TILE_V.c_type("In"), "DIM": DIM},
            **{"STAGES": STAGES, "STAGE_BYTES": TILE_K.bytes, "Q_ROWS": q_rows, "HEADROOM": sharing.HEADROOM},
            **{"CLUSTER": cluster, "PAGED": bool(table), "PAGE_STEPS": page_steps},
        }
        self.kernel = build(SOURCE, "mla_decode", constants, self.chip.target, "mla_decode")

        # A map needs an array with elements. If the cache has none, every step lies before key 0 of any array.
        matrices = _cut(cache, page_steps) if cache.size else _cut(q, 1)
        args = (
            rows_map(self, _cut(q, 1), replace(TILE_K, rows=q_rows)),
            rows_map(self, matrices, replace(TILE_K, sharers=cluster)),
            *(store_map(out, 64), store_map(split.parts, 64)),
            *(lengths, out, split.parts, split.states, table or 0, split.problem),
            np.array((table.strides if table else (0, 0), cache.shape[0]), _TABLE)[()],
        )
        self.add(self.kernel, split.blocks, THREADS, args, SHARED_BYTES, cluster)
        split.add_merge("mla_decode")


def _cut(stack: ArrayInfo, count: int) -> ArrayInfo:
    """Each matrix of a stack as `count` shorter ones, along a new second axis."""
    (layers, rows, columns), (layer, row, column) = stack.shape, stack.strides
    return stack.view((layers, count, rows // count, columns), (layer, rows // count * row, row, column))


def _check(q: ArrayInfo, cache: ArrayInfo, lengths: ArrayInfo, table: ArrayInfo | None) -> None:
    axes = ("pages", "page size") if table else ("batch", "capacity")
    check_arrays({"q": (q, ("batch", "heads", str(DIM))), "cache": (cache, (*axes, str(DIM)))})
    if q.shape[2] != DIM or cache.shape[2] != DIM:
        raise ValueError(
            f"Rows of `q` and `cache` have {DIM} elements, a latent of {LATENT} and then {ROTARY} with the rotary "
            f"embedding, but their shapes are {q.shape} and {cache.shape}."
        )
    check_lengths(lengths, q.shape[0])
    if not table:
        if cache.shape[0] != q.shape[0]:
            raise ValueError(
                f"Without a `page_table`, `q` and `cache` each have one entry a sequence, but their shapes are "
                f"{q.shape} and {cache.shape}."
            )
        return
    if table.dtype != np.int32:
        raise TypeError(f"`page_table` must be int32, not {table.dtype}.")
    if table.ndim != 2 or table.shape[0] != q.shape[0]:
        raise ValueError(f"`page_table` has a row for each of the {q.shape[0]} sequences, not the shape {table.shape}.")
    if not cache.shape[1] or cache.shape[1] % KEYS:
        raise ValueError(f"A page holds a multiple of {KEYS} keys, but `cache` has the shape {cache.shape}.")


def _check_pages(table: np.ndarray, lengths: np.ndarray, cache: ArrayInfo) -> None:
    pages, page_size, _ = cache.shape
    used = np.arange(table.shape[1]) * page_size < lengths[:, None]
    if (outside := np.argwhere(used & ((table < 0) | (table >= pages)))).size:
        row, column = outside[0]
        raise ValueError(f"`page_table[{row}, {column}]` is {table[row, column]}, but the cache has {pages} pages.")
