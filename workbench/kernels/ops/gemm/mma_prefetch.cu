// The GEMM that a card without wgmma gets for large products. It has the stages of cp_async.cu, and leaves the tensor
// cores less to wait for: a warp loads its next fragments while it multiplies, even across the step's one barrier,
// a thread works out its copies' addresses once a tile, and a block that makes several tiles loads the next one's
// first stages before it stores the last. From config.cuh:
//   In, Out, Addend, Bias    the types of the operands, the result, c and the bias
//   TILE_M, TILE_N, TILE_K   a block's rows and columns of the result, and a stage's K
//   WARP_M, WARP_N, THREADS  a warp's rows and columns, and a block's threads
//   TileA, TileB, B_OFFSET   the two tiles of a stage, and where B starts
//   STAGES, STAGE_BYTES      how many stages there are, and their size
//   WHOLE_PIECES             whether no operand ends inside 16 bytes
//   PAIRS, EIGHTS            whether two neighbouring results can be stored at once; whether eight of 16 bits can
#include "config.cuh"
#include "cp_async.cuh"
#include "epilogue.cuh"
#include "schedule.cuh"

using Accum = float[WARP_M / 16][WARP_N / 2];
constexpr int SLICES = TILE_K / 16;  // One mma.sync covers a slice: 16 of K.

// A thread's 16-byte pieces of one operand's tiles, step after step. Neighbouring threads share a line of a panel.
template <class Tile> struct Pieces {
    static constexpr int A_LINE = Tile::PANEL / 8, LINES = THREADS / A_LINE;
    const In* from;  // its first piece of the next tile
    i64 pitch;
    u32 to;          // that piece's place in a tile. The others lie whole swizzle patterns further on.
    int line, inner_left, outer_left;  // The last two count from that piece to the operand's edges.

    Pieces() = default;
    __device__ Pieces(const In* matrix, i64 pitch, int row, int k, int rows, int depth) : pitch(pitch) {
        line = threadIdx.x / A_LINE;
        int inner = threadIdx.x % A_LINE * 8;
        to = Tile::K_MAJOR ? Tile::address(0, line, inner) : Tile::address(0, inner, line);
        from = matrix + ((Tile::K_MAJOR ? row : k) + line) * pitch + (Tile::K_MAJOR ? k : row) + inner;
        inner_left = (Tile::K_MAJOR ? depth - k : rows - row) - inner;
        outer_left = (Tile::K_MAJOR ? rows - row : depth - k) - line;
    }

    // What lies past an edge becomes zeros.
    __device__ void copy_next(u32 tile) {
#pragma unroll
        for (int inner = 0; inner < Tile::INNER; inner += Tile::PANEL) {
#pragma unroll
            for (int outer = 0; outer < Tile::OUTER; outer += LINES) {
                if (LINES > Tile::OUTER && line >= Tile::OUTER) continue;
                u32 place = tile + to + (Tile::K_MAJOR ? Tile::offset(outer, inner) : Tile::offset(inner, outer));
                const In* piece = from + outer * pitch + inner;
                bool inside = outer < outer_left && inner < inner_left;
                if (WHOLE_PIECES) cp_async_16_or_zeros(place, piece, inside);
                else cp_async_16(place, piece, inside ? sizeof(In) * min(inner_left - inner, 8) : 0);
            }
        }
        from += Tile::K_MAJOR ? TILE_K : TILE_K * pitch;
        (Tile::K_MAJOR ? inner_left : outer_left) -= TILE_K;
    }
};

// Walks over the steps of the block's tiles, some stages ahead of the products. Past the last tile it copies zeros.
struct Loader {
    const In *a, *b;
    const Problem& problem;
    const Schedule& schedule;
    Pieces<TileA> of_a;
    Pieces<TileB> of_b;
    int index, steps_left;

    __device__ void start(int piece_of_work) {
        index = piece_of_work;
        bool is_past = index >= schedule.count;
        Work work = schedule.at(is_past ? 0 : index);
        Layers layers = problem.batch.at(work.product);
        int k = work.first_step * TILE_K, depth = is_past ? 0 : min(problem.k, k + work.steps * TILE_K);
        of_a = {a + layers.a * problem.a_layer_stride, problem.a_pitch, work.m * TILE_M, k, problem.m, depth};
        of_b = {b + layers.b * problem.b_layer_stride, problem.b_pitch, work.n * TILE_N, k, problem.n, depth};
        steps_left = is_past ? STAGES : work.steps;
        if (is_past) let_next_kernel_start();  // it can set itself up while the last stages are multiplied
    }

    __device__ void fill(u32 stage) {
        of_a.copy_next(stage);
        of_b.copy_next(stage + B_OFFSET);
        cp_async_commit();
        if (--steps_left == 0) start(index + gridDim.x);
    }
};

// The swizzle repeats within 16 lines. Adding whole lines outside it leaves a constant in the instruction, and a lane
// then needs few addresses of its own.
template <class Tile, bool AS_B> __device__ void load_fragment(u32 (&to)[4], u32 tile, int warp_row, int row, int k) {
    if (Tile::K_MAJOR) Tile::template load_fragment<AS_B>(to, tile + Tile::offset(row, 0), warp_row, k);
    else Tile::template load_fragment<AS_B>(to, tile + Tile::offset(0, k), warp_row + row, 0);
}

