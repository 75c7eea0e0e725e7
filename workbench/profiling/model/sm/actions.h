// What an instruction does once it has issued.

enum { WHOLE_LINE = 1 };  // a request of requests.py

// When its result is written, when its operands have been read, and what a warp that waits for it is waiting for.
typedef struct { double written, read; Reason reason; } Outcome;

// The whole cycles in which L1 looks a request's lines up. Its tags have banks too, which even strides take in turn.
static double look_ups(Chip* chip, const Trip* t) {
    i64 most = t->request->count * chip->c.l1_line + 0.9, counts[WARP] = {0}, banks = 1 / chip->c.l1_line + 0.5;
    for (i64 i = 0; t->fate->indexed && i < t->request->count; ++i)
        most = later(most, ++counts[scatter(t->base + chip->job->lines[t->request->first + i].line) / WARP % banks]);
    return most;
}

static Outcome access(Chip* chip, Sm* sm, Warp* w, const Instruction* in, const Event* e, double at) {
    Costs* c = &chip->c;
    const Request* r = chip->job->requests + e->request;
    double passes = later(r->passes, 1) * in->passes;
    if (!r->count) {  // shared memory
        if (r->remote && chip->job->blocks > 1) passes *= c->remote_pass;
        double start = load_store(chip, sm, at, passes), latency = r->remote ? c->remote_latency : c->shared_latency;
        // An atomic that is a loop goes round once for each pass, and the machine code's path has it only once.
        if (in->number < 0) latency += (r->passes - 1) * in->latency;
        return (Outcome){start + latency + sooner(passes - 1, 31) * c->pass_latency, start + passes, SHORT_LATENCY};
    }
    Trip trip = trip_of(chip, w, in, e);
    passes = later(later(r->passes, c->l1_request), look_ups(chip, &trip));
    double start = load_store(chip, sm, at, passes), end = start + passes;
    chip->job->busy[L1] += passes;
    if (in->action == STORE || in->action == LOCAL_STORE || in->action == ATOMIC) {
        double fetched = 0, left = write_lines(chip, sm, &trip, start, in->action, &fetched);
        sm->free[LOAD_STORE] = later(end, left - c->l1_latency);
        if (in->action == LOCAL_STORE) return (Outcome){end, end, GLOBAL_MEMORY};
        w->stores = left, w->acknowledged = left + c->l2_latency;
        if (in->action == ATOMIC) {
            double served = serve_chip(chip, ATOMICS, start, c->contended);
            w->acknowledged = later(w->acknowledged, later(served, fetched) + c->l2_latency);
            w->stores = later(w->stores, served - STORE_BACKLOG);
            sm->free[LOAD_STORE] = later(end, w->stores - c->l1_latency);
        }
        return (Outcome){w->acknowledged, sm->free[LOAD_STORE], GLOBAL_MEMORY};
    }
    double done = later(end + c->l1_latency - 1, read_lines(chip, sm, &trip, start, in->action == LOCAL_LOAD || in->number, 0));
    if (in->action == COPY) {
        w->copies = later(w->copies, done + c->copy_latency);
        note(chip, w, COPYING, in - chip->job->instructions, e - chip->job->events, at, done + c->copy_latency);
    }
    return (Outcome){done, end, GLOBAL_MEMORY};
}

// Spills and local arrays. A word of a warp's stack is one line, which the next warp in its place takes over.
static Outcome local(Chip* chip, Sm* sm, Warp* w, const Instruction* in, const Event* e, double at) {
    i64 stack = ((sm - chip->sms) * MOST_WARPS + (w - sm->warps)) * chip->c.stack_words + 1;
    Event word = {e ? e->request : WHOLE_LINE, stack + (e ? e->base : later(in->number, 0))};
    Outcome all = {at, at, GLOBAL_MEMORY};
    for (i64 i = 0; i < in->passes; ++i, ++word.base) {
        Outcome one = access(chip, sm, w, in, &word, at);
        all.written = later(all.written, one.written), all.read = one.read;
    }
    return all;
}

// Constant memory gives a warp one address at a time.
static Outcome constant(Chip* chip, Sm* sm, const Event* e, double at) {
    Costs* c = &chip->c;
    double passes = e ? chip->job->requests[e->request].passes : 1, cycles = passes * c->constant_pass;
    double end = serve(chip, CONSTANTS, sm->free + CONSTANTS, at, cycles);
    end = later(end - c->constant_pass, at + (passes - 1) * c->constant_turn);
    return (Outcome){end + c->constant_latency, at + 1, SHORT_LATENCY};
}

// The TMA unit works through a box row by row, and one box after another.
static void tma(Chip* chip, Sm* sm, Warp* w, const Instruction* in, const Event* e, double at) {
    Costs* c = &chip->c;
    const Request* r = chip->job->requests + e->request;
    double cycles = later(r->passes * c->tma_row, r->bytes * c->tma_byte), done;
    double start = serve(chip, TMA, sm->free + TMA, at, cycles) - cycles;
    Trip trip = trip_of(chip, w, in, e);
    if (in->action == TMA_STORE) {
        double read = book_banks(chip, sm, start, r->bytes * c->tma_bank_byte);
        done = w->stores = later(read, write_lines(chip, sm, &trip, start, TMA_STORE, 0));
        w->tma_reads = later(w->tma_reads, done + c->tma_read_latency);
    } else {
        done = in->action == TMA_LOAD ? read_lines(chip, sm, &trip, start, 0, cycles / later(r->count, 1)) : 0;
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
    case SHUFFLE: return (Outcome){load_store(chip, sm, at, in->passes) + in->latency, sm->free[LOAD_STORE], SHORT_LATENCY};
    case IDENTITY: book_banks(chip, sm, at, 1); return plain;
    case LOCAL_LOAD: case LOCAL_STORE: return e || in->number >= 0 ? local(chip, sm, w, in, e, at) : plain;
    case CONSTANT: return constant(chip, sm, e, at);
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
