// C = A B in float32 on ordinary SVE. A block of 4 rows by 4 vectors stays in 16 registers. Nothing is packed.
#include <arm_sve.h>

#define SVE __attribute__((target("sve")))

// Adds `scale` times four vectors of B to one row of the block.
SVE static svfloat32x4_t sve_add_row(svfloat32x4_t sums, svfloat32x4_t b, float scale) {
#define SUM(i) svmla_x(svptrue_b32(), svget4(sums, i), svget4(b, i), scale)
  return svcreate4(SUM(0), SUM(1), SUM(2), SUM(3));
#undef SUM
}

// Predicates cut off the columns past n.
#define INSIDE(i) svwhilelt_b32(left + i * (int64_t)svcntw(), n)

SVE static svfloat32x4_t sve_load_row(const float* row, int64_t left, int64_t n) {
#define LOAD(i) svld1_vnum(INSIDE(i), row + left, i)
  return svcreate4(LOAD(0), LOAD(1), LOAD(2), LOAD(3));
#undef LOAD
}

SVE static void sve_store_row(float* row, int64_t left, int64_t n, svfloat32x4_t sums) {
#define STORE(i) svst1_vnum(INSIDE(i), row + left, i, svget4(sums, i))
  STORE(0), STORE(1), STORE(2), STORE(3);
#undef STORE
}

SVE void gemm_sve(const float* a, const float* b, float* c, int64_t m, int64_t n, int64_t k) {
  for (int64_t i0 = 0; i0 < m; i0 += 4) {
    // Rows past m repeat the last one, and so write its values again.
    int64_t i1 = i0 + 1 < m ? i0 + 1 : i0, i2 = i0 + 2 < m ? i0 + 2 : i1, i3 = i0 + 3 < m ? i0 + 3 : i2;
    for (int64_t left = 0; left < n; left += 4 * svcntw()) {
      svfloat32_t zero = svdup_f32(0);
      svfloat32x4_t row0 = svcreate4(zero, zero, zero, zero), row1 = row0, row2 = row0, row3 = row0;
      // region: sve
      // An outer product by hand: each row of the block gains one element of A times a row of B.
      for (int64_t p = 0; p < k; p++) {
        svfloat32x4_t from_b = sve_load_row(b + p * n, left, n);
        row0 = sve_add_row(row0, from_b, a[i0 * k + p]);
        row1 = sve_add_row(row1, from_b, a[i1 * k + p]);
        row2 = sve_add_row(row2, from_b, a[i2 * k + p]);
        row3 = sve_add_row(row3, from_b, a[i3 * k + p]);
      }
      // endregion
      sve_store_row(c + i0 * n, left, n, row0);
      sve_store_row(c + i1 * n, left, n, row1);
      sve_store_row(c + i2 * n, left, n, row2);
      sve_store_row(c + i3 * n, left, n, row3);
    }
  }
}
