// x @ w.T for a 2:4 sparse w, on Hopper. Only wgmma's A can be sparse, so the kernel computes w @ x.T: a tile's rows
// are w's and its columns are x's rows, and the store transposes. Blocks are persistent. One thread of warpgroup 0
// keeps a ring of stages full, and the other warpgroups share each tile's rows. From config.cuh:
//   In, Out, TileA, TileB            the types of the operands and the result, and the tiles of w and x
//   TILE_M, TILE_N, TILE_K           a block's rows of w and of x, and a stage's K
//   THREADS, CONSUMERS, MMA_M        a block's threads and consumers, and how many times 64 rows each has
//   CLUSTER_M, CLUSTER_N, SPLIT_K    a cluster's blocks along w's rows, x's rows and K
//   STAGES, STAGE_BYTES              the ring's length, and a stage's size
//   B_OFFSET, METADATA_OFFSET        where in a stage x and the metadata lie
//   STAGING_OFFSET, BARRIERS_OFFSET  where the result's buffers and the barriers lie
//   STAGED, PAIRS                    whether TMA stores, and whether a thread can store pairs
#include "cluster_reduce.cuh"
#include "edges.cuh"
#include "persistent.cuh"
#include "sparse.cuh"

// A word of metadata in each lane covers 16 rows by 64 of K.
constexpr int WORDS = TILE_K / 64, METADATA_BYTES = TILE_M / 16 * WORDS * 128;

using Accum = float[MMA_M][TILE_N / 2];
using Metadata = u32[MMA_M][WORDS];

// region: metadata
// A fragment is the words of 16 rows. The warpgroup's four warps take turns on them, so a warp has every fourth.
// Each lane takes its own word, so the load has no bank conflict. Past the matrix's edge TMA wrote zeros: no code.
__device__ void load_metadata(Metadata& metadata, u32 stage, int first_fragment) {
    const u32* words = shared_pointer<u32>(dynamic_shared() + stage * STAGE_BYTES + METADATA_OFFSET);
#pragma unroll
    for (int i = 0; i < MMA_M * WORDS; ++i) {
        u32 word = words[((first_fragment + i / WORDS * 4) * WORDS + i % WORDS) * 32 + lane_index()];
        metadata[i / WORDS][i % WORDS] = word ? word : FILLER_CODES;
    }
}
// endregion

// region: multiply-stage
// A word serves two wgmmas: the selector takes the first 32 of K from one half of the lanes, then the rest.
__device__ void multiply_stage(Accum& accum, const Metadata& metadata, u32 stage, int first_row, bool accumulate) {
    auto [a, b] = StageTiles(stage, first_row);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < TILE_K; k += 32) {
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
            u64 stored = a.at(TileA::offset(64 * mma_m, k / 2)), dense = b.at(TileB::offset(0, k));
            u32 word = metadata[mma_m][k / 64];
            if (k % 64 == 0) wgmma_sparse<In, 0>(accum[mma_m], stored, dense, word, accumulate || k > 0);
            else wgmma_sparse<In, 1>(accum[mma_m], stored, dense, word, true);
        }
    }
    wgmma_commit();
}
// endregion

