// An SM's four schedulers. In each cycle, each issues one instruction of one of its warps, if any is eligible.
#include "records.h"
#include "state.h"
#include "banks.h"
#include "memory.h"
#include "gates.h"
#include "actions.h"

// Instructions that may wait in front of a scheduler's special-function unit, and of the load-store unit.
enum { QUEUE = 8 };
enum { PIPE_SLACK = 2 };  // cycles that an instruction may wait in front of an arithmetic pipe
enum { READ_WINDOW = 3 };  // cycles in which an instruction may read its registers

static inline Scheduler* scheduler_of(Sm* sm, Warp* w) { return sm->schedulers + (w - sm->warps) % SCHEDULERS; }

// A warp gets to another line of code. If that has left the SM's first cache, or its second too, the lines come one
// after another, and the next is asked for as the warp gets to the one before. The last launch has left them warm.
static void fetch_code(Chip* chip, Sm* sm, Warp* w, i64 line) {
    Costs* c = &chip->c;
    Tag* tag = sm->code + line % CODE_TAGS;
    double age = tag->stamp ? sm->code_fills - tag->stamp : chip->job->code_lines;
    if (age > c->near_code) tag->arrives = later(w->fetched, w->entered) + (age > c->far_code ? c->far_fetch : c->near_fetch);
    if (age > c->near_code / 4) tag->stamp = ++sm->code_fills;
    w->code_line = line, w->fetched = tag->arrives, w->entered = w->ready;
}

// Work out when the warp's next instruction has all that it needs, and what it waits for longest.
static void prepare(Chip* chip, Sm* sm, Warp* w) {
    Job* job = chip->job;
    if (w->gate >= 0) {
        w->eligible = NEVER;
        return;
    }
    const Instruction* in = job->instructions + job->code[w->at];
    double at = w->ready;
    Reason reason = w->jumped ? BRANCH : DEPENDENCY;
#define UNTIL(time, why) if ((time) > at) at = (time), reason = (why)
    for (i64 waits = in->waits, i; waits && (i = __builtin_ctzll(waits), 1); waits &= waits - 1)
        UNTIL(w->scoreboards[i], w->reasons[i]);
    if (in->action == COUNT_WAIT) UNTIL(all_but(w->groups + in->number, in->pending), w->reasons[in->number]);
    if (in->action == WGMMA_WAIT) UNTIL(all_but(&w->product_groups, in->pending), WGMMA_RESULT);
    if (in->action == EXIT && w->at + 1 == w->end) UNTIL(w->stores, DRAIN);
    UNTIL(w->woken, w->gate_reason);
    if (job->code_lines > chip->c.near_code && job->code[w->at] / CODE_LINE != w->code_line)
        fetch_code(chip, sm, w, job->code[w->at] / CODE_LINE);
    UNTIL(w->fetched, INSTRUCTIONS);
    w->eligible = at, w->reason = reason, w->unit = in->unit;
    Scheduler* s = scheduler_of(sm, w);
    s->next = sooner(s->next, later(at, s->opens[ISSUE]));
}

// Finds a slot for each warp of a block. They go round the schedulers, from the one that has most room.
static i64 find_slots(Chip* chip, i64* slots) {
    i64 room[SCHEDULERS] = {0}, next[SCHEDULERS] = {0, 1, 2, 3}, given[SCHEDULERS] = {0};
    for (i64 slot = 0; slot < SCHEDULERS * chip->job->slots_each; ++slot) room[slot % SCHEDULERS] += !chip->slots[slot];
    for (i64 i = 0; i < chip->job->warps; ++i) {
        i64 s = -1;
        for (i64 other = 0; other < SCHEDULERS; ++other)
            if (given[other] == i / SCHEDULERS && (s < 0 || (room[other] > room[s] && chip->job->warps % SCHEDULERS))) s = other;
        if (!room[s]--) return 0;
        while (chip->slots[next[s]]) next[s] += SCHEDULERS;
        slots[i] = next[s], next[s] += SCHEDULERS, ++given[s];
    }
    return 1;
}

