#include "../parts/hopper.cuh"

// The last warp is the producer. The warps before it are the consumers.
constexpr int TILE_M = 128, TILE_N = 256, STAGES = 4, CONSUMER_WARPS = TILE_M / 16, THREADS = 32 * CONSUMER_WARPS + 32;

#include "../parts/multiply_stage.cuh"

#include "../parts/ring.cuh"
