// mma.sync. Each of the CHAINS accumulators is a chain, since a product adds to the one before.
#include "timer.cuh"

// INSTRUCTION takes what it needs of %0-%3 (sums), %4-%7 (A), %8-%11 (B) and %12 (a sparse A's metadata).
#define FOUR(as, x) as REGISTER(x[0]), as REGISTER(x[1]), as REGISTER(x[2]), as REGISTER(x[3])

__global__ void mma(Stamp* stamps, int rounds, const Value* data) {
    Value sums[CHAINS][4] = {}, a[CHAINS][4], b[2][4];
    UNROLLED(i, 4) {
        UNROLLED(c, 2) b[c][i] = data[(4 * c + i) * blockDim.x + threadIdx.x];
        UNROLLED(c, CHAINS) a[c][i] = data[(4 * c + i + 8) * blockDim.x + threadIdx.x];
    }
    float others[8];  // BETWEEN other instructions follow each product, to see how many issue slots it takes
    UNROLLED(i, BETWEEN) others[i] = threadIdx.x + i;
    Timer timer;
    EACH_ROUND UNROLLED(step, 64 / CHAINS) UNROLLED(c, CHAINS) {
        asm volatile(INSTRUCTION : FOUR("+", sums[c]) : FOUR("", a[c]), FOUR("", b[step % 2]), "r"(0x44444444));
        UNROLLED(i, BETWEEN) asm volatile("fma.rn.f32 %0, %0, %0, 0fBFF33333;" : "+f"(others[i]));
    }
    Value result = 0;
    UNROLLED(i, BETWEEN) result ^= __float_as_uint(others[i]);
    UNROLLED(c, CHAINS) UNROLLED(i, 4) result ^= sums[c][i];
    timer.stop(stamps, result);
}
