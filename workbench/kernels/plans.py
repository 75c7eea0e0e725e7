"""A plan is all that a kernel's public function decides from its arrays' geometry. Kept, it makes later calls quick."""

import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from workbench import runtime
from workbench.runtime import ArrayInfo, Chip, Kernel, Launch, LaunchError, TensorMap, describe
from workbench.runtime.arrays.marks import mark_unwritten, warn_if_unwritten
from workbench.runtime.arrays.types import Array, DTypeLike
from workbench.runtime.launch.run import watchers

MAX_SIDE = 2**31 - 2**16
"""The longest side of a matrix. Coordinates have 32 bits, and the last tile overhangs; offsets have 64."""

HALF_TYPES = ("bfloat16", "float16")
FLOAT_TYPES = (*HALF_TYPES, "float32")

T = TypeVar("T")
Arrays = list[Array | None]
"""Those of one call, in the order of a plan's `inputs`."""


@dataclass(frozen=True)
class _Placeholder:
    """Stands for an array in a plan's `ArrayInfo`s: its position among the arrays of a call."""

    index: int


@dataclass(frozen=True)
class Step:
    """One launch of a plan."""

    kernel: Kernel
    grid: int
    block: int
    shared_bytes: int
    launch: Launch = field(repr=False)
    pick: Callable[[Arrays], Sequence[Array]] = field(repr=False)
    """Takes the launch's arrays from those of a call."""


class Plan:
    """Launches in order, over the caller's arrays and some that each call allocates. It holds no array.

    `inputs` describes the caller's arrays (None for one left out). Arguments of `add` are views of those, or of
    what `allocate` returned.
    """

    kernel: Kernel | None = None
    """A product's or attention's main kernel, with its PTX, SASS and registers. None if there is nothing to sum."""

    def __init__(self, chip: Chip, inputs: Sequence[ArrayInfo | None]) -> None:
        self.chip = chip
        self.inputs = [info and _with_placeholder(info, index) for index, info in enumerate(inputs)]
        self.steps: list[Step] = []
        self.result = 0
        """The position of the array that a call returns."""
        self.delegate: Callable[[Arrays], object] | None = None
        """Runs on a call's arrays after the steps, for work that is another plan's, or no kernel's."""
        self._allocators: list[Callable[[], Array]] = []
        present = [info for info in self.inputs if info]
        self._like = next((info for info in present if info.kind != "dlpack"), present[0])

    def input(self, index: int) -> ArrayInfo:
        """One of `inputs` that is sure to be there."""
        info = self.inputs[index]
        assert info is not None
        return info

    def allocate(self, shape: Sequence[int], dtype: DTypeLike) -> ArrayInfo:
        """A new row-major array for each call, of the inputs' kind."""
        new = self._like.allocator(shape, dtype)
        self._allocators.append((lambda: _marked(new())) if self.chip.simulated else new)
        return _with_placeholder(describe(new()), len(self.inputs) + len(self._allocators) - 1)

    def returns(self, array: ArrayInfo) -> None:
        self.result = array.source.index

    def require(self, arch: str | None, by: str) -> None:
        """Refuse to go on if the chip cannot run the target that is needed `by` something."""
        if not self.chip.can_run(arch):
            raise LaunchError(
                f"{by} needs {arch or 'sm_80 or later'}, which {self.chip.name} ({self.chip.target}) cannot run. "
                "To simulate it, pass host arrays: `wb.to_host(array)`."
            )

    def resident_clusters(self, kernel: Kernel, block: int, shared: int, cluster: int, max_blocks: int | None) -> int:
        """The most clusters that a persistent grid should have."""
        blocks = kernel.resident_blocks(self.chip, block, shared, cluster)
        return min(blocks, max_blocks or blocks) // cluster

    def add(
        self,
        kernel: Kernel,
        grid: int,
        block: int,
        args: Sequence[object],
        shared: int = 0,
        cluster: int = 1,
        flops: int = 0,
    ) -> None:
        """Append a launch. It may overlap the one before, so its kernel must call `wait_for_previous_kernel`.

        `flops` lets a long simulation say so before it starts.
        """
        infos = [arg.info if isinstance(arg, TensorMap) else arg for arg in args]
        indices = tuple(info.source.index for info in infos if isinstance(info, ArrayInfo))
        pick = operator.itemgetter(*indices if len(indices) > 1 else [slice(indices[0], indices[0] + 1)])
        launch = kernel.prepare(
            grid, block, args, shared, cluster=cluster if cluster > 1 else None, overlap=True, flops=flops
        )
        self.steps.append(Step(kernel, grid, block, shared, launch, pick))

    def run(self, arrays: list[Any]) -> Any:
        """Launch on `arrays`, which must have the geometry of the inputs. The list grows by the allocated arrays."""
        for allocate in self._allocators:
            arrays.append(allocate())
        for step in self.steps:
            step.launch(*step.pick(arrays))
        if self.delegate:
            self.delegate(arrays)
        if self.chip.device is None:
            warn_if_unwritten(arrays[self.result], "the result")
        return arrays[self.result]

    def _where_and_launches(self) -> str:
        launches = (f"\n  {step.kernel.label}: {step.grid:,} blocks of {step.block}" for step in self.steps)
        return self.chip.where + "".join(launches)


