// C = A B from 16-bit floats into float32, and from int8 into int32, on 2x2 tiles.
// Each word of a vector holds 2 or 4 neighbours in k, and the outer product adds up their products.
#include "gemm_sme.h"

// region: widening
// Neighbours in k lie in different rows of B. ST2 and ST4 interleave those rows as they store them.
static void pack_b_16(const uint16_t* b, uint16_t* packed, int64_t k, int64_t n) __arm_streaming {
  int64_t width = svcnth();
  for (int64_t left = 0; left < n; left += width)
    for (int64_t p = 0; p < k; p += 2, packed += 2 * width) {
#define ROW(i) svld1(svwhilelt_b16(left, p + i < k ? n : 0), b + (p + i) * n + left)
      svst2(svptrue_b16(), packed, svcreate2(ROW(0), ROW(1)));
#undef ROW
    }
}
// endregion

static void pack_b_8(const uint8_t* b, uint8_t* packed, int64_t k, int64_t n) __arm_streaming {
  int64_t width = 2 * svcntw();
  svbool_t half = svwhilelt_b8_s64(0, width);
  for (int64_t left = 0; left < n; left += width) {
    int64_t right = left + width < n ? left + width : n;
    for (int64_t p = 0; p < k; p += 4, packed += 4 * width) {
#define ROW(i) svld1(svwhilelt_b8(left, p + i < k ? right : 0), b + (p + i) * n + left)
      svst4(half, packed, svcreate4(ROW(0), ROW(1), ROW(2), ROW(3)));
#undef ROW
    }
  }
}

// The operands' type picks the instruction: BFMOPA, FMOPA or SMOPA. A predicate has a bit for each narrow element.
#define WIDENING_KERNEL(name, type, bits)                                                                    \
  static void name(const type* panels_a, const type* panels_b, void* c, int64_t m, int64_t n, int64_t k)     \
      __arm_streaming __arm_out("za") {                                                                      \
    int64_t side = svcntw(), ways = 32 / bits, words = (k + ways - 1) / ways;                                \
    svbool_t all = svptrue_b8();                                                                             \
    for (int64_t top = 0; top < m; top += 2 * side)                                                          \
      for (int64_t left = 0; left < n; left += 2 * side) {                                                   \
        svbool_t rows0 = svwhilelt_b##bits(top * ways, m * ways);                                            \
        svbool_t rows1 = svwhilelt_b##bits((top + side) * ways, m * ways);                                   \
        svbool_t columns0 = svwhilelt_b##bits(left * ways, n * ways);                                        \
        svbool_t columns1 = svwhilelt_b##bits((left + side) * ways, n * ways);                               \
        const type *from_a = panels_a + top * words * ways, *from_b = panels_b + left * words * ways;        \
        svzero_za();                                                                                         \
        for (int64_t word = 0; word < words; word++, from_a += 2 * side * ways, from_b += 2 * side * ways) { \
          __auto_type a0 = svld1(all, from_a);                                                               \
          __auto_type a1 = svld1_vnum(all, from_a, 1);                                                       \
          __auto_type b0 = svld1(all, from_b);                                                               \
          __auto_type b1 = svld1_vnum(all, from_b, 1);                                                       \
          MULTIPLY_2X2(a0, a1, b0, b1);                                                                      \
        }                                                                                                    \
        store_2x2(c, m, n, top, left);                                                                       \
      }                                                                                                      \
  }

WIDENING_KERNEL(multiply_bf16, bfloat16_t, 16)
WIDENING_KERNEL(multiply_f16, float16_t, 16)
WIDENING_KERNEL(multiply_int8, int8_t, 8)

__arm_locally_streaming __arm_new("za")
void gemm_2x2_bf16(const bfloat16_t* a, const bfloat16_t* b, float* c, int64_t m, int64_t n, int64_t k,
                   float* panels_a, float* panels_b) {
  pack_a(a, (uint32_t*)panels_a, m, 2 * k, 2);
  pack_b_16((const uint16_t*)b, (uint16_t*)panels_b, k, n);
  multiply_bf16((bfloat16_t*)panels_a, (bfloat16_t*)panels_b, c, m, n, k);
}

__arm_locally_streaming __arm_new("za")
void gemm_2x2_f16(const float16_t* a, const float16_t* b, float* c, int64_t m, int64_t n, int64_t k,
                  float* panels_a, float* panels_b) {
  pack_a(a, (uint32_t*)panels_a, m, 2 * k, 2);
  pack_b_16((const uint16_t*)b, (uint16_t*)panels_b, k, n);
  multiply_f16((float16_t*)panels_a, (float16_t*)panels_b, c, m, n, k);
}

__arm_locally_streaming __arm_new("za")
void gemm_2x2_int8(const int8_t* a, const int8_t* b, int32_t* c, int64_t m, int64_t n, int64_t k,
                   float* panels_a, float* panels_b) {
  pack_a(a, (uint32_t*)panels_a, m, k, 2);
  pack_b_8((const uint8_t*)b, (uint8_t*)panels_b, k, n);
  multiply_int8((int8_t*)panels_a, (int8_t*)panels_b, c, m, n, k);
}
