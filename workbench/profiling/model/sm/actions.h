// What an instruction does once it has issued.

// When its result is written, when its operands have been read, and what a warp that waits for it is waiting for.
typedef struct { double written, read; Reason reason; } Outcome;

static Outcome access(Chip* chip, Sm* sm, Warp* w, const Instruction* in, const Event* e, double at) {
    Costs* c = &chip->c;
    const Request* r = chip->job->requests + e->request;
    double passes = later(r->passes, 1) * in->passes;
    if (!r->count) {  // shared memory
        if (r->remote && chip->job->blocks > 1) passes *= c->remote_pass;
        double start = load_store(chip, sm, at, passes), latency = r->remote ? c->remote_latency : c->shared_latency;
        return (Outcome){start + latency + sooner(passes - 1, 31) * c->pass_latency, start + passes, SHORT_LATENCY};
    }
    double tags = (i64)(r->count * c->l1_line + 0.9);  // whole cycles to look its lines up
    passes = later(later(in->action == COPY ? r->bytes / 128.0 : passes, c->l1_request), tags);
    double start = load_store(chip, sm, at, passes), end = start + passes;
    chip->job->busy[L1] += passes;
    if (in->action == STORE || in->action == ATOMIC) {
        double fetched = in->action == ATOMIC ? fetch_lines(chip, w, e, start) : 0;
        w->stores = write_lines(chip, sm, w, e, start, in->action);
        w->acknowledged = w->stores + c->l2_latency;
        if (in->action == ATOMIC) {
            double served = serve_chip(chip, ATOMICS, start, c->contended);
            w->acknowledged = later(w->acknowledged, later(served, fetched) + c->l2_latency);
            w->stores = later(w->stores, later(served, chip->free[DRAM]) - STORE_BACKLOG);
        }
        sm->free[LOAD_STORE] = later(end, w->stores - c->l1_latency);
        return (Outcome){w->acknowledged, sm->free[LOAD_STORE], GLOBAL_MEMORY};
    }
    double done = later(end + c->l1_latency - 1, read_lines(chip, sm, w, e, start, in->number, 0));
    if (in->action == COPY) {
        w->copies = later(w->copies, done + c->copy_latency);
        note(chip, w, COPYING, in - chip->job->instructions, e - chip->job->events, at, done + c->copy_latency);
    }
    return (Outcome){done, end, GLOBAL_MEMORY};
}

// Spills and local arrays. A word of a warp's stack is one line, which the next warp in its place takes over.
// A store goes through to L2. An index is not followed: stores go through the stack in order, and loads at random.
static Outcome local(Chip* chip, Sm* sm, Warp* w, const Instruction* in, double at) {
    Costs* c = &chip->c;
    double end = load_store(chip, sm, at, in->passes) + in->passes, done = end + c->l1_latency - 1;
    i64 stores = in->action == LOCAL_STORE, words = later(c->stack_words, 1);
    chip->job->busy[L1] += in->passes;
    for (i64 i = 0; i < in->passes; ++i) {
        i64 word = in->number + i;
        if (in->number < 0) word = (stores ? w->stored++ : scatter(chip->picks = chip->picks * GOLDEN + 1)) % words;
        i64 line = ((sm - chip->sms) * MOST_WARPS + (w - sm->warps)) * words + word + 1;
        Array* array = array_of(chip, line, stores);
        if (stores) {
            look_up(&sm->l1, line, c->l1_lines)->sectors = 15;
            send_line(chip, sm, array, line, 15, end, 4, 4 * c->l2_write_sector);
        } else done = later(done, read_line(chip, sm, array, line, 15, end, 1));
    }
    if (stores) sm->free[LOAD_STORE] = later(end, sm->free[WRITE_PORT] - c->l1_latency);
    return (Outcome){done, end, GLOBAL_MEMORY};
}

