// The product of warp_tile.cu in NVIDIA's CuTe, which derives every index from one type.
#include <cute/tensor.hpp>
using namespace cute;

// region: tiled-mma
// OPERATION, ATOM_LAYOUT and PERMUTATION are macros, written from the Python object by layout.to_cpp.
using Mma = TiledMMA<MMA_Atom<OPERATION>, ATOM_LAYOUT, PERMUTATION>;
// endregion

// Each block is one product: a is (M, K), b is (N, K) and d is (M, N), all row-major.
__global__ void cute_tile(const half_t* a, const half_t* b, float* d, half_t* held_a, half_t* held_b, float* held_d) {
    Mma mma;
    auto m = tile_size<0>(mma);
    auto n = tile_size<1>(mma);
    auto k = tile_size<2>(mma);
    const int block = blockIdx.x;
    Tensor tile_a = make_tensor(make_gmem_ptr(a + block * m * k), make_shape(m, k), LayoutRight{});
    Tensor tile_b = make_tensor(make_gmem_ptr(b + block * n * k), make_shape(n, k), LayoutRight{});
    Tensor tile_d = make_tensor(make_gmem_ptr(d + block * m * n), make_shape(m, n), LayoutRight{});

    // region: gemm
    // This thread's slice of the TiledMMA cuts its part out of each tile.
    auto mine = mma.get_slice(threadIdx.x);
    Tensor a_fragment = mine.partition_fragment_A(tile_a);
    Tensor b_fragment = mine.partition_fragment_B(tile_b);
    Tensor sums = mine.partition_fragment_C(tile_d);

    copy(mine.partition_A(tile_a), a_fragment);
    copy(mine.partition_B(tile_b), b_fragment);
    clear(sums);
    cute::gemm(mma, a_fragment, b_fragment, sums);
    copy(sums, mine.partition_C(tile_d));
    // endregion

    // Write out the registers untouched.
    const int thread = block * blockDim.x + threadIdx.x;
    for (int i = 0; i < size(a_fragment); ++i) held_a[thread * size(a_fragment) + i] = a_fragment(i);
    for (int i = 0; i < size(b_fragment); ++i) held_b[thread * size(b_fragment) + i] = b_fragment(i);
    for (int i = 0; i < size(sums); ++i) held_d[thread * size(sums) + i] = sums(i);
}
