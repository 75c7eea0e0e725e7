"""Blocks that the chip holds at once can wait for each other, and no others can."""

from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.runtime import H100
from workbench.sim import limits

SOURCE = """
#define ARRIVE if (threadIdx.x == 0) atomicAdd(x, 1)
#define ALL_HERE (*(volatile int*)x >= gridDim.x)
#define LEAVE if (threadIdx.x == 0) x[1 + blockIdx.x] = 1
extern "C" __global__ void spins(int* x) { ARRIVE; if (threadIdx.x == 0) while (!ALL_HERE); __syncthreads(); LEAVE; }
extern "C" __global__ void votes(int* x) { ARRIVE; while (!__syncthreads_and(threadIdx.x || ALL_HERE)); LEAVE; }
extern "C" __global__ void counts(int* x) {
    ARRIVE;
    int turns = 1;
    if (threadIdx.x == 0) while (!ALL_HERE) ++turns;
    if (threadIdx.x == 0) x[1 + blockIdx.x] = turns;
}
extern "C" __global__ void watches(int* x) {
    ARRIVE;
    for (int i = 0; !ALL_HERE; ++i) if (i == 100000000) __trap();
    LEAVE;
}
extern "C" __global__ void repeats(int* x) {
    for (int lap = 0; lap < blockDim.y; ++lap) {
        LEAVE;
        ARRIVE;
        while (!__syncthreads_and(threadIdx.x || ALL_HERE));
    }
}
extern "C" __global__ void gives_up(int* x) { ARRIVE; for (int i = 0; i < 300 && !ALL_HERE; ++i); LEAVE; }
extern "C" __global__ void in_order(int* x) {
    if (threadIdx.x == 0) { while (*(volatile int*)x != blockIdx.x); atomicAdd(x, 1); }
    LEAVE;
}
"""
ROTATE = """
#include <cooperative_groups.h>
extern "C" __global__ void rotate(int* x) {
    auto grid = cooperative_groups::this_grid();
    for (int i = 0; i < 3; ++i) {
        int next = threadIdx.x == 0 ? x[(blockIdx.x + 1) % gridDim.x] : 0;
        grid.sync();
        if (threadIdx.x == 0) x[blockIdx.x] = next;
        grid.sync();
    }
}"""
PLACES = [pytest.param(lambda x: x, id="simulator"), pytest.param(wb.to_device, id="gpu", marks=pytest.mark.gpu)]
BARRIERS = ["spins", "votes", "counts"]
LONG = [pytest.param(name, marks=pytest.mark.long) for name in ("votes", "repeats")]


def finishes(name, blocks, threads, shared=0, place=lambda x: x, **options):
    x = place(np.zeros(1 + blocks, np.int32))
    run = wb.Kernel(SOURCE, name)(blocks, threads, (x,), shared, **options)
    assert wb.to_host(x)[0] == blocks and wb.to_host(x).all()
    return run


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", BARRIERS)
def test_a_grid_barrier_across_batches(name, place):
    finishes(name, 40, 512, place=place, cooperative=True)  # A GPU then refuses the launch rather than hang.


@pytest.mark.parametrize("name", ["spins", "counts", "watches", *LONG])
def test_more_blocks_than_fit_are_a_deadlock(name):
    finishes(name, 132, 32, 200_000, checks=False)
    with pytest.raises(wb.KernelFault, match=r"132 of the grid's 264 blocks have not started") as caught:
        finishes(name, 264, 32, 200_000, checks=False)
    assert caught.value.kind == "deadlock" and "by their 200,000 bytes of shared memory" in str(caught.value)


@pytest.mark.parametrize("name", ["gives_up", "in_order"])
def test_waits_that_end_need_no_room_for_the_whole_grid(name):
    finishes(name, 140, 32, 200_000, checks=False)


def test_a_grid_barriers_steps_grow_in_step_with_the_blocks():
    small, large = (finishes("spins", blocks, 1024).report.counts["instructions"] for blocks in (64, 256))
    assert large < 4.5 * small


@pytest.mark.parametrize("place", PLACES)
def test_grid_sync(place):
    rotate, x = wb.Kernel(ROTATE, "rotate"), place(np.arange(40, dtype=np.int32))
    rotate(40, 512, (x,), cooperative=True)
    assert wb.to_host(x).tolist() == np.roll(np.arange(40), -3).tolist()
    fit = rotate.resident_blocks(wb.chip(x), 512)
    with pytest.raises(wb.LaunchError, match=f"only {fit} fit"):
        rotate(fit + 1, 512, (x,), cooperative=True)


def test_grid_sync_in_a_launch_that_is_not_cooperative():
    with pytest.raises(wb.KernelFault, match="cooperative=True"):
        wb.Kernel(ROTATE, "rotate")(2, 32, (np.zeros(2, np.int32),))


def test_resident_blocks_of_the_simulated_chip():
    spins = wb.Kernel(SOURCE, "spins")
    assert [spins.resident_blocks(H100, threads) // 132 for threads in (32, 96, 1024)] == [32, 21, 2]


def test_the_chip_holds_as_many_blocks_as_an_h100s_driver_says():
    recorded = np.loadtxt(Path(__file__).parents[2] / "data/h100/occupancy.csv", int, delimiter=",", skiprows=1)
    assert len(recorded) > 200
    for registers, threads, shared, cluster, blocks in recorded.tolist():
        shape = limits.launch_shape({}, [cluster], [threads], [cluster])
        assert limits.room(shape, 90, shared, registers).blocks == blocks, (registers, threads, shared, cluster)
