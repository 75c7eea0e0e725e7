// A ring of stages in shared memory, which a producer fills by TMA while consumers read (sm_90 and later).
#pragma once
#include "barrier.cuh"
#include "types.cuh"

namespace wb {

// region: cursor
// A position in the ring: CUTLASS's PipelineState. Each role keeps its own, and never restarts it, because the
// barriers' phases go on from tile to tile.
template <int STAGES> struct Cursor {
    u32 stage = 0, parity = 0;

    __device__ void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }

    __device__ void skip(u32 steps) {
        parity ^= (stage + steps) / STAGES % 2;
        stage = (stage + steps) % STAGES;
    }
};
// endregion

// region: pipeline
// Two mbarriers a stage: `full` says that its bytes have landed, `empty` that all its readers are done.
template <int STAGES> struct Pipeline {
    static constexpr int BYTES = 16 * STAGES;
    u32 barriers;

    __device__ u32 full(u32 stage) const { return barriers + 8 * stage; }
    __device__ u32 empty(u32 stage) const { return barriers + 8 * (STAGES + stage); }

    // By one thread, before a block or cluster barrier. A stage is empty again after `releases` releases.
    __device__ void init(u32 releases) const {
        for (int stage = 0; stage < STAGES; ++stage) {
            mbarrier_init(full(stage), 1);
            mbarrier_init(empty(stage), releases);
        }
        fence_mbarrier_init();
    }

    // Producer: wait for the end of the previous lap's reads. On the first lap this returns at once.
    __device__ void wait_empty(Cursor<STAGES> at) const { mbarrier_wait(empty(at.stage), at.parity ^ 1); }

    // Producer: say how many bytes will fill the stage, and get the barrier that TMA must count them on.
    __device__ u32 expect(Cursor<STAGES> at, u32 bytes) const {
        mbarrier_arrive_expect(full(at.stage), bytes);
        return full(at.stage);
    }

    // Consumer: wait for the stage's bytes.
    __device__ void wait_full(Cursor<STAGES> at) const { mbarrier_wait(full(at.stage), at.parity); }

    // Consumer, a whole warp: one lane tells the producer that the warp has read the stage.
    __device__ void release(u32 stage) const {
        if (lane_index() == 0) mbarrier_arrive(empty(stage));
    }

    // The same in a cluster, where every block in `senders` writes into this stage: lane i tells block i.
    __device__ void release(u32 stage, u32 senders) const {
        if (senders >> lane_index() & 1) mbarrier_arrive_in(lane_index(), empty(stage));
    }

    // Producer, in a cluster: stay until the last release has come, since it needs this block's shared memory.
    __device__ void drain(Cursor<STAGES> at) const {
        for (int i = 0; i < STAGES; ++i, at.advance()) wait_empty(at);
    }
};
// endregion

}  // namespace wb
