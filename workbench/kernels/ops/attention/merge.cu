// The second kernel of decoding: it makes the result of each sequence that was cut from the parts that its shares left.
// Every cut has the same number of blocks, so a sequence of many parts is merged by many. From config.cuh:
//   In, Length, VALUE_DIM   the types of the arrays and of the lengths, and the elements of a row
//   THREADS, BLOCKS_PER_SM  a block's threads, and the blocks that must fit an SM
//   VECTORS, IN_FLIGHT      a thread loads so many vectors of each of so many parts at once
#include "shares.cuh"
#include "softmax.cuh"

struct alignas(16) Vector {
    In values[8];
};

// A thread merges a "run": some vectors of one row. They lie ROW_RUNS apart, so that a warp's loads coalesce.
constexpr int RUN = 8 * VECTORS, ROW_RUNS = VALUE_DIM / RUN;

// region: merge
// Online softmax over some of the keys: the row max, the sum of the weights, and the weighted sum of the values.
struct Part {
    float row_max = NO_MAX, row_sum = 0;  // no keys
    float acc_o[RUN] = {};

    // Bring both to the larger row max, and add. `o(i) * factor` is the other part's weighted sum.
    template <class Values> __device__ void merge(float2 state, Values o, float factor, float scale) {
        float top = fmaxf(row_max, state.x);
        float mine = power_of_two((row_max - top) * scale), theirs = power_of_two((state.x - top) * scale);
        row_max = top;
        row_sum = row_sum * mine + state.y * theirs;
#pragma unroll
        for (int i = 0; i < RUN; ++i) acc_o[i] = acc_o[i] * mine + o(i) * (factor * theirs);
    }
};
// endregion

// What a block does. If it has few runs, several lanes have the same one, and take its parts in turn.
struct Job {
    int sequence, first_slot, parts;
    int from, to, lanes;
};

// By a whole warp. A cut that lies in a gap, or past the last sequence, leaves nothing to merge.
__device__ Job find_job(Lengths lengths, int cut_blocks, int runs) {
    Line line(lengths);
    int cut = (blockIdx.x / cut_blocks + 1) * line.share_size;
    if (cut >= line.total) return {};
    auto [sequence, start] = line.at(cut);
    if (start >= cut) return {};
    int first_share = start / line.share_size;
    int parts = (start + lengths.steps(sequence) - 1) / line.share_size - first_share + 1;
    int slice = ceil_div(runs, (parts - 1) * cut_blocks), from = (blockIdx.x - first_share * cut_blocks) * slice;
    int lanes = 1;
    while (lanes < min(parts, 32) && 2 * lanes * slice <= THREADS) lanes *= 2;
    return {sequence, slot_of(first_share, sequence), parts, from, min(from + slice, runs), lanes};
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
merge_parts(const Length* lengths, Vector* out, const Vector* parts, const float2* states, const Problem problem,
            int cut_blocks) {
    let_next_kernel_start();

    // The first kernel lets this one start only once the lengths are there, so the job is found while that still runs.
    __shared__ Job found;
    int runs = problem.rows * ROW_RUNS, vectors = runs * VECTORS;
    if (threadIdx.x < 32) {
        Job job = find_job({lengths, problem}, cut_blocks, runs);
        if (threadIdx.x == 0) found = job;
    }
    __syncthreads();
    Job job = found;
    int turn = threadIdx.x & (job.lanes - 1), shift = __popc(job.lanes - 1);
    parts += i64(job.first_slot) * vectors, states += i64(job.first_slot) * problem.rows;
    out += i64(job.sequence) * vectors;
    wait_for_previous_kernel();

    for (int from = job.from; from < job.to; from += THREADS >> shift) {
        u32 run = from + (threadIdx.x >> shift), row = run / ROW_RUNS, place = row * (VALUE_DIM / 8) + run % ROW_RUNS;
        Part all;
        for (int first = turn; first < job.parts && run < job.to; first += IN_FLIGHT * job.lanes) {
            float2 state[IN_FLIGHT];
            Vector o[IN_FLIGHT][VECTORS];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) {
                i64 part = first + i * job.lanes;
                if (part >= job.parts) continue;
                state[i] = states[part * problem.rows + row];
#pragma unroll
                for (int j = 0; j < VECTORS; ++j) o[i][j] = parts[part * vectors + place + j * ROW_RUNS];
            }
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) {
                if (first + i * job.lanes >= job.parts) break;
                auto value = [&](int j) { return to_float(o[i][j / 8].values[j % 8]); };
                all.merge(state[i], value, state[i].y, problem.scale);
            }
        }
        for (int reach = 1; reach < job.lanes; reach *= 2) {
            auto other = [&](float x) { return __shfl_xor_sync(0xffffffff, x, reach); };
            float2 state{other(all.row_max), other(all.row_sum)};
            all.merge(state, [&](int j) { return other(all.acc_o[j]); }, 1, problem.scale);
        }
        float factor = inverse(all.row_sum);
#pragma unroll
        for (int j = 0; j < VECTORS; ++j) {
            Vector result;
#pragma unroll
            for (int i = 0; i < 8; ++i) result.values[i] = from_float<In>(all.acc_o[8 * j + i] * factor);
            if (turn == 0 && run < job.to) out[place + j * ROW_RUNS] = result;
        }
    }
}
