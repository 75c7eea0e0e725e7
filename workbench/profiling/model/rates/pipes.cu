// The arithmetic pipes. In one chain each instruction waits for the one before, which shows the latency.
// Many chains in many warps leave nothing to wait for but the pipe, which shows its rate.
#include "timer.cuh"

// An instruction writes %0, and reads the chain's last result as %1 and a constant as %2. Two registers take turns,
// because the assembler would merge x + a + a into one addition. Odd chains run OTHER, to see who shares a pipe.
#define STEP(TEXT, to, from) asm volatile(TEXT : "+" REGISTER(to) : REGISTER(from), REGISTER(constant))

__global__ void pipe(Stamp* stamps, int rounds, const Value* data, Value constant) {
    Value x[CHAINS], y[CHAINS];
    const Value* mine = data + 2 * CHAINS * threadIdx.x;
    UNROLLED(c, CHAINS) x[c] = mine[2 * c], y[c] = mine[2 * c + 1];
    Timer timer;
    EACH_ROUND {
        UNROLLED(step, LENGTH / CHAINS / 2) {
            UNROLLED(c, CHAINS) if (c % 2) STEP(OTHER, x[c], y[c]); else STEP(INSTRUCTION, x[c], y[c]);
            UNROLLED(c, CHAINS) if (c % 2) STEP(OTHER, y[c], x[c]); else STEP(INSTRUCTION, y[c], x[c]);
        }
    }
    Value result = 0;
    UNROLLED(c, CHAINS) result ^= x[c] ^ y[c];
    timer.stop(stamps, result);
}

// Each multiply-add reads three registers that the one before did not. The register file has two banks, with a port each.
__global__ void three_registers(Stamp* stamps, int rounds, const float* data, Value) {
    float x[8], y[8], z[8], result = 0;
    UNROLLED(c, 8) x[c] = data[threadIdx.x + c], y[c] = data[threadIdx.x + 8 + c], z[c] = data[threadIdx.x + 16 + c];
    Timer timer;
    EACH_ROUND UNROLLED(i, LENGTH)
        asm volatile("fma.rn.f32 %0, %0, %1, %2;" : "+f"(x[i % 8]) : "f"(y[i % 8]), "f"(z[i % 8]));
    UNROLLED(c, 8) result += x[c];
    timer.stop(stamps, __float_as_uint(result));
}
