// softmax(Q K^T * scale) V in one kernel. A block takes TILE_M queries of one head at a time, and walks over the keys
// in steps of TILE_N. Warpgroup 0 is the producer. The others are consumers, with 64 queries each: their scores,
// weights and output never leave the registers. From config.cuh:
//   In, DIM                                    the arrays' type, and the head dimension
//   TILE_M, TILE_N                             a tile's queries, and a step's keys
//   TileQ, TileK, TileV                        their tiles in shared memory
//   THREADS, CONSUMERS                         a block's threads, and its consumer warpgroups
//   STAGES, Q_STAGES, STAGING_BUFFERS          the tiles of K or V, the tiles of Q, and a warp's buffers for O
//   Q_OFFSET, STAGING_OFFSET, BARRIERS_OFFSET  where the parts after K and V lie
//   CAUSAL, HEADROOM                           whether to hide later keys, and how far the row max may lag
//   Q_IN_REGISTERS, PINGPONG, OVERLAP          AttentionConfig's options of these names
#include "heads.cuh"
#include "roles.cuh"
#include "schedule.cuh"
#include "softmax.cuh"

struct Problem {
    Divisor heads, group;  // query heads in all, and for each head of K and V
    int queries, keys;
    float scale;           // of the logits, times log2(e)
};

// region: tiles
// TILE_M queries of one head. `layer` counts heads through the whole batch. No steps means that there is no such tile.
struct Tile {
    int layer, first_query, steps;
};

// The blocks stay, and take one tile in each round. Causal tiles differ in length. To even out the work, long ones
// come first, and every other round takes the blocks in reverse.
__device__ Tile tile_of(int round, const Schedule& schedule, const Problem& problem) {
    int index = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (index >= schedule.count) return {};
    Work work = schedule.at(index);
    int first = (schedule.columns - 1 - work.n) * TILE_M;
    int keys = CAUSAL ? min(min(first + TILE_M, problem.queries), problem.keys) : problem.keys;
    return {work.m, first, ceil_div(keys, TILE_N)};
}
// endregion

// Tiles of Q have a ring of their own. Those of K and V share one, in the order of their use: K0, K1, V0, K2, V1...
struct Rings {
    Pipeline<Q_STAGES> q{dynamic_shared() + BARRIERS_OFFSET};
    Pipeline<STAGES> kv{dynamic_shared() + BARRIERS_OFFSET + Pipeline<Q_STAGES>::BYTES};

    __device__ static u32 q_tile(u32 stage) { return dynamic_shared() + Q_OFFSET + stage * TileQ::BYTES; }
    __device__ static u32 kv_tile(u32 stage) { return dynamic_shared() + stage * TileK::BYTES; }
};

// region: producer
__device__ void produce(const Schedule& schedule, const Problem& problem, const TensorMap& q, const TensorMap& k,
                        const TensorMap& v) {
    Rings rings;
    Cursor<Q_STAGES> write_q;
    Cursor<STAGES> write;
    auto load = [&](const TensorMap& map, Head head, int step) {  // K and V lie alike: a row for each key
        rings.kv.wait_empty(write);
        u32 barrier = rings.kv.expect(write, TileK::BYTES);
        load_rows<TileK>(Rings::kv_tile(write.stage), map, head, step * TILE_N, barrier);
        write.advance();
    };

    Head late_head;  // V runs one step behind K, from one tile into the next too
    int late_step = -1;
    Tile tile;
    for (int round = 0; (tile = tile_of(round, schedule, problem)).steps; ++round, write_q.advance()) {
        u32 head = tile.layer;
        int batch = problem.heads.take_from(head);
        rings.q.wait_empty(write_q);
        u32 barrier = rings.q.expect(write_q, TileQ::BYTES);
        load_rows<TileQ>(Rings::q_tile(write_q.stage), q, {batch, int(head)}, tile.first_query, barrier);

        Head kv_head{batch, int(problem.group.take_from(head))};
#pragma unroll 1
        for (int step = 0; step < tile.steps; ++step) {
            load(k, kv_head, step);
            if (late_step >= 0) load(v, late_head, late_step);
            late_head = kv_head, late_step = step;
        }
    }
    load(v, late_head, late_step);
}
// endregion

