// A consumer warp says that it has read a turn's stage.
__device__ void release(u32 turn) {
    // region: producer_consumers
    if (lane_index() == 0) mbarrier_arrive(empty_of(turn));
    // endregion
}
