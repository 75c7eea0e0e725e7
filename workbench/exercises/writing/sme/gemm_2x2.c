#include <arm_sme.h>

// C = A B, where `c` is m x n and `b` is k x n. `a` comes transposed, as k x m, so that A's columns are vectors.
__arm_locally_streaming __arm_new("za")
void gemm_2x2(float* c, const float* a, const float* b, int64_t m, int64_t n, int64_t k) {
  int64_t side = svcntw();
  for (int64_t top = 0; top < m; top += 2 * side)
    for (int64_t left = 0; left < n; left += 2 * side) {
      // Make the block of `c` at (top, left) in four tiles, and store what lies inside `c`.
      // region: gemm_2x2
      svbool_t rows0 = svwhilelt_b32(top, m), rows1 = svwhilelt_b32(top + side, m);
      svbool_t columns0 = svwhilelt_b32(left, n), columns1 = svwhilelt_b32(left + side, n);
      svzero_za();
      for (int64_t p = 0; p < k; p++) {
        svfloat32_t a0 = svld1(rows0, a + p * m + top), a1 = svld1(rows1, a + p * m + top + side);
        svfloat32_t b0 = svld1(columns0, b + p * n + left), b1 = svld1(columns1, b + p * n + left + side);
        svmopa_za32_m(0, rows0, columns0, a0, b0);
        svmopa_za32_m(1, rows0, columns1, a0, b1);
        svmopa_za32_m(2, rows1, columns0, a1, b0);
        svmopa_za32_m(3, rows1, columns1, a1, b1);
      }
      for (int64_t i = 0; i < side && top + i < m; i++) {
        float* row = c + (top + i) * n + left;
        svst1_hor_za32(0, i, columns0, row);
        svst1_hor_za32(1, i, columns1, row + side);
        if (top + side + i >= m) continue;
        svst1_hor_za32(2, i, columns0, row + side * n);
        svst1_hor_za32(3, i, columns1, row + side * n + side);
      }
      // endregion
    }
}
