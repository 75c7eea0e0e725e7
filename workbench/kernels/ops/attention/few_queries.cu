// Attention for a few queries of each sequence, whose time goes to reading K and V. The queries of all heads that
// share a head of K and V are the rows of one tile, and the keys are cut into shares, so that every SM reads.
// Each consumer warpgroup has up to 64 of the rows. The last warpgroup is the producer. From config.cuh:
//   In, Length                              the types of the arrays and of the lengths
//   DIM, TILE_N                             the head dimension, rounded up to whole panels, and a step's keys
//   TileQ, TileK, TileV                     the tiles in shared memory
//   STAGES, STAGE_BYTES                     the ring
//   CONSUMERS, WARP_ROWS                    the consumer warpgroups, and the rows of each of their warps: 8 or 16
//   PRODUCER_REGISTERS, CONSUMER_REGISTERS  what a thread of each role owns
//   HEADROOM                                how far the row max may lag
#include "pieces.cuh"
#include "schedule.cuh"

// Whether the registers have room for a step's scores beside the previous step's weights.
constexpr bool OVERLAP = DIM <= 128;

// `_HEADS` in few_queries.py. A tile has `tile_queries` queries of each of `tile_heads` heads: either all
// queries, or only one head.
struct Heads {
    Divisor query_tiles, head_tiles, kv_heads;  // the blocks of a share, from the innermost count
    int group, queries;                         // `group` heads of Q share one of K and V
    int tile_heads, tile_queries;
    int causal;
    int early_steps;  // that a block asks L2 for while the previous kernel ends
};

// Blocks with the same share are neighbours. They run side by side, and read the same stretch of memory.
struct Block {
    int share, kv_head, first_head, first_query;
    int first_row, rows;  // in a sequence's result, which has a row for each head and query

    __device__ explicit Block(const Heads& heads) {
        u32 index = blockIdx.x;
        auto take = [&](const Divisor& count) { u32 own = index; return index = count.take_from(own), int(own); };
        first_query = take(heads.query_tiles) * heads.tile_queries;
        int in_group = take(heads.head_tiles) * heads.tile_heads;
        kv_head = take(heads.kv_heads);
        share = index;
        first_head = kv_head * heads.group + in_group;
        first_row = first_head * heads.queries + first_query;
        rows = min(heads.tile_heads, heads.group - in_group) * min(heads.tile_queries, heads.queries - first_query);
    }
};

// Ask L2 for a box of each panel. It is a hint, which changes no value that anyone reads.
template <class Tile> __device__ void prefetch_rows(const TensorMap& map, Head from, int row) {
#pragma unroll
    for (int panel = 0; panel < Tile::INNER / Tile::PANEL; ++panel)
        asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global.L2::cache_hint [%0, {%1, %2, %3, %4}], %5;"
                     :: "l"(&map), "r"(panel * Tile::PANEL), "r"(row), "r"(from.head), "r"(from.batch),
                        "l"(evict_first()) : "memory");
}

struct Loader {
    const TensorMap &q, &k, &v;
    const Heads& heads;
    const Block& block;

    __device__ bool can_load(const Piece&) const { return true; }
    __device__ u32 query_bytes() const { return heads.tile_heads * heads.tile_queries * DIM * sizeof(In); }

    __device__ void load_queries(u32 tile, int sequence, u32 barrier) const {
        load_rows<TileQ>(tile, q, {sequence, block.first_head}, block.first_query, barrier);
    }

    __device__ void load_step(u32 tile, const Piece& piece, int step, u32 barrier) const {
        int key = piece.first_key + step * TILE_N;
        stream_rows<TileK>(tile, k, {piece.sequence, block.kv_head}, key, barrier);
        stream_rows<TileK>(tile + TileK::BYTES, v, {piece.sequence, block.kv_head}, key, barrier);
    }

    // The lengths may not be read yet, so no block knows its share. But one will want each sequence's first keys.
    // So a block asks for those of a sequence near its share, or for the next ones if other shares have that sequence.
    __device__ void prefetch(const Problem& problem) const {
        tma_prefetch_map(q), tma_prefetch_map(k), tma_prefetch_map(v);
        u32 place = u32(block.share) * problem.batch;
        int sequence = place / problem.shares, first = place % problem.shares / problem.batch * heads.early_steps;
        if (block.share > 0 && problem.batch >= 2 * problem.shares) ++sequence;  // the first that begins in the share
        prefetch_rows<TileQ>(q, {sequence, block.first_head}, block.first_query);
        for (int step = first; step < first + heads.early_steps && step * TILE_N < problem.capacity; ++step) {
            prefetch_rows<TileK>(k, {sequence, block.kv_head}, step * TILE_N);
            prefetch_rows<TileK>(v, {sequence, block.kv_head}, step * TILE_N);
        }
    }
};

