// C = A B in float32 on ZA, three ways. `panels_a` and `panels_b` are room for the packed operands.
#pragma once

#include "panels.h"

__arm_locally_streaming __arm_new("za")
void gemm_one_tile(const float* a, const float* b, float* c, int64_t m, int64_t n, int64_t k,
                   float* panels_a, float* panels_b) {
  pack_a(a, (uint32_t*)panels_a, m, 4 * k, 1);
  pack_b(b, panels_b, k, n, 1);
  // region: one-tile
  int64_t side = svcntw();
  svbool_t all = svptrue_b32();
  for (int64_t top = 0; top < m; top += side)
    for (int64_t left = 0; left < n; left += side) {
      // The predicates keep the rows and columns that lie inside C.
      svbool_t rows = svwhilelt_b32(top, m), columns = svwhilelt_b32(left, n);
      const float *from_a = panels_a + top * k, *from_b = panels_b + left * k;

      // One outer product for each k: a column of A times a row of B.
      svzero_za();
      for (int64_t p = 0; p < k; p++, from_a += side, from_b += side)
        svmopa_za32_m(0, rows, columns, svld1(all, from_a), svld1(all, from_b));

      for (int64_t i = 0; i < side && top + i < m; i++) svst1_hor_za32(0, i, columns, c + (top + i) * n + left);
    }
  // endregion
}

// region: 2x2
// Two vectors of A and two of B make four outer products, one for each tile.
#define MULTIPLY_2X2(a0, a1, b0, b1)         \
  svmopa_za32_m(0, rows0, columns0, a0, b0); \
  svmopa_za32_m(1, rows0, columns1, a0, b1); \
  svmopa_za32_m(2, rows1, columns0, a1, b0); \
  svmopa_za32_m(3, rows1, columns1, a1, b1)
// endregion

__arm_locally_streaming __arm_new("za")
void gemm_2x2(const float* a, const float* b, float* c, int64_t m, int64_t n, int64_t k,
              float* panels_a, float* panels_b) {
  pack_a(a, (uint32_t*)panels_a, m, 4 * k, 2);
  pack_b(b, panels_b, k, n, 2);
  int64_t side = svcntw();
  svbool_t all = svptrue_b32();
  for (int64_t top = 0; top < m; top += 2 * side)
    for (int64_t left = 0; left < n; left += 2 * side) {
      svbool_t rows0 = svwhilelt_b32(top, m), rows1 = svwhilelt_b32(top + side, m);
      svbool_t columns0 = svwhilelt_b32(left, n), columns1 = svwhilelt_b32(left + side, n);
      const float *from_a = panels_a + top * k, *from_b = panels_b + left * k;
      // region: 2x2
      svzero_za();
      for (int64_t p = 0; p < k; p++, from_a += 2 * side, from_b += 2 * side) {
        svfloat32_t a0 = svld1(all, from_a), a1 = svld1_vnum(all, from_a, 1);
        svfloat32_t b0 = svld1(all, from_b), b1 = svld1_vnum(all, from_b, 1);
        MULTIPLY_2X2(a0, a1, b0, b1);
      }
      store_2x2(c, m, n, top, left);
      // endregion
    }
}

__attribute__((target("sme2"))) __arm_locally_streaming __arm_new("za")
void gemm_sme2(const float* a, const float* b, float* c, int64_t m, int64_t n, int64_t k,
               float* panels_a, float* panels_b) {
  pack_a(a, (uint32_t*)panels_a, m, 4 * k, 2);
  pack_b(b, panels_b, k, n, 2);
  int64_t side = svcntw();
  for (int64_t top = 0; top < m; top += 2 * side)
    for (int64_t left = 0; left < n; left += 2 * side) {
      svbool_t rows0 = svwhilelt_b32(top, m), rows1 = svwhilelt_b32(top + side, m);
      svbool_t columns0 = svwhilelt_b32(left, n), columns1 = svwhilelt_b32(left + side, n);
      const float *from_a = panels_a + top * k, *from_b = panels_b + left * k;
      svzero_za();
      // region: sme2
      // One load fills four registers: two values of k. Its predicate is a count of lanes, not a mask.
      svcount_t all = svptrue_c32();
      for (int64_t pairs = k / 2; pairs > 0; pairs--, from_a += 4 * side, from_b += 4 * side) {
        svfloat32x4_t x = svld1_x4(all, from_a), y = svld1_x4(all, from_b);
        MULTIPLY_2X2(svget4(x, 0), svget4(x, 1), svget4(y, 0), svget4(y, 1));
        MULTIPLY_2X2(svget4(x, 2), svget4(x, 3), svget4(y, 2), svget4(y, 3));
      }
      if (k % 2) {
        svfloat32x2_t x = svld1_x2(all, from_a), y = svld1_x2(all, from_b);
        MULTIPLY_2X2(svget2(x, 0), svget2(x, 1), svget2(y, 0), svget2(y, 1));
      }
      // endregion
      store_2x2(c, m, n, top, left);
    }
}
