__threadfence();  // In every thread, and the answer travels with the barrier.
__syncthreads();
if (__syncthreads_or(threadIdx.x == 0 && atomicInc((unsigned*)arrived, gridDim.x - 1) == gridDim.x - 1 && (__threadfence(), true)))
    for (int i = threadIdx.x; i < 1024; i += THREADS) {
        float4 sum = {};
        for (int block = gridDim.x - 1; block >= 0; --block) {
            float4 part = __ldcg(reinterpret_cast<float4*>(partials) + 1024 * block + i);
            sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
        }
        reinterpret_cast<float4*>(c)[i] = sum;
    }
