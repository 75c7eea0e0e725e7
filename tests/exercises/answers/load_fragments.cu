for (int i = 0; i < 4; ++i)
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                 : "=r"(fragment[i]) : "r"(address_of(tile, row + i % 2 * 8 + threadIdx.x % 8, k + i / 2 * 8)));
// ----
for (int k = 0; k < 64; k += 16) {
    u32 f[4];
    load_fragment(f, shared_address(a_tile), 0, k);
    reinterpret_cast<uint4*>(out)[4 * threadIdx.x + k / 16] = {f[0], f[1], f[2], f[3]};
}
