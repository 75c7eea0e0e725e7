"""The README's speed table is written by hand. These tests hold each of its figures to the recordings."""

import re
from pathlib import Path
from statistics import geometric_mean

import pytest

from workbench.profiling import bench

README = (Path(__file__).parents[2] / "README.md").read_text("utf-8")


def tokens(work):
    return int(work.split("x")[0])


def aligned(work):
    """Every side but M is a multiple of 8, so only a column-major A can be off 16-byte boundaries."""
    return work.split()[1][0] == "r" or tokens(work) % 8 == 0 or tokens(work) == 1


def starting(prefix):
    return [name for name in bench.groups() if name.startswith(prefix)]


def speedups(groups, peer, covered=bool):
    tables = (bench.recorded(name).table for name in groups)
    lines = (line for table in tables for line in table.itertuples())
    return [line.speedup for line in lines if line.peer == peer and covered(line.work)]


def four_bits(covered):
    return speedups(
        [*starting("fp4"), "batches"], "cuBLAS bf16", lambda work: "fp4" in work.lower() and covered(tokens(work))
    )


ATTENTION = ["attention-models", "attention-peaked"]
ROWS = {
    ("bf16 GEMM, fixed shapes", "cuBLAS"): lambda: speedups(["gemm"], "cuBLAS"),
    ("bf16 GEMM, random aligned shapes", "cuBLAS"): lambda: speedups(["shapes"], "cuBLAS", aligned),
    ("Bias, ReLU and int8 output, at K = 256", "`torch.compile`, autotuned"): lambda: speedups(
        ["fusion"], "torch.compile", lambda work: work.endswith("x256")
    ),
    ("Attention", "cuDNN"): lambda: speedups(ATTENTION, "cuDNN"),
    ("Attention", "FlashAttention-3"): lambda: speedups(ATTENTION, "FlashAttention-3"),
    ("4-bit weights, 1 to 16 tokens", "cuBLAS on bf16"): lambda: four_bits(lambda count: count <= 16),
    ("4-bit weights, more tokens", "cuBLAS on bf16"): lambda: four_bits(lambda count: count > 16),
    ("FP8 with block scales", "`torch._scaled_mm`"): lambda: speedups(starting("fp8"), "torch._scaled_mm"),
    ("2:4 sparse", "dense cuBLAS"): lambda: speedups(starting("sparse"), "dense cuBLAS"),
    ("2:4 sparse", "cuSPARSELt"): lambda: speedups(starting("sparse"), "cuSPARSELt"),
}


@pytest.fixture(scope="module")
def table():
    """The figures of each row, by its work and its peer."""
    section = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", README.split("## Speed")[1].split("\n## ")[0])
    _, _, *rows = ([cell.strip() for cell in row.split("|")] for row in re.findall(r"(?m)^\|(.*)\|$", section))
    return {(work, peer): figures for work, peer, *figures in rows}


def test_every_row_is_held_to_a_recording(table):
    assert list(table) == list(ROWS)


@pytest.mark.parametrize("row", ROWS, ids=" against ".join)
def test_a_row_spans_all_the_recorded_cases_that_its_words_cover(table, row):
    cases = ROWS[row]()
    assert table[row] == [str(len(cases)), *(f"{figure(cases):.2f}" for figure in (min, geometric_mean, max))]
