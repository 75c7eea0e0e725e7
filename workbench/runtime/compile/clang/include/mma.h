// nvcuda::wmma, for 16 x 16 x 16 in half and bf16, and 16 x 16 x 8 in tf32. clang has a built-in for each instruction.
#pragma once
#include "cuda_bf16.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
namespace precision { struct tf32; }
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int ROWS_, int COLUMNS_, int DEPTH_, class Element, class Layout = void> struct fragment {
    static constexpr bool __tf32 = __is_same(Element, precision::tf32), __sums = __is_same(Use, accumulator);
    static_assert(ROWS_ == 16 && COLUMNS_ == 16 && (DEPTH_ == 16 || DEPTH_ == 8) && !__is_integral(Element),
                  "with clang, wmma has only 16 x 16 x 16 in half and bf16, and 16 x 16 x 8 in tf32");
    template <class Given, bool> struct __held { using type = Given; };
    template <class Given> struct __held<Given, true> { using type = float; };
    using element_type = typename __held<Element, __tf32>::type;
    static constexpr int num_elements = __tf32 ? 4 : !__sums && __is_same(Element, half) ? 16 : 8;
    alignas(4) element_type x[num_elements];
};

#define __FRAGMENT(use, layout) fragment<use, 16, 16, DEPTH_, Element, layout>

template <class Fragment> __BUILT_IN void fill_fragment(Fragment& to, typename Fragment::element_type value) {
#pragma unroll
    for (auto& each : to.x) each = value;
}

#define __LOAD_OPERAND(use, letter)                                                                              \
    template <int DEPTH_, class Element, class Layout>                                                           \
    __BUILT_IN void load_matrix_sync(__FRAGMENT(use, Layout) & to, const void* from, unsigned pitch) {           \
        constexpr int BY_COLUMN = __is_same(Layout, col_major);                                                  \
        if constexpr (DEPTH_ == 8) __mma_tf32_m16n16k8_ld_##letter((int*)to.x, (const int*)from, pitch, BY_COLUMN); \
        else if constexpr (__is_same(Element, half))                                                             \
            __hmma_m16n16k16_ld_##letter((int*)to.x, (const int*)from, pitch, BY_COLUMN);                        \
        else __mma_bf16_m16n16k16_ld_##letter((int*)to.x, (const int*)from, pitch, BY_COLUMN);                   \
    }
__LOAD_OPERAND(matrix_a, a)
__LOAD_OPERAND(matrix_b, b)

// A built-in takes the layout as a constant.
#define __IN_LAYOUT(built_in, to, from) \
    (layout == mem_col_major ? built_in(to, from, pitch, 1) : built_in(to, from, pitch, 0))

template <int DEPTH_, class Element>
__BUILT_IN void load_matrix_sync(__FRAGMENT(accumulator, void) & to, const Element* from, unsigned pitch, layout_t layout) {
    if constexpr (DEPTH_ == 8) __IN_LAYOUT(__mma_tf32_m16n16k8_ld_c, to.x, from);
    else if constexpr (sizeof(Element) == 4) __IN_LAYOUT(__hmma_m16n16k16_ld_c_f32, to.x, from);
    else __IN_LAYOUT(__hmma_m16n16k16_ld_c_f16, (int*)to.x, (const int*)from);
}

template <int DEPTH_, class Element>
__BUILT_IN void store_matrix_sync(Element* to, const __FRAGMENT(accumulator, void) & from, unsigned pitch, layout_t layout) {
    if constexpr (DEPTH_ == 8) __IN_LAYOUT(__mma_m16n16k8_st_c_f32, to, (float*)from.x);
    else if constexpr (sizeof(Element) == 4) __IN_LAYOUT(__hmma_m16n16k16_st_c_f32, to, (float*)from.x);
    else __IN_LAYOUT(__hmma_m16n16k16_st_c_f16, (int*)to, (int*)from.x);
}

template <int DEPTH_, class Element, class OfA, class OfB, class Sums>
__BUILT_IN void mma_sync(Sums& d, const __FRAGMENT(matrix_a, OfA) & a, const __FRAGMENT(matrix_b, OfB) & b, const Sums& c) {
    constexpr int LAYOUTS = 2 * __is_same(OfA, col_major) + __is_same(OfB, col_major);
    const int *left = (const int*)a.x, *right = (const int*)b.x;
    if constexpr (DEPTH_ == 8) __mma_tf32_m16n16k8_mma_f32(d.x, left, right, c.x, LAYOUTS, 0);
    else if constexpr (!__is_same(Element, half)) __mma_bf16_m16n16k16_mma_f32(d.x, left, right, c.x, LAYOUTS, 0);
    else if constexpr (sizeof(d.x[0]) == 4) __hmma_m16n16k16_mma_f32f32(d.x, left, right, c.x, LAYOUTS, 0);
    else __hmma_m16n16k16_mma_f16f16((int*)d.x, left, right, (const int*)c.x, LAYOUTS, 0);
}

__BUILT_IN float __float_to_tf32(float x) {
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return __uint_as_float(bits);
}

}  // namespace nvcuda::wmma
