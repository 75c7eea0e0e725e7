"""What a GEMM configuration takes of an H100: an SM's registers and shared memory, and waves of blocks."""

from dataclasses import dataclass, fields

import numpy as np

from workbench.kernels.build import ceil_div, round_up
from workbench.kernels.common.configs import ConfigError
from workbench.kernels.ops.gemm.call import plan_gemm
from workbench.kernels.ops.gemm.config import GemmConfig
from workbench.runtime import H100

SM_REGISTERS, SM_THREADS, SM_BLOCKS = 65_536, 2048, 32
SYSTEM_BYTES = 1024  # of shared memory, which every block takes beside its own
_OTHER_REGISTERS = 32  # an mma.sync thread's need beside its accumulators, where no kernel can be compiled to ask


class _Draft(GemmConfig):
    """A configuration that may be too large for an SM, so that its budget can show by how much."""

    def _check_room(self) -> None:
        pass


@dataclass(frozen=True)
class Budget:
    config: GemmConfig
    problem: tuple[int, int, int]
    registers: dict[str, int]
    """One block's registers, by use. "sums" are the accumulators."""
    shared: dict[str, int]
    """One block's bytes of shared memory, by use."""
    blocks_per_sm: int
    """0 if the configuration is refused."""
    refusal: str
    """Why no kernel can have this configuration, or nothing."""

    @property
    def pieces(self) -> int:
        """The blocks' pieces of work: tiles, times the splits of K."""
        return self.config.schedule(*self.problem).count * self.config.cluster_size

    @property
    def slots(self) -> int:
        """The blocks that run at once. A GPU may hold fewer in clusters of more than two, which must share a GPC."""
        size, blocks = self.config.cluster_size, H100.sm_count * max(self.blocks_per_sm, 1)
        return min(blocks, self.config.max_blocks or blocks) // size * size

    @property
    def waves(self) -> int:
        return ceil_div(self.pieces, self.slots)

    @property
    def useful(self) -> float:
        """The share of the waves' room that the product needs. Idle slots and overhanging tiles take the rest."""
        m, n, _ = self.problem
        splits = self.config.schedule(*self.problem).splits
        return m * n * splits / (self.waves * self.slots * self.config.tile[0] * self.config.tile[1])


def budget(
    config: GemmConfig | tuple[int, int, int], problem: tuple[int, int, int] = (4096,) * 3, **options: object
) -> Budget:
    """The budget of a configuration, or of a tile with `GemmConfig`'s `options`, for an M x N x K `problem`.

    One that is too large gets a budget too, with its `refusal`. A kernel without `setmaxnreg` is compiled, since only
    the compiler knows how many registers it takes.
    """
    if len(problem) != 3 or min(problem) < 1:
        raise ValueError(f"The problem is three positive sizes, (M, N, K), not {problem}.")
    given = (
        {f.name: getattr(config, f.name) for f in fields(config)}
        if isinstance(config, GemmConfig)
        else {"tile": config}
    )
    settings = given | options
    try:  # A configuration checks its own fields.
        chosen, refusal = GemmConfig(**settings), ""  # type: ignore[arg-type]
    except ConfigError as error:
        chosen, refusal = _Draft(**settings), str(error)  # type: ignore[arg-type]

    workers = 128 * chosen.consumers if chosen.uses_wgmma else chosen.threads
    held = chosen.accumulators // 2 * (chosen.store == "deferred")
    rest = chosen.other_registers if chosen.uses_wgmma else _OTHER_REGISTERS
    least = round_up(chosen.accumulators + held + rest, 8)
    if chosen.role_registers:
        producer, worker = chosen.role_registers[0], max(chosen.role_registers[1], least * bool(refusal))
    else:
        producer = worker = least if refusal else round_up(_compiled_registers(chosen), 8)
    registers = {
        "sums": workers * chosen.accumulators,
        "the last tile's results": workers * held,
        "addresses and the rest": workers * (worker - chosen.accumulators - held),
        "producer": (chosen.threads - workers) * producer,
    }
    shared = {name: size for name, size in chosen.shared_parts.items() if size}

    # Each quarter of an SM has a quarter of the registers, and gives them to whole warps.
    warps, taken = chosen.threads // 32, sum(registers.values())
    by_registers = 4 * (SM_REGISTERS // 4 // (taken // warps)) // warps
    by_shared = H100.shared_per_sm // (round_up(chosen.shared_bytes, 128) + SYSTEM_BYTES)
    blocks = 0 if refusal else min(by_registers, by_shared, SM_THREADS // chosen.threads, SM_BLOCKS)
    return Budget(chosen, problem, {name: n for name, n in registers.items() if n}, shared, blocks, refusal)


def _compiled_registers(config: GemmConfig) -> int:
    side = 2 * max(config.tile[:2]) * max(config.cluster)
    a = np.empty((side, config.tile[2]), np.float16)
    kernel = plan_gemm(a, a.T, config=config.but(split_k=1)).kernel
    assert kernel is not None
    return kernel.resources.registers
