// Softmax over rows that arrive a piece at a time, in the registers in which wgmma leaves them.
// A lane has parts of two rows, its "upper" and its "lower", and shares each with the other three lanes of its quad.
#pragma once
#include "convert.cuh"
#include "mma.cuh"
#include "store.cuh"

namespace wb {

__device__ inline float minus_infinity() { return __uint_as_float(0xff800000); }

// The base of a row that has seen no score yet. It is finite, so that a score of -inf less it is -inf, and not NaN.
constexpr float NO_BASE = -3.402823466e38f;

// What to multiply a row by. If all its scores were -inf it has no weights, and gives zeros, as in torch.
__device__ inline float inverse(float total) { return total == 0 ? 0 : __fdividef(1, total); }

// Which of a lane's two rows its value i belongs to.
__device__ constexpr int half_of(int i) { return i / 2 % 2; }

// One instruction, of which an SM does 16 a cycle.
__device__ inline float power_of_two(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

// region: quad
// A whole row is in one quad, so two shuffles reach all of it.
template <class Combine> __device__ inline float across_quad(float x, Combine combine) {
    x = combine(x, __shfl_xor_sync(0xffffffff, x, 1));
    return combine(x, __shfl_xor_sync(0xffffffff, x, 2));
}
// endregion

// A score's weight is 2^((score - base) * scale). Any base gives the same softmax, as long as no weight overflows.
// So a row's base is a maximum that it has seen, and stays until a weight would pass 2^HEADROOM.
template <int HEADROOM> struct OnlineSoftmax {
    float scale;                                            // of the logits, times log2(e)
    float base[2] = {NO_BASE, NO_BASE};                     // the same in all lanes of a quad
    float limit[2] = {minus_infinity(), minus_infinity()};  // a score above this moves the base
    float total[2] = {0, 0};                                // of this lane's weights so far
    float shrink[2];                                        // what the last move did to all earlier weights

    // region: weigh
    // Turn scores into weights, in place. If this returns true, earlier sums must go through `rescale`.
    template <int COUNT> __device__ bool weigh(float (&scores)[COUNT]) {
        bool moves = __any_sync(0xffffffff, may_pass_limit(scores, 0) | may_pass_limit(scores, 1));
        if (moves) {
            move_base(scores, 0);
            move_base(scores, 1);
            if (__any_sync(0xffffffff, huge(0) | huge(1))) subtract_huge_bases(scores);
        }
        float offset[2] = {huge(0) ? 0 : base[0] * scale, huge(1) ? 0 : base[1] * scale};
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            scores[i] = power_of_two(fmaf(scores[i], scale, -offset[half_of(i)]));
            total[half_of(i)] += scores[i];
        }
        return moves;
    }
    // endregion

    // Hopper takes the largest of three integers in one instruction, but of only two floats. Against a limit that is
    // not negative, a float's bits compare as the float does. Any other limit counts as passed.
    template <int COUNT> __device__ bool may_pass_limit(const float (&scores)[COUNT], int half) const {
        int top = 0;
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            if (half_of(i) == half) top = max(top, __float_as_int(scores[i]));
        return top > __float_as_int(limit[half]);
    }

    // region: move-base
    // The whole warp comes here, but only a row that has passed its own limit moves: no row's bits depend on another.
    template <int COUNT> __device__ void move_base(const float (&scores)[COUNT], int half) {
        float top = base[half];
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            if (half_of(i) == half) top = fmaxf(top, scores[i]);
        top = across_quad(top, [](float a, float b) { return fmaxf(a, b); });
        if (top <= limit[half]) top = base[half];
        shrink[half] = power_of_two((base[half] - top) * scale);
        total[half] *= shrink[half];
        base[half] = top;
        limit[half] = fabsf(top * scale) < 1024 ? top + __fdividef(HEADROOM, scale) : minus_infinity();
    }
    // endregion

    // One fused multiply-add gives score * scale - offset. But `offset` is rounded, and from 2^31 on by enough to make
    // a weight overflow. So a row with a huge base has no limit, and takes the base off exactly in every step.
    __device__ bool huge(int half) const { return limit[half] == minus_infinity(); }

    template <int COUNT> __device__ void subtract_huge_bases(float (&scores)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) scores[i] -= huge(half_of(i)) ? base[half_of(i)] : 0;
    }

    template <int COUNT> __device__ void rescale(float (&sums)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) sums[i] *= shrink[half_of(i)];
    }

    __device__ float row_total(int half) const {
        return across_quad(total[half], [](float a, float b) { return a + b; });
    }
};

// region: mask
// Give no weight to the scores for which `hidden(row, column)` holds. Both count from the corner of the warp's strip.
template <int COUNT, class Hidden> __device__ inline void mask(float (&scores)[COUNT], Hidden hidden) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
        if (hidden(strip_row(i), strip_column(i))) scores[i] = minus_infinity();
}
// endregion

// region: accumulator-to-operand
// A lane's 8 accumulators of 16 columns are the very elements that it must hold of a 16-deep A operand, in the same
// order. So rounding neighbours into one register is all there is to do: no value leaves its lane.
template <class T, int COUNT>
__device__ inline void to_operand(u32 (&operand)[COUNT / 8][4], const float (&weights)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 2) operand[i / 8][i / 2 % 4] = pack<T>(weights[i], weights[i + 1]);
}
// endregion

// The sums, each divided by its row's total, as the stores of store.cuh ask for them.
template <int COUNT>
__device__ inline auto normalized(const float (&sums)[COUNT], float upper_total, float lower_total) {
    return [&sums, upper = inverse(upper_total), lower = inverse(lower_total)](int column) {
        const float* four = sums + column / 2;
        return Quad{{four[0] * upper, four[1] * upper}, {four[2] * lower, four[3] * lower}};
    };
}

}  // namespace wb
