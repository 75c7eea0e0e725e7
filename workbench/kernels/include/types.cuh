// Integers of known width, the element types, and a thread's index in its block. No toolkit header is needed.
#pragma once

// An operand of inline PTX that pastes a constant string into the instruction. clang has no "C", and defines its own.
#ifndef WB_TEXT
#define WB_TEXT(...) "C"(__VA_ARGS__)
#endif

namespace wb {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i64 = long long;

// A narrow float is only its bits. `ptx` is its name in an instruction; `wgmma` is the part of that
// instruction which follows from the type: one wgmma always takes 32 bytes of K.
struct bf16 {
    u16 bits;
    static constexpr char ptx[] = "bf16", wgmma[] = "k16.f32.bf16.bf16";
};
struct f16 {
    u16 bits;
    static constexpr char ptx[] = "f16", wgmma[] = "k16.f32.f16.f16";
};
struct e4m3 {
    u8 bits;
    static constexpr char ptx[] = "e4m3", wgmma[] = "k32.f32.e4m3.e4m3";
};
struct e5m2 {
    u8 bits;
    static constexpr char ptx[] = "e5m2", wgmma[] = "k32.f32.e5m2.e5m2";
};

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;

// Which axis of an operand is contiguous in memory: K, or the other one (M for A, N for B).
enum class Major { K, MN };

__device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

__device__ inline int lane_index() { return threadIdx.x % 32; }

// The shuffle changes no value. It tells the compiler that the whole warp agrees, so that what follows
// from the index (descriptors, above all) can live in uniform registers. All 32 lanes must call it.
__device__ inline int warp_index() { return __shfl_sync(0xffffffff, threadIdx.x / 32, 0); }

// True in one lane of a warp, and always in the same one. All 32 lanes must call it.
__device__ inline bool elect_one() {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

}  // namespace wb
