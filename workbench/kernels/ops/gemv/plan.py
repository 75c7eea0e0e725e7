"""The GEMV's configuration and launch."""

from dataclasses import dataclass
from pathlib import Path

from workbench.kernels.build import C_TYPES, Constants, build, ceil_div
from workbench.kernels.common.configs import Config, ConfigError
from workbench.kernels.ops.linear.plan import Family, LinearPlan, Operand
from workbench.kernels.plans import is_tma_ready

SOURCE = Path(__file__).with_name("gemv.cu")


@dataclass(frozen=True)
class GemvConfig(Config):
    """A block of `threads` makes `rows` results. Each thread has `depth` loads of each row in flight."""

    threads: int = 256
    rows: int = 2
    depth: int = 4

    def __post_init__(self) -> None:
        self._settle(threads=(32, 64, 128, 256, 512), rows=(1, 2, 4, 8), depth=(1, 2, 4, 8))
        if self.rows * self.depth > 16:
            raise ConfigError(f"A thread has registers for 16 loads, not for {self.rows} rows of {self.depth}.")

    def __str__(self) -> str:
        return f"{self.threads} threads, {self.rows} rows, depth {self.depth}"


def accepts(x: Operand, w: Operand) -> bool:
    """The GEMM takes other layouts, and a few very long rows, for which it splits K."""
    aligned = is_tma_ready(x.data) and is_tma_ready(w.data) and x.k % 8 == 0
    return x.format is None and x.name == w.name and x.rows == 1 and aligned and (w.rows >= 256 or x.k <= 16384)


def add(plan: LinearPlan, config: GemvConfig | None) -> None:
    _, n, k = plan.shape
    plan.config = config = config or GemvConfig(threads=min(max(1 << (ceil_div(k, 32) - 1).bit_length(), 32), 256))
    constants: Constants = {
        "In": C_TYPES[plan.x.name],
        "Out": C_TYPES[plan.out.dtype.name],
        "THREADS": config.threads,
        "ROWS": config.rows,
        "DEPTH": config.depth,
    }
    plan.kernel = build(SOURCE, "gemv", constants, plan.chip.target, f"gemv[{config}]")
    args = plan.x.data, plan.w.data, plan.w.data.strides[0], n, k, plan.out
    plan.add(plan.kernel, ceil_div(n, config.rows), config.threads, args)


FAMILY = Family("one aligned row of bf16 or f16 by the same", None, accepts, add, GemvConfig, tuple(C_TYPES))