// Start the next cluster if there is room for it, no sooner than the chip's dispatcher can.
static i64 start_cluster(Chip* chip, double at) {
    Job* job = chip->job;
    i64 number = 0, slots[WARP];
    while (number < job->most_places && chip->places[number].warps_left) ++number;
    if (chip->started == job->clusters || number == job->most_places || !find_slots(chip, slots)) return 0;
    Place* place = chip->places + number;
    i64 sample = job->order[place->turn = chip->started++];
    place->repeat = job->repeats[sample]++;
    chip->launched = place->turn < job->places ? chip->launched : later(at, chip->launched);
    at = job->starts[place->turn] = place->start = later(at, chip->launched);
    chip->launched += chip->c.block_interval;
    for (i64 i = job->first_gates[sample]; i < job->first_gates[sample + 1]; ++i)
        place->gates[i - job->first_gates[sample]] = (Gate){job->signals[i], 0};
    for (i64 block = 0; block < job->blocks; ++block)
        for (i64 i = 0; i < job->warps; ++i) {
            const Trace* trace = job->traces + (sample * job->blocks + block) * job->warps + i;
            Warp* w = chip->sms[block].warps + slots[i];
            ++chip->slots[slots[i]];
            w->at = trace->start, w->end = trace->start + trace->length, w->events = trace->events;
            w->entered = at, w->code_line = -1, w->number = i, w->stores = 0, w->laps = 0, w->age = place->turn, w->place = number, w->gate = -1, w->issued = at - 1, w->ready = at, w->product_groups.count = 0;
            for (i64 k = 0; k < SCOREBOARDS; ++k) w->groups[k % COUNTED].count = 0, w->scoreboards[k] = 0;
            prepare(chip, chip->sms + block, w);
        }
    return place->warps_left = job->blocks * job->warps;
}

static void finish_warp(Chip* chip, Sm* sm, Warp* w, double at) {
    Place* place = chip->places + w->place;
    w->eligible = NEVER, w->gate = -1, place->end = later(place->end, at);
    chip->job->end = later(chip->job->end, later(at, w->acknowledged));
    --chip->slots[w - sm->warps];
    if (--place->warps_left) return;
    note_block(chip, place);
    // Only now does the dispatcher look at the SM again. It fills the slots of other blocks' ended warps too.
    while (start_cluster(chip, place->end + chip->c.block_latency)) continue;
}

// The cycles since the warp's last issue go to the instruction that waited, by their reasons.
static void account(Chip* chip, Sm* sm, Scheduler* s, Warp* w, i64 number, double at) {
    i64 gated = w->reason == AT_BARRIER || w->reason == AT_MBARRIER || w->reason == AT_FENCE;
    double *stalls = chip->job->stalls + number * REASONS, start = w->issued + 1;
    double eligible = later(w->eligible, start), open = w->unit == ISSUE ? eligible : sooner(later(s->opens[w->unit], eligible), at);
    Reason busy = w->unit == TENSOR ? TENSOR_PIPE : w->unit == LOAD_STORE ? MEMORY_QUEUE : MATH_PIPE;
    i64 blamed = gated ? w->waiting_instruction : number;
    chip->job->stalls[blamed * REASONS + w->reason] += eligible - start;
    stalls[busy] += open - eligible, stalls[NOT_SELECTED] += at - open, stalls[ISSUING] += 1;
    if (eligible - start >= SHORTEST_SPAN) note(chip, w, w->reason, blamed, gated ? w->waiting_event : -1, start, eligible);
    if (open - eligible >= SHORTEST_SPAN) note(chip, w, busy, number, -1, eligible, open);
}

// Even and odd registers lie in two banks, which give one a cycle each. Gives when the next instruction may follow.
static double read_registers(Chip* chip, Scheduler* s, const Instruction* in, double at, i64 same_warp) {
    i64 even = in->even - same_warp * in->even_reused, odd = in->odd - same_warp * in->odd_reused;
    s->ports[0] = later(s->ports[0], at) + even, s->ports[1] = later(s->ports[1], at) + odd;
    chip->job->busy[REGISTERS] += (even + odd) / 2.0;
    return later(s->ports[0], s->ports[1]) - READ_WINDOW;
}

