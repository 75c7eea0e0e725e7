// Behind the stages, each consumer warp has two buffers for the result. A buffer is one box of `c`: 16 x 64, swizzled.
constexpr int BUFFER_BYTES = 16 * 128, SHARED_BYTES = STAGES * STAGE_BYTES + CONSUMER_WARPS * 2 * BUFFER_BYTES;

// A warp sends its 16 rows of accumulators to (top, left) of `c`, through its buffers. TMA drops what lies outside.
__device__ void send_accum(const TensorMap& c, const float (&accum)[TILE_N / 2], int top, int left) {
    u32 buffers = dynamic_shared() + STAGES * STAGE_BYTES + warp_index() * 2 * BUFFER_BYTES;
    // region: tma_epilogue
    static_assert(TILE_N % 128 == 0, "a tile must end in the second buffer, since the next one begins in the first");
    int lane = lane_index();
#pragma unroll
    for (int box = 0; box < TILE_N / 64; ++box) {
        u32 buffer = buffers + box % 2 * BUFFER_BYTES;
        if (lane == 0) tma_store_wait<1>();  // the store before the last has read this buffer
        __syncwarp();
#pragma unroll
        for (int piece = 0; piece < 4; ++piece) {  // 16 columns each
            const float* d = accum + 32 * box + 8 * piece;
            u32 pairs[4] = {pack<bf16>(d[0], d[1]), pack<bf16>(d[2], d[3]), pack<bf16>(d[4], d[5]),
                            pack<bf16>(d[6], d[7])};
            stmatrix_x4(buffer + swizzle<128>(lane % 16 * 128 + 32 * piece + lane / 16 * 16), pairs);
        }
        fence_proxy_async();
        __syncwarp();
        if (lane == 0) {
            tma_store(c, left + 64 * box, top, buffer);
            tma_store_commit();
        }
    }
    // endregion
}
