"""Findings and counts by line, from ncu's files in each form. NVIDIA's sample reports are the known answers."""

import bz2
import gzip
import io
import lzma
import os
import re
import subprocess
import zipfile
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

import workbench as wb
from workbench import cli, profiling
from workbench.course import lessons
from workbench.profiling.readers import ncu_blocks, ncu_dump, ncu_rep, zstd
from workbench.profiling.results import findings
from workbench.profiling.results.names import kernel_name, kernel_names
from workbench.runtime.compile import listings

PUBLIC = os.environ.get("WORKBENCH_PUBLIC_DATA")
TEXT = """  {} (8, 1, 1)x(128, 1, 1), Context 1, Stream 7, Device 0, CC 8.0
    Section: GPU Speed Of Light Throughput
    ----------- ----------- ------------
    Metric Name Metric Unit Metric Value
    ----------- ----------- ------------
    Duration        usecond        {}
    ----------- ----------- ------------
    OPT   Estimated Speedup: 50%
          It depends on the theoretical occupancy. There is a partial wave of 215 thread blocks.
"""


def sample(name):
    ncu = profiling.find("ncu")
    found = [*Path(ncu).resolve().parent.glob(f"extras/samples/*/{name}.ncu-rep")] if ncu else []
    return found[0] if found else pytest.skip("no samples of Nsight Compute")


