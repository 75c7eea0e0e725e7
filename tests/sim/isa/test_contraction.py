"""Which products are fused into sums, against an H100."""

import numpy as np
import pytest

import workbench as wb
from tests.sim.silicon import RECORDING, contractions

MERGED = ["fuse-f32-random-188"]  # it computes one product twice, and ptxas merges the two


@pytest.mark.parametrize("kind", contractions.WIDTHS)
def test_sums_are_fused_as_on_the_h100(kind):
    cases = [case for case in contractions.cases() if case.name.startswith(f"fuse-{kind}-")]
    with np.load(RECORDING.with_name("contractions.npz")) as recorded:
        different = [case.name for case in cases if (case.run(case.kernel()) != recorded[case.name]).any()]
    assert len(cases) > 60 and different == MERGED * (kind == "f32")


SOURCE = """__global__ void k(float* x) {
    float product;
    x[2] = x[0] * x[0] - x[1];
    asm("mul.f32 %0, %1, %1;" : "=f"(product) : "f"(x[3]));
    asm("sub.f32 %0, %1, %2;" : "=f"(x[3]) : "f"(product), "f"(x[1]));
}"""


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu("sm_90a"))])
@pytest.mark.parametrize(("options", "difference"), [([], 2.0**-24), (["--fmad=false"], 0)])
def test_the_compilers_option_decides(options, difference, gpu):
    x = np.array([1 + 2**-12, 1 + 2**-11, 9, 1 + 2**-12], np.float32)
    x = wb.to_device(x, arch="sm_90a") if gpu else x
    wb.Kernel(SOURCE, "k", "sm_90a", options=options)(1, 1, (x,)).wait()
    assert wb.to_host(x)[2:].tolist() == [difference] * 2
