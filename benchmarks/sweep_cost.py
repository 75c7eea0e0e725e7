"""Times many configurations of many products on a GPU, for the test of the cost model.

    python -m benchmarks.sweep_cost tests/data/cost    # on an H100: writes a file for each family
    python -m benchmarks.sweep_cost tests/data/cost --family attention

For each product it takes the model's best few candidates, and others drawn from the next hundred. Attention has only
two or three, and takes them all.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import math
import multiprocessing
import random
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np

from workbench import formats, kernels, profiling
from workbench.kernels.ops.attention import choice as attention_choice
from workbench.kernels.ops.fp8_fp4 import choice as scaled_choice
from workbench.kernels.ops.gemm import choice as dense_choice
from workbench.kernels.ops.sparse import choice as sparse_choice
from workbench.kernels.ops.sparse import metadata
from workbench.profiling.bench import attention, dense, models, scaled
from workbench.profiling.bench.groups import normal

BEST, OTHERS = 4, 6
MOST_MULTIPLY_ADDS, MOST_ELEMENTS = 2e11, 4e8


def empty(*shape):
    return np.empty(shape, ml_dtypes.bfloat16)


@dataclasses.dataclass(frozen=True)
class Dense:
    """A's shape and B's, each with K last, and whether each is stored so ("r" for A, "c" for B)."""

    a: tuple[int, ...]
    b: tuple[int, ...]
    orders: str = "rc"
    family = "gemm"

    def arguments(self, new: Callable):
        def stored(shape, k_last):
            return new(*shape) if k_last else new(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)

        return stored(self.a, self.orders[0] == "r"), stored(self.b, self.orders[1] == "c").swapaxes(-1, -2)

    def plan(self, config=None):
        return kernels.plan_gemm(*self.arguments(empty), config=config)

    def task_and_candidates(self):
        task = self.plan().task
        return changed_fields(task), dense_choice.ranked(task, 100)

    def call(self):
        return kernels.gemm, self.arguments(normal)


class Sparse(Dense):
    family = "sparse"

    def plan(self, config):
        n, k = self.b
        w = kernels.Sparse((n, k), empty(n, k // 2), np.empty(metadata.shape_for(n, k), np.int32))
        return kernels.plan_linear(empty(*self.a), w, config=config)

    def task_and_candidates(self):
        shape, (configs, table) = (self.a[0], *self.b), sparse_choice.candidates()
        return shape, [configs[index] for index in sparse_choice.estimate(shape, table).argsort()[:100]]

    def call(self):
        return kernels.linear, (normal(*self.a), kernels.compress(kernels.prune(normal(*self.b))))


@dataclasses.dataclass(frozen=True)
class Scaled:
    """FP8 by FP8, or bf16 by 4-bit weights. Its fields are those of the task."""

    a: tuple[int, int]
    b: tuple[int, int]
    block: int

    @property
    def family(self):
        return "fp8" if self.block == 128 else "fp4"

    @property
    def formats(self):
        if self.block == 128:
            return formats.as_format("fp8_block"), formats.as_format("fp8_block", (128, 128))
        return None, formats.as_format("mxfp4" if self.block == 32 else "nvfp4")

    def plan(self, config):
        def operand(shape, form):
            data, scales = (
                np.empty(form.data_shape(shape), np.uint8),
                np.empty(form.scales_shape(shape), form.scale_dtype),
            )
            return kernels.Quantized(form, data, scales, 1.0 if form.tensor_scaled else None)

        pairs = zip((self.a, self.b), self.formats, strict=True)
        return kernels.plan_linear(
            *(operand(shape, form) if form else empty(*shape) for shape, form in pairs), config=config
        )

    def task_and_candidates(self):
        task = scaled_choice.Task(self.a[0], *self.b, self.block)
        return tuple(task), scaled_choice.ranked(task, 30)

    def call(self):
        pairs = zip(scaled.operands((self.a[0], *self.b)), self.formats, strict=True)
        ours = scaled.contender(*(kernels.quantize(array, form) if form else array for array, form in pairs))
        return ours.function, ours.args


@dataclasses.dataclass(frozen=True)
class Attention:
    """Q's shape, which is (batch, length, heads, dim) in memory, and the heads of K and V."""

    q: tuple[int, int, int, int]
    kv_heads: int
    causal: bool
    family = "attention"

    def arguments(self, new: Callable):
        batch, length, heads, dim = self.q
        return tuple(new(batch, length, count, dim).swapaxes(1, 2) for count in (heads, self.kv_heads, self.kv_heads))

    def plan(self, config):
        return kernels.plan_attention(*self.arguments(empty), self.causal, config=config)

    def task_and_candidates(self):
        batch, length, heads, dim = self.q
        task = attention_choice.Task(batch * self.kv_heads, heads // self.kv_heads, length, length, dim, self.causal)
        return changed_fields(task), attention_choice.candidates(dim)

    def call(self):
        return functools.partial(kernels.attention, causal=self.causal), self.arguments(normal)


def changed_fields(instance):
    fields = dataclasses.fields(instance)
    return {field.name: value for field in fields if (value := getattr(instance, field.name)) != field.default}


def products(seed):
    """Layers of public models, their batched products, other memory orders, and sparse and narrow weights."""
    layers = [layer.shape for layer in models.layers(42, dense.TOKENS, seed)]
    random.Random(seed).shuffle(layers)
    found = [Dense((m, k), (n, k)) for m, n, k in layers[:28]] + [Dense(a, b) for _, a, b in dense.batches(seed, 12)]
    found += [Dense((m, k), (n, k), orders) for (m, n, k), orders in dense.random_shapes(seed, 8)]
    found += [Sparse((m, k), (n, k)) for m, n, k in layers[28:]]
    for count, tokens, blocks in (22, (1, 8192), [128]), (14, (1, 32), [32, 16]), (16, (33, 8192), [32, 16]):
        shapes = (layer.shape for layer in models.layers(count, tokens, seed))
        found += [Scaled((m, k), (n, k), block) for (m, n, k), block in zip(shapes, itertools.cycle(blocks))]
    return [p for p in found if math.prod(p.a) * p.b[-2] < MOST_MULTIPLY_ADDS and math.prod(p.b) < MOST_ELEMENTS]


def prompts(seed):
    """Each model's attention twice with its mask, and once without."""
    return [
        Attention((batch, length, model.heads, model.head_dim), model.kv_heads, causal)
        for draw, causal in enumerate((True, True, False))
        for model, batch, length in attention.prompts(3 * seed + draw)
    ]


def compiled(product):
    """The product, its task, and the configurations to time, whose kernels are then in the disk cache."""
    task, ranked = product.task_and_candidates()
    others = ranked[BEST:]
    configs = ranked[:BEST] + random.Random(0).sample(others, min(OTHERS, len(others)))
    for config in configs:
        product.plan(config)
    return product, task, configs


def record(folder, product, task, configs):
    """Rests keep the clock from sinking in the course of a product's samples."""
    function, arguments = product.call()
    contenders = {str(config): functools.partial(function, config=config) for config in configs}
    timings = profiling.measure(contenders, arguments, rounds=3, rest=0.002)
    times = [(changed_fields(config), float(f"{timings[str(config)].seconds * 1e6:.4g}")) for config in configs]
    with (folder / f"{product.family}.jsonl").open("a") as file:
        print(json.dumps({"task": task, "times": times}, separators=(",", ":")), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--family", help="record only this one")
    options = parser.parse_args()
    drawn = [*products(options.seed), *prompts(options.seed)]
    with multiprocessing.Pool() as pool:
        ready = pool.map(compiled, [product for product in drawn if options.family in (None, product.family)])
    options.folder.mkdir(parents=True, exist_ok=True)
    for family in {product.family for product, *_ in ready}:
        (options.folder / f"{family}.jsonl").unlink(missing_ok=True)
    for item in ready:
        record(options.folder, *item)


if __name__ == "__main__":
    main()
