"""The launches that quantise and dequantise. GPU arrays go through them; with host arrays they run in the simulator."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from workbench import formats, runtime
from workbench.formats import Format
from workbench.formats.packing import TILE_COLUMNS, TILE_ROWS
from workbench.formats.scaling import SMALLEST_TENSOR_SCALE, tensor_range
from workbench.kernels.build import C_TYPES, Constants, build, ceil_div
from workbench.kernels.common.schedule import divisor
from workbench.kernels.ops.quantize.any_array import like, refuse_nan
from workbench.kernels.plans import FLOAT_TYPES, Arrays, Plan, PlanCache, check_sides, check_type, described
from workbench.runtime import ArrayInfo, Kernel
from workbench.runtime.arrays.types import Array, ArrayT, DTypeLike

FOLDER = Path(__file__).parent
THREADS, RUN = 256, 16
MAX_ELEMENTS = 1 << 34
"""With every row filled up to whole blocks. Runs are numbered in 31 bits."""

_LINES = [(1, RUN << shift) for shift in range(6)]
_INPUT = np.dtype([("strides", np.int64, 3), ("divisors", np.uint32, (3, 3)), ("sides", np.int32, 2)], align=True)
_STACK = np.dtype([("strides", np.int64, 6), ("rows", np.uint32, 3), ("sides", np.int32, 2)], align=True)
_DIVISOR = np.dtype([("divisor", np.uint32, 3)])

_dequantizers: PlanCache[Plan] = PlanCache()


def as_stack(array: ArrayT, format: Format) -> ArrayT:
    """At most two axes, or three if blocks have several rows. It is a copy only if the strides allow no view."""
    info, keep = runtime.describe(array), 2 if format.block[0] > 1 else 1
    return array if info.ndim <= keep + 1 else info.source.reshape(math.prod(info.shape[:-keep]), *info.shape[-keep:])


def _three_axes(info: ArrayInfo) -> ArrayInfo:
    missing = 3 - info.ndim
    return info.view((1,) * missing + info.shape, (0,) * missing + info.strides)


def _build(plan: Plan, file: str, name: str, format: Format, constants: Constants) -> Kernel:
    constants = {
        **constants,
        "Element": format.element.name,
        "Scale": {None: "void", "float32": "float"}.get(format.scale, str(format.scale)),
        "StoredScale": "float" if format.scale == "float32" else "u8",
        "BLOCK_ROWS": format.block[0],
        "BLOCK_COLUMNS": format.block[1] if format.scale else RUN,
        "TENSOR_SCALED": format.tensor_scaled,
        "THREADS": THREADS,
    }
    return build(FOLDER / file, name, constants, plan.chip.target, f"{name}[{format}]")


class QuantizePlan(Plan):
    """Quantises `as_stack(x)` into arrays of `shape`'s sizes. `run` returns `data`, `scales` and `tensor_scale`."""

    def __init__(
        self, x: Array, shape: tuple[int, ...], format: Format, rule: str = "floor", tensor_scale: float | None = None
    ) -> None:
        info, carry = runtime.describe(x), format.carry(rule)
        check_type("On a GPU `x`", info.dtype, FLOAT_TYPES)
        if format.scale and format.block not in (*_LINES, (128, 128)):
            raise ValueError(
                f"On a GPU a block is 16, 32, 64, 128, 256 or 512 long, or (128, 128), not {format.block}. "
                "On the host it may have any size: `wb.to_host(x)`."
            )
        check_sides("x", info)
        super().__init__(runtime.chip(info), [info])
        self.format, self.shape = format, shape
        data = self.allocate(format.data_shape(shape), np.uint8)
        scales = self.allocate(format.scales_shape(shape), format.scale_dtype) if format.scale else None
        whole = self.allocate((), np.float32) if format.tensor_scaled else None
        self._results = [info and info.source.index for info in (data, scales, whole)]

        stack = _three_axes(self.input(0))
        if whole and tensor_scale is None:
            self._add_tensor_scale(stack, whole)
        constants, argument, blocks = self._reading(stack, format.block if format.scale else (1, RUN))
        kernel = _build(self, "quantize.cu", "quantize", format, {**constants, "CARRY": carry})
        self.add(kernel, blocks, THREADS, (stack, argument, data, scales, whole, np.float32(tensor_scale or 0)))

    def _reading(self, stack: ArrayInfo, block: tuple[int, int], runs: int = 2) -> tuple[Constants, np.ndarray, int]:
        """The constants of `runs.cuh`, its `Input`, and how many blocks of threads cover the stack."""
        (count, rows, columns), (height, width) = stack.shape, block
        across, down = ceil_div(columns, width), ceil_div(rows, height)
        if (elements := count * down * height * across * width) > MAX_ELEMENTS:
            raise ValueError(f"On a GPU a tensor has at most 2^34 elements in whole blocks, not {elements:,}.")
        runs = height * width // (RUN * THREADS) if height > 1 else runs
        steps = [step * stack.itemsize for side, step in zip(stack.shape[:2], stack.strides, strict=False) if side > 1]
        aligned = stack.strides[2] == 1 and math.gcd(stack.address, *steps) % 16 == 0
        constants: Constants = {
            "In": C_TYPES[stack.dtype.name],
            "RUNS": runs,
            "ALIGNED": aligned,
            "CONTIGUOUS": stack.strides[2] == 1,
            "WHOLE_RUNS": columns % RUN == 0,
        }
        divisors = [divisor(value) for value in (across * width // RUN, across, across * down)]
        argument = np.array((stack.strides, divisors, (rows, columns)), _INPUT)[()]
        return constants, argument, ceil_div(elements, runs * RUN * THREADS)

    def _add_tensor_scale(self, stack: ArrayInfo, whole: ArrayInfo) -> None:
        if stack.shape[0] > 1:
            raise ValueError(f"On a GPU, {self.format} takes one matrix at a time, or a `tensor_scale`.")
        constants, argument, turns = self._reading(stack, (1, RUN), runs=4)
        blocks = min(turns, 8 * self.chip.sm_count)
        found = self.allocate((blocks,), np.int32)
        find, choose = (
            _build(self, "tensor_scale.cu", name, self.format, constants) for name in ("find_largest", "choose_scale")
        )
        self.add(find, blocks, THREADS, (stack, argument, turns, found))
        self.add(choose, 1, THREADS, (found, blocks, tensor_range(self.format), SMALLEST_TENSOR_SCALE, whole))

    def run(self, arrays: Arrays) -> list[object]:
        refuse_nan(cast(Array, arrays[0]), self.format)
        super().run(arrays)
        return [index and arrays[index] for index in self._results]


def dequantize(
    arrays: tuple[ArrayT, ArrayT | None, ArrayT | None], format: Format, shape: tuple[int, ...], dtype: DTypeLike
) -> ArrayT:
    """The values of a quantised tensor's `arrays`: by NumPy on the host, and by a kernel on a GPU."""
    dtype = runtime.as_dtype(dtype)
    check_type("The values", dtype, (*FLOAT_TYPES, "float64"))
    if runtime.describe(arrays[0]).device is None:
        scales, whole = (None if array is None else runtime.to_host(array) for array in arrays[1:])
        return like(formats.dequantize((runtime.to_host(arrays[0]), scales, whole), format, shape, dtype), arrays[0])
    stacks: Arrays = [None if array is None else as_stack(array, format) for array in arrays]
    key = format.name, format.block, shape, dtype, *(stack is None or runtime.geometry(stack) for stack in stacks[:2])
    plan = _dequantizers.get(key) or _dequantizers.keep(key, plan_dequantize(stacks, shape, format, dtype))
    return plan.run(stacks)


def plan_dequantize(arrays: Sequence[Array | None], shape: tuple[int, ...], format: Format, dtype: np.dtype) -> Plan:
    """`arrays` has the data and the scales, each from `as_stack`, and the tensor's scale."""
    plan = Plan(*described(arrays))
    out = plan.allocate(shape, dtype)
    plan.returns(out)
    data, scales, whole = _three_axes(plan.input(0)), plan.inputs[1] and _three_axes(plan.input(1)), plan.inputs[2]
    (count, rows, _), columns = data.shape, shape[-1]
    check_sides("the tensor", data.view((count * rows, columns), (0, 0)))
    if not out.size:
        return plan
    constants: Constants = {
        "Out": C_TYPES.get(dtype.name, "double"),
        "Wide": "double" if dtype.itemsize == 8 else "float",
        "WHOLE_FOURS": columns % 4 == 0,
    }
    kernel = _build(plan, "dequantize.cu", "dequantize", format, constants)
    shift = (min(ceil_div(columns, 4), THREADS) - 1).bit_length()
    pieces = ceil_div(columns, 4 << shift)
    strides = *data.strides, *(scales.strides if scales else (0, 0, 0))
    stack = np.array((strides, divisor(rows), (count * rows, columns)), _STACK)[()]
    args = data, scales, whole, stack, np.array((divisor(pieces),), _DIVISOR)[()], shift, out
    plan.add(kernel, pieces * ceil_div(count * rows, THREADS >> shift), THREADS, args)
    return plan


def add_tile_scales(plan: Plan, scales: ArrayInfo) -> ArrayInfo:
    """Add a copy of `scales` in the tiled layout. It has a row for each row of tiles, and 64 words for each tile."""
    down, across = ceil_div(scales.shape[0], TILE_ROWS), ceil_div(scales.shape[1], TILE_COLUMNS)
    tiled = plan.allocate((down, 64 * across), np.int64)
    kernel = build(FOLDER / "tile_scales.cu", "tile_scales", {"THREADS": THREADS}, plan.chip.target, "tile_scales")
    blocks, args = ceil_div(32 * down * across, THREADS), (scales, *scales.strides, *scales.shape, tiled)
    plan.add(kernel, blocks, THREADS, args)
    return tiled
