// Global memory: L1, the SM's ports, and its share of L2 and of the memory itself.
enum { WINDOW_SHIFT = 33, SECTOR = 32, BURST = 64, SLICE_LINES = 4 };
enum { MERGED = 16 };  // A warp's partial store joins its own to the same sectors, if that is among so many last lines.
enum { DIRTY = 4 };  // In L2 a tag has four more bits, for the sectors that have been written.
// L2 takes in stores until this many cycles of work wait behind it. Then it holds the SM back.
#define STORE_BACKLOG 1024.0
// The load on memory is its mean over so many latencies. Above MOST_LOAD the SM's own queue gives the further wait.
#define LOAD_WINDOW 8
#define MOST_LOAD 0.88

#define GOLDEN 0x9E3779B97F4A7C15ull
#define ROOT_2 0x6A09E667F3BCC909ull

static inline i64 sectors_of(i64 mask) { return __builtin_popcountll(mask); }
static inline u64 scatter(u64 key) { return (key * GOLDEN >> 48) % TAGS; }

// A line stays until `room` others have been used since its own last use. One that is in constant use counts once
// in each quarter of that. A line that has left keeps its tag, with no sectors.
static Tag* look_up(Cache* cache, i64 line, double room) {
    Tag* tag = cache->tags + scatter(line);
    double age = cache->allocated - tag->stamp;
    if (tag->line != line) tag->line = line, tag->ever = 0, age = room;
    if (age >= room) tag->sectors = 0, tag->arrives = 0;
    if (age >= room / 4) tag->stamp = ++cache->allocated;
    return tag;
}

static Array* array_of(Chip* chip, i64 line, i64 writes) {
    Job* job = chip->job;
    i64 i = 0;
    while (i < job->array_count - 1 && job->arrays[2 * i].window != line >> WINDOW_SHIFT) ++i;
    return job->arrays + 2 * i + writes;
}

// A sampled block stands for many. Each time that it runs again it gets lines of its own, unless all blocks share them.
static inline i64 own_line(Chip* chip, Warp* w, const Array* array, i64 line) {
    return array->common ? line : line + (chip->places[w->place].turn / chip->job->samples << 48);
}

// A wait with a mean of 1. Most are short, and a few far longer. `state` goes round by an irrational share of its
// range, which gives a short launch a fairer sample than random numbers would.
static inline double exponential(u64* state, u64 step) {
    u64 bits = (*state += step) >> 32 | 1;
    i64 zeros = __builtin_clzll(bits) - 32;
    return 0.693 * (zeros + 2 - (double)(bits << zeros) / (1u << 31)) - 0.04;
}

// The lines that one slice of L2 serves side by side share the length of their way, but each queues by itself.
static double dram_delay(Chip* chip, i64 line) {
    Costs* c = &chip->c;
    Run* run = chip->runs + scatter(line / SLICE_LINES);
    if (run->number != line / SLICE_LINES) *run = (Run){line / SLICE_LINES, exponential(&chip->ways, GOLDEN)};
    double load = sooner(chip->dram_load, MOST_LOAD);
    double queueing = c->dram_queueing * load / (1 - load) + c->dram_turning * load;
    return c->dram_latency + c->dram_spread * (run->way - 1) + queueing * exponential(&chip->queues, ROOT_2);
}

// Bytes that this SM has not touched lately. Gives the time at which memory has dealt with them.
static double through_dram(Chip* chip, Array* array, Tag* tag, i64 fresh, double at, i64 reads) {
    Costs* c = &chip->c;
    double bytes = SECTOR * sectors_of(fresh), cold = array->fresh < array->first ? 1 : array->cold;
    double moved = bytes * cold / array->sharing;
    i64 strip = reads && bytes <= BURST && array->sharing >= 2;  // Blocks read half a line between them.
    double cost = later(array->dram_cost, strip * c->dram_strip);
    double cycles = moved * cost * (reads ? c->dram_read_byte : c->dram_write_byte);
    double window = LOAD_WINDOW * c->dram_latency, since = later(at - chip->dram_load_at, 0);
    chip->dram_load = chip->dram_load * window / (window + since) + cycles / window, chip->dram_load_at += since;
    array->fresh += bytes, array->again += SECTOR * sectors_of(fresh & tag->ever), array->moved += moved;
    tag->sectors |= fresh | fresh >> DIRTY, tag->ever |= fresh;
    double served = serve_chip(chip, DRAM, at, cycles);
    if (!reads) return served - STORE_BACKLOG;
    if ((array->owed += cold) >= 1) array->owed -= 1, tag->arrives = served + dram_delay(chip, tag->line) - c->l2_latency;
    return tag->arrives;
}

// Sectors pass between the SM and L2. Gives the time at which L2 is ready to answer, on top of its own latency.
static double through_l2(Chip* chip, Array* array, i64 line, i64 mask, double at, double cycles, i64 reads) {
    double done = serve_chip(chip, reads ? L2_READS : L2_WRITES, at, cycles);
    Tag* tag = look_up(&chip->l2, line, chip->c.l2_lines);
    i64 bursts = (mask & 3 ? 3 : 0) | (mask & 12 ? 12 : 0), fresh = (reads ? bursts : bursts << DIRTY) & ~tag->sectors;
    return later(done, fresh ? through_dram(chip, array, tag, fresh, at, reads) : reads ? tag->arrives : 0);
}

