"""The CPU time of `workbench check` on a small script for each front end: `python -m benchmarks.first_check`.

Each script adds 1 to 65,536 floats. Triton's and the DSL's caches are empty, and NVRTC gets a source that it has not
seen. Beside each figure is the time that Python takes just to import the script's libraries.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

REPEATS = 3
SCRIPTS = {
    "CuPy": (
        "import numpy",
        """import cupy
source = 'extern "C" __global__ void add(float* x) { x[blockIdx.x * 256 + threadIdx.x] += 1; } // NEW'
cupy.RawKernel(source, "add")((256,), (256,), (x := cupy.zeros(65536, "f4"),))""",
    ),
    "Triton": (
        "import torch, triton, triton.language as tl",
        """@triton.jit
def add(x):
    at = x + tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(at, tl.load(at) + 1)
add[256,](x := torch.zeros(65536, device="cuda"))""",
    ),
    "CuTe DSL": (
        "import torch, cutlass.cute as cute",
        """@cute.kernel
def kernel(x: cute.Tensor):
    x[cute.arch.block_idx()[0] * 256 + cute.arch.thread_idx()[0]] += 1
@cute.jit
def add(x):
    kernel(x).launch(grid=(256, 1, 1), block=(256, 1, 1))
add(x := torch.zeros(65536, device="cuda"))""",
    ),
}


def cpu_seconds(words: list[str], script: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "script.py")).write_text(script.replace("NEW", uuid.uuid4().hex))
        caches = {"TRITON_CACHE_DIR": folder, "CUTE_DSL_CACHE_DIR": folder}
        start = sum(os.times()[2:4])
        subprocess.run([sys.executable, *words, path], env=os.environ | caches, check=True, capture_output=True)
        return sum(os.times()[2:4]) - start


if __name__ == "__main__":
    for name, (imports, body) in SCRIPTS.items():
        whole = f"{imports}\n{body}\nassert x.sum() == 65536\n"
        check = statistics.median(cpu_seconds(["-m", "workbench", "check"], whole) for _ in range(REPEATS))
        alone = statistics.median(cpu_seconds([], imports) for _ in range(REPEATS))
        print(f"{name:<10} check {check:.1f} s, its imports alone {alone:.1f} s")
