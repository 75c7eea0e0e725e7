// How MLA decode cuts the caches of a whole batch into equal shares, from lengths that only the GPU knows.
// From config.cuh:
//   Length, TILE_N  the type of a length, and a step's keys
#pragma once
#include "config.cuh"

// `Problem` in mla.py.
struct Problem {
    i64 length_stride;
    int batch, heads, capacity;
    float scale;  // of the logits, times log2(e)
};

// A length that does not fit the cache counts as 0 here.
struct Lengths {
    const Length* lengths;
    const Problem& problem;

    __device__ Length given(int sequence) const { return lengths[sequence * problem.length_stride]; }
    __device__ bool fits(int sequence) const { return 0 <= given(sequence) && given(sequence) <= problem.capacity; }
    __device__ int keys(int sequence) const { return sequence < problem.batch && fits(sequence) ? given(sequence) : 0; }
    __device__ int steps(int sequence) const { return ceil_div(keys(sequence), TILE_N); }
};

// region: shares
// Lay all sequences' steps end to end, and give each share the same number. A share then has pieces of one or more
// sequences. `Pieces` walks over them: the piece at hand is the steps from `first` to `end` of `sequence`.
struct Pieces {
    Lengths lengths;
    int share_steps, left;  // in every share, and still to come in this one
    int sequence, first, end;

    // By a whole warp, with a lane for each of 32 sequences at a time.
    __device__ Pieces(Lengths lengths, int share, int shares) : lengths(lengths) {
        int total = 0;
        for (int i = 0; i < lengths.problem.batch; i += 32) total += lengths.steps(i + lane_index());
        total = __reduce_add_sync(0xffffffff, total);
        share_steps = ceil_div(total, shares);
        first = share * share_steps;
        left = min(share_steps, total - first);
        if (left <= 0) return;

        // Pass over the sequences that end before this share starts.
        sequence = 0;
        for (int passed = 32; passed == 32; sequence += passed) {
            int own = lengths.steps(sequence + lane_index()), so_far = own;
            for (int reach = 1; reach < 32; reach *= 2) {
                int earlier = __shfl_up_sync(0xffffffff, so_far, reach);
                if (lane_index() >= reach) so_far += earlier;
            }
            passed = __popc(__ballot_sync(0xffffffff, so_far <= first));
            first -= __reduce_add_sync(0xffffffff, so_far <= first ? own : 0);
        }
        end = min(first + left, lengths.steps(sequence));
    }

    __device__ bool more() const { return left > 0; }

    __device__ void advance() {
        left -= end - first;
        first = end = 0;
        while (left > 0 && end == 0) end = min(left, lengths.steps(++sequence));
    }

    // Steps are counted back from a sequence's end, so the first one starts before key 0, where TMA gives zeros.
    // What the cache holds past the length is never read: it might be NaN, which even a weight of 0 would pass on.
    __device__ int first_key(int step) const {
        return lengths.keys(sequence) - (lengths.steps(sequence) - step) * TILE_N;
    }

    // For a sequence's first piece: how many shares have a piece of it.
    __device__ int count() const { return 1 + ceil_div(lengths.steps(sequence) - end, share_steps); }
};
// endregion