// One consumer warpgroup's registers, and what it does with them.
struct Consumer {
    const Problem& problem;
    int warp = warp_index() - 4;  // among all consumers' warps. It has the 16 queries from 16 * warp
    Rings rings;
    Cursor<Q_STAGES> read_q;
    Cursor<STAGES> read;
    u32 q_stage, k_stage, v_stage;

    // The first wgmma overwrites O. Still, without these zeros, CUDA 12.8 makes every wgmma wait for the last.
    // region: registers
    float acc_o[DIM / 2] = {};    // O, the second product's accumulator
    float scores[TILE_N / 2];     // S, the first product's accumulator; softmax turns it into weights
    u32 weights[TILE_N / 16][4];  // P, those weights in 16 bits: the second product's A operand
    u32 queries[DIM / 16][4];     // Q, the first product's A operand, if Q_IN_REGISTERS
    // endregion
    OnlineSoftmax<HEADROOM> softmax;

    __device__ explicit Consumer(const Problem& problem) : problem(problem) {}

    // region: turns
    // One consumer's softmax should run while the tensor cores serve another. PINGPONG enforces that with turns.
    __device__ void take_turn() const {
        if (PINGPONG) named_barrier_sync(1 + warp / 4, 256);
    }
    __device__ void pass_turn() const {
        if (PINGPONG) named_barrier_arrive(1 + (warp / 4 + 1) % CONSUMERS, 256);
    }
    // endregion

    __device__ void wait_for_stage() const { rings.kv.wait_full(read); }

    __device__ u32 take_stage() {
        u32 stage = read.stage;
        read.advance();
        return stage;
    }

    __device__ void take_queries() {
        rings.q.wait_full(read_q);
        q_stage = read_q.stage;
        read_q.advance();
        if constexpr (Q_IN_REGISTERS) {
#pragma unroll
            for (int i = 0; i < DIM / 16; ++i)
                TileQ::load_fragment(queries[i], Rings::q_tile(q_stage), 16 * warp, 16 * i);
        }
    }

    // region: two-products
    // S = Q K^T. The sum runs along a key's row, so K is K-major.
    __device__ void start_qk() {
        k_stage = take_stage();
        u32 own_rows = TileQ::offset(warp / 4 * 64, 0);
        DescriptorIterator<Q_STAGES, TileQ::BYTES> q(TileQ::descriptor(Rings::q_tile(0) + own_rows));
        DescriptorIterator<STAGES, TileK::BYTES> k(TileK::descriptor(Rings::kv_tile(0)));
        q.reset(q_stage);
        k.reset(k_stage);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < DIM; i += 16) {
            if constexpr (Q_IN_REGISTERS) wgmma<In>(scores, queries[i / 16], k.at(TileK::offset(0, i)), i > 0);
            else wgmma<In>(scores, q.at(TileQ::offset(0, i)), k.at(TileK::offset(0, i)), i > 0);
        }
        wgmma_commit();
    }

    // O += P V, with P from registers. The sum runs down the keys, so V is MN-major: wgmma transposes as it reads.
    __device__ void start_pv(bool accumulate) {
        v_stage = take_stage();
        DescriptorIterator<STAGES, TileV::BYTES> v(TileV::descriptor(Rings::kv_tile(0)));
        v.reset(v_stage);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < TILE_N; i += 16)
            wgmma<In, Major::MN>(acc_o, weights[i / 16], v.at(TileV::offset(0, i)), accumulate || i > 0);
        wgmma_commit();
    }
    // endregion

    // Start a step's scores, and behind them P V of the step before.
    __device__ void start_both(bool accumulate) {
        take_turn();
        start_qk();
        wait_for_stage();
        start_pv(accumulate);
        pass_turn();
    }

    // Wait for the scores, but not for the PENDING products behind them, and turn them into weights.
    template <int PENDING> __device__ bool weigh(Tile tile, int step) {
        wgmma_wait<OVERLAP ? PENDING : 0>();
        fence_operands(scores);
        rings.kv.release(k_stage);
        if (step == (Q_IN_REGISTERS ? 0 : tile.steps - 1)) rings.q.release(q_stage);

        // region: causal
        // Query i sees the keys up to i. Only a step on the diagonal, or at the end of the keys, has any to hide.
        int last_key = problem.keys - 1 - step * TILE_N, diagonal = tile.first_query + 16 * warp - step * TILE_N;
        auto last_seen = [&](int row) { return CAUSAL ? min(diagonal + row, last_key) : last_key; };
        if (last_seen(0) < TILE_N - 1) mask(scores, [&](int row, int column) { return column > last_seen(row); });
        // endregion
        bool moved = softmax.weigh(scores);

        // The next stage could be awaited later. But this wait is a loop, which ptxas moves nothing across: without it,
        // the wait for P V is hoisted above the exponentials, and the overlap is gone.
        fence_operands(scores);
        wait_for_stage();
        return moved;
    }

    __device__ void finish_pv() {
        wgmma_wait<0>();
        fence_operands(acc_o);
        rings.kv.release(v_stage);
    }
};

