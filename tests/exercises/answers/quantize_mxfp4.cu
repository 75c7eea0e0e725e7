// THREADS = 64
float value = x[i];
float largest = __uint_as_float(__reduce_max_sync(~0u, __float_as_uint(fabsf(value))));
int e = largest > 0 ? max(ilogbf(largest) - 2, -127) : -127;
u32 code = encode<e2m1>(ldexpf(value, -e)), other = __shfl_xor_sync(~0u, code, 1);
if (i & 1) codes[i >> 1] = 16 * code + other;
if (i % 32 == 31) scales[i >> 5] = e + 127;
