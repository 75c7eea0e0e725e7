// What CUDA gives a kernel with no #include. clang reads this before each source.
// No macro or template parameter here has a name that a reader's own macros are likely to take.
#pragma once
#include <stddef.h>

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))
#define __grid_constant__ __attribute__((grid_constant))
#define __forceinline__ __inline__ __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))

// clang writes no directive for these two. llvm.py makes an attribute of each annotation, and that gives one.
#define __cluster_dims__(...) __attribute__((annotate("nvvm.cluster_dim", __VA_ARGS__)))
#define __maxnreg__(registers) __attribute__((annotate("nvvm.maxnreg", registers)))

// A built-in has no lines of its own, so a fault inside one names the line that called it.
#define __BUILT_IN __inline__ __attribute__((always_inline, nodebug))

extern "C" {
__host__ __device__ int printf(const char* format, ...);
__host__ __device__ void* malloc(size_t bytes);
__host__ __device__ void free(void* block);
__device__ void __assertfail(const char* condition, const char* file, unsigned line, const char* function, size_t);
}
#define assert(...) ((__VA_ARGS__) ? (void)0 : __assertfail(#__VA_ARGS__, __FILE__, __LINE__, __PRETTY_FUNCTION__, 1))

// clang has no "C" operand, which pastes a constant string into inline PTX. WB_TEXT pastes the name of a function
// that spells the string, and ptx.py reads the letters back.
template <char...> __device__ void __wb_text();

// As with NVRTC, a function with no qualifier can run on the device.
#pragma clang force_cuda_host_device begin

template <class Index, Index... AT> struct __wb_speller {
    template <class Text> static constexpr auto of(Text text) { return &__wb_text<text()[AT]...>; }
};
template <class Text> __BUILT_IN constexpr auto __wb_spelled(Text text) {
    constexpr auto name = __make_integer_seq<__wb_speller, int, __builtin_strlen(text())>::of(text);
    return name;
}
#define WB_TEXT(...) "i"(__wb_spelled([] { return __VA_ARGS__; }))

__BUILT_IN void* memcpy(void* to, const void* from, size_t bytes) { return __builtin_memcpy(to, from, bytes); }
__BUILT_IN void* memset(void* to, int byte, size_t bytes) { return __builtin_memset(to, byte, bytes); }

#include "vectors.h"
#include "threads.h"
#include "intrinsics.h"
#include "elementary.h"
#include "memory_access.h"