def described(arrays: Sequence[Array | ArrayInfo | None]) -> tuple[Chip, list[ArrayInfo | None]]:
    """What a `Plan` is made from. The arrays must all be on one device."""
    infos = [None if array is None else describe(array) for array in arrays]
    runtime.common_device([info for info in infos if info])
    return runtime.chip(infos[0]), infos


def _marked(array: Array) -> Array:
    """As unwritten, for the simulator to follow. Launches that are only modelled would never write it."""
    modelled = any("intercept" in watcher.simulator_options for watcher in watchers.get())
    return array if modelled else mark_unwritten(array)


def _with_placeholder(info: ArrayInfo, index: int) -> ArrayInfo:
    return replace(info, source=_Placeholder(index), capsule=None)


class PlanCache(dict[Hashable, T], Generic[T]):
    """A plain dict to look up in, which starts afresh rather than grow without bound."""

    LIMIT = 4096
    _all: ClassVar[list["PlanCache"]] = []

    def __init__(self) -> None:
        self._all.append(self)

    def keep(self, key: Hashable, plan: T) -> T:
        if len(self) >= self.LIMIT:
            self.clear()
        self[key] = plan
        return plan

    @classmethod
    def clear_all(cls) -> None:
        cls.swap_all({})

    @classmethod
    def swap_all(cls, plans: Mapping[int, Mapping[Hashable, object]]) -> dict[int, dict[Hashable, object]]:
        """Empty every cache, fill it from what an earlier swap returned, and return what it held."""
        held = {index: dict(cache) for index, cache in enumerate(cls._all)}
        for index, cache in enumerate(cls._all):
            cache.clear()
            cache.update(plans.get(index, {}))
        return held


def check_type(what: str, dtype: np.dtype, allowed: Collection[str] = HALF_TYPES) -> None:
    if dtype.name not in allowed:
        *others, last = allowed
        raise TypeError(f"{what} must be {', '.join(others)} or {last}, not {dtype}.")


def check_sides(name: str, info: ArrayInfo) -> None:
    if any(side > MAX_SIDE for side in info.shape):
        raise ValueError(f"A side may have at most {MAX_SIDE:,} elements, but `{name}` has the shape {info.shape}.")


def is_tma_ready(matrix: ArrayInfo) -> bool:
    """Whether the rows of `matrix` are contiguous, apart, and all on 16-byte boundaries, as TMA and cp.async need.

    It may be a stack, with more axes in front.
    """
    (*stack, rows, columns), (*skips, pitch, step) = matrix.shape, matrix.strides
    if any(side > 1 and (skip < 0 or skip * matrix.itemsize % 16) for side, skip in zip(stack, skips, strict=True)):
        return False
    pitch_fits = rows == 1 or (pitch >= columns and pitch * matrix.itemsize % 16 == 0)
    return (step == 1 or columns == 1) and pitch_fits and matrix.address % 16 == 0
