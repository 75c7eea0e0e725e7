// __half and __half2.
#pragma once

#define __ONE __half
#define __PAIR __half2
#define __PTX "f16"
#define __NAME(before, after) before##half##after
#define __IS_BFLOAT16 0
#include "half.inc"

using half = __half;
using half2 = __half2;
__BUILT_IN half2 __half2half2(half x) { return {x, x}; }
