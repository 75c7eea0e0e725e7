// Global memory when it is not one even stream: narrow pieces, bursts, atomics, and single lines.
#include "timer.cuh"

constexpr int DEPTH = 4;  // accesses of 16 bytes that a thread has in flight

template <bool WRITES> __device__ u32 touch(char* place, u32 value) {
    if (WRITES) return __stcg((uint4*)place, {value, value, value, value}), 0;
    uint4 x = __ldcg((uint4*)place);
    return x.x ^ x.y ^ x.z ^ x.w;
}

// A block takes a tile that is `width` bytes wide, of a matrix with rows of 16 KiB. The next has the tile beside it.
template <bool WRITES> __global__ void strips(Stamp* stamps, int rounds, char* data, u32 bytes, u32 width) {
    constexpr u32 PITCH = 16 << 10;
    u32 rows = 16 * blockDim.x / width, across = PITCH / width, result = 0;
    char* mine = data + 16 * threadIdx.x / width * PITCH + 16 * threadIdx.x % width;
    Turns tile(bytes / (DEPTH * rows * width));
    Timer timer;
    EACH_ROUND {
        char* first = mine + (tile.at / across * DEPTH * rows * PITCH + tile.at % across * width);
        UNROLLED(i, DEPTH) result ^= touch<WRITES>(first + i * rows * PITCH, round);
        tile.advance();
    }
    timer.stop(stamps, result);
}

// Pieces of `width` bytes, from all over the footprint in a scrambled order. Both sizes are powers of two.
template <bool WRITES> __global__ void scattered(Stamp* stamps, int rounds, char* data, u32 bytes, u32 width) {
    u32 pieces = 16 * blockDim.x / width, mine = 16 * threadIdx.x / width, last = bytes / width - 1, result = 0;
    data += 16 * threadIdx.x % width;
    Turns chunk(bytes / (DEPTH * pieces * width));
    Timer timer;
    EACH_ROUND {
        UNROLLED(i, DEPTH) {
            u32 piece = ((chunk.at * DEPTH + i) * pieces + mine) * 2654435761 & last;
            result ^= touch<WRITES>(data + ((piece ^ piece >> 11) * 2654435761 & last) * width, round);
        }
        chunk.advance();
    }
    timer.stop(stamps, result);
}

// A block moves 256 bytes a thread, and then computes for `pause` steps. Blocks start in step, but may drift.
template <bool WRITES> __global__ void bursts(Stamp* stamps, int rounds, char* data, u32 bytes, u32 pause) {
    u32 span = 16 * blockDim.x, x = 0;
    Turns chunk(bytes / (16 * span));
    Timer timer;
    EACH_ROUND {
        UNROLLED(i, 16) x ^= touch<WRITES>(data + (chunk.at * 16 + i) * span + 16 * threadIdx.x, x);
        __syncthreads();
#pragma unroll 16
        for (u32 step = 0; step < pause; ++step) x = x * x + 1;
        chunk.advance();
    }
    timer.stop(stamps, x);
}

// Each thread adds to a word that no other touches.
__global__ void add_along(Stamp* stamps, int rounds, float* data, u32 bytes) {
    Turns chunk(bytes / (8 * 4 * blockDim.x));
    Timer timer;
    EACH_ROUND {
        UNROLLED(i, 8) atomicAdd(data + (chunk.at * 8 + i) * blockDim.x + threadIdx.x, 1.0f);
        chunk.advance();
    }
    timer.stop(stamps);
}

// Each thread adds to words in place, one after another. With an `offset`, neighbouring warps share lines.
__global__ void __launch_bounds__(1024, 2) update(Stamp* stamps, int rounds, char* data, u32 bytes, u32 offset) {
    Turns chunk(bytes / (8 * 4 * blockDim.x) - 1);
    Timer timer;
    EACH_ROUND {
        u32* mine = (u32*)(data + offset) + chunk.at * 8 * blockDim.x + threadIdx.x;
#pragma unroll 1
        for (int i = 0; i < 8; ++i, mine += blockDim.x) *mine += 1;
        __syncthreads();
        chunk.advance();
    }
    timer.stop(stamps);
}

// Groups of `sharers` blocks read the same bytes. A group's blocks lie far apart in the grid, and so on the chip.
__global__ void read_together(Stamp* stamps, int rounds, char* data, u32 bytes, u32 sharers) {
    u32 span = 16 * blockDim.x, groups = (gridDim.x + sharers - 1) / sharers, chunk = blockIdx.x % groups, result = 0;
    Timer timer;
    EACH_ROUND {
        UNROLLED(i, DEPTH) result ^= touch<false>(data + (chunk * DEPTH + i) * span + 16 * threadIdx.x, 0);
        chunk = chunk + groups < bytes / (DEPTH * span) ? chunk + groups : blockIdx.x % groups;
    }
    timer.stop(stamps, result);
}

// One warp waits for `lines` lines from all over the footprint, and then asks for the next.
__global__ void wait_for_lines(Stamp* stamps, int rounds, const char* data, u32 bytes, u32 lines, u32 zero) {
    u32 state = blockIdx.x * 32 + threadIdx.x % lines, last = bytes / 128 - 1, x = 0;
    Timer timer;
    EACH_ROUND {
        state = state * 1664525 + 1013904223;
        x = __ldcg((const u32*)(data + (state >> 7 & last) * 128 + threadIdx.x * 4) + (x & zero));
    }
    timer.stop(stamps, x);
}
