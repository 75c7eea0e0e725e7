// Thrust, CUB, cuBLAS and cuRAND, each beside a plain loop. libraries.txt is what an H100 printed.
#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <curand.h>
#include <thrust/device_vector.h>
#include <thrust/scan.h>

#include <cub/block/block_radix_rank.cuh>
#include <cub/device/device_reduce.cuh>
#include <vector>

#include "show.h"

__global__ void peers(unsigned* out) { out[threadIdx.x] = cub::MatchAny<3>(threadIdx.x % 5); }

template <typename T>
T* managed(int count, int seed) {
    T* x;
    OK(cudaMallocManaged(&x, count * sizeof(T)));
    for (int i = 0; i < count; ++i) x[i] = T(float((i * 7 + seed) % 11 - 5));
    return x;
}

// C = 2 op(A) op(B) + beta C for two batches, with every matrix in a 9 x 9 corner of its own. Counts wrong elements.
template <typename In, typename Out, typename Gemm>
void compare(const char* name, int batches, Gemm gemm) {
    constexpr int M = 3, N = 4, K = 5, LD = 9, SIZE = LD * LD;
    int wrong = 0;
    for (int form = 0; form < 8; ++form) {
        int ta = form & 1, tb = form >> 1 & 1, beta = form & 4 ? -1 : 0;
        In *a = managed<In>(2 * SIZE, 1), *b = managed<In>(2 * SIZE, 2);
        Out* c = managed<Out>(2 * SIZE, 3);
        std::vector<float> expected(c, c + 2 * SIZE);
        for (int at = 0; at < batches * SIZE; at += SIZE)
            for (int i = 0; i < M; ++i)
                for (int j = 0; j < N; ++j) {
                    float& sum = expected[at + i + j * LD] *= beta;
                    for (int k = 0; k < K; ++k)
                        sum += 2 * float(a[at + (ta ? k + i * LD : i + k * LD)]) * float(b[at + (tb ? j + k * LD : k + j * LD)]);
                }
        wrong += gemm(cublasOperation_t(ta), cublasOperation_t(tb), M, N, K, Out(2), a, b, Out(float(beta)), c, LD);
        OK(cudaDeviceSynchronize());
        for (int i = 0; i < 2 * SIZE; ++i) wrong += float(c[i]) != expected[i];
    }
    printf("%s: %d wrong\n", name, wrong);
}

#define GEMM [&](auto ta, auto tb, int m, int n, int k, auto alpha, auto* a, auto* b, auto beta, auto* c, int ld)

int main() {
    thrust::device_vector<int> x(5000, 3), sum(1);
    thrust::inclusive_scan(x.begin(), x.end(), x.begin());
    size_t bytes;
    OK(cub::DeviceReduce::Sum(nullptr, bytes, x.data().get(), sum.data().get(), 5000));
    thrust::device_vector<char> scratch(bytes);
    OK(cub::DeviceReduce::Sum(scratch.data().get(), bytes, x.data().get(), sum.data().get(), 5000));
    printf("scan %d, sum %d\n", int(x[4999]), int(sum[0]));
    peers<<<1, 32>>>((unsigned*)x.data().get());
    printf("peers %08x\n", int(x[7]));

    cublasHandle_t h;
    cublasCreate(&h);
    compare<float, float>("Sgemm", 1, GEMM { return cublasSgemm(h, ta, tb, m, n, k, &alpha, a, ld, b, ld, &beta, c, ld); });
    compare<__half, __half>("Hgemm", 1, GEMM { return cublasHgemm(h, ta, tb, m, n, k, &alpha, a, ld, b, ld, &beta, c, ld); });
    compare<double, double>("DgemmStridedBatched", 2, GEMM {
        return cublasDgemmStridedBatched(h, ta, tb, m, n, k, &alpha, a, ld, 81, b, ld, 81, &beta, c, ld, 81, 2);
    });
    compare<float, float>("SgemmBatched", 2, GEMM {
        float** table;
        OK(cudaMallocManaged(&table, 6 * sizeof *table));
        for (int i = 0; i < 6; ++i) table[i] = (i < 2 ? a : i < 4 ? b : c) + i % 2 * 81;
        return cublasSgemmBatched(h, ta, tb, m, n, k, &alpha, table, ld, table + 2, ld, &beta, table + 4, ld, 2);
    });
    compare<__nv_bfloat16, float>("GemmEx", 1, GEMM {
        return cublasGemmEx(h, ta, tb, m, n, k, &alpha, a, CUDA_R_16BF, ld, b, CUDA_R_16BF, ld, &beta, c, CUDA_R_32F, ld,
                            CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    });
    compare<__half, float>("GemmStridedBatchedEx", 2, GEMM {
        return cublasGemmStridedBatchedEx(h, ta, tb, m, n, k, &alpha, a, CUDA_R_16F, ld, 81, b, CUDA_R_16F, ld, 81, &beta,
                                          c, CUDA_R_32F, ld, 81, 2, CUDA_R_32F, CUBLAS_GEMM_DEFAULT_TENSOR_OP);
    });
    float *a = managed<float>(12, 1), *v = managed<float>(6, 2), *w = managed<float>(9, 3), two = 2, one = 1;
    for (auto op : {CUBLAS_OP_N, CUBLAS_OP_T}) {
        cublasSgemv(h, op, 3, 2, &two, a, 4, v, 2, &one, w, 3);
        OK(cudaDeviceSynchronize());
        printf("Sgemv %g %g %g %g\n", w[0], w[1], w[3], w[6]);
    }
    cublasDestroy(h);

    curandGenerator_t generator;
    float* drawn = managed<float>(4, 0);
    curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT);
    curandSetPseudoRandomGeneratorSeed(generator, 1234);
    curandGenerateUniform(generator, drawn, 2);
    curandGenerateNormal(generator, drawn + 2, 2, 10, 0.5);
    OK(cudaDeviceSynchronize());
    printf("drawn %.3f %.3f %.3f %.3f\n", drawn[0], drawn[1], drawn[2], drawn[3]);
    curandDestroyGenerator(generator);
}
