#include <arm_sme.h>

// region: outer-product
// c = a * b^T, for m and n of at most svcntw(): the floats in one vector.
__arm_locally_streaming __arm_new("za")  // Turn on streaming mode and a zeroed ZA, for this function alone.
void outer_product(const float* a, const float* b, float* c, int64_t m, int64_t n) {
  // A predicate turns each lane on or off. These keep the first m lanes, and the first n.
  svbool_t rows = svwhilelt_b32_s64(0, m), columns = svwhilelt_b32_s64(0, n);

  // One instruction: tile 0 [i][j] += a[i] * b[j].
  svmopa_za32_m(0, rows, columns, svld1(rows, a), svld1(columns, b));

  // Row i of the tile is its horizontal slice i.
  for (int64_t i = 0; i < m; i++) svst1_hor_za32(0, i, columns, c + i * n);
}
// endregion