static void issue(Chip* chip, Sm* sm, Scheduler* s, Warp* w, double at) {
    Job* job = chip->job;
    i64 number = job->code[w->at], slot = job->slots[w->at];
    const Instruction* in = job->instructions + number;
    account(chip, sm, s, w, number, at);
    w->jumped = w->at + 1 < w->end && job->code[w->at + 1] != number + 1;
    w->laps += w->jumped && job->code[w->at + 1] <= number;
    double slots = in->unit == TENSOR && in->action == PLAIN ? sooner(chip->c.mma_slots, in->interval) : 1;
    slots += w->jumped * chip->c.branch_slots;
    s->opens[ISSUE] = serve(chip, ISSUE, s->free + ISSUE, at, slots);
    s->opens[ISSUE] = later(s->opens[ISSUE], read_registers(chip, s, in, at, s->last == w - sm->warps));
    s->last = w - sm->warps;
    w->issued = at, w->waiting_instruction = number, w->eligible = NEVER;

    double start = at;
    if (in->unit != ISSUE && in->unit != LOAD_STORE && in->unit != CONSTANTS && in->action != WGMMA) {
        start = serve(chip, in->unit, s->free + in->unit, at, in->interval) - in->interval;
        s->opens[in->unit] = s->free[in->unit] - PIPE_SLACK * (in->unit != TENSOR);
    }
    if (in->fp32_cycles) s->opens[FP32] = serve(chip, FP32, s->free + FP32, start, in->fp32_cycles) - PIPE_SLACK;
    Outcome outcome = {start + in->latency, start + in->interval, SHORT_LATENCY};
    if (in->action != PLAIN) outcome = act(chip, sm, s, w, in, slot < 0 ? 0 : job->events + w->events + slot, at);
    if (in->unit == SPECIAL || in->unit == LOAD_STORE) {
        remember(s->queues + in->unit, in->unit == SPECIAL ? start : sm->free[LOAD_STORE]);
        s->opens[in->unit] = all_but(s->queues + in->unit, QUEUE - 1);
    }
    if (in->frees >= 0 && outcome.read > w->scoreboards[in->frees])
        w->scoreboards[in->frees] = outcome.read, w->reasons[in->frees] = in->action == TMA_COMMIT ? GLOBAL_MEMORY : SHORT_LATENCY;
    if (in->sets >= 0 && outcome.written > w->scoreboards[in->sets])
        w->scoreboards[in->sets] = outcome.written, w->reasons[in->sets] = outcome.reason;
    i64 counted = in->sets >= 0 ? in->sets : in->frees;
    if (counted >= 0 && counted < COUNTED) remember(w->groups + counted, w->scoreboards[counted]);

    if (++w->at == w->end) return finish_warp(chip, sm, w, at + 1);
    w->ready = at + later(in->stall, 1) + w->jumped * chip->c.branch;
    prepare(chip, sm, w);
}

// A scheduler stays with its warp for as long as it can, and then takes the oldest that is eligible.
static void schedule(Chip* chip, Sm* sm, Scheduler* s) {
    double at = s->next, next = NEVER;
    Warp *chosen = sm->warps + s->last, *end = sm->warps + SCHEDULERS * chip->job->slots_each;
    if (later(chosen->eligible, s->opens[chosen->unit]) > at) {
        chosen = 0;
        for (Warp* w = sm->warps + (s - sm->schedulers); w < end; w += SCHEDULERS) {
            double can = later(w->eligible, s->opens[w->unit]);
            if (can <= at && (!chosen || w->age < chosen->age)) chosen = w;
            next = sooner(next, can);
        }
    }
    if (chosen) issue(chip, sm, s, chosen, at);
    s->next = chosen ? s->opens[ISSUE] : next;
}

// If the machine code has a signal where the PTX did not, warps may wait for each other. Let the earliest go on.
static i64 force_a_gate(Chip* chip) {
    Sm* home = 0;
    Warp* first = 0;
    double now = 0;
    for (Sm* sm = chip->sms; sm < chip->sms + chip->job->blocks; ++sm)
        for (Warp* w = sm->warps; w < sm->warps + MOST_WARPS; ++w) {
            if (w->gate >= 0 && (!first || w->issued < first->issued)) home = sm, first = w;
            now = later(now, w->issued);
        }
    if (first) wake(chip, home, first, now), ++chip->job->forced;
    return first != 0;
}

i64 state_bytes(Job* job) { return sizeof(Chip) + job->blocks * sizeof(Sm) + job->most_places * job->most_gates * sizeof(Gate); }

void run(Job* job) {
    Chip* chip = (Chip*)job->memory;
    chip->job = job;
    for (u64 i = 0; i < sizeof(Costs) / sizeof(double); ++i) ((volatile double*)&chip->c)[i] = ((double*)job->costs)[i];
    for (Sm* sm = chip->sms; sm < chip->sms + job->blocks; ++sm) {
        for (i64 i = 0; i < MOST_WARPS; ++i) sm->warps[i].eligible = NEVER, sm->warps[i].gate = -1;
        for (i64 i = 0; i < SCHEDULERS; ++i) sm->schedulers[i].last = i;
    }
    chip->launched = -chip->c.block_lead;
    for (i64 i = 0; i < job->most_places; ++i) chip->places[i].gates = (Gate*)(chip->sms + job->blocks) + i * job->most_gates;
    for (i64 i = 0; i < job->places; ++i) start_cluster(chip, 0);
    for (;;) {
        Sm* home = chip->sms;
        Scheduler* first = home->schedulers;
        for (Sm* sm = chip->sms; sm < chip->sms + job->blocks; ++sm)
            for (Scheduler* s = sm->schedulers; s < sm->schedulers + SCHEDULERS; ++s)
                if (s->next < first->next) home = sm, first = s;
        if (first->next < NEVER) schedule(chip, home, first);
        else if (!force_a_gate(chip)) return;
    }
}
