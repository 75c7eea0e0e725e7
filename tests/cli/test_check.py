import os
import subprocess
import sys
import threading

import pytest

from workbench import cli
from workbench.runtime import driver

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
    assert output == "hello ['--strict', '-h']\nChecked in the simulator: 1 launch, 0 faults, 0 warnings.\n"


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
        ('launch("while (*(volatile float*)x >= 0) x[1]++")', ("--budget", "5000", "SCRIPT"), 1, "after 5,000 steps"),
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
__global__ void off_pattern(const __grid_constant__ TensorMap map) {
  u32 base = dynamic_shared();
  mbarrier_init(base, 1);
  fence_mbarrier_init();
  mbarrier_arrive_expect(base, 1024);
  tma_load(base + 128, map, 0, 0, base);
  mbarrier_wait(base, 0);
}'''
tensor_map = wb.TensorMap(np.ones((8, 64), np.float16), (8, 64), swizzle=128)
wb.Kernel(source, "off_pattern", include_dirs=[kernels.INCLUDE])(1, 1, (tensor_map,), 2048)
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
