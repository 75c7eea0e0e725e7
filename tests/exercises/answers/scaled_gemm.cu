int g = threadIdx.x / 4, t = threadIdx.x % 4;  // Rows outside are zeros, and the last step comes first.
for (int s = k / 64 - 1; s >= 0; --s) {
    auto word = [&](const u32* x, int row, int rows, int w) { return row < rows ? x[row * k / 8 + 8 * s + w] : 0u; };
    auto scale = [&](const u16* x, int row, int rows) { return row < rows ? u32(x[row * k / 64 + s]) : 0x7f7fu; };
    u32 x[] = {word(a, top + g, m, t), word(a, top + g + 8, m, t), word(a, top + g, m, t + 4), word(a, top + g + 8, m, t + 4)};
    u32 y[] = {word(b, left + g, n, t), word(b, left + g, n, t + 4)};
    sm120::mma<mxf4, e2m1, e2m1>(accum, x, y, {scale(a_scales, top + g + 8 * (t & 1), m), 0, 0}, {scale(b_scales, left + g, n), 0, 0});
}
