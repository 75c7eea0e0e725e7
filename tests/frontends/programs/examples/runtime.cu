// Uses the CUDA runtime rightly, and prints what it gets. runtime.txt is what an H100 printed.
#include <cooperative_groups.h>
#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

#include "show.h"

namespace cg = cooperative_groups;

__constant__ int weights[4] = {1, 2, 3, 4};
__device__ int counter = 5;
__managed__ int total = 7;

struct Node { Node* next; int value; };
struct Mixed { char tag; double scale; short* out; };

__global__ void iota(int* x, int n, int from) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) x[i] = from + i;
}
__global__ void twice(int* x, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) x[i] *= 2;
}
__global__ void weigh() { atomicAdd(&total, weights[threadIdx.x] * counter); }
__global__ void walk(Node* node, Node** last) {
    for (; node->next; node = node->next) node->next->value += node->value;
    *last = node;
}
template <typename T>
__global__ void scalars(Mixed mixed, T add, bool negate, float half) {
    *mixed.out = (negate ? -1 : 1) * (mixed.tag * mixed.scale + add) * half;
}
__global__ void hello(int n) { printf("hello from the device, %d\n", n); }
__global__ void large(int* out) {
    extern __shared__ int room[];
    room[20000] = 9;
    *out = *(volatile int*)&room[20000];
}
__global__ void neighbour(int* out) {
    __shared__ int own;
    cg::cluster_group cluster = cg::this_cluster();
    own = 10 * blockIdx.x;
    cluster.sync();
    out[blockIdx.x] = *cluster.map_shared_rank(&own, cluster.block_rank() ^ 1);
    cluster.sync();
}
__global__ void together(int* x) {
    x[blockIdx.x] = blockIdx.x;
    cg::this_grid().sync();
    x[4 + blockIdx.x] = x[3 - blockIdx.x];
}
__global__ void load_box(const __grid_constant__ CUtensorMap map, int column, int bytes, uint32_t* out) {
    __shared__ alignas(128) uint32_t tile[16];
    __shared__ uint64_t barrier;
    uint32_t to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&barrier);
    asm volatile(
        "{ .reg .pred done; mbarrier.init.shared.b64 [%1], 1; fence.proxy.async;\n"
        "mbarrier.arrive.expect_tx.shared.b64 _, [%1], %4;\n"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, 1}], [%1];\n"
        "again: mbarrier.try_wait.parity.shared.b64 done, [%1], 0; @!done bra again; }"
        :: "r"(to), "r"(at), "l"(&map), "r"(column), "r"(bytes) : "memory");
    for (int i = 0; i < bytes / 4; ++i) out[i] = tile[i];
}

void print(const char* what, const int* anywhere, int n) {
    std::vector<int> host(n);
    OK(cudaMemcpy(host.data(), anywhere, n * sizeof(int), cudaMemcpyDefault));
    printf("%s:", what);
    for (int value : host) printf(" %d", value);
    printf("\n");
}

