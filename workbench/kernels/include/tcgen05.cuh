// Blackwell's tensor memory, and the tensor cores that work in it (sm_100a).
// BLOCKS is PTX's cta_group: 1, or 2 for a pair of blocks. A kernel must use the same throughout.
#pragma once
#include "tma.cuh"
#include "types.cuh"

namespace wb {

// region: tmem-address
// A block has 128 lanes of 512 columns, with 32 bits in each cell. Add this to an allocation's address.
__device__ constexpr u32 tmem_offset(u32 lane, u32 column) { return lane << 16 | column; }

// A warp reaches only 32 of the lanes. Which ones follows from its index in the block, whatever its role.
__device__ inline int tmem_first_lane() { return threadIdx.x / 32 % 4 * 32; }
// endregion

// region: tmem-allocate
// By one whole warp, and in a pair by one of each block. `columns` is 32, 64, 128, 256 or 512.
// The address is written to `slot` in shared memory, so other warps read it after a barrier.
template <int BLOCKS = 1> __device__ inline void tmem_allocate(u32 slot, u32 columns) {
    asm volatile("tcgen05.alloc.cta_group::%2.sync.aligned.shared::cta.b32 [%0], %1;"
                 :: "r"(slot), "r"(columns), "n"(BLOCKS) : "memory");
}

// Likewise by one warp, before the block exits.
template <int BLOCKS = 1> __device__ inline void tmem_free(u32 address, u32 columns) {
    asm volatile("tcgen05.dealloc.cta_group::%2.sync.aligned.b32 %0, %1;"
                 :: "r"(address), "r"(columns), "n"(BLOCKS) : "memory");
}
// endregion

// By one whole warp: this block will allocate no more.
template <int BLOCKS = 1> __device__ inline void tmem_relinquish() {
    asm volatile("tcgen05.relinquish_alloc_permit.cta_group::%0.sync.aligned;" :: "n"(BLOCKS) : "memory");
}

// region: tmem-rows
// A whole warp gives one address. Its thread t gets 8 columns of the t-th lane from there.
__device__ inline void tmem_load_row(float (&to)[8], u32 address) {
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x8.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
                 : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3]),
                   "=f"(to[4]), "=f"(to[5]), "=f"(to[6]), "=f"(to[7])
                 : "r"(address) : "memory");
}

__device__ inline void tmem_store_row(u32 address, const float (&from)[8]) {
    asm volatile("tcgen05.st.sync.aligned.32x32b.x8.b32 [%8], {%0, %1, %2, %3, %4, %5, %6, %7};"
                 :: "f"(from[0]), "f"(from[1]), "f"(from[2]), "f"(from[3]),
                    "f"(from[4]), "f"(from[5]), "f"(from[6]), "f"(from[7]), "r"(address) : "memory");
}

// Both are asynchronous. A whole warp waits for all of its loads, or all of its stores.
__device__ inline void tmem_wait_loads() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }
__device__ inline void tmem_wait_stores() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }
// endregion

// region: tmem-fragments
// 16 lanes by 32 columns, in the order in which mma.sync and wgmma leave their accumulators.
__device__ inline void tmem_load_fragments(float* to, u32 address) {
    asm volatile("tcgen05.ld.sync.aligned.16x256b.x4.b32"
                 " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, [%16];"
                 : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3]), "=f"(to[4]), "=f"(to[5]),
                   "=f"(to[6]), "=f"(to[7]), "=f"(to[8]), "=f"(to[9]), "=f"(to[10]), "=f"(to[11]),
                   "=f"(to[12]), "=f"(to[13]), "=f"(to[14]), "=f"(to[15])
                 : "r"(address) : "memory");
}
// endregion

// region: tcgen05-fences
// A barrier orders threads, and not the tcgen05 operations that they have started. So a thread that hands columns on
// runs the first of these before the barrier, and one that takes them over runs the second after it.
__device__ inline void tcgen05_fence_before() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
__device__ inline void tcgen05_fence_after() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }
// endregion

// region: tcgen05-descriptors
// A tile's descriptor is wgmma's, with one more bit.
__device__ constexpr u64 tcgen05_descriptor(u64 for_wgmma) { return for_wgmma | 1ull << 46; }

// The shape and the types are no part of the opcode. This is for bf16 or f16, summed in float32.
template <class T>
__device__ constexpr u32 instruction_descriptor(u32 m, u32 n, Major a = Major::K, Major b = Major::K) {
    u32 type = same_type<T, bf16> ? 1 : 0;
    return 1 << 4                                                   // D is float32
           | type << 7 | type << 10                                 // A's type and B's
           | (a == Major::MN) << 15 | (b == Major::MN) << 16        // whether they are transposed
           | n / 8 << 17 | m / 16 << 24;
}
// endregion

