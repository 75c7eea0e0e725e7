// __nv_bfloat16 and __nv_bfloat162. As with NVIDIA's header, __half comes too.
#pragma once
#include "cuda_fp16.h"

#define __ONE __nv_bfloat16
#define __PAIR __nv_bfloat162
#define __PTX "bf16"
#define __NAME(before, after) before##bfloat16##after
#define __IS_BFLOAT16 1
#include "half.inc"

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
__BUILT_IN nv_bfloat162 __bfloat162bfloat162(nv_bfloat16 x) { return {x, x}; }
