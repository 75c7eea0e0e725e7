// Right kernels, each of which `broken` turns into its twin. The lines of the fault end in the kernel's name.
#include "barrier.cuh"
using namespace wb;
#define KERNEL(name) extern "C" __global__ void name(int* x, int* y, int* flag, int broken)
#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
#define t threadIdx.x
#define b blockIdx.x
#define i (b * blockDim.x + t)
#define last (gridDim.x - 1)
__device__ u32 at(const void* p) { return __cvta_generic_to_shared(p); }
__device__ void raise(int* flag) { PTX("red.release.gpu.add.u32 [%0], 1;" :: "l"(flag)); }
__device__ void wait(int* flag, int goal) {
    for (int seen = 0; seen < goal;) PTX("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(flag));
}

KERNEL(increment) {
    if (!broken) atomicAdd(y, 1);
    else if (t == 0 && (b == 0 || b == last)) y[0] += 1;  // increment increment
}

KERNEL(shift) {
    int next = x[i + 1];  // shift
    (broken ? x : y)[i] = next;  // shift
}

KERNEL(zeroing) {
    if (broken && i == 0) *y = 0;  // zeroing
    __syncthreads();
    if (b == last) atomicAdd(y, 1);  // zeroing
}

KERNEL(no_grid_barrier) {
    x[i] = 2 * i;  // no_grid_barrier
    __syncthreads();
    if (b == 0) y[t] = x[(broken ? last * blockDim.x : 0) + (t ^ 32)];  // no_grid_barrier
}

KERNEL(same_value) {
    y[0] = broken ? b / last : 7;  // same_value same_value
    PTX("" ::);
    if (b == 1) y[1 + t] = y[x[0]];
}

KERNEL(bytes) {
    ((char*)x)[i] = 1;  // bytes
    PTX("" ::);
    y[i] = broken ? x[i / 4] : ((char*)x)[i + *flag];  // bytes
}

KERNEL(block_atomics) { atomicAdd_block(y + (broken ? b % last : b), 1); }  // block_atomics block_atomics

// As NVIDIA's guide has it: every thread fences, and the last block resets the counter with an ordinary store.
KERNEL(fences_beyond_the_barriers) {
    __shared__ bool is_last;
    x[i] = 1;  // fences_beyond_the_barriers
    if (!broken || t != 37) __threadfence();
    __syncthreads();
    if (t == 0) is_last = atomicInc((u32*)flag, gridDim.x) == last;
    __syncthreads();
    if (!is_last) return;
    __threadfence();
    for (int row = 0; row <= last; ++row) y[t] += x[row * blockDim.x + t];  // fences_beyond_the_barriers
    if (t == 0) *flag = 0;
}

KERNEL(a_lock_for_every_thread) {
    if (b > 1 || t >= 40) return;
    while (atomicCAS(flag, 0, 1));
    __threadfence();
    y[0] += 1;  // a_lock_for_every_thread a_lock_for_every_thread
    if (!broken || t != 33) __threadfence();
    atomicExch(flag, 0);
}

// As NVIDIA's guide builds an atomic from compare-and-swap, with an ordinary load of the first guess.
__device__ void add_one(int* word) {
    int old = *word, guess;
    do guess = old, old = atomicCAS(word, guess, guess + 1);
    while (guess != old);
}
KERNEL(swap_loops) {
    __shared__ int count;
    if (t == 0) count = 0;
    __syncthreads();
    if (t % 32 == 0) add_one(&count);
    if (t == 0) add_one(y);  // swap_loops
    if (broken && i == 64) y[1] = *y;  // swap_loops
}

KERNEL(read_only_cache) {
    if (b == 0) x[t] = 4, raise(flag);  // read_only_cache
    if (b != last) return;
    wait(flag, 64);
    if (broken) PTX("ld.global.nc.u32 %0, [%1];" : "=r"(y[t]) : "l"(x + t));  // read_only_cache
    else y[t] = x[t];
}

KERNEL(tma_store_then_flag) {
    __shared__ __align__(16) int tile[64];
    if (b == 0) {
        tile[t] = 3, fence_proxy_async(), __syncthreads();
        if (t > 0) return;
        PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" :: "l"(x), "r"(at(tile)));  // tma_store_then_flag
        PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::);
        if (!broken) PTX("cp.async.bulk.wait_group 0; fence.proxy.async.global;" ::);
        raise(flag);
    } else if (b == last) {
        wait(flag, 1);
        y[t] = x[t];  // tma_store_then_flag
    }
}

