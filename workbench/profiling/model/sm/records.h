// What Python and C tell each other. engine.py reads the names from this file. Times are in cycles.
typedef long long i64;
typedef unsigned long long u64;

typedef enum {
    PLAIN, SHUFFLE, ACCESS, STORE, ATOMIC, LOCAL_LOAD, LOCAL_STORE, COPY, COPY_COMMIT, COPY_ARRIVE, COUNT_WAIT,
    WGMMA, WGMMA_WAIT, TMA_LOAD, TMA_STORE, TMA_COMMIT, REMOTE_COPY, ARRIVE, WAIT, BARRIER, BARRIER_ARRIVE,
    CLUSTER_ARRIVE, CLUSTER_WAIT, FENCE, EXIT
} Action;

// Each of the first nine belongs to each scheduler. The SM has one of each of the others, or a share of the chip's.
// WRITE_PORT and L2_WRITES carry all that goes towards L2, so a read's request too.
// L1 counts the passes of BANKS that are for global and local memory.
typedef enum {
    ISSUE, REGISTERS, FP32, INTEGER, INTEGER_MULTIPLY, FP16, FP64, SPECIAL, TENSOR,
    LOAD_STORE, BANKS, L1, TMA, READ_PORT, WRITE_PORT, L2_READS, L2_WRITES, DRAM, ATOMICS, UNITS
} Unit;

// Why a warp does not issue. The last three are not waits, but work that goes on by itself.
typedef enum {
    ISSUING, NOT_SELECTED, DEPENDENCY, BRANCH, MATH_PIPE, TENSOR_PIPE, MEMORY_QUEUE, SHORT_LATENCY, GLOBAL_MEMORY,
    WGMMA_RESULT, AT_BARRIER, AT_MBARRIER, AT_FENCE, DRAIN, REASONS, COPYING, MULTIPLYING, RESIDENT
} Reason;

// `number` is the scoreboard of a COUNT_WAIT, whether a WGMMA ends a group, and the word of the stack that a spill
// takes (-1 for an index into a local array). `pending` is what a wait leaves.
// It reads `even` and `odd` registers, of which some are still at hand if the warp issued the instruction before.
typedef struct {
    i64 action, unit, stall, sets, frees, waits, number, pending;
    double interval, latency, passes;
    i64 even, odd, even_reused, odd_reused;
} Instruction;

// As in requests.py and workload.py.
typedef struct { i64 passes, first, count, bytes, partial, remote; } Request;
typedef struct { i64 request, base, first_gate, gate_count; } Event;
typedef struct { i64 start, length, events; } Trace;

// One array in global memory, for reads or for writes. The SM counts its `fresh` bytes: those that it has not touched
// for as long as L2 remembers. The `first` of them are all cold, which means not in L2, and `cold` of the later ones.
// `sharing` blocks fetch a cold byte together. `scattered` is as in sharing.py, and makes `dram_cost` more than 1.
// The SM also counts the fresh bytes that it has touched before (`again`), those that it `moved`
// to or from memory, and the bytes that it `asked` for in parts of sectors.
typedef struct {
    i64 window, common;
    double first, cold, sharing, dram_cost, scattered;
    double fresh, again, moved, asked, owed;
} Array;

// The rates of chip.py, as costs in cycles. Those of L2 and memory are for this SM's share.
typedef struct {
    double branch, branch_slots, shared_latency, pass_latency, remote_latency, remote_pass, l1_latency, l1_lines, l1_request, l1_line;
    double l2_latency, l2_lines, dram_latency, dram_spread, dram_queueing, copy_latency, tma_latency, tma_read_latency;
    double read_sector, read_request, write_sector, tma_row, tma_byte;
    double l2_request, l2_read_sector, l2_shared_sector, l2_write_sector, l2_atomic, l2_atomic_request;
    double dram_read_byte, dram_write_byte, dram_strip, dram_turning, stack_words;
    double barrier_latency, barrier_warp, mbarrier_wake, remote_arrival, cluster_latency, wgmma_queue, mma_slots;
    double tma_bank_byte, l2_write_request, l2_partial_request, l2_fill, contended;
    double block_interval, block_latency, block_lead;
} Costs;

typedef struct { i64 warp, what, instruction, event; double start, end; } Span;

// Clusters run in the order of `order`, which names sampled ones. `places` of them are resident at a time.
typedef struct {
    Instruction* instructions;
    Trace* traces;
    int *code, *slots;
    Event* events;
    i64 *event_gates, *first_gates, *signals, *order, *lines;
    Request* requests;
    Array* arrays;
    Costs* costs;
    double *busy, *stalls, *starts;  // results: by unit; by instruction and reason; by cluster
    Span* spans;
    char* memory;  // zeros, for the state
    i64 instruction_count, array_count, clusters, samples, places, blocks, warps, most_gates, span_room;
    i64 span_count, forced;
    double end;
} Job;
