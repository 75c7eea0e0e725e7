"""Data that passes through a cluster's mbarrier, between overlapping launches, or from two TMA stores."""

import numpy as np
import pytest

import workbench as wb
from tests.sim.twins import INPUT, check, clean, launch, places
from workbench import sim

PAIR = {"blocks": 2, "cluster": (2,)}
SWAP = """
    u32 own = new_barrier(barriers, 128), theirs, b = blockIdx.x;
    PTX("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(own), "r"(b ^ 1));
    float* remote = (float*)__cluster_map_shared_rank(tile, b ^ 1);
    cluster_sync();
    STORE = in[t + 128 * b];  // there
    BEFORE; PTX("mbarrier.arrive" RELEASE ".shared::cluster.b64 _, [%0];" :: "r"(theirs));
    PTX("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity" ACQUIRE ".shared::cta.b64 p, [%0], 0; @!p bra AGAIN; }"
        :: "r"(own)); AFTER;
    out[t + 128 * b] = LOAD;  // here
    cluster_sync();
"""
SWAPPED = np.roll(INPUT[:256], 128)
FENCE = 'PLAIN("fence.acq_rel.cluster;")'
WIDE = {"RELEASE": '".release.cluster"', "ACQUIRE": '".acquire.cluster"', "BEFORE": "", "AFTER": ""}
SCOPES = {
    "the arrival": ("its arrival has", {"RELEASE": 'RIGHT(".release.cluster")'}),
    "the wait": ("its wait has", {"ACQUIRE": 'RIGHT(".acquire.cluster")'}),
    "a fence before": ("its arrival has", {"RELEASE": "", "BEFORE": f"RIGHT({FENCE})"}),
    "a fence after": ("its wait has", {"ACQUIRE": "", "AFTER": f"RIGHT({FENCE})"}),
}
WAYS = {
    "global": {"STORE": "out[512 + 128 * b + t]", "LOAD": "out[512 + 128 * (b ^ 1) + t]"},
    "pushed": {"STORE": "remote[t]", "LOAD": "tile[t]"},
    "pulled": {"STORE": "tile[t]", "LOAD": "remote[t]"},
}
SWAPS = [*((name, "global") for name in SCOPES), ("the arrival", "pushed"), ("the wait", "pulled")]


def swap(scope, way):
    body = SWAP
    for name, text in (WIDE | SCOPES[scope][1] | WAYS[way]).items():
        body = body.replace(name, text)
    return body


@pytest.mark.parametrize(("scope", "way"), SWAPS)
def test_data_for_another_block_needs_the_clusters_scope(scope, way):
    if way != "pulled":
        out, _ = check(swap(scope, way), "race", SCOPES[scope][0], **PAIR)
    else:
        out = clean(swap(scope, way), **PAIR)
        with pytest.warns(sim.KernelWarning, match=SCOPES[scope][0]):
            launch(swap(scope, way), broken=True, **PAIR)
    np.testing.assert_array_equal(out[:256], SWAPPED)


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize(("scope", "way"), SWAPS)
def test_the_clusters_scope_on_a_gpu(scope, way):
    np.testing.assert_array_equal(launch(swap(scope, way), place=wb.to_device, **PAIR)[:256], SWAPPED)


TWO_STORES = """
    int b = blockIdx.x;
    tile[t] = in[t + 64 * b BROKEN(+ b)], fence_proxy_async(), __syncthreads();
    if (t == 0) bulk_store(out + 64 * b, tile, 512);  // here there
    ENDING
"""
ENDINGS = ['PLAIN("cp.async.bulk.wait_group.read 0;");', 'PLAIN("cp.async.bulk.wait_group 0;");']


@pytest.mark.parametrize("batch", [1 << 14, 128])
@pytest.mark.parametrize("ending", ENDINGS)
def test_two_tma_stores_race_only_if_their_values_differ(ending, batch, monkeypatch):
    monkeypatch.setattr(sim.machine.grid, "_BATCH_THREADS", batch)
    out, _ = check(TWO_STORES.replace("ENDING", ending), "race", "TMA store", blocks=3)
    np.testing.assert_array_equal(out[:256], INPUT[:256])


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("ending", ENDINGS)
def test_two_tma_stores_on_a_gpu(ending):
    out = launch(TWO_STORES.replace("ENDING", ending), place=wb.to_device, blocks=3)
    np.testing.assert_array_equal(out[:256], INPUT[:256])


LAUNCHES = """
#include <cuda/atomic>
using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
enum { NONE, NO_RELEASE, NO_ACQUIRE, NO_BARRIER, OTHER_FLAG, LATE_STORE };
extern "C" __global__ void produce(int* x, int* y, int* flags, int by_fences, int mistake) {
    int t = threadIdx.x, b = blockIdx.x;
    asm volatile("griddepcontrol.launch_dependents;");
    if (mistake != LATE_STORE) x[64 * b + t] = 64 * b + t;
    __syncthreads();
    if (t == 0 && by_fences && mistake != NO_RELEASE) __threadfence();
    if (t == 0 && (by_fences || mistake == NO_RELEASE)) atomicAdd(flags + b, 1);
    else if (t == 0) Flag(flags[b]).store(1, cuda::memory_order_release);
    if (mistake == LATE_STORE) x[64 * b + t] = 64 * b + t;
}
extern "C" __global__ void consume(int* x, int* y, int* flags, int by_fences, int mistake) {
    int t = threadIdx.x, b = blockIdx.x, *flag = flags + (mistake == OTHER_FLAG ? b : b ^ 1);
    if (t == 0 && (by_fences || mistake == NO_ACQUIRE)) while (!*(volatile int*)flag);
    else if (t == 0) while (!Flag(*flag).load(cuda::memory_order_acquire));
    if (t == 0 && by_fences && mistake != NO_ACQUIRE) __threadfence();
    if (mistake != NO_BARRIER) __syncthreads();
    y[64 * b + t] = x[64 * (b ^ 1) + t];
}
"""


def two_launches(by_fences, mistake=0, place=np.asarray):
    given = [place(np.zeros(256, np.int32)) for _ in range(3)]
    for name in ("produce", "consume"):
        wb.Kernel(LAUNCHES, name, "sm_90a")(4, 64, (*given, by_fences, mistake), overlap=name == "consume")
    return wb.to_host(given[1])


@pytest.mark.parametrize("place", places)
@pytest.mark.parametrize("by_fences", [0, 1])
def test_overlapping_launches_may_use_flags_of_their_own(by_fences, place):
    np.testing.assert_array_equal(two_launches(by_fences, place=place), np.arange(256) ^ 64)


@pytest.mark.parametrize("by_fences", [0, 1])
@pytest.mark.parametrize("mistake", range(1, 6))
def test_those_flags_need_every_piece(by_fences, mistake):
    with pytest.raises(wb.KernelFault, match=r"before any griddepcontrol\.wait"):
        two_launches(by_fences, mistake)
