// One new token of each sequence attends to its cache of latents. A key is a row of 576 elements, and its value is
// the first 512 of them, so one tile in shared memory is both K and V. All heads share it: they are the rows of Q.
// Warpgroup 0 is the producer. Warpgroup 1, the scorer, keeps Q in its registers, which leaves shared memory room for a
// third stage. It makes the weights P, and 64 columns of O. Warpgroup 2, its helper, makes the other 448.
// From config.cuh:
//   In, Length           the types of the arrays and of the lengths
//   DIM, VALUE_DIM       the elements of a key and of a value
//   TILE_N               a step's keys
//   TileK, TileV         a stage, as Q or K and as V
//   STAGES, STAGE_BYTES  the ring
//   Q_ROWS, HEADROOM     the rows of Q to load, and how far the row max may lag
//   CLUSTER              the blocks that load each tile together, for 64 heads each
//   PAGED, PAGE_STEPS    whether the cache is in pages, and the steps of one
#include "cluster.cuh"
#include "pieces.cuh"

// The columns of O that each warpgroup has. The helper's take two wgmmas, since one has at most 256.
constexpr int LEFT = 256, MIDDLE = 192, RIGHT = VALUE_DIM - LEFT - MIDDLE;

// The last 64 columns of a key are no part of its value. Once the scores are made, P takes their place in the stage.
constexpr u32 WEIGHTS_OFFSET = TileK::offset(0, VALUE_DIM);

// What the scorer hands over with P.
struct Handover {
    u64 done[STAGES];            // mbarriers: the scorer has finished with a stage
    float2 factors[STAGES][32];  // for a quad's two rows of O: to rescale them by, before P V
    float2 sums[STAGES][32];     // and to divide them by, after a piece's last step

    __device__ u32 barrier(u32 stage) const { return shared_address(done + stage); }
    __device__ static int quad() { return threadIdx.x % 128 / 4; }
};
__shared__ Handover handover;

// Row i of the table lists the pages of sequence i.
struct PageTable {
    i64 row_stride, column_stride;
    int pages;
};

struct Loader {
    const TensorMap &q, &cache;
    const int* entries;
    const PageTable& table;
    int first_head;

    // Where a step lies: in which matrix of the cache, and from which row. With pages, each matrix is one step long.
    // The order of the keys does not matter, so the step that starts before key 0 takes the last, partly filled one.
    struct Place {
        Head matrix;
        int row;
    };
    __device__ Place place(const Piece& piece, int step) const {
        int key = piece.first_key + step * TILE_N;
        if constexpr (!PAGED) {
            return {{piece.sequence, 0}, key};
        } else {
            if (piece.keys == 0) return {{0, 0}, key};
            u32 index = u32(key < 0 ? piece.keys - 1 : key) / TILE_N;
            int page = entries[piece.sequence * table.row_stride + index / PAGE_STEPS * table.column_stride];
            return {{page, int(index % PAGE_STEPS)}, min(key, 0)};
        }
    }

    // This also brings the piece's entries into L1.
    __device__ bool can_load(const Piece& piece) const {
        if (!PAGED || piece.keys == 0) return true;
        bool inside = true;
#pragma unroll 1
        for (int step = lane_index(); step < piece.steps; step += 32)
            inside &= u32(place(piece, step).matrix.batch) < table.pages;
        return __all_sync(0xffffffff, inside);
    }

    __device__ u32 query_bytes() const { return Q_ROWS * DIM * sizeof(In); }

    __device__ void load_queries(u32 tile, int sequence, u32 barrier) const {
        load_rows<TileK>(tile, q, {sequence, 0}, first_head, barrier);
    }

    __device__ void load_step(u32 tile, const Piece& piece, int step, u32 barrier) const {
        auto [matrix, row] = place(piece, step);
        stream_rows<TileK, CLUSTER>(tile, cache, matrix, row, barrier, CLUSTER > 1 ? cluster_rank() : 0);
    }
};

// The scorer writes 16 rows by 16 columns of an A operand to a tile.
__device__ void store_operand(u32 tile, int row, int column, const u32 (&operand)[4]) {
    stmatrix_x4(TileK::address(tile, row + lane_index() % 16, column + lane_index() / 16 * 8), operand);
}

// In a cluster, a stage is refilled only when all blocks have read it. The others hear from one lane of each warp.
__device__ void release(u32 stage) {
    Ring().release(stage);
    if (CLUSTER > 1) __syncwarp(), Ring().release(stage, (1 << CLUSTER) - 1 - (1 << cluster_rank()));
}

