"""Record Nsight Compute's speed-of-light figures for the textbook launches, none of which is set aside."""

import argparse
import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import torch

from workbench.profiling.model.rates import recording

from .catalog import CASES

TEXTBOOK = [
    "axpy n=33554432 width=4 items=1 threads=128",
    "axpy n=33554432 width=1 items=1 threads=32",
    "column_scan rows=1024 columns=8192 ahead=1 threads=128",
    "list_walk n=67108864 walkers=8192 hops=64 lists=1 threads=32",
    "transpose_tiled n=4096 tile=32 pad=0 rows=4",
    "transpose_tiled n=4096 tile=32 pad=1 rows=4",
    "block_sums n=16777216 step=1 threads=256",
    "sgemm_naive n=1024 x=32 y=8",
    "convolve n=4096 side=7 rows=8 each=1",
    "bitonic_sort n=4194304 threads=256 unroll=1",
    "nbody n=16384 bodies=1 threads=128",
    "series n=2097152 terms=64 fast=1 unroll=8 threads=128",
    "horner n=131072 degree=4096 items=2 threads=128",
    "hgemm_direct n=2048 rows=1 columns=2 warps=4",
    "gemm_mma m=4096 n=4096 k=4096 tile=[128,128,64] stages=3 swizzle=0",
    "gemm_mma m=4096 n=4096 k=4096 tile=[128,128,64] stages=3 swizzle=128",
    "gemm_wgmma_simple m=4096 n=4096 k=4096 tile=[128,256,64] stages=1",
    "gemm_wgmma_simple m=4096 n=4096 k=4096 tile=[128,256,64] stages=4",
    "triton_matmul m=4096 n=4096 k=4096 tile=[128,256,64] warps=8 stages=3 band=8",
]
SECTIONS = "SpeedOfLight", "ComputeWorkloadAnalysis", "MemoryWorkloadAnalysis", "WarpStateStats", "Occupancy"
KEPT = (
    r"(throughput|^sm__pipe_.*|^sm__issue_active|pipe_xu|pipe_lsu_wavefronts)\.avg\.pct_of_peak_sustained_elapsed"
    r"|sm__warps_active\.avg|hit_rate|per_issue_active|gpu__time_duration\.sum|gpc__cycles_elapsed\.avg\.per_second"
)


def launch_each() -> None:
    """This runs under the profiler. Each of these launches is one kernel."""
    for name in TEXTBOOK:
        launch = CASES[name].launch()
        args = launch.arguments("cuda")
        launch.function(*args)
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            launch.function(*args)
            torch.cuda.synchronize()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.launches.nsight", description=__doc__)
    parser.add_argument("record", type=Path)
    path = parser.parse_args().record
    command = ["ncu", "--clock-control=none", "--profile-from-start=off", "--csv", "--page=raw", "--print-units=base"]
    command += [f"--section={section}" for section in SECTIONS]
    command += [sys.executable, "-c", f"import {__package__}.nsight as n; n.launch_each()"]
    text = subprocess.check_output(command, text=True, timeout=300)
    rows = pd.read_csv(io.StringIO(text[text.index('"ID"') :]), skiprows=[1], thousands=",")
    figures = rows.filter(regex=KEPT).select_dtypes("number").round(3).to_dict("records")
    recording.write(path, recording.card(), "launches", dict(zip(TEXTBOOK, figures, strict=True)))


if __name__ == "__main__":
    main()
