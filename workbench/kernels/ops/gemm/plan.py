"""Turns the arrays of a product and a configuration into launches."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from workbench.kernels.build import C_TYPES, Constants, build, ceil_div, round_up
from workbench.kernels.common.configs import ConfigError, crossed
from workbench.kernels.common.repack import repack
from workbench.kernels.common.schedule import Schedule
from workbench.kernels.common.stores import NO_MAP, can_store_together, store_maps, store_team, tma_can_store
from workbench.kernels.common.tiles import Major
from workbench.kernels.ops.gemm import choice
from workbench.kernels.ops.gemm.batch import batch_argument, layers
from workbench.kernels.ops.gemm.config import OPERANDS, GemmConfig
from workbench.kernels.ops.gemm.epilogues import Epilogue
from workbench.kernels.ops.gemm.operands import Hazards, Operands, operands
from workbench.kernels.plans import Plan, described, is_tma_ready
from workbench.runtime import H100, ArrayInfo, Kernel
from workbench.runtime.arrays.types import Array, DTypeLike

REDUCE_SOURCE = Path(__file__).with_name("reduce.cu")
_REDUCE_THREADS = 128


class GemmPlan(Plan):
    """The launches of one call: copies of operands that TMA cannot read, the GEMM, and split-K's reduction."""

    config: GemmConfig
    """The one that was given, or the cost model's choice."""
    stamp_index: int | None = None
    """Where among the arrays of a run its clock stamps are, if it was built with them."""
    target: str | None = None
    """What its kernels are built for, where that is not the chip's own target."""

    def __init__(
        self,
        arrays: Sequence[Array | ArrayInfo | None],
        epilogue: Epilogue,
        out_dtype: DTypeLike | None,
        config: GemmConfig | None,
        hazards: Hazards | None = None,
        stamps: bool = False,
    ) -> None:
        if config is not None and not isinstance(config, GemmConfig):
            raise TypeError(f"`config` is a kernels.GemmConfig, not {type(config).__name__}.")
        super().__init__(*described(arrays))
        self._stamps, self.hazards = stamps, hazards
        self.overwritten = hazards(arrays) if hazards else ()
        """The inputs that `out` overlaps, which the plan copies first."""
        given = operands(self, out_dtype)
        if given.out.size:  # A reader's epilogue is told its row, which joining products would change.
            given = replace(given, c=given.c if epilogue.reads_c else None).merged(into_rows=not epilogue.custom)
            given = self._readable(given)
        self.shape = given.out.shape[-2], given.out.shape[-1], given.a.shape[-1]
        self.batch = math.prod(given.batch)
        """How many products of that shape the kernel makes."""
        self.task = _task(given, epilogue)
        self._add_launches(given, epilogue, config)

    def _add_launches(self, given: Operands, epilogue: Epilogue, config: GemmConfig | None) -> None:
        self.config = config or choice.choose(self.task, self.chip)
        self.require(self.config.arch, f"The form {self.config.form!r}")
        self.config.pipeline.check(crossed(self.config.tile), self.chip.name, self.chip.shared_per_block)
        if not given.out.size:
            return
        if self.config.transposed:
            given = given.transposed
        splits = self.config.schedule(*self.shape).splits
        if splits == 1 or (splits and self.config.reduce == "cluster"):
            self._add_gemm(given, epilogue, given.out)
            return
        partials = self.allocate((max(splits, 1), *given.out.shape[:-1], round_up(given.out.shape[-1], 4)), np.float32)
        if splits:
            first = partials.view(given.out.shape, partials.strides[1:])
            self._add_gemm(Operands(given.a, given.b, None, None, first), Epilogue.of(), partials)
        self._add_reduction(partials, splits, given, epilogue)

    def _readable(self, given: Operands) -> Operands:
        """Copy the operands that TMA and cp.async cannot read, and all that the result would overwrite."""
        copies = {}
        for name in ("a", "b", "c", "bias"):
            info = getattr(given, name)
            unreadable = name in ("a", "b") and not (is_tma_ready(info) or is_tma_ready(info.mT))
            if info and info.size and (unreadable or name in self.overwritten):
                copies[name] = self._copy(info)
        return replace(given, **copies)

    def _copy(self, stack: ArrayInfo) -> ArrayInfo:
        """A matrix that several products share is copied once."""
        own = [step != 0 for step in stack.strides[:-2]] + [True, True]
        distinct = stack.view([side if kept else 1 for side, kept in zip(stack.shape, own, strict=True)], stack.strides)
        # An operand with few rows becomes K-major, or all blocks would queue for the same few lines.
        copy = repack(self, distinct, keep_order=stack.shape[-2] >= 64)
        return copy.view(stack.shape, [step * kept for step, kept in zip(copy.strides, own, strict=True)])

    def _add_gemm(self, given: Operands, epilogue: Epilogue, written: ArrayInfo) -> None:
        """`written` is `given.out`, or a stack that starts with it and has its like for each split of K."""
        config, a, b, out, target = self.config, given.a, given.b, given.out, layers(written)
        schedule = config.schedule(*self.shape, batch=self.batch)
        if config.keep_b and any(b.strides[:-2]):
            raise ConfigError("With `keep_b` a block loads B once, but each product of this batch has a B of its own.")
        stored = out.view((*given.batch, *target.shape[1:]), out.strides)
        flip = config.store != "direct" and out.strides[-1] != 1 and out.itemsize == 2 and tma_can_store(stored.mT)
        staged = flip or (config.store != "direct" and out.strides[-1] == 1 and config.tile[1] % 16 == 0)
        cluster_k = schedule.splits if config.reduce == "cluster" else 1
        team = store_team(flip, cluster_k)
        flags = {
            "TRANSPOSED": config.transposed,
            "PAIRS": can_store_together(out, 2),
            "EIGHTS": out.itemsize == 2 and can_store_together(out, 8),
            "WHOLE_PIECES": all(x.shape[-1 if major_of(x) == "K" else -2] % 8 == 0 for x in (a, b)),
            "STAGED": staged,
            "DEFERRED": staged and config.store == "deferred" and out.itemsize == 2,
            "TMA_STORE": flip or (staged and tma_can_store(stored)),
            "FLIP": flip,
            "TEAM": team,
            "CLUSTER_K": cluster_k,
            "STAMPS": self._stamps,
        }
        constants = {**config.constants(C_TYPES[a.dtype.name], major_of(a), major_of(b)), **flags}
        self.kernel = self._build(config.source, "gemm", f"gemm[{config}]", constants, given, epilogue)
        clusters = schedule.count
        if config.persistent:
            launch = config.threads, config.shared_bytes, config.cluster_size, config.max_blocks
            clusters = min(clusters, self.resident_clusters(self.kernel, *launch))
        blocks = (_in_columns(clusters, config, schedule) if config.keep_b else clusters) * config.cluster_size

        args: list[object] = [a, b]
        if config.uses_wgmma:
            mapped = (layers(a), layers(b)) if given.batch else (a, b)
            tiles = [(config.shared_tile(name, major_of(x)), x) for name, x in zip(OPERANDS, mapped, strict=True)]
            args = [tile.tensor_map(x, _promotion(x, mapped)) for tile, x in tiles]
            if config.form == "wgmma":
                args += [tile.last_map(x) if tile.major == "K" else NO_MAP for tile, x in tiles]
        args += [written, given.c, given.bias, problem_argument(given, epilogue, target), schedule.argument()]
        if config.form == "wgmma":
            args += store_maps(target, config.tile[1], flip, team) if flags["TMA_STORE"] else [NO_MAP, NO_MAP]
            # Two stamps a step, two more a tile, and the last.
            capacity = ceil_div(schedule.count * config.cluster_size, blocks) * (2 * schedule.steps_per_split + 2) + 1
            stamps = self.allocate((blocks, config.threads // 128, capacity), np.int64) if self._stamps else None
            self.stamp_index = stamps.source.index if stamps else None
            args += [stamps, capacity]
        flops = 2 * self.batch * math.prod(self.shape)
        self.add(self.kernel, blocks, config.threads, args, config.shared_bytes, config.cluster_size * cluster_k, flops)

    def _add_reduction(self, partials: ArrayInfo, splits: int, given: Operands, epilogue: Epilogue) -> None:
        constants = {"THREADS": _REDUCE_THREADS, "TRANSPOSED": self.config.transposed}
        kernel = self._build(REDUCE_SOURCE, "reduce", "gemm[reduce]", constants, given, epilogue)
        blocks = ceil_div(partials.strides[0] // 4, _REDUCE_THREADS)
        args = partials, given.out, given.c, given.bias, problem_argument(given, epilogue, layers(given.out)), splits
        self.add(kernel, blocks, _REDUCE_THREADS, args)

    def _build(
        self, source: Path, name: str, label: str, constants: Constants, given: Operands, epilogue: Epilogue
    ) -> Kernel:
        constants = {**constants, "BATCH_AXES": len(given.batch), **epilogue.constants(given.out, given.c, given.bias)}
        width = self.config.tile[1] if source.name.startswith("wgmma") else None
        headers = {"your_epilogue.cuh": epilogue.function}
        kernel = build(source, name, constants, self.target or self.chip.target, label, headers, width)
        # NVRTC only warns of a missing return, and the results would be garbage.
        if re.search(r"your_epilogue\.cuh.*non-void function", kernel.binary.log):
            raise ValueError("Your epilogue can end without a value. Give every path through it a `return` with one.")
        return kernel

    def __repr__(self) -> str:
        count = "GEMM" if self.batch == 1 else f"{self.batch:,} GEMMs of"
        return f"{count} {' x '.join(map(str, self.shape))} for {self._where_and_launches()}"


def _in_columns(clusters: int, config: GemmConfig, schedule: Schedule) -> int:
    """The grid for `keep_b`: as many clusters for each column of tiles. With too few for that, one for each."""
    if config.stages % schedule.steps:
        raise ConfigError(
            f"With `keep_b` the stages hold all of K, a whole number of times. But K has {schedule.steps:,} steps, and "
            f"there are {config.stages} stages."
        )
    return max(clusters // schedule.columns, 1) * schedule.columns


def major_of(operand: ArrayInfo) -> Major:
    return "K" if is_tma_ready(operand) else "MN"


def _promotion(operand: ArrayInfo, both: Sequence[ArrayInfo]) -> int:
    """Memory streams 256 bytes of a row faster than twice 128. That pays for one operand that passes through L2 while
    the other stays there."""
    large = [x for x in both if x.size * x.itemsize > H100.l2_bytes]
    return 256 if len(large) == 1 and large[0] is operand else 128


def _pitch(operand: ArrayInfo) -> int:
    return operand.strides[-1 if major_of(operand) == "MN" else -2]


def _alignment(operand: ArrayInfo) -> int:
    """Of the rows, in bytes. A lone row has whatever pitch its library left there."""
    return math.gcd(2 * _pitch(operand), 128) if _pitch(operand) % 8 == 0 else 128


def _task(given: Operands, epilogue: Epilogue) -> choice.Task:
    a, b, out = given.a, given.b, given.out
    return choice.Task(
        m=a.shape[-2],
        n=b.shape[-2],
        k=a.shape[-1],
        batch=math.prod(given.batch),
        majors=(major_of(a), major_of(b)),
        alignments=(_alignment(a), _alignment(b)),
        out_itemsize=out.itemsize,
        out_contiguous="row" if out.strides[-1] == 1 else "column" if out.strides[-2] == 1 else None,
        out_aligned=tma_can_store(out) or tma_can_store(out.mT),
        out_alignment=math.gcd(max(map(abs, out.strides[-2:])) * out.itemsize, 128),
        has_bias=given.bias is not None,
        epilogue_instructions=epilogue.instructions + (given.bias is not None),
    )


def problem_argument(given: Operands, epilogue: Epilogue, target: ArrayInfo) -> np.void:
    """`Problem` in epilogue.cuh."""
    strides = [stride for operand in (given.a, given.b) for stride in (layers(operand).strides[0], _pitch(operand))]
    strides += *target.strides, *(layers(given.c).strides if given.c else (0, 0, 0))
    strides.append(given.bias.strides[1] if given.bias else 0)
    sides, factors = (*given.out.shape[-2:], given.a.shape[-1]), (epilogue.alpha, epilogue.beta, epilogue.scale)
    batch = batch_argument(given)
    fields = [("strides", np.int64, 11), ("sides", np.int32, 3), ("factors", np.float32, 3), ("batch", batch.dtype)]
    return np.array([(strides, sides, factors, batch)], np.dtype(fields, align=True))[0]
