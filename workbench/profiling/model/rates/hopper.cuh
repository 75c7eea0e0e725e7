// What the microbenchmarks of mbarriers and clusters need beyond the library's headers.
#pragma once
#include "barrier.cuh"
#include "cluster.cuh"
#include "timer.cuh"

using namespace wb;

// One thread of the warp with this number. Unlike a test of threadIdx.x, this tells the compiler that there is only
// one, and it leaves out a loop over the lanes that would cost each TMA load some 50 cycles.
__device__ inline bool elected_in(u32 warp) { return warp_index() == warp && elect_one(); }

// The same place in the shared memory of another block of the cluster.
__device__ inline u32 in_block(u32 rank, u32 address) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

// `count` mbarriers in a row, ready for the whole cluster.
__device__ inline void make_barriers(u32 first, int count, u32 arrivals) {
    if (threadIdx.x == 0) {
        for (int i = 0; i < count; ++i) mbarrier_init(first + 8 * i, arrivals);
        fence_mbarrier_init();
    }
    cluster_sync();
}
