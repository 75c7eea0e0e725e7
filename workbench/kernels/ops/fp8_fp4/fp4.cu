// bf16 activations by 4-bit weights. The weights become bf16 in registers, and only A of a wgmma can be there. So
// the kernel makes (w @ x.T): A is 64 rows of w, and B is the batch, which may be as narrow as 8.
//
// The weights are read as checkpoints store them. Decoding them cheaply leaves K in an odd order, but any order
// gives the same sum if both operands have it. So with few tokens, three spare warps rearrange x to match. With many,
// x is the larger operand, and the weights are decoded in K's own order: 22 instructions for 8 instead of 15, which
// wide wgmmas hide. From config.cuh:
//   Out, TMA_STORE, PAIRS             the result's type, whether TMA stores it, and whether two neighbours go at once
//   TEAM                              how many warps store together
//   TILE_M, TILE_N, TILE_K            a block's rows of x and of w, and a step's K
//   ARRANGE                           whether x is rearranged
//   TileA, STAGES                     a stage's tile of x, and the length of that ring
//   TileB, TileScales, WEIGHT_STAGES  the same for the weights and their scales
//   ScaleBytes, TMA_SCALES            what a lane loads of the scales at once, and whether TMA brings them
//   CLUSTER_N, SPLIT_K                a cluster's blocks along N, which share x, or along K
//   THREADS, CONSUMERS, MMA_M         a block's threads and consumers, and how many times 64 rows of w each has
//   STAGING_BUFFERS, STAGING_OFFSET   a warp's buffers for the result, and where they lie
//   BLOCKS_PER_SM, PRODUCER_REGISTERS  the blocks that must fit an SM, and the registers of its other warps
#include "fp4_weights.cuh"

constexpr int ARRANGERS = 3;         // warps
constexpr int WARM = BLOCKS_PER_SM;  // the runs of weights that a block asks L2 for while the previous kernel ends
constexpr int LEAD = 2;              // how many steps before its own last load it lets the next kernel start
using Accum = float[MMA_M][TILE_M / 2];

// A third barrier for each stage, between `full` and `empty`: its x is in the weights' order. The others follow.
__device__ inline u32 arranged(const Pipeline<STAGES>& pipeline, u32 stage) {
    return pipeline.barriers + Pipeline<STAGES>::BYTES + 8 * stage;
}
__device__ inline WeightRing weight_ring(const Pipeline<STAGES>& pipeline) { return {arranged(pipeline, STAGES)}; }
__device__ inline auto split_sum(const Pipeline<STAGES>& pipeline) {
    return ClusterSum<SPLIT_K, 4 * CONSUMERS, MMA_M * TILE_M / 2>{weight_ring(pipeline).barriers + WeightRing::BYTES};
}

