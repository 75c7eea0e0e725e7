"""The profile, the trace, and stopping at a line."""

import numpy as np
import pytest

import workbench as wb
from workbench import kernels, layout, sim

TRANSPOSE = """\
__device__ float fetch(const float* row, int i) { return row[i]; }
extern "C" __global__ void transpose(float* out, const float* in) {
    __shared__ float tile[32][32 + PAD];
    int x = threadIdx.x, y = threadIdx.y;
    tile[y][x] = fetch(in + 32 * y, x);
    __syncthreads();
    out[32 * y + x] = tile[x][y];
    #pragma unroll 1
    for (int i = 0; i < 3; ++i)
        out[1024 + 32 * x + y] += i;
}"""
VALUES = np.arange(1024, dtype=np.float32)


def transpose(pad, **options):
    kernel = wb.Kernel(TRANSPOSE, "transpose", defines={"PAD": pad})
    return kernel((1,), (32, 32), (np.zeros(2048, np.float32), VALUES), **options).report


@pytest.mark.parametrize(("pad", "ways"), [(0, 32), (1, 1), (2, 2), (8, 8)])
def test_wavefronts_and_sectors_by_line(pad, ways):
    lines = transpose(pad).lines().wide("line")
    columns = ["shared_wavefronts", "ideal_wavefronts", "global_sectors", "ideal_sectors", "global_read_bytes"]
    assert lines.loc[5, columns].tolist() == [32, 32, 128, 128, 4096]
    assert lines.loc[7, columns].tolist() == [32 * ways, 32, 128, 128, 0]
    assert lines.loc[10, "global_sectors"] == 8 * lines.loc[10, "ideal_sectors"] > 0
    assert lines.loc[6, "instructions"] == 32


def test_a_helper_can_have_its_own_line():
    report = transpose(0)
    assert report.lines("kernel.cu").wide("line").loc[1, "global_read_bytes"] == 4096
    with pytest.raises(ValueError, match=r"kernel\.cu"):
        report.lines("other.cu")


def test_a_line_opens_its_worst_request():
    worst = transpose(0).patterns(7)[0]
    assert (worst.space, worst.op, worst.cost, worst.ideal) == ("shared", "ld.b32", 32, 1)
    assert set(np.diff(worst.addresses)) == {128} and layout.wavefronts(worst.op, worst.addresses) == 32


def test_a_warp_comes_together_again_after_a_cold_branch_and_a_loop():
    source = """extern "C" __global__ void k(int* out) {
        int t = threadIdx.x;
        if (__builtin_expect(t == 3, 0)) out[40] = clock();
        for (int i = 0; i < t % 4; ++i) out[64 + t] += out[i + 32];
        out[t] = __activemask();
    }"""
    out = np.zeros(96, np.int32)
    wb.Kernel(source, "k")((1,), (32,), (out,))
    assert (out[:32] == -1).all()


def test_stopping_shows_registers_and_shared_memory():
    snapshot = transpose(0, stop=sim.Stop(7, warp=2)).snapshot
    np.testing.assert_array_equal(snapshot.array("tile", np.float32), VALUES)
    fetched = next(r for r in snapshot.registers if r.instruction.startswith("ld.global"))
    np.testing.assert_array_equal(fetched.values.view(np.float32), VALUES[64:96])
    assert fetched.location.outermost.line == 5 and snapshot.active.all() and snapshot.written.sum() == 4096
    assert not transpose(0, stop=5).snapshot.written.any()


def test_a_stop_that_cannot_be_met_says_why():
    assert transpose(0, stop=sim.Stop(10, visit=1)).snapshot is not None
    for stop, reason in (
        (3, "compiled to no instruction"),
        (sim.Stop(7, warp=32), "32 warps"),
        (sim.Stop(7, visit=2), "1 visit"),
    ):
        with pytest.raises(ValueError, match=reason):
            transpose(0, stop=stop)


def test_the_trace_follows_each_stage_round_the_ring():
    a, config = np.ones((64, 320), np.float16), kernels.GemmConfig("wgmma", (64, 64, 64), 2)
    with wb.watch(trace=True) as runs:
        kernels.gemm(a, a.T, config=config)
    timeline = runs[-1].report.events()
    events = timeline.events
    filled = events[(events["name"] == "complete") & (events["bytes"] > 0)]
    assert filled["phase"].tolist() == [0, 0, 1, 1, 2] and set(filled["bytes"]) == {config.expected_bytes}
    assert (events["name"] == "issue").sum() == runs[-1].report.counts["wgmma"] == 20
    assert timeline.unit == "steps" and events["start"].is_monotonic_increasing
    with pytest.raises(ValueError, match="trace=True"):
        transpose(0).events()