void memory(int* x) {
    iota<<<2, 4>>>(x, 16, 100);
    OK(cudaMemset(x + 2, 0, 8));
    OK(cudaMemcpy(x + 4, x + 12, 8, cudaMemcpyDeviceToDevice));
    print("copies", x, 8);

    int *rows, corner[2][3] = {{-1, -1, -1}, {-1, -1, -1}};
    size_t pitch;
    OK(cudaMallocPitch(&rows, &pitch, 16, 3));
    OK(cudaMemcpy2D(rows, pitch, x, 16, 16, 3, cudaMemcpyDeviceToDevice));
    OK(cudaMemset2D(rows + 1, pitch, 0, 4, 2));
    OK(cudaMemcpy2D(corner, 12, (char*)rows + pitch, pitch, 8, 2, cudaMemcpyDeviceToHost));
    printf("pitch %zu\n", pitch);
    print("rows", corner[0], 6);
    OK(cudaFree(rows));

    int *pinned, *mapped;
    OK(cudaMallocHost(&pinned, 4096 * sizeof(int)));
    OK(cudaHostGetDevicePointer(&mapped, pinned, 0));
    iota<<<1, 1>>>(mapped, 4096, 1);
    for (int turn = 0; turn < 4; ++turn) twice<<<1, 1>>>(mapped, 2);
    OK(cudaDeviceSynchronize());
    printf("pinned: %d %d, at the same address: %d\n", pinned[0], pinned[4095], mapped == pinned);

    std::vector<int> ordinary(8, 3);
    OK(cudaHostRegister(ordinary.data(), 32, cudaHostRegisterMapped));
    OK(cudaHostGetDevicePointer(&mapped, ordinary.data(), 0));
    twice<<<1, 8>>>(mapped + 2, 4);
    OK(cudaDeviceSynchronize());
    OK(cudaHostUnregister(ordinary.data()));
    print("registered", ordinary.data(), 8);

    Node *nodes[3], **last;
    OK(cudaMallocManaged(&last, sizeof *last));
    for (int i = 2; i >= 0; --i) {
        OK(cudaMallocManaged(&nodes[i], sizeof(Node)));
        *nodes[i] = {i < 2 ? nodes[i + 1] : nullptr, i + 1};
    }
    walk<<<1, 1>>>(nodes[0], last);
    OK(cudaDeviceSynchronize());
    printf("managed list: %d, ending at its last node: %d\n", (*last)->value, *last == nodes[2]);

    for (void* pointer : {(void*)x, (void*)pinned, (void*)last, (void*)&pitch}) {
        cudaPointerAttributes is;
        OK(cudaPointerGetAttributes(&is, pointer));
        printf("type %d, on the device %d, on the host %d\n", is.type, !!is.devicePointer, !!is.hostPointer);
    }
    OK(cudaFreeHost(pinned));
}

void symbols() {
    int two[2] = {20, 30}, *address;
    size_t size;
    OK(cudaMemcpyToSymbol(weights, two, 8, 4));
    total += 1;
    weigh<<<1, 4>>>();
    OK(cudaMemcpyFromSymbol(two, counter, 4));
    OK(cudaGetSymbolAddress((void**)&address, weights));
    OK(cudaGetSymbolSize(&size, weights));
    printf("total %d, counter %d, %zu bytes\n", total, two[0], size);
    print("weights", address, 4);
}

void launches(int* x) {
    OK(cudaMemset(x, 0, 4));
    scalars<<<1, 1>>>(Mixed{3, 2.5, (short*)x}, 0.5f, false, 0.5f);
    print("scalars", x, 1);
    printf("before\n");
    hello<<<1, 1>>>(42);
    OK(cudaDeviceSynchronize());

    cudaFuncAttributes is;
    int blocks;
    OK(cudaFuncSetAttribute(large, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
    OK(cudaFuncGetAttributes(&is, large));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, large, 128, 100000));
    printf("at most %d threads and %d bytes; %d blocks an SM\n", is.maxThreadsPerBlock, is.maxDynamicSharedSizeBytes, blocks);
    large<<<1, 1, 100000>>>(x);
    print("large", x, 1);
    int grid, threads;
    OK(cudaOccupancyMaxPotentialBlockSize(&grid, &threads, iota));
    printf("fullest: %d blocks of %d\n", grid, threads);

    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t configuration = {4, 1, 0, 0, &cluster, 1};
    OK(cudaLaunchKernelEx(&configuration, neighbour, x));
    print("cluster", x, 4);
    void* args[] = {&x};
    OK(cudaLaunchCooperativeKernel(together, 4, 1, args));
    print("cooperative", x, 8);
}

void tensor_maps(int* x) {
    decltype(&cuTensorMapEncodeTiled) encode;
    OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, cudaEnableDefault));
    uint32_t *bits, out[8];
    OK(cudaMallocManaged(&bits, 3 * 64));
    // Halfway with an even and an odd neighbour, just below and above halfway, a subnormal, the largest, and two NaNs.
    const uint32_t awkward[] = {0x3f801000, 0x3f803000, 0xbf800fff, 0x3f801001, 0x00003000, 0x7f7fffff, 0x7f800001, 0xffc12345};
    for (int i = 0; i < 48; ++i) bits[i] = awkward[i % 8];
    for (auto type : {CU_TENSOR_MAP_DATA_TYPE_FLOAT32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32}) {
        CUtensorMap map;
        cuuint64_t extents[] = {16, 3}, strides[] = {64};
        cuuint32_t box[] = {8, 1}, steps[] = {1, 1};
        printf("map %d:", encode(&map, type, 2, bits, extents, strides, box, steps, {}, {}, {}, {}));
        load_box<<<1, 1>>>(map, 8, 32, (uint32_t*)x);
        OK(cudaMemcpy(out, x, 32, cudaMemcpyDeviceToHost));
        for (uint32_t word : out) printf(" %08x", word);
        printf("\n");
    }
}

