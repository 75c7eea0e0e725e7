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

// Write four floats to the shared memory of block `rank`, and count their bytes on its barrier.
__device__ inline void send_to_block(u32 rank, u32 address, const float* four, u32 barrier) {
    asm volatile("{ .reg .b32 to, bar;\n"
                 "mapa.shared::cluster.u32 to, %0, %2;\n"
                 "mapa.shared::cluster.u32 bar, %1, %2;\n"
                 "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [bar]; }"
                 :: "r"(address), "r"(barrier), "r"(rank), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])
                 : "memory");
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

// region: cluster-sum
// The same for a kernel that goes on to store from its accumulators. Each warp's rows belong to one block. The warps
// of the other blocks send it their registers, lane to lane, through its stages' memory.
template <int BLOCKS, int WARPS, int COUNT> struct ClusterSum {
    static constexpr int WARP_BYTES = COUNT * 32 * 4;
    u32 barriers;

    __device__ u32 ready() const { return barriers; }       // no warp of the cluster reads its stages any more
    __device__ u32 landed() const { return barriers + 8; }  // all that this block adds has come

    // By one thread, before `fence_mbarrier_init`.
    __device__ void init() const {
        mbarrier_init(ready(), BLOCKS * WARPS);
        mbarrier_init(landed(), 1);
        int owned = (WARPS + BLOCKS - 1 - cluster_rank()) / BLOCKS;
        mbarrier_arrive_expect(landed(), owned * (BLOCKS - 1) * WARP_BYTES);
    }

    // Returns whether this warp now has the whole sum.
    __device__ bool add(float* accum, int warp) const {
        __syncwarp();
        if (lane_index() < BLOCKS) mbarrier_arrive_in(lane_index(), ready());
        mbarrier_wait(ready(), 0);
        int owner = warp % BLOCKS, behind = (cluster_rank() + BLOCKS - owner) % BLOCKS;
        u32 slots = dynamic_shared() + warp / BLOCKS * (BLOCKS - 1) * WARP_BYTES + 16 * lane_index();
        if (behind) {
#pragma unroll
            for (int i = 0; i < COUNT; i += 4)
                send_to_block(owner, slots + (behind - 1) * WARP_BYTES + 128 * i, accum + i, landed());
            return false;
        }
        mbarrier_wait(landed(), 0);
#pragma unroll 1
        for (int slot = 0; slot < BLOCKS - 1; ++slot) {
#pragma unroll
            for (int i = 0; i < COUNT; i += 4) {
                float4 part = *shared_pointer<float4>(slots + slot * WARP_BYTES + 128 * i);
                accum[i] += part.x, accum[i + 1] += part.y, accum[i + 2] += part.z, accum[i + 3] += part.w;
            }
        }
        return true;
    }
};
// endregion

// The piece of work of this block, in a grid whose clusters each split one tile's K between their blocks.
template <int BLOCKS> __device__ inline u32 piece_of_cluster(u32 tiles) {
    return blockIdx.x % BLOCKS * tiles + blockIdx.x / BLOCKS;
}

}  // namespace wb