__device__ void score(int first_head, const Results& results) {
    Ring ring;
    Cursor<STAGES> read;
    int own_row = warp_index() % 4 * 16, rows = results.rows - first_head;
    u32 rotary_tile = Ring::tile(STAGES);
    DescriptorIterator<1, 0> rotary(TileK::descriptor(rotary_tile));
    DescriptorIterator<STAGES, STAGE_BYTES> k(TileK::descriptor(Ring::tile(0)));
    DescriptorIterator<STAGES, STAGE_BYTES> v(TileV::descriptor(Ring::tile(0) + TileV::offset(LEFT + MIDDLE, 0)));
    auto hand_over = [&](u32 stage) { mbarrier_arrive(handover.barrier(stage)); };

    while (true) {
        ring.wait_full(read);
        int steps = uniform(Ring::piece(read.stage).steps);
        if (steps == 0) return hand_over(read.stage), release(read.stage);
        const Piece& piece = Ring::piece(read.stage);
        int padding = -uniform(piece.first_key), sequence = uniform(piece.sequence), slot = uniform(piece.slot);
        OnlineSoftmax<HEADROOM, In> softmax{piece.scale};
        hand_over(read.stage);

        // Q's last 64 columns do not fit in the registers, so they move to a tile of their own.
        u32 queries[VALUE_DIM / 16][4], rest[(DIM - VALUE_DIM) / 16][4];
        load_queries<TileK>(rest, Ring::tile(read.stage) + WEIGHTS_OFFSET, own_row, rows);
#pragma unroll
        for (int i = 0; i < DIM - VALUE_DIM; i += 16) store_operand(rotary_tile, own_row, i, rest[i / 16]);
        load_queries<TileK>(queries, Ring::tile(read.stage), own_row, rows);
        fence_proxy_async();  // The stores come before wgmma's reads, and the loads before TMA's next write.
        release(read.stage);
        read.advance();
        named_barrier_sync(1, 128);
        float acc_o[RIGHT / 2] = {};

        // region: main-loop
#pragma unroll 1
        for (int step = 0; step < steps; ++step, read.advance()) {
            // S = Q K^T, over all 576 elements. Q's first 512 are in registers.
            float scores[TILE_N / 2];
            read.stage = uniform(read.stage);
            ring.wait_full(read);
            k.reset(read.stage);
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < VALUE_DIM; i += 16)
                wgmma<In>(scores, queries[i / 16], k.at(TileK::offset(0, i)), i > 0);
#pragma unroll
            for (int i = VALUE_DIM; i < DIM; i += 16)
                wgmma<In>(scores, rotary.at(TileK::offset(0, i - VALUE_DIM)), k.at(TileK::offset(0, i)), true);
            wgmma_commit();

            // The helper gets the previous step only now, so that its products run beside this step's softmax.
            if (step > 0) hand_over(read.stage ? read.stage - 1 : STAGES - 1);
            wgmma_wait<0>();
            fence_operands(scores);

            // Softmax. A sequence's first step starts before key 0.
            if (padding > 0) mask(scores, [&](int, int column) { return column < padding; });
            padding = 0;
            float2 factors{1, 1};
            if (softmax.weigh(scores) && step > 0) {
                softmax.rescale(acc_o);
                factors = {softmax.row_scale[0], softmax.row_scale[1]};
            }
            if (accum_column(0) == 0) handover.factors[read.stage][Handover::quad()] = factors;

            // P goes into the stage, once all four warps have read K.
            u32 weights[TILE_N / 16][4];
            to_operand<In>(weights, scores);
            named_barrier_sync(1, 128);
#pragma unroll
            for (int i = 0; i < TILE_N; i += 16)
                store_operand(Ring::tile(read.stage) + WEIGHTS_OFFSET, own_row, i, weights[i / 16]);
            fence_proxy_async();
            if (step == steps - 1) {
                float2 sums{softmax.whole_row_sum(0), softmax.whole_row_sum(1)};
                if (accum_column(0) == 0) handover.sums[read.stage][Handover::quad()] = sums;
            }

            // O += P V, from the same bytes as K under another descriptor.
            start_pv(acc_o, weights, v, read.stage);
            if (step == steps - 1) hand_over(read.stage);
            wgmma_wait<0>();
            fence_operands(acc_o);
            release(read.stage);
        }
        // endregion
        results.store<16>(sequence, slot, first_head + own_row, results.rows, LEFT + MIDDLE, acc_o, softmax);
        __syncwarp();  // unless ptxas knows that the lanes are together again, it runs out of registers
    }
}

