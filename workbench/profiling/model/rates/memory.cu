// Global and local memory. `bytes` is the footprint, which decides whether L1, L2 or the memory itself answers.
#include "timer.cuh"

// One thread follows pointers that visit every 128-byte line once, in a scattered order.
// The block first reads the lines in that order, so the caches hold what they would after a whole lap.
template <bool SKIP_L1> __global__ void chase(Stamp* stamps, int rounds, u64* data, u32 bytes) {
    u32 lines = bytes / 128;
    auto line = [&](u64 i) { return data + i * 2654435761 % lines * 16; };  // a prime, so no line comes twice
    auto load = [](u64 address) {
        if (SKIP_L1) asm volatile("ld.global.cg.u64 %0, [%0];" : "+l"(address) :: "memory");
        else asm volatile("ld.global.ca.u64 %0, [%0];" : "+l"(address) :: "memory");
        return address;
    };
    for (u32 i = threadIdx.x; i < lines; i += blockDim.x) *line(i) = u64(line(i + 1));
    __syncthreads();
    u64 seen = 0, at = u64(data);
    for (u32 i = threadIdx.x; i < lines; i += blockDim.x) seen += load(u64(line(i)));
    Timer timer;
    if (threadIdx.x == 0) EACH_ROUND UNROLLED(i, 32) at = load(at);
    timer.stop(stamps, at + seen);
}

enum Action { READ_L1, READ, WRITE, COPY };

__device__ u32 fold(u32 x) { return x; }
__device__ u32 fold(uint4 x) { return x.x ^ x.y ^ x.z ^ x.w; }

// In a round a block takes one chunk: DEPTH accesses a thread, all in flight at once, `stride` elements apart.
template <Action ACTION, class T, int DEPTH>
__global__ void __launch_bounds__(1024, 1)
stream(Stamp* stamps, int rounds, T* data, u32 bytes, u32 stride, u32 sharers) {
    u32 span = blockDim.x * stride, result = 0;
    Turns chunk(bytes / (ACTION == COPY ? 2 : 1) / sizeof(T) / (DEPTH * span), sharers);
    T x[DEPTH];
    UNROLLED(i, DEPTH) x[i] = T{(threadIdx.x + i) * 2654435761};
    Timer timer;
    EACH_ROUND {
        T* at = data + (chunk.at * DEPTH * span + threadIdx.x * stride);
        if (ACTION == READ_L1) UNROLLED(i, DEPTH) x[i] = __ldca(at + i * span);
        if (ACTION == READ || ACTION == COPY) UNROLLED(i, DEPTH) x[i] = __ldcg(at + i * span);
        if (ACTION == COPY) at += chunk.count * DEPTH * span;
        UNROLLED(i, DEPTH) if (ACTION >= WRITE) at[i * span] = x[i]; else result ^= fold(x[i]);
        chunk.advance();
    }
    timer.stop(stamps, result);
}

// Loads that all hit L1, with nothing between them. A warp's lanes are STRIDE bytes apart.
template <int STRIDE> __global__ void l1_interval(Stamp* stamps, int rounds, const char* data, u32 zero) {
    const char* mine = data + threadIdx.x % 32 * STRIDE;
    u32 result = 0;
    Timer timer;
    EACH_ROUND {
        UNROLLED(i, 32) result ^= __ldca((const u32*)(mine + 512 * i));
        mine += zero;
    }
    timer.stop(stamps, result);
}

__constant__ u32 zeros[256];

// A warp's lanes read so many `addresses` of constant memory. In a CHAIN, each load needs the one before.
template <bool CHAIN> __global__ void constants(Stamp* stamps, int rounds, const u32*, u32 addresses, u32 zero) {
    u32 mine = threadIdx.x % addresses, result = 0;
    Timer timer;
    EACH_ROUND {
        UNROLLED(i, 32) result ^= zeros[mine + i + (CHAIN ? result : 0)];
        mine += zero;
    }
    timer.stop(stamps, result);
}

// LANES lanes have a line to themselves, and go through it in pieces of one word each.
template <bool WRITES, int LANES> __global__ void pieces(Stamp* stamps, int rounds, char* data, u32 bytes) {
    u32 span = blockDim.x / LANES * 128, result = 0;
    Turns chunk(bytes / span);
    Timer timer;
    EACH_ROUND {
        u32* line = (u32*)(data + chunk.at * span + threadIdx.x / LANES * 128) + threadIdx.x % LANES;
        UNROLLED(i, 32 / LANES) {
            if (WRITES) __stcg(line + i * LANES, u32(round));
            else result ^= __ldcg(line + i * LANES);
        }
        chunk.advance();
    }
    timer.stop(stamps, result);
}

// The grid's threads add to `addresses` words, `stride` words apart. Nobody waits for the old value.
template <class T> __global__ void atomics(Stamp* stamps, int rounds, T* data, u32 addresses, u32 stride) {
    T* at = data + (blockIdx.x * blockDim.x + threadIdx.x) % addresses * stride;
    Timer timer;
    EACH_ROUND UNROLLED(i, 4) atomicAdd(at, T(threadIdx.x + 1));
    timer.stop(stamps);
}

__global__ void atomic_latency(Stamp* stamps, int rounds, u32* data) {
    u32 x = 1;
    Timer timer;
    if (threadIdx.x == 0) EACH_ROUND UNROLLED(i, 16) x = atomicExch(data + threadIdx.x, x);
    timer.stop(stamps, x);
}

// An array with an index that only the run knows lies in local memory, as spilled registers do.
template <int WORDS, bool STORE> __global__ void local_rate(Stamp* stamps, int rounds, const u32*, u32 zero) {
    u32 words[WORDS], result = 0;
    for (int i = 0; i < WORDS; ++i) words[(i + zero) % WORDS] = i;
    Timer timer;
    EACH_ROUND {
        u32* piece = words + round * 16 % WORDS + zero;
        UNROLLED(i, 16) {
            result += piece[i];
            if (STORE) piece[i] = result;
        }
    }
    timer.stop(stamps, result + words[zero]);
}

// A value goes to local memory and comes back. The compiler cannot know that the two places are one.
__global__ void local_latency(Stamp* stamps, int rounds, const u32* data, u32 zero, u32 also_zero) {
    u32 words[32] = {}, x = data[threadIdx.x];
    Timer timer;
    EACH_ROUND UNROLLED(i, 16) words[zero + i] = x, x = words[also_zero + i];
    timer.stop(stamps, x);
}

// cp.async of SIZE bytes a thread. A round starts one stage of DEPTH copies and waits for the oldest of STAGES.
template <int SIZE, int DEPTH, int STAGES> __global__ void cp_async(Stamp* stamps, int rounds, char* data, u32 bytes) {
    u32 span = blockDim.x * SIZE;
    Turns chunk(bytes / (DEPTH * span));
    Timer timer;
    EACH_ROUND {
        u32 to = shared_address(shared) + u32(round) % STAGES * DEPTH * span + threadIdx.x * SIZE;
        char* from = data + (chunk.at * DEPTH * span + threadIdx.x * SIZE);
        UNROLLED(i, DEPTH) {
            if (SIZE == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(from));
            else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(to), "l"(from), "n"(SIZE));
            to += span, from += span;
        }
        asm volatile("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(STAGES - 1) : "memory");
        chunk.advance();
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    timer.stop(stamps);
}
