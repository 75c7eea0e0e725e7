"""The estimate from the PTX, against the assembler's own count."""

import pytest

import workbench as wb
from workbench.runtime.compile.registers import estimated_registers

SOURCE = """__global__ void __launch_bounds__(256, BLOCKS) k(TYPE* x, int rounds) {
    TYPE v[COUNT];
    for (int i = 0; i < COUNT; ++i) v[i] = x[i * 256 + threadIdx.x];
    #pragma unroll 1
    for (int round = 0; round < rounds; ++round) for (int i = 0; i < COUNT; ++i) v[i] = v[i] * v[i] + 1;
    for (int i = 0; i < COUNT; ++i) x[i * 256 + threadIdx.x] = v[i];
}"""


@pytest.mark.parametrize("kind, count, blocks", [("float", 40, 1), ("double", 50, 1), ("float", 100, 4)])
def test_the_estimate_follows_live_values_and_launch_bounds(kind, count, blocks):
    kernel = wb.Kernel(SOURCE, "k", "sm_90a", {"TYPE": kind, "COUNT": count, "BLOCKS": blocks})
    assert estimated_registers(kernel.ptx, kernel.binary.entry) == pytest.approx(kernel.resources.registers, rel=0.15)