void streams(int* x) {
    cudaStream_t first, second;
    cudaEvent_t event;
    int* pinned;
    OK(cudaStreamCreate(&first));
    OK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    OK(cudaEventCreate(&event));
    OK(cudaMallocHost(&pinned, 32));
    iota<<<1, 4, 0, first>>>(x, 4, 1);  // Two halves of one array need no order.
    iota<<<1, 4, 0, second>>>(x + 4, 4, 5);
    OK(cudaEventRecord(event, first));
    OK(cudaStreamWaitEvent(second, event));
    twice<<<1, 8, 0, second>>>(x, 8);
    OK(cudaMemcpyAsync(pinned, x, 32, cudaMemcpyDeviceToHost, second));
    OK(cudaLaunchHostFunc(second, [](void* data) { static_cast<int*>(data)[0] -= 50; }, pinned));
    OK(cudaEventRecord(event, second));
    while (cudaEventQuery(event) == cudaErrorNotReady) {}
    printf("streams: %d %d\n", pinned[0], pinned[7]);

    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    OK(cudaEventRecord(event, first));
    OK(cudaStreamWaitEvent(second, event));
    twice<<<1, 4, 0, first>>>(x, 4);
    twice<<<1, 4, 0, second>>>(x + 4, 4);
    OK(cudaEventRecord(event, second));
    OK(cudaStreamWaitEvent(first, event));
    twice<<<1, 1, 0, first>>>(x + 3, 2);
    OK(cudaStreamEndCapture(first, &graph));
    OK(cudaGraphInstantiate(&runnable, graph));
    print("captured", x, 8);
    for (int i = 0; i < 2; ++i) OK(cudaGraphLaunch(runnable, first));
    print("replayed", x, 8);

    std::thread workers[2];
    for (int i = 0; i < 2; ++i)
        workers[i] = std::thread([=] {
            int* scratch;
            OK(cudaMallocAsync(&scratch, 16, cudaStreamPerThread));
            iota<<<1, 4, 0, cudaStreamPerThread>>>(scratch, 4, 10 * i);
            OK(cudaMemcpyAsync(x + 4 * i, scratch, 16, cudaMemcpyDeviceToDevice, cudaStreamPerThread));
            OK(cudaFreeAsync(scratch, cudaStreamPerThread));
            OK(cudaStreamSynchronize(cudaStreamPerThread));
        });
    for (auto& worker : workers) worker.join();
    print("threads", x, 8);
}

// Errors that a right program may provoke, to learn what the device can do.
void questions() {
    void* pointer;
    cudaEvent_t never;
    float time;
    SHOW(cudaSetDevice(7));
    SHOW(cudaPeekAtLastError());
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());
    SHOW(cudaMalloc(&pointer, 1ul << 40));
    SHOW(cudaMalloc(&pointer, 0));
    SHOW(cudaFree(pointer));
    SHOW(cudaFuncSetAttribute(large, cudaFuncAttributeMaxDynamicSharedMemorySize, 228 << 10));
    OK(cudaEventCreate(&never));
    SHOW(cudaEventElapsedTime(&time, never, never));
    SHOW(cudaEventQuery(never));
    SHOW(cudaHostUnregister(&time));
    printf("%s\n", cudaGetErrorString(cudaGetLastError()));

    cudaDeviceProp p;
    OK(cudaGetDeviceProperties(&p, 0));
    printf("sm_%d%d: %d SMs of %d threads and %d blocks\n", p.major, p.minor, p.multiProcessorCount,
           p.maxThreadsPerMultiProcessor, p.maxBlocksPerMultiProcessor);
    printf("shared: %zu %zu %zu %zu\n", p.sharedMemPerBlock, p.sharedMemPerBlockOptin, p.sharedMemPerMultiprocessor,
           p.reservedSharedMemPerBlock);
}

int main() {
    int* x;
    OK(cudaMalloc(&x, 16 * sizeof(int)));
    memory(x);
    symbols();
    launches(x);
    tensor_maps(x);
    streams(x);
    OK(cudaGetLastError());
    questions();
}
