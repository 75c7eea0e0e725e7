// softmax(Q K^T * scale) V in one kernel. A block takes a tile of queries at a time, and walks over the keys in
// steps. Warpgroup 0 loads: see attention_loads.cuh. The others are consumers, with 64 queries each: their
// scores, weights and output never leave the registers. From config.cuh:
//   In, DIM                                    the arrays' type, and the head dimension
//   TILE_N, HALF_N                             the keys of a step, and of a half step at a tile's end
//   TileQ, TileK, TileV                        a consumer's Q, and a step's K and V, in shared memory
//   THREADS, CONSUMERS                         a block's threads, and its consumer warpgroups
//   STAGES, Q_STAGES, STAGING_BUFFERS          the tiles of K or V, a consumer's tiles of Q, and a warp's buffers for O
//   STAGING_OFFSET                             where those buffers lie
//   CAUSAL, HEADROOM                           whether to hide later keys, and how far the row max may lag
//   Q_IN_REGISTERS, PINGPONG, OVERLAP          AttentionConfig's options of these names
#include "attention_loads.cuh"
#include "roles.cuh"
#include "softmax.cuh"

using Staging = StagedStore<In, STAGING_BUFFERS, true>;

// One consumer warpgroup's registers, and what it does with them.
struct Consumer {
    const Schedule& schedule;
    const Problem& problem;
    int warp = warp_index() - 4;  // among all consumers' warps, and so its strip of a tile
    KvRing kv_ring;
    QRing q_ring{warp / 4};
    Staging staging;
    Cursor<Q_STAGES> read_q;
    Cursor<STAGES> read;
    u32 q_stage, k_stage, v_stage;
    Tile tile;
    int first_query;

    // The first wgmma overwrites O. Still, without these zeros, CUDA 12.8 makes every wgmma wait for the last.
    // region: registers
    float acc_o[DIM / 2] = {};    // O, the second product's accumulator
    u32 weights[TILE_N / 16][4];  // P, a step's weights in 16 bits: the second product's A operand
    u32 queries[DIM / 16][4];     // Q, the first product's A operand, if Q_IN_REGISTERS
    // endregion
    OnlineSoftmax<HEADROOM, In> softmax;

    __device__ Consumer(const Schedule& schedule, const Problem& problem, const TensorMap& out)
        : schedule(schedule), problem(problem),
          staging{out, out, dynamic_shared() + STAGING_OFFSET + warp * Staging::WARP_BYTES} {}

    // region: turns
    // One consumer's softmax should run while the tensor cores serve another. PINGPONG enforces that with turns.
    __device__ void take_turn() const {
        if (PINGPONG) named_barrier_sync(1 + warp / 4, 256);
    }
    __device__ void pass_turn() const {
        if (PINGPONG) named_barrier_arrive(1 + (warp / 4 + 1) % CONSUMERS, 256);
    }
    // endregion

    __device__ u32 take_stage() {
        u32 stage = read.stage;
        read.advance();
        return stage;
    }

    __device__ void take_queries(Tile of) {
        tile = of;
        first_query = strip_of(tile.first_strip + warp, problem).first_query;
        q_ring.wait_full(read_q);
        q_stage = read_q.stage;
        read_q.advance();
        if constexpr (Q_IN_REGISTERS) {
#pragma unroll
            for (int i = 0; i < DIM / 16; ++i)
                TileQ::load_fragment(queries[i], q_ring.tile(q_stage), warp % 4 * 16, 16 * i);
        }
    }

    // region: two-products
    // S = Q K^T. The sum runs along a key's row, so K is K-major.
    template <int COUNT> __device__ void start_qk(float (&scores)[COUNT]) {
        k_stage = take_stage();
        DescriptorIterator<Q_STAGES, TileQ::BYTES> q(TileQ::descriptor(q_ring.tile(0)));
        DescriptorIterator<STAGES, TileK::BYTES> k(TileK::descriptor(kv_ring.tile(0)));
        q.reset(q_stage + k_stage / STAGES);  // adds 0, or ptxas would keep all of Q's descriptors in registers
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
    template <int KEYS> __device__ void start_pv(bool accumulate) {
        v_stage = take_stage();
        DescriptorIterator<STAGES, TileV::BYTES> v(TileV::descriptor(kv_ring.tile(0)));
        v.reset(v_stage);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < KEYS; i += 16)
            wgmma<In, Major::MN>(acc_o, weights[i / 16], v.at(TileV::offset(0, i)), accumulate || i > 0);
        wgmma_commit();
    }
    // endregion

    // Start a step's scores, and behind them P V of the step before, which had KEYS keys.
    template <int KEYS = TILE_N, int COUNT> __device__ void start_both(float (&scores)[COUNT], bool accumulate) {
        take_turn();
        start_qk(scores);
        kv_ring.wait_full(read);
        start_pv<KEYS>(accumulate);
        pass_turn();
    }

    // Wait for the scores, but not for the PENDING products behind them, and see whether a row max must rise.
    template <int PENDING, int COUNT> __device__ bool finish_qk(float (&scores)[COUNT], int step) {
        wgmma_wait<OVERLAP ? PENDING : 0>();
        fence_operands(scores);
        kv_ring.release(k_stage);
        if (step == (Q_IN_REGISTERS ? 0 : tile.steps() - 1)) q_ring.release(q_stage);

        // region: causal
        // Query i sees the keys up to i. Only a step on the diagonal, or at the end of the keys, has any to hide.
        int last_key = problem.keys - 1 - step * TILE_N, diagonal = first_query - step * TILE_N;
        auto last_seen = [&](int row) { return CAUSAL ? min(diagonal + row, last_key) : last_key; };
        if (last_seen(0) < 2 * COUNT - 1) mask_after(scores, last_seen);
        // endregion
        bool moved = softmax.follow_max(scores);
        kv_ring.wait_full(read);  // for the next product, now that there is time
        return moved;
    }

