// The same products on any 64-bit Arm processor: each takes the best kernel that this one can run.
#include "processor.h"

// region: dispatch
void gemm(const float* a, const float* b, float* c, int64_t m, int64_t n, int64_t k,
          float* panels_a, float* panels_b) {
  if (processor_features & HAS_SME2)
    gemm_sme2(a, b, c, m, n, k, panels_a, panels_b);
  else if (processor_features & HAS_SME)
    gemm_2x2(a, b, c, m, n, k, panels_a, panels_b);
  else if (processor_features & HAS_SVE)
    gemm_sve(a, b, c, m, n, k);
  else
    gemm_neon(a, b, c, m, n, k);
}
// endregion

// Without SME, 16-bit floats are widened first, which loses nothing.
void gemm_bf16(const bfloat16_t* a, const bfloat16_t* b, float* c, int64_t m, int64_t n, int64_t k,
               float* panels_a, float* panels_b) {
  if (processor_features & HAS_SME) return gemm_2x2_bf16(a, b, c, m, n, k, panels_a, panels_b);
  for (int64_t i = 0; i < m * k; i++) panels_a[i] = a[i];
  for (int64_t i = 0; i < k * n; i++) panels_b[i] = b[i];
  gemm(panels_a, panels_b, c, m, n, k, 0, 0);
}

void gemm_f16(const float16_t* a, const float16_t* b, float* c, int64_t m, int64_t n, int64_t k,
              float* panels_a, float* panels_b) {
  if (processor_features & HAS_SME) return gemm_2x2_f16(a, b, c, m, n, k, panels_a, panels_b);
  for (int64_t i = 0; i < m * k; i++) panels_a[i] = a[i];
  for (int64_t i = 0; i < k * n; i++) panels_b[i] = b[i];
  gemm(panels_a, panels_b, c, m, n, k, 0, 0);
}

void gemm_int8(const int8_t* a, const int8_t* b, int32_t* c, int64_t m, int64_t n, int64_t k,
               float* panels_a, float* panels_b) {
  if (processor_features & HAS_SME) return gemm_2x2_int8(a, b, c, m, n, k, panels_a, panels_b);
  // The compiler turns the loops over j into NEON. Unsigned sums wrap round, as SMOPA's do.
  for (int64_t i = 0; i < m; i++) {
    uint32_t* row = (uint32_t*)c + i * n;
    for (int64_t j = 0; j < n; j++) row[j] = 0;
    for (int64_t p = 0; p < k; p++)
      for (int64_t j = 0; j < n; j++) row[j] += a[i * k + p] * b[p * n + j];
  }
}
