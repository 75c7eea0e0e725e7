#pragma once

extern __device__ int calls;
__device__ int offset(int x);
void announce();
