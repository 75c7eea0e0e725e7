// The GEMM for any card from sm_80 on. All threads copy tiles with cp.async, a few steps of K ahead; then each
// warp multiplies its own part of the tile, on the CUDA cores or with mma.sync. From config.cuh:
//   In, Out, Addend, Bias    the types of the operands, the result, c and the bias
//   TILE_M, TILE_N, TILE_K   a block's rows and columns of the result, and a stage's K
//   WARP_M, WARP_N, THREADS  a warp's rows and columns, and a block's threads
//   TileA, TileB, B_OFFSET   the two tiles of a stage, and where B starts
//   STAGES, STAGE_BYTES      how many stages there are, and their size
//   TENSOR_CORES, PAIRS      whether to use mma.sync; whether two neighbours can be stored at once
#include "config.cuh"
#include "copy_tile.cuh"
#include "epilogue.cuh"
#include "schedule.cuh"

// A warp's part: WARP_M x WARP_N accumulators. One mma.sync covers 16 of its rows.
using Accum = float[WARP_M / 16][WARP_N / 2];

// region: cuda-cores
// For each k, a lane reads its rows of A and its columns of B, and makes one fused multiply-add for each result.
__device__ void multiply_on_cuda_cores(Accum& accum, u32 a_tile, u32 b_tile, int warp_row, int warp_column) {
#pragma unroll 2
    for (int k = 0; k < TILE_K; ++k) {
#pragma unroll
        for (int mma_m = 0; mma_m < WARP_M / 16; ++mma_m) {
#pragma unroll
            for (int i = 0; i < WARP_N / 2; ++i) {
                In a = *shared_pointer<In>(TileA::address(a_tile, warp_row + 16 * mma_m + accum_row(i), k));
                In b = *shared_pointer<In>(TileB::address(b_tile, warp_column + accum_column(i), k));
                accum[mma_m][i] = fmaf(to_float(a), to_float(b), accum[mma_m][i]);
            }
        }
    }
}
// endregion

// region: mma-sync
// For each 16 of K, the warp loads fragments with ldmatrix, and one mma.sync does 16 x 8 x 16 multiply-adds.
__device__ void multiply_with_mma(Accum& accum, u32 a_tile, u32 b_tile, int warp_row, int warp_column) {
#pragma unroll
    for (int k = 0; k < TILE_K; k += 16) {
        u32 a[WARP_M / 16][4], b[4];
#pragma unroll
        for (int mma_m = 0; mma_m < WARP_M / 16; ++mma_m)
            TileA::load_fragment(a[mma_m], a_tile, warp_row + 16 * mma_m, k);
#pragma unroll
        for (int column = 0; column < WARP_N; column += 16) {
            TileB::load_fragment<true>(b, b_tile, warp_column + column, k);  // 16 columns: the B of two instructions
#pragma unroll
            for (int mma_m = 0; mma_m < WARP_M / 16; ++mma_m) {
                mma_m16n8k16<In>(&accum[mma_m][column / 2], a[mma_m], b[0], b[1]);
                mma_m16n8k16<In>(&accum[mma_m][column / 2 + 4], a[mma_m], b[2], b[3]);
            }
        }
    }
}
// endregion

extern "C" __global__ void __launch_bounds__(THREADS)
gemm(const In* a, const In* b, Out* out, const Addend* c, const Bias* bias, const Problem problem,
     const Schedule schedule) {
    // One block for each tile, and one warp for each part of it.
    Work work = schedule.at(blockIdx.x);
    Layers layers = problem.batch.at(work.product);
    a += layers.a * problem.a_layer_stride, b += layers.b * problem.b_layer_stride;
    int row = work.m * TILE_M, column = work.n * TILE_N;
    int warp_row = warp_index() / (TILE_N / WARP_N) * WARP_M, warp_column = warp_index() % (TILE_N / WARP_N) * WARP_N;
    wait_for_previous_kernel();

    // region: main-loop
    // Step s of K goes through stage s % STAGES. A step past the end makes an empty group, to keep the count right.
    auto stage_of = [&](int step) { return dynamic_shared() + step % STAGES * STAGE_BYTES; };
    auto start_copies = [&](int step) {
        if (step < work.steps) {
            int k = (work.first_step + step) * TILE_K;
            copy_tile<TileA, THREADS>(stage_of(step), a, problem.a_pitch, row, k, problem.m, problem.k);
            copy_tile<TileB, THREADS>(stage_of(step) + B_OFFSET, b, problem.b_pitch, column, k, problem.n, problem.k);
        }
        cp_async_commit();
    };

    Accum accum = {};
    for (int step = 0; step < STAGES - 1; ++step) start_copies(step);
    for (int step = 0; step < work.steps; ++step) {
        start_copies(step + STAGES - 1);  // refill the stage that the last step read
        cp_async_wait<STAGES - 1>();      // this thread's pieces of this step have landed
        __syncthreads();                  // and so have everyone's
        u32 stage = stage_of(step);
        if (TENSOR_CORES) multiply_with_mma(accum, stage, stage + B_OFFSET, warp_row, warp_column);
        else multiply_on_cuda_cores(accum, stage, stage + B_OFFSET, warp_row, warp_column);
        __syncthreads();                  // everyone has read the stage
    }
    // endregion

    // Each lane writes the accumulators that it holds.
    Epilogue epilogue{problem, out, c, bias, layers};
    Columns<WARP_N> columns(epilogue, column + warp_column);
    columns.spread_bias();
#pragma unroll
    for (int mma_m = 0; mma_m < WARP_M / 16; ++mma_m) {
        int first_row = row + warp_row + 16 * mma_m;
        store_direct<WARP_N, PAIRS>(epilogue.output(work.split), first_row, column + warp_column,
                                    columns.finished(accum[mma_m], first_row));
    }
}
