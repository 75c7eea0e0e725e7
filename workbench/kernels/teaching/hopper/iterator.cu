// Moves a descriptor iterator, and reports the descriptor after each move.
#include "config.cuh"

enum Move { RESET, ADVANCE, STEP };

extern "C" __global__ void walk(u64 first, const int* moves, int count, u64* descriptors) {
    DescriptorIterator<STAGES, STAGE_BYTES> iterator(first);
    for (int i = 0; i < count; ++i) {
        int move = moves[2 * i], argument = moves[2 * i + 1];
        if (move == RESET) iterator.reset(argument);
        if (move == ADVANCE) iterator.advance(argument);
        if (move == STEP) iterator.step(argument);
        descriptors[i] = iterator.at();
    }
}
