// cudaDeviceProp changes with each release of CUDA, so the compiler lays it out. The values are ../calls/device.py's.
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>

#define FROM(field, attribute) \
    cudaDeviceGetAttribute(&value, cudaDevAttr##attribute, device); \
    p->field = value

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* p, int device) {
    int value;
    cudaError_t error = cudaDeviceGetAttribute(p ? &value : NULL, cudaDevAttrWarpSize, device);
    if (error) return error;
    size_t left;
    memset(p, 0, sizeof *p);
    cudaMemGetInfo(&left, &p->totalGlobalMem);
    FROM(major, ComputeCapabilityMajor);
    FROM(minor, ComputeCapabilityMinor);
    FROM(multiProcessorCount, MultiProcessorCount);
    FROM(warpSize, WarpSize);
    FROM(maxThreadsPerBlock, MaxThreadsPerBlock);
    FROM(maxThreadsDim[0], MaxBlockDimX);
    FROM(maxThreadsDim[1], MaxBlockDimY);
    FROM(maxThreadsDim[2], MaxBlockDimZ);
    FROM(maxGridSize[0], MaxGridDimX);
    FROM(maxGridSize[1], MaxGridDimY);
    FROM(maxGridSize[2], MaxGridDimZ);
    FROM(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
    FROM(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
    FROM(regsPerBlock, MaxRegistersPerBlock);
    FROM(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
    FROM(sharedMemPerBlock, MaxSharedMemoryPerBlock);
    FROM(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
    FROM(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor);
    FROM(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
    FROM(totalConstMem, TotalConstantMemory);
    FROM(memPitch, MaxPitch);
    FROM(textureAlignment, TextureAlignment);
    FROM(texturePitchAlignment, TexturePitchAlignment);
    FROM(memoryBusWidth, GlobalMemoryBusWidth);
    FROM(l2CacheSize, L2CacheSize);
    FROM(persistingL2CacheMaxSize, MaxPersistingL2CacheSize);
    FROM(accessPolicyMaxWindowSize, MaxAccessPolicyWindowSize);
    FROM(globalL1CacheSupported, GlobalL1CacheSupported);
    FROM(localL1CacheSupported, LocalL1CacheSupported);
    FROM(asyncEngineCount, AsyncEngineCount);
    FROM(concurrentKernels, ConcurrentKernels);
    FROM(streamPrioritiesSupported, StreamPrioritiesSupported);
    FROM(computePreemptionSupported, ComputePreemptionSupported);
    FROM(cooperativeLaunch, CooperativeLaunch);
    FROM(clusterLaunch, ClusterLaunch);
    FROM(unifiedAddressing, UnifiedAddressing);
    FROM(canMapHostMemory, CanMapHostMemory);
    FROM(hostRegisterSupported, HostRegisterSupported);
    FROM(canUseHostPointerForRegisteredMem, CanUseHostPointerForRegisteredMem);
    FROM(managedMemory, ManagedMemory);
    FROM(concurrentManagedAccess, ConcurrentManagedAccess);
    FROM(memoryPoolsSupported, MemoryPoolsSupported);
    snprintf(p->name, sizeof p->name, "Simulated sm_%d%d (not a GPU)", p->major, p->minor);
    return cudaSuccess;
}
