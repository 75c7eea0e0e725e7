// x @ w.T for a 2:4 sparse w, on Hopper. Only wgmma's A can be sparse, so the kernel computes w @ x.T: a tile's rows
// are w's and its columns are x's rows, and the store transposes. Blocks are persistent. One thread of warpgroup 0
// keeps a ring of stages full, and the other warpgroups share each tile's rows.
#include "../matmul/roles.cuh"
#include "../scaled/cluster_sum.cuh"
#include "sparse.cuh"
#include "store.cuh"

// A word of metadata in each lane covers a strip of 16 rows by 64 of K.
constexpr int WORDS = TILE_K / 64, METADATA_BYTES = TILE_M / 16 * WORDS * 128;

struct Maps {
    const TensorMap &values, &metadata, &x;
};

// region: producer
// A stage has half as many columns of w as of x, and the metadata, which is already in the order of the lanes.
__device__ void produce(const Pipeline<STAGES>& pipeline, const Tiles& tiles, const Maps& maps, int first_x_row) {
    Place place = tiles.place;
    Cursor<STAGES> write;
    for (int index = tiles.first; index < tiles.schedule.count; index += tiles.stride) {
        Work work = tiles.schedule.at(index);
        int row = tiles.row(work), column = first_x_row + tiles.column(work);
#pragma unroll 1
        for (int step = work.first_step; step < work.first_step + work.steps; ++step, write.advance()) {
            int k = step * TILE_K;
            pipeline.wait_empty(write);
            u32 stage = dynamic_shared() + write.stage * STAGE_BYTES;
            u32 barrier = pipeline.expect(write, TileA::BYTES + TileB::BYTES + METADATA_BYTES);
            TileA::load<CLUSTER_N>(stage, maps.values, row, k / 2, barrier, place.n, place.mask_a());
            TileB::load<CLUSTER_M>(stage + B_OFFSET, maps.x, column, k, barrier, place.m, place.mask_b());
            tma_load(stage + METADATA_OFFSET, maps.metadata, k / 64 * 32, row / 16, barrier);
        }
    }
    if (Place::SIZE > 1) pipeline.drain(write);
}
// endregion

using Metadata = u32[SLABS][WORDS];

// region: metadata
// Each lane takes its own word, so the load has no bank conflict. Past the matrix's edge TMA wrote zeros: no code.
__device__ void load_metadata(Metadata& metadata, u32 stage, int first_strip) {
    const u32* words = shared_pointer<u32>(dynamic_shared() + stage * STAGE_BYTES + METADATA_OFFSET);
#pragma unroll
    for (int i = 0; i < SLABS * WORDS; ++i) {
        u32 word = words[((first_strip + i / WORDS * 4) * WORDS + i % WORDS) * 32 + lane_index()];
        metadata[i / WORDS][i % WORDS] = word ? word : FILLER_CODES;
    }
}
// endregion

// region: multiply-stage
// A word serves two wgmmas: the selector takes the first 32 of K from one half of the lanes, then the rest.
__device__ void multiply_sparse_stage(Sums& sums, const Metadata& metadata, u32 stage, int first_row, bool accumulate) {
    auto [a, b] = StageTiles(stage, first_row);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < TILE_K; k += 32) {
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab) {
            u64 stored = a.at(TileA::offset(64 * slab, k / 2)), dense = b.at(TileB::offset(0, k));
            u32 word = metadata[slab][k / 64];
            if (k % 64 == 0) wgmma_sparse<In, 0>(sums[slab], stored, dense, word, accumulate || k > 0);
            else wgmma_sparse<In, 1>(sums[slab], stored, dense, word, true);
        }
    }
    wgmma_commit();
}
// endregion

// region: store
// A warp's strip is 16 columns of the result. stmatrix turns it round on the way to shared memory, CHUNK_ROWS rows of
// the result at a time, and TMA writes those.
using Staging = StagedStore<Out, 1, true>;

__device__ inline void stmatrix_transposed_x4(u32 row_address, const u32 (&from)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :: "r"(row_address), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]) : "memory");
}

