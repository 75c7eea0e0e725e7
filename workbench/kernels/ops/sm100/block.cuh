// A block of Blackwell's GEMM has three roles. One thread loads stages by TMA. One thread multiplies them into tensor
// memory. Four warps read the finished sums and store them. Two rings join the roles: the stages, and the accumulators.
// In a pair, each block loads its own rows of A and half of B, and the leader's thread multiplies for both.
// From config.cuh:
//   TileA, TileB, TILE_N                   the tiles that a block loads, and the columns of its result
//   STAGES, STAGE_BYTES, B_OFFSET          the ring's length, a stage's size, and where in one B starts
//   EXPECTED_BYTES, BARRIERS_OFFSET        what TMA counts for one block's stage, and where the barriers lie
//   CLUSTER_M, ACCUMULATORS, TMEM_COLUMNS  the blocks that multiply together, their accumulators, and their allocation
//   INSTRUCTION                            the instruction descriptor
//   SCALES                                 a row's scales for each product, or 0 if the operands have none
//   A_SCALES_OFFSET, B_SCALES_OFFSET       where in a stage the scales lie
#pragma once
#include "persistent.cuh"
#include "tcgen05.cuh"

constexpr int BLOCKS = CLUSTER_M, PRODUCER_WARP = 0, MMA_WARP = 1, FIRST_EPILOGUE_WARP = 4;

// A stage has 128 bytes of each row, and a product takes 32 of them. DEPTH counts them in the tiles' own elements.
constexpr int PRODUCTS = 4, DEPTH = TileA::K_MAJOR ? TileA::INNER : TileA::OUTER;

// region: rings
struct Rings {
    Pipeline<STAGES> stages{dynamic_shared() + BARRIERS_OFFSET};
    Pipeline<ACCUMULATORS> accumulators{stages.barriers + Pipeline<STAGES>::BYTES};
    u32 slot = accumulators.barriers + Pipeline<ACCUMULATORS>::BYTES;  // where the allocation's address is written

    // One commit empties a stage. An accumulator is empty when the four warps of each block have read it.
    __device__ void init() const { stages.init(1), accumulators.init(4 * BLOCKS); }
};
// endregion

// region: load-stage
template <class Map> __device__ inline decltype(auto) counted_by_leader(const Map& map) {
    if constexpr (BLOCKS == 2) return ForPair<Map>{map};
    else return map;
}

// Only the leader waits for a stage, so its barrier expects the bytes of both blocks.
template <class Map>
__device__ inline void load_tiles(const Rings& rings, Cursor<STAGES> at, const Map& a, const Map& b, int rank,
                                  int row, int column, int step) {
    u32 stage = dynamic_shared() + at.stage * STAGE_BYTES, full = rings.stages.full(at.stage);
    if (rank == 0) rings.stages.expect(at, BLOCKS * EXPECTED_BYTES);
    TileA::load(stage, counted_by_leader(a), row, step * DEPTH, full);
    TileB::load(stage + B_OFFSET, counted_by_leader(b), column + rank * TILE_N / BLOCKS, step * DEPTH, full);
}
// endregion

// region: copy-scales
// A stage has SCALES tiles of 128 x 4 scales along K, for each 128 rows. Each takes 4 columns, after the accumulators.
// One set of columns serves every stage. As in CUTLASS, that counts on a copy not overtaking the products before it.
constexpr int B_TILES = TILE_N / 128, A_SCALES = ACCUMULATORS * TILE_N, B_SCALES = A_SCALES + 4 * SCALES;

__device__ inline void copy_scales(u32 tmem, u32 stage) {
#pragma unroll
    for (int k = 0; k < SCALES; ++k) {
        tmem_copy_scales<BLOCKS>(tmem + A_SCALES + 4 * k, stage + A_SCALES_OFFSET + 512 * k);
#pragma unroll
        for (int n = 0; n < B_TILES; ++n)
            tmem_copy_scales<BLOCKS>(tmem + B_SCALES + 4 * (k * B_TILES + n),
                                     stage + B_SCALES_OFFSET + 512 * (n * SCALES + k));
    }
}
// endregion

