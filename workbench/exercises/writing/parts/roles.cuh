// The producer's thread loads every step of the tile at (top, left). It moves `turn` on by one for each.
__device__ void produce(u32& turn, const TensorMap& a, const TensorMap& b, int top, int left, int steps) {
    // region: producer_consumers
    for (int step = 0; step < steps; ++step, ++turn) {
        mbarrier_wait(empty_of(turn), turn / STAGES % 2 ^ 1);  // on the first lap this returns at once
        load_stage(stage_of(turn), full_of(turn), a, b, top, left, step);
    }
    // endregion
}

// A consumer multiplies every step of a tile, and moves its own `turn` on likewise. Afterwards `accum` can be read.
__device__ void consume(u32& turn, float (&accum)[TILE_N / 2], int steps) {
    // region: producer_consumers
    for (int step = 0; step < steps; ++step, ++turn) {
        mbarrier_wait(full_of(turn), turn / STAGES % 2);
        multiply_stage(accum, stage_of(turn));
        wgmma_wait<1>();  // this step's group runs on, and the previous step's is done
        if (step > 0) release(turn - 1);
    }
    wgmma_wait<0>();
    fence_operands(accum);
    release(turn - 1);
    // endregion
}
