"""Races in global memory, as people write them, and what each is told."""

import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench import kernels
from workbench.kernels.teaching.ordering import protocols
from workbench.sim.machine import grid

FILE, THREADS, BLOCKS = Path(__file__).with_name("global_races.cu"), 64, 6
IDS = np.arange(THREADS * BLOCKS)
ROWS = np.arange(BLOCKS * THREADS, dtype=np.int32).reshape(BLOCKS, THREADS)
#: What each right kernel leaves at the start of `y`, and what its twin is told.
TWINS = {
    "increment": ([IDS.size], "an update can be lost", "atomicAdd"),
    "shift": (IDS + 1, "nothing orders the two"),
    "zeroing": ([THREADS], "An atomic is safe only beside other atomics", "a second launch"),
    "no_grid_barrier": (2 * (IDS[:THREADS] ^ 32), "__syncthreads() orders only the threads of one block"),
    "same_value": ([7] * 65, "a place of its own"),
    "bytes": (IDS * 0 + 1, "of args[0]"),
    "block_atomics": ([THREADS] * BLOCKS, "The scope of the access", "block (.cta)"),
    "fences_beyond_the_barriers": ([BLOCKS] * THREADS, "thread 37", "release"),
    "a_lock_for_every_thread": ([80], "thread 33", "no release comes between the access and the flag"),
    "swap_loops": ([BLOCKS], "An atomic is safe only beside other atomics"),
    "read_only_cache": ([4] * THREADS, "through the read-only cache", "__ldg"),
    "tma_store_then_flag": ([3] * THREADS, "may still be writing it", "wait_group without .read"),
    "writers_fence": ([6] * THREADS, "proxy-fence at", "fence.proxy.async.global"),
    "reader_fences": ([6] * THREADS, "proxy-fence at", "The TMA load of thread 0 of block 5"),
    "bulk_reductions": ([4] * THREADS, "TMA store"),
    "histogram": ([16] * 4, "Usual cure: Use an atomic"),
    "volatile_beside_an_atomic": (IDS[:THREADS] ^ 1, "Usual cure: Put a barrier"),
    "mbarrier_fence": (IDS // THREADS ^ 1, "a cluster barrier"),
    "relaxed_arrival": ([9], "nothing orders the two"),
}
TOLD = {
    "no release": ("but the release is missing.", "but no release comes between the access and the flag."),
    "no acquire": ("but the acquire is missing.",),
    "narrow release": ("but the scope of its release is only the block (.cta).",),
    "narrow acquire": ("but the scope of its acquire is only the block (.cta).",),
    "no barrier before the release": ("before that thread's release.",),
    "no barrier after the acquire": ("no barrier passes the acquire on", "of is_last", "of state"),
}


@cache
def kernel(name):
    return wb.Kernel(FILE, name, "sm_90a", include_dirs=[kernels.INCLUDE])


def arrays():
    return np.arange(IDS.size + 1, dtype=np.int32), np.zeros(IDS.size, np.int32), np.zeros(1, np.int32)


def marked(name):
    lines = enumerate(FILE.read_text().splitlines(), 1)
    return [number for number, line in lines for word in line.partition("  // ")[2].split() if word == name]


@pytest.fixture(params=[1 << 14, 2 * THREADS], ids=["one batch", "three batches"])
def batches(request, monkeypatch):
    monkeypatch.setattr(grid, "_BATCH_THREADS", request.param)


@pytest.mark.parametrize("name", TWINS)
def test_a_right_kernel_and_its_twin(name, batches):
    (expected, *phrases), (x, y, flag) = TWINS[name], arrays()
    kernel(name)(BLOCKS, THREADS, (x, y, flag, 0))
    np.testing.assert_array_equal(y[: len(expected)], expected)
    with pytest.raises(wb.KernelFault) as caught:
        kernel(name)(BLOCKS, THREADS, (*arrays(), 1))
    fault = caught.value
    assert sorted([fault.line, fault.other_line]) == marked(name), fault
    assert all(phrase in str(fault) for phrase in phrases), fault


@pytest.mark.gpu
@pytest.mark.parametrize("name", TWINS)
def test_the_right_kernels_on_a_gpu(name):
    x, y, flag = wb.to_device(*arrays(), arch="sm_90a")
    kernel(name)(BLOCKS, THREADS, (x, y, flag, 0))
    np.testing.assert_array_equal(wb.to_host(y)[: len(TWINS[name][0])], TWINS[name][0])


@pytest.mark.parametrize("name", protocols.NAMES)
def test_each_protocol_is_clean_and_each_missing_piece_is_named(name, batches):
    np.testing.assert_array_equal(protocols.column_sums(ROWS, name), ROWS.sum(axis=0))
    for mistake, phrases in TOLD.items():
        with pytest.raises(wb.KernelFault) as caught:
            protocols.column_sums(ROWS, name, mistake)
        assert any(phrase in caught.value.summary for phrase in phrases), (mistake, caught.value)


@pytest.mark.gpu
@pytest.mark.parametrize("name", protocols.NAMES)
def test_the_protocols_on_a_gpu(name):
    given = wb.to_device(ROWS, *(np.zeros(size, np.int32) for size in (2 * ROWS.size, *ROWS.shape)))
    protocols.kernel(name)(BLOCKS, THREADS, given)
    np.testing.assert_array_equal(wb.to_host(given[-1]), ROWS.sum(axis=0))


def two_launches(given, mistake=0, triggers=1, overlap=True):
    kernel("produce")(BLOCKS, THREADS, (*given, triggers))
    kernel("consume")(BLOCKS, THREADS, (*given, mistake), overlap=overlap)
    return wb.to_host(given[1])


@pytest.mark.parametrize("move", [lambda *given: given, pytest.param(wb.to_device, marks=pytest.mark.gpu)])
def test_a_dependent_launch_may_load_other_data_early(move):
    np.testing.assert_array_equal(two_launches(move(*arrays())), 2 * (IDS + 1))


def test_a_dependent_launch_must_wait_for_what_the_one_before_touches():
    for mistake, phrase in [(1, "it writes that byte"), (2, "it reads that byte"), (3, "Thread 1 of block 0 reads")]:
        with pytest.raises(wb.KernelFault, match=r"before any griddepcontrol\.wait") as caught:
            two_launches(arrays(), mistake)
        assert phrase in caught.value.summary and caught.value.other_line == marked("early")[0]
        two_launches(arrays(), mistake, overlap=False)
    two_launches(arrays(), 2, triggers=0)  # Then its blocks have exited, and their reads have returned.


@pytest.mark.long
def test_memory_grows_in_step_with_a_chain_of_blocks():
    def peak(blocks):
        tracemalloc.start()
        protocols.column_sums(np.ones((blocks, 32)), "turns")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(800) < 6 * peak(200)