def printed(*options):
    command = [profiling.find("ncu"), "--import", sample("transposeCoalesced"), *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def transpose():
    return profiling.load(sample("transposeCoalesced"))


@pytest.fixture(scope="module")
def as_csv():
    return printed("--csv")


@pytest.fixture
def load(tmp_path):
    def load(contents, name="file"):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return profiling.load(tmp_path / name)

    return load


def test_a_report_opens_with_its_limit_and_its_largest_finding(transpose):
    assert repr(transpose).startswith("transposeCoalesced, 1.42 ms. Limit: L1 and shared memory.")
    table = transpose.findings()
    first, timed = table.iloc[0], table[~table["local"]]["gain"].dropna()
    assert (first["finding"], round(first["gain"], 2)) == ("Bank conflicts", 0.94) and timed.is_monotonic_decreasing
    ((file, line),) = first["lines"]
    assert "= tile[threadIdx.x]" in transpose.lines().sources[file].split("\n")[line - 1]
    assert 'href="03_banks_and_swizzles.ipynb#' in transpose._repr_html_()


def test_counts_by_line_add_up_to_the_kernels(transpose):
    lines, figures = transpose.lines(), transpose.figures()
    for ours, theirs in ("shared_wavefronts", "wavefronts"), ("global_sectors", "sectors"), ("instructions",) * 2:
        assert lines.total(ours) == figures[theirs] == transpose.instructions()[ours].sum()
    assert lines.wide().filter(like="samples of ").sum().sum() == lines.total("samples") > 0


@pytest.mark.skipif(not PUBLIC, reason="WORKBENCH_PUBLIC_DATA is not set")
def test_a_public_export_keeps_its_findings_and_the_figures_that_only_they_state():
    report = profiling.load(Path(PUBLIC, "ncu_copy_blocked.csv"))
    assert report.findings()["finding"][0] == "Uncoalesced global accesses" and report.limit() == "device memory"
    assert report.figures()["sector_ratio"] == 4 and report.stalls()["long_scoreboard"] == 491.9
    with pytest.raises(profiling.ProfileError, match="no counts by instruction"):
        report.lines()


def test_every_lesson_that_a_finding_names_has_that_heading():
    assert {kind.lesson for kind in findings.KINDS} - {""} == set(findings.LESSONS)
    for target in findings.LESSONS.values():
        name, _, anchor = target.partition("#")
        text = "\n".join(cell.source for cell in nbformat.read(lessons.shipped_folder() / name, 4).cells)
        assert anchor in [heading.replace(" ", "-") for heading in re.findall(r"^#+ (.*)", text, re.MULTILINE)]


def test_csv_and_text_have_the_findings_of_the_report(transpose, as_csv, load):
    right = transpose.findings()
    for table in load(as_csv).findings(), load(printed()).findings():
        assert table["finding"].tolist() == right["finding"].tolist()
        assert np.allclose(table["gain"], right["gain"], atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("options", [["--csv"], []])
def test_a_summary(transpose, load, options):
    report = load(printed("--print-summary", "per-kernel", *options))
    assert report.figures()["duration"] == pytest.approx(transpose.figures()["duration"], rel=0.01)
    assert report.limit() == transpose.limit() and "ncu's summary" in repr(report)


@pytest.mark.parametrize("seed", range(4))
def test_columns_in_any_order_and_without_those_that_are_not_read(as_csv, load, seed):
    rng, table = np.random.default_rng(seed), pd.read_csv(io.StringIO(as_csv), dtype=str)
    needed = table.columns.str.match("Metric|Kernel|Rule|Estimated")
    table = table[rng.permutation(table.columns[needed | (rng.random(len(needed)) < seed / 3)])]
    changed, whole = load(table.rename(columns=lambda name: name + " " * seed).to_csv(index=False)), load(as_csv)
    assert changed.explain().equals(whole.explain()) and changed.findings().equals(whole.findings())


def test_a_csv_that_is_cut_keeps_its_whole_rows_and_says_so(as_csv, load):
    second = re.sub(r'^"0"', '"1"', as_csv.partition("\n")[2], flags=re.MULTILINE)
    whole = load(as_csv).metrics()
    for cut in *np.random.default_rng(0).integers(600, len(second) // 2, 5), second.index("\n", 2000) + 1:
        report = load(as_csv + second[:cut])
        assert report.metrics(0).equals(whole) and "cut short. Run 1" in repr(report)
        assert report.metrics(1).equals(whole[: len(report.metrics(1))])


def test_a_log_of_an_older_ncu_without_blank_lines(load):
    report = load(TEXT.format("first(int)", "14.50") + TEXT.format("second", "10.25"))
    assert report.kernels[["short_name", "duration_ns"]].to_numpy().tolist() == [["first", 14500], ["second", 10250]]
    assert report.findings(0)[["finding", "gain"]].to_numpy().tolist() == [["The last wave is partly empty", 0.5]]


def test_metrics_that_we_do_not_explain_are_shown(load):
    report = load('"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"\n"0","k","lts__x.sum","","12,345"\n')
    assert re.search(r"lts__x\.sum +12,345", repr(report))


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("report", data)
    return file.getvalue()


@pytest.mark.parametrize(
    "pack", [gzip.compress, zstd.compress, lzma.compress, lambda data: bz2.compress(data, 1), zipped]
)
def test_compressed_files_whole_and_cut(as_csv, load, pack):
    packed = pack(as_csv.encode())
    assert load(packed).metrics().equals(load(as_csv).metrics())
    with pytest.raises(profiling.ProfileError, match="cut short"):
        load(packed[: len(packed) // 2])


def test_the_command_prints_the_lines(capsys):
    assert cli.main(["profile", "show", "--lines", str(sample("addConstDouble3"))]) == 0
    assert "sectors / ideal" in capsys.readouterr().out


def test_a_repz_that_ncu_wrote(transpose, tmp_path):
    printed("--export", tmp_path / "packed.ncu-repz")
    assert profiling.load(tmp_path / "packed.ncu-repz").instructions().equals(transpose.instructions())


def test_launches_past_the_first_batch_are_whole_and_share_their_code(load):
    path = sample("addConstDouble")
    data = path.read_bytes()
    header, *_ = next(block for block in ncu_blocks._blocks(path) if ncu_blocks._number(block[0], 2 * 8))
    start = data.index(framed := ncu_blocks._framed(ncu_blocks._encoded(header)))
    launch = data[start : start + len(framed) + ncu_blocks._number(header, ncu_blocks._PAYLOAD_SIZE)]
    report = load(data + launch * ncu_dump._BATCH)
    last = ncu_dump._BATCH
    assert len(report.kernels) == last + 1 and report.listing(0).code is report.listing(last).code
    assert report.metrics(last).equals(report.metrics(0)) and report.instructions(last).equals(report.instructions(0))
    assert repr(report).startswith(f"{last + 1} launches of 1 kernel,") and repr(report).count("\n") < 50


def test_code_is_saved_only_when_asked_for_and_without_folders(transpose, tmp_path):
    transpose.save(plain := tmp_path / "plain.json")
    transpose.save(whole := tmp_path / "whole.json", code=True)
    assert "threadIdx" not in plain.read_text() and repr(profiling.load(whole)) == repr(transpose)
    assert profiling.load(whole).instructions().equals(transpose.instructions())
    assert not any("/" in file for file in transpose.listing().code.sources)


def test_sources_can_be_added_to_a_report(transpose, tmp_path):
    (path := tmp_path / "copy.ncu-rep").write_bytes(sample("transposeCoalesced").read_bytes())
    ncu_blocks.add_sources(path, lambda cubin, name: "// new" * name.endswith(".cu"))
    report = profiling.load(path)
    assert report.lines().sources[report.listing().code.files[0]] == "// new"
    assert report.metrics().equals(transpose.metrics())


def test_an_inlined_helper_gets_its_callers_from_the_right_cubin():
    source = """__device__ float twice(const float* x) { return 2 * x[threadIdx.x]; }
extern "C" __global__ void k(float* x) {
    x[threadIdx.x] = twice(x + 32);
}"""
    moved, kernel = (wb.Kernel(text, "k") for text in ("\n" * 9 + source, source))
    rows = [row for row in listings.sass_body(kernel.assembled.listing, "k") if row.text.startswith("/*")]
    given = [(("/kernel.cu", row.places[0][1]),) for row in rows]
    given[1] = (("/kernel.cu", 99),)  # NVIDIA's reader and nvdisasm differ on a few instructions.
    launch = {"entry": "k", "start": 0, "addresses": range(0, 16 * len(rows), 16), "sources": {"/kernel.cu": source}}
    launch["sass"] = [row.text.partition(" ")[2] for row in rows]
    assert ncu_rep._inlined(launch, given, [moved.binary.cubin]) == given
    places = ncu_rep._inlined(launch, given, [moved.binary.cubin, kernel.binary.cubin])
    assert (("/kernel.cu", 1), ("/kernel.cu", 3)) in places


def test_a_comparison_has_the_largest_difference_first(transpose):
    table = profiling.compare({"before": transpose, "after": profiling.load(sample("transposeNoBankConflicts"))}).table
    assert table.index[:2].tolist() == ["Duration", "Bank conflicts"] and table["change"].iloc[1] == "÷ 16.5"


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("triton_poi_fused_add_0", "triton_poi_fused_add_0"),
        ("void ns::(anonymous namespace)::scan<(int)4, float>(float *, int)", "scan<4, float>"),
        ("void unnamed>::Cat<unnamed>::Opaque<2>, unsigned int, 4, 64, 64>(T1 *, int)", "Cat<Opaque>"),
        ("enable_if<!T7, void>::type gemv<int, int, float, 0, 1, Params<int, 5>>(T13)", "gemv<Params>"),
        (
            "void at::native::loop<(int)4, at::native::BinaryFunctor<float, at::native::MulFunctor<float>>>(int, T2)",
            "loop<MulFunctor>",
        ),
    ],
)
def test_short_names(name, short):
    assert kernel_name(name) == short


def test_short_names_stay_distinct():
    assert [*kernel_names(["f(int)", "f(float)", "f(int)"]).values()] == ["f", "f #2"]
