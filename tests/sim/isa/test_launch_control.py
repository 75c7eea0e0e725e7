"""Work stealing with clusterlaunchcontrol, after the PTX manual's loop. No hardware has confirmed it."""

from functools import cache

import numpy as np
import pytest

import workbench as wb

SOURCE = r"""
#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
enum { RIGHT, NO_WAIT, NO_BARRIER, ASKS_AGAIN, TRUSTS_FAILURE };
__device__ void meet() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
extern "C" __global__ void steal(int* visits, int* workers, int mistake) {
    __shared__ uint4 response;
    __shared__ unsigned long long word;
    unsigned barrier = __cvta_generic_to_shared(&word), answer = __cvta_generic_to_shared(&response);
    if (threadIdx.x == 0) PTX("mbarrier.init.shared.b64 [%0], 1;" :: "r"(barrier));
    dim3 tile = blockIdx, own = __clusterRelativeBlockIdx();
    for (unsigned parity = 0, found = 1, spare = mistake == ASKS_AGAIN; ; parity ^= 1) {
        if (threadIdx.x == 0) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 16;" :: "r"(barrier));
        if (mistake != NO_BARRIER || !parity) meet();
        if (threadIdx.x == 0 && __clusterRelativeBlockRank() == 0)
            PTX("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"  // ask
                ".multicast::cluster::all.b128 [%0], [%1];" :: "r"(answer), "r"(barrier));
        int number = tile.x + gridDim.x * (tile.y + gridDim.y * tile.z);
        if (threadIdx.x == 32 && found) {
            atomicAdd(visits + number, 1);
            workers[number] = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
        }
        for (unsigned done = mistake == NO_WAIT; !done;)
            PTX("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], %2;"
                "selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(barrier), "r"(parity));
        PTX("{ .reg .b128 q; .reg .pred p; ld.shared.b128 q, [%4];"  // read
            "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, q; selp.u32 %0, 1, 0, p;"
            "clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {%1, %2, _, _}, q;"
            "clusterlaunchcontrol.query_cancel.get_first_ctaid::z.b32.b128 %3, q; }"
            : "=r"(found), "=r"(tile.x), "=r"(tile.y), "=r"(tile.z) : "r"(answer));
        asm volatile("fence.proxy.async;" ::: "memory");
        tile.x += own.x, tile.y += own.y;
        if (!found && mistake == TRUSTS_FAILURE && threadIdx.x == 32) workers[blockIdx.x] = tile.x;
        if (!found && !spare--) break;
    }
    meet();
}
"""


@cache
def kernel():
    return wb.Kernel(SOURCE, "steal", arch="sm_120a")


def steal(grid, cluster, mistake=0):
    visits, workers = np.zeros((2, np.prod(grid)), np.int32)
    kernel()(grid, 64, (visits, workers, mistake), cluster=cluster)
    return visits, workers


@pytest.mark.parametrize(("grid", "cluster"), [((2,), (1,)), ((11,), (1,)), ((6, 4, 2), (2, 2, 1))])
def test_every_tile_is_done_once_and_most_by_a_block_that_stole_it(grid, cluster):
    visits, workers = steal(grid, cluster)
    assert (visits == 1).all() and (workers != np.arange(len(workers))).mean() >= 0.5


@pytest.mark.parametrize(
    ("mistake", "kind", "mark"),
    [(1, "race", "read"), (2, "race", "ask"), (3, "cancellation", "ask"), (4, "uninitialized", "read")],
)
def test_mistakes_in_the_loop(mistake, kind, mark):
    with pytest.raises(wb.KernelFault) as caught:
        steal((6,), (1,), mistake)
    assert caught.value.kind == kind and SOURCE.splitlines()[caught.value.line - 1].endswith(mark), caught.value


def test_the_loop_of_libcudacxx():
    source = """#include <cuda/work_stealing>
    extern "C" __global__ void steal(int* visits, int* workers) {
        cuda::for_each_canceled_block<1>([=](dim3 block) {
            if (threadIdx.x == 33) ++visits[block.x], workers[block.x] = blockIdx.x;
        });
    }"""
    visits, workers = np.zeros((2, 12), np.int32)
    wb.Kernel(source, "steal", arch="sm_120a", options=["--device-int128"])(12, 64, (visits, workers))
    assert (visits == 1).all() and set(workers) == {0, 1, 2, 3}
