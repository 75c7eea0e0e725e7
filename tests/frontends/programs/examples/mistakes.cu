// Each argument names a group of mistakes. A comment gives the kind of finding that belongs to its line.
// mistakes.txt is what an H100 printed for `calls launches`.
#include <cublas_v2.h>
#include <cuda.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <string>

#include "show.h"

__device__ int symbol[2];

__global__ void fill(int* x, int value) { x[threadIdx.x] = value; }
__global__ void add(int* to, const int* from) {
    to[threadIdx.x] += from[threadIdx.x];  // unwritten: uninitialized
}
__global__ void read(int* to, const int* from) {
    to[threadIdx.x] = from[threadIdx.x];  // kernels: out-of-bounds
}
__global__ void shift(int* x) {
    x[threadIdx.x] = x[threadIdx.x + 1];  // racing: race
}
__global__ void insist(int n) {
    assert(n == 1);  // assertion: trap
}
__global__ void __launch_bounds__(64) bounded() {}
__global__ void nothing() {}
__global__ void scale(float* y, const float* x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = 2 * x[i];
}
__global__ void __launch_bounds__(32) product(const int* a, const int* b, int* c) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {0, 0};"
                 : "=r"(c[2 * threadIdx.x]), "=r"(c[2 * threadIdx.x + 1]) : "r"(*a), "r"(*b));
}

int *x, *y, host[64];

void calls() {
    int *gone, *pinned;
    cudaMalloc(&gone, 16);
    cudaFree(gone);
    cudaMallocHost(&pinned, 16);
    SHOW(cudaMemcpy(x, host, 257, cudaMemcpyHostToDevice));  // calls: out-of-bounds
    SHOW(cudaMemcpy(host, gone, 4, cudaMemcpyDeviceToHost));  // calls: out-of-bounds
    SHOW(cudaMemcpy(host, x, 4, cudaMemcpyHostToDevice));  // calls: out-of-bounds
    SHOW(cudaMemcpy(nullptr, host, 4, cudaMemcpyHostToDevice));  // calls: out-of-bounds
    SHOW(cudaMemcpy2D(x, 8, host, 16, 16, 2, cudaMemcpyHostToDevice));  // calls: out-of-bounds
    SHOW(cudaMemset(x + 60, 0, 20));  // calls: out-of-bounds
    SHOW(cudaMemset(host, 0, 4));  // calls: out-of-bounds
    SHOW(cudaMemcpyToSymbol(symbol, host, 12));  // calls: out-of-bounds
    SHOW(cudaMemcpyToSymbol("symbol", host, 4));  // calls: out-of-bounds
    SHOW(cudaFree(gone));  // calls: out-of-bounds
    SHOW(cudaFree(x + 1));  // calls: out-of-bounds
    SHOW(cudaFree(host));  // calls: out-of-bounds
    SHOW(cudaFreeHost(x));  // calls: out-of-bounds
    SHOW(cudaFree(pinned));  // calls: out-of-bounds
    cudaGetLastError();
}

#define LAUNCH(...) SHOW((__VA_ARGS__, cudaGetLastError()))

cudaError_t clustered(int blocks, unsigned size) {
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {size, 1, 1};
    cudaLaunchConfig_t configuration = {dim3(blocks), 1, 0, 0, &cluster, 1};
    return cudaLaunchKernelEx(&configuration, nothing);  // launches: limit
}

void launches() {
    LAUNCH(nothing<<<0, 32>>>());  // launches: limit
    LAUNCH(nothing<<<1, 2048>>>());  // launches: limit
    LAUNCH(nothing<<<dim3(1, 70000), 1>>>());  // launches: limit
    LAUNCH(nothing<<<1, 32, 49 << 10>>>());  // launches: limit
    LAUNCH(bounded<<<1, 128>>>());  // launches: limit
    SHOW(cudaLaunchCooperativeKernel(nothing, 100000, 32, nullptr));  // launches: limit
    SHOW(clustered(3, 2));
    SHOW(clustered(16, 16));
    cudaGetLastError();
}

void streams() {
    cudaStream_t first, second;
    cudaStreamCreate(&first);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    fill<<<1, 32, 0, first>>>(x, 1);
    read<<<1, 32, 0, second>>>(y, x + 16);  // streams: race
    cudaDeviceSynchronize();
    cudaMemset(x, 0, 256);
    fill<<<1, 1, 0, second>>>(x, 2);  // streams: race
    cudaDeviceSynchronize();
    fill<<<1, 32, 0, first>>>(x, 3);  // The same values, so the order does not matter.
    fill<<<1, 32, 0, second>>>(x, 3);
    cudaDeviceSynchronize();

    int *managed, *pinned;
    cudaMallocManaged(&managed, 128);
    cudaMallocHost(&pinned, 128);
    fill<<<1, 32>>>(managed, 4);
    host[0] = managed[5];  // streams: race
    cudaMemcpyAsync(pinned, x, 128, cudaMemcpyDeviceToHost, first);
    host[1] = pinned[0];  // streams: race
    cudaStreamSynchronize(first);
    cudaMemcpyAsync(y, pinned, 128, cudaMemcpyHostToDevice, first);
    host[2] = *(volatile int*)pinned;
    pinned[1] = 0;  // streams: race
    printf("%d %d %d\n", host[0], host[1], host[2]);
}

