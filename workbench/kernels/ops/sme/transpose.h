#include <arm_sme.h>

// region: transpose
// out = in^T, for m x n elements of 4 bytes. Rows go into a tile, and columns come out of it.
__arm_locally_streaming __arm_new("za")
void transpose(const uint32_t* in, uint32_t* out, int64_t m, int64_t n) {
  int64_t side = svcntw();
  for (int64_t top = 0; top < m; top += side)
    for (int64_t left = 0; left < n; left += side) {
      svbool_t rows = svwhilelt_b32(top, m), columns = svwhilelt_b32(left, n);
      for (int64_t i = 0; i < side && top + i < m; i++) svld1_hor_za32(0, i, columns, in + (top + i) * n + left);
      for (int64_t j = 0; j < side && left + j < n; j++) svst1_ver_za32(0, j, rows, out + (left + j) * m + top);
    }
}
// endregion