    __device__ void finish_pv() {
        wgmma_wait<0>();
        fence_operands(acc_o);
        kv_ring.release(v_stage);
    }

    __device__ void store(Tile done, float upper_sum, float lower_sum) {
        Strip strip = strip_of(done.first_strip + warp, problem);
        Matrix<In> head{};
        head.layer = done.layer * problem.group.value + strip.head;
        staging.store<DIM>(head, strip.first_query, 0, normalized(acc_o, upper_sum, lower_sum));
        __syncwarp();  // once ptxas knows that the lanes are together again, it keeps the cursors in uniform registers
    }

    // The very first scores have no P V to run beside.
    __device__ void start() {
        if (warp / 4 == CONSUMERS - 1) pass_turn();  // consumer 0 goes first
        take_queries(tile_of(0, schedule, problem));
        kv_ring.wait_full(read);
        float scores[TILE_N / 2];
        take_turn();
        start_qk(scores);
        pass_turn();
        softmax = {problem.scale};
        finish_qk<0>(scores, 0);
        softmax.exponentiate(scores);
        to_operand<In>(weights, scores);
    }

    // region: main-loop
    template <int KEYS> __device__ void take_step(int step) {
        float scores[KEYS / 2];                   // S, the first product's accumulator
        start_both(scores, step > 1);             // S = Q K^T of this step, and O += P V of the one before
        bool moved = finish_qk<1>(scores, step);  // look for the row max, while P V still runs
        finish_pv();
        if (moved) softmax.rescale(acc_o);        // earlier weights were too large, and so is O
        softmax.exponentiate(scores);
        to_operand<In>(weights, scores);          // the new P. ptxas packs it in the gaps between exponentials
    }
    // endregion

    // A consumer with no queries in this tile only lets the stages and the turns go by.
    __device__ void skip_steps() {
#pragma unroll 1
        for (int step = 1; step < tile.steps(); ++step) {
            take_turn();
            pass_turn();
            for (int product = 0; product < 2; ++product) kv_ring.release(take_stage()), kv_ring.wait_full(read);
            if (!Q_IN_REGISTERS && step == tile.steps() - 1) q_ring.release(q_stage);
        }
    }

    // The tile's last P V, over KEYS keys. The overlap goes on between tiles: it starts with the next one's first scores.
    template <int KEYS> __device__ bool go_on_to(Tile next) {
        Tile done = tile;
        if (!next.keys) {
            if (warp / 4 == 0) take_turn();  // the last that was passed
            start_pv<KEYS>(done.steps() > 1);
            finish_pv();
            return false;
        }
        take_queries(next);
        float scores[TILE_N / 2];
        start_both<KEYS>(scores, done.steps() > 1);
        float upper_sum = softmax.whole_row_sum(0), lower_sum = softmax.whole_row_sum(1);
        softmax = {problem.scale};
        finish_qk<1>(scores, 0);
        finish_pv();
        softmax.exponentiate(scores);
        to_operand<In>(weights, scores);
        store(done, upper_sum, lower_sum);
        return true;
    }

    __device__ void run() {
        start();
        for (int round = 1;; ++round) {
            // Half a step will do at the end, if that covers the keys that this consumer's last warp sees.
            int seen = keys_seen(tile.first_strip + (warp | 3), problem);
            bool half_step = HALF_N < TILE_N && tile.steps() > 1 && seen <= (tile.steps() - 1) * TILE_N + HALF_N;
            int whole_steps = tile.steps() - half_step;
            if (!CAUSAL && strip_of(tile.first_strip + (warp & ~3), problem).first_query >= problem.queries)
                skip_steps(), whole_steps = 0, half_step = false;
#pragma unroll 1
            for (int step = 1; step < whole_steps; ++step) take_step<TILE_N>(step);
            if (half_step) {
                take_step<HALF_N>(whole_steps);
                if (!go_on_to<HALF_N>(tile_of(round, schedule, problem))) break;
            } else if (!go_on_to<TILE_N>(tile_of(round, schedule, problem))) {
                break;
            }
        }
        store(tile, softmax.whole_row_sum(0), softmax.whole_row_sum(1));
        staging.finish();
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
attention(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v,
          const __grid_constant__ TensorMap out, const Problem problem, const Schedule schedule) {
    auto init_barriers = [] {
        KvRing().init(4 * CONSUMERS);
        for (int consumer = 0; consumer < CONSUMERS; ++consumer) QRing(consumer).init(4);
    };
    int warp = prologue(init_barriers,
                        [&] { tma_prefetch_map(q), tma_prefetch_map(k), tma_prefetch_map(v), tma_prefetch_map(out); },
                        [] { __syncthreads(); });
    auto produce = [&] {
        if (warp == 0 && elect_one()) produce_kv(schedule, problem, k, v);
        if (warp > 0 && warp <= CONSUMERS && elect_one()) produce_q(warp - 1, schedule, problem, q);
    };
    split_roles(warp, produce, [&] { Consumer(schedule, problem, out).run(); });
}
