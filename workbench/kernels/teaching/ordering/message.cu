// Message passing between two blocks: one writes a value and then raises a flag, the other waits and then reads.
// Every pair of threads is one trial. STORE and LOAD are the memory order and scope of the flag's two ends.
#include "types.cuh"
using namespace wb;

struct alignas(128) Line { u32 word; };  // a cache line each, so that no access brings in another's word
struct Trial { Line value, flag, ready; };

// A relaxed access at GPU scope always gets through in the end, and orders nothing else.
__device__ void signal(Line& line, u32 word) {
    asm volatile("st.relaxed.gpu.u32 [%0], %1;" :: "l"(&line), "r"(word) : "memory");
}
__device__ void wait_for(const Line& line) {
    for (u32 word = 0; word == 0;) asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(word) : "l"(&line) : "memory");
}

// region: write
__device__ void write(Trial& trial) {
    wait_for(trial.ready);
    trial.value.word = 42;
    asm volatile("st." STORE ".u32 [%0], 1;" :: "l"(&trial.flag) : "memory");
}
// endregion

// region: read
__device__ u32 read(Trial& trial) {
    // Look at the value too early, which leaves the old one in this SM's L1 cache.
    signal(trial.ready, trial.value.word + 1);

    // Wait for the flag, load it once more in the order under test, and then read the message.
    u32 raised;
    wait_for(trial.flag);
    asm volatile("ld." LOAD ".u32 %0, [%1];" : "=r"(raised) : "l"(&trial.flag) : "memory");
    return raised ? trial.value.word : 0;
}
// endregion

extern "C" __global__ void message(Trial* trials, u32* seen) {
    int trial = blockIdx.x / 2 * blockDim.x + threadIdx.x;
    if (blockIdx.x % 2) write(trials[trial]);
    else seen[trial] = read(trials[trial]);
}