// region: multiply-stage
// The first product of a tile overwrites the accumulator, so nobody has to clear it.
__device__ inline void multiply_stage(u32 tmem, u32 accumulator, u32 stage, bool accumulate) {
    copy_scales(tmem, stage);
#pragma unroll
    for (int i = 0; i < PRODUCTS; ++i) {
        u64 a = tcgen05_descriptor(TileA::descriptor(stage + TileA::offset(0, i * DEPTH / PRODUCTS)));
        u64 b = tcgen05_descriptor(TileB::descriptor(stage + B_OFFSET + TileB::offset(0, i * DEPTH / PRODUCTS)));
        if constexpr (SCALES == 0) {
            tcgen05_mma<BLOCKS>(accumulator, a, b, INSTRUCTION, accumulate || i > 0);
        } else {
            int k = i * SCALES / 4, byte = i * SCALES % 4;  // a cell holds four scales of one row
            tcgen05_mma_scaled<ScaledKind(SCALES), BLOCKS>(accumulator, a, b, with_scale_byte(INSTRUCTION, byte),
                                                           tmem + A_SCALES + 4 * k, tmem + B_SCALES + 4 * k * B_TILES,
                                                           accumulate || i > 0);
        }
    }
}
// endregion

// region: multiply
// This thread never waits for a product. Its commits make the tensor core tell the other roles.
__device__ inline void multiply(const Rings& rings, const TileScheduler& tiles, u32 tmem) {
    Cursor<STAGES> read;
    Cursor<ACCUMULATORS> sums;
    for (int index = tiles.first; index < tiles.schedule.count; index += tiles.stride, sums.advance()) {
        rings.accumulators.wait_empty(sums);
#pragma unroll 1
        for (int step = 0; step < tiles.schedule.steps; ++step, read.advance()) {
            rings.stages.wait_full(read);
            tcgen05_fence_after();
            multiply_stage(tmem, tmem + sums.stage * TILE_N, dynamic_shared() + read.stage * STAGE_BYTES, step > 0);
            tcgen05_commit<BLOCKS>(rings.stages.empty(read.stage));
        }
        tcgen05_commit<BLOCKS>(rings.accumulators.full(sums.stage));
    }
}
// endregion

// region: epilogue
// A warp reads its 32 rows in pieces of 16 rows by PIECE columns, and gives each to `store(work, row, column, sums)`.
constexpr int PIECE = 64;

template <class Store>
__device__ inline void drain(const Rings& rings, const TileScheduler& tiles, u32 tmem, Store store) {
    Cursor<ACCUMULATORS> sums;
    for (int index = tiles.first; index < tiles.schedule.count; index += tiles.stride, sums.advance()) {
        Work work = tiles.schedule.at(index);
        rings.accumulators.wait_full(sums);
        tcgen05_fence_after();
#pragma unroll 1
        for (int piece = 0; piece < 2 * TILE_N / PIECE; ++piece) {
            int lane = tmem_first_lane() + piece % 2 * 16, column = piece / 2 * PIECE;
            u32 address = tmem + tmem_offset(lane, sums.stage * TILE_N + column);
            float accum[PIECE / 2];
            tmem_load_fragments(accum, address), tmem_load_fragments(accum + 16, address + 32);
            tmem_wait_loads();
            store(work, tiles.row(work) + lane, tiles.column(work) + column, accum);
        }
        tcgen05_fence_before();
        __syncwarp();
        if (BLOCKS == 1) rings.accumulators.release(sums.stage);
        else rings.accumulators.release(sums.stage, 0b01);  // to the leader
    }
}
// endregion

// Every thread of the block, or of the pair, hands its tensor memory to every other.
__device__ inline void meet() {
    __syncwarp();
    tcgen05_fence_before();
    if (BLOCKS == 2) cluster_sync();
    else __syncthreads();
    tcgen05_fence_after();
}

// region: roles
// `load(rings, at, work, step)` starts the loads of one stage.
template <class Load, class Store> __device__ inline void run_block(const TileScheduler& tiles, Load load, Store store) {
    Rings rings;
    int warp = prologue([&] { rings.init(); }, nullptr, meet);
    if (warp == MMA_WARP) tmem_allocate<BLOCKS>(rings.slot, TMEM_COLUMNS), tmem_relinquish<BLOCKS>();
    meet();
    u32 tmem = *shared_pointer<u32>(rings.slot);

    if (warp == PRODUCER_WARP) {
        if (elect_one()) produce(rings.stages, tiles, [&](auto... where) { load(rings, where...); });
    } else if (warp == MMA_WARP) {
        if (elect_one() && tiles.cluster.m == 0) multiply(rings, tiles, tmem);
    } else if (warp >= FIRST_EPILOGUE_WARP) {
        drain(rings, tiles, tmem, store);
    }

    meet();
    if (warp == MMA_WARP) tmem_free<BLOCKS>(tmem, TMEM_COLUMNS);
}
// endregion
