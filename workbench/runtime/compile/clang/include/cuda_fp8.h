// __nv_fp8_e4m3 and __nv_fp8_e5m2, from sm_89 on. A conversion to one saturates.
#pragma once
#include "cuda_bf16.h"

using __nv_fp8_storage_t = unsigned char;

#define __FP8(format)                                                                                  \
    struct __nv_fp8_##format {                                                                         \
        __nv_fp8_storage_t __x;                                                                        \
        __nv_fp8_##format() = default;                                                                 \
        __BUILT_IN explicit __nv_fp8_##format(float x) {                                               \
            unsigned short pair;                                                                       \
            asm("cvt.rn.satfinite." #format "x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));               \
            __x = pair;                                                                                \
        }                                                                                              \
        __BUILT_IN explicit operator __half() const {                                                  \
            unsigned pair;                                                                             \
            asm("cvt.rn.f16x2." #format "x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)__x));         \
            return __ushort_as_half(pair);                                                             \
        }                                                                                              \
        __BUILT_IN explicit operator float() const { return operator __half(); }                       \
    };
__FP8(e4m3)
__FP8(e5m2)
