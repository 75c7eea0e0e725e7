"""Whole programs. nvcc is slow, so a few programs cover much each, and the tests share their cached builds."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import workbench as wb
from workbench import cli

EXAMPLES = Path(__file__).with_name("examples")
MISTAKES = EXAMPLES / "mistakes.cu"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Gives the command's JSON, with what was printed as "out" and "err"."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.chdir(EXAMPLES)

    def check(*words):
        status = cli.main(["check", f"--json={tmp_path}/found.json", *map(str, words)])
        verdict = json.loads((tmp_path / "found.json").read_text()) | capsys.readouterr()._asdict()
        assert verdict["exit_status"] == status and "Traceback" not in verdict["err"]
        return verdict

    return check


def marked(group):
    """The kind and the line of each finding that mistakes.cu's comments promise."""
    lines = enumerate(MISTAKES.read_text().splitlines(), 1)
    found = {(mark[1], number) for number, line in lines if (mark := re.search(rf"// {group}: ([\w-]+)$", line))}
    assert found
    return found


def found(verdict):
    return {(finding["kind"], finding["lines"][0]["line"]) for finding in verdict["findings"]}


@pytest.mark.parametrize("name", ["runtime", "libraries"])
def test_a_right_program_prints_what_it_does_on_an_h100(check, name):
    verdict = check("--strict", f"{name}.cu")
    assert verdict["exit_status"] == 0, verdict["err"]
    assert verdict["out"] == (EXAMPLES / f"{name}.txt").read_text()
    assert ("cublasSgemm was not cuBLAS's" in verdict["err"]) == (name == "libraries")


@pytest.mark.long
def test_thrusts_algorithms_are_right_and_show_only_their_known_races(check):
    verdict = check("algorithms.cu")
    assert verdict["out"].count(": right\n") == 12 and not verdict["warnings"] and not verdict["script_error"]
    files = {Path(finding["lines"][0]["file"]).name for finding in verdict["findings"]}
    assert files == {"merge_sort.cuh", "agent_launcher.h"}  # See "Findings in libraries" in docs/programs.md.


def test_a_wrong_call_is_a_finding_and_returns_an_h100s_code(check):
    verdict = check("mistakes.cu", "calls", "launches")
    assert found(verdict) == marked("calls") | marked("launches")
    assert verdict["out"] == (EXAMPLES / "mistakes.txt").read_text()
    assert "cudaMemcpy writes 257 bytes at byte 0 of x (cudaMalloc at mistakes.cu:" in verdict["err"]
    assert "cudaFuncAttributeMaxDynamicSharedMemorySize" in verdict["err"] and verdict["launches"] == 0


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("racing", "shift<<<1, 63>>>(x);"),
        ("unwritten", "Nothing has written 128 of the 256 bytes from y"),
        ("kernels freed", "which was freed by cudaFree at mistakes.cu:"),
        ("kernels host", "looks like a pointer to the host's memory"),
        ("kernels managed", "at byte 16 of managed (cudaMallocManaged"),
        ("streams", "and the host has not waited for it"),
        ("others", "cublasSgemm reads C, 24 bytes at byte 0 of c (cudaMalloc"),
        ("following", "Host code follows a pointer to device memory, such as x"),
        ("assertion", "cudaDeviceSynchronize(): cudaErrorAssert\ncudaMemset(x, 0, 4): cudaErrorAssert"),
    ],
)
def test_each_mistake_is_found_at_its_line(check, words, phrase):
    verdict = check("mistakes.cu", *words.split())
    assert verdict["exit_status"] == 1 and found(verdict) == marked(words.split()[0])
    assert phrase in verdict["out"] + verdict["err"]


def test_allowances_cover_the_hosts_findings_too(check):
    verdict = check("--allow=race:mistakes.cu", "--raise", "mistakes.cu", "streams", "racing")
    assert verdict["exit_status"] == 0 and len(verdict["allowed"]) == len(marked("streams")) + 1
    assert len(check("--raise", "mistakes.cu", "calls")["findings"]) == 1