__device__ void consume(const Schedule& schedule, const Problem& problem, const TensorMap& out) {
    Consumer me(problem);
    using Staging = StagedStore<In, STAGING_BUFFERS, true>;
    Staging staging{out, out, dynamic_shared() + STAGING_OFFSET + me.warp * Staging::WARP_BYTES};
    auto store = [&](Tile tile, float upper_sum, float lower_sum) {
        Matrix<In> head{};
        head.layer = tile.layer;
        staging.store<DIM>(head, tile.first_query + 16 * me.warp, 0, normalized(me.acc_o, upper_sum, lower_sum));
    };
    if (me.warp / 4 == CONSUMERS - 1) me.pass_turn();  // consumer 0 goes first

    // The very first scores have no P V to run beside.
    Tile tile = tile_of(0, schedule, problem);
    me.take_queries();
    me.wait_for_stage();
    me.take_turn();
    me.start_qk();
    me.pass_turn();
    me.softmax = {problem.scale};
    me.weigh<0>(tile, 0);
    to_operand<In>(me.weights, me.scores);

    for (int round = 1;; ++round) {
        // region: main-loop
#pragma unroll 1
        for (int step = 1; step < tile.steps; ++step) {
            me.start_both(step > 1);                  // S = Q K^T of this step, and O += P V of the one before
            bool moved = me.weigh<1>(tile, step);     // softmax of S, while P V still runs
            me.finish_pv();
            if (moved) me.softmax.rescale(me.acc_o);  // earlier weights were too large, and so is O
            to_operand<In>(me.weights, me.scores);    // the new P
        }
        // endregion
        Tile next = tile_of(round, schedule, problem);
        if (!next.steps) break;

        // The overlap goes on between tiles: the next tile's first scores start with this tile's last P V.
        me.take_queries();
        me.start_both(tile.steps > 1);
        float upper_sum = me.softmax.whole_row_sum(0), lower_sum = me.softmax.whole_row_sum(1);
        me.softmax = {problem.scale};
        me.weigh<1>(next, 0);
        me.finish_pv();
        to_operand<In>(me.weights, me.scores);
        store(tile, upper_sum, lower_sum);
        tile = next;
    }

    // The very last P V. The turn that consumer 0 takes here is the last that was passed.
    if (me.warp / 4 == 0) me.take_turn();
    me.start_pv(tile.steps > 1);
    me.finish_pv();
    store(tile, me.softmax.whole_row_sum(0), me.softmax.whole_row_sum(1));
    staging.finish();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
attention(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v,
          const __grid_constant__ TensorMap out, const Problem problem, const Schedule schedule) {
    int warp = prologue([] { Rings().q.init(4 * CONSUMERS), Rings().kv.init(4 * CONSUMERS); },
                        [&] { tma_prefetch_map(q), tma_prefetch_map(k), tma_prefetch_map(v), tma_prefetch_map(out); },
                        [] { __syncthreads(); });
    split_roles(warp, [&] { if (warp == 0 && elect_one()) produce(schedule, problem, q, k, v); },
                [&] { consume(schedule, problem, out); });
}
