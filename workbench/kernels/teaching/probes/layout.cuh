// Layouts as C++ types. Extents and strides are constants, so the divisions cost a shift or a multiply each.
#pragma once
#include "types.cuh"

namespace wb {

// region: layout
// Layout<4, 8, 8, 1> is (4,8):(8,1): an extent and a stride for each mode, without the nesting.
template <u32 EXTENT, i64 STRIDE, i64... LATER_MODES> struct Layout {
    __device__ static i64 offset(u32 index) {
        // The leftmost mode runs fastest: it takes the remainder, and the later modes share the quotient.
        i64 offset = index % EXTENT * STRIDE;
        if constexpr (sizeof...(LATER_MODES) > 0) offset += Layout<LATER_MODES...>::offset(index / EXTENT);
        return offset;
    }
};
// endregion

// A layout that starts at another offset than 0.
template <i64 START, class Inner> struct Shifted {
    __device__ static i64 offset(u32 index) { return START + Inner::offset(index); }
};

// A layout followed by CuTe's Swizzle<BITS, BASE, SHIFT>.
template <int BITS, int BASE, int SHIFT, class Inner> struct Swizzled {
    __device__ static i64 offset(u32 index) {
        constexpr i64 FIELD = ((1ll << BITS) - 1) << BASE;
        i64 offset = Inner::offset(index);
        if constexpr (SHIFT >= 0) return offset ^ (offset >> SHIFT & FIELD);
        else return offset ^ (offset & FIELD) << -SHIFT;
    }
};

}  // namespace wb
