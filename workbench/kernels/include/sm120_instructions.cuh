// `instructions::mma` and `instructions::ldmatrix_unpack_x4`: the real ones on SM120, and software on any other target.
#pragma once
#include "mma_sm120.cuh"
#include "sm120_software.cuh"

#include "config.cuh"  // last, since it names the types above

#if __CUDA_ARCH__ / 100 == 12
namespace instructions = wb::sm120;
#else
namespace instructions = wb::software;
#endif
