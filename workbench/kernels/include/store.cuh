// Ways from 16 rows of a warp's accumulators (as mma.sync and wgmma leave them) to global memory.
// Each asks `values(offset)` for the lane's `Fragment` in the 8 columns from `offset`, so that an epilogue is computed
// piece by piece, as it is stored.
#pragma once
#include "barrier.cuh"
#include "convert.cuh"
#include "mma.cuh"
#include "shared.cuh"
#include "tma.cuh"

namespace wb {

// A matrix in global memory, with strides in elements. Offsets have 64 bits, since they may pass 2^31.
template <class T> struct Matrix {
    T* data;
    int rows, columns;
    i64 row_stride, column_stride;
    int layer = 0;  // which of a stack of matrices this is, for TMA

    __device__ bool has(int row, int column) const { return row < rows && column < columns; }
    __device__ T& at(int row, int column) const { return data[row * row_stride + column * column_stride]; }
};

// What a lane has of 16 rows by 8 columns: two neighbours in one row, and the two that lie 8 rows below.
struct Fragment {
    float upper[2], lower[2];
};

// The `values` of accumulators that need no epilogue, but for being multiplied by each of `factors` in turn.
template <int COUNT, class... Factors>
__device__ inline auto fragments_of(const float (&accum)[COUNT], Factors... factors) {
    return [&accum, factors...](int offset) {
        auto value = [&](int i) { return (accum[offset / 2 + i] * ... * factors); };
        return Fragment{{value(0), value(1)}, {value(2), value(3)}};
    };
}

// region: store-direct
// Straight from registers, for any strides. A lane's neighbours go as one store if PAIRS says they are aligned.
// Even so, one instruction scatters over eight rows.
template <int WIDTH, bool PAIRS, class T, class Values>
__device__ inline void store_direct(const Matrix<T>& out, int first_row, int first_column, Values values) {
    auto store = [&](int row, int column, const float (&pair)[2]) {
        if constexpr (PAIRS) {
            if (out.has(row, column)) store_pair(&out.at(row, 0) + column, pair[0], pair[1]);
        } else {
            if (out.has(row, column)) out.at(row, column) = from_float<T>(pair[0]);
            if (out.has(row, column + 1)) out.at(row, column + 1) = from_float<T>(pair[1]);
        }
    };
    int row = first_row + accum_row(0), column = first_column + accum_column(0);
#pragma unroll
    for (int offset = 0; offset < WIDTH; offset += 8) {
        Fragment fragment = values(offset);
        store(row, column + offset, fragment.upper);
        store(row + 8, column + offset, fragment.lower);
    }
}
// endregion

// 16 rows by 16 columns, rounded to a 16-bit type, as stmatrix takes them. Columns from `end` on are zeros.
template <class T, class Values>
__device__ inline void pack_16_columns(u32 (&packed)[4], int offset, Values values, int end = 256) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        Fragment fragment = offset + 8 * half < end ? values(offset + 8 * half) : Fragment{};
        packed[2 * half] = pack<T>(fragment.upper[0], fragment.upper[1]);
        packed[2 * half + 1] = pack<T>(fragment.lower[0], fragment.lower[1]);
    }
}

