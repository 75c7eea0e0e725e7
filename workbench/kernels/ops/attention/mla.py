"""`kernels.mla_decode`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np

from workbench import runtime
from workbench.kernels.build import C_TYPES, Constants, build, ceil_div, round_up
from workbench.kernels.common.pipelines import Pipeline
from workbench.kernels.common.tiles import SharedTile
from workbench.kernels.ops.attention.config import ARCH
from workbench.kernels.ops.attention.operands import check_arrays, exponent_scale, rows_map
from workbench.kernels.ops.quantize.any_array import like
from workbench.kernels.plans import Plan, PlanCache, check_type, described
from workbench.runtime import ArrayInfo, geometry
from workbench.runtime.arrays.types import Array, ArrayT

SOURCE = Path(__file__).with_name("mla.cu")
MERGE_SOURCE = Path(__file__).with_name("mla_merge.cu")

LATENT, ROTARY = 512, 64
DIM = LATENT + ROTARY
KEYS = 64
"""The keys of one step."""
HEADS = 64
"""The heads of one block: the rows of a wgmma."""
MERGE_THREADS = LATENT // 4
HEADROOM = 8
LANES = (2, 4, 8, 16)

TILES = {
    "Q": SharedTile.for_wgmma(HEADS, DIM, "K", 128),
    "K": SharedTile.for_wgmma(KEYS, DIM, "K", 128),
    "V": SharedTile.for_wgmma(LATENT, KEYS, "MN", 128),  # K's first eight panels
}
PIPELINE = Pipeline(2, {"cache": TILES["K"].bytes}, 8, (40, 232), other_barriers=2, q_bytes=TILES["Q"].bytes)

# `Problem` in mla_pieces.cuh.
_PROBLEM = np.dtype([("length_stride", np.int64), ("sides", np.int32, 3), ("scale", np.float32)])
_LENGTH_TYPES = {"int32": "int", "int64": "i64"}

Lengths = Array | list[int] | tuple[int, ...]

_plans: "PlanCache[MlaPlan]" = PlanCache()


def mla_decode(
    q: ArrayT, cache: Array, lengths: Lengths, *, scale: float | None = None, shares: int | None = None
) -> ArrayT:
    """One step of decoding with multi-head latent attention: (batch, heads, 512) from one query a head.

    `q` is (batch, heads, 576) and `cache` is (batch, capacity, 576), both bf16 or both f16, with any strides. With
    `keys = cache[i, :lengths[i]]`, row i of the result is `softmax(q[i] @ keys.T * scale) @ keys[:, :512]`. What the
    cache holds past a length does not matter, and a length of 0 gives zeros. `scale` is 1 / sqrt(576) by default.

    `lengths` is a list, or an int32 or int64 array beside the others. A GPU's array is read by the kernel alone, so a
    call never waits and can be captured in a CUDA graph; there a length outside the cache gives a row of NaN. Any
    other `lengths` is checked first.

    All sequences' keys together are cut into `shares` of equal size: by default, enough for every SM to have one.
    """
    if isinstance(lengths, list | tuple):
        lengths = _beside(q, cache, lengths)
    key = geometry(q), geometry(cache), geometry(lengths), scale, shares
    try:
        plan = _plans.get(key)
    except TypeError:  # An argument has no hash. The plan says which.
        plan = None
    if plan is None:
        plan = _plans.keep(key, MlaPlan((q, cache, lengths), scale, shares))
    if plan.chip.simulated:
        _check_lengths(runtime.describe(lengths).numpy(), plan.input(1))
    return plan.run([q, cache, lengths])


def plan_mla_decode(
    q: Array, cache: Array, lengths: Lengths, *, scale: float | None = None, shares: int | None = None
) -> "MlaPlan":
    """What `mla_decode` would do with these arguments, compiled but not run: its `.kernel`, `.shares` and `.steps`."""
    array = _beside(q, cache, lengths) if isinstance(lengths, list | tuple) else lengths
    return MlaPlan((q, cache, array), scale, shares)


def pieces(lengths: Iterable[int], shares: int) -> list[tuple[int, int, int, int]]:
    """The share, sequence, first step and end of each piece of work: the twin of `Pieces` in mla_pieces.cuh."""
    steps = [ceil_div(int(length), KEYS) for length in lengths]
    share_steps, done, found = ceil_div(sum(steps), shares), 0, []
    for sequence, count in enumerate(steps):
        first = 0
        while first < count:
            share = (done + first) // share_steps
            end = min(count, (share + 1) * share_steps - done)
            found.append((share, sequence, first, end))
            first = end
        done += count
    return found


class MlaPlan(Plan):
    """The launches of one call: copies of the inputs that TMA cannot read, the decode, and the merge of its parts."""

    shares: int = 0

    def __init__(self, arrays: Sequence[Array], scale: float | None, shares: int | None) -> None:
        super().__init__(*described(arrays))
        self.require(ARCH, "Attention")
        q, cache, lengths = map(self.input, range(3))
        _check(q, cache, lengths)
        if shares is not None and not (isinstance(shares, Integral) and 1 <= shares <= 4096):
            raise ValueError(f"`shares` is an integer from 1 to 4096, not {shares!r}.")
        (batch, heads, _), capacity = q.shape, cache.shape[1]
        problem = np.array((lengths.strides[0], (batch, heads, capacity), exponent_scale(scale, DIM)), _PROBLEM)[()]
        out = self.allocate((batch, heads, LATENT), q.dtype)
        self.returns(out)
        if not q.size:
            return

        groups, most_steps = ceil_div(heads, HEADS), batch * ceil_div(capacity, KEYS)
        self.shares = max(1, min(int(shares or self.chip.sm_count // groups), most_steps))
        slots = self.shares + batch - 1
        results = (  # `Results` in mla.cu
            out,
            self.allocate((slots, heads, LATENT), np.float32),
            self.allocate((slots, heads, 2), np.float32),
            self.allocate((batch, 2), np.int32),
        )
        constants: Constants = {
            "In": C_TYPES[q.dtype.name],
            "Length": _LENGTH_TYPES[lengths.dtype.name],
            "LATENT": LATENT,
            "TILE_N": KEYS,
        }
        if capacity:
            self._add_decode(q, cache, groups, constants, (lengths, *results, problem))
        self._add_merge(batch * heads, constants, (lengths, *results, problem))

    def _add_decode(self, q: ArrayInfo, cache: ArrayInfo, groups: int, common: Constants, args: tuple) -> None:
        q_rows = min(HEADS, round_up(q.shape[1], 8))
        constants = {
            **common,
            **{f"Tile{name}": tile.c_type("In") for name, tile in TILES.items()},
            **PIPELINE.constants(),
            **{"DIM": DIM, "HEADROOM": HEADROOM, "GROUPS": groups, "Q_ROWS": q_rows},
        }
        self.kernel = build(SOURCE, "mla_decode", constants, self.chip.target, "mla_decode")
        maps = [
            rows_map(self, x.view((x.shape[0], 1, *x.shape[1:]), (x.strides[0], 0, *x.strides[1:])), tile, 256)
            for x, tile in ((q, replace(TILES["Q"], rows=q_rows)), (cache, TILES["K"]))
        ]
        self.add(self.kernel, self.shares * groups, PIPELINE.threads, (*maps, *args), PIPELINE.shared_bytes)

    def _add_merge(self, rows: int, common: Constants, args: Sequence[object]) -> None:
        """Few sequences have many parts each, so more lanes share them: as many as the GPU has threads for."""
        room = min(2048 * self.chip.sm_count // (rows * MERGE_THREADS), self.shares - 1)
        lanes = max((count for count in LANES if count <= room), default=1)
        constants = {**common, "THREADS": MERGE_THREADS, "LANES": lanes}
        kernel = build(MERGE_SOURCE, "mla_merge", constants, self.chip.target, "mla_decode[merge]")
        self.add(kernel, rows * lanes, MERGE_THREADS, args)


def _check(q: ArrayInfo, cache: ArrayInfo, lengths: ArrayInfo) -> None:
    check_arrays({"q": (q, ("batch", "heads", str(DIM))), "cache": (cache, ("batch", "capacity", str(DIM)))})
    if q.shape[2] != DIM or cache.shape[2] != DIM:
        raise ValueError(
            f"Rows of `q` and `cache` have {DIM} elements, a latent of {LATENT} and then {ROTARY} with the rotary "
            f"embedding, but their shapes are {q.shape} and {cache.shape}."
        )
    check_type("`lengths`", lengths.dtype, _LENGTH_TYPES)
    if cache.shape[:1] != q.shape[:1] or lengths.shape != q.shape[:1]:
        raise ValueError(
            f"`q`, `cache` and `lengths` each have one entry a sequence, but their shapes are {q.shape}, "
            f"{cache.shape} and {lengths.shape}."
        )
    if q.shape[0] * max(q.shape[1], ceil_div(cache.shape[1], KEYS)) >= 1 << 30:
        raise ValueError(f"A batch has fewer than 2^30 heads and 2^36 keys in all, not {q.shape} and {cache.shape}.")


def _check_lengths(lengths: np.ndarray, cache: ArrayInfo) -> None:
    if (outside := np.flatnonzero((lengths < 0) | (lengths > cache.shape[1]))).size:
        raise ValueError(
            f"`lengths[{outside[0]}]` is {lengths[outside[0]]}, but the cache holds from 0 to {cache.shape[1]} keys."
        )


def _beside(q: Array, cache: Array, lengths: Sequence[int]) -> Array:
    """A list of lengths as a checked array, where the other arrays are."""
    array = np.array(lengths, None if len(lengths) else np.int64)
    infos = [runtime.describe(x) for x in (q, cache, array)]
    _check(*infos)
    _check_lengths(array, infos[1])
    return like(array, q)
