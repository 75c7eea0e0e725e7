#include <arm_sme.h>

// c[i][j] = a[i] * b[j]. `c` is m x n, and may be larger than a tile.
__arm_locally_streaming __arm_new("za")
void outer_product(float* c, const float* a, const float* b, int64_t m, int64_t n) {
  int64_t side = svcntw();
  for (int64_t top = 0; top < m; top += side)
    for (int64_t left = 0; left < n; left += side) {
      // Make the block of `c` at (top, left) in a tile, and store those of its rows that lie inside `c`.
      // region: outer_product
      svbool_t rows = svwhilelt_b32(top, m), columns = svwhilelt_b32(left, n);
      svzero_za();
      svmopa_za32_m(0, rows, columns, svld1(rows, a + top), svld1(columns, b + left));
      for (int64_t i = 0; i < side && top + i < m; i++)
        svst1_hor_za32(0, i, columns, c + (top + i) * n + left);
      // endregion
    }
}