// Through shared memory, in chunks of 16 rows by 128 bytes. Each warp has BUFFERS chunks of its own, so no warp
// waits for another. With USE_TMA false the warp copies each chunk out itself, which works for any pitch.
// FLIP is for a column-major matrix of a 16-bit type: stmatrix transposes, so a chunk is 64 rows of 32 bytes.
// L2 takes such short runs a third more slowly. So a TEAM of 4, the warps of a warpgroup, may lay their chunks side by
// side, and store whole lines. They then wait for each other, on the named barrier 8 + their warpgroup's number.
template <class T, int BUFFERS, bool USE_TMA, bool FLIP = false, int TEAM = 1> struct StagedStore {
    static_assert(FLIP ? USE_TMA && sizeof(T) == 2 && (TEAM == 1 || TEAM == 4) : TEAM == 1);
    static constexpr int CHUNK = 128 / sizeof(T), CHUNK_BYTES = 16 * 128, WARP_BYTES = BUFFERS * CHUNK_BYTES;

    // Maps of three axes, the outermost for `Matrix::layer`. The box of `map` is 16 x CHUNK. If a warp's width is
    // no multiple of CHUNK, `tail_map` has the box of what is left.
    const TensorMap &map, &tail_map;
    u32 buffers, turn = 0;  // `buffers` are the warp's own. Those of a team lie one after another.

    __device__ static int member() { return TEAM > 1 ? threadIdx.x / 32 % TEAM : 0; }
    __device__ static bool is_sender() { return elect_one() && member() == 0; }
    __device__ static void meet() { TEAM > 1 ? named_barrier_sync(8 + threadIdx.x / 128, 128) : __syncwarp(); }

    template <int WIDTH, class Values> __device__ void store(const Matrix<T>& out, int row, int column, Values values) {
        constexpr int TAIL = WIDTH % CHUNK;
#pragma unroll
        for (int first = 0; first < WIDTH - TAIL; first += CHUNK) chunk<CHUNK>(out, row, column, first, values);
        if constexpr (TAIL > 0) chunk<TAIL>(out, row, column, WIDTH - TAIL, values);
    }

    // A block must not exit while TMA still reads its shared memory.
    __device__ void finish() const {
        if (USE_TMA && is_sender()) tma_store_wait<0>();
    }

    // A chunk is swizzled as widely as its rows are long, if there is such a swizzle.
    template <int WIDTH> __device__ static u32 address(u32 buffer, int row, int column) {
        constexpr int PITCH = WIDTH * sizeof(T), SWIZZLE = PITCH == 32 || PITCH == 64 || PITCH == 128 ? PITCH : 0;
        u32 start = buffer + swizzle<SWIZZLE>(row * PITCH), bytes = column * sizeof(T);
        return SWIZZLE ? start ^ bytes : start + bytes;  // the row decides the whole XOR, so it is worked out once
    }

    // region: store-tma
    // Take the oldest buffer, once its last store has read it.
    __device__ u32 take_buffer() {
        u32 buffer = buffers - member() * WARP_BYTES + turn * TEAM * CHUNK_BYTES;
        turn = turn + 1 == BUFFERS ? 0 : turn + 1;
        if (USE_TMA && is_sender()) tma_store_wait<BUFFERS - 1>();
        meet();
        return buffer;
    }

    // One stmatrix writes 16 rows by 16 columns.
    template <int WIDTH> __device__ static void write_16_columns(u32 buffer, int offset, const u32 (&packed)[4]) {
        int lane = lane_index(), column = offset + lane / 16 * 8;
        if constexpr (FLIP) stmatrix_x4<true>(address<16 * TEAM>(buffer, column + lane % 8, 16 * member() + (lane & 8)), packed);
        else stmatrix_x4(address<WIDTH>(buffer, lane % 16, column), packed);
    }

    // Every writer fences, the warp meets, and one lane hands the chunk to TMA, which clips it at the edges.
    template <int WIDTH> __device__ void send(const Matrix<T>& out, int row, int column, u32 buffer) const {
        if (USE_TMA) fence_proxy_async();
        meet();
        if constexpr (!USE_TMA) {
            copy_out<WIDTH>(out, row, column, buffer);
        } else if (is_sender()) {
            tma_store(WIDTH == CHUNK ? map : tail_map, FLIP ? row : column, FLIP ? column : row, out.layer, buffer);
            tma_store_commit();
        }
    }
    // endregion

    template <int WIDTH, class Values>
    __device__ void chunk(const Matrix<T>& out, int row, int column, int first, Values values) {
        u32 buffer = take_buffer();
#pragma unroll
        for (int offset = 0; offset < WIDTH; offset += sizeof(T) == 2 ? 16 : 8) {
            if constexpr (sizeof(T) == 2) {
                u32 packed[4];
                pack_16_columns<T>(packed, first + offset, values, first + WIDTH);
                write_16_columns<WIDTH>(buffer, offset, packed);
            } else {  // stmatrix knows only 16-bit elements
                Fragment fragment = values(first + offset);
                u32 upper = address<WIDTH>(buffer, accum_row(0), offset + accum_column(0));
                store_pair(shared_pointer<T>(upper), fragment.upper[0], fragment.upper[1]);
                store_pair(shared_pointer<T>(upper) + 8 * WIDTH, fragment.lower[0], fragment.lower[1]);
            }
        }
        send<WIDTH>(out, row, column + first, buffer);
    }

    // Neighbouring lanes write neighbouring elements of a row.
    template <int WIDTH>
    __device__ static void copy_out(const Matrix<T>& out, int first_row, int first_column, u32 buffer) {
        int rows = min(16, out.rows - first_row), columns = min(WIDTH, out.columns - first_column);
        T* to = &out.at(first_row, 0) + first_column + lane_index();
#pragma unroll 4
        for (int row = 0; row < rows; ++row, to += out.row_stride) {
#pragma unroll
            for (int first = 0; first < WIDTH; first += 32) {
                int column = first + lane_index();
                if (column < columns) to[first] = *shared_pointer<T>(address<WIDTH>(buffer, row, column));
            }
        }
    }
};

