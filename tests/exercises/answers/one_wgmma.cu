return 0x4000004000000000ull | start >> 4;
// ----
wgmma_fence();
wgmma<bf16>(accum, describe(shared_address(a_tile)) + 2 * slice, describe(shared_address(b_tile)) + 2 * slice, false);
wgmma_commit();
wgmma_wait<0>();
fence_operands(accum);
