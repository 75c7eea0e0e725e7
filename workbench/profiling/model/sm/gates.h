// Barriers of every kind. A gate is one phase of one barrier, and opens when the last of its signals lands.

static void prepare(Chip* chip, Sm* sm, Warp* w);

// A warp that has slept takes up to `wake` cycles to go on. One that has only just begun to wait is still awake.
static inline double woken(const Warp* w, double opens) { return opens + sooner(w->wake, later(opens - w->issued, 0)); }

static void wake(Chip* chip, Sm* sm, Warp* w, double opens) {
    w->gate = -1, w->woken = woken(w, opens);
    prepare(chip, sm, w);
}

static void signal(Chip* chip, Warp* from, const Event* e, double at) {
    Job* job = chip->job;
    for (i64 i = 0; i < e->gate_count; ++i) {
        i64 number = job->event_gates[e->first_gate + i];
        Gate* gate = chip->places[from->place].gates + number;
        gate->opens = later(gate->opens, at);
        if (--gate->missing) continue;
        for (Sm* sm = chip->sms; sm < chip->sms + job->blocks; ++sm)
            for (Warp* w = sm->warps; w < sm->warps + SCHEDULERS * job->slots_each; ++w)
                if (w->gate == number && w->place == from->place) wake(chip, sm, w, gate->opens);
    }
}

static void wait_at(Chip* chip, Warp* w, const Event* e, double at, double wake, Reason reason) {
    w->gate_reason = reason, w->wake = wake, w->waiting_event = e - chip->job->events;
    for (i64 i = 0; i < e->gate_count; ++i) {
        i64 number = chip->job->event_gates[e->first_gate + i];
        Gate* gate = chip->places[w->place].gates + number;
        if (gate->missing > 0) w->gate = number;
        else if (gate->opens > at) w->woken = later(w->woken, woken(w, gate->opens));
    }
}
