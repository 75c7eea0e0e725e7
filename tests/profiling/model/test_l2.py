"""The bytes that cross to and from memory, where they can be worked out by hand."""

import numpy as np
import pytest

import workbench as wb
from workbench import profiling

MB = 1 << 20


def launch(body, grid, block, *arrays):
    start = "__global__ void k(float* x, float* y) { int i = blockIdx.x * blockDim.x + threadIdx.x;"
    kernel = wb.Kernel(f"{start} {body} }}", "k")
    return profiling.predict(lambda: kernel(grid, block, arrays)).launches[0]


def zeros(size):
    return np.zeros(size // 4, np.float32)


@pytest.mark.parametrize("lag, reads", [(MB, 129), (100 * MB, 256)])
def test_a_later_block_finds_what_an_earlier_one_read_only_while_l2_holds_it(lag, reads):
    found = launch(f"y[i] = x[i] + x[i + {lag // 4}];", 32 * MB // 256, 256, zeros(128 * MB + lag), zeros(128 * MB))
    assert found.dram_bytes == pytest.approx((reads + 128) * MB, rel=0.05)


def test_neighbours_along_each_axis_of_the_grid_share_their_halos():
    body = """i += (blockIdx.z * 256 + blockIdx.y + 257) * 256;
        y[i] = x[i - 256] + x[i + 256] + x[i - 65536] + x[i + 65536];"""
    found = launch(body, (2, 256, 250), 128, zeros(64 * MB), zeros(64 * MB))
    assert found.dram_bytes == pytest.approx(2 * 63 * MB, rel=0.05)


@pytest.mark.parametrize("table, fetched", [(4 * MB, 4 * MB), (1024 * MB, 64 * 2 * MB)])
def test_random_reads_fetch_a_small_table_once_and_a_burst_each_of_a_large_one(table, fetched):
    picks = np.random.default_rng(0).integers(0, table // 4, 2 * MB, dtype=np.int32)
    found = launch("y[i] = x[__float_as_int(y[i])];", 2 * MB // 256, 256, zeros(table), picks.view(np.float32))
    assert found.dram_bytes == pytest.approx(fetched + 2 * picks.nbytes, rel=0.1)


def test_a_sector_that_is_never_written_whole_is_read_first():
    found = launch("y[2 * i] = 1;", 8 * MB // 256, 256, zeros(4), zeros(64 * MB))
    assert found.dram_bytes == pytest.approx(2 * 64 * MB, rel=0.02)


def test_an_update_in_place_is_slower_if_warps_share_lines():
    body = """x += blockIdx.x * 2048 + threadIdx.x + {};
        _Pragma("unroll 1") for (int row = 0; row < 8; ++row) x[row * 256] += y[0];"""
    own, shared = (launch(body.format(offset), 8192, 256, zeros(65 * MB), zeros(4)) for offset in (0, 8))
    assert shared.dram_bytes == pytest.approx(own.dram_bytes, rel=0.02)
    assert 1.5 < shared.seconds / own.seconds < 2.2  # `dram.update.chip` has 1.9


def test_rows_of_random_lengths_are_each_fetched_once():
    starts = np.sort(np.random.default_rng(0).integers(0, 16 * MB, 8193, dtype=np.int32))
    body = """float sum = 0;
        int* starts = (int*)y + blockIdx.x;
        for (int at = starts[0] + threadIdx.x; at < starts[1]; at += 64) sum += x[at];
        if (sum == 3) *x = sum;"""
    found = launch(body, 8192, 64, zeros(64 * MB), starts.view(np.float32))
    assert found.dram_bytes == pytest.approx(64 * MB, rel=0.15)


def test_rows_that_start_within_a_sector_are_not_read_before_they_are_written():
    body = "for (int at = threadIdx.x; at < 577; at += 32) ((short*)y)[blockIdx.x * 577 + at] = at;"
    found = launch(body, 65536, 32, zeros(4), zeros(65536 * 577 * 2))
    assert found.dram_bytes == pytest.approx(65536 * 577 * 2, rel=0.2)


def test_a_table_that_all_sms_read_may_take_both_halves():
    size = 32 * MB  # `l2.latency` reaches memory's only beyond 48 MiB.
    picks = np.random.default_rng(0).integers(0, size // 4, 65536, dtype=np.int32)
    body = """unsigned at = __float_as_int(y[i % 65536]) + i; float sum = 0;
        for (int turn = 0; turn < 32; ++turn) sum += x[(at = at * 1664525 + 1013904223) >> 9];
        if (sum == 3) *x = sum;"""
    found = launch(body, 2048, 256, zeros(size), picks.view(np.float32))
    assert found.dram_bytes < 2 * size
