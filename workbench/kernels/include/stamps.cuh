// Clock stamps inside a kernel. With ON false, no instruction is left of them.
#pragma once
#include "types.cuh"

namespace wb {

// What a warpgroup begins to do. It goes on with that until its next stamp.
enum class Doing : u32 { Nothing, WaitEmpty, Load, WaitTurn, WaitFull, Multiply, Store };

// region: stamps
// Each warpgroup of each block has `capacity` words of the buffer, and ends its stamps with Nothing. A word holds
// the SM's cycle count in 32 bits, then the stage, then what begins. One thread a warpgroup has `writes` set.
template <bool ON> struct Stamps {
    u64* next;
    int room;

    __device__ Stamps(u64* buffer = nullptr, int capacity = 0, bool writes = false) {
        next = buffer + i64(blockIdx.x * (blockDim.x / 128) + threadIdx.x / 128) * capacity;
        room = writes ? capacity : 0;
    }

    __device__ void begin(Doing what, u32 stage = 0) {
        if constexpr (ON) {
            // A predicate, where a branch would split the warp and cost many times as much.
            asm volatile("{ .reg .pred writes; .reg .b32 now; setp.ne.u32 writes, %2, 0; mov.u32 now, %%clock;\n"
                         "@writes st.global.v2.u32 [%0], {now, %1}; }"
                         :: "l"(__cvta_generic_to_global(next)), "r"(u32(what) << 8 | stage), "r"(u32(room > 0)));
            ++next, --room;
        }
    }
};
// endregion

}  // namespace wb