// region: tcgen05-mma
// One thread starts D = A * B^T, or D += A * B^T, over 16 columns of K. D is an address in tensor memory.
template <int BLOCKS = 1> __device__ inline void tcgen05_mma(u32 d, u64 a, u64 b, u32 instruction, bool accumulate) {
    asm volatile("{ .reg .pred add; setp.ne.u32 add, %4, 0;\n"
                 "tcgen05.mma.cta_group::%5.kind::f16 [%0], %1, %2, %3, add; }"
                 :: "r"(d), "l"(a), "l"(b), "r"(instruction), "r"(u32(accumulate)), "n"(BLOCKS) : "memory");
}

// The same thread makes `barrier` get one arrival, when all that the thread has started so far is complete.
// For a pair, the barrier at that address gets one in both blocks of a cluster of two.
template <int BLOCKS = 1> __device__ inline void tcgen05_commit(u32 barrier) {
    if constexpr (BLOCKS == 1)
        asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
                     :: "r"(barrier) : "memory");
    else
        asm volatile("tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64"
                     " [%0], %1;" :: "r"(barrier), "h"(u16(0b11)) : "memory");
}
// endregion

// region: tcgen05-scales
// One thread copies a tile of 128 x 4 scales, which is 32 rows of 16 bytes, to four columns in each quarter of the
// lanes. Its later products wait for the copy by themselves. In a pair, each block copies its own tile.
template <int BLOCKS = 1> __device__ inline void tmem_copy_scales(u32 to, u32 tile) {
    u64 descriptor = tcgen05_descriptor(tile / 16 & 0x3fff | 128ull / 16 << 32);  // no swizzle; 8 rows take 128 bytes
    asm volatile("tcgen05.cp.cta_group::%2.32x128b.warpx4 [%0], %1;"
                 :: "r"(to), "l"(descriptor), "n"(BLOCKS) : "memory");
}

// A product takes its scales from this byte on, of the cells at `a_scales` and `b_scales`.
__device__ constexpr u32 with_scale_byte(u32 instruction, u32 byte) { return instruction | byte << 29 | byte << 4; }

// The kinds for MXFP8 and MXFP6, for MXFP4, and for NVFP4. Each one's value is the scales that it takes of a row.
enum class ScaledKind { mxf8f6f4 = 1, mxf4 = 2, mxf4nvf4 = 4 };

// A product over 32 bytes of K, with its scales at two addresses in tensor memory.
template <ScaledKind KIND, int BLOCKS = 1>
__device__ inline void tcgen05_mma_scaled(u32 d, u64 a, u64 b, u32 instruction, u32 a_scales, u32 b_scales,
                                          bool accumulate) {
    static constexpr char ONE[] = "mxf8f6f4", TWO[] = "mxf4", FOUR[] = "mxf4nvf4";
    constexpr int SCALES = int(KIND);
    asm volatile("{ .reg .pred add; setp.ne.u32 add, %6, 0;\n"
                 "tcgen05.mma.cta_group::%7.kind::%8.block_scale.scale_vec::%9X [%0], %1, %2, %3, [%4], [%5], add; }"
                 :: "r"(d), "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(u32(accumulate)),
                    "n"(BLOCKS), WB_TEXT(SCALES == 1 ? ONE : SCALES == 2 ? TWO : FOUR), "n"(SCALES) : "memory");
}
// endregion

// region: tma-pair
// In a cluster of two, block 0 leads. This is the address of its copy of something in shared memory.
__device__ inline u32 in_leader(u32 address) {
    asm("mapa.shared::cluster.u32 %0, %0, 0;" : "+r"(address));
    return address;
}

// tma_load for a pair. The box lands in this block's shared memory, and its bytes count on the leader's barrier.
__device__ inline void tma_load_for_pair(u32 to, const TensorMap& map, int inner, int outer, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.2d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(to), "l"(&map), "r"(inner), "r"(outer), "r"(in_leader(barrier)) : "memory");
}
// endregion

// A map whose `tma_load` is a pair's, for `SharedTile::load`.
template <class Map> struct ForPair {
    const Map& map;
};

__device__ inline void tma_load(u32 to, ForPair<TensorMap> from, int inner, int outer, u32 barrier) {
    tma_load_for_pair(to, from.map, inner, outer, barrier);
}

__device__ inline void tma_load(u32 to, ForPair<Layer> from, int inner, int outer, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.3d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 :: "r"(to), "l"(&from.map.map), "r"(inner), "r"(outer), "r"(from.map.index), "r"(in_leader(barrier))
                 : "memory");
}

}  // namespace wb
