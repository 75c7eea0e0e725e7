// One new token of each sequence attends to its cache of latents. A key is a row of 576 elements, and its value is
// the first 512 of them, so one tile in shared memory is both K and V. All heads share it: they are the rows of Q.
// Warpgroup 0 is the producer. O is 64 x 512, too much for one warpgroup's registers, so two consumers have half of its
// columns each. Both compute the same scores, which saves them any exchange: the time goes to reading the cache.
// From config.cuh:
//   In, Length, THREADS       the types of the arrays and of the lengths, and a block's threads
//   DIM, LATENT, TILE_N       the elements of a key and of a value, and a step's keys
//   TileQ, TileK, TileV       their tiles in shared memory
//   STAGES, Q_OFFSET          the tiles of the cache, and where Q lies
//   GROUPS, Q_ROWS, HEADROOM  the groups of 64 heads, the rows of Q to load, and how far the row max may lag
#include "heads.cuh"
#include "mla_pieces.cuh"
#include "roles.cuh"
#include "softmax.cuh"

constexpr int HALF = LATENT / 2;

// A block has one share of the steps, for one group of 64 heads. Blocks with the same share are neighbours, so
// that all but one find the cache in L2.
struct Block {
    int first_head = blockIdx.x % GROUPS * 64, share = blockIdx.x / GROUPS, shares = gridDim.x / GROUPS;
    u32 q_tile = dynamic_shared() + Q_OFFSET;
    Pipeline<1> q{q_tile + TileQ::BYTES};
    Pipeline<STAGES> cache{q.barriers + Pipeline<1>::BYTES};

    __device__ static u32 cache_tile(u32 stage) { return dynamic_shared() + stage * TileK::BYTES; }
};

__device__ void produce(Block block, Pieces pieces, const TensorMap& q, const TensorMap& cache) {
    Cursor<1> write_q;
    Cursor<STAGES> write;
    for (; pieces.more(); pieces.advance(), write_q.advance()) {
        Head head{pieces.sequence, 0};
#pragma unroll 1
        for (int step = pieces.first; step < pieces.end; ++step, write.advance()) {
            block.cache.wait_empty(write);
            u32 barrier = block.cache.expect(write, TileK::BYTES);
            load_rows<TileK>(Block::cache_tile(write.stage), cache, head, pieces.first_key(step), barrier);
            if (step == pieces.first) {  // only now, so that the cache streams on while the last Q is still in use
                block.q.wait_empty(write_q);
                barrier = block.q.expect(write_q, Q_ROWS * DIM * sizeof(In));
                load_rows<TileQ>(block.q_tile, q, head, block.first_head, barrier);
            }
        }
    }
}

// Where results go. A sequence that lies in one share goes straight to `out`. Any other leaves a part for each of its
// pieces, in the slot share + sequence, which no other piece has. mla_merge.cu makes the result from those.
struct Results {
    In* out;         // (batch, heads, LATENT)
    float* parts;    // (slots, heads, LATENT): each piece's O, not yet divided by its row sum
    float2* states;  // (slots, heads): its row max and row sum
    int2* spans;     // (batch): a sequence's first slot, and how many it has
};

// HALF columns of one matrix in such a stack.
template <class T> __device__ Matrix<T> half_matrix(T* stack, i64 layer, int heads, int first_column) {
    return {stack + layer * heads * LATENT + first_column, heads, HALF, LATENT, 1};
}

