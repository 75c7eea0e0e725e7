// The state of the SMs that one cluster takes. Without clusters, that is one SM.
#define NEVER 1e30
enum {
    WARP = 32, SCHEDULERS = 4, MOST_WARPS = 64, MOST_BLOCKS = 32, MOST_SMS = 16,
    COUNTED = 6,        // the hardware's scoreboards. Only these can be waited on for all but their newest.
    SCOREBOARDS = 62,   // Estimated code shares none between loads that are under way together.
    HISTORY = 64,       // commit groups, and queued instructions, that are remembered
    TAGS = 1 << 16,     // lines that a cache's table can tell apart
    CODE_TAGS = 1 << 13, CODE_LINE = 8,  // the same for code, and the instructions in a line
    SLOTS = 1 << 15,    // of a calendar
    SLOT = 16,          // cycles in each
    SHORTEST_SPAN = 24  // cycles of waiting that the timeline shows
};

static inline double later(double a, double b) { return a > b ? a : b; }
static inline double sooner(double a, double b) { return a < b ? a : b; }

// The times at which the last few things of one kind end.
typedef struct { i64 count; double ends[HISTORY]; } History;
static inline void remember(History* h, double end) { h->ends[h->count++ % HISTORY] = end; }
static inline double all_but(const History* h, i64 newest) {
    return newest < h->count && newest < HISTORY ? h->ends[(h->count - 1 - newest) % HISTORY] : 0;
}

typedef struct {
    double eligible;  // when all that its next instruction needs is there; NEVER at a gate, or with no block
    i64 unit;         // of that instruction
    double fetched, entered;      // when its line of code came, and when it got to that line
    double issued, ready, woken;  // its last issue; the end of that one's stall; the opening of its gate
    i64 at, end, code_line, events, place, gate, reason, gate_reason, waiting_instruction, waiting_event, jumped, age, number, laps;
    double scoreboards[SCOREBOARDS], copies, tma_reads, products, stores, acknowledged, wake;
    i64 reasons[SCOREBOARDS];
    History groups[COUNTED], product_groups;
} Warp;

typedef struct {
    double next;                           // nothing can issue before this
    double free[UNITS], opens[UNITS];      // when a pipe has done its work, and when it takes more
    History queues[UNITS];
    double ports[2];                       // when each bank of registers has been read
    i64 last;                              // the warp that issued last
} Scheduler;

// `stamp` is L1's count of allocations when the line was last used. `arrives` is when its last fill lands.
typedef struct { i64 line, sectors; double stamp, arrives; } Tag;

// The last write of a part of these sectors: its number on the SM, and its warp.
typedef struct { i64 sectors, number; Warp* warp; } Part;

// Neighbouring lines that have come from memory, and the random part of their latency.
typedef struct { i64 number; double way; } Run;

typedef struct { i64 slot; double used; } Booking;

typedef struct {
    Warp warps[MOST_WARPS];
    Scheduler schedulers[SCHEDULERS];
    double free[UNITS], barrier_free;
    i64 lines_written;
    Booking banks[SLOTS], port[SLOTS];
    double allocated, code_fills;
    Tag tags[TAGS], code[CODE_TAGS];
    Part parts[TAGS];
} Sm;

typedef struct { i64 missing; double opens; } Gate;
typedef struct { i64 turn, repeat, warps_left; double start, end; Gate* gates; } Place;

typedef struct {
    Job* job;
    Costs c;
    double free[UNITS], unused[UNITS], dram_load, dram_load_at, launched;
    u64 ways, queues, draws;  // the states of sequences that stand for chance
    Run runs[TAGS];
    i64 started, slots[MOST_WARPS];  // in how many of the SMs each slot has a warp
    Place places[MOST_BLOCKS];
    Sm sms[];
} Chip;

// A unit serves its requests in order. Gives the time at which it has served this one.
static inline double serve(Chip* chip, Unit unit, double* free, double at, double cycles) {
    chip->job->busy[unit] += cycles;
    return *free = later(*free, at) + cycles;
}

// SMs start in step, and drift apart by this share of the time since.
#define DRIFT 0.03

// The same for the SM's share of a unit of the chip. While it left its share unused, others that are out of step used
// it. So now it has theirs.
static inline double serve_chip(Chip* chip, Unit unit, double at, double cycles) {
    double *free = chip->free + unit, *unused = chip->unused + unit;
    *unused = sooner(*unused + later(at - *free, 0), DRIFT * at);
    double taken = sooner(*unused, later(cycles, 0));
    *unused -= taken, chip->job->busy[unit] += taken;
    return serve(chip, unit, free, at, cycles - taken);
}

// Only the first SM has a timeline. There a warp goes by its block's place, and its number in the block.
static inline void note(Chip* chip, Warp* w, Reason what, i64 instruction, i64 event, double start, double end) {
    Job* job = chip->job;
    if (w >= chip->sms[0].warps + MOST_WARPS || job->span_count == job->span_room) return;
    job->spans[job->span_count++] = (Span){w->place * job->warps + w->number, what, instruction, event, start, end};
}

static inline void note_block(Chip* chip, const Place* place) {
    Job* job = chip->job;
    if (job->span_count < job->span_room)
        job->spans[job->span_count++] = (Span){(place - chip->places) * job->warps, RESIDENT, 0, place->turn, place->start, place->end};
}
