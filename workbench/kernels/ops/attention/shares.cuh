// How decoding cuts the keys of a whole batch into equal shares, from lengths that only the GPU knows.
// From config.cuh:
//   Length, HAS_LENGTHS  the type of a length, and whether there are any: if not, each sequence fills its cache
//   TILE_N, OVERHEAD     a step's keys, and the steps that it costs to begin and end a sequence
#pragma once
#include "config.cuh"

// `_PROBLEM` in shares.py.
struct Problem {
    i64 length_stride;
    int batch, capacity;
    int rows;            // of one sequence's result
    int shares, groups;  // a share has a block for each group of rows
    float scale;         // of the logits, times log2(e)
};

// A length that does not fit the cache counts as 0. A sequence with no keys still takes a step, to write its result.
struct Lengths {
    const Length* lengths;
    const Problem& problem;

    __device__ Length given(int sequence) const {
        return HAS_LENGTHS ? lengths[sequence * problem.length_stride] : problem.capacity;
    }
    __device__ bool fits(int sequence) const { return 0 <= given(sequence) && given(sequence) <= problem.capacity; }
    __device__ int keys(int sequence) const { return fits(sequence) ? given(sequence) : 0; }
    __device__ int steps(int sequence) const { return max(1, ceil_div(keys(sequence), TILE_N)); }
    __device__ int cost(int sequence) const { return sequence < problem.batch ? OVERHEAD + steps(sequence) : 0; }

    // By a whole warp: ask L2 for the lengths. That is only a hint, so it may come before they are written.
    __device__ void prefetch() const {
        if (int sequence = 16 * lane_index(); HAS_LENGTHS && sequence < problem.batch)
            asm volatile("prefetch.global.L2 [%0];" :: "l"(lengths + sequence * problem.length_stride));
    }
};

// region: shares
// Lay all sequences' steps end to end, with a gap of OVERHEAD before each, and cut that line into equal shares.
// A whole warp does this, with a lane for each of 32 sequences at a time.
struct Line {
    Lengths lengths;
    int total = 0, share_size;

    __device__ explicit Line(Lengths lengths) : lengths(lengths) {
#pragma unroll 2
        for (int i = 0; i < lengths.problem.batch; i += 32) total += lengths.cost(i + lane_index());
        total = __reduce_add_sync(0xffffffff, total);
        share_size = ceil_div(total, lengths.problem.shares);
    }

    // A sequence, and the place of its first step.
    struct Stretch {
        int sequence, start;
    };

    // The first sequence that ends after `place`, which is less than `total`.
    __device__ Stretch at(int place) const {
        int sequence = 0, before = 0, own;
        for (;; sequence += 32) {
            own = lengths.cost(sequence + lane_index());
            int next = before + __reduce_add_sync(0xffffffff, own);
            if (next > place) break;
            before = next;
        }
        int end = own;
        for (int reach = 1; reach < 32; reach *= 2) {
            int earlier = __shfl_up_sync(0xffffffff, end, reach);
            if (lane_index() >= reach) end += earlier;
        }
        int passed = __popc(__ballot_sync(0xffffffff, before + end <= place));
        return {sequence + passed, before + __shfl_sync(0xffffffff, end - own, passed) + OVERHEAD};
    }
};
// endregion

// The part that a share leaves of a sequence lies in this slot, which no other part has.
__device__ inline int slot_of(int share, int sequence) { return share + sequence; }
