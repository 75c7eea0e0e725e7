// TMA: one thread asks for a whole box of a tensor to be copied (sm_90 and later).
// Coordinates count elements, the contiguous axis first: the reverse of NumPy's order.
#pragma once
#include "types.cuh"

namespace wb {

// What `wb.TensorMap` passes. Declare the parameter as `const __grid_constant__ TensorMap`.
struct alignas(64) TensorMap {
    u64 opaque[16];
};

// Fetch the map itself ahead of its first use.
__device__ inline void tma_prefetch_map(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}

// region: tma-load
// Copy the box at (inner, outer) to shared memory, and count its bytes on `barrier` as they land.
// What lies outside the tensor arrives as zeros, and counts too.
__device__ inline void tma_load(u32 to, const TensorMap& map, int inner, int outer, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(to), "l"(&map), "r"(inner), "r"(outer), "r"(barrier) : "memory");
}
// endregion

// region: tma-multicast
// One read, many copies: every block of the cluster whose bit is in `mask` gets the box at the same address,
// and the bytes on its own barrier.
__device__ inline void tma_multicast(u32 to, const TensorMap& map, int inner, int outer, u32 barrier, u16 mask) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3}], [%4], %5;"
                 :: "r"(to), "l"(&map), "r"(inner), "r"(outer), "r"(barrier), "h"(mask) : "memory");
}
// endregion

// Bring a box into L2 only. It is a hint, which changes no value that anyone reads.
__device__ inline void tma_prefetch(const TensorMap& map, int inner, int outer) {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];"
                 :: "l"(&map), "r"(inner), "r"(outer) : "memory");
}

// One matrix of a stack, whose map has a third axis. Each load above has its like for such a matrix.
struct Layer {
    const TensorMap& map;
    int index;
};

__device__ inline void tma_load(u32 to, Layer layer, int inner, int outer, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 :: "r"(to), "l"(&layer.map), "r"(inner), "r"(outer), "r"(layer.index), "r"(barrier) : "memory");
}

__device__ inline void tma_multicast(u32 to, Layer layer, int inner, int outer, u32 barrier, u16 mask) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3, %4}], [%5], %6;"
                 :: "r"(to), "l"(&layer.map), "r"(inner), "r"(outer), "r"(layer.index), "r"(barrier), "h"(mask)
                 : "memory");
}

__device__ inline void tma_prefetch(Layer layer, int inner, int outer) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
                 :: "l"(&layer.map), "r"(inner), "r"(outer), "r"(layer.index) : "memory");
}

// region: tma-store
// Copy shared memory to the box at (inner, outer). A `fence_proxy_async` must lie between its stores and this.
// What lies outside the tensor is dropped, but a row's end only from the next multiple of 16 bytes on.
__device__ inline void tma_store(const TensorMap& map, int inner, int outer, u32 from) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 :: "l"(&map), "r"(inner), "r"(outer), "r"(from) : "memory");
}

__device__ inline void tma_store(const TensorMap& map, int inner, int middle, int outer, u32 from) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                 :: "l"(&map), "r"(inner), "r"(middle), "r"(outer), "r"(from) : "memory");
}

// Close this thread's stores since the last commit into one group.
__device__ inline void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Wait until at most PENDING groups still read shared memory: before it is reused.
template <int PENDING> __device__ inline void tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(PENDING) : "memory");
}
// endregion

}  // namespace wb
