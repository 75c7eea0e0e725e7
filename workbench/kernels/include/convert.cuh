// Conversions between float and the narrow types. Narrowing rounds to nearest, ties to even.
#pragma once
#include "types.cuh"

namespace wb {

__device__ inline float to_float(float x) { return x; }
__device__ inline float to_float(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
__device__ inline float to_float(f16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

// What `cvt.rn.satfinite` does, for cards before sm_89, which lack it.
template <class T> __device__ inline u32 to_fp8_in_software(float x) {
    constexpr int FRACTION = same_type<T, e4m3> ? 3 : 2, BIAS = same_type<T, e4m3> ? 7 : 15;
    constexpr float LARGEST = same_type<T, e4m3> ? 448.0f : 57344.0f;
    if (x != x) return 0x7f;
    float size = fminf(fabsf(x), LARGEST);
    // Subnormals are spaced as the smallest normal numbers are.
    int exponent = max(int(__float_as_uint(size) >> 23) - 127, 1 - BIAS);
    // Count in units of that spacing. A count that rounds up to the next power of two carries into the exponent.
    int units = __float2int_rn(size * __uint_as_float((127 + FRACTION - exponent) << 23));
    return (__float_as_uint(x) >> 31 << 7) | (((exponent + BIAS - 1) << FRACTION) + units);
}

// Two floats as two T side by side, `first` in the low bits. The 8-bit types saturate: FP8 at its largest
// finite value, keeping NaN; int8 at -128 and 127, with NaN as 0.
template <class T> __device__ inline u32 pack(float first, float second) {
    u32 pair;
    if constexpr (same_type<T, i8>) {
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;"
            : "=r"(pair) : "r"(__float2int_rn(second)), "r"(__float2int_rn(first)));
    } else if constexpr (sizeof(T) == 2) {
        asm("cvt.rn.%3x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first), WB_TEXT(T::ptx));
    } else {
#if __CUDA_ARCH__ >= 890
        u16 bytes;
        asm("cvt.rn.satfinite.%3x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(second), "f"(first), WB_TEXT(T::ptx));
        pair = bytes;
#else
        pair = to_fp8_in_software<T>(first) | to_fp8_in_software<T>(second) << 8;
#endif
    }
    return pair;
}

template <class T> __device__ inline T from_float(float x) {
    if constexpr (same_type<T, float>) return x;
    else if constexpr (same_type<T, i8>) return i8(pack<T>(x, 0.0f));
    else return T{decltype(T::bits)(pack<T>(x, 0.0f))};
}

// Write two neighbours with one instruction. `to` must be aligned to the pair.
template <class T> __device__ inline void store_pair(T* to, float first, float second) {
    if constexpr (sizeof(T) == 4) *reinterpret_cast<float2*>(to) = make_float2(first, second);
    else if constexpr (sizeof(T) == 2) *reinterpret_cast<u32*>(to) = pack<T>(first, second);
    else *reinterpret_cast<u16*>(to) = pack<T>(first, second);
}

}  // namespace wb
