// wgmma: four warps multiply 64 rows of A by up to 256 columns of B, asynchronously (sm_90a only).
#pragma once
#include "descriptor.cuh"
#include "types.cuh"
#include "wgmma_widths.cuh"

namespace wb {

// region: wgmma-sync
// Before the first wgmma, and whenever ordinary code has touched its registers since the last.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Close the wgmmas since the last commit into one group.
__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Wait until at most PENDING groups are unfinished. Only then are their results there, and their operands free.
template <int PENDING> __device__ inline void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// No instruction at all: it only stops the compiler from moving a use of these registers across this point,
// for instance above the wait. It does not replace `wgmma_fence`.
template <int COUNT> __device__ inline void fence_operands(float (&registers)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(registers[i]) :: "memory");
}
// endregion

// Wait for every wgmma, and keep the compiler from reading an accumulator before that.
template <int MMA_M, int COUNT> __device__ inline void wait_for_accum(float (&accum)[MMA_M][COUNT]) {
    wgmma_wait<0>();
#pragma unroll
    for (int mma_m = 0; mma_m < MMA_M; ++mma_m) fence_operands(accum[mma_m]);
}

// Accumulators need no clearing, since the first wgmma overwrites them. But CUDA 12's assembler runs wgmmas one at a
// time unless their registers have values, and have them before the loop.
template <int COUNT> __device__ inline void define_for_cuda_12(float (&accum)[COUNT]) {
#if __CUDACC_VER_MAJOR__ < 13
#pragma unroll
    for (int i = 0; i < COUNT; ++i) accum[i] = 0.0f;
    fence_operands(accum);
    wgmma_fence();
#endif
}
template <int MMA_M, int COUNT> __device__ inline void define_for_cuda_12(float (&accum)[MMA_M][COUNT]) {
#pragma unroll
    for (int mma_m = 0; mma_m < MMA_M; ++mma_m) define_for_cuda_12(accum[mma_m]);
}

// The instruction ends in a "transposed" flag for each operand in shared memory, but only for 16-bit types.
template <char... LETTERS> constexpr char TEXT[] = {LETTERS..., '\0'};
template <class T, Major FIRST, Major... SECOND> __device__ constexpr const char* transpose_flags() {
    constexpr bool K_MAJOR = ((FIRST == Major::K) && ... && (SECOND == Major::K));
    static_assert(sizeof(T) == 2 || K_MAJOR, "only 16-bit operands of wgmma can be MN-major");
    if constexpr (sizeof(T) != 2) return TEXT<>;
    else if constexpr (sizeof...(SECOND) == 0) return TEXT<',', '0' + int(FIRST)>;
    else return TEXT<',', '0' + int(FIRST), ',', ('0' + int(SECOND))...>;
}

// region: wgmma
// wgmma<T>(d, a, b, accumulate) starts d = a * b + (accumulate ? d : 0), with T the type of a and b.
//   d  float[N / 2], for any N from 8 to 256 in steps of 8: the array's length picks the instruction
//   a  a descriptor of 64 rows, or four registers in the layout of mma.sync's A, 16 rows a warp
//   b  a descriptor of N columns
// Say wgmma<T, Major::MN, Major::K> if a is M-major; with a in registers, the one Major is b's.
#define WB_DEFINE_WGMMA(N, P0, P1, P2, P3, P4, P5, P6, P7)                                                           \
    template <class T, Major A = Major::K, Major B = Major::K>                                                       \
    __device__ inline void wgmma(float (&d)[N / 2], u64 a, u64 b, bool accumulate) {                                 \
        asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #P2 ", 0;\n"                                           \
                     "wgmma.mma_async.sync.aligned.m64n" #N "%" #P3 " {%0" WB_ACCUMULATORS_##N(WB_NAME) "},"         \
                     " %" #P0 ", %" #P1 ", keep, 1, 1%" #P4 "; }"                                                    \
                     : "+f"(d[0]) WB_ACCUMULATORS_##N(WB_OPERAND)                                                    \
                     : "l"(a), "l"(b), "r"(u32(accumulate)), WB_TEXT(T::wgmma), WB_TEXT(transpose_flags<T, A, B>())); \
    }                                                                                                                \
    template <class T, Major B = Major::K>                                                                           \
    __device__ inline void wgmma(float (&d)[N / 2], const u32 (&a)[4], u64 b, bool accumulate) {                     \
        asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #P5 ", 0;\n"                                           \
                     "wgmma.mma_async.sync.aligned.m64n" #N "%" #P6 " {%0" WB_ACCUMULATORS_##N(WB_NAME) "},"         \
                     " {%" #P0 ", %" #P1 ", %" #P2 ", %" #P3 "}, %" #P4 ", keep, 1, 1%" #P7 "; }"                    \
                     : "+f"(d[0]) WB_ACCUMULATORS_##N(WB_OPERAND)                                                    \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(u32(accumulate)),                     \
                       WB_TEXT(T::wgmma), WB_TEXT(transpose_flags<T, B>()));                                         \
    }
WB_EVERY_WIDTH(WB_DEFINE_WGMMA)
// endregion

// region: setmaxnreg
// Change how many registers each thread of this warpgroup owns: a multiple of 8, from 24 to 256.
// Taking waits until another warpgroup has given enough up.
template <int KEEP> __device__ inline void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(KEEP));
}
template <int TOTAL> __device__ inline void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(TOTAL));
}
// endregion

}  // namespace wb
