// The instructions that SM120 adds for narrow floats (sm_120a): mma with a `kind`, and the ldmatrix that unpacks.
#pragma once
#include "elements.cuh"
#include "types.cuh"

namespace wb {

// region: kinds
// A kind says how elements lie in registers, and how many scales a row has in one instruction.
// With k32 each element has a byte to itself. With k64 two e2m1 share one.
struct f8f6f4 {
    using Scale = void;
    static constexpr int K = 32, SCALES = 0;
};
struct mxf8f6f4 {
    using Scale = ue8m0;
    static constexpr int K = 32, SCALES = 1;
    static constexpr char ptx[] = "kind::mxf8f6f4.block_scale.scale_vec::1X.m16n8k32";
};
struct mxf4 {
    using Scale = ue8m0;
    static constexpr int K = 64, SCALES = 2;
    static constexpr char ptx[] = "kind::mxf4.block_scale.scale_vec::2X.m16n8k64";
};
struct mxf4nvf4 {
    using Scale = ue4m3;
    static constexpr int K = 64, SCALES = 4;
    static constexpr char ptx[] = "kind::mxf4nvf4.block_scale.scale_vec::4X.m16n8k64";
};
// endregion

// A register of scales, and the two selectors: the first byte to take, and the lanes of each quad that supply it.
// For A, `thread` 0 means lanes 0 and 1, and 1 means lanes 2 and 3. For B it is the one lane.
struct ScaleOperand {
    u32 bytes;
    u16 byte, thread;
};

namespace sm120 {

// region: mma
// d (16x8, four floats a lane) += a (16 rows, four registers) times b (8 columns, two registers).
template <class Kind, class A, class B>
__device__ inline void mma(float* d, const u32* a, const u32* b, ScaleOperand sfa, ScaleOperand sfb) {
    if constexpr (Kind::SCALES == 0) {
        asm("mma.sync.aligned.kind::f8f6f4.m16n8k32.row.col.f32.%10.%11.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), WB_TEXT(A::ptx), WB_TEXT(B::ptx));
    } else {
        asm("mma.sync.aligned.%16.row.col.f32.%17.%18.f32.%19 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, %10, {%11, %12}, %13, {%14, %15};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]),
              "r"(sfa.bytes), "h"(sfa.byte), "h"(sfa.thread), "r"(sfb.bytes), "h"(sfb.byte), "h"(sfb.thread),
              WB_TEXT(Kind::ptx), WB_TEXT(A::ptx), WB_TEXT(B::ptx), WB_TEXT(Kind::Scale::ptx));
    }
}
// endregion

// region: ldmatrix
// As `ldmatrix_x4`, from rows of 16 bytes that hold 16 elements of 4 or 6 bits and then padding. Each element arrives
// in the low bits of a byte.
template <int BITS> __device__ inline void ldmatrix_unpack_x4(u32 (&to)[4], u32 row_address) {
    static constexpr char FOUR[] = "b4x16_p64", SIX[] = "b6x16_p32";
    asm volatile("ldmatrix.sync.aligned.m8n16.x4.shared.b8x16.%5 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row_address), WB_TEXT(BITS == 4 ? FOUR : SIX)
                 : "memory");
}
// endregion

}  // namespace sm120
}  // namespace wb
