// bf16 activations by 4-bit weights. The weights become bf16 in registers, and only A of a wgmma can be there. So
// the kernel makes (w @ x.T): A is 64 rows of w, and B is the batch, which may be as narrow as 8.
//
// The weights are read as checkpoints store them. Decoding them cheaply leaves K in an odd order, but any order
// gives the same sum if both operands have it. So three spare warps rearrange x, which is the smaller, to match.
// From config.cuh:
//   Out, PAIRS                       the result's type, and whether two neighbours can be stored at once
//   TILE_M, TILE_N, TILE_K, SPLIT_K  a block's rows of x and of w, a stage's K, and the parts of K
//   BLOCK, ScaleBytes                the weights that share a scale, and an integer that holds a lane's scales
//   TileW, TileX, TileScales         the three tiles of a stage
//   STAGES, X_OFFSET, SCALES_OFFSET  the ring's length, and where in a stage the last two tiles lie
//   THREADS, CONSUMERS, MMA_M        a block's threads and consumers, and how many times 64 rows each has
//   BLOCKS_PER_SM                    how many blocks must fit an SM's registers
#include "cluster_reduce.cuh"
#include "e2m1.cuh"
#include "ring.cuh"
#include "roles.cuh"
#include "schedule.cuh"

constexpr int ARRANGERS = 3;            // warps
constexpr int SCALES = TILE_K / BLOCK;  // of a row in a step
using Scale = BlockScale<BLOCK>;
using Accum = float[MMA_M][TILE_M / 2];

// A third barrier for each stage, between `full` and `empty`: its x is in the weights' order.
__device__ inline u32 arranged(const Pipeline<STAGES>& pipeline, u32 stage) {
    return pipeline.barriers + Pipeline<STAGES>::BYTES + 8 * stage;
}

struct Maps {
    const TensorMap &x, &w, &scales;
};

// TMA moves no less than 16 bytes of a row, on a multiple of 16. So up to four steps fetch the same scales.
__device__ inline int first_scale(int step) { return step * SCALES / 16 * 16; }

// While the previous kernel finishes, ask L2 for the first two steps' weights.
__device__ void warm_up(Maps maps, Work work) {
    tma_prefetch_map(maps.x);
    TileScales::prefetch(maps.scales, work.n * TILE_N, first_scale(work.first_step));
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + min(work.steps, 2); ++step)
        TileW::prefetch(maps.w, work.n * TILE_N, step * (TILE_K / 2));
}

// TMA is slow to fill rows with zeros, so the box of a small batch has only `x_rows`. Whatever lies in the tile's
// other rows reaches only accumulators that are never stored.
__device__ void produce(const Pipeline<STAGES>& pipeline, Maps maps, Work work, int x_rows) {
    Cursor<STAGES> write;
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step, write.advance()) {
        pipeline.wait_empty(write);
        u32 stage = stage_start(pipeline, write.stage);
        u32 bytes = TileW::BYTES + TileScales::BYTES + x_rows * TILE_K * sizeof(bf16);
        u32 barrier = pipeline.expect(write, bytes);
        TileW::load(stage, maps.w, work.n * TILE_N, step * (TILE_K / 2), barrier);
        TileScales::load(stage + SCALES_OFFSET, maps.scales, work.n * TILE_N, first_scale(step), barrier);
        TileX::load(stage + X_OFFSET, maps.x, work.m * TILE_M, step * TILE_K, barrier);
    }
}

// Elements i and i + 4 of eight bf16.
__device__ inline u32 pair(uint4 eight, int i) {
    return __byte_perm(i < 2 ? eight.x : eight.y, i < 2 ? eight.z : eight.w, i % 2 ? 0x7632 : 0x5410);
}

// region: arrange
// x arrives as four panels, each a quarter of the step's K, and lane t of a quad decodes the weights of quarter t.
// A wgmma gives lane t the pair t of each 16 bytes of x. But `spread` pairs weight i of a word with weight i + 4, and
// its pair i goes to wgmma i. So the 16 bytes at the same offset in all four panels trade their elements:
//
//            as TMA leaves them               lane 0   lane 1   lane 2   lane 3
//   panel 0  a0 a1 a2 a3 a4 a5 a6 a7          a0 a4    b0 b4    c0 c4    d0 d4    for wgmma 0
//   panel 1  b0 b1 b2 b3 b4 b5 b6 b7    ->    a1 a5    b1 b5    c1 c5    d1 d5    for wgmma 1
//   panel 2  c0 c1 c2 c3 c4 c5 c6 c7          a2 a6    b2 b6    c2 c6    d2 d6    for wgmma 2
//   panel 3  d0 d1 d2 d3 d4 d5 d6 d7          a3 a7    b3 b7    c3 c7    d3 d7    for wgmma 3
__device__ void arrange(const Pipeline<STAGES>& pipeline, int steps) {
    Cursor<STAGES> at;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, at.advance()) {
        pipeline.wait_full(at);
        uint4* x = shared_pointer<uint4>(stage_start(pipeline, at.stage) + X_OFFSET);
        constexpr int PANEL = TileX::PANEL_BYTES / 16;
#pragma unroll 2
        for (int chunk = threadIdx.x - 32; chunk < PANEL; chunk += 32 * ARRANGERS) {
            uint4 from[4] = {x[chunk], x[chunk + PANEL], x[chunk + 2 * PANEL], x[chunk + 3 * PANEL]};
#pragma unroll
            for (int i = 0; i < 4; ++i)
                x[chunk + i * PANEL] = {pair(from[0], i), pair(from[1], i), pair(from[2], i), pair(from[3], i)};
        }
        fence_proxy_async();
        __syncwarp();
        if (lane_index() == 0) mbarrier_arrive(arranged(pipeline, at.stage));
    }
}
// endregion

