// Five ways for the blocks of one launch to work together. Each sums the columns of a matrix.
// Block b has row b of `rows`, and thread t has column t. `scratch`, `flags` and `sums` start as zeros.

__device__ int peek(const int* flag) { return *(const volatile int*)flag; }

// region: lock
// One block at a time, in any order.
extern "C" __global__ void lock(const int* rows, int* scratch, int* flags, int* sums) {
    int t = threadIdx.x, b = blockIdx.x, width = blockDim.x;
    if (t == 0) {
        while (atomicCAS(flags, 0, 1) != 0);
        __threadfence();  // acquire
    }
    __syncthreads();  // pass it on
    sums[t] += rows[b * width + t];
    __syncthreads();  // gather
    if (t == 0) {
        __threadfence();  // release
        atomicExch(flags, 0);
    }
}
// endregion

// region: turns
// One block at a time, in the order of their numbers. Stream-K adds up a tile's parts like this.
extern "C" __global__ void turns(const int* rows, int* scratch, int* flags, int* sums) {
    int t = threadIdx.x, b = blockIdx.x, width = blockDim.x;
    if (t == 0) {
        while (peek(flags) != b);
        __threadfence();  // acquire
    }
    __syncthreads();  // pass it on
    sums[t] += rows[b * width + t];
    __syncthreads();  // gather
    if (t == 0) {
        __threadfence();  // release
        atomicAdd(flags, 1);
    }
}
// endregion

// region: last_block
// Nobody waits. Each block leaves its part and takes a ticket, and the one with the last ticket adds them up.
extern "C" __global__ void last_block(const int* rows, int* scratch, int* flags, int* sums) {
    int t = threadIdx.x, b = blockIdx.x, width = blockDim.x;
    __shared__ bool is_last;
    scratch[b * width + t] = rows[b * width + t];
    __syncthreads();  // gather
    if (t == 0) {
        __threadfence();  // release
        is_last = atomicAdd(flags, 1) == gridDim.x - 1;
        __threadfence();  // acquire
    }
    __syncthreads();  // pass it on
    if (is_last)
        for (int row = 0; row < gridDim.x; ++row) sums[t] += scratch[row * width + t];
}
// endregion

// region: grid_barrier
// Every block waits for all the others, so all must fit on the GPU at once.
extern "C" __global__ void grid_barrier(const int* rows, int* scratch, int* flags, int* sums) {
    int t = threadIdx.x, b = blockIdx.x, width = blockDim.x;
    scratch[b * width + t] = rows[b * width + t];
    __syncthreads();  // gather
    if (t == 0) {
        __threadfence();  // release
        atomicAdd(flags, 1);
        while (peek(flags) < gridDim.x);
        __threadfence();  // acquire
    }
    __syncthreads();  // pass it on
    if (t % gridDim.x == b)
        for (int row = 0; row < gridDim.x; ++row) sums[t] += scratch[row * width + t];
}
// endregion

// region: look_back
// A scan. Each block posts its own row, and later the total of all rows so far.
// It finds that total by walking back over its predecessors, until it meets one that has posted a total.
enum { OWN = 1, TOTAL = 2 };
extern "C" __global__ void look_back(const int* rows, int* scratch, int* flags, int* sums) {
    int t = threadIdx.x, b = blockIdx.x, width = blockDim.x;
    __shared__ int state;
    int sum = rows[b * width + t];
    for (int posting = OWN; posting <= TOTAL; ++posting) {
        for (int other = b - 1; posting == TOTAL && other >= 0; --other) {
            if (t == 0) {
                while ((state = peek(flags + other)) == 0);
                __threadfence();  // acquire
            }
            __syncthreads();  // pass it on
            sum += scratch[(2 * other + state - 1) * width + t];
            if (__syncthreads_or(state == TOTAL)) break;
        }
        scratch[(2 * b + posting - 1) * width + t] = sum;
        __syncthreads();  // gather
        if (t == 0) {
            __threadfence();  // release
            atomicExch(flags + b, posting);
        }
    }
    if (b == gridDim.x - 1) sums[t] = sum;
}
// endregion
