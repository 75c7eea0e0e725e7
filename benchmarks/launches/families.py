"""A family is one kernel with its problems and configurations. A launch is one of each, and can be built anywhere."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

Parameters = Mapping[str, object]
Function = Callable[..., object]
Unit = Literal["fp32", "fp64", "int32", "tensor_32", "tensor_16", "tensor_8", "tensor_16_sparse"]
_SMALL = 1 << 18  # elements


@dataclass(frozen=True)
class Array:
    """An argument, by its shape, type and contents."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    fill: Literal["normal", "uniform", "output"] | range = "normal"
    """Uniform values lie from 0 to 1, and integers in their range. An output starts as NaN, or as -1."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def make(self, seed: int, device: str) -> Tensor:
        """A small array has the same values on every device, since a few lengths can decide how much work there is."""
        maker = "cpu" if math.prod(self.shape) <= _SMALL else device
        return self._drawn(torch.Generator(maker).manual_seed(seed)).to(device)

    def _drawn(self, generator: torch.Generator) -> Tensor:
        array = torch.empty(self.shape, dtype=self.dtype, device=generator.device)
        if isinstance(self.fill, range):
            return array.random_(self.fill.start, self.fill.stop, generator=generator)
        if self.fill == "output":
            return array.fill_(math.nan if self.dtype.is_floating_point else -1)
        return (array.normal_ if self.fill == "normal" else array.uniform_)(generator=generator)

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}"


def made(arrays: Sequence[Array], device: str) -> list[Tensor]:
    return [array.make(seed, device) for seed, array in enumerate(arrays)]


def output(*shape: int, dtype: torch.dtype = torch.float32) -> Array:
    return Array(shape, dtype, "output")


@dataclass(frozen=True)
class Launch:
    """`function(*arguments(device))` makes the launch and returns its result, which `reference` computes in torch."""

    function: Function
    arrays: Sequence[Array]
    reference: Callable[..., Tensor]
    flops: int = 0
    """The useful arithmetic, in operations of `unit`."""
    unit: Unit = "fp32"
    moved: int | None = None
    """The least bytes that must cross to or from memory, if that is not each of `arrays` once."""
    prepare: Callable[..., Sequence[object]] | None = None
    """Turns the arrays into the arguments, outside the timing."""
    tolerance: float | None = None
    outliers: float = 0
    """The share of results that may differ, where rounding decides a count."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays) if self.moved is None else self.moved

    def arguments(self, device: str = "cpu") -> tuple[object, ...]:
        arrays = made(self.arrays, device)
        return tuple(self.prepare(*arrays) if self.prepare else arrays)

    def matches(self, result: object, expected: Tensor) -> bool:
        """Floats may be off by the tolerance times their own size and that of the typical result. NaN never passes."""
        ours = result.dequantize() if hasattr(result, "dequantize") and not isinstance(result, Tensor) else result
        assert isinstance(ours, Tensor)
        if ours.is_floating_point():
            tolerance = self.tolerance or max(2 * torch.finfo(ours.dtype).eps, 1e-3)
            size = expected.float().abs()
            close = (ours.float() - expected).abs() <= tolerance * (size + size.square().mean().sqrt())
        else:
            close = ours == expected
        return ours.shape == expected.shape and int((~close).sum()) <= self.outliers * close.numel()


@dataclass(frozen=True)
class Family:
    name: str
    kind: Literal["cuda", "library", "triton"]
    build: Callable[..., Launch]
    problems: Sequence[Parameters]
    configs: Sequence[Parameters]
    swept: int
    """So many of the first problems run in every configuration. The others run in two, drawn by seed."""
    tiny: Parameters
    """A problem that the simulator runs quickly in the first configuration."""

    def cases(self) -> Iterator[tuple[Parameters, Parameters]]:
        rng = random.Random(self.name)
        for number, problem in enumerate(self.problems):
            drawn = rng.sample(self.configs, min(2, len(self.configs)))
            yield from ((problem, config) for config in (self.configs if number < self.swept else drawn))


def table(names: str, *rows: object) -> list[Parameters]:
    """`table("m n", (1, 2), (3, 4))` is `[{"m": 1, "n": 2}, {"m": 3, "n": 4}]`."""
    return [dict(zip(names.split(), row if isinstance(row, tuple) else (row,), strict=True)) for row in rows]


def product(**values: Sequence[object]) -> list[Parameters]:
    return table(" ".join(values), *itertools.product(*values.values()))


class Families(dict[str, Family]):
    """The families of one kind, by name."""

    def __init__(self, kind: Literal["cuda", "library", "triton"]) -> None:
        self.kind = kind

    def add(
        self, problems: Sequence[Parameters], configs: Sequence[Parameters] = ({},), swept: int = 1
    ) -> Callable[[Callable[..., Launch]], Callable[..., Launch]]:
        """Decorates the function that builds a launch from its parameters. The last of `problems` is the tiny one."""

        def register(build: Callable[..., Launch]) -> Callable[..., Launch]:
            name = build.__name__
            self[name] = Family(name, self.kind, build, problems[:-1], configs, swept, problems[-1])
            return build

        return register