__device__ void consume(const Pipeline<STAGES>& pipeline, const TileScheduler& tiles, const Matrix<Out>& out,
                        const TensorMap& out_map, const TensorMap& out_tail_map, int first_x_row) {
    int warp = warp_index() - 4, first_row = warp / 4 * MMA_M * 64, first_fragment = first_row / 16 + warp % 4;
    using Staging = StagedStore<Out, 1, STAGED, STAGED>;  // flipped: a warp's 16 rows are columns of the result
    Staging staging{out_map, out_tail_map, dynamic_shared() + STAGING_OFFSET + warp * Staging::WARP_BYTES};
    Matrix<Out> transposed{out.data, out.columns, out.rows, 1, out.columns};

    Cursor<STAGES> read;
    for (int index = tiles.first; index < tiles.schedule.count; index += tiles.stride) {
        Work work = tiles.schedule.at(index);
        Accum accum;
        define_for_cuda_12(accum);

        // region: main-loop
        // A warpgroup lets its wgmmas finish before it loads the next metadata into their registers.
        // The other warpgroup keeps the tensor cores busy meanwhile.
#pragma unroll 1
        for (int step = 0; step < work.steps; ++step, read.advance()) {
            Metadata metadata;
            pipeline.wait_full(read);
            load_metadata(metadata, read.stage, first_fragment);
            multiply_stage(accum, metadata, read.stage, first_row, step > 0);
            wait_for_accum(accum);
            release(pipeline, read.stage, tiles.cluster);
        }
        // endregion

        int x_row = first_x_row + tiles.column(work);
        if constexpr (SPLIT_K > 1) {  // the cluster adds up its blocks' tiles, and transposes them on the way
            int w_row = tiles.row(work);
            ClusterReduce<TILE_N, TILE_M, SPLIT_K, 128 * CONSUMERS> reduce;
            reduce.put<true>(accum, 16 * first_fragment);
            return reduce.store<PAIRS>(out, x_row, w_row, 1.0f);
        }
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
            int w_row = tiles.row(work) + 16 * first_fragment + 64 * mma_m;
            auto values = fragments_of(accum[mma_m]);
            if constexpr (STAGED) staging.store<TILE_N>(transposed, w_row, x_row, values);
            else store_direct<TILE_N, false>(transposed, w_row, x_row, values);
        }
    }
    staging.finish();
}

// The rows of x before `first_x_row` are another launch's.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
sparse_gemm(const __grid_constant__ TensorMap values, const __grid_constant__ TensorMap values_last,
            const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap x_last,
            const __grid_constant__ TensorMap metadata, const __grid_constant__ TensorMap out_map,
            const __grid_constant__ TensorMap out_tail_map, Out* out, int m, int n, int first_x_row,
            const Schedule schedule) {
    Pipeline<STAGES> pipeline{dynamic_shared() + BARRIERS_OFFSET};
    TileScheduler tiles{schedule};
    if (SPLIT_K > 1) tiles.first = piece_of_cluster<SPLIT_K>(schedule.tiles.value);
    auto values_of = [&](Work work) -> Share<TileA, CLUSTER_N> {
        return {values, values_last, n, tiles.row(work), tiles.cluster.n};
    };
    auto x_of = [&](Work work) -> Share<TileB, CLUSTER_M> {
        return {x, x_last, m, first_x_row + tiles.column(work), tiles.cluster.m};
    };
    auto prefetch = [&](Work work, int k) {
        values_of(work).prefetch(k / 2), x_of(work).prefetch(k);
        tma_prefetch(metadata, k / 64 * 32, tiles.row(work) / 16);
    };
    int warp = prologue<false>([&] { pipeline.init(4 * CONSUMERS * (CLUSTER_M + CLUSTER_N - 1)); },
                               [&] { for_first_steps(tiles, 1, prefetch); }, [] { sync_cluster(); },
                               STAGED ? &out_map : nullptr);

    // region: load-stage
    // A stage has half as many columns of w as of x, and the metadata, which is already in the order of the lanes.
    auto load = [&](Cursor<STAGES> write, Work work, int step) {
        int k = step * TILE_K;
        u32 stage = dynamic_shared() + write.stage * STAGE_BYTES;
        u32 barrier = pipeline.expect(write, values_of(work).bytes() + x_of(work).bytes() + METADATA_BYTES);
        values_of(work).load(stage, k / 2, barrier, tiles.cluster.mask_a());
        x_of(work).load(stage + B_OFFSET, k, barrier, tiles.cluster.mask_b());
        tma_load(stage + METADATA_OFFSET, metadata, k / 64 * 32, tiles.row(work) / 16, barrier);
    };
    // endregion
    split_roles(warp, [&] { if (warp == 0 && elect_one()) produce(pipeline, tiles, load); },
                [&] { consume(pipeline, tiles, {out, m, n, n, 1}, out_map, out_tail_map, first_x_row); });
}
