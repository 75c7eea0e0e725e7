// Kernels that do next to nothing, so that their time is that of the launch.

__global__ void empty(float*) {}

// One trip to memory and back: the least that a kernel with an input can take.
__global__ void touch(float* data) { data[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

// Code that runs once, so that every instruction must be fetched. Each could issue in one cycle.
template <int INSTRUCTIONS> __global__ void straight(float* data) {
    float x[8];
    for (int i = 0; i < 8; ++i) x[i] = threadIdx.x + i;
#pragma unroll
    for (int i = 0; i < INSTRUCTIONS; ++i) x[i % 8] = x[i % 8] * x[i % 8] - 1.9f;
    if (x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7] == 12345) *data = 0;
}

// As `touch`, for a launch that may start while the one before it still runs.
__global__ void touch_dependent(float* data) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#endif
    data[blockIdx.x * blockDim.x + threadIdx.x] += 1;
}
