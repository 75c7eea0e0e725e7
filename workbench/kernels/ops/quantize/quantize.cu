// Floats in, packed codes and scales out, in one pass. It takes the float32 steps of `workbench.formats.quantize`,
// and so gives the same bytes. Neighbouring lanes share a block; a square one takes all the threads.
#include "runs.cuh"

constexpr int BITS = Fields<Element>::BITS, LANES = BLOCK_COLUMNS / RUN;
constexpr bool SCALED = !same_type<Scale, void>, SQUARE = BLOCK_ROWS > 1;

// region: scale
// A block's scale as it is stored, and the factor for its elements.
struct Scaling {
    StoredScale stored{};
    float factor;

    __device__ Scaling(u32 largest_bits, float tensor_scale) {
        bool finite = largest_bits < INFINITY_BITS;
        if constexpr (same_type<Scale, ue8m0>) {
            // The rule is a number added to the bits: when it carries into the exponent, the scale doubles.
            int code = max(int((largest_bits + CARRY) >> 23) - Fields<Element>::LARGEST_EXPONENT, 0);
            stored = finite ? code : 255;
            factor = power_of_two(127 - code);
        } else if constexpr (same_type<Scale, ue4m3>) {
            float wanted = __uint_as_float(largest_bits) / largest_value<Element>() / tensor_scale;
            u32 code = pack<e4m3>(fmaxf(wanted, power_of_two(-6)), 0.0f);
            stored = finite ? code : 127;
            factor = 1.0f / tensor_scale / decode<ue4m3>(code);  // the rounded scale, since that is what is stored
        } else if constexpr (same_type<Scale, float>) {
            float scale = fmaxf(__uint_as_float(largest_bits) / largest_value<Element>(), power_of_two(-126));
            stored = finite ? scale : not_a_number();
            factor = 1.0f / scale;
        } else {
            factor = 1.0f / tensor_scale;
        }
    }
};
// endregion

// The codes of a run, side by side from the lowest bit.
struct alignas(BITS == 6 ? 4 : 2 * BITS) Codes {
    u32 words[BITS / 2] = {};

    __device__ void fill(const Run& run, float factor) {
        auto scaled = [&](int i) {
            float x = __fmul_rn(run[i], factor);
            if (!SCALED && TENSOR_SCALED && fabsf(run[i]) == __uint_as_float(INFINITY_BITS)) return not_a_number();
            return !SCALED && x != x ? not_a_number() : x;  // a NaN's sign does not count
        };
#pragma unroll
        for (int i = 0; i < RUN; i += 2) {
            u32 pair;
            if constexpr (BITS == 8) pair = pack<Element>(scaled(i), scaled(i + 1));
            else pair = encode<Element>(scaled(i)) | encode<Element>(scaled(i + 1)) << BITS;
            int word = i * BITS / 32, shift = i * BITS % 32;
            words[word] |= pair << shift;
            if (shift + 2 * BITS > 32) words[word + 1] |= pair >> (32 - shift);
        }
    }

    __device__ void store(u8* to, i64 room) const {
        if constexpr (WHOLE_RUNS) {
            *reinterpret_cast<Codes*>(to) = *this;
        } else if (reinterpret_cast<u64>(to) % 2 == 0 && room >= sizeof(Codes)) {
#pragma unroll
            for (int i = 0; i < BITS; ++i) reinterpret_cast<u16*>(to)[i] = words[i / 2] >> i % 2 * 16;
        } else {
#pragma unroll
            for (int i = 0; i < sizeof(Codes); ++i)
                if (i < room) to[i] = words[i / 4] >> i % 4 * 8;
        }
    }
};

// Run `i` of this thread, when its block of threads has the `number`th piece of the work.
__device__ inline Place place_of(const Input& input, u32 number, int i) {
    if constexpr (!SQUARE) return place_of_run(input, (number * RUNS + i) * THREADS + threadIdx.x);
    int matrix = input.blocks_a_matrix.take_from(number), down = input.blocks_a_row.take_from(number);
    int row = down * BLOCK_ROWS + (i * THREADS + threadIdx.x) / LANES;
    return {matrix, row, int(number * BLOCK_COLUMNS + threadIdx.x % LANES * RUN)};
}

// `given` is the caller's scale for the tensor, or 0 if the kernels before this one have left one in `tensor_scale`.
extern "C" __global__ void __launch_bounds__(THREADS)
quantize(const In* __restrict__ x, const Input input, u8* data, StoredScale* scales, float* tensor_scale, float given) {
    wait_for_previous_kernel();
    let_next_kernel_start();

    // After a pass for the tensor's scale, L2 holds the end of the input. So go backwards.
    u32 number = TENSOR_SCALED ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    Run runs[RUNS];
#pragma unroll
    for (int i = 0; i < RUNS; ++i) runs[i].load(x, input, place_of(input, number, i));
#pragma unroll
    for (int i = 0; i < RUNS; ++i) runs[i].settle();
    float whole = !TENSOR_SCALED ? 1.0f : given > 0 ? given : *tensor_scale;
    if (TENSOR_SCALED && given > 0 && number == 0 && threadIdx.x == 0) *tensor_scale = given;

    u32 largest = 0;
    if constexpr (SQUARE) {
#pragma unroll
        for (int i = 0; i < RUNS; ++i) largest = max(largest, runs[i].largest());
        largest = largest_of_threads(largest);
    }

    // region: quantize
#pragma unroll
    for (int i = 0; i < RUNS; ++i) {
        // Find the block's largest magnitude, and from it the scale.
        if constexpr (SCALED && !SQUARE) largest = largest_of_lanes<LANES>(runs[i].largest());
        Scaling scaling(largest, whole);

        // Scale and round the run. In a block with a NaN or an infinity the scale is NaN, and the codes stay zero.
        Codes codes;
        if (largest < INFINITY_BITS) codes.fill(runs[i], scaling.factor);

        Place at = place_of(input, number, i);
        if (at.row >= input.rows || at.column >= input.columns) continue;
        i64 row_bytes = (i64(input.columns) * BITS + 7) / 8, byte = at.column / RUN * i64(sizeof(Codes));
        codes.store(data + (i64(at.matrix) * input.rows + at.row) * row_bytes + byte, row_bytes - byte);
        if (SCALED && at.row % BLOCK_ROWS == 0 && at.column % BLOCK_COLUMNS == 0)
            scales[SQUARE ? number : ((number * RUNS + i) * THREADS + threadIdx.x) / LANES] = scaling.stored;
    }
    // endregion
}
