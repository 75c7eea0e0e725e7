"""Outputs of the kernels on an H100, which CI replays in the simulator. `make recordings` records them again."""

import hashlib
import json
from pathlib import Path

import ml_dtypes
import numpy as np

import workbench as wb
from tests.kernels.support import BF16, bits, normal, pair
from workbench import kernels
from workbench.kernels import LADDER, GemmConfig
from workbench.profiling.results import machine

PATH = Path(__file__).parents[1] / "data" / "kernels" / "h100_outputs.npz"

MMA = GemmConfig("mma", (64, 64, 32))
WGMMA = GemmConfig(tile=(64, 80, 64), store="tma", persistent=True, max_blocks=4)


def product(shape, config, dtype=BF16, orders="CF", bias=False, c=False, **options):
    def run(place):
        extra = {"bias": place(normal(shape[1], dtype, 3))} if bias else {}
        extra |= {"c": place(normal(shape[:2], dtype, 4))} if c else {}
        return kernels.gemm(*place(*pair(*shape, dtype, orders)), config=config, **extra, **options)

    return run


def few_blocks(config):
    return config.but(max_blocks=2) if config.persistent else config


# float32 results show every bit of the accumulator. No case has an approximate instruction, as GELU and SiLU do.
CASES = {
    **{f"ladder, {name}": product((264, 264, 328), few_blocks(rung.config)) for name, rung in LADDER.items()},
    **{
        f"{config.form}, {name}": case
        for config in (MMA, WGMMA)
        for name, case in {
            "whole tiles": product((64, 320, 192), config, out_dtype=np.float32),
            "ragged": product((67, 45, 131), config, out_dtype=np.float32),
            "ragged f16": product((67, 45, 131), config, np.float16, out_dtype=np.float32),
            "one element": product((1, 1, 1), config),
            "A column-major, B row-major": product((72, 88, 104), config, np.float16, "FC"),
            "no swizzle": product((72, 88, 104), config.but(swizzle=0), np.float16, "FC"),
            "32-byte swizzle": product((72, 88, 104), config.but(swizzle=32), np.float16, "CF"),
            "64-byte swizzle": product((72, 88, 104), config.but(swizzle=64), np.float16, "CC"),
            "split-K": product((40, 37, 520), config.but(split_k=3), out_dtype=np.float32),
            "transposed": product((5, 200, 136), config.but(transposed=True), bias=True, out_dtype=np.float32),
            "alpha, beta, bias": product((70, 96, 72), config, bias=True, c=True, alpha=0.3, beta=-1.7),
            "int8": product((70, 96, 72), config, bias=True, activation="relu", out_dtype=np.int8, out_scale=9.1),
            "e4m3": product((70, 96, 72), config, out_dtype=ml_dtypes.float8_e4m3fn, out_scale=30),
            "e5m2": product((70, 96, 72), config, out_dtype=ml_dtypes.float8_e5m2, out_scale=3000),
        }.items()
    },
    "wgmma, 2x2 cluster in ping-pong": product((264, 264, 328), WGMMA.but(cluster=(2, 2), pingpong=True)),
    "transpose by TMA": lambda place: kernels.transpose(place(normal((72, 88)))),
    "transpose, ragged": lambda place: kernels.transpose(place(normal((67, 45)))),
}


def load(path=PATH):
    """Where the outputs were recorded, and each case's bits. Cases with equal outputs share one array."""
    with np.load(path) as file:
        index = json.loads(str(file["index"]))
        return index["machine"], {name: file[digest] for name, digest in index["cases"].items()}


def record(cases=CASES, path=PATH):
    gpu = wb.runtime.gpu_for("sm_90a")
    if gpu is None:
        raise SystemExit("Recording needs a Hopper GPU, such as an H100, and a CUDA build of torch.")
    arrays, digests = {}, {}
    for name, case in cases.items():
        output = bits(wb.to_host(case(lambda *host: wb.to_device(*host, arch="sm_90a", kind="torch"))))
        digests[name] = hashlib.sha256(output.tobytes()).hexdigest()[:16]
        arrays[digests[name]] = output
    index = {"version": 1, "machine": machine.describe(gpu.device), "cases": digests}
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, index=json.dumps(index), **arrays)
    print(f"Recorded {len(cases)} outputs on {gpu.name} in {path}.")


if __name__ == "__main__":
    record()
