"""Our GEMM in several configurations against cuBLAS, for the lessons: measured, recorded or predicted."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import cast

import numpy as np

from workbench import kernels, runtime
from workbench.kernels import GemmConfig
from workbench.profiling import recordings
from workbench.profiling.bench.results import Result
from workbench.profiling.model.predicting import predict
from workbench.profiling.model.prediction import Prediction
from workbench.profiling.teaching import launches
from workbench.profiling.timing.measuring import measure
from workbench.profiling.timing.operands import Array
from workbench.profiling.timing.timings import Timings

SIZE = 4096
RACES: dict[str, dict[str, GemmConfig]] = {
    "tiles": {
        "mma.sync, 32x32 tile": GemmConfig("mma", (32, 32, 64)),
        "mma.sync, 64x64 tile": GemmConfig("mma", (64, 64, 64)),
        "mma.sync, 128x128 tile": GemmConfig("mma", (128, 128, 64)),
        "wgmma, 64x64 tile": GemmConfig("wgmma", (64, 64, 64)),
        "wgmma, 128x128 tile": GemmConfig("wgmma", (128, 128, 64)),
        "wgmma, 128x256 tile": GemmConfig("wgmma", (128, 256, 64), stages=4),
        "wgmma, 128x256, fully tuned": kernels.LADDER["TMA store"].config,
    },
    "swizzles": {
        f"{width}-byte swizzle" if width else "no swizzle": GemmConfig("mma", (128, 128, 64), swizzle=width)
        for width in (0, 32, 64, 128)
    },
}


@cache
def _operands() -> tuple[Array, Array]:
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32).astype(np.float16)
    return runtime.to_device(a, b.T)


def can_race() -> bool:
    """Whether there is a GPU, and a library to hold arrays on it."""
    return runtime.describe(runtime.to_device(np.zeros(1, np.float16))).device is not None


def against_cublas(configs: Mapping[str, GemmConfig], seconds: float = 0.3) -> Timings:
    """Times each configuration, and cuBLAS, on one f16 product of 4096 cubed."""
    contenders = {name: partial(kernels.gemm, config=config) for name, config in configs.items()}
    return measure(contenders | {"cuBLAS": operator.matmul}, _operands(), flops=2 * SIZE**3, seconds=seconds)


@lru_cache(maxsize=64)
def predicted(config: GemmConfig) -> Prediction:
    """The timing model's view of the same product, on an H100."""
    a, b = np.zeros((SIZE, SIZE), np.float16), np.zeros((SIZE, SIZE), np.float16)
    return predict(partial(kernels.gemm, config=config), a, b.T, flops=2 * SIZE**3, nbytes=3 * a.nbytes)


def with_recordings() -> dict[str, GemmConfig]:
    """The configurations for which `recorded` has something, by name."""
    return dict(sorted({str(config): config for config, _, _ in _recordings() if config}.items()))


def recorded(config: GemmConfig | None, label: str) -> list[Timings]:
    """Each recording of `config`, or of cuBLAS for None, at 4096 cubed in f16 or bf16. Its contender is `label`."""
    return [replace(run, timings=[replace(run[name], name=label)]) for of, run, name in _recordings() if of == config]


@cache
def _recordings() -> list[tuple[GemmConfig | None, Timings, str]]:
    """The configuration, the run and the contender's name."""
    ladder = cast(Result, recordings.recorded("bench_ladder")).rows[f"{SIZE}x{SIZE}x{SIZE}"]
    runs = [(cast(Timings, recordings.recorded(f"gemm_{name}")), configs) for name, configs in RACES.items()]
    runs.append((ladder, {name: rung.config for name, rung in kernels.LADDER.items()}))
    found: list[tuple[GemmConfig | None, Timings, str]] = [(None, run, "cuBLAS") for run, _ in runs]
    found += [(config, run, name) for run, configs in runs for name, config in configs.items()]
    for name, entry in launches.entries().items():
        if entry["family"].startswith("gemm_"):
            config = GemmConfig(entry["family"].removeprefix("gemm_"), **entry["config"])
            found.append((config, launches.recorded({name: name}), name))
    return found


def race(name: str) -> Timings:
    """The race "tiles" or "swizzles": measured now among the kernels that this GPU can run, or else recorded."""
    if name not in RACES:
        raise ValueError(f"The races are {' and '.join(map(repr, RACES))}, not {name!r}.")
    if not can_race():
        return cast(Timings, recordings.recorded(f"gemm_{name}"))
    return against_cublas({label: config for label, config in RACES[name].items() if runtime.gpu_for(config.arch)})
