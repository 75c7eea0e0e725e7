// All threads call this. It gives the address of a new mbarrier that waits for one arrival.
__device__ u32 make_barrier() {
    __shared__ u64 barrier;
    if (threadIdx.x == 0) {
        mbarrier_init(shared_address(&barrier), 1);
        fence_mbarrier_init();
    }
    __syncthreads();
    return shared_address(&barrier);
}
