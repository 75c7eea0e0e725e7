// Attention for a few queries of each sequence, whose time goes to reading K and V. The queries of all heads that
// share a head of K and V are the rows of one tile, and the keys are cut into shares, so that every SM reads.
// The consumers have 64 rows each. The last warp is the producer. From config.cuh:
//   In, Stored, Length   the types of the arrays, of a part's O, and of the lengths
//   DIM, TILE_N          the head dimension, rounded up to whole panels, and a step's keys
//   TileQ, TileK, TileV  the tiles in shared memory
//   STAGES, STAGE_BYTES  the ring
//   CONSUMERS, HEADROOM  the consumer warpgroups, and how far the row max may lag
//   EARLY_STEPS          the steps that a block asks L2 for while the previous kernel ends
#include "pieces.cuh"
#include "wgmma.cuh"

// Whether the registers have room for two steps' scores.
constexpr bool OVERLAP = CONSUMERS == 1 && DIM <= 128;

// `_HEADS` in few_queries.py. A tile has `tile_queries` queries of each of `tile_heads` heads: either all
// queries, or only one head.
struct Heads {
    int group, queries;  // `group` heads of Q share one of K and V
    int tile_heads, tile_queries;
    int causal;
};

// Blocks with the same share are neighbours. They run side by side, and read the same stretch of memory.
struct Block {
    int share, kv_head, first_head, first_query;
    int first_row, rows;  // in a sequence's result, which has a row for each head and query

    __device__ Block(const Problem& problem, const Heads& heads) {
        int index = blockIdx.x;
        auto take = [&](int count) { int own = index % count; return index /= count, own; };
        first_query = take(ceil_div(heads.queries, heads.tile_queries)) * heads.tile_queries;
        int in_group = take(ceil_div(heads.group, heads.tile_heads)) * heads.tile_heads;
        kv_head = take(problem.rows / heads.queries / heads.group);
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
    __device__ void prefetch(const Problem& problem) const {
        tma_prefetch_map(q), tma_prefetch_map(k), tma_prefetch_map(v);
        for (int i = block.share; i < min(problem.batch, 4 * problem.shares); i += problem.shares)
            prefetch_rows<TileQ>(q, {i, block.first_head}, block.first_query);
        for (int i = block.share * EARLY_STEPS; i < (block.share + 1) * EARLY_STEPS; ++i) {
            int key = i / problem.batch * TILE_N;
            if (key >= problem.capacity) break;
            prefetch_rows<TileK>(k, {i % problem.batch, block.kv_head}, key);
            prefetch_rows<TileK>(v, {i % problem.batch, block.kv_head}, key);
        }
    }
};

__device__ void consume(const Block& block, const Heads& heads, const Results& results) {
    Ring ring;
    Cursor<STAGES> read;
    DescriptorIterator<STAGES, STAGE_BYTES> k(TileK::descriptor(Ring::tile(0)));
    DescriptorIterator<STAGES, STAGE_BYTES> v(TileV::descriptor(Ring::tile(0) + TileK::BYTES));
    int own_row = 16 * warp_index();

    // The queries are a sequence's last tokens, so with a causal mask a row does not see this many keys at the end.
    int most_unseen = heads.causal ? heads.queries - 1 : 0;
    auto unseen = [&](int row) { return most_unseen - block.first_query - (own_row + row) % heads.tile_queries; };

    while (true) {
        ring.wait_full(read);
        int steps = uniform(Ring::piece(read.stage).steps);
        if (steps == 0) return;
        Piece piece = Ring::piece(read.stage);
        u32 queries[DIM / 16][4];
        load_queries<TileQ>(queries, Ring::tile(read.stage), own_row, block.rows);
        fence_proxy_async();  // Without it, TMA's next write to the stage can overtake these loads.
        __syncwarp();  // Every lane has read the piece before one gives the stage back.
        ring.release(read.stage);
        read.advance();

        float acc_o[DIM / 2] = {}, scores[TILE_N / 2];  // zeros for CUDA 12.8's sake, as in attention.cu
        u32 weights[TILE_N / 16][4];
        OnlineSoftmax<HEADROOM, In> softmax{piece.scale};

        // S = Q K^T, and O += P V.
        auto start_scores = [&] {
            ring.wait_full(read);
            k.reset(read.stage);
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < DIM; i += 16) wgmma<In>(scores, queries[i / 16], k.at(TileK::offset(0, i)), i > 0);
            wgmma_commit();
        };
        auto start_values = [&](u32 stage) {
            v.reset(stage);
            fence_operands(acc_o);
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < TILE_N; i += 16)
                wgmma<In, Major::MN>(acc_o, weights[i / 16], v.at(TileV::offset(0, i)), true);
            wgmma_commit();
        };
        auto finish_values = [&](u32 stage) {
            wgmma_wait<0>();
            fence_operands(acc_o);
            ring.release(stage);
        };

        // Softmax. Only steps at the two ends of a sequence have keys to hide.
        auto weigh = [&](int step) {
            fence_operands(scores);
            int key = piece.first_key + step * TILE_N, left = piece.keys - key;
            if (key < 0) mask(scores, [&](int, int column) { return column < -key; });
            if (left - TILE_N < most_unseen) mask_after(scores, [&](int row) { return left - 1 - unseen(row); });
            return softmax.weigh(scores);
        };

        // region: main-loop
        // With OVERLAP, a step's softmax runs beside the previous step's P V.
        start_scores();
        wgmma_wait<0>();
        weigh(0);
        to_operand<In>(weights, scores);
#pragma unroll 1
        for (int step = 1; step < steps; ++step) {
            u32 previous = read.stage;
            read.advance();
            if (!OVERLAP) start_values(previous), finish_values(previous);
            start_scores();
            if (OVERLAP) start_values(previous);
            wgmma_wait<OVERLAP>();
            bool moved = weigh(step);
            if (OVERLAP) finish_values(previous);
            if (moved) softmax.rescale(acc_o);
            to_operand<In>(weights, scores);
        }
        start_values(read.stage);
        finish_values(read.stage);
        read.advance();
        // endregion

        int end = block.first_row + block.rows;
        results.store(piece.sequence, piece.slot, block.first_row + own_row, end, 0, acc_o, softmax);
    }
}

extern "C" __global__ void __launch_bounds__(128 * CONSUMERS + 32, 1)
few_queries(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
            const __grid_constant__ TensorMap v, const Length* lengths, In* out, Stored* parts, float2* states,
            const Problem problem, const Heads heads) {
    Block block(problem, heads);
    Loader loader{q, k, v, heads, block};
    int warp = warp_index();
    if (warp == 0 && elect_one()) Ring().init(4 * CONSUMERS);  // each consumer warp releases
    if (warp == 1 && elect_one()) loader.prefetch(problem);
    if (warp == 2) Lengths{lengths, problem}.prefetch();
    __syncthreads();
    wait_for_previous_kernel();
    let_next_kernel_start();

    if (warp == 4 * CONSUMERS) produce({lengths, problem}, block.share, loader);
    else consume(block, heads, {out, parts, states, problem.rows});
}
