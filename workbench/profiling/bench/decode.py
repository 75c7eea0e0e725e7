"""The rows of decoding, in bf16: `kernels.attention` with `lengths`, and `kernels.mla_decode`."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from workbench import kernels
from workbench.kernels.build import ceil_div
from workbench.kernels.ops.attention.mla import DIM, LATENT
from workbench.profiling.bench.attention import FLASH_ATTENTION_3
from workbench.profiling.bench.groups import OURS, Group, Peer, Rows, normal
from workbench.profiling.bench.models import MODELS, SEED, Model, ragged
from workbench.profiling.timing.measuring import Contender, measure

if TYPE_CHECKING:
    from torch import Tensor

FLASH_MLA = Peer("FlashMLA", "flash_mla")

MLA_HEADS = (16, 32, 64, 128)
"""DeepSeek-V3's 128 heads, on eight, four, two or one GPU."""
PAGE_SIZE = 64
"""The only one that FlashMLA takes."""
MOST_BYTES = 1 << 30
"""Of the keys and values that a drawn row reads."""

# Weights are rounded to bf16 before the second product, here and in the peers, each against its own row max.
TOLERANCE = 0.06

Race = dict[str, Callable[..., object] | Contender]


def _lengths(rng: random.Random, most_batch: int, key_bytes: int) -> list[int]:
    """A ragged batch. Each length is from half to one and a half times a ragged number from 512 to 32,768."""
    batch = ragged(rng, 1, most_batch)
    middle = ragged(rng, 512, min(32768, max(512, MOST_BYTES // (batch * key_bytes))))
    return [rng.randint(middle // 2, 3 * middle // 2) for _ in range(batch)]


def _on_gpu(values: Sequence[int]) -> Tensor:
    import torch

    return torch.tensor(values, dtype=torch.int32, device="cuda")


def _exact(q: Tensor, k: Tensor, v: Tensor, lengths: Sequence[int], causal: bool) -> Tensor:
    """Attention in float32, a sequence at a time."""
    import torch

    results, (_, heads, queries, dim) = [], q.shape
    for own_q, own_k, own_v, length in zip(q, k, v, lengths, strict=True):
        scores = own_q.reshape(len(own_k), -1, dim).float() @ own_k[:, :length].float().mT * dim**-0.5
        if causal:
            hidden = torch.ones(queries, queries, dtype=torch.bool, device=q.device).triu(1)
            scores.view(heads, queries, length)[..., -queries:].masked_fill_(hidden, -torch.inf)
        results.append((scores.softmax(-1) @ own_v[:, :length].float()).view(heads, queries, -1))
    return torch.stack(results)


@dataclass(frozen=True)
class Step:
    """One step of decoding in one layer of a model: each sequence's last `queries` tokens attend to its cache."""

    model: Model
    queries: int
    lengths: Sequence[int]

    @property
    def mean(self) -> int:
        return sum(self.lengths) // len(self.lengths)

    def __str__(self) -> str:
        return f"batch {len(self.lengths)}, {self.queries}x{self.mean}, {self.model.name}"


def steps(count: int, seed: int = SEED) -> list[Step]:
    """Of each model in turn, from the least memory to read to the most."""
    rng, drawn = random.Random(seed), []
    for index in range(count):
        model = MODELS[index % len(MODELS)]
        drawn.append(Step(model, ragged(rng, 1, 16), _lengths(rng, 64, 4 * model.kv_heads * model.head_dim)))
    return sorted(drawn, key=lambda step: sum(step.lengths) * step.model.kv_heads * step.model.head_dim)


def _sdpa(backend: str, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The heads of a group go in as further queries of one head, so that their keys are read once."""
    from torch.nn import attention, functional

    with attention.sdpa_kernel(getattr(attention.SDPBackend, backend)):
        return functional.scaled_dot_product_attention(q.view(*k.shape[:2], -1, q.shape[3]), k, v)


def _flash_attention_3(step: Step, lengths: Tensor) -> Callable[..., Tensor]:
    """A server makes its schedule once for all layers, so that is not timed."""
    fa3, model = FLASH_ATTENTION_3.load(), step.model
    sides = len(lengths), step.queries, max(step.lengths), model.heads, model.kv_heads, model.head_dim
    schedule = fa3.get_scheduler_metadata(*sides, lengths, causal=True)

    def call(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
        arrays = (x.transpose(1, 2) for x in (q, k, v))
        out = fa3.flash_attn_with_kvcache(*arrays, cache_seqlens=lengths, causal=True, scheduler_metadata=schedule)
        return out.transpose(1, 2)

    return call


def few_queries_race(step: Step) -> tuple[Race, tuple[Tensor, ...], Tensor]:
    """The contenders, their arguments and the answer. The caches are stored (batch, length, heads, dim).

    torch's back ends take no lengths. They get an easier task: as many keys in sequences of one length, and no mask.
    """
    model, batch = step.model, len(step.lengths)
    q, lengths = normal(batch, step.queries, model.heads, model.head_dim).transpose(1, 2), _on_gpu(step.lengths)
    k, v = (normal(batch, max(step.lengths), model.kv_heads, model.head_dim).transpose(1, 2) for _ in range(2))
    race: Race = {OURS: lambda q, k, v, lengths: kernels.attention(q, k, v, causal=True, lengths=lengths)}
    if FLASH_ATTENTION_3.installed:
        race[FLASH_ATTENTION_3.name] = _flash_attention_3(step, lengths)
    even = q.contiguous(), k[:, :, : step.mean], v[:, :, : step.mean]
    answer = _exact(*even, [step.mean] * batch, causal=False).view(batch, model.kv_heads, -1, model.head_dim)
    for name, backend in ("flash", "FLASH_ATTENTION"), ("cuDNN", "CUDNN_ATTENTION"):
        race[name] = Contender(partial(_sdpa, backend), even, answer)
    return race, (q, k, v, lengths), _exact(q, k, v, step.lengths, causal=True)


def _few_queries(drawn: Iterable[Step]) -> Rows:
    for step in drawn:
        race, args, answer = few_queries_race(step)
        keys, model = sum(step.lengths), step.model
        flops = 4 * keys * model.heads * step.queries * model.head_dim
        nbytes = 4 * keys * model.kv_heads * model.head_dim + 2 * args[0].nbytes
        yield str(step), measure(race, args, expect=answer, tolerance=TOLERANCE, rounds=7, flops=flops, nbytes=nbytes)


def latent_steps(count: int, seed: int = SEED) -> list[tuple[int, list[int]]]:
    """The heads and the lengths of MLA decode, for each number of heads in turn."""
    rng = random.Random(seed)
    drawn = [(MLA_HEADS[index % len(MLA_HEADS)], _lengths(rng, 256, 2 * DIM)) for index in range(count)]
    return sorted(drawn, key=lambda step: (step[0], sum(step[1])))


def _mla_in_torch(q: Tensor, cache: Tensor, lengths: Tensor) -> Tensor:
    """Two batched products over the padded cache, with the scores in float32."""
    import torch

    hidden = torch.arange(cache.shape[1], device=cache.device) >= lengths[:, None, None]
    scores = torch.bmm(q, cache.mT, out_dtype=torch.float32).masked_fill(hidden, -torch.inf)
    return (scores * DIM**-0.5).softmax(-1).to(q.dtype) @ cache[..., :LATENT]


def _flash_mla() -> Callable[..., Tensor]:
    """Its first call makes a schedule, which a server shares between all layers. So that is not timed."""
    flash_mla = FLASH_MLA.load()
    schedule, _ = flash_mla.get_mla_metadata()

    def call(q: Tensor, pages: Tensor, lengths: Tensor, table: Tensor) -> Tensor:
        out, _ = flash_mla.flash_mla_with_kvcache(q[:, None], pages[:, :, None], table, lengths, LATENT, schedule)
        return out[:, 0]

    return call


def mla_race(heads: int, lengths: Sequence[int], paged: bool) -> tuple[Race, tuple[Tensor, ...], Tensor]:
    """The contenders, their arguments and the answer. FlashMLA always has pages: they are shuffled only if `paged`."""
    import torch

    batch, columns = len(lengths), ceil_div(max(lengths), PAGE_SIZE)
    q, pages, given = normal(batch, heads, DIM), normal(batch * columns, PAGE_SIZE, DIM), _on_gpu(lengths)
    table = (torch.randperm if paged else torch.arange)(len(pages), device="cuda").int().view(batch, columns)
    cache = pages[table].view(batch, -1, DIM)

    def ours(q: Tensor, pages: Tensor, lengths: Tensor, table: Tensor) -> Tensor:
        if paged:
            return kernels.mla_decode(q, pages, lengths, page_table=table)
        return kernels.mla_decode(q, pages.view(batch, -1, DIM), lengths)

    race: Race = {OURS: ours}
    if FLASH_MLA.installed:
        race[FLASH_MLA.name] = _flash_mla()
    race["torch"] = Contender(_mla_in_torch, (q, cache, given))
    answer = _exact(q[:, :, None], cache[:, None], cache[:, None, :, :LATENT], lengths, causal=False)
    return race, (q, pages, given, table), answer[:, :, 0]


def _mla(drawn: Iterable[tuple[int, Sequence[int]]], paged: bool) -> Rows:
    for heads, lengths in drawn:
        race, args, answer = mla_race(heads, lengths, paged)
        batch, keys = len(lengths), sum(lengths)
        flops, nbytes = 2 * keys * heads * (DIM + LATENT), 2 * (keys * DIM + batch * heads * (DIM + LATENT))
        timings = measure(race, args, expect=answer, tolerance=TOLERANCE, rounds=7, flops=flops, nbytes=nbytes)
        yield f"batch {batch}, {heads} heads, mean length {keys // batch}", timings


def _evenly_spread() -> Rows:
    """A batch of 64, whose lengths go from 2,048 to 6,144."""
    lengths = random.Random(0).sample(range(2080, 6144, 64), 64)
    return _mla(((heads, lengths) for heads in MLA_HEADS), paged=False)


GROUPS = [
    Group(
        "few-queries",
        "Attention for a few queries",
        lambda: _few_queries(steps(32)),
        "sm_90a",
        peers=(FLASH_ATTENTION_3,),
    ),
    Group("mla", "MLA decode", _evenly_spread, "sm_90a", peers=(FLASH_MLA,)),
    Group(
        "mla-shapes",
        "MLA decode from a paged cache",
        lambda: _mla(latent_steps(20), paged=True),
        "sm_90a",
        peers=(FLASH_MLA,),
    ),
]
