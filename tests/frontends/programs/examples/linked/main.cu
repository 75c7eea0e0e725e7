// With -rdc=true, a kernel uses a function and a variable of another file.
#include <cstdio>
#include <shared.cuh>

static __device__ int own = 100;
__managed__ int results[4];
extern "C" int first(void);

__global__ void apply(int from) {
    results[threadIdx.x] = offset(from + threadIdx.x) + own;
    if (threadIdx.x == 0) printf("in main.cu\n");
}

int main(int, char** words) {
    apply<<<1, 1>>>(first());
    announce();
    cudaDeviceSynchronize();
    printf("%d %s\n", results[0], words[1]);
    apply<<<1, 1>>>(-1);
}
