// All the Arm kernels, as one binary. None knows the vector length until it runs.
// Matrices are row-major and dense: A is m x k, B is k x n, and C is m x n.
#include "outer_product.h"
#include "tiles.h"
#include "transpose.h"
#include "gemm_neon.h"
#include "gemm_sve.h"
#include "gemm_sme.h"
#include "gemm_widening.h"
#include "dispatch.h"
