// One instruction at a time, always with selector 0: lanes 2 and 3 of a quad repeat what lanes 0 and 1 give.
int g = lane_index() / 4, t = lane_index() % 4;
for (int at = 0; at < k; at += 32) {
    const u32 *upper = a + ((top + g) * k + at) / 4 + t, *lower = upper + 2 * k;
    const u32* row = b + ((left + g) * k + at) / 2 + t;
    const u16* mine = codes + ((top + g) * k + at) / 16 + t % 2;
    u32 from_a[4] = {upper[0], lower[0], upper[4], lower[4]}, from_b[4] = {row[0], row[4], row[8], row[12]};
    mma_sparse<bf16, 0>(accum, from_a, from_b, mine[0] + 65536u * mine[k / 2]);
}
