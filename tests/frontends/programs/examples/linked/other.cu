#include <cassert>
#include <cstdio>
#include <shared.cuh>

__device__ int calls;
static __device__ int own = OFFSET;

__device__ int offset(int x) {
    assert(x >= 0);
    calls += 1;
    return x + own;
}

static __global__ void say() { printf("in other.cu, after %d call\n", calls); }
void announce() { say<<<1, 1>>>(); }
