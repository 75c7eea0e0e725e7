// TMA, on a matrix of 2-byte elements that is 4,096 wide. A box has ROWS x COLUMNS of them.
// A stage is BOXES boxes side by side, and the blocks (or clusters) take the matrix's stages in turn.
// So many SHARERS take the same.
#include "hopper.cuh"

struct alignas(64) TensorMap {
    u64 opaque[16];
};

constexpr u32 BOX_BYTES = 2 * ROWS * COLUMNS, STAGE_BYTES = BOXES * BOX_BYTES, ACROSS = 4096 / (BOXES * COLUMNS);

struct Cursor {
    Turns turns;
    u32 stage = 0, parity = 0;

    __device__ explicit Cursor(u32 bytes) : turns(bytes / STAGE_BYTES, SHARERS) {}
    __device__ u32 column(int box) const { return (turns.at % ACROSS * BOXES + box) * COLUMNS; }
    __device__ u32 row() const { return turns.at / ACROSS * ROWS; }
    __device__ u32 place(int box) const { return shared_address(shared) + stage * STAGE_BYTES + box * BOX_BYTES; }
    __device__ void advance(u32 stages) {
        turns.advance();
        if (++stage == stages) stage = 0, parity ^= 1;
    }
};

__device__ void load_box(const TensorMap& map, const Cursor& cursor, int box, u32 barrier) {
#define LOAD "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define OPERANDS "r"(cursor.place(box)), "l"(&map), "r"(cursor.column(box)), "r"(cursor.row()), "r"(barrier)
    if (CLUSTER == 1) asm volatile(LOAD " [%0], [%1, {%2, %3}], [%4];" :: OPERANDS : "memory");
    else asm volatile(LOAD ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
                      :: OPERANDS, "h"(u16((1 << CLUSTER) - 1)) : "memory");
}

// From asking for one stage to seeing its barrier's phase end.
__global__ void load_latency(Stamp* stamps, int rounds, const __grid_constant__ TensorMap map, u32 bytes, u32 stages) {
    u32 full = shared_address(shared) + STAGE_BYTES;
    make_barriers(full, 1, 1);
    Cursor cursor(bytes);
    Timer timer;
    if (elected_in(0)) EACH_ROUND {
        mbarrier_arrive_expect(full, STAGE_BYTES);
        UNROLLED(box, BOXES) load_box(map, cursor, box, full);
        mbarrier_wait(full, cursor.parity);
        cursor.advance(1);
    }
    timer.stop(stamps);
}

// A producer keeps `stages` in flight, and a consumer frees each as it lands.
// In a cluster each block asks for its share of the boxes, and every block gets them all.
__global__ void load(Stamp* stamps, int rounds, const __grid_constant__ TensorMap map, u32 bytes, u32 stages) {
    u32 full = shared_address(shared) + stages * STAGE_BYTES, empty = full + 8 * stages, rank = cluster_rank();
    make_barriers(full, stages, 1);
    make_barriers(empty, stages, CLUSTER);
    Cursor cursor(bytes);
    Timer timer;
    if (elected_in(0)) EACH_ROUND {
        mbarrier_wait(empty + 8 * cursor.stage, cursor.parity ^ 1);
        mbarrier_arrive_expect(full + 8 * cursor.stage, STAGE_BYTES);
        UNROLLED(box, BOXES / CLUSTER) load_box(map, cursor, box * CLUSTER + rank, full + 8 * cursor.stage);
        cursor.advance(stages);
    }
    if (threadIdx.x >= 32) EACH_ROUND {
        mbarrier_wait(full + 8 * cursor.stage, cursor.parity);
        __syncwarp();
        if (threadIdx.x - 32 < CLUSTER) mbarrier_arrive_in(threadIdx.x - 32, empty + 8 * cursor.stage);
        cursor.advance(stages);
    }
    timer.stop(stamps);
    cluster_sync();
}

// A round stores one stage, and waits until at most PENDING still read shared memory.
template <int PENDING>
__global__ void store(Stamp* stamps, int rounds, const __grid_constant__ TensorMap map, u32 bytes, u32 stages) {
    for (u32 i = threadIdx.x; i < stages * STAGE_BYTES / 4; i += blockDim.x) shared[i] = i * 2654435761;
    fence_proxy_async();
    Cursor cursor(bytes);
    Timer timer;
    if (elected_in(0)) EACH_ROUND {
        UNROLLED(box, BOXES) asm volatile(
            "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
            :: "l"(&map), "r"(cursor.column(box)), "r"(cursor.row()), "r"(cursor.place(box)) : "memory");
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
        asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(PENDING) : "memory");
        cursor.advance(stages);
    }
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    timer.stop(stamps);
}
