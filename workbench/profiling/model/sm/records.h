// What Python and C tell each other. engine.py reads the names from this file. Times are in cycles.
typedef long long i64;
typedef unsigned long long u64;

typedef enum {
    PLAIN, SHUFFLE, IDENTITY, ACCESS, STORE, ATOMIC, LOCAL_LOAD, LOCAL_STORE, CONSTANT, COPY, COPY_COMMIT, COPY_ARRIVE, COUNT_WAIT,
    WGMMA, WGMMA_WAIT, TMA_LOAD, TMA_STORE, TMA_COMMIT, REMOTE_COPY, ARRIVE, WAIT, BARRIER, BARRIER_ARRIVE,
    CLUSTER_ARRIVE, CLUSTER_WAIT, FENCE, INVALIDATE, EXIT
} Action;

// Each of the first eight belongs to each scheduler. The SM has one of each of the others, or a share of the chip's.
// FMA_HEAVY takes integer multiplications and FP16. WRITE_PORT and L2_WRITES carry all that goes towards L2, so
// a read's request too. L1 counts the passes of BANKS that are for global and local memory.
typedef enum {
    ISSUE, REGISTERS, FP32, INTEGER, FMA_HEAVY, FP64, SPECIAL, TENSOR,
    LOAD_STORE, CONSTANTS, BANKS, L1, TMA, READ_PORT, WRITE_PORT, L2_READS, L2_WRITES, L2_LINK, DRAM, ATOMICS, UNITS
} Unit;

// Why a warp does not issue. The last three are not waits, but work that goes on by itself.
typedef enum {
    ISSUING, NOT_SELECTED, DEPENDENCY, BRANCH, MATH_PIPE, TENSOR_PIPE, INSTRUCTIONS, MEMORY_QUEUE, SHORT_LATENCY, GLOBAL_MEMORY,
    WGMMA_RESULT, AT_BARRIER, AT_MBARRIER, AT_FENCE, DRAIN, REASONS, COPYING, MULTIPLYING, RESIDENT
} Reason;

// `number` is the scoreboard of a COUNT_WAIT, whether a WGMMA ends a group, and the word of the stack that a spill
// takes (-1 for an index into a local array, which has an event, and for an atomic that is a loop).
// `pending` is what a wait leaves. It may also keep the FP32 pipe for some `fp32_cycles`.
// It reads `even` and `odd` registers, of which some are still at hand if the warp issued the instruction before.
typedef struct {
    i64 action, unit, stall, sets, frees, waits, number, pending;
    double interval, latency, passes, fp32_cycles;
    i64 even, odd, even_reused, odd_reused;
} Instruction;

// As in requests.py and workload.py.
typedef struct { i64 passes, first, count, bytes, remote; } Request;
typedef struct { i64 line; char sectors, whole; short bytes; } Piece;
typedef struct { i64 request, base, first_gate, gate_count; } Event;
typedef struct { i64 start, length, events; } Trace;

// L2 warms up, so the first wave's blocks go through periods, each of twice as many turns of their loops as the one
// before. The last period is that of all later waves.
enum { PERIODS = 12 };
enum { SCHEDULERS = 4, MOST_WARPS = 64, CODE_LINE = 8 };  // of an SM; and the instructions in a line of its caches

// An SM's visit to a line of L2, so many cycles after its cluster began. `turn` is that cluster's place in the order.
typedef enum { READS, WRITES, UPDATES } Use;
typedef struct { i64 line; float at; int instruction; short turn; char warp, period, has_stored, use, sectors, whole; short bytes; } Visit;

// What becomes of an instruction's visits, by l2/traffic.py. A share of them is `late`, which means that they wait for
// memory, and a share is `alone`, where no other SM asks for the same line just then. On average each makes memory
// `read` so many bytes, and has so many `written`. Its lines may be `common` to all blocks, or `indexed` by data.
typedef struct { double late, far, alone, crossing, read, written, common, indexed; } Fate;

// The rates of costs.py, as costs in cycles. Those of L2 and memory are for this SM's share.
typedef struct {
    double branch, branch_slots, shared_latency, pass_latency, remote_latency, remote_pass, l1_latency, l1_lines, l1_request, l1_line;
    double l2_latency, l2_far, dram_latency, dram_spread, dram_longest, dram_queueing, copy_latency, tma_latency, tma_read_latency;
    double read_sector, read_request, write_sector, tma_row, tma_byte;
    double l2_request, l2_read_sector, l2_shared_sector, l2_link_sector, l2_write_sector, l2_atomic, dram_atomic, l2_atomic_request;
    double dram_read_byte, dram_write_byte, dram_turning, stack_words, constant_pass, constant_turn, constant_latency;
    double barrier_latency, barrier_warp, mbarrier_wake, remote_arrival, cluster_latency, wgmma_queue, mma_slots;
    double tma_bank_byte, l2_write_request, l2_partial_request, contended;
    double near_code, far_code, near_fetch, far_fetch;
    double block_interval, block_latency, block_lead;
} Costs;

typedef struct { i64 warp, what, instruction, event; double start, end; } Span;

// Clusters run in the order of `order`, which names sampled ones. `places` of them start together. A warp that ends
// gives up its slot, of which each scheduler has `slots_each`, so later up to `most_places` may be resident.
typedef struct {
    Instruction* instructions;
    Trace* traces;
    int *code, *slots;
    Event* events;
    i64 *event_gates, *first_gates, *signals, *order, *repeats;  // the last counts the runs of each sampled cluster
    Piece* lines;
    Request* requests;
    Fate* fates;  // by instruction and period
    Costs* costs;
    double *busy, *stalls, *starts;  // results: by unit; by instruction and reason; by cluster
    Span* spans;
    Visit* visits;
    char* memory;  // zeros, for the state
    i64 code_lines, clusters, places, most_places, slots_each, blocks, warps, most_gates, span_room, visit_room;
    i64 span_count, visit_count, forced;
    double end;
} Job;
