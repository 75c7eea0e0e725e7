// One thread starts to load a step of the tile at (top, left). The bytes count on the barrier `full`.
__device__ void load_stage(u32 stage, u32 full, const TensorMap& a, const TensorMap& b, int top, int left, int step) {
    mbarrier_arrive_expect(full, STAGE_BYTES);
    tma_load(stage, a, 64 * step, top, full);
    tma_load(stage + A_BYTES, b, 64 * step, left, full);
}