// region: store-deferred
// An SM writes only about 32 bytes a cycle, so a whole tile takes as long as two steps of K, during which the tensor
// cores would idle. Rounded to 16 bits, though, a tile fits in spare registers: it waits there, and leaves chunk by
// chunk during the next tile's steps. A warp has MMA_M times 16 rows, 64 apart.
template <class T, int MMA_M, int WIDTH> struct DeferredStore {
    static constexpr int ACROSS = ceil_div(WIDTH, 64), CHUNKS = MMA_M * ACROSS, PIECES = ceil_div(WIDTH, 16);
    u32 held[MMA_M][PIECES][4];
    Matrix<T> out;
    int row, column;
    u32 sent = CHUNKS;

    template <class Values>
    __device__ void hold(int mma_m, const Matrix<T>& to, int to_row, int to_column, Values values) {
        if (mma_m == 0) out = to, row = to_row, column = to_column, sent = 0;
#pragma unroll
        for (int i = 0; i < PIECES; ++i) pack_16_columns<T>(held[mma_m][i], 16 * i, values, WIDTH);
    }

    template <class Staging> __device__ void send_one(Staging& staging) {
        u32 buffer = staging.take_buffer();
        constexpr int TAIL = WIDTH % 64 ? WIDTH % 64 : 64;  // the width of the last chunk across
#pragma unroll
        for (int i = 0; i < MMA_M * PIECES; ++i) {  // registers have no run-time index, so each chunk has its own code
            int mma_m = i / PIECES, piece = i % PIECES, offset = piece % 4 * 16;
            if (mma_m * ACROSS + piece / 4 != sent) continue;
            if (piece / 4 < ACROSS - 1) Staging::template write_16_columns<64>(buffer, offset, held[mma_m][piece]);
            else Staging::template write_16_columns<TAIL>(buffer, offset, held[mma_m][piece]);
        }
        int first_row = row + sent / ACROSS * 64, first_column = column + sent % ACROSS * 64;
        if (TAIL == 64 || sent % ACROSS < ACROSS - 1) staging.template send<64>(out, first_row, first_column, buffer);
        else staging.template send<TAIL>(out, first_row, first_column, buffer);
        ++sent;
    }

    // The chunks leave evenly over `steps` steps.
    template <class Staging> __device__ void send_if_due(Staging& staging, u32 step, u32 steps) {
        if (sent * steps <= step * CHUNKS) send_one(staging);
    }

    template <class Staging> __device__ void send_the_rest(Staging& staging) {
        while (sent < CHUNKS) send_one(staging);
    }
};
// endregion

}  // namespace wb
