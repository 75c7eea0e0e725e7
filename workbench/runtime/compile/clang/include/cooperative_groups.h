// Of cooperative groups: the block, its tiles of up to a warp, their reductions, and the cluster.
#pragma once

namespace cooperative_groups {

struct thread_block {
    static __BUILT_IN void sync() { __syncthreads(); }
    static __BUILT_IN unsigned thread_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
    static __BUILT_IN unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
    static __BUILT_IN unsigned size() { return num_threads(); }
    static __BUILT_IN dim3 group_index() { return blockIdx; }
    static __BUILT_IN dim3 thread_index() { return threadIdx; }
    static __BUILT_IN dim3 dim_threads() { return blockDim; }
    static __BUILT_IN dim3 group_dim() { return blockDim; }
};
__BUILT_IN thread_block this_thread_block() { return {}; }

template <unsigned LANES_> struct thread_block_tile {
    static_assert(32 % LANES_ == 0, "with clang, a tile has at most 32 threads");
    static __BUILT_IN unsigned thread_rank() { return thread_block::thread_rank() % LANES_; }
    static constexpr unsigned num_threads() { return LANES_; }
    static constexpr unsigned size() { return LANES_; }
    static __BUILT_IN unsigned meta_group_rank() { return thread_block::thread_rank() / LANES_; }
    static __BUILT_IN unsigned meta_group_size() { return (thread_block::size() + LANES_ - 1) / LANES_; }

    static __BUILT_IN unsigned __first() { return meta_group_rank() * LANES_ % 32; }
    static __BUILT_IN unsigned __mask() { return ~0u >> (32 - LANES_) << __first(); }
    static __BUILT_IN void sync() { __syncwarp(__mask()); }
    static __BUILT_IN unsigned ballot(int predicate) { return __ballot_sync(__mask(), predicate) >> __first(); }
    static __BUILT_IN int any(int predicate) { return __any_sync(__mask(), predicate); }
    static __BUILT_IN int all(int predicate) { return __all_sync(__mask(), predicate); }

    // Any type is shuffled as words.
#define __TILE_SHUFFLE(name)                                                                \
    template <class Value> static __BUILT_IN Value name(Value value, int lane) {            \
        int words[(sizeof(Value) + 3) / 4] = {};                                            \
        __builtin_memcpy(words, &value, sizeof(Value));                                     \
        for (int& word : words) word = __##name##_sync(__mask(), word, lane, LANES_);       \
        __builtin_memcpy((void*)&value, words, sizeof(Value));                              \
        return value;                                                                       \
    }
    __TILE_SHUFFLE(shfl) __TILE_SHUFFLE(shfl_up) __TILE_SHUFFLE(shfl_down) __TILE_SHUFFLE(shfl_xor)
};
template <unsigned LANES_> __BUILT_IN thread_block_tile<LANES_> tiled_partition(thread_block) { return {}; }

template <class Value> struct plus { __BUILT_IN Value operator()(Value x, Value y) const { return x + y; } };
template <class Value> struct less { __BUILT_IN Value operator()(Value x, Value y) const { return y < x ? y : x; } };
template <class Value> struct greater { __BUILT_IN Value operator()(Value x, Value y) const { return x < y ? y : x; } };

template <unsigned LANES_, class Value, class Operation>
__BUILT_IN Value reduce(thread_block_tile<LANES_> tile, Value value, Operation operation) {
#pragma unroll
    for (int distance = LANES_ / 2; distance; distance /= 2) value = operation(value, tile.shfl_xor(value, distance));
    return value;
}

#if __CUDA_ARCH__ >= 900
struct cluster_group {
    static __BUILT_IN void sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
    static __BUILT_IN unsigned block_rank() { return __nvvm_read_ptx_sreg_cluster_ctarank(); }
    static __BUILT_IN unsigned num_blocks() { return __nvvm_read_ptx_sreg_cluster_nctarank(); }
    template <class Value> static __BUILT_IN Value* map_shared_rank(Value* own, int rank) {
        return (Value*)__nvvm_mapa((void*)own, rank);
    }
};
__BUILT_IN cluster_group this_cluster() { return {}; }
#endif

template <class Group> __BUILT_IN void sync(Group group) { group.sync(); }

}  // namespace cooperative_groups
