"""Tensor maps in global memory: by pointer, in a table from the host, and written by the kernel itself."""

import numpy as np
import pytest

import workbench as wb
from tests.sim.twins import PRELUDE
from workbench import kernels

SOURCE = (
    PRELUDE.partition('extern "C"')[0]
    + """
__device__ void fetch(float* out, const Map* map, bool meddles = false) {
    __shared__ __align__(128) float tile[32];
    __shared__ u64 place;
    u32 full = new_barrier(&place, 1);
    if (threadIdx.x == 0) {
        mbarrier_arrive_expect(full, 128);
        PTX("cp.async.bulk.tensor.1d.shared::cluster.global." TX "[%0], [%1, {0}], [%2];"
            :: "r"(at(tile)), "l"(map), "r"(full));
        if (meddles) *(volatile u32*)(map->bytes + 124) = 0;
    }
    mbarrier_wait(full, 0);
    out[32 * blockIdx.x + threadIdx.x] = tile[threadIdx.x];
}
extern "C" __global__ void load(float* out, const Map* maps) { fetch(out, maps + blockIdx.x); }
extern "C" __global__ void floats(const float* map) {}
#define ACQUIRE(scope) PTX("fence.proxy.tensormap::generic.acquire." scope " [%0], 128;" :: "l"(map))
// Block 0 points the map at `other`, and then both blocks load through it.
extern "C" __global__ void change(float* out, Map* map, const float* other, int* flag, int how) {
    if (threadIdx.x == 0) {
        if (how == 5) ACQUIRE("gpu");
        if (blockIdx.x == 0) {
            if (how == 6) PLAIN("fence.proxy.tensormap::generic.release.gpu;");
            PTX("tensormap.replace.tile.global_address.global.b1024.b64 [%0], %1;" :: "l"(map), "l"(other));
            if (how == 2) PLAIN("fence.proxy.tensormap::generic.release.cta;");
            else if (how != 1 && how != 6) PLAIN("fence.proxy.tensormap::generic.release.gpu;");
            __threadfence(), atomicExch(flag, 1);
        }
        while (!atomicAdd(flag, 0));
        __threadfence();
        if (how == 4) ACQUIRE("cta");
        else if (how != 5 && (how != 3 || blockIdx.x == 0)) ACQUIRE("gpu");
    }
    fetch(out, map, how == 7);
}
"""
)
PLACES = [pytest.param(lambda x: x, id="simulator"), pytest.param(wb.to_device, id="gpu", marks=pytest.mark.gpu)]
ROWS = np.arange(64, dtype=np.float32).reshape(2, 32)


def kernel(name):
    return wb.Kernel(SOURCE, name, "sm_90a", include_dirs=[kernels.INCLUDE])


def change(how, place=lambda x: x):
    out, rows = place(np.zeros((2, 32), np.float32)), place(ROWS)
    table, flag = place(wb.TensorMap(rows[0], (32,)).encode()), place(np.zeros(1, np.int32))
    kernel("change")(2, 32, (out, table, rows[1], flag, how))
    return wb.to_host(out)


@pytest.mark.parametrize("place", PLACES)
def test_a_map_by_pointer_and_a_table_of_maps(place):
    load, out, rows = kernel("load"), place(np.zeros((2, 32), np.float32)), place(ROWS)
    for row in (0, 1, 0):
        load(1, 32, (out, wb.TensorMap(rows[row], (32,))))
        assert (wb.to_host(out)[0] == ROWS[row]).all()
    load(2, 32, (out, place(np.stack([wb.TensorMap(rows[i], (32,)).encode() for i in (1, 0)]))))
    assert (wb.to_host(out) == ROWS[::-1]).all()


def test_a_map_is_no_array_of_floats_and_does_not_outlive_its_array():
    with pytest.raises(wb.LaunchError, match="A tensor map goes to"):
        kernel("floats")(1, 1, (wb.TensorMap(ROWS, (1, 32)),))
    with pytest.raises(wb.KernelFault, match="no longer exists"):
        kernel("load")(1, 32, (np.zeros(32, np.float32), wb.TensorMap(ROWS[0].copy(), (32,)).encode()))


@pytest.mark.parametrize("place", PLACES)
def test_a_map_that_is_released_and_acquired(place):
    assert (change(0, place) == ROWS[1]).all()


@pytest.mark.parametrize(
    ("how", "lack"),
    [
        (1, "did not release it"),
        (2, "released it only to a scope without this block"),
        (3, "this block did not acquire it"),
        (4, "acquired it only from a scope without the writer"),
        (5, "this block did not acquire it"),
        (6, "did not release it"),
    ],
)
def test_a_map_that_is_not(how, lack):
    with pytest.raises(wb.KernelFault, match=lack) as caught:
        change(how)
    lines = SOURCE.splitlines()
    assert caught.value.kind == "proxy-fence" and "tensormap.replace" in lines[caught.value.other_line - 1]


def test_a_map_that_changes_under_a_copy():
    with pytest.raises(wb.KernelFault, match="may still be reading") as caught:
        change(7)
    assert caught.value.kind == "race"