template <class Values>
__device__ void store_transposed(Staging& staging, const Matrix<Out>& out, int row, int column, Values values) {
#pragma unroll
    for (int first = 0; first < TILE_N; first += CHUNK_ROWS) {
        u32 buffer = staging.take_buffer();
#pragma unroll
        for (int offset = 0; offset < CHUNK_ROWS; offset += 16) {
            u32 packed[4];
            pack_16_columns<Out>(packed, first + offset, values);
            int line = offset + lane_index() / 16 * 8 + lane_index() % 8;
            stmatrix_transposed_x4(Staging::address<16>(buffer, line, lane_index() / 8 % 2 * 8), packed);
        }
        staging.send<16>(out, row + first, column, buffer);
    }
}
// endregion

// With split-K, the blocks of a cluster add up their tiles through shared memory, where they are transposed too.
__device__ void store_split(const Sums& sums, const Matrix<Out>& out, int row, int column, int first_strip) {
    ClusterSum<TILE_N, TILE_M, SPLITS, 128 * CONSUMERS> total;
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) {
#pragma unroll
        for (int i = 0; i < TILE_N / 2; ++i)
            total.put(strip_column(i), 16 * first_strip + 64 * slab + strip_row(i), sums[slab][i]);
    }
    total.store<PAIRS>(out, row, column, 1.0f);
}

__device__ void consume(const Pipeline<STAGES>& pipeline, const Tiles& tiles, const Matrix<Out>& out,
                        const TensorMap& out_map, int first_x_row) {
    int warp = warp_index() - 4, first_row = warp / 4 * SLABS * 64, first_strip = first_row / 16 + warp % 4;
    Staging staging{out_map, out_map, dynamic_shared() + STAGING_OFFSET + warp * Staging::WARP_BYTES};
    Matrix<Out> transposed{out.data, out.columns, out.rows, 1, out.columns};

    Cursor<STAGES> read;
    for (int index = tiles.first; index < tiles.schedule.count; index += tiles.stride) {
        Work work = tiles.schedule.at(index);
        Sums sums;
        define_for_cuda_12(sums);

        // region: main-loop
        // A warpgroup lets its wgmmas finish before it loads the next metadata into their registers.
        // The other warpgroup keeps the tensor cores busy meanwhile.
#pragma unroll 1
        for (int step = 0; step < work.steps; ++step, read.advance()) {
            Metadata metadata;
            pipeline.wait_full(read);
            load_metadata(metadata, read.stage, first_strip);
            multiply_sparse_stage(sums, metadata, read.stage, first_row, step > 0);
            wait_for_sums(sums);
            release(pipeline, read.stage, tiles.place);
        }
        // endregion

        int x_row = first_x_row + tiles.column(work);
        if constexpr (SPLITS > 1) return store_split(sums, out, x_row, tiles.row(work), first_strip);
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab) {
            int w_row = tiles.row(work) + 16 * first_strip + 64 * slab;
            auto values = as_they_are(sums[slab]);
            if constexpr (STAGED) store_transposed(staging, out, x_row, w_row, values);
            else store_direct<TILE_N, false>(transposed, w_row, x_row, values);
        }
    }
    if (STAGED) staging.finish();
}

// The rows of x before `first_x_row` are another launch's.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
sparse_gemm(const __grid_constant__ TensorMap values, const __grid_constant__ TensorMap metadata,
            const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap out_map, Out* out, int m, int n,
            int first_x_row, const Schedule schedule) {
    Pipeline<STAGES> pipeline{dynamic_shared() + BARRIERS_OFFSET};
    Tiles tiles{schedule};
    if (SPLITS > 1) tiles.first = piece_of_cluster<SPLITS>(schedule.tiles.value);
    int warp = warp_index();
    if (warp == 0 && elect_one()) pipeline.init(4 * CONSUMERS * (CLUSTER_M + CLUSTER_N - 1));
    if (warp == 1 && elect_one()) tma_prefetch_map(values), tma_prefetch_map(x), tma_prefetch_map(metadata);
    start_together();

    if (warp < 4) {
        if (CONSUMERS > 1) give_up_registers<24>();
        if (warp == 0 && elect_one()) produce(pipeline, tiles, {values, metadata, x}, first_x_row);
    } else {
        if (CONSUMERS > 1) take_registers<240>();
        consume(pipeline, tiles, {out, m, n, n, 1}, out_map, first_x_row);
    }
}