template <bool IN_WRITERS> __device__ void load_what_was_stored(int* x, int* y, int* flag, int broken) {
    __shared__ __align__(16) int tile[64];
    __shared__ u64 full;
    if (b == 0) {
        x[t] = 5;
        if (IN_WRITERS && !broken) PTX("fence.proxy.async;" ::);
        fence_proxy_async();
        raise(flag);
    } else if (b == last) {
        if (t == 0) {
            mbarrier_init(at(&full), 1), fence_proxy_async(), wait(flag, 64), mbarrier_arrive_expect(at(&full), 256);
            if (!IN_WRITERS && !broken) PTX("fence.proxy.async.global;" ::);
            PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];"
                :: "r"(at(tile)), "l"(x), "r"(at(&full)));
        }
        __syncthreads(), mbarrier_wait(at(&full), 0);
        x[t] = y[t] = tile[t] + 1;  // The load has ended, so its source may be written.
    }
}
KERNEL(writers_fence) { load_what_was_stored<true>(x, y, flag, broken); }  // writers_fence writers_fence
KERNEL(reader_fences) { load_what_was_stored<false>(x, y, flag, broken); }  // reader_fences reader_fences

KERNEL(bulk_reductions) {
    __shared__ __align__(16) int tile[64];
    tile[t] = 1, fence_proxy_async(), __syncthreads();
    if (t > 0 || (b > 2 && b < last)) return;
    if (broken && b == last)
        PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" :: "l"(y), "r"(at(tile)));  // bulk_reductions
    else
        PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%0], [%1], 256;" :: "l"(y), "r"(at(tile)));  // bulk_reductions
    PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::);
}

KERNEL(histogram) {
    __shared__ int bins[4];
    if (t < 4) bins[t] = 0;
    __syncthreads();
    if (broken) bins[x[t] % 4] += 1;  // histogram histogram
    else atomicAdd(bins + x[t] % 4, 1);
    __syncthreads();
    if (b == 0 && t < 4) y[t] = bins[t];
}

KERNEL(volatile_beside_an_atomic) {
    __shared__ volatile int s[64];
    __shared__ int count;
    if (t == 0) count = 0;
    __syncthreads();
    if (atomicAdd(&count, 1) == 63) count = 0;
    s[t] = t;  // volatile_beside_an_atomic
    if (!broken) __syncwarp();
    if (b == 0) y[t] = s[t ^ 1];  // volatile_beside_an_atomic
}

extern "C" __global__ __cluster_dims__(2) void mbarrier_fence(int* x, int* y, int* flag, int broken) {
    __shared__ int value;
    __shared__ u64 barrier;
    if (t == 0) mbarrier_init(at(&barrier), 64);
    if (t == 0) value = b;  // mbarrier_fence
    fence_mbarrier_init();
    if (!broken) PTX("fence.acq_rel.cluster;" ::);
    PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::);
    mbarrier_arrive_in(~b & 1, at(&barrier));
    y[i] = *(int*)__cluster_map_shared_rank(&value, ~b & 1);  // mbarrier_fence
    PTX("barrier.cluster.arrive; barrier.cluster.wait;" ::);
}

KERNEL(relaxed_arrival) {
    __shared__ int value;
    __shared__ u64 barrier;
    if (t == 0) mbarrier_init(at(&barrier), 1);
    __syncthreads();
    if (t == 32) {
        value = x[9];  // relaxed_arrival
        if (!broken) PTX("fence.acq_rel.cta;" ::);
        PTX("mbarrier.arrive.relaxed.cta.shared.b64 _, [%0];" :: "r"(at(&barrier)));
    }
    __syncwarp();
    if (i == 0) mbarrier_wait(at(&barrier), 0), *y = value;  // relaxed_arrival
}

// Two launches. The second takes `flag` for its weights, which the first leaves alone.
KERNEL(produce) {
    if (broken) let_next_kernel_start();
    y[i] = x[i] + 1;  // early
}
KERNEL(consume) {
    int weight = flag[0], early = 0;
    if (broken == 1) early = y[i];  // early
    if (broken == 2) x[i] = 0;
    if (t == 0) wait_for_previous_kernel();
    if (broken != 3) __syncthreads();
    y[i] = y[i] * (2 + weight) + early;
}
