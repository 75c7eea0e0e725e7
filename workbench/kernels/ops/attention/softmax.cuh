// Softmax over rows that arrive a piece at a time, in the registers in which wgmma leaves them.
// A lane has parts of two rows, its "upper" and its "lower", and shares each with the other three lanes of its quad.
#pragma once
#include "convert.cuh"
#include "mma.cuh"
#include "store.cuh"

namespace wb {

__device__ inline float minus_infinity() { return __uint_as_float(0xff800000); }

// The row max before any score. It is finite because -inf minus -inf would be NaN.
constexpr float NO_MAX = -3.402823466e38f;

// What to multiply a row by. If all its scores were -inf it has no weights, and gives zeros, as in torch.
__device__ inline float inverse(float row_sum) { return row_sum == 0 ? 0 : __fdividef(1, row_sum); }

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

// A score's weight is 2^((score - row_max) * scale). Whatever is subtracted cancels in the division by `row_sum`, so
// `row_max` may lag behind the true maximum: it rises only when a weight would pass 2^HEADROOM, which saves rescaling.
// `Weight` is the type that the weights are rounded to afterwards.
template <int HEADROOM, class Weight = float> struct OnlineSoftmax {
    // More headroom than float16 has could make O overflow. So all weights are then 2^HEADROOM smaller, and at most 1.
    static constexpr float SHIFT = HEADROOM > 15 ? HEADROOM : 0;

    float scale;                                            // of the logits, times log2(e)
    float row_max[2] = {NO_MAX, NO_MAX};                    // the same in all lanes of a quad
    float limit[2] = {minus_infinity(), minus_infinity()};  // a score above this raises `row_max`
    bool unusual = true;                                    // whether a row max of the warp is negative or huge
    float row_sum[2] = {0, 0};                              // of this lane's weights so far
    float row_scale[2];                                     // what the last rise multiplied all earlier weights by
    float offset[2];                                        // what is taken from a scaled score
    float top[2];                                           // the larger of `row_max` and this lane's scores in a step

    // region: weigh
    // The first half of a step. If this returns true, O must go through `rescale`.
    template <int COUNT> __device__ bool follow_max(float (&scores)[COUNT]) {
        find_top(scores);
        bool moves = __any_sync(0xffffffff, top[0] > limit[0] | top[1] > limit[1]);
        if (moves) {
            update_max(0);
            update_max(1);
            unusual = __any_sync(0xffffffff, row_max[0] < 0 | row_max[1] < 0 | huge(0) | huge(1));
            if (unusual) subtract_huge_max(scores);
        }
        return moves;
    }

    // The second half turns the scores into weights, in place.
    template <int COUNT> __device__ void exponentiate(float (&scores)[COUNT]) {
        cancel_rounding(0);
        cancel_rounding(1);
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            scores[i] = weight_of(scores[i], half_of(i));
            row_sum[half_of(i)] += scores[i];
        }
    }

    __device__ float weight_of(float score, int half) const { return power_of_two(fmaf(score, scale, -offset[half])); }
    // endregion

    // Both halves.
    template <int COUNT> __device__ bool weigh(float (&scores)[COUNT]) {
        bool moved = follow_max(scores);
        exponentiate(scores);
        return moved;
    }

    // Hopper takes the largest of three integers in one instruction, but of only two floats. As integers, floats' bits
    // have the right order unless both are negative. That cannot matter unless a row max is negative.
    template <int COUNT> __device__ void find_top(const float (&scores)[COUNT]) {
        top[0] = row_max[0], top[1] = row_max[1];
        if (unusual) {
#pragma unroll
            for (int i = 0; i < COUNT; ++i) top[half_of(i)] = fmaxf(top[half_of(i)], scores[i]);
        } else {
#pragma unroll
            for (int i = 0; i < COUNT; ++i)
                top[half_of(i)] = __int_as_float(max(__float_as_int(top[half_of(i)]), __float_as_int(scores[i])));
        }
    }

    // region: update-max
    // The whole warp comes here, but only a row that has passed its own limit moves: no row's bits depend on another.
    __device__ void update_max(int half) {
        float new_max = across_quad(top[half], [](float a, float b) { return fmaxf(a, b); });
        if (!(new_max > limit[half])) new_max = row_max[half];
        row_scale[half] = power_of_two((row_max[half] - new_max) * scale);
        row_sum[half] *= row_scale[half];
        row_max[half] = new_max;
        limit[half] = fabsf(new_max * scale) < 1024 ? new_max + __fdividef(HEADROOM, scale) : minus_infinity();
        offset[half] = huge(half) ? SHIFT : fmaf(new_max, scale, SHIFT);
    }
    // endregion

    // Weights are rounded before they multiply V. That does nothing to the row max's own, a power of two. But a score
    // above a lagging max may outweigh all others, and the row would be off by its rounding. So the sum gets it too.
    __device__ void cancel_rounding(int half) {
        float weight = weight_of(top[half], half);
        if (HEADROOM > 0 && top[half] > row_max[half]) row_sum[half] += to_float(from_float<Weight>(weight)) - weight;
    }

    // One fused multiply-add gives score * scale - offset. But `offset` is rounded, and from 2^31 on by enough to make
    // a weight overflow. So a row with a huge max has no limit, and subtracts it first, which is exact.
    __device__ bool huge(int half) const { return limit[half] == minus_infinity(); }

    template <int COUNT> __device__ void subtract_huge_max(float (&scores)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) scores[i] -= huge(half_of(i)) ? row_max[half_of(i)] : 0;
    }

    template <int COUNT> __device__ void rescale(float (&acc_o)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) acc_o[i] *= row_scale[half_of(i)];
    }

    __device__ float whole_row_sum(int half) const {
        return across_quad(row_sum[half], [](float a, float b) { return a + b; });
    }
};

// region: mask
// Give no weight to the scores for which `hidden(row, column)` holds. Both count from the warp's own corner.
template <int COUNT, class Hidden> __device__ inline void mask(float (&scores)[COUNT], Hidden hidden) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
        if (hidden(accum_row(i), accum_column(i))) scores[i] = minus_infinity();
}
// endregion

// The same for the scores after the column `last_seen(row)`, with one comparison with a constant for each.
template <int COUNT, class LastSeen> __device__ inline void mask_after(float (&scores)[COUNT], LastSeen last_seen) {
    int last[2] = {last_seen(accum_row(0)) - accum_column(0), last_seen(accum_row(2)) - accum_column(0)};
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
        if (i / 4 * 8 + i % 2 > last[half_of(i)]) scores[i] = minus_infinity();
}

// region: accumulator-to-operand
// A lane's 8 accumulators of 16 columns are the very elements that it must hold of a 16-deep A operand, in the same
// order. So rounding neighbours into one register is all there is to do: no value leaves its lane.
template <class T, int SLICES, int COUNT>
__device__ inline void to_operand(u32 (&operand)[SLICES][4], const float (&weights)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 2) operand[i / 8][i / 2 % 4] = pack<T>(weights[i], weights[i + 1]);
}
// endregion

// O, with each row divided by its row sum, as the stores of store.cuh ask for them.
template <int COUNT>
__device__ inline auto normalized(const float (&acc_o)[COUNT], float upper_sum, float lower_sum) {
    return [&acc_o, upper = inverse(upper_sum), lower = inverse(lower_sum)](int column) {
        const float* four = acc_o + column / 2;
        return Fragment{{four[0] * upper, four[1] * upper}, {four[2] * lower, four[3] * lower}};
    };
}

}  // namespace wb
