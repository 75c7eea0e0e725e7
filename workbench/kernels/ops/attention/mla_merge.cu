// The second kernel of MLA decode: it makes each sequence's result from the parts that the shares left.
// LANES neighbouring threads have the same four columns of one head, and take the parts in turn. From config.cuh:
//   In, Length, LATENT  the types of the result and of the lengths, and a value's elements
//   THREADS, LANES      a block's threads, and how many share four columns
#include "mla_pieces.cuh"
#include "softmax.cuh"

// region: merge
// Online softmax over some of the keys: the row max, the sum of the weights, and the weighted sum of the values.
struct Part {
    float row_max = NO_MAX, row_sum = 0;  // no keys
    float acc_o[4] = {};

    // Bring both to the larger row max, and add.
    __device__ void merge(const Part& other, float scale) {
        float top = fmaxf(row_max, other.row_max);
        float mine = power_of_two((row_max - top) * scale), theirs = power_of_two((other.row_max - top) * scale);
        row_max = top;
        row_sum = row_sum * mine + other.row_sum * theirs;
        for (int i = 0; i < 4; ++i) acc_o[i] = acc_o[i] * mine + other.acc_o[i] * theirs;
    }
};
// endregion

__device__ Part from_lane_xor(const Part& part, int reach) {
    auto get = [&](float x) { return __shfl_xor_sync(0xffffffff, x, reach); };
    const float* acc_o = part.acc_o;
    return {get(part.row_max), get(part.row_sum), {get(acc_o[0]), get(acc_o[1]), get(acc_o[2]), get(acc_o[3])}};
}

extern "C" __global__ void __launch_bounds__(THREADS)
mla_merge(const Length* given_lengths, In* out, const float4* parts, const float2* states, const int2* spans,
          const Problem problem) {
    int row = blockIdx.x / LANES, sequence = row / problem.heads, head = row % problem.heads;
    int four = (blockIdx.x % LANES * THREADS + threadIdx.x) / LANES, turn = threadIdx.x % LANES;
    auto store = [&](const float (&acc_o)[4], float factor) {
        In* to = out + i64(row) * LATENT + 4 * four;
        if (turn == 0) store_pair(to, acc_o[0] * factor, acc_o[1] * factor);
        if (turn == 0) store_pair(to + 2, acc_o[2] * factor, acc_o[3] * factor);
    };
    let_next_kernel_start();
    wait_for_previous_kernel();

    // No keys give zeros. A kernel cannot raise an error, so a length outside the cache gives NaN.
    Lengths lengths{given_lengths, problem};
    Part all;
    if (lengths.keys(sequence) == 0) return store(all.acc_o, lengths.fits(sequence) ? 0 : __uint_as_float(0x7fffffff));
    int first_slot = spans[sequence].x, count = spans[sequence].y;
    if (count == 1) return;  // it is in `out` already

    // Four loads are in flight at a time.
    for (int first = turn; first < count; first += 4 * LANES) {
        Part loaded[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            i64 at = i64(first_slot + min(first + i * LANES, count - 1)) * problem.heads + head;
            float2 state = states[at];
            float4 acc_o = parts[at * (LATENT / 4) + four];
            loaded[i] = {state.x, state.y, {acc_o.x, acc_o.y, acc_o.z, acc_o.w}};
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) all.merge(first + i * LANES < count ? loaded[i] : Part{}, problem.scale);
    }
    for (int reach = 1; reach < LANES; reach *= 2) all.merge(from_lane_xor(all, reach), problem.scale);
    store(all.acc_o, inverse(all.row_sum));
}
