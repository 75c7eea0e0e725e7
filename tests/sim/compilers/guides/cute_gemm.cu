// A GEMM as CuTe's tutorials write one: tiled copies by cp.async into swizzled stages, ldmatrix, and a TiledMMA.
#include <cute/tensor.hpp>
using namespace cute;

extern "C" __global__ void cute_gemm(const half_t* a, const half_t* b, float* c, int m, int n, int k) {
    auto tiler = Shape<_64, _64, _64>{};
    auto block = make_coord(blockIdx.x, blockIdx.y, _);
    Tensor gA = local_tile(make_tensor(make_gmem_ptr(a), make_shape(m, k), make_stride(k, _1{})), tiler, block, Step<_1, X, _1>{});
    Tensor gB = local_tile(make_tensor(make_gmem_ptr(b), make_shape(n, k), make_stride(k, _1{})), tiler, block, Step<X, _1, _1>{});
    Tensor gC = local_tile(make_tensor(make_gmem_ptr(c), make_shape(m, n), make_stride(n, _1{})), tiler, block, Step<_1, _1, X>{});

    auto stages = tile_to_shape(composition(Swizzle<3, 3, 3>{}, Layout<Shape<_8, _64>, Stride<_64, _1>>{}), Shape<_64, _64, _2>{});
    __shared__ alignas(128) half_t a_bytes[cosize(stages)], b_bytes[cosize(stages)];
    Tensor sA = make_tensor(make_smem_ptr(a_bytes), stages), sB = make_tensor(make_smem_ptr(b_bytes), stages);

    auto loader = make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, half_t>{},
                                  Layout<Shape<_16, _8>, Stride<_8, _1>>{}, Layout<Shape<_1, _8>>{});
    auto my_loads = loader.get_slice(threadIdx.x);
    auto load = [&](int step) {
        copy(loader, my_loads.partition_S(gA)(_, _, _, step), my_loads.partition_D(sA)(_, _, _, step % 2));
        copy(loader, my_loads.partition_S(gB)(_, _, _, step), my_loads.partition_D(sB)(_, _, _, step % 2));
        cp_async_fence();
    };

    auto mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{}, Layout<Shape<_2, _2>>{}, Tile<_32, _32, _16>{});
    auto mine = mma.get_slice(threadIdx.x);
    Tensor rA = mine.partition_fragment_A(sA(_, _, 0));
    Tensor rB = mine.partition_fragment_B(sB(_, _, 0));
    Tensor rC = mine.partition_fragment_C(gC);
    auto read_a = make_tiled_copy_A(Copy_Atom<SM75_U32x4_LDSM_N, half_t>{}, mma);
    auto read_b = make_tiled_copy_B(Copy_Atom<SM75_U32x4_LDSM_N, half_t>{}, mma);
    auto my_a = read_a.get_slice(threadIdx.x);
    auto my_b = read_b.get_slice(threadIdx.x);

    clear(rC);
    load(0);
    for (int step = 0; step < size<2>(gA); ++step) {
        cp_async_wait<0>();
        __syncthreads();
        if (step + 1 < size<2>(gA)) load(step + 1);
        copy(read_a, my_a.partition_S(sA)(_, _, _, step % 2), my_a.retile_D(rA));
        copy(read_b, my_b.partition_S(sB)(_, _, _, step % 2), my_b.retile_D(rB));
        gemm(mma, rA, rB, rC);
    }
    copy(rC, mine.partition_C(gC));
}
