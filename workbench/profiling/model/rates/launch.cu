// Kernels that do next to nothing, so that their time is that of the launch.

__global__ void empty(float*) {}

// One trip to memory and back: the least that a kernel with an input can take.
__global__ void touch(float* data) { data[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

// The same, for a launch that may start while the one before it still runs.
__global__ void touch_dependent(float* data) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#endif
    data[blockIdx.x * blockDim.x + threadIdx.x] += 1;
}
