// The ring through which a decoding kernel's producer hands over its share, a piece at a time. A piece is some steps of
// one sequence. Its first stage holds the queries, and each further stage a step's keys and values. From config.cuh:
//   In                   the arrays' type
//   VALUE_DIM, TILE_N    the elements of a row of O, and a step's keys
//   STAGES, STAGE_BYTES  the ring
//   TileV                a step's values in shared memory
#pragma once
#include "heads.cuh"
#include "pipeline.cuh"
#include "shares.cuh"
#include "softmax.cuh"
#include "wgmma.cuh"

// Steps are counted back from a sequence's end, so the first one starts before key 0, where TMA gives zeros.
// What the cache holds past the length is never read: it might be NaN, which even a weight of 0 would pass on.
struct Piece {
    int sequence, keys;
    int first_key, steps;  // a piece of no steps ends the share
    int slot;              // for its part, or WHOLE if it is a whole sequence, which needs no merge
    float scale;           // a kernel cannot raise an error, so after a bad argument this is NaN, and so is the result

    static constexpr int WHOLE = -1;
    __device__ void spoil() { scale = __uint_as_float(0x7fffffff); }
};

// The shuffle changes nothing, but tells the compiler that the whole warp agrees, as in `warp_index`.
__device__ inline int uniform(int value) { return __shfl_sync(0xffffffff, value, 0); }

struct Ring : Pipeline<STAGES> {
    __device__ Ring() {
        __shared__ u64 words[2 * STAGES];
        barriers = shared_address(words);
    }

    __device__ static u32 tile(u32 stage) { return dynamic_shared() + stage * STAGE_BYTES; }

    // The piece whose queries are in this stage.
    __device__ static Piece& piece(u32 stage) {
        __shared__ Piece pieces[STAGES];
        return pieces[stage];
    }

    // Each lane of a reading warp releases a stage. One could do so for all, but racecheck cannot follow that.
    __device__ void release(u32 stage) const { mbarrier_arrive(empty(stage)); }
    using Pipeline::release;
};

// region: produce
// By a whole warp. `loader` has the kernel's own copies, which one lane starts. Returns where the ring has got to.
template <class Loader> __device__ Cursor<STAGES> produce(Lengths lengths, int share, const Loader& loader) {
    Ring ring;
    Cursor<STAGES> write;
    auto fill = [&](auto load) {
        ring.wait_empty(write);
        if (elect_one()) load(Ring::tile(write.stage));
        __syncwarp();
        write.advance();
    };

    Line line(lengths);
    int from = share * line.share_size, to = min(from + line.share_size, line.total);
    if (from < to) {
        Line::Stretch stretch = line.at(from);
        for (int sequence = stretch.sequence, start = stretch.start; start < to; start += lengths.cost(sequence++)) {
            int keys = lengths.keys(sequence), steps = lengths.steps(sequence);
            int first = max(from - start, 0), end = min(to - start, steps);
            int slot = end - first == steps ? Piece::WHOLE : slot_of(share, sequence);
            Piece piece{sequence, keys, keys - (steps - first) * TILE_N, end - first, slot, lengths.problem.scale};

            // The queries are on their way while the piece is checked.
            ring.wait_empty(write);
            if (elect_one()) {
                mbarrier_expect(ring.full(write.stage), loader.query_bytes());
                loader.load_queries(Ring::tile(write.stage), sequence, ring.full(write.stage));
            }
            if (!lengths.fits(sequence) || !loader.can_load(piece)) piece.spoil();
            if (elect_one()) Ring::piece(write.stage) = piece, mbarrier_arrive(ring.full(write.stage));
            write.advance();
#pragma unroll 1
            for (int step = 0; step < piece.steps; ++step)
                fill([&](u32 tile) { loader.load_step(tile, piece, step, ring.expect(write, STAGE_BYTES)); });
        }
    }
    fill([&](u32) { Ring::piece(write.stage).steps = 0, mbarrier_arrive(ring.full(write.stage)); });
    return write;
}
// endregion

