"""What the first check of a small Triton kernel costs beyond its compiling: `python -m benchmarks.triton_first_check`.

Each figure is CPU time, ptxas's included, in a new process whose Triton cache is empty. The imports of torch and Triton
are left out, and the workbench's are counted. The workbench's own cache is warm.
"""

import os
import statistics
import subprocess
import sys
import tempfile

REPEATS = 3
KERNELS = {"transpose": "transpose, 256 x 256", "fused": "GEMM with bias and ReLU, 256 cubed"}


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def first_check(name: str) -> tuple[float, float]:
    """The time in Triton's compiler, and all the rest."""
    import torch
    import triton
    import triton.language

    a, bias = torch.randn(256, 256).bfloat16(), torch.randn(256).bfloat16()
    compiling, start = [], cpu_seconds()
    triton.knobs.runtime.jit_cache_hook = lambda **_: compiling.append(cpu_seconds())
    triton.knobs.runtime.jit_post_compile_hook = lambda **_: compiling.append(cpu_seconds())
    import workbench as wb
    from workbench.profiling.teaching.levels import in_triton

    with wb.simulate():
        in_triton.fused(a, a, bias) if name == "fused" else in_triton.transpose(a)
    return (compiled := compiling[1] - compiling[0]), cpu_seconds() - start - compiled


def in_new_process(name: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"TRITON_CACHE_DIR": folder}
        said = subprocess.check_output([sys.executable, "-m", __spec__.name, name], env=environment, text=True)
    return [*map(float, said.split())]


if __name__ == "__main__" and sys.argv[1:]:
    print(*first_check(sys.argv[1]))
elif __name__ == "__main__":
    for name, title in KERNELS.items():
        compiling, rest = map(statistics.median, zip(*(in_new_process(name) for _ in range(REPEATS)), strict=True))
        print(f"{title:<40} compiling {compiling:.2f} s, the rest {rest:.2f} s")
