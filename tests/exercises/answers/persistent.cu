// TILE_N = 128, STAGES = 5
int each = ceil_div(down * across, gridDim.x), first = each * blockIdx.x, end = min(first + each, down * across);
u32 turn = 0;
if (threadIdx.x == 32 * CONSUMER_WARPS)
    for (int i = first; i < end; ++i) produce(turn, a, b, i / across * TILE_M, i % across * TILE_N, steps);
if (warp < CONSUMER_WARPS)
    for (int i = first; i < end; ++i) {
        float accum[TILE_N / 2] = {};
        consume(turn, accum, steps);
        store_accum(c, accum, i / across * TILE_M + 16 * warp, i % across * TILE_N, m, n);
    }