// The cache is read once. L2 is told to drop it first, and so keeps the parts for the merge.
__device__ inline u64 evict_first() {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

// `load_rows` for the cache. If SHARERS blocks of a cluster need the same tile, each fetches some of the rows for all.
template <class Tile, int SHARERS = 1>
__device__ inline void stream_rows(u32 tile, const TensorMap& map, Head from, int row, u32 barrier, int rank = 0) {
    u64 policy = evict_first();
    row += rank * (Tile::OUTER / SHARERS), tile += rank * (Tile::PANEL_BYTES / SHARERS);
#pragma unroll
    for (int panel = 0; panel < Tile::INNER / Tile::PANEL; ++panel) {
        u32 to = tile + panel * Tile::PANEL_BYTES;
        if constexpr (SHARERS == 1)
            asm volatile("cp.async.bulk.tensor.4d.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                         " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;"
                         :: "r"(to), "l"(&map), "r"(panel * Tile::PANEL), "r"(row), "r"(from.head), "r"(from.batch),
                            "r"(barrier), "l"(policy) : "memory");
        else
            asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                         ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;"
                         :: "r"(to), "l"(&map), "r"(panel * Tile::PANEL), "r"(row), "r"(from.head), "r"(from.batch),
                            "r"(barrier), "h"(u16((1 << SHARERS) - 1)), "l"(policy) : "memory");
    }
}

// A warp's 16 rows of Q, as A operands. The tile has only `rows` rows: the others become zeros.
template <class Tile, int COUNT>
__device__ inline void load_queries(u32 (&queries)[COUNT][4], u32 tile, int own_row, int rows) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        // All panels are swizzled alike. Said so, the compiler keeps a few addresses, and not one for each fragment.
        int k = 16 * i % Tile::PANEL;
        Tile::load_fragment(queries[i], tile + Tile::offset(0, 16 * i - k), own_row, k);
#pragma unroll
        for (int j = 0; j < 4; ++j) queries[i][j] = own_row + accum_row(2 * j) < rows ? queries[i][j] : 0;
    }
}

// Start O += P V, with P from registers, on the values in this stage.
template <int COUNT, int SLICES>
__device__ inline void start_pv(float (&acc_o)[COUNT], const u32 (&weights)[SLICES][4],
                                DescriptorIterator<STAGES, STAGE_BYTES> v, u32 stage) {
    v.reset(stage);
    fence_operands(acc_o);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < SLICES; ++i) wgmma<In, Major::MN>(acc_o, weights[i], v.at(TileV::offset(0, 16 * i)), true);
    wgmma_commit();
}

// Where results go: a whole sequence's to `out`, and any other piece's to its slot, for the merge.
struct Results {
    In* out;         // (batch, rows, VALUE_DIM)
    In* parts;       // (slots, rows, VALUE_DIM): the result over the piece's keys
    float2* states;  // (slots, rows): its row max and row sum
    int rows;

    // The first ROWS rows of a warp's accumulators, whose corner is at (row, column). Rows from `end` on are not the
    // block's. Neighbouring lanes swap two elements, so that a quad writes a whole sector of 32 bytes at once.
    template <int ROWS, int COUNT, class Softmax>
    __device__ void store(int sequence, int slot, int row, int end, int column, const float (&acc_o)[COUNT],
                          const Softmax& softmax) const {
        if (row >= end) return;
        constexpr int WIDTH = 2 * COUNT < VALUE_DIM ? 2 * COUNT : VALUE_DIM;
        float sums[2] = {softmax.whole_row_sum(0), softmax.whole_row_sum(1)};
        auto values = normalized(acc_o, sums[0], sums[1]);
        bool whole = slot == Piece::WHOLE, odd = lane_index() % 2;
        int own_column = accum_column(0) + (odd ? 6 : 0);
#pragma unroll
        for (int half = 0; half < ROWS / 8; ++half) {
            int own_row = row + accum_row(2 * half);
            i64 place = i64(whole ? sequence : slot) * rows + own_row;
            In* to = (whole ? out : parts) + place * VALUE_DIM + column + own_column;
#pragma unroll
            for (int offset = 0; offset < WIDTH; offset += 16) {
                u32 packed[4];
                pack_16_columns<In>(packed, offset, values);
                u32 left = packed[half], right = packed[2 + half];
                u32 swapped = __shfl_xor_sync(0xffffffff, odd ? left : right, 1);
                if (own_row < end && offset + (odd ? 8 : 0) < WIDTH)
                    *reinterpret_cast<uint2*>(to + offset) = odd ? uint2{swapped, right} : uint2{left, swapped};
            }
            if (!whole && own_row < end && own_column == 0) states[place] = {softmax.row_max[half], sums[half]};
        }
    }
};
