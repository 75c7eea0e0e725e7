// Global memory: L1, the SM's ports, and its share of L2 and of the memory itself.
enum { SECTOR = 32, SLICE_LINES = 4 };
enum { MERGED = 16 };  // A warp's partial store joins its own to the same sectors, if that is among so many last lines.
// L2 takes in stores until this many cycles of work wait behind it. Then it holds the SM back.
#define STORE_BACKLOG 1024.0
// The load on memory is its mean over so many latencies. Above MOST_LOAD the SM's own queue gives the further wait.
#define LOAD_WINDOW 8
#define MOST_LOAD 0.88

// Some of L1's sets are more crowded than others, so a line's time there is shorter by up to this share.
#define CROWDING 0.3

#define GOLDEN 0x9E3779B97F4A7C15ull
#define ROOT_2 0x6A09E667F3BCC909ull

// One request on its way. Its lines count from `base`.
typedef struct { Warp* warp; i64 instruction, period, base; const Request* request; const Fate* fate; } Trip;

static inline Trip trip_of(Chip* chip, Warp* w, const Instruction* in, const Event* e) {
    Job* job = chip->job;
    i64 number = in - job->instructions, period = sooner(63 - __builtin_clzll(w->laps + 1), PERIODS - 2);
    if (chip->places[w->place].turn >= job->places) period = PERIODS - 1;
    return (Trip){w, number, period, e->base, job->requests + e->request, job->fates + number * PERIODS + period};
}

static inline i64 sectors_of(i64 mask) { return __builtin_popcountll(mask); }
// A write of parts of sectors also sends a mask of its bytes.
static inline i64 flits_of(const Piece* piece) { return sectors_of(piece->sectors) + (piece->sectors != piece->whole); }
static inline u64 scatter(u64 key) { return (key * GOLDEN >> 48) % TAGS; }

// A sampled block stands for many. Each time that it runs again it gets lines of its own, unless all blocks share them.
static inline i64 line_of(Chip* chip, const Trip* t, const Piece* piece) {
    return t->base + piece->line + (t->fate->common ? 0 : chip->places[t->warp->place].repeat << 48);
}

// A line stays in L1 until as many others as L1 holds have been used since its own last use. One that is in constant
// use counts once in each quarter of that.
static Tag* look_up(Chip* chip, Sm* sm, i64 line) {
    Tag* tag = sm->tags + scatter(line);
    double room = chip->c.l1_lines, age = tag->line == line ? sm->allocated - tag->stamp : room;
    room *= 1 - CROWDING * scatter(line ^ (i64)tag->stamp << 20) / TAGS;
    if (age >= room) *tag = (Tag){line};
    if (age >= room / 4) tag->stamp = ++sm->allocated;
    return tag;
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
    return c->dram_latency + sooner(c->dram_spread * (run->way - 1), c->dram_longest) + queueing * exponential(&chip->queues, ROOT_2);
}

// A number from 0 to 1 that decides how far a line must come. In one turn of a loop a block's requests mostly miss
// together, unless data decides their addresses.
static inline double draw(Chip* chip, const Trip* t) {
    u64 count = t->fate->indexed ? ++chip->draws : chip->places[t->warp->place].turn + t->warp->laps;
    return ((count * GOLDEN + (GOLDEN >> 2)) >> 32) * 0x1p-32;
}

// A line passes between the SM and L2, which takes `cycles` of L2. Gives the time at which L2 is ready to answer, on
// top of its own latency.
static double through_l2(Chip* chip, const Trip* t, const Piece* piece, Use use, double at, double cycles) {
    Job* job = chip->job;
    Costs* c = &chip->c;
    if (job->visit_count < job->visit_room) {
        i64 turn = chip->places[t->warp->place].turn;
        job->visits[job->visit_count++] = (Visit){t->base + piece->line, at - job->starts[turn], t->instruction, turn,
                                                  t->warp->number, t->period, t->warp->stores > 0, use, piece->sectors, piece->whole, piece->bytes};
    }
    double done = serve_chip(chip, use == READS ? L2_READS : L2_WRITES, at, cycles);
    // The link between L2's halves carries what reads fetch from the other half, and half of all writes.
    double link = use == READS ? t->fate->crossing * c->l2_link_sector : sooner(sectors_of(piece->sectors) * c->l2_write_sector, cycles);
    done = later(done, serve_chip(chip, L2_LINK, at, link));
    double work = t->fate->read * c->dram_read_byte + t->fate->written * c->dram_write_byte;
    double window = LOAD_WINDOW * c->dram_latency, since = later(at - chip->dram_load_at, 0);
    chip->dram_load = chip->dram_load * window / (window + since) + work / window, chip->dram_load_at += since;
    double served = work > 0 ? serve_chip(chip, DRAM, at, work) : at;
    if (use == WRITES) return later(done, served - STORE_BACKLOG);
    double luck = draw(chip, t);
    if (luck < t->fate->late) return later(done, served + dram_delay(chip, line_of(chip, t, piece)) - c->l2_latency);
    // An atomic goes to its line's home, which is in either half. A read does only if its own half has no copy.
    return done + ((use == UPDATES || luck < t->fate->late + t->fate->far) && scatter(line_of(chip, t, piece) / SLICE_LINES) & 1) * c->l2_far;
}

