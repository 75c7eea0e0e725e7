"""Shapes of work from public language models, for rows that nobody chose one by one.

The sizes are those of torchtune 0.6.1's model builders, and for gpt-oss the defaults of transformers 5.27.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from workbench.kernels.common.configs import crossed
from workbench.profiling.bench.groups import Shape

SEED = 2029
"""Of the rows that `workbench bench` draws. Seeds 0 to 9 are for tuning."""


@dataclass(frozen=True)
class Model:
    name: str
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int

    @property
    def weights(self) -> dict[str, tuple[int, int]]:
        """N and K of each linear layer. Projections of one input are joined, as inference engines join them."""
        return {
            "qkv": ((self.heads + 2 * self.kv_heads) * self.head_dim, self.hidden),
            "output": (self.hidden, self.heads * self.head_dim),
            "gate and up": (2 * self.intermediate, self.hidden),
            "down": (self.hidden, self.intermediate),
            "head": (self.vocabulary, self.hidden),
        }


MODELS = [
    Model("Llama 2 13B", 5120, 13824, 40, 40, 128, 32000),
    Model("Llama 3.2 1B", 2048, 8192, 32, 8, 64, 128256),
    Model("Llama 3.2 3B", 3072, 8192, 24, 8, 128, 128256),
    Model("Llama 3 8B", 4096, 14336, 32, 8, 128, 128256),
    Model("Llama 3 70B", 8192, 28672, 64, 8, 128, 128256),
    Model("Mistral 7B", 4096, 14336, 32, 8, 128, 32000),
    Model("Qwen2.5 0.5B", 896, 4864, 14, 2, 64, 151936),
    Model("Qwen2.5 1.5B", 1536, 8960, 12, 2, 128, 151936),
    Model("Qwen2.5 7B", 3584, 18944, 28, 4, 128, 152064),
    Model("Qwen2.5 32B", 5120, 27648, 40, 8, 128, 152064),
    Model("Gemma 7B", 3072, 24576, 16, 16, 256, 256000),
    Model("Gemma 2 2B", 2304, 9216, 8, 4, 256, 256000),
    Model("Gemma 2 9B", 3584, 14336, 16, 8, 256, 256000),
    Model("Gemma 2 27B", 4608, 36864, 32, 16, 128, 256000),
    Model("Phi-4", 5120, 17920, 40, 10, 128, 100352),
    Model("gpt-oss", 2880, 2880, 64, 8, 64, 201088),
]


@dataclass(frozen=True)
class Layer:
    """One linear layer of a model, on some tokens."""

    model: Model
    name: str
    tokens: int

    @property
    def shape(self) -> Shape:
        """M, N and K."""
        return self.tokens, *self.model.weights[self.name]

    def __str__(self) -> str:
        return f"{crossed(self.shape)}, {self.model.name} {self.name}"


def ragged(rng: random.Random, low: int, high: int) -> int:
    """A log-uniform count from `low` to `high`, which is a round number only by chance."""
    return min(int(math.exp(rng.uniform(math.log(low), math.log(high + 1)))), high)


def layers(
    count: int, tokens: tuple[int, int], seed: int = SEED, takes: Callable[[Shape], bool] = lambda shape: True
) -> list[Layer]:
    """`count` different layers, each on a ragged number of tokens in the range. `takes` says which shapes a format
    or a peer accepts at all."""
    rng = random.Random(seed)
    drawn = [Layer(model, name, ragged(rng, *tokens)) for model in MODELS for name in model.weights]
    chosen = rng.sample([layer for layer in drawn if takes(layer.shape)], count)
    return sorted(chosen, key=lambda layer: layer.shape)
