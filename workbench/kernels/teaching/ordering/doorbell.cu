// What a kernel does with a device's register, where the access itself is the message. ACCESS is how it is written.
#include "types.cuh"
using namespace wb;

// region: doorbell
extern "C" __global__ void doorbell(u32* bell, const u32* status, u32* seen) {
    // Ring twice. To memory, the first store is pointless.
    asm volatile("st." ACCESS ".global.u32 [%0], 1;" :: "l"(bell) : "memory");
    asm volatile("st." ACCESS ".global.u32 [%0], 2;" :: "l"(bell) : "memory");

    // Read the status twice. From memory that nothing changes, the second load is pointless.
    u32 first, second;
    asm volatile("ld." ACCESS ".global.u32 %0, [%1];" : "=r"(first) : "l"(status) : "memory");
    asm volatile("ld." ACCESS ".global.u32 %0, [%1];" : "=r"(second) : "l"(status) : "memory");
    *seen = first + second;
}
// endregion