// Gives the time at which the line's sectors reach the SM. That may be past, if L1 has them all.
static inline double read_line(Chip* chip, Sm* sm, Array* array, i64 line, i64 mask, double at, i64 uses_l1) {
    Costs* c = &chip->c;
    Tag* tag = uses_l1 ? look_up(&sm->l1, line, c->l1_lines) : 0;
    if (tag && !(mask &= ~tag->sectors)) return tag->arrives;
    double asked = book(chip, sm->port, WRITE_PORT, at, c->read_request) - c->read_request;
    asked = serve_chip(chip, L2_WRITES, asked, c->l2_request) - c->l2_request;
    double sent = serve(chip, READ_PORT, sm->free + READ_PORT, asked, 4 * c->read_sector);
    double cost = later(c->l2_read_sector / array->sharing, c->l2_shared_sector) * sectors_of(mask);
    double arrives = through_l2(chip, array, line, mask, sent, later(cost, c->l2_request), 1) + c->l2_latency;
    if (tag) tag->sectors |= mask, arrives = tag->arrives = later(arrives, tag->arrives);
    return arrives;
}

// The same for the last line of a request, whose lines are asked for `spacing` apart.
static double read_lines(Chip* chip, Sm* sm, Warp* w, const Event* e, double at, i64 uses_l1, double spacing) {
    const Request* r = chip->job->requests + e->request;
    double done = 0;
    for (i64 i = 0; i < r->count; ++i, at += spacing) {
        i64 item = chip->job->lines[r->first + i], line = e->base + (item >> 4);
        Array* array = array_of(chip, line, 0);
        done = later(done, read_line(chip, sm, array, own_line(chip, w, array, line), item & 15, at, uses_l1));
    }
    return done;
}

// A write takes the SM's port for its `flits`, and L2 for `cycles`. The port stops when L2 is too far behind.
static void send_line(Chip* chip, Sm* sm, Array* array, i64 line, i64 mask, double at, double flits, double cycles) {
    double* port = sm->free + WRITE_PORT;
    double sent = book(chip, sm->port, WRITE_PORT, later(at, *port), flits * chip->c.write_sector);
    *port = later(sent, through_l2(chip, array, line, mask, sent, cycles, 0) - chip->c.l2_latency);
}

// An atomic needs its lines in L2. Gives the time at which they are there.
static double fetch_lines(Chip* chip, Warp* w, const Event* e, double at) {
    const Request* r = chip->job->requests + e->request;
    double done = 0;
    for (i64 i = 0; i < r->count; ++i) {
        i64 item = chip->job->lines[r->first + i], line = e->base + (item >> 4);
        Array* array = array_of(chip, line, 0);
        done = later(done, through_l2(chip, array, own_line(chip, w, array, line), item & 15, at, 0, 1));
    }
    return done;
}

// To write part of a sector that it lacks, L2 fetches the rest from memory, and each part pays its share of that,
// or all if the other parts are not written in its wave. It does not if the same block soon writes another part.
static void fill(Chip* chip, Array* array, Part* part, i64 line, i64 mask, double bytes, i64 follows, double at) {
    i64 was_read = look_up(&chip->l2, line, chip->c.l2_lines)->ever;
    i64 cold = mask & ~was_read && (array->fresh < array->first || array->cold > 0.5);
    double due = cold && !follows ? chip->c.l2_fill * later(bytes / SECTOR, array->scattered) : 0;
    serve_chip(chip, DRAM, at, due - follows * part->paid);
    part->paid = due;
}

// Gives the time at which the request has left the SM. A store goes through to L2, and takes room in L1 too.
static double write_lines(Chip* chip, Sm* sm, Warp* w, const Event* e, double at, Action action) {
    Costs* c = &chip->c;
    const Request* r = chip->job->requests + e->request;
    double bytes = r->bytes / later(r->count, 1), covered = 0;
    for (i64 i = 0; i < r->count; ++i) covered += SECTOR * sectors_of(chip->job->lines[r->first + i] & 15);
    for (i64 i = 0; i < r->count; ++i) {
        i64 item = chip->job->lines[r->first + i], line = e->base + (item >> 4), mask = item & 15;
        Array* array = array_of(chip, line, 1);
        line = own_line(chip, w, array, line);
        if (action == STORE) look_up(&sm->l1, line, c->l1_lines);
        double sectors = sectors_of(mask), flits = sectors + r->partial;  // a partial write sends a mask of its bytes
        double each = later(c->l2_write_sector * flits, r->partial ? c->l2_partial_request : c->l2_write_request);
        array->asked += r->partial ? bytes : sectors * BURST;
        if (action == ATOMIC) each = later(c->l2_atomic * bytes / 4, c->l2_atomic_request);
        else if (2 * r->bytes <= covered) {  // parts of sectors, and not just the two ends of a run
            Part* part = chip->parts + scatter(line * 16 + mask);
            i64 follows = part->sectors == line * 16 + mask && part->warp->age == w->age;
            fill(chip, array, part, line, mask, bytes, follows, at);
            if (action == STORE && follows && part->warp == w && sm->lines_written - part->number < MERGED) continue;
            part->sectors = line * 16 + mask, part->warp = w, part->number = ++sm->lines_written;
        }
        send_line(chip, sm, array, line, mask, at, flits, each);
    }
    return later(at, sm->free[WRITE_PORT]);
}
