// Global memory: L1, the SM's ports, and its share of L2 and of the memory itself.
enum { WINDOW_SHIFT = 33, SECTOR = 32, BURST = 64 };
enum { MERGED = 16 };  // A warp's partial store joins its own to the same sectors, if that is among so many last lines.
enum { DIRTY = 4 };  // In L2 a tag has four more bits, for the sectors that have been written.
// L2 takes in stores until this many cycles of work wait behind it. Then it holds the SM back.
#define STORE_BACKLOG 1024.0

static inline i64 sectors_of(i64 mask) { return __builtin_popcountll(mask); }
static inline u64 scatter(u64 key) { return (key * 0x9E3779B97F4A7C15ull >> 48) % TAGS; }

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

// Most accesses to memory take about the same time, and a few far longer. A request waits for its slowest line.
static double dram_delay(Chip* chip) {
    chip->random = chip->random * 6364136223846793005ull + 1442695040888963407ull;
    u64 bits = chip->random >> 32 | 1;
    i64 zeros = __builtin_clzll(bits) - 32;
    double exponential = 0.693 * (zeros + 2 - (double)(bits << zeros) / (1u << 31)) - 0.04;
    double load = sooner(chip->dram_load, 0.8);
    double queueing = chip->c.dram_queueing * load / (1 - load) + chip->c.dram_turning * load;
    return chip->c.dram_latency + chip->c.dram_spread * (exponential - 1) + queueing;
}

// Bytes that this SM has not touched lately. Gives the time at which memory has dealt with them.
static double through_dram(Chip* chip, Array* array, Tag* tag, i64 fresh, double at, i64 reads) {
    Costs* c = &chip->c;
    double bytes = SECTOR * sectors_of(fresh), cold = array->fresh < array->first ? 1 : array->cold;
    double moved = bytes * cold / array->sharing;
    double cycles = moved * array->dram_cost * (reads ? c->dram_read_byte : c->dram_write_byte);
    double window = 2 * c->dram_latency, since = later(at - chip->dram_load_at, 0);
    chip->dram_load = chip->dram_load * window / (window + since) + cycles / window, chip->dram_load_at += since;
    array->fresh += bytes, array->again += SECTOR * sectors_of(fresh & tag->ever), array->moved += moved;
    tag->sectors |= fresh | fresh >> DIRTY, tag->ever |= fresh;
    double served = serve_chip(chip, DRAM, at, cycles);
    if (!reads) return served - STORE_BACKLOG;
    if ((array->owed += cold) >= 1) array->owed -= 1, tag->arrives = served + dram_delay(chip) - c->l2_latency;
    return tag->arrives;
}

// Sectors pass between the SM and L2. Gives the time at which L2 is ready to answer, on top of its own latency.
static double through_l2(Chip* chip, Array* array, i64 line, i64 mask, double at, double cycles, i64 reads) {
    double done = serve_chip(chip, reads ? L2_READS : L2_WRITES, at, cycles);
    Tag* tag = look_up(&chip->l2, line, chip->c.l2_lines);
    i64 bursts = (mask & 3 ? 3 : 0) | (mask & 12 ? 12 : 0), fresh = (reads ? bursts : bursts << DIRTY) & ~tag->sectors;
    return later(done, fresh ? through_dram(chip, array, tag, fresh, at, reads) : reads ? tag->arrives : 0);
}

// Gives the time at which the request's last sector reaches the SM, or 0 if L1 has them all.
static double read_lines(Chip* chip, Sm* sm, Warp* w, const Event* e, double at, i64 uses_l1, double spacing) {
    const Request* r = chip->job->requests + e->request;
    double done = 0;
    for (i64 i = 0; i < r->count; ++i, at += spacing) {
        i64 item = chip->job->lines[r->first + i], line = e->base + (item >> 4), mask = item & 15;
        Array* array = array_of(chip, line, 0);
        line = own_line(chip, w, array, line);
        Tag* tag = uses_l1 ? look_up(&sm->l1, line, chip->c.l1_lines) : 0;
        if (tag) mask &= ~tag->sectors, done = later(done, tag->arrives);
        if (!mask) continue;
        double sent = serve(chip, READ_PORT, sm->free + READ_PORT, at, 4 * chip->c.read_sector);
        double cost = later(chip->c.l2_read_sector / array->sharing, chip->c.l2_shared_sector);
        cost = later(cost * sectors_of(mask), chip->c.l2_request);
        double arrives = through_l2(chip, array, line, mask, sent, cost, 1) + chip->c.l2_latency;
        if (tag) tag->sectors |= mask, tag->arrives = arrives;
        done = later(done, arrives);
    }
    return done;
}

// To write part of a sector that it lacks, L2 fetches the rest from memory, and each part pays its share of that.
// It does not if the same block soon writes another part.
static void fill(Chip* chip, Array* array, Part* part, i64 line, i64 mask, double bytes, i64 follows, double at) {
    i64 was_read = look_up(&chip->l2, line, chip->c.l2_lines)->ever;
    i64 cold = mask & ~was_read && (array->fresh < array->first || array->cold > 0.5);
    double due = cold && !follows ? chip->c.l2_fill * bytes / SECTOR : 0;
    serve_chip(chip, DRAM, at, due - follows * part->paid);
    part->paid = due;
}

// Gives the time at which the request has left the SM. A store goes through to L2, and takes room in L1 too.
static double write_lines(Chip* chip, Sm* sm, Warp* w, const Event* e, double at, Action action) {
    Costs* c = &chip->c;
    const Request* r = chip->job->requests + e->request;
    double *port = sm->free + WRITE_PORT, bytes = r->bytes / later(r->count, 1), covered = 0;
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
        double sent = serve(chip, WRITE_PORT, port, at, flits * c->write_sector);
        *port = later(sent, through_l2(chip, array, line, mask, sent, each, 0) - c->l2_latency);
    }
    return later(at, *port);
}
