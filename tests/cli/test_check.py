import json
import os
import subprocess
import sys
import threading

import pytest

from workbench import cli
from workbench.runtime import driver
from workbench.runtime.launch import audit

PRELUDE = """
import sys, threading
import numpy as np
import workbench as wb

SOURCE = '''__global__ void reverse(float* x) {
  __shared__ float held[64];
  held[threadIdx.x] = x[threadIdx.x];
  BARRIER;
  x[threadIdx.x] = held[63 - threadIdx.x];
}'''

def launch(barrier, **options):
    x = wb.to_device(np.arange(64, dtype=np.float32))
    wb.Kernel(SOURCE, "reverse", defines={"BARRIER": barrier})(1, 64, (x,), **options)
"""
CLEAN = 'launch("__syncthreads()")'


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(threading, "excepthook", lambda _: None)
    monkeypatch.setattr(driver, "gpus", tuple)  # This process may have found a GPU already.

    def check(body, *words):
        script = tmp_path / "my test.py"
        script.write_text(f"{PRELUDE}\n{body}\n")
        status = cli.main(["check", *(str(script) if word == "SCRIPT" else word for word in words or ["SCRIPT"])])
        return status, "".join(capsys.readouterr())

    return check


def test_the_command_checks_a_pytest_suite(tmp_path):
    (tmp_path / "test_it.py").write_text(f"{PRELUDE}\ndef test_it():\n    {CLEAN}\n    launch('')")
    command = [sys.executable, "-m", "workbench", "check", "-m", "pytest", "-q", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "2 launches, 1 fault," in done.stderr


def test_a_clean_script_runs_as_under_python(check, tmp_path):
    (tmp_path / "neighbour.py").write_text("WORD = 'hello'")
    body = f"import neighbour\nif __name__ == '__main__': {CLEAN}; print(neighbour.WORD, sys.argv[1:]); sys.exit()"
    status, output = check(body, "SCRIPT", "--strict", "-h")
    assert status == 0
    said, never, total = output.splitlines()
    assert said == "hello ['--strict', '-h']" and never.startswith("Never checked: whether the results are right")
    assert total == "Checked in the simulator: 1 launch, 0 faults, 0 warnings."


def test_a_fault_names_the_kernels_lines_and_the_scripts(check):
    status, output = check(f'{CLEAN}\nlaunch("")')
    assert status == 1
    assert all(piece in output for piece in ("race at line 5", "kernel.cu:3", 'launch("")', "2 launches, 1 fault,"))
    assert "sim_launch" not in output


def test_a_script_cannot_hide_a_fault(check):
    body = """
try:
    launch("", checks=False)
except Exception:
    pass
thread = threading.Thread(target=launch, args=["__syncwarp()"])
thread.start()
thread.join()
"""
    status, output = check(body)
    assert status == 1 and "2 launches, 2 faults" in output


@pytest.mark.parametrize(
    ("body", "words", "status", "text"),
    [
        ("", (), 2, "Nothing was checked"),
        (f"{CLEAN}\nassert 1 == 2", (), 2, "AssertionError"),
        (f"{CLEAN}\nsys.exit(3)", (), 2, "exited with 3"),
        ('launch("tpyo")', (), 2, "kernel.cu(4): error"),
        ("", ("absent.py",), 2, "absent.py is not a Python script"),
        ('launch("__syncthreads()", shared_mem=1 << 20)', (), 1, "at most 232,448"),
        ('launch("while (x[threadIdx.x] += 1) __syncwarp()")', ("--budget", "5000", "SCRIPT"), 1, "after 5,000 steps"),
    ],
)
def test_the_exit_status_tells_a_fault_from_an_unchecked_script(check, body, words, status, text):
    result = check(body, *words)
    assert result[0] == status and text in result[1], result


@pytest.mark.filterwarnings("ignore::workbench.sim.KernelWarning")
def test_strict_fails_on_a_warning(check):
    body = """
from workbench import kernels
source = '''
#include "barrier.cuh"
#include "shared.cuh"
#include "tma.cuh"
using namespace wb;
__global__ void never_waits(const __grid_constant__ TensorMap map) {
  u32 base = dynamic_shared();
  mbarrier_init(base, 1);
  fence_mbarrier_init();
  mbarrier_arrive_expect(base, 1024);
  tma_load(base + 128, map, 0, 0, base);
}'''
tensor_map = wb.TensorMap(np.ones((8, 64), np.float16), (8, 64), swizzle=128)
wb.Kernel(source, "never_waits", include_dirs=[kernels.INCLUDE])(1, 1, (tensor_map,), 2048)
"""
    status, output = check(body)
    assert status == 0 and "0 faults, 1 warning." in output
    assert check(body, "--strict", "SCRIPT")[0] == 1


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_fault_in_a_child_process_counts(tmp_path, start):
    body = f"""
import multiprocessing
if __name__ == "__main__":
    for barrier in ("", "__syncthreads()"):
        child = multiprocessing.get_context("{start}").Process(None, launch, None, [barrier], {{"checks": False}})
        child.start(), child.join()
    {CLEAN}
"""
    (tmp_path / "parent.py").write_text(PRELUDE + body)
    command = [sys.executable, "-m", "workbench", "check", tmp_path / "parent.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "3 launches, 1 fault," in done.stderr
    assert "In a child process, KernelFault: race at line 5" in done.stderr


SCAN = """
scan = wb.Kernel('''__global__ void scan(float* x, int far) {
  __shared__ float held[64], last;
  held[threadIdx.x] = x[threadIdx.x];
  x[threadIdx.x] = held[63 - threadIdx.x];
  __syncthreads();
  last = threadIdx.x;
  __syncthreads();
  x[threadIdx.x + far] += last;
}''', "scan", filename="scan.cu")
x = np.arange(64, dtype=np.float32)
"""


@pytest.fixture
def verdict(check, tmp_path):
    def verdict(body, *words):
        path = tmp_path / "new folder" / "verdict.json"
        status, output = check(SCAN + body, "--json", str(path), *words, "SCRIPT")
        found = json.loads(path.read_text())
        assert (found["version"], found["exit_status"]) == (1, status)
        return found, output

    return verdict


def places(findings):
    return [(each["kind"], each["lines"][0]["file"], each["lines"][0]["line"], each["launches"]) for each in findings]


def reasons(found):
    return [each["reason"] for each in found["not_checked"]]


def test_every_distinct_finding_of_every_launch_is_listed_once(verdict):
    found, output = verdict('scan(1, 64, (x, 0)); scan(1, 64, (x, 0)); scan(1, 64, (x, 9)); launch(""); print("end")')
    assert places(found["findings"]) == [
        ("race", "scan.cu", 4, 3),
        ("race", "scan.cu", 6, 3),
        ("out-of-bounds", "scan.cu", 8, 1),
        ("race", "kernel.cu", 5, 1),
    ]
    assert found["exit_status"] == 1 and reasons(found) == ["cut-short"] and output.startswith("end")
    assert output.count("KernelFault") == 4 and "4 launches, 8 faults (4 distinct)" in output and "Also" not in output
    first = found["findings"][0]
    assert first["lines"][1] == {"file": "scan.cu", "line": 3, "text": "held[threadIdx.x] = x[threadIdx.x];"}
    assert first["message"] in output and first["cure"] in output and "scan(1" in first["called_from"][-1]["text"]


def test_an_allowance_covers_its_own_kind_and_place_only(verdict):
    body = "scan(1, 64, (x, 0))"
    found, output = verdict(body, "--allow", "race:scan.cu:4", "--allow", "race:other.cu:6", "--allow", "barrier:6")
    assert places(found["findings"]) == [("race", "scan.cu", 6, 1)] and len(found["allowed"]) == 1
    assert found["unused_allowances"] == ["race:other.cu:6", "barrier:6"] and "barrier:6 matched nothing" in output
    found, output = verdict("scan(1, 64, (x, 0), allow='race:6')", "--allow", "race:scan.cu:3")
    assert found["exit_status"] == 0 and "0 faults, 2 allowed" in output and "the script's `allow=`" in output
    found, output = verdict("scan(1, 64, (x, 9))", "--allow", "race", "--allow", "out-of-bounds")
    assert found["exit_status"] == 1 and "--allow out-of-bounds cannot let this pass" in output


@pytest.mark.parametrize(
    ("body", "words", "status", "expected"),
    [
        ("", (), 2, ["no-launch"]),
        ("scan(1, 64, (x, 0), stop=3)", (), 0, ["stopped"]),
        ("scan(1, 2048, (x, 0))", (), 1, ["not-started", "script-failed"]),
        ("scan(1, 64, (x, 0)); launch('')", ("--raise",), 1, ["script-failed"]),
        ("scan(1, 64, (x, 0)); raise KeyboardInterrupt", (), 130, ["script-failed"]),
        ("while True: scan(1, 64, (x, 9))", (), 1, ["cut-short", "script-failed"]),
        ("while True: scan(1, 64, (x, 0))", (), 1, ["script-failed"]),
        ("assert 'race' in repr(wb.viz.diagnose(scan, 1, 64, (x, 0)))", (), 1, []),
    ],
)
def test_it_says_what_it_did_not_check(verdict, monkeypatch, body, words, status, expected):
    monkeypatch.setattr(audit, "MAX_FAULTY_LAUNCHES", 12)
    found, output = verdict(body, *words)
    assert (found["exit_status"], reasons(found)) == (status, expected)
    assert all(each["message"] in output for each in found["not_checked"])


def test_a_mistake_in_an_option_is_refused_before_the_script_runs(check, tmp_path, capsys):
    (kept := tmp_path / "kept.py").write_text("kept")
    for path in (kept, tmp_path):
        status, output = check("print('ran')", "--json", str(path), "SCRIPT")
        assert status == 2 and output.startswith("workbench check: cannot write")
    assert kept.read_text() == "kept"
    with pytest.raises(SystemExit):
        check("", "--allow", "rase:12", "SCRIPT")
    assert "The kinds: race" in capsys.readouterr().err


TRITON = """
import subprocess, torch, triton, triton.language as tl

@triton.jit
def double(x, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)

@triton.testing.perf_report(triton.testing.Benchmark(["n"], [1 << 30], "way", [0], ["ours"], "speed", {}))
def benchmark(n, way):
    raise AssertionError

device = triton.runtime.driver.active.get_active_torch_device()
x = torch.ones(100, device=device)
assert x.is_cuda and x.device == device and torch.cuda.get_device_capability() == (8, 0)
if sys.argv[1:]:
    double[1,](x, 128, BLOCK=128)
else:
    print(triton.testing.do_bench(torch.compile(lambda: double[1,](x, 100, BLOCK=128)), quantiles=[0.5, 0.8]), x[0])
    benchmark.run(print_data=True)
    sys.exit(subprocess.call([sys.executable, __file__, "child"]))
"""


def test_a_script_for_a_gpu_runs_as_it_is_and_so_does_its_child(tmp_path):
    (tmp_path / "script.py").write_text(f"import sys{TRITON}")
    (tmp_path / "sitecustomize.py").write_text("print('their own')")
    command = [sys.executable, "-m", "workbench", "check", "--arch=sm_80", "--json=found.json", "script.py"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    found = json.loads((tmp_path / "found.json").read_text())
    assert "[nan, nan] tensor(2.)" in done.stdout and done.stdout.count("their own") == 2, done.stderr
    assert [(kind, line) for kind, _, line, _ in places(found["findings"])] == [("out-of-bounds", 7)]
    assert set(reasons(found)) == {"torch", "torch.compile", "timer", "benchmark", "cut-short"}
    assert found["launches"] == 2 and "In a child process" in done.stderr


def test_a_script_and_its_children_import_only_the_libraries_that_they_use(tmp_path):
    child = "import sys; assert not {'workbench', 'numpy'} & sys.modules.keys()"
    body = f"""import subprocess
{CLEAN}
assert not {{"torch", "triton", "cutlass", "cupy", "pandas"}} & sys.modules.keys()
subprocess.check_call([sys.executable, "-c", "{child}"])"""
    (tmp_path / "plain.py").write_text(PRELUDE + body)
    done = subprocess.run([sys.executable, "-m", "workbench", "check", tmp_path / "plain.py"], capture_output=True)
    assert done.returncode == 0, done.stderr


REPEATED = """
add = wb.Kernel("__global__ void add(float* y, float* x, float by) { y[threadIdx.x] = x[threadIdx.x] + by; }", "add")
follow = wb.Kernel("__global__ void follow(float** table) { table[0][0] += 1; }", "follow")
"""


@pytest.mark.parametrize(
    ("loop", "result", "repeats"),
    [
        (
            "add(1, 64, (y := wb.mark_unwritten(np.empty(64, 'f4')), x, 1))",
            "y[9] == 10 and not wb.unwritten(y).any()",
            3,
        ),
        ("add(1, 64, (x, x, 1))", "x[0] == 5", 0),
        ("x[0] = i; add(1, 64, (y := np.zeros(64, 'f4'), x, 1))", "y[0] == 5", 0),
        ("add(1, 64, (y := np.zeros(64, 'f4'), x, i))", "y[0] == 4", 0),
        ("follow(1, 1, (np.array([wb.address(x)]),))", "x[0] == 5", 0),
        ("x[:] = 0; y = x.copy(); add(1, 64, (y, y if i < 4 else x, 1))", "y[0] == 1 and x[0] == 0", 2),
    ],
)
def test_only_an_exact_repeat_of_a_launch_is_not_simulated_again(verdict, loop, result, repeats):
    found, output = verdict(f"{REPEATED}\nfor i in range(5):\n    {loop}\nassert {result}")
    assert (found["exit_status"], found["launches"], found["repeats"]) == (0, 5, repeats), output


def test_each_distinct_launch_is_predicted_once_and_still_checked(verdict):
    body = f"{REPEATED}\nfor n in (64, 64, 32):\n    add(1, n, (x, x, 1))\nassert x[0] == 3\nlaunch('')"
    found, output = verdict(body, "--predict")
    assert [(each["kernel"], each["block"][0]) for each in found["predictions"][:2]] == [("add", 64), ("add", 32)]
    assert all(each["seconds"] > 0 and f"limit: {each['limit']}" in output for each in found["predictions"])
    assert len(found["predictions"]) == 3 and "Predicted for" in output and found["exit_status"] == 1
