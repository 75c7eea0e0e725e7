// Two transposes for the CPU. They do the same loads and stores, in a different order.
// Both matrices are n x n, and their rows start `pitch` elements apart.

// region: plain
void transpose_plain(const float* in, float* out, long n, long pitch) {
    for (long row = 0; row < n; row++)
        for (long col = 0; col < n; col++)
            out[col * pitch + row] = in[row * pitch + col];  // each store is a whole row after the last
}
// endregion

// region: tiled
void transpose_tiled(const float* in, float* out, long n, long pitch, long tile) {
    for (long top = 0; top < n; top += tile)
        for (long left = 0; left < n; left += tile)
            // Finish one tile while its cache lines are still in the cache.
            for (long row = top; row < top + tile && row < n; row++)
                for (long col = left; col < left + tile && col < n; col++)
                    out[col * pitch + row] = in[row * pitch + col];
}
// endregion
