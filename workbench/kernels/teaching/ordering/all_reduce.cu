// A sum over several GPUs that leaves the total on each of them. Here block r plays the part of GPU r.
#include "types.cuh"
using namespace wb;

__device__ void fence_proxy_alias() { asm volatile("fence.proxy.alias;" ::: "memory"); }

// region: barrier
// Each GPU adds one to every GPU's counter with a single instruction, and then watches only its own.
__device__ void meet(u32* every_counter, const u32* own_counter, u32 arrivals) {
    __syncthreads();
    if (threadIdx.x == 0) {
        asm volatile("multimem.red.release.sys.global.add.u32 [%0], 1;" :: "l"(every_counter) : "memory");
        fence_proxy_alias();  // The counter is written at one address and read at another.
        for (u32 seen = 0; seen < arrivals;)
            asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(seen) : "l"(own_counter) : "memory");
    }
    __syncthreads();
}
// endregion

// `everywhere` and `every_counter` are multicast addresses. `replicas` and `counters` are the same memory, GPU by GPU.
extern "C" __global__ void all_reduce(float4* everywhere, const float4* replicas, u32* every_counter,
                                      const u32* counters, float4* out, int vectors) {
    int gpu = blockIdx.x, gpus = gridDim.x;

    // region: reduce
    // Each GPU takes a share of the elements. One load sums them over all GPUs, and one store sends the sum to all.
    for (int i = gpu * blockDim.x + threadIdx.x; i < vectors; i += gpus * blockDim.x) {
        float4 sum;
        asm volatile("multimem.ld_reduce.relaxed.sys.global.add.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(sum.x), "=f"(sum.y), "=f"(sum.z), "=f"(sum.w) : "l"(everywhere + i) : "memory");
        asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};"
                     :: "l"(everywhere + i), "f"(sum.x), "f"(sum.y), "f"(sum.z), "f"(sum.w) : "memory");
    }

    // Once all have stored, each GPU's own replica holds the whole sum, and is read at its ordinary address.
    fence_proxy_alias();  // Every writer, before the signal.
    meet(every_counter, counters + gpu, gpus);
    for (int i = threadIdx.x; i < vectors; i += blockDim.x) out[gpu * vectors + i] = replicas[gpu * vectors + i];
    // endregion
}
