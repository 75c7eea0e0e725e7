// How the quantising kernels read: a thread takes a run of 16 neighbours in a row.
#pragma once
#include "barrier.cuh"
#include "elements.cuh"
#include "schedule.cuh"

#include "config.cuh"  // last, since it names the types above

constexpr int RUN = 16;

// A stack of matrices. Runs are numbered along each row, which is filled up to whole blocks.
struct Input {
    i64 matrix_stride, row_stride, column_stride;
    Divisor runs_a_row, blocks_a_row, blocks_a_matrix;
    int rows, columns;
};

struct Place {
    int matrix, row, column;
};

// A run as it lies in memory. `load` only starts its loads, so that several runs can be under way before `settle`.
struct alignas(16) Run {
    static constexpr int WORDS = RUN * sizeof(In) / 4;
    union {
        In raw[RUN];
        u32 words[WORDS + 4];
        uint4 pieces[WORDS / 4 + 1];
    };
    u32 early = 0;  // how many bytes before the run its loads began

    // What lies outside the matrix counts as zero.
    __device__ void load(const In* __restrict__ x, const Input& input, Place at) {
        const In* row = x + at.matrix * input.matrix_stride + at.row * input.row_stride;
        int count = at.row < input.rows ? input.columns - at.column : 0;
        // A run off its 16-byte boundary takes one piece more, if its row goes on at both ends.
        if (ALIGNED ? count >= RUN : CONTIGUOUS && at.column > 0 && count >= 2 * RUN) {
            if (!ALIGNED) early = reinterpret_cast<u64>(row) % 16;
#pragma unroll
            for (int i = 0; i < WORDS / 4 + !ALIGNED; ++i)
                pieces[i] = reinterpret_cast<const uint4*>(row + at.column - early / sizeof(In))[i];
        } else {
            if (!ALIGNED) pieces[WORDS / 4] = {};
            i64 stride = CONTIGUOUS ? 1 : input.column_stride;
#pragma unroll
            for (int i = 0; i < RUN; ++i)
                raw[i] = !(ALIGNED && WHOLE_RUNS) && i < count ? row[at.column * stride + i * stride] : In{};
        }
    }

    // Shift the early bytes out: by two words, by one, and by the rest, since registers have no run-time index.
    __device__ void settle() {
        if (ALIGNED || !CONTIGUOUS) return;
#pragma unroll
        for (int step = 2; step > 0; --step) {
#pragma unroll
            for (int i = 0; i < WORDS + step; ++i) words[i] = early & 4 * step ? words[i + step] : words[i];
        }
#pragma unroll
        for (int i = 0; i < WORDS; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * early);
    }

    __device__ float operator[](int i) const { return to_float(raw[i]); }

    // The bits of the largest magnitude. As integers these sort as floats do, with infinity and then NaN on top.
    __device__ u32 largest() const {
        float top = 0;
#pragma unroll
        for (int i = 0; i < RUN; ++i) asm("max.NaN.f32 %0, %0, %1;" : "+f"(top) : "f"(fabsf((*this)[i])));
        return __float_as_uint(top);
    }
};

constexpr u32 INFINITY_BITS = 0x7f800000;

__device__ inline Place place_of_run(const Input& input, u32 number) {
    int row = input.runs_a_row.take_from(number);
    return {0, row, int(number) * RUN};
}

// The largest `bits` among LANES neighbouring lanes.
template <int LANES> __device__ inline u32 largest_of_lanes(u32 bits) {
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2)
        bits = max(bits, __shfl_xor_sync(0xffffffff, bits, distance));
    return bits;
}

// The same among all threads of the block.
__device__ inline u32 largest_of_threads(u32 bits) {
    __shared__ u32 of_warp[THREADS / 32];
    bits = largest_of_lanes<32>(bits);
    if (lane_index() == 0) of_warp[threadIdx.x / 32] = bits;
    __syncthreads();
    return largest_of_lanes<THREADS / 32>(of_warp[threadIdx.x % (THREADS / 32)]);
}
