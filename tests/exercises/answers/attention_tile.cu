for (int r = 0; r < 2; ++r) {  // In base 2, with O normalised after every step.
    float most = row_max[r], sum = 0;
    for (int i = 2 * r; i < 32; i += i % 2 ? 3 : 1) most = fmaxf(most, acc_s[i] *= 1.442695f / 8);
    most = quad_max(most);
    for (int i = 2 * r; i < 32; i += i % 2 ? 3 : 1) sum += acc_s[i] = exp2f(acc_s[i] - most);
    float old = row_sum[r] * exp2f(row_max[r] - most);
    row_max[r] = most, row_sum[r] = old + quad_sum(sum);
    for (int i = 2 * r; i < 32; i += i % 2 ? 3 : 1) acc_o[i] *= old / row_sum[r], acc_s[i] /= row_sum[r];
}
// ----
for (int i = 0; i < 4; ++i) {
    const float* s = acc_s + 8 * i;
    u32 p[] = {pack<bf16>(s[0], s[1]), pack<bf16>(s[2], s[3]), pack<bf16>(s[4], s[5]), pack<bf16>(s[6], s[7])};
    fence_operands(acc_o);
    wgmma_fence();
    wgmma<bf16, Major::MN>(acc_o, p, describe(v_tile) + 128 * i, true);
    wgmma_commit();
    wgmma_wait<0>();
    fence_operands(acc_o);
}
// ----
