// Row sums through the toolkit's own abstractions: cuda::pipeline, cooperative groups, atomic_ref and clusters.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/atomic>
#include <cuda/pipeline>
#include <cuda_bf16.h>
namespace cg = cooperative_groups;

extern "C" __global__ __cluster_dims__(2) void sums(const __nv_bfloat162* rows, float* out, int chunks) {
    __shared__ __nv_bfloat162 stages[2][128];
    __shared__ float total;
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto block = cg::this_thread_block();
    auto cluster = cg::this_cluster();
    auto pipeline = cuda::make_pipeline(block, &state);
    if (block.thread_rank() == 0) total = 0;
    cluster.sync();

    float sum = 0;
    for (int used = 0, fetched = 0; used < chunks; ++used) {
        for (; fetched < chunks && fetched < used + 2; ++fetched) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, stages[fetched % 2], rows + (blockIdx.x * chunks + fetched) * 128, sizeof(stages[0]), pipeline);
            pipeline.producer_commit();
        }
        pipeline.consumer_wait();
        float2 pair = __bfloat1622float2(__hmul2(stages[used % 2][127 - block.thread_rank()], __float2bfloat162_rn(2)));
        sum += pair.x + pair.y;
        pipeline.consumer_release();
    }

    auto tile = cg::tiled_partition<64>(block);
    sum = cg::reduce(tile, sum, cg::plus<float>());
    if (tile.thread_rank() == 0) atomicAdd(cluster.map_shared_rank(&total, 0), sum);
    cluster.sync();
    if (cluster.thread_rank() == 0) cuda::atomic_ref<float, cuda::thread_scope_device>(out[blockIdx.x / 2]).fetch_add(total);
}
