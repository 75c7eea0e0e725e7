"""The launches of a product on sm_100a: `Sm100GemmPlan` for `kernels.gemm`, and a family for `kernels.linear`."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.formats.packing import TILE_ROWS
from workbench.kernels.build import C_TYPES, build
from workbench.kernels.common.schedule import Schedule
from workbench.kernels.common.stores import NO_MAP, can_store_together, store_map, tma_can_store
from workbench.kernels.ops.gemm.batch import layers
from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.kernels.ops.gemm.epilogues import Epilogue
from workbench.kernels.ops.gemm.operands import Hazards, Operands
from workbench.kernels.ops.gemm.plan import GemmPlan, major_of, problem_argument
from workbench.kernels.ops.linear import dense
from workbench.kernels.ops.linear.plan import Family, LinearPlan, Operand
from workbench.kernels.ops.quantize.plans import add_tile_scales
from workbench.kernels.ops.sm100.config import ARCH, PIECE, Sm100Config, Sm100Design, multiplies
from workbench.kernels.ops.sm120.plan import data_map
from workbench.kernels.plans import Plan
from workbench.runtime import ArrayInfo, TensorMap
from workbench.runtime.arrays.types import Array, DTypeLike


class Sm100GemmPlan(GemmPlan):
    """The operands are checked, copied and merged as for any GEMM. Only the launch differs."""

    def __init__(
        self,
        arrays: Sequence[Array | ArrayInfo | None],
        epilogue: Epilogue,
        out_dtype: DTypeLike | None,
        config: Sm100Config,
        hazards: Hazards | None = None,
    ) -> None:
        self._asked = config
        super().__init__(arrays, epilogue, out_dtype, None, hazards)

    def _add_launches(self, given: Operands, epilogue: Epilogue, _: GemmConfig | None) -> None:
        config = self._asked
        self.require(ARCH, "An Sm100Config")
        if not (given.out.size and self.shape[2]):  # There is nothing for a tensor core to do.
            return super()._add_launches(given, epilogue, GemmConfig("mma", (64, 64, 64)))
        element, out, target = C_TYPES[given.a.dtype.name], given.out, layers(given.out)
        design = Sm100Design(config, element, element, (major_of(given.a), major_of(given.b)))
        staged = tma_can_store(out.view((*given.batch, *target.shape[1:]), out.strides))
        pairs = can_store_together(out, 2)
        constants = {**design.constants(), "TRANSPOSED": False, "STAGED": staged, "PAIRS": pairs}
        self.config, self.target = config, ARCH  # type: ignore[assignment]
        self.kernel = self._build(design.source, "gemm", f"sm100[{config}]", constants, given, epilogue)
        operands = (layers(given.a), layers(given.b)) if given.batch else (given.a, given.b)
        m, n, k = self.shape
        schedule = design.schedule(m, n, k, self.batch)
        args: list[object] = [design.shared_tile(i).tensor_map(matrix) for i, matrix in enumerate(operands)]
        args += [out, given.c, given.bias, problem_argument(given, epilogue, target), schedule.argument()]
        _add(self, design, schedule, [*args, _out_map(target, staged)], self.batch * m * n * k)


def _add_plain(plan: LinearPlan, config: Sm100Config) -> None:
    dense.delegate(plan, Sm100GemmPlan(dense.gemm_arrays(plan), Epilogue.of(), None, config))


def _add_scaled(plan: LinearPlan, config: Sm100Config) -> None:
    (m, n, k), x, w, out = plan.shape, plan.x, plan.w, plan.out
    assert x.format and w.format and x.scales and w.scales
    design, staged = config.design(x.format, w.format), tma_can_store(out)
    flags = {"A_TENSOR_SCALED": x.format.tensor_scaled, "B_TENSOR_SCALED": w.format.tensor_scaled}
    constants = {**design.constants(), **flags, "Out": C_TYPES[out.dtype.name], "STAGED": staged, "PAIRS": n % 2 == 0}
    plan.config = config
    plan.kernel = build(
        design.source, "scaled_gemm", constants, ARCH, f"sm100[{design.atom.instruction.kind}, {config}]"
    )
    room, schedule = design.atom.instruction.container_bits, design.schedule(m, n, k)
    args: list[object] = [
        data_map(plan, design.shared_tile(i), operand, padded=format.element.bits < room)
        for i, (operand, format) in enumerate(((x, x.format), (w, w.format)))
    ]
    for rows, scales in zip(design.tile, (x.scales, w.scales), strict=False):
        args.append(TensorMap(add_tile_scales(plan, scales), (rows // TILE_ROWS, 64 * design.scales)))
    args += [_out_map(out.view((1, m, n), (0, n, 1)), staged), x.tensor_scale, w.tensor_scale, out, m, n]
    _add(plan, design, schedule, [*args, schedule.argument()], m * n * k)


def _out_map(target: ArrayInfo, staged: bool) -> object:
    return store_map(target, min(128 // target.itemsize, PIECE)) if staged else NO_MAP


def _add(plan: Plan, design: Sm100Design, schedule: Schedule, args: Sequence[object], products: int) -> None:
    """Blocks are persistent, one on each SM."""
    assert plan.kernel
    size, limit = design.config.blocks, design.config.max_blocks or plan.chip.sm_count
    blocks = size * min(schedule.count, min(limit, plan.chip.sm_count) // size)
    plan.add(plan.kernel, blocks, design.threads, args, design.shared_bytes, size, 2 * products)


def _accepts(x: Operand, w: Operand) -> bool:
    return bool(x.format and w.format and multiplies(x.format, w.format))


PLAIN = replace(
    dense.FAMILY,
    name=f"with an Sm100Config, {dense.FAMILY.name}",
    arch=ARCH,
    add=_add_plain,
    config_type=Sm100Config,
    by_default=False,
)
SCALED = Family(
    "with an Sm100Config, any two of the MX formats, or NVFP4 by NVFP4",
    ARCH,
    _accepts,
    _add_scaled,
    Sm100Config,
    ("bfloat16", "float16", "float32", "float8_e4m3fn", "float8_e5m2"),
    by_default=False,
)
