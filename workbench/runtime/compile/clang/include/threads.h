// A thread's place in the grid, and how threads meet: barriers, fences, votes and shuffles.
#pragma once

// Reading `threadIdx.x` calls a function, which reads the special register.
#define __AXIS(axis, special)                                                                        \
    __declspec(property(get = __##axis)) unsigned axis;                                              \
    static __BUILT_IN unsigned __##axis() { return __nvvm_read_ptx_sreg_##special##_##axis(); }
#define __POSITION(name, special)                                                                    \
    struct __##name {                                                                                \
        __AXIS(x, special) __AXIS(y, special) __AXIS(z, special)                                     \
        __BUILT_IN operator uint3() const { return {__x(), __y(), __z()}; }                          \
        __BUILT_IN operator dim3() const { return {__x(), __y(), __z()}; }                           \
    };                                                                                               \
    constexpr __##name name{};
__POSITION(threadIdx, tid)
__POSITION(blockIdx, ctaid)
__POSITION(blockDim, ntid)
__POSITION(gridDim, nctaid)
constexpr int warpSize = 32;

// clang has __syncthreads itself.
__BUILT_IN int __syncthreads_count(int predicate) { return __nvvm_bar0_popc(predicate); }
__BUILT_IN int __syncthreads_and(int predicate) { return __nvvm_bar0_and(predicate); }
__BUILT_IN int __syncthreads_or(int predicate) { return __nvvm_bar0_or(predicate); }
__BUILT_IN void __syncwarp(unsigned mask = ~0u) { __nvvm_bar_warp_sync(mask); }
__BUILT_IN void __threadfence_block() { __nvvm_membar_cta(); }
__BUILT_IN void __threadfence() { __nvvm_membar_gl(); }
__BUILT_IN void __threadfence_system() { __nvvm_membar_sys(); }

__BUILT_IN unsigned __activemask() { return __nvvm_activemask(); }
__BUILT_IN unsigned __ballot_sync(unsigned mask, int predicate) { return __nvvm_vote_ballot_sync(mask, predicate); }
__BUILT_IN int __all_sync(unsigned mask, int predicate) { return __nvvm_vote_all_sync(mask, predicate); }
__BUILT_IN int __any_sync(unsigned mask, int predicate) { return __nvvm_vote_any_sync(mask, predicate); }
__BUILT_IN int __uni_sync(unsigned mask, int predicate) { return __nvvm_vote_uni_sync(mask, predicate); }

template <class Value> __BUILT_IN unsigned __match_any_sync(unsigned mask, Value value) {
    if constexpr (sizeof(+value) == 4) return __nvvm_match_any_sync_i32(mask, __builtin_bit_cast(unsigned, +value));
    else return __nvvm_match_any_sync_i64(mask, __builtin_bit_cast(long, value));
}
template <class Value> __BUILT_IN unsigned __match_all_sync(unsigned mask, Value value, int* all) {
    if constexpr (sizeof(+value) == 4) return __nvvm_match_all_sync_i32p(mask, __builtin_bit_cast(unsigned, +value), all);
    else return __nvvm_match_all_sync_i64p(mask, __builtin_bit_cast(long, value), all);
}

#define __WARP_REDUCE(name, type, operation) \
    __BUILT_IN type __reduce_##name##_sync(unsigned mask, type value) { return __nvvm_redux_sync_##operation(value, mask); }
__WARP_REDUCE(add, int, add) __WARP_REDUCE(add, unsigned, add)
__WARP_REDUCE(min, int, min) __WARP_REDUCE(min, unsigned, umin)
__WARP_REDUCE(max, int, max) __WARP_REDUCE(max, unsigned, umax)
__WARP_REDUCE(and, unsigned, and) __WARP_REDUCE(or, unsigned, or) __WARP_REDUCE(xor, unsigned, xor)

// A shuffle moves 32 bits, so a wider value takes two. Its last operand holds the segments' mask and their last lane.
#define __SHUFFLE(name, mode, last_lane)                                                                          \
    template <class Value> __BUILT_IN Value name(unsigned mask, Value value, int lane, int width = 32) {          \
        static_assert(sizeof(Value) <= 4 || __is_arithmetic(Value), "a shuffle takes a number, not a struct");    \
        int words[(sizeof(Value) + 3) / 4] = {};                                                                  \
        __builtin_memcpy(words, &value, sizeof(Value));                                                           \
        for (int& word : words) word = __nvvm_shfl_sync_##mode##_i32(mask, word, lane, (32 - width) << 8 | last_lane); \
        __builtin_memcpy((void*)&value, words, sizeof(Value));                                                    \
        return value;                                                                                             \
    }
__SHUFFLE(__shfl_sync, idx, 31)
__SHUFFLE(__shfl_up_sync, up, 0)
__SHUFFLE(__shfl_down_sync, down, 31)
__SHUFFLE(__shfl_xor_sync, bfly, 31)

__BUILT_IN long long clock64() { return __nvvm_read_ptx_sreg_clock64(); }
__BUILT_IN long clock() { return clock64(); }
__BUILT_IN void __nanosleep(unsigned time) { asm volatile("nanosleep.u32 %0;" :: "r"(time)); }
__BUILT_IN void __trap() { asm volatile("trap;"); }