void others() {
    cudaStream_t first, second;
    cudaEvent_t event;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaStreamCreate(&first), cudaStreamCreate(&second), cudaEventCreate(&event);
    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    cudaEventRecord(event, first), cudaStreamWaitEvent(second, event);
    fill<<<1, 32, 0, first>>>(x, 1);
    fill<<<1, 32, 0, second>>>(x, 2);  // others: race
    cudaEventRecord(event, second), cudaStreamWaitEvent(first, event);
    cudaStreamEndCapture(first, &graph), cudaGraphInstantiate(&runnable, graph), cudaGraphLaunch(runnable, first);
    cudaStreamDestroy(first);
    cudaStreamSynchronize(first);  // others: out-of-bounds

    CUtensorMap map;
    cuuint64_t extents[] = {8, 2}, strides[] = {32};
    cuuint32_t box[] = {3, 1}, steps[] = {1, 1};
    auto type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    cuTensorMapEncodeTiled(&map, type, 2, x, extents, strides, box, steps, {}, {}, {}, {});  // others: tensor-map

    cublasHandle_t h;
    float one = 1, *a = (float*)x, *c;
    cublasCreate(&h), cudaMalloc(&c, 16);
    cublasSgemm(h, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 2, a, 2, &one, c, 2);  // others: uninitialized
    cublasSgemm(h, CUBLAS_OP_N, CUBLAS_OP_N, 2, 3, 2, &one, a, 2, a, 2, &one, c, 2);  // others: out-of-bounds
}

int main(int count, char** words) {
    cudaMalloc(&x, 256);
    cudaMalloc(&y, 256);
    for (int i = 1; i < count; ++i) {
        std::string word = words[i];
        if (word != "unwritten") cudaMemset(x, 0, 256);
        if (word == "calls") calls();
        if (word == "launches") launches();
        if (word == "streams") streams();
        if (word == "others") others();
        if (word == "racing") shift<<<1, 63>>>(x);
        if (word == "unwritten") {
            fill<<<1, 32>>>(y, 1);
            cudaMemcpy(host, y, 256, cudaMemcpyDeviceToHost);
            add<<<1, 32>>>(y, x);
        }
        if (word == "kernels") {
            int *gone, *managed;
            cudaMalloc(&gone, 16);
            cudaMallocManaged(&managed, 16);
            cudaFree(gone);
            read<<<1, 4>>>(y, *words[i + 1] == 'f' ? gone : *words[i + 1] == 'h' ? host : managed + 1);
        }
        if (word == "assertion") {
            insist<<<1, 1>>>(0);
            SHOW(cudaDeviceSynchronize());
            SHOW(cudaMemset(x, 0, 4));
        }
        if (word == "following") host[0] = x[3];  // following: out-of-bounds
        if (word == "crash") *(volatile int*)8 = 1;
        if (word == "status") return 3;
        if (word == "texture") {
            cudaArray_t array;
            cudaChannelFormatDesc format = {32};
            cudaMallocArray(&array, &format, 4);
        }
        if (word == "asleep") printf("%d\n", getpid()), fill<<<1, 1>>>(x, 1), sleep(100);
        if (word == "benchmark") {
            cudaEvent_t start, end;
            float time;
            cudaEventCreate(&start), cudaEventCreate(&end), cudaEventRecord(start);
            for (int turn = 0; turn < 100; ++turn) scale<<<1, 64>>>((float*)y, (float*)x);
            cudaEventRecord(end), cudaEventElapsedTime(&time, start, end);
            fill<<<1, 1>>>(x, 1);
            for (int turn = 0; turn < 20; ++turn) add<<<1, 1>>>(y, x);
            cudaMemcpy(host, y, 4, cudaMemcpyDeviceToHost);
            printf("%f ms, %d\n", time, host[0]);
        }
        if (word == "long") {
            int* large[3];
            for (int*& each : large) cudaMalloc(&each, 1 << 25), cudaMemset(each, 0, 4);
            product<<<1, 32>>>(large[0], large[1], large[2]);
        }
    }
}
