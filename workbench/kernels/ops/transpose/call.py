"""`kernels.transpose`."""

from pathlib import Path

from workbench import runtime
from workbench.kernels.build import Constants, bits_type, build, ceil_div
from workbench.kernels.plans import Plan, PlanCache, check_sides, is_tma_ready
from workbench.runtime import TensorMap
from workbench.runtime.arrays.types import Array, ArrayT

TMA_SOURCE = Path(__file__).with_name("transpose_tma.cu")
PLAIN_SOURCE = Path(__file__).with_name("transpose_plain.cu")

_plans: PlanCache[Plan] = PlanCache()


def transpose(a: ArrayT) -> ArrayT:
    """A new row-major matrix that equals `a.T`, for any shape, strides and type of 1, 2, 4 or 8 bytes.

    It goes by TMA and swizzled tiles where the card has TMA and the rows of both matrices lie on 16-byte boundaries,
    and otherwise through a padded tile with ordinary loads and stores.
    """
    key = runtime.geometry(a)
    return (_plans.get(key) or _plans.keep(key, plan_transpose(a))).run([a])


def plan_transpose(a: Array) -> Plan:
    """What `transpose(a)` launches: see the plan's `steps`."""
    info = runtime.describe(a)
    if info.ndim != 2:
        raise ValueError(f"transpose takes a matrix, but `a` has the shape {info.shape}.")
    check_sides("a", info)
    element, (rows, columns) = bits_type(info.dtype), info.shape
    plan = Plan(runtime.chip(info), [info])
    source, result = plan.input(0), plan.allocate((columns, rows), info.dtype)
    plan.returns(result)
    if not info.size:
        return plan

    if plan.chip.capability >= 90 and is_tma_ready(source) and is_tma_ready(result):
        side, threads, file, form = 128 // info.itemsize, 128, TMA_SOURCE, "tma"
        args: list[object] = [TensorMap(matrix, (side, side), 128) for matrix in (source, result)]
        shared = 2 * side * 128 + 8  # the tile before and after, and an mbarrier
    else:
        side, threads, file, form = 64, 256, PLAIN_SOURCE, "plain"
        args, shared = [source, result, *source.strides, rows, columns], 0
    constants: Constants = {"Element": element, "THREADS": threads, "SIDE": side}
    kernel = build(file, "transpose", constants, plan.chip.target, f"transpose[{form}]")
    tiles_a_row = ceil_div(columns, side)
    plan.add(kernel, ceil_div(rows, side) * tiles_a_row, threads, [*args, tiles_a_row], shared)
    return plan
