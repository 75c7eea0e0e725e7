// Declares the part of cuBLAS that ../calls/cublas.py has. NVIDIA's own header is used instead where it is installed.
#ifndef CUBLAS_API_H_
#define CUBLAS_API_H_
#define CUBLAS_V2_H_

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <library_types.h>

typedef struct cublasContext* cublasHandle_t;
typedef cudaDataType cublasDataType_t;
typedef enum { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C } cublasOperation_t;
typedef enum { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE } cublasPointerMode_t;
typedef enum { CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER, CUBLAS_FILL_MODE_FULL } cublasFillMode_t;
typedef enum {
    CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_NOT_INITIALIZED = 1, CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7, CUBLAS_STATUS_ARCH_MISMATCH = 8, CUBLAS_STATUS_MAPPING_ERROR = 11,
    CUBLAS_STATUS_EXECUTION_FAILED = 13, CUBLAS_STATUS_INTERNAL_ERROR, CUBLAS_STATUS_NOT_SUPPORTED,
    CUBLAS_STATUS_LICENSE_ERROR
} cublasStatus_t;
typedef enum {
    CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH,
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
} cublasMath_t;
typedef enum {
    CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_16F_PEDANTIC, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_PEDANTIC,
    CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC, CUBLAS_COMPUTE_32I, CUBLAS_COMPUTE_32I_PEDANTIC,
    CUBLAS_COMPUTE_32F_FAST_16F, CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32 = 77
} cublasComputeType_t;
typedef enum {
    CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_ALGO0 = 0, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
    CUBLAS_GEMM_DFALT_TENSOR_OP = 99, CUBLAS_GEMM_ALGO0_TENSOR_OP = 100, CUBLAS_GEMM_AUTOTUNE = 999
} cublasGemmAlgo_t;

#define WB_HEAD cublasHandle_t, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k
#define WB_GEMMS(letter, T)                                                                                       \
    cublasStatus_t cublas##letter##gemm(WB_HEAD, const T* alpha, const T* A, int lda, const T* B, int ldb,        \
                                        const T* beta, T* C, int ldc);                                            \
    cublasStatus_t cublas##letter##gemm_v2(WB_HEAD, const T*, const T*, int, const T*, int, const T*, T*, int);   \
    cublasStatus_t cublas##letter##gemmBatched(WB_HEAD, const T*, const T* const[], int, const T* const[], int,   \
                                               const T*, T* const[], int, int batches);                           \
    cublasStatus_t cublas##letter##gemmStridedBatched(WB_HEAD, const T*, const T*, int, long long, const T*, int, \
                                                      long long, const T*, T*, int, long long, int batches);
// `Compute` is cublasComputeType_t, or in C++ also the cudaDataType that older code passes.
#define WB_TYPED_GEMMS(Compute, AS)                                                                                  \
    cublasStatus_t cublasGemmEx(WB_HEAD, const void* alpha, const void* A, cudaDataType, int lda, const void* B,     \
                                cudaDataType, int ldb, const void* beta, void* C, cudaDataType, int ldc, Compute,    \
                                cublasGemmAlgo_t) AS("cublasGemmEx");                                                \
    cublasStatus_t cublasGemmBatchedEx(WB_HEAD, const void*, const void* const[], cudaDataType, int,                 \
                                       const void* const[], cudaDataType, int, const void*, void* const[],           \
                                       cudaDataType, int, int batches, Compute, cublasGemmAlgo_t)                    \
        AS("cublasGemmBatchedEx");                                                                                   \
    cublasStatus_t cublasGemmStridedBatchedEx(WB_HEAD, const void*, const void*, cudaDataType, int, long long,       \
                                              const void*, cudaDataType, int, long long, const void*, void*,         \
                                              cudaDataType, int, long long, int batches, Compute, cublasGemmAlgo_t)  \
        AS("cublasGemmStridedBatchedEx");

#ifdef __cplusplus
WB_TYPED_GEMMS(cudaDataType, __asm__)
extern "C" {
WB_GEMMS(H, __half)
#endif
WB_GEMMS(S, float)
WB_GEMMS(D, double)
WB_GEMMS(C, cuComplex)
WB_GEMMS(Z, cuDoubleComplex)
WB_TYPED_GEMMS(cublasComputeType_t, __asm__)
cublasStatus_t cublasSgemmEx(WB_HEAD, const float*, const void*, cudaDataType, int, const void*, cudaDataType, int,
                             const float*, void*, cudaDataType, int);

cublasStatus_t cublasSgemv(cublasHandle_t, cublasOperation_t, int m, int n, const float* alpha, const float* A, int lda,
                           const float* x, int incx, const float* beta, float* y, int incy);
cublasStatus_t cublasDgemv(cublasHandle_t, cublasOperation_t, int m, int n, const double*, const double*, int,
                           const double*, int, const double*, double*, int);

cublasStatus_t cublasCreate(cublasHandle_t*);
cublasStatus_t cublasCreate_v2(cublasHandle_t*);
cublasStatus_t cublasDestroy(cublasHandle_t);
cublasStatus_t cublasDestroy_v2(cublasHandle_t);
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t);
cublasStatus_t cublasGetStream(cublasHandle_t, cudaStream_t*);
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t);
cublasStatus_t cublasGetMathMode(cublasHandle_t, cublasMath_t*);
cublasStatus_t cublasSetPointerMode(cublasHandle_t, cublasPointerMode_t);
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t);
cublasStatus_t cublasSetVector(int count, int size, const void* from, int step, void* to, int to_step);
cublasStatus_t cublasGetVector(int count, int size, const void* from, int step, void* to, int to_step);
cublasStatus_t cublasSetMatrix(int rows, int columns, int size, const void* from, int ld, void* to, int to_ld);
cublasStatus_t cublasGetMatrix(int rows, int columns, int size, const void* from, int ld, void* to, int to_ld);
const char* cublasGetStatusName(cublasStatus_t);
const char* cublasGetStatusString(cublasStatus_t);
#ifdef __cplusplus
}
#endif

#undef WB_HEAD
#undef WB_GEMMS
#undef WB_TYPED_GEMMS
#endif
