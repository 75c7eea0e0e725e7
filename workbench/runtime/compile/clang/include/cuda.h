// Of the driver's header, a kernel needs only the tensor map.
#pragma once
#include <stdint.h>

typedef struct alignas(64) CUtensorMap_st {
    uint64_t opaque[16];
} CUtensorMap;
