"""Records how many blocks a GPU's driver says that it holds: `python -m tests.sim.machine.occupancy > FILE`."""

import itertools
import sys

import workbench as wb

SOURCE = """
__global__ void __maxnreg__(MOST) hungry(volatile float* x) {
    float kept[COUNT];
    _Pragma("unroll") for (int i = 0; i < COUNT; ++i) kept[i] = x[i];
    _Pragma("unroll") for (int i = 0; i < COUNT; ++i) x[COUNT - i] = kept[COUNT - 1 - i];
}"""

if __name__ == "__main__":
    print("registers,threads,shared,cluster,blocks")
    for count, most in ((1, 32), (64, 40), (128, 72), (200, 168)):
        kernel = wb.Kernel(SOURCE, "hungry", defines={"COUNT": count, "MOST": most})
        registers = kernel.resources.registers
        alone = itertools.product((32, 65, 160, 384, 1024), (0, 6300, 20_000, 76_800, 76_801, 115_712, 200_000), [1])
        clustered = itertools.product((32, 384, 1024), (0, 100_000, 200_000), (2, 3, 4, 6, 8, 12, 16))
        for threads, shared, cluster in [*alone, *(clustered if count == 1 else ())]:
            try:
                blocks = kernel.resident_blocks(wb.chip(), threads, shared, cluster)
            except wb.GpuError as error:
                print(error, file=sys.stderr)
            else:
                print(registers, threads, shared, cluster, blocks, sep=",")
