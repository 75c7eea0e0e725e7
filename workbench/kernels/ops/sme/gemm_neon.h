// C = A B in float32 on NEON, which every 64-bit Arm processor has. The block is SVE's: 4 rows by 4 vectors.
#include <arm_neon.h>

void gemm_neon(const float* a, const float* b, float* c, int64_t m, int64_t n, int64_t k) {
  int64_t whole = n / 16 * 16;
  for (int64_t top = 0; top < m; top += 4) {
    // Rows past m repeat the last one, and so write its values again.
    int64_t rows[4];
    for (int i = 0; i < 4; i++) rows[i] = top + i < m ? top + i : m - 1;

    for (int64_t left = 0; left < whole; left += 16) {
      float32x4_t sums[4][4] = {0};
      // region: neon
      for (int64_t p = 0; p < k; p++) {
        float32x4x4_t from_b = vld1q_f32_x4(b + p * n + left);
#pragma unroll
        for (int i = 0; i < 4; i++)
#pragma unroll
          for (int j = 0; j < 4; j++) sums[i][j] = vfmaq_n_f32(sums[i][j], from_b.val[j], a[rows[i] * k + p]);
      }
      // endregion
#pragma unroll
      for (int i = 0; i < 4; i++)
#pragma unroll
        for (int j = 0; j < 4; j++) vst1q_f32(c + rows[i] * n + left + 4 * j, sums[i][j]);
    }

    // NEON has no predicates, so the last columns need a loop of their own.
    for (int64_t j = whole; j < n; j++) {
      float sums[4] = {0};
      for (int64_t p = 0; p < k; p++)
        for (int i = 0; i < 4; i++) sums[i] = __builtin_fmaf(a[rows[i] * k + p], b[p * n + j], sums[i]);
      for (int i = 0; i < 4; i++) c[rows[i] * n + j] = sums[i];
    }
  }
}
