"""A sweep goes on from its file only with the function that made it; and files of format version 1 still open."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb
from workbench import profiling
from workbench.profiling import Sweep

VERSION_1 = Path(__file__).with_name("version_1")
START = "import collections, dataclasses, functools, threading\nimport numpy as np, workbench as wb\n"
# Each defines f(n) as n times K.
PROGRAMS = {
    "code": "def f(n): return n * K",
    "lambda": "f = lambda n: n * K",
    "inner code": "def f(n): return sum(K for _ in range(n))",
    "default": "def f(n, k=K): return n * k",
    "keyword default": "def f(n, *, k=K): return n * k",
    "default beside state": "def f(n, k=K, calls=[]): return calls.append(n) or n * k",
    "closure": "def make(k): return lambda n: n * k\nf = make(K)",
    "global": "k = K\ndef f(n): return n * k",
    "helper": "def g(): return K\ndef f(n): return n * g()",
    "recursive helper's global": "k = K\ndef g(n): return n and k + g(n - 1)\ndef f(n): return g(n)",
    "cached helper": "@functools.cache\ndef g(): return K\ndef f(n): return n * g()",
    "alias": "def g2(): return 2\ndef g3(): return 3\ng = gK\ndef f(n): return (g2, g3) and n * g()",
    "decorated": "@wb.profiling.annotate\ndef f(n): return n * K",
    "partial": "def g(k, n): return n * k\nf = functools.partial(g, K)",
    "partial's keyword": "def g(n, k): return n * k\nf = functools.partial(g, k=K)",
    "partial's function": "def g2(n): return n * 2\ndef g3(n): return n * 3\nf = functools.partial(gK)",
    "partial beside state": "def g(k, log, n): return log.append(n) or n * k\nf = functools.partial(g, K, [])",
    "object": "class F:\n def __init__(s, k): s.k, s.calls = k, 0\n def __call__(s, n):\n  s.calls += 1\n"
    "  return n * s.k\nf = F(K)",
    "slots": "class F:\n __slots__ = ['k']\n def __call__(s, n): return n * s.k\nf = F()\nf.k = K",
    "base class": "class B:\n @property\n def k(s): return K\nclass F(B):\n def go(s, n): return n * s.k\nf = F().go",
    "dict beside state": "c = {'k': K, 'calls': 0}\ndef f(n):\n c['calls'] += 1\n return n * c['k']",
    "set": "s = {'a', 'b', 'K'}\ndef f(n): return n * int(min(s))",
    "array": "x = np.ones(5000)\nx[2500] = K\ndef f(n): return n * x.max()",
    "array's strides": "x = np.ones(6, 'u1')[::K][:2]\ndef f(n): return n * x.strides[0]",
    "config": "c = wb.kernels.GemmConfig('mma', (64, 64, 64), K)\ndef f(n): return n * c.stages",
    "beside a lock": "lock, k = threading.Lock(), K\ndef f(n):\n with lock: return n * k",
    "kernel file": "open('k.cu', 'w').write('K')\ndef f(n): return n * int(open('k.cu').read())",
    "tensor": "import torch\nx = torch.tensor([K]).bfloat16()\ndef f(n): return n * x.item()",
}


def defined(program, k, before=""):
    names = {"__name__": "__main__"}
    exec(before + START + program.replace("K", str(k)), names)
    return names


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_a_changed_function_is_measured_again_and_the_same_resumes(program):
    def run(k, grid, before=""):
        sweep = Sweep(defined(program, k, before)["f"], {"n": grid}, path="sweep").run()
        assert sweep.table["value"].tolist() == [n * k for n in grid]
        return sweep.recorded

    assert run(2, [1, 2]) == [False, False]
    assert run(2, [1, 2, 3], "# on other lines\n\n") == [True, True, False]
    assert run(3, [1, 2, 4]) == [False, False, False]
    loaded = profiling.load("sweep")
    assert [sweep.table["value"].tolist() for sweep in (*loaded.earlier, loaded)] == [[2, 4, 6], [3, 6, 12]]
    assert run(2, [1, 3, 4]) == [True, True, False]


def test_the_same_functions_resume_in_a_new_process():
    Path("helper.py").write_text("k = 2")
    programs = [program.replace("K", "2") for name, program in PROGRAMS.items() if name != "tensor"]
    programs += ["import helper\ndef f(n): return n * helper.k", "def f(n):\n from helper import k\n return n * k"]
    sweeps = (
        f"{p}\nprint(*wb.profiling.Sweep(f, [{{'n': 1}}], path='{i}').run().recorded)" for i, p in enumerate(programs)
    )
    Path("script.py").write_text(START + "\n".join(sweeps))

    def resumed(seed):
        environment = {"PYTHONHASHSEED": seed, "PYTHONPATH": str(Path(wb.__file__).parents[1])}
        done = subprocess.run([sys.executable, "-B", "script.py"], env=environment, capture_output=True, text=True)
        return [line == "True" for line in done.stdout.splitlines() if line in ("True", "False")]

    assert resumed("1") == [False] * len(programs)
    Path("helper.py").write_text("k = 3")
    assert resumed("2") == [True] * (len(programs) - 2) + [False] * 2


def test_a_change_between_two_runs_of_one_sweep(capsys):
    names = defined("k = K\ndef f(n): return n * k", 2)
    sweep = Sweep(names["f"], {"n": [1]}, path="sweep").run()
    names["k"] = 3
    assert sweep.run().table["value"].tolist() == [3] and "made with another k" in capsys.readouterr().out
    names["k"] = 4
    assert Sweep(names["f"], {"n": [1, 2]}, path="sweep", unchanged=True).run().table["value"].tolist() == [3, 8]


def test_a_changed_function_in_the_grid_or_before_the_measurement():
    def apply(g):
        return g(1)

    for k, recorded in (2, False), (2, True), (3, False):
        sweep = Sweep(apply, {"g": [defined(PROGRAMS["code"], k)["f"]]}, path="sweep").run()
        assert sweep.table["value"].tolist() == [k] and sweep.recorded == [recorded]
    for prepare, status in (lambda n: int("no"), "skipped"), (None, "done"):
        assert Sweep(lambda n: n, {"n": [1]}, prepare=prepare, path="other").run().table["status"][0] == status


def test_a_recording_that_a_function_returns_is_not_called_measured():
    sweep = Sweep(lambda n: profiling.load(VERSION_1 / "timings.json"), {"n": [1]}).run()
    assert sweep.where.startswith("Recorded on") and sweep.timings(n=1).recorded


class TestVersion1:
    """The files in `version_1` were written by the first release."""

    def test_sweep(self):
        def area(tile, stages):
            return {"bytes": -1}

        grid = {"tile": [(64, 64), (128, 64)], "stages": [2, 3]}
        whole = profiling.load(VERSION_1 / "sweep.jsonl").table
        assert whole["bytes"].dropna().tolist() == [128, 256] and whole["reason"].tolist() == ["", "no room"] * 2
        for name in "vouched", "again":
            shutil.copy(VERSION_1 / "sweep.jsonl", name)
        assert Sweep(area, grid, path="vouched", unchanged=True).run().table.equals(whole)
        assert Sweep(area, grid, path="vouched").run().table.equals(whole)
        sweep = Sweep(area, grid, path="again")
        assert sweep.table.equals(whole) and "`run` measures them again" in sweep.where
        assert set(sweep.run().table["bytes"]) == {-1} and profiling.load("again").earlier[0].table.equals(whole)

    def test_timings_and_reports(self):
        timings, counts, samples, ncu, *traces = (
            profiling.load(VERSION_1 / f"{name}.json")
            for name in ("timings", "counts", "samples", "ncu", "trace", "perfetto")
        )
        assert timings["ours"].seconds == 3.0954355468848505e-06 and timings.where.startswith("Recorded on AMD EPYC")
        assert counts.wide().dropna(axis=1).to_numpy().tolist() == [[1.67, 114, 0.154832431, 0.002488, 0]]
        assert samples.functions().loc["f", "own"] == 0.75 and ncu.figures()["duration"] == 1_234_560
        assert [trace.by_range().loc["outer", "kernel_ns"] for trace in traces] == [10, 10]
        counts.save("again")
        assert "SECRET" not in Path("again").read_text() + counts._repr_html_()