@pytest.mark.parametrize(
    ("word", "pattern"),
    [
        ("crash", r"ended by a signal \(Segmentation fault\) at mistakes.cu:\d+:\n +if \(word == \"crash\"\)"),
        ("status", "exited with 3"),
        ("texture", r"mistakes.cu:\d+ calls cudaMallocArray, which the stand-in CUDA runtime lacks"),
    ],
)
def test_a_program_that_fails_is_not_called_clean(check, word, pattern):
    verdict = check("mistakes.cu", "benchmark", word)
    assert verdict["exit_status"] == 2 and re.search(pattern, verdict["script_error"])


def test_a_benchmark_gets_no_time_and_only_its_idle_repeats_are_left_out(check):
    verdict = check("mistakes.cu", "benchmark")
    assert verdict["out"] == "nan ms, 20\n" and verdict["launches"] == 2 + 1 + 20
    assert "knows nothing of a GPU's time" in verdict["err"] and "Such repeats were not simulated" in verdict["err"]


def test_a_long_launch_says_so_first(check):
    assert "Simulating product on the CPU will take roughly" in check("mistakes.cu", "long")["err"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_program_ends_with_the_workbench(number, tmp_path):
    command = [sys.executable, "-m", "workbench", "check", "mistakes.cu", "asleep"]
    settings = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=EXAMPLES, env=settings, stdout=subprocess.PIPE) as workbench:
        status = Path(f"/proc/{int(workbench.stdout.readline())}/status")
        workbench.send_signal(number)
        assert workbench.wait(60) == (130 if number == signal.SIGINT else -number)
    for _ in range(600):
        try:
            if "zombie" in status.read_text():
                break
        except OSError:
            break
        time.sleep(0.1)
    else:
        pytest.fail("The program is still running.")
    assert number == signal.SIGKILL or not list(tmp_path.iterdir())


def test_several_files_are_linked_as_nvcc_would(check):
    line = "nvcc -rdc=true -O2 -I linked/include -DOFFSET=20 -gencode arch=compute_80,code=sm_80 -o unused -lcudart"
    verdict = check(*line.split(), "linked/main.cu", "linked/other.cu", "linked/first.c", "--", "a word")
    assert verdict["out"] == "in main.cu\nin other.cu, after 1 call\n123 a word\n"
    ((line,),) = (finding["lines"] for finding in verdict["findings"])
    assert line["file"].endswith("other.cu") and line["text"] == "assert(x >= 0);"
    assert not (EXAMPLES / "unused").exists()


def test_python_gets_the_runs_and_the_first_fault(monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    with wb.watch() as runs, pytest.raises(wb.KernelFault) as caught:
        wb.run_program(MISTAKES, ["benchmark", "racing", "status"])
    assert {(caught.value.kind, caught.value.line)} == marked("racing")
    assert [run.name for run in runs[99:101]] == ["scale", "fill"] and runs[0].report.counts["instructions"]
    with pytest.raises(wb.ProgramError, match="exited with 3"):
        wb.run_program(MISTAKES, ["status"])


def test_host_lines_are_found_in_a_folder_whose_name_is_not_ascii(tmp_path):
    (source := tmp_path / "josé2024 崩" / "main.cu").parent.mkdir()
    source.write_text("int main() {\n  char* x; cudaMalloc(&x, 4);\n  cudaMemset(x, 0, 8);\n}")
    with pytest.raises(wb.KernelFault, match=r"x \(cudaMalloc at main.cu:2\)"):
        wb.run_program(source)


def test_a_build_is_used_again_until_a_header_changes(tmp_path, capsys):
    (source := tmp_path / "my main.cpp").write_text(
        '#include <cstdio>\n#include "n.h"\nint main() { printf("%d", N); }'
    )
    for number, compiles in ((1, True), (1, False), (2, True)):
        (tmp_path / "n.h").write_text(f"#define N {number}")
        wb.run_program(source)
        out, err = capsys.readouterr()
        assert (out, "Compiling" in err) == (str(number), compiles)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("int main() {\n  return tpyo;\n}", "bad.cpp:2"),
        ("int f() { return 0; }", "has no main()"),
        ("#include <cublas_v2.h>\nint main() { cublasSgetrfBatched(); }", "It lacks cublasSgetrfBatched"),
    ],
)
def test_a_failed_build_says_why(check, tmp_path, text, phrase):
    (tmp_path / "bad.cpp").write_text(text)
    verdict = check(tmp_path / "bad.cpp")
    assert verdict["exit_status"] == 2 and phrase in verdict["script_error"]