// Starts the loads of the run of weights that begins at `step`, with its scales.
__device__ inline void load_run(const Pipeline<STAGES>& pipeline, Cursor<WEIGHT_STAGES>& write, const TensorMap& w,
                                const TensorMap& scales, int row, int step) {
    WeightRing ring = weight_ring(pipeline);
    ring.wait_empty(write);
    u32 stage = weights_start(pipeline, write.stage);
    u32 barrier = ring.expect(write, WEIGHT_BYTES + TMA_SCALES * SCALE_BYTES);
#pragma unroll
    for (int box = 0; box < BOXES; ++box, row += TileB::OUTER) {
        TileB::load(stage + box * TileB::BYTES, w, row, step * (TILE_K / 2), barrier);
        u32 to = stage + WEIGHT_BYTES + box * TileScales::BYTES;
        if (TMA_SCALES) TileScales::load(to, scales, row, first_scale(step), barrier);
    }
    write.advance();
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
        uint4* x = shared_pointer<uint4>(stage_start(pipeline, at.stage));
        constexpr int PANEL = TileA::PANEL_BYTES / 16;
#pragma unroll(PRODUCER_REGISTERS > 48 ? 2 : 1)  // or the consumers of a tall x would wait for these warps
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

struct Cursors {
    Cursor<STAGES> x;
    Cursor<WEIGHT_STAGES> w;
};

// region: main-loop
// One group of wgmmas stays in flight while the next one's weights are decoded, so x is released a step late. The
// weights are in registers by then, and are released at once.
__device__ inline void multiply_tile(Accum& accum, const Pipeline<STAGES>& pipeline, Cursors& read, Work work,
                                     ClusterCoord cluster, const WeightReader& reader, const ScaleMatrix& scales,
                                     ScaleLoader& loader) {
    u32 previous = 0;
    work.first_step &= -PARTS;  // it is so already, but the compiler must know
    auto multiply_step = [&](u32 step) {
        if (step % PARTS == 0) {
            loader.advance(scales, work.first_step + step + PARTS);
            weight_ring(pipeline).wait_full(read.w);
        }
        u64 x = TileA::descriptor(stage_start(pipeline, read.x.stage));
        u32 w = weights_start(pipeline, read.w.stage);
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
            Weights weights;
#pragma unroll
            for (int word = 0; word < WORDS; word += GROUP / 2) {
                bool first = mma_m == 0 && word == 0;
                if (word % 4 == 0) weights = reader.read(w, mma_m, work.first_step + step, word, loader);
                u32 a[GROUP][4];
                decode(a, weights, word);
                if (first && ARRANGE) mbarrier_wait(arranged(pipeline, read.x.stage), read.x.parity);
                if (first && !ARRANGE) pipeline.wait_full(read.x);
                wgmma_fence();
#pragma unroll
                for (int i = 0; i < GROUP; ++i) {
                    int k = ARRANGE ? i * TILE_K / 4 + 8 * word : 32 * word + 16 * i;
                    wgmma<bf16>(accum[mma_m], a[i], x + TileA::offset(0, k) / 16, k > 0 || step > 0);
                }
                wgmma_commit();
                wgmma_wait<1>();
                if (first && step > 0) release(pipeline, previous, cluster);
            }
        }
        previous = read.x.stage;
        read.x.advance();
    };
    auto end_run = [&] { weight_ring(pipeline).release(read.w.stage), read.w.advance(); };

    // Beside wgmmas, instructions issue at half speed. A whole run is unrolled, which makes its offsets constants.
    u32 runs = u32(work.steps) / PARTS;
#pragma unroll 1
    for (u32 run = 0; run < runs; ++run) {
#pragma unroll
        for (u32 part = 0; part < PARTS; ++part) multiply_step(PARTS * run + part);
        end_run();
    }
#pragma unroll 1
    for (u32 step = PARTS * runs; step < work.steps; ++step) multiply_step(step);
    if (u32(work.steps) % PARTS) end_run();
    wait_for_accum(accum);
    release(pipeline, previous, cluster);
}
// endregion

// A warp's accumulators are the transpose of 16 columns of the result. Neighbouring quads trade half of their values,
// so that each lane has two neighbours in a row, and one instruction writes all 16.
__device__ inline void store_transposed(const Matrix<Out>& out, int first_row, int first_column,
                                        const float (&accum)[TILE_M / 2], float factor) {
    bool odd = accum_row(0) % 2;
    int column = first_column + accum_row(0) + 7 * odd;
#pragma unroll
    for (int j = 0; j < TILE_M / 4; ++j) {
        int i = j / 2 * 4 + j % 2, row = first_row + accum_column(i);
        float upper = accum[i] * factor, lower = accum[i + 2] * factor;
        float traded = __shfl_xor_sync(~0u, odd ? upper : lower, 4);
        float left = odd ? traded : upper, right = odd ? lower : traded;
        if (PAIRS && out.has(row, column)) store_pair(&out.at(row, column), left, right);
        if (!PAIRS && out.has(row, column)) out.at(row, column) = from_float<Out>(left);
        if (!PAIRS && out.has(row, column + 1)) out.at(row, column + 1) = from_float<Out>(right);
    }
}