// What a warp holds of one slice.
struct Fragments {
    u32 a[WARP_M / 16][4], b[WARP_N / 16][4];

    __device__ void load(u32 stage, int warp_row, int warp_column, int slice) {
#pragma unroll
        for (int m = 0; m < WARP_M / 16; ++m) load_fragment<TileA, false>(a[m], stage, warp_row, 16 * m, 16 * slice);
#pragma unroll
        for (int n = 0; n < WARP_N / 16; ++n)
            load_fragment<TileB, true>(b[n], stage + B_OFFSET, warp_column, 16 * n, 16 * slice);
    }

    // Down one column and up the next, so that each instruction shares an operand with the one before.
    __device__ void multiply(Accum& accum) const {
#pragma unroll
        for (int n = 0; n < WARP_N / 8; ++n) {
#pragma unroll
            for (int i = 0; i < WARP_M / 16; ++i) {
                int m = n % 2 ? WARP_M / 16 - 1 - i : i;
                mma_m16n8k16<In>(&accum[m][4 * n], a[m], b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
            }
        }
    }
};

// A lane has two neighbours in each 8 columns, and storing those fills only half of each sector. So the four lanes of
// a row trade pairs, until each has 8 neighbours of its own.
template <class T, class Values> __device__ void store_eights(const Matrix<T>& out, int row, int column, Values values) {
#pragma unroll
    for (int first = 0; first < WARP_N; first += 32) {
        u32 pairs[2][4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            Fragment fragment = values(first + 8 * i);
            pairs[0][i] = pack<T>(fragment.upper[0], fragment.upper[1]);
            pairs[1][i] = pack<T>(fragment.lower[0], fragment.lower[1]);
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            u32(&own)[4] = pairs[half];
#pragma unroll
            for (int bit = 1; bit <= 2; ++bit) {  // Each turn swaps one bit of the lane's number with that of the pair's.
#pragma unroll
                for (int low = 0; low < 4; ++low) {
                    if (low & bit) continue;
                    bool keeps_high = lane_index() & bit;
                    u32 got = __shfl_xor_sync(~0u, keeps_high ? own[low] : own[low + bit], bit);
                    own[low] = keeps_high ? got : own[low], own[low + bit] = keeps_high ? own[low + bit] : got;
                }
            }
            int i = row + accum_row(2 * half), j = column + first + lane_index() % 4 * 8;
            if (out.has(i, j)) *reinterpret_cast<uint4*>(&out.at(i, 0) + j) = {own[0], own[1], own[2], own[3]};
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
gemm(const In* a, const In* b, Out* out, const Addend* c, const Bias* bias, const Problem problem,
     const Schedule schedule) {
    int warp_row = warp_index() / (TILE_N / WARP_N) * WARP_M, warp_column = warp_index() % (TILE_N / WARP_N) * WARP_N;
    Loader loader{a, b, problem, schedule};
    loader.start(blockIdx.x);
    wait_for_previous_kernel();

    u32 first = dynamic_shared(), last = first + (STAGES - 1) * STAGE_BYTES, stage = first;
#pragma unroll 1
    for (int step = 0; step < STAGES; ++step) loader.fill(first + step * STAGE_BYTES);
    cp_async_wait<STAGES - 1>();
    __syncthreads();
    Fragments held[2];

    for (int index = blockIdx.x; index < schedule.count; index += gridDim.x) {
        Work work = schedule.at(index);

        // region: main-loop
        Accum accum = {};
        held[0].load(stage, warp_row, warp_column, 0);
        for (int step = 0; step < work.steps; ++step) {
#pragma unroll
            for (int slice = 1; slice < SLICES; ++slice) {
                held[slice % 2].load(stage, warp_row, warp_column, slice);
                held[1 - slice % 2].multiply(accum);
            }
            // The last slice is in registers. One barrier says that this stage is free, and that the next has landed.
            cp_async_wait<STAGES - 2>();
            __syncthreads();
            u32 freed = stage;
            stage = stage == last ? first : stage + STAGE_BYTES;
            held[0].load(stage, warp_row, warp_column, 0);
            held[1].multiply(accum);
            loader.fill(freed);
        }
        // endregion

        int row = work.m * TILE_M + warp_row, column = work.n * TILE_N + warp_column;
        Epilogue epilogue{problem, out, c, bias, problem.batch.at(work.product)};
        Columns<WARP_N> columns(epilogue, column);
        columns.spread_bias();
#pragma unroll
        for (int mma_m = 0; mma_m < WARP_M / 16; ++mma_m) {
            auto values = columns.finished(accum[mma_m], row + 16 * mma_m);
            if constexpr (EIGHTS) store_eights(epilogue.output(work.split), row + 16 * mma_m, column, values);
            else store_direct<WARP_N, PAIRS>(epilogue.output(work.split), row + 16 * mma_m, column, values);
        }
    }
    cp_async_wait<0>();
}