// The TMA unit works through a box row by row, and one box after another.
static void tma(Chip* chip, Sm* sm, Warp* w, const Instruction* in, const Event* e, double at) {
    Costs* c = &chip->c;
    const Request* r = chip->job->requests + e->request;
    double cycles = later(r->passes * c->tma_row, r->bytes * c->tma_byte), done;
    double start = serve(chip, TMA, sm->free + TMA, at, cycles) - cycles;
    if (in->action == TMA_STORE) {
        double read = book_banks(chip, sm, start, r->bytes * c->tma_bank_byte);
        done = w->stores = later(read, write_lines(chip, sm, w, e, start, TMA_STORE));
        w->tma_reads = later(w->tma_reads, done + c->tma_read_latency);
    } else {
        done = in->action == TMA_LOAD ? read_lines(chip, sm, w, e, start, 0, cycles / later(r->count, 1)) : 0;
        done = later(done, start + cycles + c->remote_latency);
        double passes = r->bytes * c->tma_bank_byte * later(e->gate_count, 1);  // its peers send it as much
        done = book_banks(chip, sm, done - passes, passes);
        signal(chip, w, e, done += c->tma_latency);
    }
    note(chip, w, COPYING, in - chip->job->instructions, e - chip->job->events, at, done);
}

// Each warp of a warpgroup gives its own tensor core a quarter of the product, and the banks a quarter of the reads.
static void wgmma(Chip* chip, Sm* sm, Scheduler* s, Warp* w, const Instruction* in, double at) {
    double start = later(at, s->free[TENSOR]), read = book_banks(chip, sm, start, in->passes);
    s->free[TENSOR] = later(serve(chip, TENSOR, s->free + TENSOR, start, in->interval), read);
    remember(s->queues + TENSOR, s->free[TENSOR]);
    s->opens[TENSOR] = all_but(s->queues + TENSOR, chip->c.wgmma_queue - 1);
    w->products = s->free[TENSOR] + in->latency;
    if (in->number) remember(&w->product_groups, w->products);
    note(chip, w, MULTIPLYING, in - chip->job->instructions, -1, start, s->free[TENSOR]);
}

static Outcome act(Chip* chip, Sm* sm, Scheduler* s, Warp* w, const Instruction* in, const Event* e, double at) {
    Costs* c = &chip->c;
    Outcome plain = {at + in->latency, at + in->interval, SHORT_LATENCY};
    switch (in->action) {
    case SHUFFLE: return (Outcome){load_store(chip, sm, at, 1) + in->latency, sm->free[LOAD_STORE], SHORT_LATENCY};
    case LOCAL_LOAD: case LOCAL_STORE: return local(chip, sm, w, in, at);
    case WGMMA: wgmma(chip, sm, s, w, in, at); return plain;
    case COPY_COMMIT: return (Outcome){later(at, w->copies), later(at, w->copies), GLOBAL_MEMORY};
    case TMA_COMMIT: return (Outcome){later(at, w->tma_reads), later(at, w->tma_reads), GLOBAL_MEMORY};
    case FENCE:  // it waits for the warp's stores, and beyond the SM for a round trip
        w->woken = in->number ? later(at, w->acknowledged - c->l2_latency) + in->latency : at + in->latency;
        w->gate_reason = AT_FENCE, w->waiting_event = -1;
        return (Outcome){w->woken, w->woken, AT_FENCE};
    }
    if (!e) return plain;  // its guard was false
    switch (in->action) {
    case ACCESS: case STORE: case ATOMIC: case COPY: return access(chip, sm, w, in, e, at);
    case TMA_LOAD: case TMA_STORE: case REMOTE_COPY: tma(chip, sm, w, in, e, at); break;
    case COPY_ARRIVE: signal(chip, w, e, later(at, w->copies) + in->latency); break;
    case ARRIVE: signal(chip, w, e, at + in->latency + (in->number && chip->job->blocks > 1) * c->remote_arrival); break;
    case WAIT: wait_at(chip, w, e, at, c->mbarrier_wake, AT_MBARRIER); break;
    case CLUSTER_ARRIVE: signal(chip, w, e, at + c->cluster_latency); break;
    case CLUSTER_WAIT: wait_at(chip, w, e, at, 0, AT_BARRIER); break;
    case BARRIER: case BARRIER_ARRIVE:
        sm->barrier_free = later(sm->barrier_free, at) + c->barrier_warp;
        signal(chip, w, e, sm->barrier_free + c->barrier_latency);
        if (in->action == BARRIER) wait_at(chip, w, e, at, 0, AT_BARRIER);
    }
    return plain;
}
