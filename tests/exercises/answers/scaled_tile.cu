int g = threadIdx.x >> 2, t = threadIdx.x & 3;  // Other lanes and bytes supply the scales.
u32 x[] = {a[8 * g + t], a[8 * g + 64 + t], a[8 * g + 4 + t], a[8 * g + 68 + t]}, y[] = {b[8 * g + t], b[8 * g + 4 + t]};
u32 sfa = t < 2 ? 0 : a_scales[g + 8 * (t - 2)] << 16, sfb = t == 3 ? b_scales[g] : 0;
sm120::mma<mxf4, e2m1, e2m1>(accum, x, y, {sfa, 2, 1}, {sfb, 0, 3});
