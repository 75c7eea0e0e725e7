for (int half = 0; half < 2; ++half) {  // The transposed product, over all 64 of the zero-padded K.
    float d[4] = {};
    for (int i = 0; i < 64; i += 16) {
        u32 x[4], y[4];
        load_fragment(x, shared_address(b_tile), 0, i);
        load_fragment(y, shared_address(a_tile), 0, i);
        mma_m16n8k16<bf16>(d, x, y[half], y[half + 2]);
    }
    for (int i = 0; i < 4; ++i) c[16 * (8 * half + accum_column(i)) + accum_row(i)] = d[i];
}
