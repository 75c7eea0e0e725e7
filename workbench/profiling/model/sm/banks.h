// The 32 banks behind shared memory and L1. They make one pass a cycle, for loads, stores, wgmma and TMA alike.

// wgmma and TMA book passes far ahead, so the banks keep a calendar, and a load takes the first gap in it.
// So does the SM's port towards L2. Gives the time at which the last of `passes` ends.
static double book(Chip* chip, Booking* calendar, Unit unit, double at, double passes) {
    chip->job->busy[unit] += passes;
    double end = at + passes;
    for (i64 slot = at / SLOT; passes > 0; ++slot) {
        Booking* b = calendar + slot % SLOTS;
        if (b->slot != slot) b->slot = slot, b->used = 0;
        double taken = sooner(passes, SLOT - b->used);
        b->used += taken, passes -= taken;
        if (taken > 0) end = later(end, slot * SLOT + b->used);
    }
    return end;
}

static double book_banks(Chip* chip, Sm* sm, double at, double passes) {
    return book(chip, sm->banks, BANKS, at, passes);
}

// The load-store unit takes the SM's requests in order. Gives the time of this one's first pass, had it no conflicts.
static double load_store(Chip* chip, Sm* sm, double at, double passes) {
    sm->free[LOAD_STORE] = book_banks(chip, sm, later(at, sm->free[LOAD_STORE]), passes);
    return sm->free[LOAD_STORE] - passes;
}