// Gives the time at which the line's sectors reach the SM. That may be past, if L1 has them all.
static inline double read_line(Chip* chip, Sm* sm, const Trip* t, Piece piece, double at, i64 uses_l1) {
    Costs* c = &chip->c;
    Tag* tag = uses_l1 ? look_up(chip, sm, line_of(chip, t, &piece)) : 0;
    if (tag && !(piece.sectors &= ~tag->sectors)) return tag->arrives;
    double asked = book(chip, sm->port, WRITE_PORT, at, c->read_request) - c->read_request;
    asked = serve_chip(chip, L2_WRITES, asked, c->l2_request) - c->l2_request;
    double sent = serve(chip, READ_PORT, sm->free + READ_PORT, asked, 4 * c->read_sector);
    double cost = later(c->l2_read_sector * t->fate->alone, c->l2_shared_sector) * sectors_of(piece.sectors);
    double arrives = through_l2(chip, t, &piece, READS, sent, later(cost, c->l2_request)) + c->l2_latency;
    if (tag) tag->sectors |= piece.sectors, arrives = tag->arrives = later(arrives, tag->arrives);
    return arrives;
}

// The same for the last line of a request, whose lines are asked for `spacing` apart.
static double read_lines(Chip* chip, Sm* sm, const Trip* t, double at, i64 uses_l1, double spacing) {
    const Piece* pieces = chip->job->lines + t->request->first;
    double done = 0;
    for (i64 i = 0; i < t->request->count; ++i, at += spacing)
        done = later(done, read_line(chip, sm, t, pieces[i], at, uses_l1));
    return done;
}

// Whether a store of parts of sectors joins one that its warp has just made.
static i64 merges(Sm* sm, const Trip* t, i64 line, const Piece* piece) {
    i64 key = line * 16 + piece->sectors;
    Part* part = sm->parts + scatter(key);
    if (part->sectors == key && part->warp == t->warp && sm->lines_written - part->number < MERGED) return 1;
    *part = (Part){key, ++sm->lines_written, t->warp};
    return 0;
}

// Gives the time at which the request has left the SM, and sets when an atomic's lines are in L2. A store goes through
// to L2, and stays in L1 too. The port stops when L2 is too far behind.
static double write_lines(Chip* chip, Sm* sm, const Trip* t, double at, Action action, double* fetched) {
    Costs* c = &chip->c;
    double* port = sm->free + WRITE_PORT;
    for (const Piece *piece = chip->job->lines + t->request->first, *end = piece + t->request->count; piece < end; ++piece) {
        i64 line = line_of(chip, t, piece), partial = piece->sectors != piece->whole;
        double flits = flits_of(piece);
        double cycles = later(c->l2_write_sector * flits, partial ? c->l2_partial_request : c->l2_write_request);
        if (action == ATOMIC) {
            double each = c->l2_atomic + (c->dram_atomic - c->l2_atomic) * t->fate->late;
            cycles = later(each * t->request->bytes / t->request->count / 4, c->l2_atomic_request);
        }
        if (action == STORE || action == LOCAL_STORE) {
            look_up(chip, sm, line)->sectors |= piece->whole;
            if (!piece->whole && merges(sm, t, line, piece)) flits = cycles = 0;
        }
        double sent = book(chip, sm->port, WRITE_PORT, later(at, *port), flits * c->write_sector);
        double ready = through_l2(chip, t, piece, action == ATOMIC ? UPDATES : WRITES, sent, cycles);
        if (action == ATOMIC) *fetched = later(*fetched, ready), ready = later(chip->free[L2_WRITES], chip->free[DRAM] - STORE_BACKLOG);
        *port = later(sent, ready - c->l2_latency);
    }
    return later(at, *port);
}
