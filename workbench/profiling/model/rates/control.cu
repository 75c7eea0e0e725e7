// Branches, barriers and fences that every card has.
#include "timer.cuh"

// Nothing but the loop: an addition, a comparison and a taken branch, beside one multiply-add.
__global__ void branch(Stamp* stamps, int rounds, const float* data) {
    float x = data[threadIdx.x];
    Timer timer;
    EACH_ROUND x = x * x - 1.9f;
    timer.stop(stamps, __float_as_uint(x));
}

// The first `lanes` of a warp take one path and the rest another. Each is 32 dependent instructions long.
__global__ void diverge(Stamp* stamps, int rounds, const float* data, int lanes) {
    float x = data[threadIdx.x];
    Timer timer;
    EACH_ROUND {
        if ((threadIdx.x + round) % 32 < lanes) {
            UNROLLED(i, 32) x = x * x - 1.9f;
        } else {
            UNROLLED(i, 32) x = x * x;
        }
        __syncwarp();
    }
    timer.stop(stamps, __float_as_uint(x));
}

// A loop of LENGTH independent instructions, which may not fit the caches of code.
template <int LENGTH> __global__ void long_loop(Stamp* stamps, int rounds, const float* data) {
    float x[8], result = 0;
    UNROLLED(c, 8) x[c] = data[threadIdx.x + c];
    Timer timer;
    EACH_ROUND UNROLLED(i, LENGTH / 8) UNROLLED(c, 8) asm volatile("fma.rn.f32 %0, %0, %0, -1.9;" : "+f"(x[c]));
    UNROLLED(c, 8) result += x[c];
    timer.stop(stamps, __float_as_uint(result));
}

// The first `lanes` of a warp divide zero, which the fast path of a division cannot.
__global__ void divide(Stamp* stamps, int rounds, const float*, int lanes, u32 zero) {
    float x = threadIdx.x < lanes ? 0 : 1.5f, y = threadIdx.x + 3;
    Timer timer;
    EACH_ROUND UNROLLED(i, 8) y = __uint_as_float(__float_as_uint(y) + (__float_as_uint(x / y) & zero));
    timer.stop(stamps, __float_as_uint(y));
}

// Each lane finds the others that have its value. A warp has so many different `values`.
__global__ void match(Stamp* stamps, int rounds, const u32*, u32 values, u32 zero) {
    u32 mine = threadIdx.x % values, result = 0;
    Timer timer;
    EACH_ROUND {
        UNROLLED(i, 16) result ^= __match_any_sync(~0u, mine + i);
        mine += zero;
    }
    timer.stop(stamps, result);
}

__global__ void syncthreads(Stamp* stamps, int rounds, const u32*) {
    Timer timer;
    EACH_ROUND UNROLLED(i, 16) __syncthreads();
    timer.stop(stamps);
}

// A fence waits for the store before it.
__global__ void threadfence(Stamp* stamps, int rounds, volatile u32* data) {
    Timer timer;
    EACH_ROUND {
        data[threadIdx.x] = round;
        __threadfence();
    }
    timer.stop(stamps);
}