__device__ void help(int first_head, int heads, const TensorMap& out, const TensorMap& parts) {
    Cursor<STAGES> read;
    int warp = warp_index() % 4, head = first_head + warp * 16;
    DescriptorIterator<STAGES, STAGE_BYTES> p(TileK::descriptor(Ring::tile(0) + WEIGHTS_OFFSET));
    DescriptorIterator<STAGES, STAGE_BYTES> v(TileV::descriptor(Ring::tile(0)));

    for (;; release(read.stage), read.advance()) {
        mbarrier_wait(handover.barrier(read.stage), read.parity);
        int steps = uniform(Ring::piece(read.stage).steps);
        if (steps == 0) return release(read.stage);
        const Piece& piece = Ring::piece(read.stage);
        bool whole = uniform(piece.slot) == Piece::WHOLE;
        int layer = uniform(whole ? piece.sequence : piece.slot);
        float left[LEFT / 2] = {}, middle[MIDDLE / 2] = {};

#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            release(read.stage);
            read.advance();
            mbarrier_wait(handover.barrier(read.stage), read.parity);
            float2 factors = handover.factors[read.stage][Handover::quad()];
            if (__any_sync(0xffffffff, factors.x != 1 || factors.y != 1)) {
                OnlineSoftmax<HEADROOM> moved;
                moved.row_scale[0] = factors.x, moved.row_scale[1] = factors.y;
                moved.rescale(left), moved.rescale(middle);
            }

            p.reset(read.stage);
            v.reset(read.stage);
            fence_operands(left), fence_operands(middle);
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < TILE_N; i += 16) {
                u64 weights = p.at(TileK::offset(0, i));
                wgmma<In, Major::K, Major::MN>(left, weights, v.at(TileV::offset(0, i)), true);
                wgmma<In, Major::K, Major::MN>(middle, weights, v.at(TileV::offset(LEFT, i)), true);
            }
            wgmma_commit();
            wgmma_wait<0>();
            fence_operands(left), fence_operands(middle);
        }

        // O leaves through the last stage, once all four warps have read these columns of V.
        named_barrier_sync(2, 128);
        if (head >= heads) continue;
        using Staging = StagedStore<In, (LEFT + MIDDLE) / 64, true>;
        Matrix<In> to{};
        to.layer = layer;
        const TensorMap& map = whole ? out : parts;
        Staging staging{map, map, Ring::tile(read.stage) + warp * Staging::WARP_BYTES};
        float2 sums = handover.sums[read.stage][Handover::quad()];
        staging.store<LEFT>(to, head, 0, normalized(left, sums.x, sums.y));
        staging.store<MIDDLE>(to, head, LEFT, normalized(middle, sums.x, sums.y));
        staging.finish();
    }
}

extern "C" __global__ void __launch_bounds__(384, 1)
mla_decode(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap cache,
           const __grid_constant__ TensorMap out_map, const __grid_constant__ TensorMap parts_map,
           const Length* lengths, In* out, In* parts, float2* states, const int* entries, const Problem problem,
           const PageTable table) {
    // Blocks with the same share are neighbours, so that they share its loads, or at least find them in L2.
    int warp = warp_index(), share = blockIdx.x / problem.groups, first_head = blockIdx.x % problem.groups * 64;
    if (warp == 0 && elect_one()) {
        for (int stage = 0; stage < STAGES; ++stage) mbarrier_init(handover.barrier(stage), 128);
        Ring().init(256 + 8 * (CLUSTER - 1));  // the scorer's and the helper's lanes, and their warps in other blocks
    }
    if (warp == 1 && elect_one())
        tma_prefetch_map(cache), tma_prefetch_map(q), tma_prefetch_map(out_map), tma_prefetch_map(parts_map);
    if (warp == 2) Lengths{lengths, problem}.prefetch();
    if (CLUSTER > 1) cluster_sync_relaxed();
    else __syncthreads();
    wait_for_previous_kernel();
    let_next_kernel_start();

    // The three roles use all 504 registers that three threads started with.
    if (warp < 4) {
        give_up_registers<24>();
        if (warp > 0) return;
        auto end = produce({lengths, problem}, share, Loader{q, cache, entries, table, first_head});
        if (CLUSTER > 1) Ring().drain(end);
    } else if (warp < 8) {
        take_registers<224>();
        score(first_head, {out, parts, states, problem.rows});
    } else {
        take_registers<256>();
        help(first_head, problem.rows, out_map, parts_map);
    }
}