__device__ void consume(const Pipeline<STAGES>& pipeline, const TileScheduler& tiles, const ScaleMatrix& scales,
                        float factor, const Matrix<Out>& out, const TensorMap& out_map, const TensorMap& out_tail) {
    int warp = warp_index() - 4, warp_row = warp / 4 * MMA_M * 64 + warp % 4 * 16;
    using Staging = StagedStore<Out, STAGING_BUFFERS, TMA_STORE, TMA_STORE, TEAM>;
    Staging staging{out_map, out_tail, dynamic_shared() + STAGING_OFFSET + warp * Staging::WARP_BYTES};
    auto fetch = [&](Work work) { return ScaleLoader(scales, tiles.column(work) + warp_row, work.first_step); };

    WeightReader reader(warp_row);
    ScaleLoader loader = fetch(tiles.schedule.at(tiles.first));
    Cursors read;
    for (int index = tiles.first;; index += tiles.stride) {
        Work work = tiles.schedule.at(index);
        Accum accum;
        define_for_cuda_12(accum);
        multiply_tile(accum, pipeline, read, work, tiles.cluster, reader, scales, loader);
        if (SPLIT_K > 1 && !split_sum(pipeline).add(accum[0], warp)) break;

        bool more = SPLIT_K == 1 && index + tiles.stride < tiles.schedule.count;
        if (more) loader = fetch(tiles.schedule.at(index + tiles.stride));
#pragma unroll
        for (int mma_m = 0; mma_m < MMA_M; ++mma_m) {
            int row = tiles.row(work), column = tiles.column(work) + warp_row + 64 * mma_m;
            if constexpr (TMA_STORE) staging.store<TILE_M>(out, column, row, fragments_of(accum[mma_m], factor));
            else store_transposed(out, row, column, accum[mma_m], factor);
        }
        if (!more) break;
    }
    staging.finish();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
linear_fp4(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w,
           const __grid_constant__ TensorMap scales_map, const ScaleBytes* scales_data, i64 scales_pitch,
           int scales_columns, const float* tensor_scale, Out* out, const __grid_constant__ TensorMap out_map,
           const __grid_constant__ TensorMap out_tail, int m, int n, const Schedule schedule) {
    Pipeline<STAGES> pipeline = find_pipeline();
    TileScheduler tiles = find_tiles(schedule);
    ScaleMatrix scales{scales_data, scales_pitch, n, scales_columns};
    Work first = schedule.at(tiles.first);
    int steps = all_steps(tiles);
    if (!TMA_SCALES && threadIdx.x < TILE_N) scales.prefetch(tiles.column(first) + threadIdx.x, first.first_step);

    auto init = [&] {
        for (int stage = 0; ARRANGE && stage < STAGES; ++stage) mbarrier_init(arranged(pipeline, stage), ARRANGERS);
        if (SPLIT_K > 1) split_sum(pipeline).init();
        weight_ring(pipeline).init(4 * CONSUMERS);
        pipeline.init(4 * CONSUMERS * CLUSTER_N);
    };
    auto prefetch = [&] {
        tma_prefetch_map(x);
#pragma unroll
        for (int box = 0, row = tiles.column(first); box < BOXES; ++box, row += TileB::OUTER) {
            if (TMA_SCALES) TileScales::prefetch(scales_map, row, first_scale(first.first_step));
#pragma unroll 1
            for (int step = 0; step < min(first.steps, WARM * PARTS); step += PARTS)
                TileB::prefetch(w, row, (first.first_step + step) * (TILE_K / 2));
        }
    };
    int warp = prologue<false>(init, prefetch, [] { sync_blocks(); }, TMA_STORE ? &out_map : nullptr);

    Cursor<WEIGHT_STAGES> write_w;
    int left = steps;
    auto load = [&](Cursor<STAGES> write, Work work, int step) {
        if (--left < LEAD) let_next_kernel_start();
        // TMA is slow to fill rows with zeros, so the box of a small batch has only m. Whatever lies in the tile's
        // other rows reaches only accumulators that are never stored.
        u32 barrier = pipeline.expect(write, (CLUSTER_N > 1 ? TILE_M : min(m, TILE_M)) * TILE_K * sizeof(bf16));
        TileA::load<CLUSTER_N>(stage_start(pipeline, write.stage), x, tiles.row(work), step * TILE_K, barrier,
                               tiles.cluster.n, tiles.cluster.mask_a());
        if (step % PARTS == 0) load_run(pipeline, write_w, w, scales_map, tiles.column(work), step);
    };
    split_roles(warp, [&] {
        if (warp == 0 && elect_one()) produce(pipeline, tiles, load);
        if (warp > 0 && ARRANGE) arrange(pipeline, steps);
    }, [&] {
        float factor = Scales::LEFT_OVER * (tensor_scale ? *tensor_scale : 1.0f);
        consume(pipeline, tiles, scales, factor, {out, m, n, n, 1}, out_map, out_tail);
    });
}