__device__ void consume(const Block& block, const Heads& heads, const Results& results) {
    Ring ring;
    Cursor<STAGES> read;
    DescriptorIterator<STAGES, STAGE_BYTES> k(TileK::descriptor(Ring::tile(0)));
    DescriptorIterator<STAGES, STAGE_BYTES> v(TileV::descriptor(Ring::tile(0) + TileK::BYTES));
    int warp = warp_index(), own_row = WARP_ROWS * warp, end = min(block.rows, own_row + WARP_ROWS);

    // Two consumers start their products in turn, as with attention.cu's PINGPONG.
    auto take_turn = [&] { if (CONSUMERS > 1) named_barrier_sync(1 + warp / 4, 256); };
    auto pass_turn = [&] { if (CONSUMERS > 1) named_barrier_arrive(2 - warp / 4, 256); };
    if (warp >= 4) pass_turn();

    // The queries are a sequence's last tokens, so with a causal mask a row does not see this many keys at the end.
    int most_unseen = heads.causal ? heads.queries - 1 : 0;
    auto unseen = [&](int row) { return most_unseen - block.first_query - (own_row + row) % heads.tile_queries; };

    while (true) {
        ring.wait_full(read);
        int steps = uniform(Ring::piece(read.stage).steps);
        if (steps == 0) break;
        Piece piece = Ring::piece(read.stage);
        u32 queries[DIM / 16][4];
        load_queries<TileQ>(queries, Ring::tile(read.stage), own_row, end);
        fence_proxy_async();  // Without it, TMA's next write to the stage can overtake these loads.
        ring.release(read.stage);
        read.advance();

        float acc_o[DIM / 2] = {}, scores[TILE_N / 2];  // zeros for CUDA 12.8's sake, as in attention.cu
        u32 weights[TILE_N / 16][4];
        OnlineSoftmax<HEADROOM, In> softmax{piece.scale};

        // Start S = Q K^T.
        auto start_qk = [&] {
            ring.wait_full(read);
            take_turn();
            k.reset(read.stage);
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < DIM; i += 16) wgmma<In>(scores, queries[i / 16], k.at(TileK::offset(0, i)), i > 0);
            wgmma_commit();
        };
        auto finish_pv = [&](u32 stage) {
            wgmma_wait<0>();
            fence_operands(acc_o);
            ring.release(stage);
        };

        // Only steps at the two ends of a sequence have keys to hide.
        auto follow_max = [&](int step) {
            fence_operands(scores);
            int key = piece.first_key + step * TILE_N, left = piece.keys - key;
            if (key < 0) mask(scores, [&](int, int column) { return column < -key; });
            if (left - TILE_N < most_unseen) mask_after(scores, [&](int row) { return left - 1 - unseen(row); });

            // A warp of 8 rows has no lower rows. Once their scores are constants, their half of softmax compiles away.
#pragma unroll
            for (int i = 0; i < TILE_N / 2; ++i) scores[i] = 8 * half_of(i) < WARP_ROWS ? scores[i] : 0;
            return softmax.follow_max(scores);
        };

        // region: main-loop
        // With OVERLAP, the search for a step's row max runs beside the previous step's P V.
        start_qk();
        pass_turn();
        wgmma_wait<0>();
        follow_max(0);
        softmax.exponentiate(scores);
        to_operand<In>(weights, scores);
#pragma unroll 1
        for (int step = 1; step < steps; ++step) {
            u32 previous = read.stage;
            read.advance();
            if (!OVERLAP) start_pv(acc_o, weights, v, previous), finish_pv(previous);
            start_qk();
            if (OVERLAP) start_pv(acc_o, weights, v, previous);
            pass_turn();
            wgmma_wait<OVERLAP>();
            bool moved = follow_max(step);
            if (OVERLAP) finish_pv(previous);
            if (moved) softmax.rescale(acc_o);
            softmax.exponentiate(scores);
            to_operand<In>(weights, scores);
        }
        start_pv(acc_o, weights, v, read.stage);
        finish_pv(read.stage);
        read.advance();
        // endregion

        int row = block.first_row + own_row;
        results.store<WARP_ROWS>(piece.sequence, piece.slot, row, block.first_row + end, 0, acc_o, softmax);
    }
    if (warp < 4) take_turn();  // the last that was passed
}

// A block starts with no more registers than its roles need together, which leaves the rest to the merge's blocks.
extern "C" __global__ void __maxnreg__((CONSUMERS * CONSUMER_REGISTERS + PRODUCER_REGISTERS) / (CONSUMERS + 1))
few_queries(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
            const __grid_constant__ TensorMap v, const Length* lengths, In* out, In* parts, float2* states,
            const Problem problem, const Heads heads) {
    Block block(heads);
    Loader loader{q, k, v, heads, block};
    int warp = warp_index();
    if (warp == 0 && elect_one()) Ring().init(128 * CONSUMERS);
    if (warp == 1 && elect_one()) loader.prefetch(problem);
    if (warp == 2) Lengths{lengths, problem}.prefetch();
    __syncthreads();

    if (warp < 4 * CONSUMERS) {
        take_registers<CONSUMER_REGISTERS>();
        wait_for_previous_kernel();
        let_next_kernel_start();
        consume(block, heads, {out, parts, states, problem.rows});
    } else {
        give_up_registers<PRODUCER_REGISTERS>();
        wait_for_previous_kernel();
        let_next_kernel_start();
        if (warp == 4 * CONSUMERS) produce({lengths, problem}, block.share, loader);
    }
}
