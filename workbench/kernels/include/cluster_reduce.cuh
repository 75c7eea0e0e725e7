// Split-K in one launch. The blocks of a cluster each make the same tile from a part of K, leave it in their shared
// memory, and then each add up a share of it. The order of the additions is fixed, and so is the result.
#pragma once
#include "cluster.cuh"
#include "store.cuh"

namespace wb {

// Read 16 bytes of the shared memory of block `rank`.
__device__ inline float4 load_from_block(u32 rank, u32 address) {
    float4 v;
    asm volatile("{ .reg .b32 remote;\n"
                 "mapa.shared::cluster.u32 remote, %4, %5;\n"
                 "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [remote]; }"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(address), "r"(rank) : "memory");
    return v;
}

// A tile of ROWS x COLUMNS floats that reuses the stages' memory, for the last THREADS threads of a block.
// The others must have left by then, or be about to.
template <int ROWS, int COLUMNS, int BLOCKS, int THREADS> struct ClusterReduce {
    static constexpr int PITCH = COLUMNS + 4;  // the padding spreads a column over the banks

    __device__ static u32 address(int row, int column) { return dynamic_shared() + (row * PITCH + column) * 4; }

    // No warp may overwrite a stage that another still multiplies.
    __device__ ClusterReduce() { named_barrier_sync(1, THREADS); }

    // Leave a warp's accumulators in the tile, or in its transpose. Their rows start at `first_row`, 64 apart.
    template <bool TRANSPOSE, int MMA_M, int COUNT>
    __device__ void put(const float (&accum)[MMA_M][COUNT], int first_row) const {
#pragma unroll
        for (int i = 0; i < MMA_M * COUNT; ++i) {
            int row = first_row + i / COUNT * 64 + accum_row(i % COUNT), column = accum_column(i % COUNT);
            u32 to = TRANSPOSE ? address(column, row) : address(row, column);
            *shared_pointer<float>(to) = accum[i / COUNT][i % COUNT];
        }
    }

    // region: cluster-reduce
    // Write `factor` times the sum of the blocks' tiles at (first_row, first_column) of a row-major matrix.
    template <bool PAIRS, class T>
    __device__ void store(const Matrix<T>& out, int first_row, int first_column, float factor) const {
        if (BLOCKS > 1) cluster_sync();
        else named_barrier_sync(1, THREADS);

        // A thread takes four neighbours at a time.
        constexpr int ROUNDS = ceil_div(ROWS * COLUMNS / 4, BLOCKS * THREADS);
        u32 first = (BLOCKS > 1 ? cluster_rank() : 0) * THREADS + threadIdx.x - (blockDim.x - THREADS);
        auto row = [&](int round) -> int { return (first + round * BLOCKS * THREADS) / (COLUMNS / 4); };
        auto column = [&](int round) -> int { return (first + round * BLOCKS * THREADS) % (COLUMNS / 4) * 4; };
        int rows = min(ROWS, out.rows - first_row), columns = out.columns - first_column;

        float sum[ROUNDS][4] = {};
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
#pragma unroll
            for (int rank = 0; rank < BLOCKS; ++rank) {
                u32 at = address(min(row(round), rows - 1), column(round));
                float4 part = BLOCKS > 1 ? load_from_block(rank, at) : *shared_pointer<float4>(at);
                sum[round][0] += part.x, sum[round][1] += part.y, sum[round][2] += part.z, sum[round][3] += part.w;
            }
        }
        if (BLOCKS > 1) cluster_sync();  // a block's shared memory goes when the block does

#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            T* to = &out.at(first_row + row(round), 0) + first_column + column(round);
#pragma unroll
            for (int i = 0; i < 4; i += PAIRS ? 2 : 1) {
                if (row(round) >= rows || column(round) + i >= columns) continue;
                if constexpr (PAIRS) store_pair(to + i, sum[round][i] * factor, sum[round][i + 1] * factor);
                else to[i] = from_float<T>(sum[round][i] * factor);
            }
        }
    }
    // endregion
};

// The piece of work of this block, in a grid whose clusters each split one tile's K between their blocks.
template <int BLOCKS> __device__ inline u32 piece_of_cluster(u32 tiles) {
    return blockIdx.x % BLOCKS * tiles + blockIdx.x / BLOCKS;
}

}  // namespace wb