// A lane's quarter of one row of weights in a stage, with its scales.
struct Quarter {
    static constexpr int WORDS = TILE_K / 32;
    alignas(16) u32 words[WORDS];
    u32 scales;

    __device__ Quarter(u32 stage, int row, int step) {
        int quarter = lane_index() % 4;
#pragma unroll
        for (int i = 0; i < WORDS; i += 4)
            *reinterpret_cast<uint4*>(words + i) = *shared_pointer<uint4>(
                stage + TileW::address(0, row, 4 * (quarter * WORDS + i)));
        u32 address = stage + SCALES_OFFSET + row * 16 + u32(step) * SCALES % 16 + quarter * (SCALES / 4);
        scales = *shared_pointer<ScaleBytes>(address);
    }

    __device__ Scale scale(int word) const { return {scales >> 8 * (8 * word / BLOCK) & 255}; }
};

// region: decode
// Two words from each of the lane's two rows make the A fragments of four wgmmas.
__device__ inline void decode(u32 (&a)[4][4], const Quarter (&rows)[2], int word) {
    Scale scales[2] = {rows[0].scale(word), rows[1].scale(word)};
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
        u32 pairs[4];
        spread(pairs, rows[slot % 2].words[word + slot / 2]);
#pragma unroll
        for (int i = 0; i < 4; ++i) a[i][slot] = multiply_pairs(pairs[i], scales[slot % 2].factor());
    }
    if (__builtin_expect(scales[0].is_large() || scales[1].is_large(), false)) {  // rare in trained weights
#pragma unroll
        for (int i = 0; i < 16; ++i) a[i / 4][i % 4] = multiply_pairs(a[i / 4][i % 4], scales[i % 2].rest());
    }
}
// endregion

__device__ void consume(Accum& accum, const Pipeline<STAGES>& pipeline, Work work, int warp_row) {
    Cursor<STAGES> read;
    u32 previous = 0;
    // region: main-loop
    // Four wgmmas stay in flight while the next four's weights are decoded, so a stage is released a step late.
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step, read.advance()) {
        u32 stage = stage_start(pipeline, read.stage);
        u64 x = TileX::descriptor(stage + X_OFFSET);
        pipeline.wait_full(read);
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
            int row = warp_row + 64 * mma_m + accum_row(0);
            Quarter rows[2] = {{stage, row, work.first_step + step}, {stage, row + 8, work.first_step + step}};
#pragma unroll
            for (int word = 0; word < Quarter::WORDS; word += 2) {
                bool first = mma_m == 0 && word == 0;
                u32 a[4][4];
                decode(a, rows, word);
                if (first) mbarrier_wait(arranged(pipeline, read.stage), read.parity);
                wgmma_fence();
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    wgmma<bf16>(accum[mma_m], a[i], x + i * TileX::PANEL_BYTES / 16 + word, step + word + i > 0);
                wgmma_commit();
                wgmma_wait<1>();
                if (first && step > 0) pipeline.release(previous);
            }
        }
        previous = read.stage;
    }
    // endregion
    wait_for_accum(accum);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
linear_fp4(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w,
           const __grid_constant__ TensorMap scales, const float* tensor_scale, Out* out, int m, int n,
           const Schedule schedule) {
    Pipeline<STAGES> pipeline = find_pipeline();
    Work work = schedule.at(piece_of_cluster<SPLIT_K>(schedule.tiles.value));
    Maps maps{x, w, scales};
    int warp = prologue([&] {
        for (int stage = 0; stage < STAGES; ++stage) mbarrier_init(arranged(pipeline, stage), ARRANGERS);
        pipeline.init(4 * CONSUMERS);
    }, [&] { warm_up(maps, work); }, [] { __syncthreads(); });

    split_roles(warp, [&] {
        if (warp > 0) arrange(pipeline, work.steps);
        else if (elect_one()) produce(pipeline, maps, work, min(m, TILE_M));
    }, [&] {
        float factor = Scale::LEFT_OVER * (tensor_scale ? *tensor_scale : 1.0f);
        int warp_row = (warp - 4) / 4 * MMA_M * 64 + warp % 4 * 16;
        Accum accum;
        define_for_cuda_12(accum);
        consume(accum, pipeline, work, warp_row);

        // The way through shared memory also transposes the tile, so that the stores run along rows of the result.
        ClusterReduce<TILE_M, TILE_N, SPLIT_K, 128 * CONSUMERS> reduce;
        reduce.put<true>(accum, warp_row);
        reduce.store<PAIRS>(Matrix<Out>{out, m, n, n, 1}, work.m * TILE_M, work.n * TILE_N, factor);
    });
}
