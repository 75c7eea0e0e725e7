"""The steps from a GEMM on CUDA cores to one at the vendor's speed. Each changes one thing."""

from dataclasses import dataclass

from workbench.kernels.ops.gemm.config import GemmConfig


@dataclass(frozen=True)
class Rung:
    name: str
    change: str
    """What this step does that the one before did not."""
    config: GemmConfig
    regions: tuple[tuple[str, str], ...]
    """The lines that make the change: each a file, from the folder of `workbench.kernels`, and a region in it."""


def _ladder() -> dict[str, Rung]:
    rungs: dict[str, Rung] = {}
    config = GemmConfig("cuda_cores", (128, 128, 32))

    def climb(name: str, change: str, *regions: str, **changes: object) -> None:
        nonlocal config
        config = config.but(**changes)
        found = tuple((file, region) for file, _, region in (text.partition(":") for text in regions))
        rungs[name] = Rung(name, change, config, found)

    climb(
        "CUDA cores",
        "Tiles in shared memory, and one fused multiply-add for each product.",
        "ops/gemm/cp_async.cu:cuda-cores",
    )
    climb(
        "mma.sync",
        "ldmatrix loads fragments, and a warp's tensor core multiplies them.",
        "ops/gemm/cp_async.cu:mma-sync",
        form="mma",
    )
    climb(
        "wgmma and TMA",
        "One thread asks TMA for the tiles, and wgmma reads them straight from shared memory.",
        "include/operands.cuh:load-stage",
        "ops/gemm/stage.cuh:multiply-stage",
        form="wgmma_simple",
        tile=(128, 256, 64),
        stages=1,
    )
    climb(
        "stages",
        "The loads run three steps ahead of the multiplication.",
        "ops/gemm/wgmma_simple.cu:main-loop",
        stages=4,
    )
    climb(
        "producer",
        "One warp only loads, and gives its registers to the consumers, which keep a group of wgmmas in flight.",
        "ops/gemm/wgmma.cu:roles",
        "include/roles.cuh:roles",
        "include/persistent.cuh:producer",
        "ops/gemm/wgmma.cu:main-loop",
        form="wgmma",
    )
    climb(
        "persistent",
        "Each block stays for tile after tile, in an order that finds its operands in L2.",
        "include/persistent.cuh:persistent",
        "include/schedule.cuh:schedule",
        persistent=True,
        band=16,
    )
    climb(
        "multicast",
        "Two blocks that need the same tile of B each fetch half of it, for both.",
        "include/tile.cuh:tile-load",
        "include/persistent.cuh:release",
        cluster=(2, 1),
        band=8,
    )
    climb(
        "TMA store",
        "stmatrix puts the result in shared memory, and TMA writes it while the next tile starts.",
        "include/store.cuh:store-tma",
        store="tma",
    )
    climb(
        "deferred store",
        "The result waits in spare registers, and leaves piece by piece during the next tile's steps.",
        "include/store.cuh:store-deferred",
        store="deferred",
    )
    climb(
        "ping-pong",
        "The consumers take turns on whole tiles, so that one stores while the other multiplies.",
        "ops/gemm/wgmma.cu:ping-pong",
        pingpong=True,
        store="tma",
        tile=(128, 208, 64),
        stages=5,
    )
    return rungs


LADDER = _ladder()
"""The steps by name, in order."""
