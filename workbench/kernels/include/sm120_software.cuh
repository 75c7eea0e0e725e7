// SM120's two instructions in software, with the same operands in the same lanes. With these in their place, the main
// loop runs on an H100. They are for testing it, and are many times slower than the instructions.
#pragma once
#include "mma.cuh"
#include "mma_sm120.cuh"
#include "shared.cuh"

namespace wb::software {

// Elements `first` and `first + 1` of a register, as bf16, which holds each of them exactly.
template <class Kind, class T> __device__ inline u32 widen(u32 elements, int first) {
    if constexpr (Kind::K == 64) {
        return pack<bf16>(decode<e2m1>(elements >> 4 * first), decode<e2m1>(elements >> (4 * first + 4)));
    } else if constexpr (same_type<T, e2m1>) {  // the hardware reads its byte as e2m3, padding and all
        return widen<Kind, e2m3>(elements, first);
    } else {
        return pack<bf16>(decode<T>(elements >> 8 * first), decode<T>(elements >> (8 * first + 8)));
    }
}

// A call, and not inlined: a main loop has over a hundred of them.
template <class Kind, class A, class B>
__device__ __noinline__ float4 multiply(float4 accum, uint4 a, uint2 b, ScaleOperand sfa, ScaleOperand sfb) {
    constexpr int BLOCKS = Kind::SCALES ? Kind::SCALES : 1, HELD = Kind::K / 8;
    int g = lane_index() / 4, t = lane_index() % 4;
    float d[4] = {accum.x, accum.y, accum.z, accum.w};
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block) {
        // Sum the k of one scale. A and B give their elements in the same order, and that is all a sum needs.
        float sum[4] = {};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            if (BLOCKS > 1 && half != 2 * block / BLOCKS) continue;
            bool in_block = (half * 4 + t) * BLOCKS / 8 == block;
            u32 upper = half ? a.z : a.x, lower = half ? a.w : a.y, column = !in_block ? 0 : half ? b.y : b.x;
#pragma unroll
            for (int j = 0; j < HELD; j += 4) {
                u32 rows[4] = {widen<Kind, A>(upper, j), widen<Kind, A>(lower, j), widen<Kind, A>(upper, j + 2),
                               widen<Kind, A>(lower, j + 2)};
                mma_m16n8k16<bf16>(sum, rows, widen<Kind, B>(column, j), widen<Kind, B>(column, j + 2));
            }
        }
        // Fetch each result's two scales from the lanes that the selectors name.
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            double scaled = sum[i];
            if constexpr (Kind::SCALES > 0) {
                u32 of_row = __shfl_sync(0xffffffff, sfa.bytes, 4 * g + 2 * sfa.thread + i / 2);
                u32 of_column = __shfl_sync(0xffffffff, sfb.bytes, 4 * accum_column(i) + sfb.thread);
                scaled *= decode<typename Kind::Scale>(of_row >> 8 * (sfa.byte + block));
                scaled *= decode<typename Kind::Scale>(of_column >> 8 * (sfb.byte + block));
            }
            d[i] += scaled;
        }
    }
    return {d[0], d[1], d[2], d[3]};
}

template <class Kind, class A, class B>
__device__ inline void mma(float* d, const u32* a, const u32* b, ScaleOperand sfa, ScaleOperand sfb) {
    float4 accum = multiply<Kind, A, B>({d[0], d[1], d[2], d[3]}, {a[0], a[1], a[2], a[3]}, {b[0], b[1]}, sfa, sfb);
    d[0] = accum.x, d[1] = accum.y, d[2] = accum.z, d[3] = accum.w;
}

template <int BITS> __device__ inline void ldmatrix_unpack_x4(u32 (&to)[4], u32 row_address) {
#pragma unroll
    for (int matrix = 0; matrix < 4; ++matrix) {
        u32 row = __shfl_sync(0xffffffff, row_address, 8 * matrix + lane_index() / 4), packed = 0;
        for (int i = 0; i < BITS / 2; ++i) packed |= shared_pointer<u8>(row)[lane_index() % 4 * BITS / 2 + i] << 8 * i;
        to[matrix] = 0;
        for (int j = 0; j < 4; ++j) to[matrix] |= (packed >> j * BITS) % (1 << BITS) << 8 * j;
    }
}

}  // namespace wb::software
