"""The timing model still gives the times and the limits that were recorded on an H100."""

import json

import pandas as pd
import pytest

from benchmarks.launches import score

RECORDED = json.loads((score.FOLDER / "development.json").read_text())["launches"]
PROFILED = json.loads((score.FOLDER / "nsight.json").read_text())["launches"]
# One of Nsight Compute's launches for each kind of limit.
SAMPLE = [
    "axpy n=33554432 width=4 items=1 threads=128",
    "column_scan rows=1024 columns=8192 ahead=1 threads=128",
    "transpose_tiled n=4096 tile=32 pad=0 rows=4",
    "block_sums n=16777216 step=1 threads=256",
    "hgemm_direct n=2048 rows=1 columns=2 warps=4",
    "horner n=131072 degree=4096 items=2 threads=128",
    "series n=2097152 terms=64 fast=1 unroll=8 threads=128",
    "gemm_mma m=4096 n=4096 k=4096 tile=[128,128,64] stages=3 swizzle=0",
    "gemm_wgmma_simple m=4096 n=4096 k=4096 tile=[128,256,64] stages=1",
    "gemm_wgmma_simple m=4096 n=4096 k=4096 tile=[128,256,64] stages=4",
]


@pytest.mark.parametrize("name", SAMPLE)
def test_a_recorded_launch(name):
    row = score.row(name, RECORDED[name], None)
    assert row["model"] == pytest.approx(row["measured"], rel=0.15)
    assert row["limit"] in score.nsight_limits(PROFILED[name])


def test_a_recorded_triton_launch():
    name = "triton_transpose n=4096 rows=128 columns=16 warps=2"
    row = score.row(name, RECORDED[name], None)
    assert row["model"] == pytest.approx(row["measured"], rel=0.15)


def test_the_summary_counts_errors_and_lost_choices():
    table = pd.DataFrame({"family": list("aaabbb"), "problem": "p", "measured": [1, 2, 4, 1, 2, 4]})
    summary = score.summary(table.assign(model=[1.1, 2, 2, 3, 2, 4]), "model")
    assert (summary["median"], summary["within_25%"]) == (0.05, 0.6667)
    assert (summary["families"], summary["best_within_10%"]) == (2, 1)


@pytest.mark.long
def test_every_tenth_launch():
    summary = score.summary(pd.DataFrame(score.row(*item, None) for item in list(RECORDED.items())[::10]), "model")
    assert summary["median"] < 0.1 and summary["ninth_decile"] < 0.25
