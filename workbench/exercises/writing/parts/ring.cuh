// A turn is one use of one stage. Turns count from 0, and go round the ring.
__shared__ u64 full_barriers[STAGES], empty_barriers[STAGES];
__device__ u32 stage_of(u32 turn) { return dynamic_shared() + turn % STAGES * STAGE_BYTES; }
__device__ u32 full_of(u32 turn) { return shared_address(&full_barriers[turn % STAGES]); }
__device__ u32 empty_of(u32 turn) { return shared_address(&empty_barriers[turn % STAGES]); }

// Thread 0 makes the barriers. A stage is empty again after `releases` arrivals.
__device__ void make_barriers(int releases) {
    if (threadIdx.x != 0) return;
    for (int stage = 0; stage < STAGES; ++stage) {
        mbarrier_init(full_of(stage), 1);
        mbarrier_init(empty_of(stage), releases);
    }
    fence_mbarrier_init();
}