__device__ void consume(Block block, Pieces pieces, const Problem& problem, Results results) {
    int warp = warp_index() - 4, first_column = warp / 4 * HALF, first_head = block.first_head + warp % 4 * 16;
    u32 own_columns = TileV::offset(first_column, 0);
    DescriptorIterator<1, 0> q(TileQ::descriptor(block.q_tile));
    DescriptorIterator<STAGES, TileK::BYTES> k(TileK::descriptor(Block::cache_tile(0)));
    DescriptorIterator<STAGES, TileK::BYTES> v(TileV::descriptor(Block::cache_tile(0) + own_columns));
    Cursor<1> read_q;
    Cursor<STAGES> read;

    for (; pieces.more(); pieces.advance(), read_q.advance()) {
        float acc_o[HALF / 2] = {}, scores[TILE_N / 2];  // zeros for CUDA 12.8's sake, as in attention.cu
        u32 weights[TILE_N / 16][4];
        OnlineSoftmax<HEADROOM> softmax{problem.scale};
        int padding = -pieces.first_key(0);
        block.q.wait_full(read_q);

        // region: main-loop
#pragma unroll 1
        for (int step = pieces.first; step < pieces.end; ++step, read.advance()) {
            block.cache.wait_full(read);
            k.reset(read.stage);
            v.reset(read.stage);

            // S = Q K^T, over all 576 elements.
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < DIM; i += 16)
                wgmma<In>(scores, q.at(TileQ::offset(0, i)), k.at(TileK::offset(0, i)), i > 0);
            wgmma_commit();
            wgmma_wait<0>();
            fence_operands(scores);
            if (step == pieces.end - 1) block.q.release(0);

            // Softmax. A sequence's first step starts before key 0.
            if (step == 0) mask(scores, [&](int, int column) { return column < padding; });
            if (softmax.weigh(scores) && step > pieces.first) softmax.rescale(acc_o);
            to_operand<In>(weights, scores);

            // O += P V, from the same bytes under another descriptor.
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < TILE_N; i += 16)
                wgmma<In, Major::MN>(acc_o, weights[i / 16], v.at(TileV::offset(0, i)), step > pieces.first || i > 0);
            wgmma_commit();
            wgmma_wait<0>();
            fence_operands(acc_o);
            block.cache.release(read.stage);
        }
        // endregion

        // The piece's result.
        float row_sums[2] = {softmax.whole_row_sum(0), softmax.whole_row_sum(1)};
        auto store = [&](auto* stack, i64 layer, float upper_divisor, float lower_divisor) {
            auto to = half_matrix(stack, layer, problem.heads, first_column);
            store_direct<HALF, true>(to, first_head, 0, normalized(acc_o, upper_divisor, lower_divisor));
        };
        int slot = block.share + pieces.sequence;
        if (pieces.first == 0 && threadIdx.x == 128 && block.first_head == 0)
            results.spans[pieces.sequence] = {slot, pieces.count()};
        if (pieces.first == 0 && pieces.count() == 1) {
            store(results.out, pieces.sequence, row_sums[0], row_sums[1]);
            continue;
        }
        store(results.parts, slot, 1, 1);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            int head = first_head + accum_row(2 * half);
            if (head < problem.heads && first_column + accum_column(0) == 0)
                results.states[i64(slot) * problem.heads + head] = {softmax.row_max[half], row_sums[half]};
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
mla_decode(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap cache, const Length* lengths, In* out,
           float* parts, float2* states, int2* spans, const Problem problem) {
    Block block;
    auto clear_q_and_sync = [&] {
        if (Q_ROWS < 64) {  // TMA is slow to make zeros, so it loads only the rows that have heads
            for (int i = threadIdx.x; i < TileQ::BYTES / 16; i += THREADS) shared_pointer<uint4>(block.q_tile)[i] = {};
            fence_proxy_async();
        }
        __syncthreads();
    };
    // The merge may not start early: its blocks would crowd onto the few SMs whose shares are empty or short.
    int warp = prologue<false>([&] { block.q.init(8), block.cache.init(8); },  // each consumer warp releases
                               [&] { tma_prefetch_map(cache), tma_prefetch_map(q); }, clear_q_and_sync);

    Pieces pieces({lengths, problem}, block.share, block.shares);
    split_roles(warp, [&] { if (warp == 0 && elect_one()) produce(block, pieces, q, cache); },
                [&] { consume(block, pieces, problem, {out, parts, states, spans}); });
}
