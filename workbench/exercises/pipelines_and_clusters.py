"""The exercises of lesson 10."""

from collections.abc import Callable

from workbench.exercises.checker import exercise, expect
from workbench.kernels import GemmConfig
from workbench.kernels.teaching import hopper

AWKWARD = (1536, 2112, 4096)


def position(tile: int, step: int, steps: int, stages: int) -> tuple[int, int]:
    lap, stage = divmod(tile * steps + step, stages)
    return stage, lap % 2


@exercise(
    "ring-position",
    hint="The barriers know nothing of tiles. Count all the steps since the kernel began.",
    stub=lambda tile, step, steps, stages: (step % stages, step // stages % 2),
    solution=position,
)
def _ring_position(answer: Callable[[int, int, int, int], tuple[int, int]]) -> str:
    for stages, steps in ((2, 3), (3, 1), (3, 4)):
        history = hopper.trace_gemm(GemmConfig(tile=(64, 64, 64), stages=stages, persistent=True), steps, tiles=4)
        for count, state in enumerate(state for state in history.moments if state.action == "filled"):
            tile, step = divmod(count, steps)
            said = tuple(answer(tile, step, steps, stages))
            found = state.stage, (state.stages[state.stage].full_phase - 1) % 2
            case = f"With {stages} stages and {steps} steps a tile, step {step} of tile {tile}"
            expect(said == found, f"{case} has the (stage, parity) {found} in the kernel's trace, not {said}.")
    return "A cursor that restarts at each tile works only if a tile has a whole, even number of laps."


def masks(rank: int, rows: int, columns: int) -> tuple[int, int]:
    n, m = divmod(rank, rows)
    for_a = sum(1 << (m + rows * other) for other in range(columns))
    for_b = sum(1 << (other + rows * n) for other in range(rows))
    return for_a, for_b


@exercise(
    "cluster-masks",
    hint="The block at (m, n) has the rank m + rows * n. A's mask has a bit for each block with the same m.",
    stub=lambda rank, rows, columns: (1 << rank, 1 << rank),
    solution=masks,
)
def _cluster_masks(answer: Callable[[int, int, int], tuple[int, int]]) -> str:
    for shape in ((2, 2), (2, 3), (4, 2)):
        found = hopper.multicast(hopper.Cluster(*shape, "column-major"))
        for rank, right in enumerate(found.masks):
            said = tuple(answer(rank, *shape))
            theirs, yours = (" and ".join(map(bin, pair)) for pair in (right, said))
            expect(said == right, f"Block {rank} of {shape[0]} x {shape[1]} multicast with {theirs}, not {yours}.")
    return f"Those are the masks of CUTLASS's main loop. Ran on: {found.run.where}."


@exercise(
    "fill-the-waves",
    hint="132 is 12 x 11. Which sides cut 1,536 into 12 tiles, and 2,112 into 11?",
    stub=(128, 256, 64),
    solution=(128, 192, 64),
)
def _fill_the_waves(answer: tuple[int, int, int]) -> str:
    found = hopper.budget(answer, AWKWARD, stages=4, persistent=True)
    expect(not found.refusal, found.refusal)
    tile_m, tile_n, _ = found.config.tile
    waves = f"{found.pieces} tiles on {found.slots} slots use {found.useful:.0%} of their waves' room"
    expect(found.useful >= 0.99, f"{waves}.")
    intensity = tile_m * tile_n / (tile_m + tile_n)
    expect(intensity >= 64, f"The waves are full, but this tile does only {intensity:.0f} FLOP for each byte loaded.")
    return f"{waves}. It helps that wgmma's N may be any multiple of 8."
